"""A small generated detector for each kind of ONNX head, and its decoding in NumPy."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto
from support.onnx_graphs import INPUT_NAME, GraphWriter

WIDTH, HEIGHT, STRIDES = 64, 32, (8, 16)
CLASS_NAMES = "car", "bus", 'it\'s a "van"'
CLASS_COUNT = len(CLASS_NAMES)
NAMES_METADATA = {"names": repr(dict(enumerate(CLASS_NAMES))), "stride": "16"}
ANCHORS = (10, 13), (16, 30)
BIN_COUNT, TOP_COUNT, NMS_IOU, NMS_MIN_SCORE = 4, 12, 0.6, 0.3


class GeneratedDetector(NamedTuple):
    """`layout` names the first output's layout for `decode_output`."""

    writer: GraphWriter
    outputs: list
    layout: str
    metadata: dict


def add_logits(writer, stride, channel_count, input_scale=1):
    pooled = writer.add_node(
        "AveragePool", INPUT_NAME, kernel_shape=[stride] * 2, strides=[stride] * 2
    )
    centered = writer.add_node("Sub", pooled, input_scale / 2)
    return writer.add_conv(centered, channel_count, gain=5 / input_scale)


def make_cells(stride):
    """Return the (x, y) of each cell, as (height, width, 2)."""
    return np.moveaxis(np.indices((HEIGHT // stride, WIDTH // stride))[::-1], 0, -1).astype(float)


def add_anchor_free_table(writer, *, has_corners=False, extra_count=0):
    """Return (batch, 4 + classes + extras, cells), as YOLOv8 computes it."""
    add, sizes = writer.add_node, [4 * BIN_COUNT, CLASS_COUNT, *[extra_count][:extra_count]]
    levels = [
        writer.add_reshape(add_logits(writer, s, sum(sizes)), sum(sizes), -1) for s in STRIDES
    ]
    bins, logits, *extras = writer.add_split(add("Concat", *levels, axis=2), sizes, 1)
    bins = add("Transpose", writer.add_reshape(bins, 4, BIN_COUNT, -1), perm=[0, 2, 1, 3])
    distances = add(
        "Conv", add("Softmax", bins, axis=1), np.arange(BIN_COUNT * 1.0).reshape(1, -1, 1, 1)
    )
    before, after = writer.add_split(writer.add_reshape(distances, 4, -1), [2, 2], 1)
    centers = np.concatenate([make_cells(s).reshape(-1, 2) + 0.5 for s in STRIDES]).T[None]
    strides = np.concatenate([np.full(make_cells(s).size // 2, float(s)) for s in STRIDES])
    first, second = add("Sub", centers, before), add("Add", centers, after)
    if not has_corners:
        first, second = add("Div", add("Add", first, second), 2.0), add("Sub", second, first)
    boxes = add("Mul", add("Concat", first, second, axis=1), strides)
    return add("Concat", boxes, add("Sigmoid", logits), *extras, axis=1)


def add_anchored_table(writer):
    """Return (batch, anchors * cells, 5 + classes), as YOLOv5 and YOLOv7 compute it."""
    add, field_count, levels = writer.add_node, 5 + CLASS_COUNT, []
    for stride in STRIDES:
        cells = make_cells(stride)
        logits = add_logits(writer, stride, len(ANCHORS) * field_count)
        logits = writer.add_reshape(logits, len(ANCHORS), field_count, *cells.shape[:2])
        values = add("Sigmoid", add("Transpose", logits, perm=[0, 1, 3, 4, 2]))
        xy, size, scores = writer.add_split(values, [2, 2, field_count - 4], 4)
        xy = add("Add", add("Mul", xy, 2.0 * stride), (cells - 0.5) * stride)
        size = add("Mul", add("Pow", size, 2.0), np.reshape(ANCHORS, (-1, 1, 1, 2)) * stride / 2)
        levels.append(writer.add_reshape(add("Concat", xy, size, scores, axis=4), -1, field_count))
    return add("Concat", *levels, axis=1)


def add_yolox_table(writer):
    add, levels = writer.add_node, []
    for stride in STRIDES:
        box, objectness, classes = (add_logits(writer, stride, n, 255) for n in (4, 1, CLASS_COUNT))
        level = add("Concat", box, add("Sigmoid", objectness), add("Sigmoid", classes), axis=1)
        levels.append(writer.add_reshape(level, 5 + CLASS_COUNT, -1))
    return add("Transpose", add("Concat", *levels, axis=2), perm=[0, 2, 1])


def _add_corner_rows(writer):
    table = writer.add_node(
        "Transpose", add_anchor_free_table(writer, has_corners=True), perm=[0, 2, 1]
    )
    return writer.add_split(table, [4, CLASS_COUNT], 2)


def add_top_k_rows(writer):
    """Return (batch, TOP_COUNT, 6), as YOLOv10 and YOLO26 select it."""
    add = writer.add_node

    def gather_rows(table, indices, length):
        indices = add("Expand", add("Unsqueeze", indices, axes=[2]), [1, 1, length])
        return add("GatherElements", table, indices, axis=1)

    boxes, scores = _add_corner_rows(writer)
    _, cells = add(
        "TopK", add("ReduceMax", scores, axes=[-1], keepdims=0), [TOP_COUNT], output_count=2
    )
    scores = add("Flatten", gather_rows(scores, cells, CLASS_COUNT))
    scores, pairs = add("TopK", scores, [TOP_COUNT], output_count=2)
    boxes = gather_rows(gather_rows(boxes, cells, 4), add("Div", pairs, [CLASS_COUNT]), 4)
    class_ids = add("Cast", add("Mod", pairs, [CLASS_COUNT]), to=TensorProto.FLOAT)
    return add(
        "Concat", boxes, *(add("Unsqueeze", x, axes=[2]) for x in (scores, class_ids)), axis=2
    )


def _add_selected_columns(writer, boxes, scores):
    """Return the image index, box, class id and score of each box that NMS keeps."""
    add = writer.add_node
    best_scores, class_ids = add("ReduceMax", scores, axes=[2]), add("ArgMax", scores, axis=2)
    class_ids = add("Cast", class_ids, to=TensorProto.FLOAT)
    separated_boxes = add("Add", boxes, add("Mul", class_ids, 1000.0))
    limits = [TOP_COUNT], np.array([NMS_IOU]), np.array([NMS_MIN_SCORE])
    selected = add(
        "NonMaxSuppression", separated_boxes, add("Transpose", best_scores, perm=[0, 2, 1]), *limits
    )
    indices = add("Gather", selected, [0, 2], axis=1)
    image_indices = add("Cast", add("Gather", selected, [0], axis=1), to=TensorProto.FLOAT)
    return image_indices, *(add("GatherND", x, indices) for x in (boxes, class_ids, best_scores))


def add_nms_rows(writer):
    """Return (1, TOP_COUNT, 6), padded with zeros, as Ultralytics' `nms=True` does."""
    add = writer.add_node
    _, boxes, class_ids, scores = _add_selected_columns(writer, *_add_corner_rows(writer))
    rows = add(
        "Concat", add("Concat", boxes, scores, class_ids, axis=1), np.zeros((TOP_COUNT, 6)), axis=0
    )
    return add("Unsqueeze", writer.add_slice(rows, 0, TOP_COUNT, 0), axes=[0])


def add_yolov7_nms_rows(writer):
    """Return (detections, 7), as YOLOv7's `--end2end` does."""
    add = writer.add_node
    boxes, objectness, scores = writer.add_split(add_anchored_table(writer), [4, 1, CLASS_COUNT], 2)
    to_corners = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    columns = _add_selected_columns(
        writer, add("MatMul", boxes, to_corners), add("Mul", scores, objectness)
    )
    return add("Concat", *columns, axis=1)


def generate_detector(kind, batch_size=1):
    writer = GraphWriter((3, HEIGHT, WIDTH), batch_size=batch_size)
    metadata = {**NAMES_METADATA, "task": kind if kind in ("segment", "pose", "obb") else "detect"}
    match kind:
        case "yolov8":
            return GeneratedDetector(writer, [add_anchor_free_table(writer)], "columns", metadata)
        case "segment" | "pose" | "obb":
            outputs = [add_anchor_free_table(writer, extra_count=1 if kind == "obb" else 6)]
            outputs += [add_logits(writer, 4, 6)] if kind == "segment" else []
            return GeneratedDetector(writer, outputs, "columns", metadata)
        case "yolov5":
            return GeneratedDetector(writer, [add_anchored_table(writer)], "rows", NAMES_METADATA)
        case "yolox":
            return GeneratedDetector(writer, [add_yolox_table(writer)], "yolox", {})
        case "end-to-end":
            return GeneratedDetector(writer, [add_top_k_rows(writer)], "selected", metadata)
        case "nms":
            return GeneratedDetector(writer, [add_nms_rows(writer)], "selected", metadata)
        case "yolov7-nms":
            return GeneratedDetector(writer, [add_yolov7_nms_rows(writer)], "yolov7", {})
    raise ValueError(kind)


def decode_output(output, layout):
    """Return rows of (left, top, right, bottom, score, class id) of the first image."""
    if layout == "selected":
        return output[0]
    if layout == "yolov7":
        return output[output[:, 0] == 0][:, [1, 2, 3, 4, 6, 5]]
    rows = output[0].T if layout == "columns" else output[0]
    centers, sizes = rows[:, :2], rows[:, 2:4]
    scores = rows[:, 4:][:, :CLASS_COUNT] if layout == "columns" else rows[:, 4:5] * rows[:, 5:]
    if layout == "yolox":
        cells = np.concatenate([make_cells(s).reshape(-1, 2) for s in STRIDES])
        strides = np.concatenate([np.full((make_cells(s).size // 2, 1), s) for s in STRIDES])
        centers, sizes = (centers + cells) * strides, np.exp(sizes) * strides
    return np.column_stack(
        [centers - sizes / 2, centers + sizes / 2, scores.max(1), scores.argmax(1)]
    )
