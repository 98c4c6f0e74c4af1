"""Greedy non-maximum suppression (NMS), with the same results as each of Darknet's variants.

This is for boxes that are on the host. A detector's own boxes are suppressed on its device.
A few boxes are fastest in scalar Python, which has no NumPy call overhead. For many, the
vectorized path computes the IoU once per pair of intersecting boxes, for all classes together.
"""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.vision.box_pairs import find_intersecting_pairs
from darkcl.vision.boxes import (
    compute_diou_penalty,
    compute_intersection_sizes,
    compute_iou_from_areas,
    convert_cxcywh_to_edges,
)
from darkcl.vision.candidates import BOX_COLUMNS, SCORE_COLUMNS

Indices: TypeAlias = NDArray[np.intp]
Float32Array: TypeAlias = NDArray[np.float32]
# Darknet's `nms_kind`, or "none" for a network that suppresses its own duplicates.
NmsKind: TypeAlias = Literal["default", "greedynms", "diounms", "none"]

MAX_SCALAR_BOXES = 64
MAX_CHUNK_COMPARISONS = 1 << 22  # overlapping pairs times classes; bounds the memory
_GREEDYNMS_EXPONENT = 0.6


def run_nms(
    candidates: Float32Array,
    threshold: float,
    iou_threshold: float = 0.45,
    nms_kind: NmsKind = "default",
    beta: float = 0.6,
    agnostic: bool = False,
    max_count: int | None = None,
) -> tuple[Indices, Indices, Float32Array]:
    """Select the (box, class) pairs that score above `threshold` and are not suppressed.

    Args:
        candidates: One box per row, with the columns of `darkcl.vision.candidates`.
        threshold: The score that a pair must exceed.
        iou_threshold: A box suppresses a lower-scoring one of its class above this IoU. As in
            Darknet, 0 suppresses nothing.
        nms_kind: `greedynms` and `diounms` subtract a power of the DIoU penalty from the IoU.
            `none` suppresses nothing, unless `agnostic` is true.
        beta: The exponent of that penalty for `diounms`.
        agnostic: If true, a box has only its best class, and suppresses boxes of any class.
        max_count: The most pairs to return.

    Returns:
        The candidate index, the class id and the score of each pair, by descending score.
    """
    class_scores = candidates[:, SCORE_COLUMNS]
    if agnostic:
        indices = (class_scores.max(axis=1) > threshold).nonzero()[0]
        class_id = class_scores[indices].argmax(axis=1)
    else:
        flat_indices = (class_scores > threshold).ravel().nonzero()[0]
        indices, class_id = divmod(flat_indices, class_scores.shape[1])
    scores = class_scores[indices, class_id]
    order = (-scores).argsort(kind="stable")
    if len(order) > 1 and is_suppression_enabled(iou_threshold, nms_kind, agnostic):
        exponent = get_penalty_exponent(nms_kind, beta)
        groups = np.zeros_like(indices) if agnostic else class_id[order]
        select_ranks = _run_nms_scalar if len(order) <= MAX_SCALAR_BOXES else _run_nms_vectorized
        boxes = candidates[:, BOX_COLUMNS]
        order = order[select_ranks(boxes, indices[order], groups, iou_threshold, exponent)]
    order = order[:max_count]
    return indices[order], class_id[order], scores[order]


def is_suppression_enabled(iou_threshold: float, nms_kind: NmsKind, agnostic: bool) -> bool:
    return iou_threshold > 0 and (nms_kind != "none" or agnostic)


def get_penalty_exponent(nms_kind: NmsKind, beta: float) -> float | None:
    """Return the exponent of the DIoU penalty, or None if `nms_kind` has no penalty."""
    return {"greedynms": _GREEDYNMS_EXPONENT, "diounms": beta}.get(nms_kind)


def resolve_suppression(count: int, suppressor: Indices, suppressed: Indices) -> NDArray[np.bool_]:
    """Return the keep mask of greedy NMS over `count` boxes.

    Box `suppressor[i]` suppresses box `suppressed[i]`, unless it is itself suppressed.
    """
    keep_mask = np.ones(count, np.bool_)
    while len(suppressor):
        is_undecided = np.zeros(count, np.bool_)
        is_undecided[suppressed] = True
        keep_mask[suppressed.compress(~is_undecided[suppressor])] = False
        remaining = (keep_mask[suppressor] & keep_mask[suppressed]).nonzero()[0]
        suppressor, suppressed = suppressor[remaining], suppressed[remaining]
    return keep_mask


