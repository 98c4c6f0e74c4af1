"""An image or one frame of a video, with its source and its time."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from darkcl.errors import UsageError
from darkcl.media.sources import Source
from darkcl.media.video.timeline import GapList
from darkcl.vision.image import Pixels, YuvPlanes


@dataclass(frozen=True)
class FrameRange:
    """Every `stride`th frame of a video, from `start` up to but not including `end`, in seconds."""

    start: float = 0.0
    end: float | None = None
    stride: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise UsageError(f"start must be 0 or more seconds, not {self.start}")
        if self.end is not None and not self.end > self.start:
            raise UsageError(f"end ({self.end} s) must come after start ({self.start} s)")
        if self.stride < 1:
            raise UsageError(f"stride must be 1 or more, not {self.stride}")


@dataclass(frozen=True)
class VideoInfo:
    """The properties that a video's frames share. `frame_count` estimates the selected frames.

    `gaps` grows while the video is decoded, and is complete up to the end of each frame. So do
    a joined recording's `files`, each a name, a start and an end, and its `overlaps`.
    `decoder_names` has two entries once software has taken over from hardware.
    """

    time_base: Fraction = Fraction(1, 90000)
    frame_rate: Fraction = Fraction(25)
    frame_count: int | None = None
    start: float = 0.0
    pixel_aspect: Fraction | None = None
    color_tags: dict[str, int] = field(default_factory=dict)
    gaps: GapList = field(default_factory=GapList)
    has_audio: bool = False
    is_live: bool = False  # a camera, which cannot be read twice
    files: list[tuple[str, float, float]] = field(default_factory=list)
    overlaps: list[tuple[float, float]] = field(default_factory=list)
    decoder_names: set[str] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Frame:
    """One decoded image. `numpy.asarray(frame)` and `frame.rgb` give its pixels as RGB.

    Attributes:
        pixels: The pixels as decoded. For video they are usually YUV planes.
        source: The file or stream. `source.name` contains no password.
        index: The frame's position in its source, from 0.
        time: The frame's time in seconds of the source, or None for a still image.
        duration: The seconds that the frame represents, including frames skipped by a stride.
        video_info: The properties of the frame's video.
        skipped_count: The number of frames just before this one that a count skipped.
        is_interleaved: Whether frames of other files may come before this file's last.
        is_last: For an interleaved frame, whether it ends its file.
    """

    pixels: Pixels = field(repr=False)
    source: Source
    index: int = 0
    time: float | None = None
    duration: float = 0.0
    video_info: VideoInfo = field(default=VideoInfo(), repr=False)
    skipped_count: int = field(default=0, repr=False)
    is_interleaved: bool = field(default=False, repr=False)
    is_last: bool = field(default=False, repr=False)

    @property
    def width(self) -> int:
        return self.pixels.shape[1]

    @property
    def height(self) -> int:
        return self.pixels.shape[0]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    @cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """The pixels, with the shape (height, width, 3). Video is converted at the first use."""
        return convert_to_rgb(self.pixels)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.rgb, dtype, copy=True) if copy else np.asarray(self.rgb, dtype)


def convert_to_rgb(pixels: Pixels) -> NDArray[np.uint8]:
    """Return `pixels` with the shape (height, width, 3). An RGB array is not copied."""
    if isinstance(pixels, YuvPlanes):
        # Deferred, because importing PyAV is slow and still images do not need it.
        from darkcl.media.video.conversion import convert_planes_to_rgb

        return convert_planes_to_rgb(pixels)
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


def crop_pixels(pixels: Pixels, rows: slice, columns: slice) -> Pixels:
    """Return a view of a region. For YUV planes, it must start on an even row and column."""
    if not isinstance(pixels, YuvPlanes):
        return pixels[rows, columns]
    chroma = tuple(slice(s.start // 2, (s.stop + 1) // 2, s.step) for s in (rows, columns))
    return replace(pixels, y=pixels.y[rows, columns], u=pixels.u[chroma], v=pixels.v[chroma])
