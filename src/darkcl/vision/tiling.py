"""Splitting a large image into overlapping tiles, and merging the tiles' detections.

Each level has tiles of twice the size of the level before, up to the entire image, so that every
object fits into some tile. A seam is an edge of a tile that is not an edge of the image.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.vision.box_pairs import find_intersecting_pairs
from darkcl.vision.boxes import compute_areas, compute_elementwise_iou, intersect_boxes
from darkcl.vision.detections import Detections
from darkcl.vision.nms import Float32Array, Indices, resolve_suppression

Mask: TypeAlias = NDArray[np.bool_]

# In tile sizes.
_MIN_TILE_OVERLAP = 0.5  # With less, over a tenth of the objects are missed.
_MAX_SINGLE_TILE_LENGTH = 1.15  # An image side up to this long is not split.
_SEAM_MARGIN = 0.03  # A box this close to a seam may be truncated by it.
_MIN_COARSE_BOX_SIDE = 0.06  # Above level 0, smaller objects are left to the finer levels.
# Two boxes are nested if their intersection exceeds these fractions of their areas.
_MIN_NESTED_FRACTION_OF_SMALLER, _MIN_NESTED_FRACTION_OF_LARGER = 0.7, 0.1


class Tile(NamedTuple):
    """A region in pixels of the image. Level 0 has the smallest tiles."""

    left: int
    top: int
    right: int
    bottom: int
    level: int


@dataclass(frozen=True)
class _TiledBoxes:
    """All tiles' boxes in image pixels: complete ones by score, then truncated ones by area."""

    detections: Detections
    tile_indices: Indices
    tile_xyxy: Float32Array  # the region of each box's tile
    is_truncated: Mask  # by a seam


@lru_cache(maxsize=8)
def compute_tiles(width: int, height: int, tile_size: tuple[int, int]) -> Sequence[Tile]:
    """Return the tiles of an image, by ascending level. The last is the entire image."""
    tiles: list[Tile] = []
    for level in range(max(width, height).bit_length()):
        columns = _split_axis(width, tile_size[0] << level)
        rows = _split_axis(height, tile_size[1] << level)
        tiles += [Tile(x0, y0, x1, y1, level) for y0, y1 in rows for x0, x1 in columns]
        if len(columns) == len(rows) == 1:
            break
    return tiles


