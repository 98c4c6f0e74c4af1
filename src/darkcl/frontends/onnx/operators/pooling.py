"""Max and average pooling."""

from collections.abc import Callable

import numpy as np

from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.node import Array, OnnxNode, UnsupportedNodeError
from darkcl.frontends.onnx.operators.arguments import (
    WindowAxis,
    read_window_axes,
    require_single_image,
)
from darkcl.frontends.onnx.operators.elementwise import apply_function
from darkcl.frontends.onnx.tensor import MappedTensor
from darkcl.ir import ops
from darkcl.ir.shape import Shape


def _import_pool(builder: TensorBuilder, node: OnnxNode, x: MappedTensor) -> MappedTensor:
    image, kernel = require_single_image(x), node.attributes["kernel_shape"]
    rows, columns = read_window_axes(node, x.shape[2:], kernel)
    is_average = node.op_type == "AveragePool"
    if any(node.outputs[1:]):
        raise UnsupportedNodeError("with an output of indices")
    shape = Shape(x.shape[1], rows.output_size, columns.output_size)
    is_global = shape[1:] == (1, 1) and all(
        axis.extent == axis.input_size and axis.padding_before == 0 for axis in (rows, columns)
    )
    is_square = len({*kernel, rows.extent, columns.extent}) == 1
    op: ops.Op
    if is_average and is_global and kernel == list(x.shape[2:]):
        op = ops.GlobalMean()
    elif is_square and rows.padding_before == columns.padding_before:
        reduction: ops.PoolReduction = "mean" if is_average else "max"
        op = ops.Pool(reduction, rows.extent, (rows.stride, columns.stride), rows.padding_before)
    else:
        raise UnsupportedNodeError("with dilation, or a window or padding that is not square")
    result = builder.get_tensor(builder.add_node(op, [builder.materialize(image)], shape))[None]

    if is_average and node.get_attribute("count_include_pad"):
        fractions = np.outer(
            _compute_unpadded_fractions(rows), _compute_unpadded_fractions(columns)
        )
        if (fractions != 1).any():
            return apply_function(builder, "multiply", result, fractions)
    return result


def _compute_unpadded_fractions(axis: WindowAxis) -> Array:
    """Return how much of each window is inside the input, of what is inside the padded input."""
    starts = np.arange(axis.output_size) * axis.stride - axis.padding_before
    ends = np.minimum(starts + axis.extent, axis.input_size + axis.padding_after)
    return np.asarray((np.minimum(ends, axis.input_size) - np.maximum(starts, 0)) / (ends - starts))


OPERATORS: dict[str, Callable[..., MappedTensor]] = {
    "AveragePool": _import_pool,
    "MaxPool": _import_pool,
}
