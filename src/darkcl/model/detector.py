"""From images to detections: tiling, the network's final boxes, and their scale."""

import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias, TypedDict

import numpy as np

from darkcl.errors import UsageError
from darkcl.inference.session import InferenceSession
from darkcl.media.frame import Frame, FrameRange, crop_pixels
from darkcl.media.multiplexer import ErrorHandler
from darkcl.media.sources import Source
from darkcl.model.streaming import DetectionStream
from darkcl.utils.text import find_closest_match
from darkcl.utils.timing import Stage, StageTimer
from darkcl.vision.boxes import convert_cxcywh_to_xyxy
from darkcl.vision.candidates import BOX_COLUMNS
from darkcl.vision.detections import DEFAULT_THRESHOLD, Detections
from darkcl.vision.final_boxes import CLASS_ID_COLUMN, SCORE_COLUMN
from darkcl.vision.image import Pixels, ResizeMode
from darkcl.vision.nms import Float32Array
from darkcl.vision.tiling import Tile, compute_tiles, merge_tile_detections

log = logging.getLogger("darkcl")

ClassSpec: TypeAlias = str | int | Sequence[str | int]

MAX_UPLOAD_PIXELS = 1 << 26  # pixels; the network reads only a sparse sample of a larger image
_MIN_DOWNSAMPLE_RATIO = 8  # times the network's size; below that, copying every pixel is faster
_MIN_TILE_PIXELS = 8  # on each side
_MIN_SUGGESTION_SIMILARITY = 0.6
_MAX_LISTED_CLASSES = 20


class DetectKeywords(TypedDict, total=False):
    """The fields of `DetectOptions` that follow `threshold`, for typing keyword arguments."""

    classes: ClassSpec | None
    nms: float
    agnostic_nms: bool
    letterbox: bool | None
    tile: bool | int | tuple[int, int]


@dataclass(frozen=True)
class DetectOptions:
    """The options of detection.

    Attributes:
        threshold: The score, from 0 to 1, that a box must exceed.
        classes: The names or ids of the classes to report, or None for all.
        nms: The IoU, from 0 to 1, above which NMS removes the weaker box. 0 turns NMS off.
        agnostic_nms: Whether boxes of different classes suppress each other.
        letterbox: Whether to keep the aspect ratio. None follows the model.
        tile: True for tiles of the model's input size, or their size in pixels as one number or
            (width, height).
    """

    threshold: float = DEFAULT_THRESHOLD
    classes: ClassSpec | None = None
    nms: float = 0.45
    agnostic_nms: bool = False
    letterbox: bool | None = None
    tile: bool | int | tuple[int, int] = False

    def __post_init__(self) -> None:
        for name, value in ("threshold", self.threshold), ("nms", self.nms):
            if not 0 <= value <= 1:
                raise UsageError(f"{name} must be from 0 to 1, not {value:g}")
        if self.tile and self.tile is not True and np.min(self.tile) < _MIN_TILE_PIXELS:
            raise UsageError(
                f"tile must be at least {_MIN_TILE_PIXELS} pixels on each side, got {self.tile}"
            )


def resolve_class_ids(requested_classes: ClassSpec, names: Sequence[str]) -> list[int]:
    """Return the sorted ids of classes given by name or id. A string may list several: "a,b"."""
    if isinstance(requested_classes, str) and requested_classes not in names:
        requested_classes = [name.strip() for name in requested_classes.split(",") if name.strip()]
    if isinstance(requested_classes, str | int | np.integer):
        requested_classes = [requested_classes]
    ids = {class_id for item in requested_classes for class_id in _find_class_ids(item, names)}
    if not ids:
        raise UsageError("classes is empty; give at least one class name or id")
    return sorted(ids)


def _find_class_ids(name_or_id: str | int, names: Sequence[str]) -> list[int]:
    text = str(name_or_id)
    ids = [class_id for class_id, name in enumerate(names) if name == name_or_id]
    if not ids and isinstance(name_or_id, str):
        folded = text.casefold()
        ids = [class_id for class_id, name in enumerate(names) if name.casefold() == folded]
    if not ids and text.isdecimal() and int(text) < len(names):
        ids = [int(text)]
    if ids:
        return ids
    if match := find_closest_match(text, names, _MIN_SUGGESTION_SIMILARITY):
        hint = f"did you mean {match!r}?"
    else:
        ellipsis = ", ..." if len(names) > _MAX_LISTED_CLASSES else ""
        hint = f"it has {', '.join(names[:_MAX_LISTED_CLASSES])}{ellipsis}"
    raise UsageError(f"this model has no class {text!r}; {hint}")


