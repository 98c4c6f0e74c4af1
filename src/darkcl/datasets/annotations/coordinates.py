"""Convert annotated pixel coordinates to fractions of the upright image.

The recorded size may differ from the file's: the image was resized after labeling, the tool
ignored its EXIF orientation, or the size is simply wrong.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.datasets.annotations.records import AnnotatedImage
from darkcl.datasets.validation import ImageHeader, ValidationReport

EDGE_TOLERANCE_PIXELS = 1.0  # tools disagree by this much on the origin and on inclusive edges
_ASPECT_RATIO_TOLERANCE = 0.02
_MAX_OVERSHOOT = 0.05  # of a side; a box within it does not disprove the recorded size


class CoordinateSystem(NamedTuple):
    """The size that an image's boxes refer to, and the EXIF orientation still to apply to them."""

    width: float
    height: float
    orientation: int = 1


def select_coordinate_systems(
    entries: Sequence[tuple[AnnotatedImage, ImageHeader]], report: ValidationReport
) -> list[CoordinateSystem | None]:
    """Return each image's coordinate system, or None if it is unknown. Mismatches are reported."""
    # One tool labels a split, so an image that proves its size to be swapped decides the others.
    are_sizes_swapped = any(
        _is_size_transposed(image, header) and _fits_only_file(image, header)
        for image, header in entries
    )
    return [_select_system(image, header, are_sizes_swapped, report) for image, header in entries]


def orient_boxes(xyxy: NDArray[np.float64], orientations: NDArray[np.int64]) -> NDArray[np.float64]:
    """Apply each row's transposing EXIF orientation, 5 to 8, to fractional boxes."""
    xyxy = np.where((orientations >= 5)[:, None], xyxy[:, [1, 0, 3, 2]], xyxy)
    for axis, mirroring_orientations in enumerate([(6, 7), (7, 8)]):
        rows = np.isin(orientations, mirroring_orientations)
        xyxy[rows, axis::2] = 1 - xyxy[rows, axis::2][:, ::-1]
    return xyxy


def _select_system(
    image: AnnotatedImage, header: ImageHeader, are_sizes_swapped: bool, report: ValidationReport
) -> CoordinateSystem | None:
    recorded_size, file_system = image.recorded_size, CoordinateSystem(*header.size)
    if recorded_size is None or recorded_size == header.size or not image.boxes:
        return file_system
    mismatch = (
        f"{image.location}: records {_format_size(recorded_size)}, "
        f"but {header.path} is {_format_size(header.size)}"
    )
    is_transposed = _is_size_transposed(image, header)
    is_swapped = is_transposed and (are_sizes_swapped or image.is_upright)
    if _fits_only_file(image, header) or (is_swapped and _fits_size(image, header.size)):
        report.wrong_sizes.append(mismatch)
        return file_system
    if not is_transposed:
        report.resized_images.append(mismatch)
        return CoordinateSystem(*recorded_size)
    if header.is_transposed:
        report.rotated_images.append(mismatch)
        return CoordinateSystem(*recorded_size, header.orientation)
    report.skipped_images.append(f"{mismatch} and has no EXIF rotation that explains it")
    return None


def _format_size(size: Sequence[float]) -> str:
    return f"{size[0]:g}x{size[1]:g}"


def _is_size_transposed(image: AnnotatedImage, header: ImageHeader) -> bool:
    """Return whether the recorded aspect ratio is the inverse of the upright image's."""
    if image.recorded_size is None:
        return False
    ratio, (width, height) = image.recorded_size[0] / image.recorded_size[1], header.size
    is_inverse = math.isclose(ratio, height / width, rel_tol=_ASPECT_RATIO_TOLERANCE)
    return is_inverse and (ratio - 1) * (width - height) < 0


def _fits_only_file(image: AnnotatedImage, header: ImageHeader) -> bool:
    """Return whether the boxes contradict the recorded size, and not the file's."""
    recorded_size = image.recorded_size or header.size
    return _fits_size(image, header.size) and not _fits_size(
        image, [side * (1 + _MAX_OVERSHOOT) for side in recorded_size]
    )


def _fits_size(image: AnnotatedImage, size: Sequence[float]) -> bool:
    max_right, max_bottom = (side + EDGE_TOLERANCE_PIXELS for side in size)
    return all(box.bounds[2] <= max_right and box.bounds[3] <= max_bottom for box in image.boxes)
