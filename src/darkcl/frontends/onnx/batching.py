"""Reduce a node of a batched graph to its work on one image.

The device runs a graph for each image separately. In every tensor, the images are equal parts of
axis 0.
"""

from collections.abc import Sequence

import numpy as np

from darkcl.frontends.onnx.host.functions import get_reduced_axes, get_softmax_axes
from darkcl.frontends.onnx.node import Array, OnnxNode, UnsupportedNodeError
from darkcl.frontends.onnx.tensor import MappedTensor, Value

# The input that lists the axes along which an operator moves elements.
_AXES_POSITIONS = {"Slice": 3, "Squeeze": 1, "Unsqueeze": 1}
_BROADCASTING_OPERATORS = {
    "Add",
    "Concat",
    "Div",
    "MatMul",
    "Max",
    "Min",
    "Mul",
    "Pow",
    "Sub",
    "Sum",
}


def _get_constant(inputs: Sequence[Value | None], position: int) -> Array | None:
    value = inputs[position] if position < len(inputs) else None
    return None if isinstance(value, MappedTensor) else value


def _get_rank(inputs: Sequence[Value | None]) -> int:
    return next(value.ndim for value in inputs if isinstance(value, MappedTensor))


def combines_images(node: OnnxNode, inputs: Sequence[Value | None]) -> bool:
    """Return whether a node computes along axis 0."""
    rank = _get_rank(inputs)
    if node.op_type.startswith("Reduce"):
        return 0 in get_reduced_axes(node, _get_constant(inputs, 1), rank)
    return node.op_type == "Softmax" and 0 in get_softmax_axes(node, rank)


def moves_images(node: OnnxNode, inputs: Sequence[Value | None]) -> bool:
    """Return whether a node selects, joins or displaces the elements of axis 0."""
    rank = _get_rank(inputs)
    if node.op_type in ("Concat", "Gather", "GatherElements", "Split"):
        return bool(node.get_attribute("axis", 0) % rank == 0)
    if node.op_type in _AXES_POSITIONS:
        axes = node.get_integers("axes", _get_constant(inputs, _AXES_POSITIONS[node.op_type]))
        rank += len(axes or ()) if node.op_type == "Unsqueeze" else 0
        return axes is None or any(axis % rank == 0 for axis in axes)
    if node.op_type == "Transpose":
        return bool(node.get_attribute("perm", [1])[0] != 0)
    if node.op_type == "Pad":
        pads = _get_constant(inputs, 1)
        return pads is not None and len(pads) == 2 * rank and bool(pads[::rank].any())
    return node.op_type in ("GatherND", "ScatterND")


def remove_batch_size(
    node: OnnxNode, inputs: Sequence[Value | None], batch_size: int
) -> list[Value | None]:
    """Return the inputs for one image, given constants that were written for `batch_size`."""
    results, rank = list(inputs), _get_rank(inputs)
    if node.op_type in ("Reshape", "Expand") and (shape := _get_constant(inputs, 1)) is not None:
        is_batch_axis = node.op_type == "Reshape" or (len(shape) == rank and shape[0] > 1)
        if is_batch_axis and shape[0] > 0:
            if shape[0] % batch_size:
                raise UnsupportedNodeError("across the images of a batch")
            results[1] = np.r_[shape[0] // batch_size, shape[1:]]
    elif node.op_type in _BROADCASTING_OPERATORS:
        for position in range(len(inputs)):
            constant = _get_constant(inputs, position)
            if constant is not None and constant.ndim == rank > 0 and len(constant) > 1:
                if node.op_type == "MatMul" and rank == 2:
                    continue  # a weight matrix
                first, *others = np.array_split(constant, batch_size)
                if not all(np.array_equal(first, other) for other in others):
                    raise UnsupportedNodeError("with a different constant for each image")
                results[position] = first
    return results
