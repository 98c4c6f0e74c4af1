"""Heads that output final detections: end-to-end exports, and those with an embedded NMS."""

from typing import Any

import numpy as np

from darkcl.frontends.onnx.host.functions import compute_sigmoid
from darkcl.frontends.onnx.importer import GraphImporter
from darkcl.frontends.onnx.node import Array, OnnxNode
from darkcl.frontends.onnx.recognition.predictions import Predictions, build_prediction_heads
from darkcl.frontends.onnx.recognition.probe import PEAK_LOGIT, probe_head
from darkcl.frontends.onnx.recognition.task import ULTRALYTICS_EVALUATION, ULTRALYTICS_FORMAT, Task
from darkcl.frontends.onnx.tensor import MappedTensor
from darkcl.ir.heads import Head, SelectionHead

_HEAD_OPTIONS: dict[str, Any] = {
    "nms_kind": "none",
    "clips_boxes": True,
    "evaluation": ULTRALYTICS_EVALUATION,
}
# The columns of a detection.
_ULTRALYTICS_COLUMNS = {"box_column": 0, "score_column": 4, "class_column": 5}
_YOLOV7_COLUMNS = {"image_column": 0, "box_column": 1, "class_column": 5, "score_column": 6}
_ULTRALYTICS_MIN_ROW_LENGTH, _YOLOV7_ROW_LENGTH = 6, 7

_PEAK_SCORE = float(compute_sigmoid(np.array(PEAK_LOGIT)))
_MIN_PEAK_BOX_PIXELS = 2  # a smaller box is in fractions of the input
_MAX_PEAK_CENTER_PIXELS = 12


def recognize_selection(importer: GraphImporter, declared_class_count: int | None) -> Task | None:
    """`declared_class_count` is that of Ultralytics' metadata, if the file has it."""
    file = importer.file
    op_types = {node.op_type for node in importer.nodes}
    is_declared = declared_class_count is not None and "task" in file.metadata
    selects = not op_types.isdisjoint(("TopK", "NonMaxSuppression"))
    if not selects and not (is_declared and file.metadata.get("end2end") == "True"):
        return None
    name, scores = file.output_names[0], _find_class_scores(importer)
    values = probe_head(importer, name, has_peak=True) or {}
    table = values.get(name, importer.values.get(name))
    columns = _find_columns(table) if isinstance(table, np.ndarray) else None
    if columns is None and is_declared and (table is None or _has_ultralytics_shape(table.shape)):
        columns, values = _ULTRALYTICS_COLUMNS, {}
    class_count = declared_class_count or (scores and scores.shape[-1])
    if columns is None or not class_count:
        return None

    heads: tuple[Head, ...] = ()
    if "NonMaxSuppression" not in op_types and scores and name in values and values[name].ndim == 3:
        heads = _build_top_k_heads(importer, scores, values, values[name])
    head_options: dict[str, Any] = _HEAD_OPTIONS | columns
    heads = heads or (
        SelectionHead(
            source=0,
            layer_index=importer.builder.layer_index,
            source_location=importer.builder.source_location,
            class_count=class_count,
            **head_options,
        ),
    )
    kind = "detector with NMS" if "NonMaxSuppression" in op_types else "end-to-end detector"
    return Task(description=kind, input_format=ULTRALYTICS_FORMAT, heads=heads)


def _has_ultralytics_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] >= _ULTRALYTICS_MIN_ROW_LENGTH


def _find_class_scores(importer: GraphImporter) -> MappedTensor | None:
    """Return the tensor whose maximum along the last axis ranks the boxes."""

    def is_ranking(node: OnnxNode) -> bool:
        source = importer.values.get(node.inputs[0]) if node.op_type == "ReduceMax" else None
        return isinstance(source, MappedTensor) and source.ndim == 3

    node = next(filter(is_ranking, reversed(importer.nodes)), None)
    scores = node and importer.values[node.inputs[0]]
    return scores if isinstance(scores, MappedTensor) else None


def _find_columns(table: Array) -> dict[str, int] | None:
    """Return the layout in which the first row is the probe's peak."""
    if _has_ultralytics_shape(table.shape) and table.size:
        columns, row = _ULTRALYTICS_COLUMNS, table[0, 0]
    elif table.ndim == 2 and table.shape[1] == _YOLOV7_ROW_LENGTH and table.size:
        columns, row = _YOLOV7_COLUMNS, table[0]
    else:
        return None
    left, top, right, bottom = row[columns["box_column"] :][:4]
    # The score may include an objectness.
    has_score = np.isclose(row[columns["score_column"]], [_PEAK_SCORE, _PEAK_SCORE**2], 1e-3).any()
    is_in_pixels = min(right - left, bottom - top) > _MIN_PEAK_BOX_PIXELS
    # Read as corners, a center and a size would give a box that is far from the first cell.
    is_at_first_cell = left < 0 or (left + right) / 2 < _MAX_PEAK_CENTER_PIXELS
    is_first_class = row[columns["class_column"]] == 0
    return columns if has_score and is_in_pixels and is_at_first_cell and is_first_class else None


def _build_top_k_heads(
    importer: GraphImporter, scores: MappedTensor, values: dict[str, Array], table: Array
) -> tuple[Head, ...]:
    """Return heads that threshold on the device, if the top rows are unchanged copies of boxes.

    The k best pairs of a box and a class that are above a threshold do not need a TopK.
    """
    # With the probe's logits, all classes of the peak must have a row, not only the best one.
    _, row_limit, _ = table.shape
    if min(scores.shape[2], row_limit) > 1 and table[0, 1, 4] != table[0, 0, 4]:
        return ()
    program = importer.build_host_program()
    for name in program.array_names if program else ():
        boxes = importer.values[name]
        is_box_table = name in values and boxes.shape == (*scores.shape[:2], 4)
        if is_box_table and np.array_equal(values[name][0, 0], table[0, 0, :4]):
            assert isinstance(boxes, MappedTensor)
            predictions = Predictions(boxes=boxes[0], scores=scores[0], box_format="corners")
            return build_prediction_heads(
                importer, predictions, max_detections=row_limit, **_HEAD_OPTIONS
            )
    return ()
