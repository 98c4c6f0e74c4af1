"""Darknet's and OpenCV's bilinear resizing, for the calls that return a resized image."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.inference.byte_resizer import get_byte_resizer

_FIXED_POINT_ONE = 2048  # OpenCV's weights for 8-bit images have 11 fractional bits.
# Above this ratio of source height to target height, only the sampled rows are uploaded.
_MAX_FULL_UPLOAD_RATIO = 5


class _Taps(NamedTuple):
    """For each target pixel along one axis, two source indices and the weight of the second."""

    first_indices: NDArray[np.intp]
    second_indices: NDArray[np.intp]
    second_weights: NDArray[np.float32]


def resize_like_darknet(
    planes: NDArray[np.float32], width: int, height: int
) -> NDArray[np.float32]:
    """Resize a CHW array, with the centers of the corner pixels aligned."""
    _, source_height, source_width = planes.shape
    y_taps = _compute_taps(np.linspace(0, source_height - 1, height), source_height)
    x_taps = _compute_taps(np.linspace(0, source_width - 1, width), source_width)
    return _interpolate_planes(planes, y_taps, x_taps)


def resize_like_opencv(
    image: NDArray[Any], width: int, height: int, scale: float | None = None
) -> NDArray[Any]:
    """Resize an HWC image into a CHW array. For uint8, this is bit-identical to INTER_LINEAR.

    `scale` is the exact scale factor, if `width` and `height` were rounded from it.
    """
    if image.shape[:2] == (height, width):
        return image.transpose(2, 0, 1)
    if image.dtype != np.uint8:
        planes = image.transpose(2, 0, 1).astype(np.float32)
        return _interpolate_planes(planes, *_compute_opencv_taps(image.shape, width, height, scale))
    row_selection, tap_table = build_tap_table(image.shape, width, height, scale)
    return get_byte_resizer(image.shape[2]).resize_image(image[row_selection], tap_table)


@lru_cache(maxsize=16)
def build_tap_table(
    source_shape: tuple[int, ...], width: int, height: int, scale: float | None = None
) -> tuple[slice | NDArray[np.intp], NDArray[np.int32]]:
    """Return the rows of an HWC image to upload, and the resize kernel's table for those rows.

    The table's rows are (width, height, 0, 0), one tap per target row, and one per target column.
    """
    source_height, source_width, channel_count = source_shape
    y_taps, x_taps = _compute_opencv_taps(source_shape, width, height, scale)
    row_selection: slice | NDArray[np.intp] = slice(None)
    if source_height > _MAX_FULL_UPLOAD_RATIO * height:
        row_selection = np.concatenate([y_taps.first_indices, y_taps.second_indices])
        y_taps = _Taps(np.arange(height), np.arange(height) + height, y_taps.second_weights)
    header = width, height, 0, 0
    y_table = _quantize_taps(y_taps, byte_stride=source_width * channel_count)
    x_table = _quantize_taps(x_taps, byte_stride=channel_count)
    return row_selection, np.vstack([header, y_table, x_table]).astype(np.int32, order="C")


def _quantize_taps(taps: _Taps, byte_stride: int) -> NDArray[Any]:
    """Return one row per tap: two byte offsets, then their two fixed-point weights."""
    return np.column_stack(
        [
            taps.first_indices * byte_stride,
            taps.second_indices * byte_stride,
            np.rint((1 - taps.second_weights) * _FIXED_POINT_ONE),
            np.rint(taps.second_weights * _FIXED_POINT_ONE),
        ]
    )


def _compute_opencv_taps(
    source_shape: tuple[int, ...], width: int, height: int, scale: float | None
) -> tuple[_Taps, _Taps]:
    """Return the taps along y and x, with pixel centers at half-integer coordinates."""
    source_height, source_width = source_shape[:2]
    y = (np.arange(height) + 0.5) * (1 / (scale or height / source_height)) - 0.5
    x = (np.arange(width) + 0.5) * (1 / (scale or width / source_width)) - 0.5
    return _compute_taps(y, source_height), _compute_taps(x.clip(0, source_width - 1), source_width)


def _compute_taps(source_positions: NDArray[Any], source_length: int) -> _Taps:
    positions = source_positions.astype(np.float32)
    indices = np.floor(positions).astype(np.intp)
    return _Taps(
        first_indices=indices.clip(0, source_length - 1),
        second_indices=(indices + 1).clip(0, source_length - 1),
        second_weights=(positions - indices).astype(np.float32),
    )


def _interpolate_planes(
    planes: NDArray[np.float32], y_taps: _Taps, x_taps: _Taps
) -> NDArray[np.float32]:
    top = planes[:, y_taps.first_indices]
    rows = top + (planes[:, y_taps.second_indices] - top) * y_taps.second_weights[:, None]
    left = rows.take(x_taps.first_indices, axis=2)
    return left + (rows.take(x_taps.second_indices, axis=2) - left) * x_taps.second_weights
