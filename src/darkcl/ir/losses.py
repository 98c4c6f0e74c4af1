"""The settings of each loss.

The field names are stored formats: the Darknet front end reads each from the cfg key of the same
name, and the loss kernels receive it in upper case as a define.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

IouKind: TypeAlias = Literal["iou", "giou", "diou", "ciou"]


@dataclass(frozen=True, kw_only=True)
class Cost:
    """A regression loss on the network's output."""

    type: Literal["sse", "masked", "smooth", "l1"] = "sse"
    scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class YoloLoss:
    """The loss of `YoloHead` and `GaussianHead`. Only the latter uses `uc_normalizer`."""

    ignore_thresh: float = 0.5
    truth_thresh: float = 1.0
    iou_thresh: float = 1.0
    iou_thresh_kind: IouKind = "iou"
    iou_loss: Literal["mse", "iou", "giou", "diou", "ciou"] = "mse"
    iou_normalizer: float = 0.75
    obj_normalizer: float = 1.0
    cls_normalizer: float = 1.0
    delta_normalizer: float = 1.0
    uc_normalizer: float = 1.0
    max_delta: float = float("inf")
    label_smooth_eps: float = 0.0
    objectness_smooth: bool = False
    focal_loss: bool = False
    counters_per_class: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class GridLoss:
    """The settings common to the losses of `RegionHead` and `DetectionHead`."""

    coord_scale: float = 1.0
    object_scale: float = 1.0
    noobject_scale: float = 1.0
    class_scale: float = 1.0
    rescore: bool = False


@dataclass(frozen=True, kw_only=True)
class RegionLoss(GridLoss):
    """The loss of `RegionHead` (YOLOv2)."""

    thresh: float = 0.5
    bias_match: bool = False
    focal_loss: bool = False
    classfix: int = 0


@dataclass(frozen=True, kw_only=True)
class DetectionLoss(GridLoss):
    """The loss of `DetectionHead` (YOLOv1)."""

    forced: bool = False
