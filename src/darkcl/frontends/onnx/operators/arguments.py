"""Checks of an operator's inputs, and the geometry of sliding windows."""

from collections.abc import Sequence
from typing import NamedTuple

from darkcl.frontends.onnx.node import Array, OnnxNode, UnsupportedNodeError
from darkcl.frontends.onnx.tensor import MappedTensor, Value
from darkcl.utils.integers import ceil_div


class WindowAxis(NamedTuple):
    """A sliding window along one axis. `extent` includes the dilation."""

    input_size: int
    extent: int
    stride: int
    padding_before: int
    padding_after: int
    output_size: int


def require_constants(description: str, *values: Value | None) -> None:
    if any(isinstance(value, MappedTensor) for value in values):
        raise UnsupportedNodeError(f"with {description} that the network computes")


def require_single_image(tensor: MappedTensor) -> MappedTensor:
    """Return the (channels, height, width) of a tensor of shape (1, channels, height, width)."""
    if tensor.ndim != 4 or tensor.shape[0] != 1:
        raise UnsupportedNodeError(f"for an input of shape {tensor.shape}")
    return tensor[0]


def get_scalar(value: Value | None) -> float | None:
    """Return the value of a constant that has one element, or else None."""
    constant: Array | None = None if isinstance(value, MappedTensor) else value
    return float(constant.item()) if constant is not None and constant.size == 1 else None


def read_window_axes(
    node: OnnxNode, input_sizes: Sequence[int], kernel: Sequence[int]
) -> list[WindowAxis]:
    """Read the attributes that convolutions and pools share."""
    rank, axes = len(kernel), []
    auto_pad, pads = node.get_attribute("auto_pad", "NOTSET"), node.get_attribute("pads")
    for axis, size in enumerate(input_sizes):
        stride = node.get_attribute("strides", [1] * rank)[axis]
        extent = (kernel[axis] - 1) * node.get_attribute("dilations", [1] * rank)[axis] + 1
        before, after = (pads[axis], pads[axis + rank]) if pads else (0, 0)
        if min(stride, extent) < 1 or min(before, after) < 0:
            raise ValueError("a stride, size or padding is out of range")
        if auto_pad.startswith("SAME"):
            total = max((ceil_div(size, stride) - 1) * stride + extent - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        span = size + before + after - extent
        output_size = span // stride + 1
        # With ceil_mode, a last partial window counts unless it starts in the padding.
        if (
            node.get_attribute("ceil_mode")
            and span % stride
            and output_size * stride < size + before
        ):
            output_size += 1
        axes.append(WindowAxis(size, extent, stride, before, after, output_size))
    return axes
