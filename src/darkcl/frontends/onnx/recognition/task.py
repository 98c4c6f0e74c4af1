"""The result of recognition, and the input formats of the model families."""

from dataclasses import dataclass

from darkcl.ir.heads import EvaluationSettings, Head
from darkcl.vision.image import InputFormat

ULTRALYTICS_FORMAT = InputFormat(geometry="centered", padding=114.0)  # YOLOv7's too
YOLOX_FORMAT = InputFormat(geometry="top_left", is_bgr=True, padding=114.0, std=(1 / 255,) * 3)

ULTRALYTICS_EVALUATION = EvaluationSettings(min_score=0.001, nms_iou_threshold=0.7)
YOLOV5_EVALUATION = EvaluationSettings(min_score=0.001, nms_iou_threshold=0.6)
YOLOX_EVALUATION = EvaluationSettings(min_score=0.001, nms_iou_threshold=0.65)


class UnknownTaskError(Exception):
    """The outputs cannot be decoded. The message, if any, says why."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a model does with an image.

    Attributes:
        description: The kind of model, for `darkcl info`.
        heads: Empty for a classifier.
    """

    description: str
    input_format: InputFormat
    letterbox: bool = True
    heads: tuple[Head, ...] = ()
