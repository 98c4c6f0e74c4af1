"""Conversions between PyAV's frames and darkcl's pixels, without a copy where possible."""

import threading
from typing import Literal

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from darkcl.vision.image import Pixels, YuvPlanes

# FFmpeg's AVColorSpace numbers. Like FFmpeg and OpenCV, we read untagged video as BT.601.
MATRIX_TAGS = {"bt601": 6, "bt709": 1, "bt2020": 9}
_MATRICES: dict[int, Literal["bt709", "bt2020"]] = {1: "bt709", 9: "bt2020", 10: "bt2020"}

_thread_state = threading.local()


def convert_to_pixels(frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Pixels:
    """Return a decoded frame as 8-bit 4:2:0 planes, or as RGB if its chroma is not subsampled.

    Pixels that are not square always give planes, since only those carry a `pixel_aspect`.
    """
    pixel_format = frame.format
    if pixel_format.name in ("yuv420p", "yuvj420p", "nv12"):
        return _get_planes(frame, pixel_aspect)
    if has_subsampled_chroma(frame) or pixel_aspect != 1:
        matrix = "ITU601" if pixel_format.is_rgb or pixel_format.has_palette else None
        converted = get_reformatter().reformat(frame, format="yuv420p", dst_colorspace=matrix)
        return _get_planes(converted, pixel_aspect)
    return get_reformatter().reformat(frame, format="rgb24").to_ndarray()  # type: ignore[return-value]


def convert_to_av_frame(pixels: Pixels) -> av.VideoFrame:
    """Copy `pixels`. An odd width or height, which H.264 cannot hold, is padded by one pixel."""
    height, width = pixels.shape[:2]
    padding = (0, height % 2), (0, width % 2)
    is_odd = height % 2 or width % 2
    if not isinstance(pixels, YuvPlanes):
        rgb = np.pad(pixels, (*padding, (0, 0)), "edge") if is_odd else pixels
        return av.VideoFrame.from_ndarray(rgb, "rgb24")
    frame = _tag_colors(av.VideoFrame(width + width % 2, height + height % 2, "yuv420p"), pixels)
    planes = _get_planes(frame)
    planes.y[:] = np.pad(pixels.y, padding, "edge") if is_odd else pixels.y
    planes.u[:], planes.v[:] = pixels.u, pixels.v
    return frame


def wrap_planes(planes: YuvPlanes) -> av.VideoFrame:
    """Return a frame in the memory of `planes`, if they are contiguous.

    It is for an encoder. FFmpeg's scaler needs the padding of `convert_to_av_frame`.
    """
    arrays = tuple(
        np.require(plane, requirements=["C", "W"]) for plane in (planes.y, planes.u, planes.v)
    )
    return _tag_colors(av.VideoFrame.from_dlpack(arrays, "yuv420p"), planes)


def convert_planes_to_rgb(planes: YuvPlanes) -> NDArray[np.uint8]:
    height, width = planes.shape
    rgb = get_reformatter().reformat(convert_to_av_frame(planes), format="rgb24").to_ndarray()
    return np.ascontiguousarray(rgb[:height, :width], np.uint8)


def shrink_pixels(pixels: Pixels, max_width: int) -> Pixels:
    """Return `pixels`, scaled down to `max_width` if they are wider."""
    height, width = pixels.shape[:2]
    if width <= max_width:
        return pixels
    new_height = max(2 * round(height * max_width / width / 2), 2)
    frame = convert_to_av_frame(pixels)
    return convert_to_pixels(get_reformatter().reformat(frame, max_width, new_height))


def has_subsampled_chroma(frame: av.VideoFrame) -> bool:
    return frame.format.chroma_width(16) < 16


def get_reformatter() -> VideoReformatter:
    """Return this thread's converter, which keeps its tables from one frame to the next."""
    if not hasattr(_thread_state, "reformatter"):
        _thread_state.reformatter = VideoReformatter()
    return _thread_state.reformatter  # type: ignore[no-any-return]


def _tag_colors(frame: av.VideoFrame, planes: YuvPlanes) -> av.VideoFrame:
    frame.colorspace = MATRIX_TAGS[planes.matrix]
    frame.color_range = ColorRange.JPEG if planes.full_range else ColorRange.MPEG
    return frame


def _get_planes(frame: av.VideoFrame, pixel_aspect: float = 1.0) -> YuvPlanes:
    if frame.format.name == "nv12":
        luma, chroma = frame.planes
        y, u, v = _view_plane(luma), _view_plane(chroma, 0, 2), _view_plane(chroma, 1, 2)
    else:
        y, u, v = map(_view_plane, frame.planes)
    full_range = frame.color_range == ColorRange.JPEG or frame.format.name == "yuvj420p"
    return YuvPlanes(y, u, v, _MATRICES.get(frame.colorspace, "bt601"), full_range, pixel_aspect)


def _view_plane(plane: VideoPlane, offset: int = 0, step: int = 1) -> NDArray[np.uint8]:
    shape, strides = (plane.height, plane.width), (plane.line_size, step)
    return np.ndarray(shape, np.uint8, plane, offset, strides)  # type: ignore[arg-type]
