"""The operators that the device computes. Each adds nodes to a `TensorBuilder`."""

from collections.abc import Callable, Mapping

from darkcl.frontends.onnx.operators import (
    convolution,
    elementwise,
    matrices,
    movement,
    pooling,
    reductions,
    resize,
)
from darkcl.frontends.onnx.tensor import MappedTensor, Value

# A function takes the builder, the node and then its inputs, of which at least one is a tensor.
DEVICE_OPERATORS: Mapping[str, Callable[..., Value | list[MappedTensor]]] = {
    **convolution.OPERATORS,
    **elementwise.OPERATORS,
    **matrices.OPERATORS,
    **movement.OPERATORS,
    **pooling.OPERATORS,
    **reductions.OPERATORS,
    **resize.OPERATORS,
}
