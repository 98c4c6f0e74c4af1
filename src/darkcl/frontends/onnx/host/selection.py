"""Operators that select elements by their values."""

import numpy as np

from darkcl.frontends.onnx.node import Array, OnnxNode
from darkcl.vision.boxes import convert_xyxy_to_cxcywh
from darkcl.vision.nms import run_nms

_MIN_IOU_THRESHOLD = 1e-9  # `run_nms` takes 0 as no suppression


def apply_top_k(node: OnnxNode, data: Array, k: Array) -> list[Array]:
    """Among equal values, the lower index comes first."""
    axis, count = node.get_attribute("axis", -1), int(k.item())
    keys = np.moveaxis(-data if node.get_attribute("largest", 1) else data, axis, -1)
    indices = np.empty((*keys.shape[:-1], count), np.int64)
    for row in np.ndindex(keys.shape[:-1] if count else (0,)):
        limit = np.partition(keys[row], count - 1)[count - 1]
        contenders = np.flatnonzero(~(keys[row] > limit))
        indices[row] = contenders[keys[row][contenders].argsort(kind="stable")[:count]]
    indices = np.moveaxis(indices, -1, axis)
    return [np.take_along_axis(data, indices, axis), indices]


def apply_arg_extremum(node: OnnxNode, data: Array) -> Array:
    find_index = np.argmax if node.op_type == "ArgMax" else np.argmin
    axis, keepdims = node.get_attribute("axis", 0), bool(node.get_attribute("keepdims", 1))
    if node.get_attribute("select_last_index"):
        return np.asarray(
            data.shape[axis] - 1 - find_index(np.flip(data, axis), axis, keepdims=keepdims)
        )
    return np.asarray(find_index(data, axis, keepdims=keepdims))


def apply_non_max_suppression(
    node: OnnxNode,
    boxes: Array,
    scores: Array,
    max_count: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
) -> Array:
    """Return rows of (image index, class id, box index)."""
    if not node.get_attribute("center_point_box"):
        corners = boxes.reshape(*boxes.shape[:2], 2, 2)
        boxes = np.concatenate([corners.min(axis=2), corners.max(axis=2)], axis=2)
        boxes = convert_xyxy_to_cxcywh(boxes.reshape(-1, 4)).reshape(boxes.shape)
    min_score = -np.inf if score_threshold is None else score_threshold.item()
    max_iou = max(0 if iou_threshold is None else iou_threshold.item(), _MIN_IOU_THRESHOLD)
    tables = [np.empty((0, 3), np.int64)]
    for image_index, class_id in np.ndindex(scores.shape[:2]):
        class_scores = scores[image_index, class_id]
        indices = np.flatnonzero(class_scores > min_score)
        # The score is both the objectness and the only class.
        candidates = np.column_stack([boxes[image_index, indices], *[class_scores[indices]] * 2])
        ranks, _, _ = run_nms(
            candidates, min_score, max_iou, max_count=0 if max_count is None else max_count.item()
        )
        tables.append(np.column_stack(np.broadcast_arrays(image_index, class_id, indices[ranks])))
    return np.concatenate(tables)
