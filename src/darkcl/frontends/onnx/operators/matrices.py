"""Matrix products. One with a constant matrix is a pointwise convolution."""

from collections.abc import Callable

import numpy as np

from darkcl.frontends.onnx.blocks import apply_to_rows
from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.node import Array, OnnxNode
from darkcl.frontends.onnx.operators.elementwise import apply_function
from darkcl.frontends.onnx.tensor import MappedTensor, Value
from darkcl.ir import ops
from darkcl.ir.shape import Shape
from darkcl.ir.tensor_ops import MatMul


def apply_linear_layer(
    builder: TensorBuilder, x: MappedTensor, weights: Array, bias: Array | None = None
) -> MappedTensor:
    """Multiply each row along the last axis by `weights` of shape (outputs, inputs)."""
    output_count, input_count = weights.shape
    if input_count != x.shape[-1]:
        raise ValueError(f"weights of shape {weights.shape} do not fit the input {x.shape}")

    def add_convolution(source: int, group_count: int) -> int:
        layer_name = builder.add_weights(
            weights=np.tile(weights, (group_count, 1))[..., None, None],
            bias=np.tile(np.zeros(output_count) if bias is None else bias, group_count),
        )
        shape = builder.get_shape(source)._replace(channels=group_count * output_count)
        return builder.add_node(ops.Conv(layer_name, (1, 1), groups=group_count), [source], shape)

    return apply_to_rows(builder, x, add_convolution)


def _multiply_matrices(builder: TensorBuilder, a: Value, b: Value) -> MappedTensor:
    if b.ndim == 1:
        return _multiply_matrices(builder, a, b[:, None])[..., 0]
    if isinstance(a, MappedTensor) and not isinstance(b, MappedTensor) and b.ndim == 2:
        return apply_linear_layer(builder, a, b.T)
    if a.ndim == 1:
        return _multiply_matrices(builder, a[None], b)[..., 0, :]
    if isinstance(b, MappedTensor) and not isinstance(a, MappedTensor) and a.ndim == 2:
        return apply_linear_layer(builder, b.move_axis(-2, -1), a).move_axis(-1, -2)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} cannot be multiplied")

    batch_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    first, second = (
        builder.convert_to_tensor(x)
        .broadcast_to((*batch_shape, *x.shape[-2:]))
        .reshape(-1, *x.shape[-2:])
        for x in (a, b)
    )
    # Attention weights are the larger operand, and are stored with K along their channels.
    if (
        second.size > first.size
        and builder.find_whole_channels(second.transpose(1, 0, 2)) is not None
    ):
        transposed = _add_product(builder, second.transpose(0, 2, 1), first.transpose(0, 2, 1))
        product = transposed.transpose(0, 2, 1)
    else:
        product = _add_product(builder, first, second)
    return product.reshape(*batch_shape, *product.shape[1:])


def _add_product(builder: TensorBuilder, first: MappedTensor, second: MappedTensor) -> MappedTensor:
    """Multiply (count, M, K) by (count, K, N)."""
    inputs = [builder.materialize(operand.move_axis(-1, 0)) for operand in (first, second)]
    node = builder.add_node(MatMul(), inputs, Shape(second.shape[2], *first.shape[:2]))
    return builder.get_tensor(node).move_axis(0, -1)


def _import_gemm(
    builder: TensorBuilder, node: OnnxNode, a: Value, b: Value, c: Value | None = None
) -> MappedTensor:
    a = a.transpose(1, 0) if node.get_attribute("transA") else a
    b = b.transpose(1, 0) if node.get_attribute("transB") else b
    alpha, beta = node.get_attribute("alpha", 1.0), node.get_attribute("beta", 1.0)
    product = _multiply_matrices(builder, a, b)
    if alpha != 1:
        product = apply_function(builder, "multiply", product, alpha)
    if c is None:
        return product
    c = apply_function(builder, "multiply", c, beta) if isinstance(c, MappedTensor) else beta * c
    return apply_function(builder, "add", product, c)


OPERATORS: dict[str, Callable[..., MappedTensor]] = {
    "Gemm": _import_gemm,
    "MatMul": lambda builder, node, a, b: _multiply_matrices(builder, a, b),
}