class Detector:
    """A session with one set of options. `enabled_class_ids` is None to report all classes.

    `on_tile` is called with the number of an image's tiles that are done, and their total.
    """

    def __init__(
        self,
        session: InferenceSession,
        names: Sequence[str],
        options: DetectOptions,
        resize_mode: ResizeMode,
        enabled_class_ids: Sequence[int] | None,
    ) -> None:
        session.require_detector()
        self.session, self.options = session, options
        self.on_tile: Callable[[int, int], None] = lambda done_count, total_count: None
        self._names, self._resize_mode = names, resize_mode
        self._head = session.graph.heads[-1]
        self._nms_settings = self._head.nms_settings._replace(
            iou_threshold=options.nms,
            agnostic=options.agnostic_nms,
            class_ids=None if enabled_class_ids is None else tuple(enabled_class_ids),
        )
        self.tile_size: tuple[int, int] | None = None
        if options.tile:
            width, height = np.broadcast_to(options.tile, 2).tolist()
            self.tile_size = width, height

    def detect_image(self, pixels: Pixels) -> Detections:
        """Return the detections of one image."""
        tiles = self.split_into_tiles(pixels)
        batch_size = 1 if len(tiles) == 1 else None
        return self._collect_detections(pixels, self.find_boxes(tiles, batch_size))

    def detect_images(
        self,
        images: Iterable[Pixels],
        batch_size: int | None = None,
        timer: StageTimer | None = None,
    ) -> Iterator[Detections]:
        """Yield each image's detections in order. Reads ahead unless `batch_size` is 1."""
        pending_images: deque[Pixels] = deque()

        def generate_tiles() -> Iterator[Pixels]:
            for pixels in images:
                pending_images.append(pixels)
                yield from self.split_into_tiles(pixels)

        results = self.find_boxes(generate_tiles(), None if self.tile_size else batch_size)
        if timer:
            results = timer.time_iteration(Stage.NETWORK, results)
        for boxes in results:
            yield self._collect_detections(pending_images.popleft(), chain([boxes], results))

    def stream_detections(
        self,
        sources: Sequence[Source],
        frame_range: FrameRange,
        on_error: ErrorHandler,
        timer: StageTimer,
    ) -> Generator[tuple[Frame, Detections], None, None]:
        """Yield each frame of `sources` with its detections; see `DetectionStream`."""
        return DetectionStream(self, timer).read_detections(sources, frame_range, on_error)

    def find_boxes(
        self, images: Iterable[Pixels], batch_size: int | None
    ) -> Iterator[Float32Array]:
        """Yield the final box array of each image or tile."""
        images = map(downsample_image, images)
        return self.session.compute_final_boxes(
            images, self.options.threshold, self._resize_mode, self._nms_settings, batch_size
        )

    def split_into_tiles(self, pixels: Pixels) -> list[Pixels]:
        """Return the network's inputs for one image: its tiles, or without tiling, itself."""
        height, width = pixels.shape[:2]
        if self.tile_size:
            tiles = compute_tiles(width, height, self.tile_size)
            return [self._crop_tile(pixels, tile) for tile in tiles]
        if width * height > MAX_UPLOAD_PIXELS:
            log.warning(
                "In %d x %d pixels, small objects are found only with --tile.", width, height
            )
        return [pixels]

    def _crop_tile(self, pixels: Pixels, tile: Tile) -> Pixels:
        """Return a view of `tile`, without the rows and columns that the resize would skip."""
        _, height, width = self.session.graph.input_shape
        ratio = min((tile.right - tile.left) // width, (tile.bottom - tile.top) // height)
        step = ratio // 2 if ratio >= _MIN_DOWNSAMPLE_RATIO else 1
        return crop_pixels(
            pixels, slice(tile.top, tile.bottom, step), slice(tile.left, tile.right, step)
        )

    def _collect_detections(self, pixels: Pixels, results: Iterator[Float32Array]) -> Detections:
        """Take one item of `results` for each tile of `pixels`, and merge their detections."""
        height, width = pixels.shape[:2]
        if not self.tile_size:
            return self._scale_boxes(next(results), width, height)
        tiles = compute_tiles(width, height, self.tile_size)
        tile_detections = []
        for left, top, right, bottom, _ in tiles:
            tile_detections.append(self._scale_boxes(next(results), right - left, bottom - top))
            self.on_tile(len(tile_detections), len(tiles))
        return merge_tile_detections(
            tiles, tile_detections, self.options.nms or 1, self.options.agnostic_nms
        )

    def _scale_boxes(self, boxes: Float32Array, width: int, height: int) -> Detections:
        """Convert a final box array to the detections of an image of `width` x `height` pixels."""
        xyxy = convert_cxcywh_to_xyxy(boxes[:, BOX_COLUMNS])
        if self._head.clips_boxes:
            xyxy = xyxy.clip(0, 1)
        xyxy *= np.array((width, height, width, height), np.float32)
        class_id = boxes[:, CLASS_ID_COLUMN].astype(np.intp)
        detections = Detections(xyxy, boxes[:, SCORE_COLUMN].copy(), class_id, self._names)
        if math.isfinite(xyxy.sum()):
            return detections
        # An untrained head can overflow exp(), and JSON has no infinity.
        return detections[np.flatnonzero(np.isfinite(xyxy).all(axis=1))]


def downsample_image(pixels: Pixels) -> Pixels:
    """Return a strided view of an image that is too large to upload, and any other unchanged."""
    height, width = pixels.shape[:2]
    if height * width <= MAX_UPLOAD_PIXELS:
        return pixels
    step = math.ceil(math.sqrt(height * width / MAX_UPLOAD_PIXELS))
    return crop_pixels(pixels, slice(0, height, step), slice(0, width, step))
