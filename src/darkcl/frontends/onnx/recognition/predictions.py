"""Heads that output one prediction for each anchor of each cell, before NMS."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkcl.frontends.onnx.blocks import find_row_blocks
from darkcl.frontends.onnx.importer import GraphImporter
from darkcl.frontends.onnx.node import Array
from darkcl.frontends.onnx.recognition.probe import probe_head
from darkcl.frontends.onnx.recognition.task import (
    ULTRALYTICS_EVALUATION,
    ULTRALYTICS_FORMAT,
    YOLOV5_EVALUATION,
    YOLOX_EVALUATION,
    YOLOX_FORMAT,
    Task,
)
from darkcl.frontends.onnx.tensor import MappedTensor
from darkcl.ir.heads import BOX_FIELD_COUNT, BoxFormat, ObjectnessKind, PredictionHead

_COORDINATE_COUNT = 4
_SIGMOID_OF_ZERO = 0.5
_TOLERANCE_CELLS = 0.02  # float16 files round their grids


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """`boxes` is (count, 4), or (count, 5) with the objectness. `scores` is (count, classes)."""

    boxes: MappedTensor
    scores: MappedTensor
    box_format: BoxFormat = "center"

    @property
    def has_objectness(self) -> bool:
        return self.boxes.shape[1] == BOX_FIELD_COUNT

    @staticmethod
    def from_rows(
        rows: MappedTensor,
        class_count: int,
        *,
        has_objectness: bool,
        box_format: BoxFormat = "center",
    ) -> "Predictions":
        """Split rows of a box and scores. Mask coefficients or keypoints may follow those."""
        start = _COORDINATE_COUNT + has_objectness
        scores = rows[:, start : start + class_count]
        return Predictions(boxes=rows[:, :start], scores=scores, box_format=box_format)


def build_prediction_heads(
    importer: GraphImporter, predictions: Predictions, *, is_darknet: bool = False, **options: Any
) -> tuple[PredictionHead, ...]:
    """Return one head for each grid. `options` are further fields of `Head`.

    With `is_darknet`, boxes are fractions of the input and the scores include the objectness.
    """
    builder, scores = importer.builder, predictions.scores
    _, input_height, input_width = builder.get_shape(0)
    class_count = scores.shape[1]
    objectness: ObjectnessKind = "absent"
    if predictions.has_objectness:
        objectness = "applied" if is_darknet else "factor"
    heads = []
    for block in find_row_blocks(builder, scores):
        anchor_count, height, width = block.shape
        block_scores = scores.rearrange(block.take_rows)
        # YOLOv5's scores are one range of a node for each anchor, and are read where they are.
        channel_ids = builder.find_whole_channels(block_scores)
        runs = [] if channel_ids is None else builder.list_runs(channel_ids)
        if len({run.node for run in runs}) == 1 and all(run.length == class_count for run in runs):
            source, first_channels = runs[0].node, [run.start for run in runs]
        else:
            source = builder.materialize(block_scores)
            first_channels = [index * class_count for index in range(anchor_count)]
        if predictions.box_format != "grid":
            width, height = (1, 1) if is_darknet else (input_width, input_height)
        head = PredictionHead(
            source=source,
            box_source=builder.materialize(predictions.boxes.rearrange(block.take_rows)),
            layer_index=builder.layer_index,
            source_location=builder.source_location,
            class_count=class_count,
            first_score_channels=tuple(first_channels),
            box_format=predictions.box_format,
            box_unit=(1 / width, 1 / height),
            objectness=objectness,
            **options,
        )
        heads.append(head)
    return tuple(heads)


def recognize_predictions(importer: GraphImporter, declared_class_count: int | None) -> Task | None:
    """Recognize YOLOv5 to YOLO26 before NMS, and YOLOX.

    `declared_class_count` is that of Ultralytics' metadata, if the file has it.
    """
    for name, tensor in _iterate_prediction_tables(importer):
        for has_objectness, rows in (False, tensor[0].transpose(1, 0)), (True, tensor[0]):
            if declared_class_count is None:
                task = _recognize_by_probe(importer, name, rows, has_objectness=has_objectness)
            else:
                task = _recognize_by_shape(
                    importer, rows, declared_class_count, has_objectness=has_objectness
                )
            if task:
                return task
    return None


def _iterate_prediction_tables(importer: GraphImporter) -> Iterator[tuple[str, MappedTensor]]:
    for name in importer.file.output_names:
        tensor = importer.values.get(name)
        if isinstance(tensor, MappedTensor) and tensor.ndim == 3 and tensor.shape[0] == 1:
            yield name, tensor


def _make_task(importer: GraphImporter, predictions: Predictions, *, is_yolox: bool) -> Task:
    input_format = YOLOX_FORMAT if is_yolox else ULTRALYTICS_FORMAT
    if is_yolox:
        family, evaluation = "YOLOX", YOLOX_EVALUATION
    elif predictions.has_objectness:
        family, evaluation = "YOLOv5-style", YOLOV5_EVALUATION
    else:
        family, evaluation = "YOLOv8-style", ULTRALYTICS_EVALUATION
    heads = build_prediction_heads(
        importer, predictions, is_single_label=True, clips_boxes=not is_yolox, evaluation=evaluation
    )
    return Task(description=f"{family} detector", input_format=input_format, heads=heads)


def _recognize_by_shape(
    importer: GraphImporter, rows: MappedTensor, class_count: int, *, has_objectness: bool
) -> Task | None:
    """Rows may be longer than a box and its scores only if the metadata or the outputs say why."""
    file = importer.file
    extra_count = rows.shape[1] - _COORDINATE_COUNT - has_objectness - class_count
    has_extras = file.metadata.get("task") in ("segment", "pose")
    if has_objectness:  # only YOLOv5's own exporter writes these, and it names no task
        has_masks = extra_count in _list_mask_counts(importer)
        is_match = "task" not in file.metadata and (extra_count == 0 or has_masks)
    else:
        is_match = extra_count > 0 if has_extras else extra_count == 0
    if not is_match:
        return None
    predictions = Predictions.from_rows(rows, class_count, has_objectness=has_objectness)
    return _make_task(importer, predictions, is_yolox=False)


def _list_mask_counts(importer: GraphImporter) -> list[int]:
    """Return the channel count of each output that may hold mask prototypes."""
    outputs = map(importer.values.get, importer.file.output_names)
    return [output.shape[1] for output in outputs if output is not None and output.ndim == 4]


def _recognize_by_probe(
    importer: GraphImporter, name: str, rows: MappedTensor, *, has_objectness: bool
) -> Task | None:
    """With zero logits, scores must be 0.5, and each box must be at its own cell."""
    first_score_column = _COORDINATE_COUNT + has_objectness
    if rows.shape[1] <= first_score_column:
        return None
    blocks = find_row_blocks(importer.builder, rows[:, first_score_column : first_score_column + 1])
    if blocks[0].positions is None or not (values := probe_head(importer, name, has_peak=False)):
        return None
    table = values[name][0] if has_objectness else values[name][0].T
    is_score = (table[:, _COORDINATE_COUNT:] == _SIGMOID_OF_ZERO).all(axis=0)
    class_count = int(np.append(is_score, False).argmin()) - has_objectness
    if class_count < 1:
        return None

    _, input_height, input_width = importer.builder.get_shape(0)
    offsets: list[Array] = []  # of each box's center from its cell's corner, in cells
    for block in blocks:
        _, height, width = block.shape
        boxes = table[block.positions, :_COORDINATE_COUNT]
        y, x = np.indices((height, width))
        centers = boxes[..., :2] * (width / input_width, height / input_height)
        offsets.append((centers - np.stack([x, y], axis=-1)).ravel())
    all_offsets = np.concatenate(offsets)

    box_format: BoxFormat = "center"
    is_raw = not table[:, :_COORDINATE_COUNT].any()
    is_yolox = is_raw or abs(all_offsets).max() < _TOLERANCE_CELLS
    if is_yolox:
        box_format = "grid" if is_raw else "center"
        has_one_anchor = all(block.shape.channels == 1 for block in blocks)
        if not (has_objectness and has_one_anchor and is_score.all()):
            return None
    elif abs(all_offsets - 0.5).max() > _TOLERANCE_CELLS:
        return None
    predictions = Predictions.from_rows(
        rows, class_count, has_objectness=has_objectness, box_format=box_format
    )
    return _make_task(importer, predictions, is_yolox=is_yolox)
