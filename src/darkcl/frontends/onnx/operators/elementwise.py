"""Elementwise operators, with NumPy's broadcasting."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from darkcl.frontends.onnx.blocks import (
    Block,
    assemble_tensor,
    find_blocks,
    is_feature_map,
    make_single_block,
)
from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.node import Array, OnnxNode
from darkcl.frontends.onnx.operators.arguments import get_scalar, require_constants
from darkcl.frontends.onnx.tensor import MappedTensor, Value, compress
from darkcl.ir import ops
from darkcl.ir.tensor_ops import Arithmetic

# fmt: off
_FUNCTION_NAMES = {
    "Abs": "abs", "Add": "add", "Cos": "cos", "Div": "divide", "Erf": "erf", "Exp": "exp",
    "Floor": "floor", "Log": "log", "Mul": "multiply", "PRelu": "prelu", "Sin": "sin",
    "Softplus": "softplus", "Sqrt": "sqrt", "Sub": "subtract",
}
_ACTIVATION_NAMES = {
    "HardSwish": "hard_swish", "Mish": "mish", "Relu": "relu", "Sigmoid": "logistic",
    "Tanh": "tanh",
}
# fmt: on
_VARIADIC_FUNCTION_NAMES = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def apply_function(builder: TensorBuilder, function: str, *operands: Value | float) -> MappedTensor:
    """Apply a function of `tensor_ops.Arithmetic`, or an activation."""
    values = [v if isinstance(v, MappedTensor) else np.asarray(v, np.float32) for v in operands]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    blocks = _select_blocks(builder, values, shape)
    inputs_by_block = zip(
        *(_materialize_operand(builder, value, shape, blocks) for value in values), strict=True
    )
    parts = []
    for block, inputs in zip(blocks, inputs_by_block, strict=True):
        is_full_size = [builder.get_shape(node) == block.shape for node in inputs]
        op: ops.Op = Arithmetic(function)
        if function in ops.ACTIVATIONS or function in ops.INFERENCE_ACTIVATIONS:
            op = ops.Activate(function)
        elif function == "add" and all(isinstance(v, MappedTensor) for v in values):
            op = ops.Add() if all(is_full_size) else op  # a convolution can fuse this form
        result_shape = builder.get_shape(inputs[0]) if len(inputs) == 1 else block.shape
        result = builder.get_tensor(builder.add_node(op, inputs, result_shape))
        parts.append(result.broadcast_to(block.shape))
    return assemble_tensor(blocks, parts, shape)


def _select_blocks(
    builder: TensorBuilder, values: list[Value], shape: tuple[int, ...]
) -> list[Block]:
    """Follow the arrangement of a full-size operand, so that it needs no copy."""
    tensors = [v for v in values if isinstance(v, MappedTensor) and v.size == math.prod(shape)]
    tensors = [tensor.reshape(*shape) for tensor in tensors]
    for tensor in sorted(tensors, key=lambda tensor: not is_feature_map(builder, tensor)):
        if blocks := find_blocks(builder, tensor):
            return blocks
    return [make_single_block(shape)]


def _materialize_operand(
    builder: TensorBuilder, value: Value, shape: tuple[int, ...], blocks: list[Block]
) -> list[int]:
    """Return an operand's node for each block. The nodes may need broadcasting."""
    if isinstance(value, MappedTensor):
        tensor = value.broadcast_to(shape)
        return [
            builder.materialize(tensor.rearrange(block.take_elements).remove_repetition())
            for block in blocks
        ]
    if value.size == 1:
        return [builder.add_constant_node(value.reshape(1, 1, 1))] * len(blocks)
    array = np.broadcast_to(value, shape)
    return [builder.add_constant_node(compress(block.take_elements(array))) for block in blocks]


def _import_function(builder: TensorBuilder, node: OnnxNode, *inputs: Value) -> MappedTensor:
    return apply_function(builder, (_FUNCTION_NAMES | _ACTIVATION_NAMES)[node.op_type], *inputs)


def _import_variadic(builder: TensorBuilder, node: OnnxNode, *inputs: Value) -> MappedTensor:
    apply_pair = partial(apply_function, builder, _VARIADIC_FUNCTION_NAMES[node.op_type])
    first, *others = sorted(inputs, key=lambda value: not isinstance(value, MappedTensor))
    return reduce(apply_pair, others, builder.convert_to_tensor(first))


