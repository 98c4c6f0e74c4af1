"""Reductions, softmax and layer normalization along any axes."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from darkcl.frontends.onnx.blocks import GroupOperation, apply_to_rows, is_feature_map
from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.host.functions import get_reduced_axes, get_softmax_axes
from darkcl.frontends.onnx.node import Array, OnnxNode
from darkcl.frontends.onnx.operators.arguments import require_constants
from darkcl.frontends.onnx.operators.elementwise import apply_function
from darkcl.frontends.onnx.tensor import MappedTensor, Value, merge_last_axes
from darkcl.ir import ops
from darkcl.ir.shape import Shape
from darkcl.ir.tensor_ops import ReduceChannels, SoftmaxChannels

_REDUCTIONS: dict[str, Literal["sum", "mean", "max"]] = {
    "GlobalAveragePool": "mean",
    "GlobalMaxPool": "max",
    "ReduceL2": "sum",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceSum": "sum",
}


def _apply_along_axes(
    builder: TensorBuilder, x: MappedTensor, axes: Sequence[int], operation: GroupOperation
) -> MappedTensor:
    """Apply an operation that keeps the length of `axes`, or reduces them to length 1."""
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    moved = x.transpose(*order)
    result = apply_to_rows(builder, merge_last_axes(moved, len(axes)), operation)
    shape = moved.shape if result.size == x.size else (*result.shape[:-1], *[1] * len(axes))
    return result.reshape(*shape).transpose(*map(order.index, range(x.ndim)))


def _reduce_tensor(
    builder: TensorBuilder,
    x: MappedTensor,
    axes: tuple[int, ...],
    reduction: Literal["sum", "mean", "max"],
) -> MappedTensor:
    """The reduced axes remain, with length 1."""
    if reduction == "mean" and axes == (2, 3) and is_feature_map(builder, x):
        shape = Shape(x.shape[1], 1, 1)
        mean = builder.add_node(ops.GlobalMean(), [builder.materialize(x[0])], shape)
        return builder.get_tensor(mean)[None]

    def add_reduction(source: int, group_count: int) -> int:
        shape = builder.get_shape(source)._replace(channels=group_count)
        return builder.add_node(ReduceChannels(reduction), [source], shape)

    return _apply_along_axes(builder, x, axes, add_reduction)


def _import_reduction(
    builder: TensorBuilder, node: OnnxNode, x: MappedTensor, axes: Array | None = None
) -> MappedTensor:
    require_constants("axes", axes)
    is_pool, is_norm = node.op_type.startswith("Global"), node.op_type == "ReduceL2"
    reduced_axes = tuple(range(2, x.ndim)) if is_pool else get_reduced_axes(node, axes, x.ndim)
    terms = apply_function(builder, "multiply", x, x) if is_norm else x
    result = _reduce_tensor(builder, terms, reduced_axes, _REDUCTIONS[node.op_type])
    if is_norm:
        result = apply_function(builder, "sqrt", result)
    if node.get_attribute("keepdims", 1):
        return result
    return result.rearrange(lambda array: array.squeeze(reduced_axes))


def _import_softmax(builder: TensorBuilder, node: OnnxNode, x: MappedTensor) -> MappedTensor:
    axes = get_softmax_axes(node, x.ndim)
    op = SoftmaxChannels(math.prod(x.shape[axis] for axis in axes))
    return _apply_along_axes(
        builder,
        x,
        axes,
        lambda source, _: builder.add_node(op, [source], builder.get_shape(source)),
    )


def _import_layer_normalization(
    builder: TensorBuilder, node: OnnxNode, x: MappedTensor, scale: Value, bias: Value | None = None
) -> MappedTensor:
    axes = tuple(range(node.get_attribute("axis", -1) % x.ndim, x.ndim))
    centered = apply_function(builder, "subtract", x, _reduce_tensor(builder, x, axes, "mean"))
    squares = apply_function(builder, "multiply", centered, centered)
    variance = _reduce_tensor(builder, squares, axes, "mean")
    variance = apply_function(builder, "add", variance, node.get_attribute("epsilon", 1e-5))
    y = apply_function(builder, "divide", centered, apply_function(builder, "sqrt", variance))
    y = apply_function(builder, "multiply", y, scale)
    return y if bias is None else apply_function(builder, "add", y, bias)


OPERATORS: dict[str, Callable[..., MappedTensor]] = {
    **dict.fromkeys(_REDUCTIONS, _import_reduction),
    "LayerNormalization": _import_layer_normalization,
    "Softmax": _import_softmax,
}
