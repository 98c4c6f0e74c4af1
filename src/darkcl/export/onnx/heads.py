"""Box decoding as ONNX operators. Each head gives (batch, candidates, 5 + classes)."""

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from darkcl.export.onnx.writer import NodeWriter
from darkcl.ir.heads import (
    BOX_FIELD_COUNT,
    OBJECTNESS_INDEX,
    DetectionHead,
    GaussianHead,
    Head,
    MaskedHead,
    RegionHead,
    YoloHead,
)
from darkcl.ir.shape import Shape
from darkcl.ir.tree import Tree


def export_head(writer: NodeWriter, head: Head, x: str, source: Shape, input_shape: Shape) -> str:
    """Decode the value `x`, which feeds `head` and has the shape `source`."""
    if isinstance(head, DetectionHead):
        return _export_detection_head(writer, head, x)
    assert isinstance(head, MaskedHead | RegionHead)
    return _export_anchor_head(writer, head, x, source, input_shape)


def _export_anchor_head(
    writer: NodeWriter, head: MaskedHead | RegionHead, x: str, source: Shape, input_shape: Shape
) -> str:
    add_node, add_slice, add_affine = writer.add_node, writer.add_slice, writer.add_affine
    anchors = head.compute_anchor_sizes(source, input_shape)
    candidate_count, row_length = head.count_candidates(source), BOX_FIELD_COUNT + head.class_count
    x = writer.add_reshape(add_node("Transpose", x, perm=[0, 2, 3, 1]), candidate_count, -1)

    certainty = None
    if isinstance(head, GaussianHead):  # remove the uncertainty after each of the 4 coordinates
        uncertainties = add_node("Sigmoid", add_slice(x, 1, 8, step=2))
        certainty = add_node("Sub", 1.0, add_node("ReduceMean", uncertainties, axes=[-1]))
        coordinates = add_slice(x, 0, 8, step=2)
        x = add_node("Concat", coordinates, add_slice(x, 8, row_length + 4), axis=-1)

    is_activated = isinstance(head, YoloHead) and head.new_coords
    activated = x if is_activated else add_node("Sigmoid", x)
    scale = head.scale_x_y if isinstance(head, MaskedHead) else 1.0
    origins = _compute_cell_origins(source.height, source.width, len(anchors)) - (scale - 1) / 2
    center = add_node("Add", add_affine(add_slice(activated, 0, 2), scale), origins)
    center = add_node("Div", center, np.array([source.width, source.height], np.float32))
    raw_size = add_slice(x, 2, 4)
    if is_activated:
        anchor_scale = add_affine(add_node("Mul", raw_size, raw_size), 4.0)
    else:
        anchor_scale = add_node("Exp", raw_size)
    size = add_node("Mul", anchor_scale, np.tile(anchors, (source.height * source.width, 1)))
    if isinstance(head, GaussianHead) and head.center_offset:
        center = add_node("Add", center, add_affine(size, head.center_offset))

    objectness = add_slice(activated, OBJECTNESS_INDEX, BOX_FIELD_COUNT)
    if isinstance(head, MaskedHead):
        factor = objectness if certainty is None else add_node("Mul", objectness, certainty)
        scores = add_node("Mul", factor, add_slice(activated, BOX_FIELD_COUNT, row_length))
    else:
        logits = add_slice(x, BOX_FIELD_COUNT, row_length)
        if head.tree:
            scores = _export_tree_scores(writer, head.tree, logits, candidate_count)
        else:
            probabilities = add_node("Softmax", logits, axis=-1) if head.softmax else logits
            scores = add_node("Mul", objectness, probabilities)
    return add_node("Concat", center, size, objectness, scores, axis=-1)


def _export_tree_scores(writer: NodeWriter, tree: Tree, logits: str, candidate_count: int) -> str:
    """Keep only the score of the last tree node whose absolute probability exceeds 0.5."""
    add_node = writer.add_node
    probabilities = writer.add_grouped_softmax(logits, tree.group_sizes, [candidate_count])
    for ancestors in tree.iterate_ancestors():
        # Index -1, for no ancestor, selects an appended 1.
        padded = add_node("Pad", probabilities, [0, 0, 0, 0, 0, 1], 1.0)
        factors = add_node("Gather", padded, ancestors % (len(ancestors) + 1), axis=-1)
        probabilities = add_node("Mul", probabilities, factors)
    is_likely = add_node("Cast", add_node("Greater", probabilities, 0.5), to=TensorProto.FLOAT)
    last_index = add_node("ArgMax", is_likely, axis=-1, select_last_index=1)
    is_last = add_node("Equal", last_index, np.arange(len(tree.parents), dtype=np.int64))
    return add_node("Where", is_last, add_node("Mul", probabilities, is_likely), 0.0)


def _export_detection_head(writer: NodeWriter, head: DetectionHead, x: str) -> str:
    add_node, add_slice, add_reshape = writer.add_node, writer.add_slice, writer.add_reshape
    cell_count = head.grid_size**2
    box_count = cell_count * head.boxes_per_cell
    confidence_start = cell_count * head.class_count
    box_start = confidence_start + box_count
    flat = add_node("Flatten", x)
    probabilities = add_reshape(add_slice(flat, 0, confidence_start), cell_count, head.class_count)
    if head.softmax:
        probabilities = add_node("Softmax", probabilities, axis=-1)
    probabilities = add_node(
        "Gather", probabilities, np.arange(box_count) // head.boxes_per_cell, axis=1
    )
    confidence = add_reshape(add_slice(flat, confidence_start, box_start), box_count, 1)
    boxes = add_reshape(add_slice(flat, box_start, box_start + 4 * box_count), box_count, 4)
    origins = _compute_cell_origins(head.grid_size, head.grid_size, head.boxes_per_cell)
    center = add_node("Add", add_slice(boxes, 0, 2), origins)
    size = add_slice(boxes, 2, 4)
    if head.sqrt:
        size = add_node("Mul", size, size)
    scores = add_node("Mul", confidence, probabilities)
    center = writer.add_affine(center, 1 / head.grid_size)
    return add_node("Concat", center, size, confidence, scores, axis=-1)


def _compute_cell_origins(height: int, width: int, boxes_per_cell: int) -> NDArray[np.float32]:
    """Return the (column, row) of each candidate's grid cell."""
    y, x, _ = np.indices((height, width, boxes_per_cell), np.float32).reshape(3, -1)
    return np.stack([x, y], axis=1)