def _split_axis(length: int, tile_length: int) -> list[tuple[int, int]]:
    """Return evenly spaced (start, stop) ranges. Starts are even, as 4:2:0 planes require."""
    if length <= tile_length * _MAX_SINGLE_TILE_LENGTH:
        return [(0, length)]
    step_count = math.ceil((length - tile_length) / (tile_length * (1 - _MIN_TILE_OVERLAP)))
    starts = [(length - tile_length) * step // step_count & ~1 for step in range(step_count + 1)]
    return [(start, start + tile_length) for start in starts[:-1]] + [(starts[-1], length)]


def merge_tile_detections(
    tiles: Sequence[Tile],
    tile_detections: Sequence[Detections],
    iou_threshold: float,
    agnostic: bool,
) -> Detections:
    """Return one box per object in image pixels, from each tile's boxes in its own pixels.

    Boxes of two tiles are one object if they match in the region that both tiles cover. A complete
    box suppresses one that a seam truncates. If all of an object's boxes are truncated, they are
    joined. With `agnostic`, boxes of different classes also match.
    """
    if len(tiles) == 1:
        return tile_detections[0]
    boxes = _collect_boxes(tiles, tile_detections)
    is_same_object = partial(_is_same_object, boxes, iou_threshold, agnostic)
    better, worse = _find_pairs(boxes.detections.xyxy, boxes.tile_indices, is_same_object)
    is_duplicate = _is_duplicate(boxes.detections, iou_threshold, agnostic, better, worse)
    fused = _fuse_boxes(boxes, better, worse, is_duplicate)
    merged = fused[resolve_suppression(len(fused), better, worse)]
    merged = merged[(-merged.confidence).argsort(kind="stable")]

    # Averaging may have moved two boxes onto each other, even two of one tile.
    is_merged_duplicate = partial(_is_duplicate, merged, iou_threshold, agnostic)
    better, worse = _find_pairs(merged.xyxy, np.arange(len(merged)), is_merged_duplicate)
    return merged[resolve_suppression(len(merged), better, worse)]


def _collect_boxes(tiles: Sequence[Tile], tile_detections: Sequence[Detections]) -> _TiledBoxes:
    tile_indices = np.arange(len(tiles)).repeat([len(each) for each in tile_detections])
    tile_table = np.array(tiles, np.float32)
    tile_xyxy, levels = tile_table[tile_indices, :4], tile_table[tile_indices, 4]
    image_xyxy = tile_table[-1, :4]
    xyxy = np.concatenate([each.xyxy for each in tile_detections]) + tile_xyxy[:, [0, 1, 0, 1]]
    confidence = np.concatenate([each.confidence for each in tile_detections])
    class_id = np.concatenate([each.class_id for each in tile_detections])

    tile_sizes = tile_xyxy[:, 2:] - tile_xyxy[:, :2]
    edge_distances = (xyxy - tile_xyxy) * (1, 1, -1, -1)
    is_at_edge = edge_distances < _SEAM_MARGIN * np.tile(tile_sizes, 2)
    is_truncated = (is_at_edge & (tile_xyxy != image_xyxy)).any(axis=1)
    relative_sizes = (xyxy[:, 2:] - xyxy[:, :2]) / tile_sizes
    suits_level = (levels == 0) | (relative_sizes > _MIN_COARSE_BOX_SIDE).any(axis=1)

    priorities = np.where(is_truncated, compute_areas(xyxy), confidence)
    order = np.lexsort((-priorities, is_truncated))
    order = order[suits_level[order]]
    return _TiledBoxes(
        detections=Detections(xyxy, confidence, class_id, tile_detections[0].names)[order],
        tile_indices=tile_indices[order],
        tile_xyxy=tile_xyxy[order],
        is_truncated=is_truncated[order],
    )


def _find_pairs(
    xyxy: Float32Array, groups: Indices, predicate: Callable[[Indices, Indices], Mask]
) -> tuple[Indices, Indices]:
    """Return the lower and higher indices of intersecting boxes that satisfy `predicate`.

    Two boxes with the same value in `groups` are never a pair.
    """
    better_chunks, worse_chunks = [], []
    for first, second in find_intersecting_pairs(*xyxy.T):
        is_other_group = groups[first] != groups[second]
        better = np.minimum(first, second)[is_other_group]
        worse = np.maximum(first, second)[is_other_group]
        is_match = predicate(better, worse)
        better_chunks.append(better[is_match])
        worse_chunks.append(worse[is_match])
    return np.concatenate(better_chunks), np.concatenate(worse_chunks)


def _is_duplicate(
    detections: Detections, iou_threshold: float, agnostic: bool, better: Indices, worse: Indices
) -> Mask:
    """Return for each pair whether ordinary NMS would suppress its `worse` box."""
    is_same_class = (detections.class_id[better] == detections.class_id[worse]) | agnostic
    iou = compute_elementwise_iou(detections.xyxy[better], detections.xyxy[worse])
    is_duplicate: Mask = is_same_class & (iou > iou_threshold)
    return is_duplicate


def _is_same_object(
    boxes: _TiledBoxes, iou_threshold: float, agnostic: bool, better: Indices, worse: Indices
) -> Mask:
    """Return for each pair of boxes from two tiles whether they show one object."""
    detections = boxes.detections
    first, second = detections.xyxy[better], detections.xyxy[worse]
    common_region = intersect_boxes(boxes.tile_xyxy[better], boxes.tile_xyxy[worse])
    clipped_iou = compute_elementwise_iou(
        intersect_boxes(first, common_region), intersect_boxes(second, common_region)
    )
    matches_in_region = clipped_iou > iou_threshold

    intersection = compute_areas(intersect_boxes(first, second))
    areas = np.array([compute_areas(first), compute_areas(second)])
    is_nested = intersection > _MIN_NESTED_FRACTION_OF_SMALLER * areas.min(axis=0)
    is_nested &= intersection > _MIN_NESTED_FRACTION_OF_LARGER * areas.max(axis=0)

    is_same_class = (detections.class_id[better] == detections.class_id[worse]) | agnostic
    is_same: Mask = is_same_class & (matches_in_region | is_nested)
    # A part of a car may be classified as a truck, so a truncated box's class is ignored.
    is_same |= matches_in_region & boxes.is_truncated[worse]
    return is_same | _is_duplicate(detections, iou_threshold, agnostic, better, worse)


def _fuse_boxes(
    boxes: _TiledBoxes, better: Indices, worse: Indices, is_duplicate: Mask
) -> Detections:
    """Return the detections with each `better` box refined by the `worse` boxes of its object."""
    xyxy, confidence = boxes.detections.xyxy, boxes.detections.confidence
    # The score-weighted mean of the complete boxes varies less than the best one does.
    is_averaged = is_duplicate & ~boxes.is_truncated[worse]
    weighted_sums = np.c_[xyxy, np.ones(len(xyxy))] * confidence[:, None]
    np.add.at(weighted_sums, better[is_averaged], weighted_sums[worse[is_averaged]])
    fused = (weighted_sums[:, :4] / weighted_sums[:, 4:]).astype(np.float32)

    is_joined = boxes.is_truncated[better]
    np.minimum.at(fused[:, :2], better[is_joined], xyxy[worse[is_joined], :2])
    np.maximum.at(fused[:, 2:], better[is_joined], xyxy[worse[is_joined], 2:])
    return replace(boxes.detections, xyxy=fused)
