"""The losses, which start the backward pass from a network's output and the ground truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.ir.heads import DetectionHead, GaussianHead, Head, RegionHead, YoloHead
from darkcl.ir.losses import Cost
from darkcl.ir.shape import Shape
from darkcl.kernels.launch import (
    ArgumentLike,
    Grid,
    Launch,
    build_launch,
    count_vector_items,
    get_reduction_count,
    get_reduction_size,
)
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import Storage, TensorView, create_vector_storage
from darkcl.kernels.train.state import FLOAT_MAX, STEP_STRUCTS, StepBuffers

MASKED_TARGET = -1234.0  # a target value that gives no loss

# The modern loss. Boxes and classes are means over the matches; objectness is a sum over anchors.
_CLASS_WEIGHT = 0.03  # of each class, until their total reaches _MAX_TOTAL_CLASS_WEIGHT
_MAX_TOTAL_CLASS_WEIGHT = 0.5
# The objectness weight grows for inputs below the reference size, which have fewer anchors.
_REFERENCE_INPUT_PIXELS = 416**2
_MIN_OBJECTNESS_WEIGHT = 0.001
_MAX_OBJECTNESS_WEIGHT = 0.004


@dataclass(frozen=True)
class Loss:
    """`template` defines `compute_gradients` for `loss_common.cl`, which calls it for each item.

    `table` is constant data in a layout that the template describes.
    """

    template: str
    source: TensorView
    item_count: int
    defines: Mapping[str, Define]
    table: Sequence[float] = (0.0,)
    gradient_weight: float = 1.0

    def build_loss_launches(
        self,
        capabilities: Capabilities,
        destination: Destination,
        ground_truth: Storage,
        step_buffers: StepBuffers,
        weight: float,
    ) -> list[Launch]:
        """Build the launches. `weight` is the factor of this loss in the reported one."""
        target, vector_size = destination.target, capabilities.vector_size
        unscaled = TensorView.create_dense(
            target.batch, target.height, target.width, target.channels, vector_size=vector_size
        )
        defines = {
            **self.defines,
            **destination.get_defines(),
            **STEP_STRUCTS,
            "source": self.source,
            "unscaled": unscaled,
            "ITEM_COUNT": self.item_count,
            "LOSS_WEIGHT": weight,
            "GRADIENT_WEIGHT": self.gradient_weight,
        }

        def build_kernel(
            entry: str, work_group_count: int, arguments: list[ArgumentLike]
        ) -> Launch:
            grid = Grid.for_work_groups(work_group_count, get_reduction_size(capabilities))
            return build_launch(
                self.template, entry, capabilities, grid, defines=defines, arguments=arguments
            )

        vector_count = count_vector_items(capabilities, unscaled)
        vector_group_count = get_reduction_count(capabilities, vector_count)
        item_group_count = get_reduction_count(capabilities, self.item_count)
        partial_sums = create_vector_storage(capabilities, item_group_count)
        table = Storage.from_array(np.array(self.table, np.float32))
        inputs = self.source, ground_truth, table
        return [
            build_kernel("clear_gradients", vector_group_count, [unscaled]),
            build_kernel(
                "compute_loss",
                item_group_count,
                [*inputs, unscaled, step_buffers.step_parameters, partial_sums],
            ),
            build_kernel("reduce_loss", 1, [partial_sums, item_group_count, step_buffers.loss]),
            build_kernel(
                "scale_loss_gradient",
                vector_group_count,
                [unscaled, partial_sums, step_buffers.status, *destination],
            ),
        ]


def make_head_loss(head: Head, source: TensorView, input_shape: Shape, max_boxes: int) -> Loss:
    """Return Darknet's loss of a head. Its gradients are not exactly those of the printed loss."""
    if isinstance(head, DetectionHead):
        return _make_detection_loss(head, source, max_boxes)
    if isinstance(head, RegionHead):
        return _make_region_loss(head, source, max_boxes)
    assert isinstance(head, YoloHead | GaussianHead)
    return _make_yolo_loss(head, source, input_shape, max_boxes)


def make_modern_loss(
    head: YoloHead, logits: TensorView, input_shape: Shape, max_boxes: int
) -> Loss:
    size_factor = max(_REFERENCE_INPUT_PIXELS / (input_shape.width * input_shape.height), 1)
    defines: dict[str, Define] = {
        **_get_head_defines(head, len(head.mask), max_boxes),
        "ANCHOR_COUNT": len(head.anchors),
        "LABEL_SMOOTH_EPS": head.loss.label_smooth_eps,
        "MEAN_OVER_MATCHES": True,
        "BOX_WEIGHT": logits.batch * head.loss.iou_normalizer,
        "CLASS_WEIGHT": logits.batch
        * min(_CLASS_WEIGHT, _MAX_TOTAL_CLASS_WEIGHT / head.class_count),
        "OBJECTNESS_WEIGHT": min(_MIN_OBJECTNESS_WEIGHT * size_factor, _MAX_OBJECTNESS_WEIGHT),
    }
    item_count = logits.pixel_count * len(head.mask)
    table = _make_anchor_table(head, input_shape)
    return Loss("train/modern_loss.cl", logits, item_count, defines, table)


