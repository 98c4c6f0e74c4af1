"""Sections that store tensors in the .weights file."""

import math

import numpy as np

from darkcl.frontends.darknet.context import ImportContext, compute_window_output_shape
from darkcl.frontends.darknet.metadata import FileLayout
from darkcl.frontends.darknet.options import warn_of_experimental_keys
from darkcl.frontends.darknet.sections.spatial import add_strided_layer
from darkcl.ir import ops
from darkcl.ir.rearrange import StridedCopy
from darkcl.ir.shape import Shape

_UNSUPPORTED_KEYS = ("xnor", "binary", "coordconv")  # these change the convolution's result
# fmt: off
_EXPERIMENTAL_KEYS = (
    "assisted_excitation", "sway", "rotate", "stretch", "stretch_sway", "grad_centr",
)
# fmt: on


def import_convolutional(context: ImportContext) -> int:
    section, source = context.section, context.use_previous_layer()
    for key in _UNSUPPORTED_KEYS:
        if section.get_flag(key):
            raise section.make_error(f"darkcl does not run {key} convolutions", key)
    warn_of_experimental_keys(section, *_EXPERIMENTAL_KEYS)
    section.ignore_keys("bin_output", "dot", "angle", "reverse", "stream", "wait_stream")

    source_shape = context.builder.get_shape(source)
    channels = source_shape.channels
    filters, size = section.get_integer("filters", 1, minimum=1), context.read_extent("size", 1)
    groups = max(section.get_integer("groups", 1), 1)
    if channels % groups or filters % groups:
        raise section.make_error(
            f"groups={groups} must divide both the {channels} input channels and "
            f"filters={filters}; groups={math.gcd(channels, filters)} would work",
            "groups",
        )
    dilation = context.read_extent("dilation", 1)
    dilation = 1 if size == 1 else dilation
    # `|` reads both keys, so that neither is reported as unknown.
    normalize = section.get_flag("batch_normalize") | section.get_flag("cbn")
    layout: FileLayout = "flipped" if section.get_flag("flipped") else "plain"
    weights_shape = (filters, channels // groups, size, size)
    if "share_index" in section:
        layer_name = _resolve_shared_layer_name(context, weights_shape, normalize)
    else:
        layer_name = context.layer_name
        _add_filter_tensors(context, weights_shape, normalize, layout)
    padding, activation = _read_padding(context, size), context.read_activation("logistic")

    def add_convolution(stride: tuple[int, int]) -> int:
        op = ops.Conv(
            layer_name,
            kernel=(size, size),
            stride=stride,
            padding=(padding * dilation, padding * dilation),
            dilation=dilation,
            groups=groups,
            normalize=normalize,
            activation=activation,
        )
        shape = compute_window_output_shape(source_shape, size, stride, 2 * padding)
        return context.add_activated_node(op, [source], shape._replace(channels=filters))

    return add_strided_layer(context, add_convolution)


def import_deconvolutional(context: ImportContext) -> int:
    """Insert zeros between the input's pixels, then convolve with mirrored filters."""
    section, source = context.section, context.use_previous_layer()
    channels, height, width = context.builder.get_shape(source)
    filters = section.get_integer("filters", 1, minimum=1)
    size, stride = context.read_extent("size", 1), context.read_extent("stride", 1)
    padding = size - 1 - _read_padding(context, size)
    if padding < 0:
        raise section.make_error(f"with size={size}, padding can be at most {size - 1}", "padding")
    normalize = section.get_flag("batch_normalize")
    _add_filter_tensors(context, (filters, channels, size, size), normalize, "deconvolution")
    dilated_shape = Shape(channels, (height - 1) * stride + 1, (width - 1) * stride + 1)
    if stride > 1:
        dilate = StridedCopy(output_stride=stride)
        source = context.builder.add_node(dilate, [source], dilated_shape)
    op = ops.Conv(
        context.layer_name,
        kernel=(size, size),
        padding=(padding, padding),
        normalize=normalize,
        activation=context.read_activation("logistic"),
    )
    shape = compute_window_output_shape(dilated_shape, size, (1, 1), 2 * padding)
    return context.add_activated_node(op, [source], shape._replace(channels=filters))


def import_connected(context: ImportContext) -> int:
    section, source = context.section, context.use_previous_layer()
    shape = context.builder.get_shape(source)
    output_count = section.get_integer("output", 1, minimum=1)
    normalize = section.get_flag("batch_normalize")
    context.add_stored_tensor("bias", (output_count,))
    initial_range = _compute_he_range(shape.size)
    context.add_stored_tensor("weights", (output_count, *shape), initial_range, "connected")
    if normalize:
        context.add_batch_norm_tensors(output_count)
    activation = context.read_activation("logistic")
    op = ops.Conv(context.layer_name, shape[1:], normalize=normalize, activation=activation)
    return context.add_activated_node(op, [source], Shape(output_count, 1, 1))


def import_local(context: ImportContext) -> int:
    source = context.use_previous_layer()
    source_shape = context.builder.get_shape(source)
    filters = context.section.get_integer("filters", 1, minimum=1)
    size, stride = context.read_extent("size", 1), context.read_extent("stride", 1)
    padding = context.read_extent("pad", 0, minimum=0)
    shape = compute_window_output_shape(source_shape, 1 if padding else size, (stride, stride), 0)
    shape = shape._replace(channels=filters)
    op = ops.Local(context.layer_name, size, stride, padding, context.read_activation("logistic"))
    node = context.add_activated_node(op, [source], shape)
    filter_shape = (source_shape.channels, size, size)
    weights_shape = (shape.height * shape.width, filters, *filter_shape)
    context.add_stored_tensor("bias", tuple(shape))
    context.add_stored_tensor("weights", weights_shape, _compute_he_range(math.prod(filter_shape)))
    return node


def import_batchnorm(context: ImportContext) -> int:
    """Add a batch-normalized depthwise convolution whose weights are the constant 1."""
    builder, source = context.builder, context.use_previous_layer()
    shape = builder.get_shape(source)
    context.add_stored_tensor("bias", (shape.channels,))
    context.add_batch_norm_tensors(shape.channels)
    builder.add_constant(context.layer_name, "weights", np.float32(1), (shape.channels, 1, 1, 1))
    op = ops.Conv(context.layer_name, (1, 1), groups=shape.channels, normalize=True)
    return builder.add_node(op, [source], shape)


def import_implicit(context: ImportContext) -> int:
    section = context.section
    filters = section.get_integer("filters", 128, minimum=1)
    shape = Shape(filters, section.get_integer("atoms", 1, minimum=1), 1)
    mean, deviation = section.get_float("mean", 0.0), abs(section.get_float("std", 0.2))
    context.add_stored_tensor("weights", tuple(shape), (mean - deviation, mean + deviation))
    return context.builder.add_node(ops.Constant(context.layer_name), [], shape)


def _compute_he_range(fan_in: int) -> tuple[float, float]:
    return -math.sqrt(2 / fan_in), math.sqrt(2 / fan_in)


def _add_filter_tensors(
    context: ImportContext, shape: tuple[int, ...], normalize: bool, layout: FileLayout
) -> None:
    context.add_stored_tensor("bias", shape[:1])
    if normalize:
        context.add_batch_norm_tensors(shape[0])
    context.add_stored_tensor("weights", shape, _compute_he_range(math.prod(shape[1:])), layout)


def _read_padding(context: ImportContext, size: int) -> int:
    padding = context.read_extent("padding", 0, minimum=0)
    return size // 2 if context.section.get_flag("pad") else padding


def _resolve_shared_layer_name(
    context: ImportContext, weights_shape: tuple[int, ...], normalize: bool
) -> str:
    """Return the key of the tensors that `share_index` refers to, after checking their shape."""
    section, builder = context.section, context.builder
    index = context.read_layer_indices("share_index")[0]
    if context.layers[index].section_type != "convolutional":
        raise section.make_error(f"layer {index} is not [convolutional]", "share_index")
    conv = next(
        node.op
        for node in builder.nodes
        if node.layer_index == index and isinstance(node.op, ops.Conv)
    )
    expected_shape = next(
        parameter.shape
        for parameter in builder.parameters
        if parameter.key == (conv.layer_name, "weights")
    )
    if (expected_shape, conv.normalize) != (weights_shape, normalize):
        filters, channels, size, _ = expected_shape
        raise section.make_error(
            f"to share the weights of layer {index}, this needs filters={filters}, size={size}, "
            f"batch_normalize={conv.normalize:d} and {channels} input channels in each group",
            "share_index",
        )
    return conv.layer_name
