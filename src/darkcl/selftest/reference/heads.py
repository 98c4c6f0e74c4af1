"""The decoding of every Darknet detection head."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from darkcl.ir import heads
from darkcl.ir.graph import Graph
from darkcl.ir.shape import Shape
from darkcl.ir.tree import Tree
from darkcl.selftest.reference.functions import (
    Array,
    compute_grouped_softmax,
    compute_sigmoid,
    compute_softmax,
)


def decode_candidates(graph: Graph, outputs: Sequence[Array]) -> Array:
    """Return (images, boxes, 5 + classes): relative center and size, objectness, and scores."""
    return np.concatenate(
        [
            _decode_cells(head, x)
            if isinstance(head, heads.DetectionHead)
            else _decode_anchors(head, x, graph.input_shape)
            for head, x in zip(graph.heads, map(np.float64, outputs), strict=True)
        ],
        1,
    )


def _decode_anchors(head: Any, x: Array, input_shape: Shape) -> Array:
    image_count, _, height, width = x.shape
    region = isinstance(head, heads.RegionHead)
    anchors = np.array(head.anchors) if region else np.array(head.anchors)[list(head.mask)]
    anchors = anchors / ((width, height) if region else (input_shape.width, input_shape.height))
    x = x.reshape(image_count, len(anchors), -1, height, width).transpose(0, 3, 4, 1, 2)
    certainty = 1
    if isinstance(head, heads.GaussianHead):
        certainty = 1 - compute_sigmoid(x[..., 1:8:2]).mean(-1, keepdims=True)
        x = np.delete(x, [1, 3, 5, 7], -1)
    new_coords, scale = getattr(head, "new_coords", False), getattr(head, "scale_x_y", 1)
    active = x if new_coords else compute_sigmoid(x)
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)[:, :, None]
    centers = (cells + scale * active[..., :2] - (scale - 1) / 2) / (width, height)
    sizes = anchors * (4 * x[..., 2:4] ** 2 if new_coords else np.exp(x[..., 2:4]))
    centers += sizes * {"left_top": 0.5, "right_bottom": -0.5}.get(getattr(head, "point", ""), 0)
    objectness = active[..., 4:5]
    if not region:
        scores = objectness * active[..., 5:] * certainty
    elif head.tree:
        scores = _compute_tree_scores(head.tree, x[..., 5:])
    else:
        scores = objectness * (compute_softmax(x[..., 5:]) if head.softmax else x[..., 5:])
    rows = np.concatenate([centers, sizes, objectness, scores], -1)
    return rows.reshape(image_count, -1, 5 + head.class_count)


def _compute_tree_scores(tree: Tree, logits: Array) -> Array:
    """Score only the last tree node whose absolute probability exceeds 0.5."""
    p = compute_grouped_softmax(logits, tree.group_sizes)
    for node, parent in enumerate(tree.parents):
        if parent >= 0:
            p[..., node] *= p[..., parent]
    is_likely = p > 0.5
    return p * (is_likely & (is_likely[..., ::-1].cumsum(-1)[..., ::-1] == 1))


def _decode_cells(head: heads.DetectionHead, x: Array) -> Array:
    image_count, cell_count = len(x), head.grid_size**2
    splits = [cell_count * head.class_count, cell_count * (head.class_count + head.boxes_per_cell)]
    classes, confidence, boxes = np.split(x.reshape(image_count, -1), splits, 1)
    classes = classes.reshape(image_count, cell_count, 1, -1)
    confidence = confidence.reshape(image_count, cell_count, -1, 1)
    boxes = boxes.reshape(image_count, cell_count, -1, 4)
    corner = np.stack(np.divmod(np.arange(cell_count), head.grid_size)[::-1], -1)[:, None]
    centers, sizes = (boxes[..., :2] + corner) / head.grid_size, boxes[..., 2:] ** (1 + head.sqrt)
    scores = confidence * (compute_softmax(classes) if head.softmax else classes)
    rows = np.concatenate([centers, sizes, confidence, scores], -1)
    return rows.reshape(image_count, -1, 5 + head.class_count)
