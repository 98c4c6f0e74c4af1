"""Convolutions. A permutation of their input's channels becomes one of their weights."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from darkcl.frontends.onnx.blocks import is_feature_map
from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.node import Array, OnnxNode, UnsupportedNodeError
from darkcl.frontends.onnx.operators.arguments import (
    read_window_axes,
    require_constants,
    require_single_image,
)
from darkcl.frontends.onnx.operators.matrices import apply_linear_layer
from darkcl.frontends.onnx.tensor import ZERO_CHANNEL, IndexArray, MappedTensor, compress
from darkcl.ir import ops
from darkcl.ir.rearrange import StridedCopy
from darkcl.ir.shape import Shape


def _import_conv(
    builder: TensorBuilder,
    node: OnnxNode,
    x: MappedTensor,
    weights: Array,
    bias: Array | None = None,
) -> MappedTensor:
    require_constants("weights", weights, bias)
    groups, dilations = node.get_attribute("group", 1), set(node.get_attribute("dilations", [1]))
    bias = _get_bias(bias, len(weights))
    if x.ndim != weights.ndim or x.shape[1] != weights.shape[1] * groups or len(weights) % groups:
        raise ValueError(f"weights of shape {weights.shape} do not fit the input {x.shape}")
    if len(dilations) > 1 or x.ndim > 4:
        raise UnsupportedNodeError("with unequal dilations, or in three dimensions")
    *y_axes, x_axis = axes = read_window_axes(node, x.shape[2:], weights.shape[2:])
    is_pointwise = all(a.extent == a.stride == 1 and a.output_size == a.input_size for a in axes)
    if is_pointwise and groups == 1 and not is_feature_map(builder, x):
        matrix = weights.reshape(weights.shape[:2])
        return apply_linear_layer(builder, x.move_axis(1, -1), matrix, bias).move_axis(-1, 1)

    if not y_axes:  # one row
        x, weights = x[:, :, None], weights[:, :, None]
    y_axis = y_axes[0] if y_axes else x_axis._replace(stride=1, padding_before=0, output_size=1)
    op = ops.Conv(
        "",
        kernel=weights.shape[2:],
        stride=(y_axis.stride, x_axis.stride),
        padding=(y_axis.padding_before, x_axis.padding_before),
        dilation=dilations.pop(),
        groups=groups,
    )
    shape = Shape(len(weights), y_axis.output_size, x_axis.output_size)
    result = _add_convolution(builder, op, require_single_image(x), weights, bias, shape)
    return result.reshape(1, len(weights), *(axis.output_size for axis in axes))


def _get_bias(bias: Array | None, filter_count: int) -> Array:
    return np.zeros(filter_count, np.float32) if bias is None else bias.reshape(filter_count)


def _add_convolution(
    builder: TensorBuilder, op: ops.Conv, x: MappedTensor, weights: Array, bias: Array, shape: Shape
) -> MappedTensor:
    """Add `op` with its input's channels in the order in which they are stored, if possible."""
    channel_ids, output_order = builder.find_whole_channels(x), None
    if channel_ids is None and (merged := _merge_space_to_depth(builder, op, x, weights)):
        op, channel_ids, weights = merged
    if channel_ids is None:
        source = builder.materialize(x)
    else:
        order = channel_ids.argsort(kind="stable")
        if (np.diff(order) < 0).any():
            if op.groups == 1:
                channel_ids, weights = channel_ids[order], weights[:, order]
            elif op.groups == len(channel_ids) == len(weights):
                channel_ids, weights, bias = channel_ids[order], weights[order], bias[order]
                output_order = order.argsort()
        source = builder.select_channels(channel_ids)
    op = replace(op, layer_name=builder.add_weights(weights=weights, bias=bias))
    result = builder.get_tensor(builder.add_node(op, [source], shape))
    if output_order is None:
        return result
    return MappedTensor(compress(result.channels)[output_order], result.pixels).broadcast_to(shape)


def _merge_space_to_depth(
    builder: TensorBuilder, op: ops.Conv, x: MappedTensor, weights: Array
) -> tuple[ops.Conv, IndexArray, Array] | None:
    """If `x` is the 2x2 phases of some channels, return the equal convolution of those channels.

    This is the "Focus" layer of YOLOX and early YOLOv5.
    """
    channel_count, height, width = x.shape
    channels = compress(x.channels)
    if op.groups > 1 or op.dilation > 1 or channels.shape[1:] != (1, 1) or ZERO_CHANNEL in channels:
        return None
    channel_ids, sources = np.unique(channels.ravel(), return_inverse=True)
    if any(builder.get_grid(channel_id) != (2 * height, 2 * width) for channel_id in channel_ids):
        return None
    rows, columns = np.divmod(x.pixels[:, 0, 0], 2 * width)
    y, x_offsets = np.ogrid[:height, :width]
    expected_pixels = x.pixels[:, :1, :1] + 2 * (y * 2 * width + x_offsets)
    if max(rows.max(), columns.max()) > 1 or not np.array_equal(x.pixels, expected_pixels):
        return None
    kernel = 2 * op.kernel[0], 2 * op.kernel[1]
    merged = np.zeros((len(weights), len(channel_ids), *kernel), np.float32)
    for channel, source in enumerate(np.broadcast_to(sources, channel_count)):
        merged[:, source, rows[channel] :: 2, columns[channel] :: 2] += weights[:, channel]
    stride, padding = ((2 * pair[0], 2 * pair[1]) for pair in (op.stride, op.padding))
    return replace(op, kernel=kernel, stride=stride, padding=padding), channel_ids, merged


def _import_conv_transpose(
    builder: TensorBuilder,
    node: OnnxNode,
    x: MappedTensor,
    weights: Array,
    bias: Array | None = None,
) -> MappedTensor:
    """Insert zeros between the input's pixels, then convolve with mirrored filters."""
    require_constants("weights", weights, bias)
    source = builder.materialize(require_single_image(x))
    strides, pads = set(node.get_attribute("strides", [1])), node.get_attribute("pads", [0] * 4)
    kernel = np.array(weights.shape[2:])
    padding = kernel - 1 - pads[:2]
    is_plain = (
        node.get_attribute("group", 1)
        == len(strides)
        == max(node.get_attribute("dilations", [1]))
        == 1
        and node.get_attribute("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        and "output_shape" not in node.attributes
    )
    if not is_plain or padding.min() < 0:
        raise UnsupportedNodeError("with groups, dilation, unequal strides or automatic padding")
    if len(weights) != x.shape[1]:
        raise ValueError(f"weights of shape {weights.shape} do not fit the input {x.shape}")

    stride = strides.pop()
    sizes = (np.array(x.shape[2:]) - 1) * stride + 1
    if stride > 1:
        dilate = StridedCopy(output_stride=stride)
        source = builder.add_node(dilate, [source], Shape(len(weights), *sizes))
    sizes += padding - pads[2:] + node.get_attribute("output_padding", 0)
    filters = weights.swapaxes(0, 1)[..., ::-1, ::-1]
    layer_name = builder.add_weights(weights=filters, bias=_get_bias(bias, len(filters)))
    op = ops.Conv(layer_name, filters.shape[2:], padding=tuple(padding.tolist()))
    return builder.get_tensor(builder.add_node(op, [source], Shape(len(filters), *sizes)))[None]


OPERATORS: dict[str, Callable[..., MappedTensor]] = {
    "Conv": _import_conv,
    "ConvTranspose": _import_conv_transpose,
}
