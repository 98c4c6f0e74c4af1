"""OpenCV's non-maximum suppression, whose boxes are (left, top, width, height)."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkcl.errors import UsageError
from darkcl.vision.boxes import compute_iou_matrix
from darkcl.vision.candidates import BOX_COLUMNS, FIRST_SCORE_COLUMN, SCORE_COLUMNS
from darkcl.vision.nms import Indices, run_nms

KeepIndices: TypeAlias = NDArray[np.int32] | tuple[()]  # OpenCV returns () for an empty array.

# Integer boxes often have an IoU of exactly the threshold, and OpenCV then keeps both.
_IOU_TOLERANCE = 1e-7
_MIN_ADAPTIVE_IOU_THRESHOLD = 0.5  # `eta` lowers only a threshold above this.


def NMSBoxes(
    bboxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float | None = 1.0,
    top_k: int | None = 0,
) -> KeepIndices:
    """Run greedy NMS, and return the indices of the retained boxes by descending score.

    Args:
        bboxes: (n, 4) boxes of left, top, width and height.
        scores: (n,) scores.
        score_threshold: A score must exceed this.
        nms_threshold: The IoU threshold.
        eta: While `nms_threshold` exceeds 0.5, each retained box multiplies it by this factor.
        top_k: If positive, consider only this many of the highest-scoring boxes.
    """
    class_ids = np.zeros(np.size(scores), np.intp)
    return NMSBoxesBatched(bboxes, scores, class_ids, score_threshold, nms_threshold, eta, top_k)


def NMSBoxesBatched(
    bboxes: ArrayLike,
    scores: ArrayLike,
    class_ids: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float | None = 1.0,
    top_k: int | None = 0,
) -> KeepIndices:
    """Run `NMSBoxes`, except that a box suppresses only boxes with its value in `class_ids`."""
    score_array, class_id_array = np.ravel(scores).astype(np.float32), np.ravel(class_ids)
    if not np.size(bboxes) == 4 * len(score_array) == 4 * len(class_id_array):
        raise UsageError(
            "bboxes, scores and class_ids must have the shapes (n, 4), (n,) and (n,), "
            f"got {np.shape(bboxes)}, {np.shape(scores)} and {np.shape(class_ids)}"
        )
    order = np.flatnonzero(score_array > np.float32(score_threshold))
    order = order[(-score_array[order]).argsort(kind="stable")]
    if top_k and top_k > 0:
        order = order[:top_k]
    if not len(order):
        return ()
    candidates = _build_candidates(np.reshape(bboxes, (-1, 4))[order], class_id_array[order])
    if eta is None or eta >= 1 or nms_threshold <= _MIN_ADAPTIVE_IOU_THRESHOLD:
        keep_indices, _, _ = run_nms(candidates, 0, nms_threshold + _IOU_TOLERANCE)
    else:
        keep_indices = _run_adaptive_nms(candidates, nms_threshold, eta)
    return order[keep_indices].astype(np.int32)


def _build_candidates(sorted_boxes: NDArray[Any], class_ids: NDArray[Any]) -> NDArray[Any]:
    """Return float64 candidates whose scores are their ranks, so that no two scores are equal."""
    box_count = len(sorted_boxes)
    unique_ids, class_indices = np.unique(class_ids, return_inverse=True)
    candidates = np.zeros((box_count, FIRST_SCORE_COLUMN + len(unique_ids)))
    boxes, scores = candidates[:, BOX_COLUMNS], candidates[:, SCORE_COLUMNS]
    boxes[...] = sorted_boxes
    boxes[:, :2] += boxes[:, 2:] / 2  # A conversion through xyxy would round the sizes.
    scores[np.arange(box_count), class_indices] = np.arange(box_count, 0, -1)
    return candidates


def _run_adaptive_nms(candidates: NDArray[Any], iou_threshold: float, eta: float) -> Indices:
    """Run NMS on sorted candidates, lowering `iou_threshold` after each retained box."""
    boxes, class_indices = candidates[:, BOX_COLUMNS], candidates[:, SCORE_COLUMNS].argmax(axis=1)
    max_ious = np.zeros(len(boxes))  # with the retained boxes of the same class
    keep_indices = []
    for index in range(len(boxes)):
        if max_ious[index] <= iou_threshold + _IOU_TOLERANCE:
            keep_indices.append(index)
            ious = compute_iou_matrix(boxes[[index]], boxes, np.float64)[0]
            is_same_class = class_indices == class_indices[index]
            max_ious = np.maximum(max_ious, ious * is_same_class)
            if iou_threshold > _MIN_ADAPTIVE_IOU_THRESHOLD:
                iou_threshold *= eta
    return np.array(keep_indices)
