"""Operators that only rearrange a tensor's map, and add no node."""

from collections.abc import Callable

import numpy as np

from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.file import get_numpy_type
from darkcl.frontends.onnx.host.functions import evaluate_node
from darkcl.frontends.onnx.host.movement import MOVEMENTS
from darkcl.frontends.onnx.node import Array, OnnxNode, UnsupportedNodeError
from darkcl.frontends.onnx.operators.arguments import require_constants
from darkcl.frontends.onnx.tensor import MappedTensor, Value, concatenate_tensors


def _import_movement(
    builder: TensorBuilder, node: OnnxNode, *inputs: Value | None
) -> list[MappedTensor]:
    """Apply the operator's NumPy function to both index arrays."""
    data_positions = MOVEMENTS[node.op_type].data_positions or ()
    channel_inputs: list[Array | None] = []
    pixel_inputs: list[Array | None] = []
    for position, value in enumerate(inputs):
        if position in data_positions and value is not None:
            value = builder.convert_to_tensor(value)
        else:
            require_constants("indices", value)
        channel_inputs.append(value.channels if isinstance(value, MappedTensor) else value)
        pixel_inputs.append(value.pixels if isinstance(value, MappedTensor) else value)
    outputs = evaluate_node(node, channel_inputs), evaluate_node(node, pixel_inputs)
    return list(map(MappedTensor, *outputs))


def _import_concat(builder: TensorBuilder, node: OnnxNode, *inputs: Value) -> MappedTensor:
    tensors = [builder.convert_to_tensor(value) for value in inputs]
    return concatenate_tensors(tensors, node.attributes["axis"])


def _import_cast(builder: TensorBuilder, node: OnnxNode, x: MappedTensor) -> MappedTensor:
    if get_numpy_type(node.attributes["to"]) != np.float32:
        raise UnsupportedNodeError("to a type that is not floating-point")
    return x


def _import_cast_like(builder: TensorBuilder, node: OnnxNode, x: Value, like: Value) -> Value:
    if not isinstance(like, MappedTensor) and like.dtype != np.float32:
        raise UnsupportedNodeError("to a type that is not floating-point")
    return x if isinstance(x, MappedTensor) else x.astype(np.float32)


OPERATORS: dict[str, Callable[..., Value | list[MappedTensor]]] = {
    **dict.fromkeys(MOVEMENTS, _import_movement),
    "Cast": _import_cast,
    "CastLike": _import_cast_like,
    "Concat": _import_concat,
}
