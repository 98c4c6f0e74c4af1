"""Sections that pool, upsample or rearrange one input."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from darkcl.frontends.darknet.context import (
    MAX_WINDOW_EXTENT,
    ImportContext,
    compute_window_output_shape,
)
from darkcl.frontends.darknet.options import CropOptions, read_options
from darkcl.ir import ops
from darkcl.ir.rearrange import Reorg, Reshape, StridedCopy
from darkcl.ir.shape import Shape


def add_strided_layer(context: ImportContext, add_layer: Callable[[tuple[int, int]], int]) -> int:
    """Call `add_layer` with the section's stride, and return the result's node.

    With `antialiasing`, the layer has stride 1, and a strided blur follows it.
    """
    stride = _read_stride(context)
    antialiasing = context.section.get_integer("antialiasing", 0)
    if not antialiasing:
        return add_layer(stride)
    node = add_layer((1, 1))
    if antialiasing == 2:
        return context.add_fixed_filter(node, np.full((2, 2), 1 / 4), stride)
    return context.add_fixed_filter(node, np.outer([1, 2, 1], [1, 2, 1]) / 16, stride, padding=1)


def import_maxpool(context: ImportContext) -> int:
    section = context.section
    section.ignore_keys("size", "padding", "out_channels")
    if section.get_flag("maxpool_zero_nonmax"):
        raise section.make_error("darkcl does not run maxpool_zero_nonmax", "maxpool_zero_nonmax")
    if section.get_flag("maxpool_depth"):
        return add_strided_layer(context, lambda stride: _add_channel_max(context))
    return add_strided_layer(context, lambda stride: _add_pool(context, "max", stride))


def import_local_avgpool(context: ImportContext) -> int:
    return _add_pool(context, "mean", _read_stride(context))


def import_avgpool(context: ImportContext) -> int:
    source = context.use_previous_layer()
    shape = Shape(context.builder.get_shape(source).channels, 1, 1)
    return context.builder.add_node(ops.GlobalMean(), [source], shape)


def import_upsample(context: ImportContext) -> int:
    """Import `[upsample]`. A negative stride downsamples by summing blocks of pixels."""
    section, source = context.section, context.use_previous_layer()
    stride = context.read_extent("stride", 2, minimum=-MAX_WINDOW_EXTENT)
    scale = section.get_float("scale", 1.0)
    if stride == 0:
        raise section.make_error("stride=0 is invalid; stride=2 doubles the size", "stride")
    source_shape = context.builder.get_shape(source)
    channels, height, width = source_shape
    if stride > 0:
        shape = Shape(channels, height * stride, width * stride)
        return context.builder.add_node(ops.Upsample(stride, scale), [source], shape)
    if min(height, width) < -stride:
        raise context.make_size_error(f"this layer's output is empty for its {source_shape} input")
    block_size = (-stride, -stride)
    return context.add_fixed_filter(source, np.broadcast_to(scale, block_size), block_size)


def import_reorg(context: ImportContext) -> int:
    """Import `[reorg]` or `[reorg3d]`: space to depth, or with `reverse`, depth to space."""
    section, builder, source = context.section, context.builder, context.use_previous_layer()
    shape, stride = builder.get_shape(source), context.read_extent("stride", 1)
    reverse, flatten = section.get_flag("reverse"), section.get_flag("flatten")
    extra = section.get_integer("extra", 0, minimum=0)
    if extra:
        return builder.add_node(Reshape(flatten), [source], Shape(shape.size + extra, 1, 1))
    (channels, height, width), area = shape, stride**2
    legacy = section.name == "reorg" and not flatten
    if (reverse or legacy) and channels % area:
        message = f"stride={stride} needs a multiple of {area} input channels, not {channels}"
        raise section.make_error(message, "stride")
    if reverse:
        shape = Shape(channels // area, height * stride, width * stride)
    elif height % stride or width % stride:
        message = f"stride={stride} does not divide this layer's {shape} input"
        raise context.make_size_error(message, "stride")
    else:
        shape = Shape(channels * area, height // stride, width // stride)
    op = Reshape(channels_last=not reverse) if flatten else Reorg(stride, reverse, legacy)
    return builder.add_node(op, [source], shape)


def import_crop(context: ImportContext) -> int:
    """Crop the center and, unless `noadjust` is set, map the range [0, 1] to [-1, 1]."""
    section, node = context.section, context.use_previous_layer()
    source = context.builder.get_shape(node)
    height, width = (
        section.get_integer(key, 1, minimum=1) for key in ("crop_height", "crop_width")
    )
    shape = Shape(source.channels, height, width)
    if height > source.height or width > source.width:
        raise context.make_size_error(f"cannot crop {shape} out of {source}", "crop_width")
    context.crop = read_options(section, CropOptions)
    if shape != source:
        start = (source.height - height) // 2, (source.width - width) // 2
        node = context.builder.add_node(StridedCopy(start), [node], shape)
    if section.get_flag("noadjust"):
        return node
    return context.add_fixed_filter(node, [[2.0]], bias=-1.0)


def _read_stride(context: ImportContext) -> tuple[int, int]:
    stride = context.read_extent("stride", 1)
    return context.read_extent("stride_y", stride), context.read_extent("stride_x", stride)


def _add_pool(
    context: ImportContext, reduction: Literal["max", "mean"], stride: tuple[int, int]
) -> int:
    source = context.use_previous_layer()
    size = context.read_extent("size", context.read_extent("stride", 1))
    padding = context.read_extent("padding", size - 1, minimum=0)
    if padding > 2 * (size - 1):
        raise context.section.make_error(
            f"with size={size}, padding can be at most {2 * (size - 1)}, "
            "or some windows would be empty",
            "padding",
        )
    shape = compute_window_output_shape(context.builder.get_shape(source), size, stride, padding)
    op = ops.Pool(reduction, size, stride, padding // 2)
    return context.builder.add_node(op, [source], shape)


def _add_channel_max(context: ImportContext) -> int:
    section, source = context.section, context.use_previous_layer()
    shape = context.builder.get_shape(source)
    channels = section.get_integer("out_channels", 1, minimum=1)
    if channels > shape.channels:
        raise section.make_error(f"out_channels can be at most {shape.channels}", "out_channels")
    return context.builder.add_node(ops.ChannelMax(), [source], shape._replace(channels=channels))
