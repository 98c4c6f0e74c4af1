"""The enclosing boxes of annotated shapes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from darkcl.errors import FormatError

# Left, top, right and bottom in pixels. The image's top left corner is (0, 0).
Bounds: TypeAlias = tuple[float, float, float, float]

EMPTY_BOUNDS: Bounds = (0, 0, 0, 0)


def compute_box_bounds(box: Bounds, rotation_degrees: float = 0) -> Bounds:
    """Return the bounds of `box` after a rotation about its center."""
    left, top, right, bottom = box
    width, height = right - left, bottom - top
    if width < 0 or height < 0:
        raise FormatError(f"the box has a negative size, {width:g}x{height:g}")
    if not rotation_degrees:
        return box
    cosine, sine = _compute_absolute_direction(rotation_degrees)
    half_size = (width * cosine + height * sine) / 2, (width * sine + height * cosine) / 2
    return _expand_point(((left + right) / 2, (top + bottom) / 2), half_size)


def compute_ellipse_bounds(
    center: Sequence[float], radii: Sequence[float], rotation_degrees: float
) -> Bounds:
    cosine, sine = _compute_absolute_direction(rotation_degrees)
    rx, ry = radii
    half_size = math.hypot(rx * cosine, ry * sine), math.hypot(rx * sine, ry * cosine)
    return _expand_point(center, half_size)


def compute_polygon_bounds(coordinates: Sequence[float]) -> Bounds:
    """Return the bounds of the points x1, y1, x2, y2, ..."""
    if not coordinates or len(coordinates) % 2:
        raise FormatError(f"a polygon needs x, y pairs, got {len(coordinates)} values")
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def compute_mask_bounds(run_lengths: Sequence[int], height: int) -> Bounds:
    """Return the bounds of a COCO mask: column-major runs that alternate, background first."""
    coordinates: list[float] = []
    offset = 0
    for index, length in enumerate(run_lengths):
        if index % 2 and length > 0:
            first_column, top = divmod(offset, height)
            last_column, last_row = divmod(offset + length - 1, height)
            if first_column != last_column:
                top, last_row = 0, height - 1
            coordinates += [first_column, top, last_column + 1, last_row + 1]
        offset += length
    return compute_polygon_bounds(coordinates) if coordinates else EMPTY_BOUNDS


def _compute_absolute_direction(degrees: float) -> tuple[float, float]:
    return abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))


def _expand_point(center: Sequence[float], half_size: Sequence[float]) -> Bounds:
    (x, y), (half_width, half_height) = center, half_size
    return x - half_width, y - half_height, x + half_width, y + half_height