def make_target_loss(source: TensorView, cost: Cost | None, *, cross_entropy: bool) -> Loss:
    """Return the loss of a classifier or a [cost] layer, which has a target for each output."""
    defines: dict[str, Define] = {
        "COST": cost.type if cost else "none",
        "COST_SCALE": cost.scale if cost else 0.0,
        "CROSS_ENTROPY": cross_entropy,
        "MASKED_TARGET": MASKED_TARGET,
    }
    return Loss("train/target_loss.cl", source, source.pixel_count * source.channels, defines)


def _make_yolo_loss(
    head: YoloHead | GaussianHead, source: TensorView, input_shape: Shape, max_boxes: int
) -> Loss:
    options = head.loss
    has_class_weights = bool(options.counters_per_class)
    class_counts = np.maximum(options.counters_per_class or [1] * head.class_count, 1)
    max_multiplier = options.max_delta if has_class_weights else 1
    multipliers = np.minimum(class_counts.max() / class_counts, max_multiplier)
    defines: dict[str, Define] = {
        **_get_head_defines(head, len(head.mask), max_boxes),
        "ANCHOR_COUNT": len(head.anchors),
        "SCALE_X_Y": float(head.scale_x_y),
        "NEW_COORDS": isinstance(head, YoloHead) and head.new_coords,
        "GAUSSIAN": isinstance(head, GaussianHead),
        "CORNER": 0.0 - head.center_offset if isinstance(head, GaussianHead) else 0.0,
        "IGNORE_THRESH": options.ignore_thresh,
        "TRUTH_THRESH": options.truth_thresh,
        "IOU_THRESH": options.iou_thresh,
        "IOU_THRESH_KIND": options.iou_thresh_kind,
        "IOU_LOSS": options.iou_loss,
        "IOU_NORMALIZER": options.iou_normalizer,
        "OBJ_NORMALIZER": options.obj_normalizer,
        "CLS_NORMALIZER": options.cls_normalizer if has_class_weights else 1.0,
        "UC_NORMALIZER": options.uc_normalizer,
        "MAX_DELTA": min(options.max_delta, FLOAT_MAX),
        "LABEL_SMOOTH_EPS": options.label_smooth_eps,
        "OBJECTNESS_SMOOTH": options.objectness_smooth,
        "FOCAL_LOSS": isinstance(head, YoloHead) and options.focal_loss,
    }
    return Loss(
        "train/yolo_loss.cl",
        source,
        item_count=source.pixel_count * len(head.mask),
        defines=defines,
        table=[*_make_anchor_table(head, input_shape), *multipliers],
        gradient_weight=options.delta_normalizer,
    )


def _make_region_loss(head: RegionHead, source: TensorView, max_boxes: int) -> Loss:
    # Without a tree, all classes are roots in one softmax.
    lengths = np.array(head.tree.group_sizes if head.tree else [head.class_count])
    parents = head.tree.parents if head.tree else [-1] * head.class_count
    ends = np.cumsum(lengths)
    tree = np.stack([parents, np.repeat(ends - lengths, lengths), np.repeat(ends, lengths)], axis=1)
    anchors = np.array(head.anchors) / (source.width, source.height)
    defines: dict[str, Define] = {
        **_get_head_defines(head, len(anchors), max_boxes),
        **_get_grid_loss_defines(head),
        "SOFTMAX": head.softmax or head.tree is not None,
        "FOCAL_LOSS": head.loss.focal_loss and head.tree is None,
        "THRESH": head.loss.thresh,
        "BIAS_MATCH": head.loss.bias_match,
        "CLASSFIX": head.loss.classfix,
    }
    table = [*anchors.ravel(), *tree.ravel()]
    return Loss("train/region_loss.cl", source, source.pixel_count * len(anchors), defines, table)


def _make_detection_loss(head: DetectionHead, source: TensorView, max_boxes: int) -> Loss:
    defines: dict[str, Define] = {
        **_get_head_defines(head, head.boxes_per_cell, max_boxes),
        **_get_grid_loss_defines(head),
        "SIDE": head.grid_size,
        "SQRT": head.sqrt,
        "SOFTMAX": head.softmax,
        "FORCED": head.loss.forced,
    }
    return Loss("train/detection_loss.cl", source, source.batch * head.grid_size**2, defines)


def _get_head_defines(head: Head, anchors_per_cell: int, max_boxes: int) -> dict[str, Define]:
    return {
        "CLASS_COUNT": head.class_count,
        "ANCHORS_PER_CELL": anchors_per_cell,
        "MAX_BOXES": max_boxes,
    }


def _get_grid_loss_defines(head: RegionHead | DetectionHead) -> dict[str, Define]:
    return {
        "COORD_SCALE": head.loss.coord_scale,
        "OBJECT_SCALE": head.loss.object_scale,
        "NOOBJECT_SCALE": head.loss.noobject_scale,
        "CLASS_SCALE": head.loss.class_scale,
        "RESCORE": head.loss.rescore,
    }


def _make_anchor_table(head: YoloHead | GaussianHead, input_shape: Shape) -> list[float]:
    anchors = np.array(head.anchors) / (input_shape.width, input_shape.height)
    return [*anchors.ravel(), *head.mask]