def _import_pow(builder: TensorBuilder, node: OnnxNode, x: Value, exponent: Value) -> MappedTensor:
    if get_scalar(exponent) == 2:
        return apply_function(builder, "multiply", x, x)
    return apply_function(builder, "power", x, exponent)


def _clip_tensor(
    builder: TensorBuilder, x: Value, low: Value | float | None, high: Value | float | None
) -> MappedTensor:
    x = x if low is None else apply_function(builder, "maximum", x, low)
    return (
        builder.convert_to_tensor(x)
        if high is None
        else apply_function(builder, "minimum", x, high)
    )


def _import_clip(
    builder: TensorBuilder,
    node: OnnxNode,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
) -> MappedTensor:
    return _clip_tensor(builder, x, low, high)


def _apply_affine(
    builder: TensorBuilder, x: MappedTensor, scale: Value | float, offset: Value | float
) -> MappedTensor:
    return apply_function(builder, "add", apply_function(builder, "multiply", x, scale), offset)


def _import_hard_sigmoid(builder: TensorBuilder, node: OnnxNode, x: MappedTensor) -> MappedTensor:
    alpha, beta = node.get_attribute("alpha", 0.2), node.get_attribute("beta", 0.5)
    return _clip_tensor(builder, _apply_affine(builder, x, alpha, beta), 0.0, 1.0)


def _import_leaky_relu(builder: TensorBuilder, node: OnnxNode, x: MappedTensor) -> MappedTensor:
    return apply_function(builder, "prelu", x, node.get_attribute("alpha", 0.01))


def _import_elu(builder: TensorBuilder, node: OnnxNode, x: MappedTensor) -> MappedTensor:
    """Also imports Selu."""
    is_selu = node.op_type == "Selu"
    alpha = node.get_attribute("alpha", 1.6732632 if is_selu else 1.0)
    y = apply_function(builder, "elu", x)
    y = y if alpha == 1 else apply_function(builder, "prelu", y, alpha)
    return (
        apply_function(builder, "multiply", y, node.get_attribute("gamma", 1.050701))
        if is_selu
        else y
    )


def _import_swish(builder: TensorBuilder, node: OnnxNode, x: MappedTensor) -> MappedTensor:
    alpha = node.get_attribute("alpha", 1.0)
    if alpha == 1:
        return apply_function(builder, "swish", x)
    gate = apply_function(builder, "logistic", apply_function(builder, "multiply", x, alpha))
    return apply_function(builder, "multiply", x, gate)


def _import_gelu(builder: TensorBuilder, node: OnnxNode, x: MappedTensor) -> MappedTensor:
    is_approximate = node.get_attribute("approximate") == "tanh"
    return apply_function(builder, "gelu" if is_approximate else "exact_gelu", x)


def _import_batch_normalization(
    builder: TensorBuilder,
    node: OnnxNode,
    x: MappedTensor,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
) -> MappedTensor:
    require_constants("statistics", scale, bias, mean, variance)
    gain = scale / np.sqrt(variance.astype(np.float64) + node.get_attribute("epsilon", 1e-5))
    shape = (-1, *[1] * (x.ndim - 2))
    return _apply_affine(builder, x, gain.reshape(shape), (bias - gain * mean).reshape(shape))


OPERATORS: dict[str, Callable[..., MappedTensor]] = {
    **dict.fromkeys(_FUNCTION_NAMES | _ACTIVATION_NAMES, _import_function),
    **dict.fromkeys(_VARIADIC_FUNCTION_NAMES, _import_variadic),
    "BatchNormalization": _import_batch_normalization,
    "Clip": _import_clip,
    "Elu": _import_elu,
    "Gelu": _import_gelu,
    "HardSigmoid": _import_hard_sigmoid,
    "LeakyRelu": _import_leaky_relu,
    "Neg": lambda builder, node, x: apply_function(builder, "multiply", x, -1.0),
    "Pow": _import_pow,
    "Reciprocal": lambda builder, node, x: apply_function(builder, "divide", 1.0, x),
    "Selu": _import_elu,
    "Swish": _import_swish,
}
