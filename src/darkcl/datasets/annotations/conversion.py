"""Convert the annotations of a split to `Samples`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.datasets.annotations.coordinates import (
    EDGE_TOLERANCE_PIXELS,
    CoordinateSystem,
    orient_boxes,
    select_coordinate_systems,
)
from darkcl.datasets.annotations.records import AnnotatedBox, Annotations, BoxKind
from darkcl.datasets.class_names import UNMATCHED, match_names
from darkcl.datasets.labels import MIN_BOX_SIDE
from darkcl.datasets.samples import Samples
from darkcl.datasets.validation import ImageHeader, ValidationReport, read_image_header
from darkcl.vision.boxes import convert_xyxy_to_cxcywh


class _UsableImage(NamedTuple):
    header: ImageHeader
    system: CoordinateSystem
    boxes: list[AnnotatedBox]


def convert_annotations(
    annotations: Annotations, names: Sequence[str], report: ValidationReport
) -> Samples:
    """Return the readable images with their sizes, and their boxes of the classes `names`."""
    report.errors += annotations.errors
    report.skipped_shapes += annotations.skipped_shapes
    images = _read_images(annotations, report)
    paths = tuple(image.header.path for image in images)
    sizes = np.array([image.header.size for image in images], np.int64).reshape(-1, 2)
    systems = np.array([image.system for image in images], np.float64).reshape(-1, 3)
    boxes = [box for image in images for box in image.boxes]
    image_indices = np.array([i for i, image in enumerate(images) for _ in image.boxes], np.int64)
    xyxy = _normalize_boxes(boxes, systems[image_indices], report)
    class_ids = _find_class_ids(boxes, names)
    rows = np.column_stack([class_ids, convert_xyxy_to_cxcywh(xyxy)]).astype(np.float32)
    is_kept = _has_area(xyxy) & (class_ids != UNMATCHED)
    kinds = np.array([box.kind for box in boxes], np.int64)
    report.ignored_boxes += _list_locations(boxes, is_kept & (kinds != BoxKind.OBJECT))

    def select_boxes(kind: BoxKind) -> Samples:
        is_selected = is_kept & (kinds == kind)
        box_counts = np.bincount(image_indices[is_selected], minlength=len(images))
        return Samples(paths, sizes, rows[is_selected], box_counts)

    return replace(
        select_boxes(BoxKind.OBJECT),
        difficult=select_boxes(BoxKind.DIFFICULT),
        crowds=select_boxes(BoxKind.CROWD),
    )


def _read_images(annotations: Annotations, report: ValidationReport) -> list[_UsableImage]:
    entries = [
        (image, header)
        for image in annotations.images
        if image.path and (header := read_image_header(image.path, report))
    ]
    systems = select_coordinate_systems(entries, report)
    return [
        _UsableImage(header, system, image.boxes)
        for (image, header), system in zip(entries, systems, strict=True)
        if system
    ]


def _normalize_boxes(
    boxes: Sequence[AnnotatedBox], systems: NDArray[np.float64], report: ValidationReport
) -> NDArray[np.float64]:
    """Return the clipped boxes as fractions. `systems` has a `CoordinateSystem` row per box."""
    pixels = np.array([box.bounds for box in boxes], np.float64).reshape(-1, 4)
    if 0 < pixels.max(initial=0) <= 1:
        report.errors.append(
            f"{boxes[0].location}: no coordinate of any box exceeds 1; "
            "boxes must be in pixels, not fractions of the image"
        )
    limits = np.tile(systems[:, :2], 2)
    clipped = pixels.clip(0, limits)
    xyxy = orient_boxes(clipped / limits, systems[:, 2].astype(np.int64))
    is_clipped = (np.abs(pixels - clipped) > EDGE_TOLERANCE_PIXELS).any(axis=1)
    report.clipped_boxes += _list_locations(boxes, is_clipped & _has_area(xyxy))
    report.dropped_boxes += _list_locations(boxes, ~_has_area(xyxy))
    return xyxy


def _find_class_ids(boxes: Sequence[AnnotatedBox], names: Sequence[str]) -> NDArray[np.int64]:
    used_names = sorted({box.class_name for box in boxes})
    class_ids = dict(zip(used_names, match_names(used_names, names), strict=True))
    return np.array([class_ids[box.class_name] for box in boxes], np.int64)


def _has_area(xyxy: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((xyxy[:, 2:] - xyxy[:, :2] >= MIN_BOX_SIDE).all(axis=1))


def _list_locations(boxes: Sequence[AnnotatedBox], is_selected: NDArray[np.bool_]) -> list[str]:
    return [boxes[index].location for index in np.flatnonzero(is_selected).tolist()]