def _run_nms_scalar(
    boxes: Float32Array,
    indices: Indices,
    groups: Indices,
    iou_threshold: float,
    exponent: float | None,
) -> list[int]:
    """Return the ranks to keep. The entry of rank i is `boxes[indices[i]]` in `groups[i]`."""
    keep_ranks = []
    retained_by_group: dict[int, list[tuple[float, ...]]] = {}
    entries = zip(boxes[indices].tolist(), groups.tolist(), strict=True)
    for rank, ((x, y, w, h), group) in enumerate(entries):
        left, top, right, bottom, area = x - w / 2, y - h / 2, x + w / 2, y + h / 2, w * h
        retained = retained_by_group.setdefault(group, [])
        for left2, top2, right2, bottom2, area2, x2, y2, w2, h2 in retained:
            if left2 >= right or left >= right2 or top2 >= bottom or top >= bottom2:
                continue
            # The IoU is inlined, and conditional expressions take a third of the time of min().
            overlap_w = (right if right < right2 else right2) - (left if left > left2 else left2)
            overlap_h = (bottom if bottom < bottom2 else bottom2) - (top if top > top2 else top2)
            union = area + area2 - overlap_w * overlap_h
            iou = overlap_w * overlap_h / union if union > 0 else 0
            if exponent is not None and iou > iou_threshold:
                enclosing_w, enclosing_h = w + w2 - overlap_w, h + h2 - overlap_h
                iou -= compute_diou_penalty(x - x2, y - y2, enclosing_w, enclosing_h) ** exponent
            if iou > iou_threshold:
                break
        else:
            retained.append((left, top, right, bottom, area, x, y, w, h))
            keep_ranks.append(rank)
    return keep_ranks


def _run_nms_vectorized(
    boxes: Float32Array,
    indices: Indices,
    groups: Indices,
    iou_threshold: float,
    exponent: float | None,
) -> NDArray[np.bool_]:
    """Do the same as `_run_nms_scalar`, and return a mask of the ranks."""
    entry_count = len(indices)
    unique_indices, entry_boxes = _find_unique_inverse(indices)
    unique_groups, entry_groups = _find_unique_inverse(groups)
    first, second = _find_overlapping_pairs(boxes[unique_indices], iou_threshold, exponent)
    # The rank of each box in each group, or -1 where its score is below the threshold.
    rank_table = np.full((len(unique_indices), len(unique_groups)), -1, np.intp)
    rank_table[entry_boxes, entry_groups] = np.arange(entry_count)

    keep_mask = np.ones(entry_count, np.bool_)
    chunk_size = max(1, MAX_CHUNK_COMPARISONS // max(1, len(first)))
    for start in range(0, len(unique_groups), chunk_size):
        ranks = np.ascontiguousarray(rank_table[:, start : start + chunk_size])
        has_entry, group_count = ranks >= 0, ranks.shape[1]
        is_conflict = has_entry.take(first, axis=0) & has_entry.take(second, axis=0)
        conflicts = is_conflict.ravel().nonzero()[0]
        pair_indices = conflicts // group_count
        columns = conflicts - pair_indices * group_count
        first_ranks = ranks.take(first.take(pair_indices) * group_count + columns)
        second_ranks = ranks.take(second.take(pair_indices) * group_count + columns)
        keep_mask &= resolve_suppression(
            entry_count,
            suppressor=np.minimum(first_ranks, second_ranks),
            suppressed=np.maximum(first_ranks, second_ranks),
        )
    return keep_mask


def _find_unique_inverse(values: Indices) -> tuple[Indices, Indices]:
    """Return `np.unique(values, return_inverse=True)` for small integers, without a sort."""
    is_present = np.bincount(values) > 0
    return is_present.nonzero()[0], (is_present.cumsum() - 1)[values]


@np.errstate(all="ignore")
def _find_overlapping_pairs(
    boxes: Float32Array, iou_threshold: float, exponent: float | None
) -> tuple[Indices, Indices]:
    """Return the index pairs whose IoU, less any DIoU penalty, exceeds `iou_threshold`."""
    x, y, w, h = np.ascontiguousarray(boxes.T)
    edges = convert_cxcywh_to_edges(boxes, boxes.dtype)
    left, top, right, bottom, _ = edges
    # Two boxes with an IoU above t overlap by more than t of the width and the height of each, so
    # they still intersect when both are shortened by that fraction. The factor allows for rounding.
    shrink = 0.999 * iou_threshold
    first_chunks, second_chunks = [], []
    for a, b in find_intersecting_pairs(left, top, right - shrink * w, bottom - shrink * h):
        a_edges, b_edges = edges.take(a, axis=1), edges.take(b, axis=1)
        overlap_w, overlap_h = compute_intersection_sizes(a_edges, b_edges)
        iou = compute_iou_from_areas(overlap_w * overlap_h, a_edges[4], b_edges[4])
        if exponent is not None:
            enclosing_size = w[a] + w[b] - overlap_w, h[a] + h[b] - overlap_h
            iou -= compute_diou_penalty(x[a] - x[b], y[a] - y[b], *enclosing_size) ** exponent
        selected = (iou > iou_threshold).nonzero()[0]
        first_chunks.append(a[selected])
        second_chunks.append(b[selected])
    return np.concatenate(first_chunks), np.concatenate(second_chunks)
