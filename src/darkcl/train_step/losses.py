"""Record a network's losses, and pack the targets that they read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import UsageError
from darkcl.ir import ops
from darkcl.ir.graph import Graph
from darkcl.ir.heads import YoloHead
from darkcl.ir.tree import Tree
from darkcl.kernels.tensor import FLOAT_BYTES, Storage
from darkcl.kernels.train.losses import (
    MASKED_TARGET,
    Loss,
    make_head_loss,
    make_modern_loss,
    make_target_loss,
)
from darkcl.train_step.settings import StepSettings
from darkcl.train_step.tape import Tape

# For a detector, one (boxes, 5) array per image: class id, then center x, center y, width and
# height as fractions of the image. For other networks, an (images, outputs) array.
Targets: TypeAlias = Sequence[NDArray[Any]] | NDArray[Any]

_FLOATS_PER_BOX = 5


def prepare_training_graph(graph: Graph, settings: StepSettings) -> Graph:
    """Check that the graph has a loss. For the modern loss, make its heads read logits."""
    if not (graph.is_detector or graph.cost or _has_cross_entropy(graph)):
        raise UsageError("the cfg has no loss: end it with a head, [softmax] or [cost]")
    if settings.loss != "modern":
        return graph
    nodes = list(graph.nodes)
    for head in graph.heads:
        op = nodes[head.source].op
        is_supported_head = isinstance(head, YoloHead) and head.new_coords and head.scale_x_y == 2
        is_only_consumer = not any(head.source in node.inputs for node in nodes)
        if not (
            is_supported_head
            and is_only_consumer
            and isinstance(op, ops.Conv)
            and op.activation == "logistic"
        ):
            raise UsageError(
                f"{head.source_location}: the modern loss needs [yolo] with "
                "new_coords=1 and scale_x_y=2, after a convolution with activation=logistic"
            )
        nodes[head.source] = replace(nodes[head.source], op=replace(op, activation="linear"))
    return replace(graph, nodes=tuple(nodes))


def allocate_target_storage(graph: Graph, settings: StepSettings) -> Storage:
    """Allocate one row per image, as `pack_targets` fills it."""
    box_row_length = 1 + _FLOATS_PER_BOX * settings.max_boxes
    row_length = box_row_length if graph.is_detector else graph.class_count
    return Storage(FLOAT_BYTES * settings.mini_batch_size * row_length, persistent=True)


def pack_targets(graph: Graph, targets: Targets, rows: NDArray[np.float32]) -> None:
    """Fill each image's row: the box count and the boxes, or else the target vector."""
    if len(targets) != len(rows):
        raise ValueError(f"targets has {len(targets)} images, but a mini-batch has {len(rows)}")
    if graph.is_detector:
        _pack_boxes(graph, targets, rows)
        return
    rows[...] = np.reshape(targets, rows.shape)
    if graph.tree and _ends_in_softmax(graph):
        _add_ancestor_targets(graph.tree, rows)


def record_losses(tape: Tape, target_storage: Storage) -> None:
    """Emit the launches that add to the loss and write the gradients of the graph's outputs."""
    graph, settings = tape.graph, tape.settings

    def emit_loss(loss: Loss, node_index: int, weight: float) -> None:
        destination = tape.gradients.acquire_destination(node_index)
        tape.emit_launches(
            *loss.build_loss_launches(
                tape.capabilities, destination, target_storage, tape.step_buffers, weight
            )
        )

    for head in graph.heads:
        source = tape.values[head.source]
        if settings.loss == "modern":
            assert isinstance(head, YoloHead)
            loss, weight = (
                make_modern_loss(head, source, graph.input_shape, settings.max_boxes),
                1.0,
            )
        else:
            loss = make_head_loss(head, source, graph.input_shape, settings.max_boxes)
            weight = 1 / len(graph.heads)
        if graph.layer_training[head.layer_index].forward_only:
            loss = replace(loss, gradient_weight=0.0)
        emit_loss(loss, head.source, weight)

    if not graph.is_detector:
        [output] = graph.outputs
        has_cross_entropy = _has_cross_entropy(graph)
        loss = make_target_loss(tape.values[output], graph.cost, cross_entropy=has_cross_entropy)
        # After a softmax, the loss kernel computes the gradient of the logits directly.
        node_index = graph.nodes[output].inputs[0] if _ends_in_softmax(graph) else output
        emit_loss(loss, node_index, 0.5 if has_cross_entropy and graph.cost else 1.0)


def _ends_in_softmax(graph: Graph) -> bool:
    op = graph.nodes[graph.outputs[0]].op
    return isinstance(op, ops.Softmax) or op == ops.NormalizeChannels("softmax")


def _has_cross_entropy(graph: Graph) -> bool:
    op = graph.nodes[graph.outputs[0]].op
    return _ends_in_softmax(graph) and not (isinstance(op, ops.Softmax) and op.noloss)


def _pack_boxes(graph: Graph, targets: Targets, rows: NDArray[np.float32]) -> None:
    for row, boxes in zip(rows, targets, strict=True):
        if 1 + boxes.size > len(row):
            max_boxes = len(row) // _FLOATS_PER_BOX
            raise ValueError(f"an image has {len(boxes)} boxes, but max_boxes is {max_boxes}")
        row[0] = len(boxes)
        row[1 : 1 + boxes.size] = boxes.ravel()
    # The kernels index by class id without a bounds check.
    class_ids = rows[:, 1::_FLOATS_PER_BOX]
    is_used = np.arange(class_ids.shape[1]) < rows[:, :1]
    class_map = graph.heads[-1].class_map
    _validate_class_ids(class_ids[is_used], len(class_map) or graph.class_count)
    if class_map:
        class_ids[is_used] = np.take(class_map, class_ids[is_used].astype(int))
    _validate_class_ids(class_ids[is_used], min(head.class_count for head in graph.heads))


def _validate_class_ids(class_ids: NDArray[np.float32], class_count: int) -> None:
    invalid_ids = class_ids[~((class_ids >= 0) & (class_ids < class_count))]
    if invalid_ids.size:
        raise UsageError(
            f"a label has class {invalid_ids[0]:g}, but the network has {class_count} classes"
        )


def _add_ancestor_targets(tree: Tree, rows: NDArray[np.float32]) -> None:
    """Add each class's probability to its ancestors, and mask the groups that have no target."""
    parents, group_sizes = np.array(tree.parents), tree.group_sizes
    image_indices, class_ids = np.nonzero(rows)
    probabilities = rows[image_indices, class_ids]
    while class_ids.size:
        has_parent = parents[class_ids] >= 0
        image_indices, probabilities = image_indices[has_parent], probabilities[has_parent]
        class_ids = parents[class_ids[has_parent]]
        np.add.at(rows, (image_indices, class_ids), probabilities)
    group_totals = np.add.reduceat(rows, np.cumsum(group_sizes) - group_sizes, axis=1)
    rows[np.repeat(group_totals, group_sizes, axis=1) == 0] = MASKED_TARGET
