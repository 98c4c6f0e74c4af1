"""Sections that read layers other than the previous one."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from darkcl.frontends.darknet.context import ImportContext
from darkcl.ir import ops
from darkcl.ir.rearrange import Reshape, StridedCopy
from darkcl.ir.shape import Shape

_VECTOR_INPUT_SECTIONS = ("connected", "softmax", "detection")
_WEIGHTS_TYPES = ("none", "per_feature", "per_layer", "per_channel")
_NORMALIZATIONS: Mapping[str, Literal["none", "relu", "softmax"]] = {
    "none": "none",
    "relu": "relu",
    "avg_relu": "relu",
    "softmax": "softmax",
}


def import_route(context: ImportContext) -> int:
    section, builder = context.section, context.builder
    layers = context.read_layer_indices("layers")
    section.ignore_keys("stream", "wait_stream")
    groups = section.get_integer("groups", 1, minimum=1)
    group_id = section.get_integer("group_id", 0, minimum=0)
    if group_id >= groups:
        message = f"with groups={groups}, group_id is at most {groups - 1}"
        raise section.make_error(message, "group_id")
    first_shape = context.get_layer_shape(layers[0])
    # Layers of different sizes can be concatenated as vectors, if the next layer reads a vector.
    sizes_differ = any(context.get_layer_shape(layer)[1:] != first_shape[1:] for layer in layers)
    next_index = context.layer_index + 1
    flatten = (
        sizes_differ
        and next_index < len(context.section_types)
        and context.section_types[next_index] in _VECTOR_INPUT_SECTIONS
    )
    inputs = []
    for layer in layers:
        node = context.use_layer(layer, "layers")
        shape = builder.get_shape(node)
        if flatten:
            shape = Shape(shape.size, 1, 1)
            node = builder.add_node(Reshape(), [node], shape)
        elif shape[1:] != first_shape[1:]:
            operands = f"layer {layers[0]} ({first_shape}) and layer {layer} ({shape})"
            message = f"[route] cannot join {operands}, whose sizes differ"
            raise context.make_size_error(message, "layers")
        if shape.channels % groups:
            message = f"groups={groups} does not divide layer {layer}'s {shape.channels} channels"
            raise section.make_error(message, "groups")
        if groups > 1:
            shape = shape._replace(channels=shape.channels // groups)
            node = builder.add_node(ops.Slice(group_id * shape.channels), [node], shape)
        inputs.append(node)
    if len(inputs) == 1:
        return inputs[0]
    channels = sum(builder.get_shape(node).channels for node in inputs)
    shape = builder.get_shape(inputs[0])._replace(channels=channels)
    return builder.add_node(ops.Concat(), inputs, shape)


def import_shortcut(context: ImportContext) -> int:
    section, previous = context.section, context.use_previous_layer()
    shape, layers = context.builder.get_shape(previous), context.read_layer_indices("from")
    inputs = [previous, *(_resize_shortcut_source(context, layer, shape) for layer in layers)]
    activation = context.read_activation("linear")
    weights_type = section.get_choice("weights_type", "none", _WEIGHTS_TYPES)
    normalization = section.get_choice("weights_normalization", "none", _NORMALIZATIONS)
    alpha, beta = section.get_float("alpha", 1.0), section.get_float("beta", 1.0)
    if weights_type != "none":
        weights_shape = (len(inputs), shape.channels if weights_type == "per_channel" else 1)
        context.add_stored_tensor("weights", weights_shape, (1.0, 1.0), is_mix_weight=True)
        mix = ops.Mix(context.layer_name, _NORMALIZATIONS[normalization], activation)
        return context.add_activated_node(mix, inputs, shape)
    if (alpha, beta) == (1, 1):
        return context.add_activated_node(ops.Add(activation), inputs, shape)

    # The original Darknet scales only the elements that the source overlaps.
    source_shape = context.get_layer_shape(layers[0])
    if len(layers) > 1 or (alpha != 1 and source_shape.width < shape.width):
        raise section.make_error("alpha and beta need a single source that is not smaller", "alpha")
    factors = np.full((2, shape.channels), [[alpha], [beta]], np.float32)
    factors[0, source_shape.channels :] = 1
    context.builder.add_constant(context.layer_name, "weights", factors, factors.shape)
    mix = ops.Mix(context.layer_name, "none", activation)
    return context.add_activated_node(mix, inputs, shape)


def import_scale_channels(context: ImportContext) -> int:
    layer = context.read_layer_indices("from")[0]
    channels, height, width = context.get_layer_shape(layer)
    if context.section.get_flag("scale_wh"):
        return _add_product(context, layer, Shape(1, height, width))
    return _add_product(context, layer, Shape(channels, 1, 1))


def import_sam(context: ImportContext) -> int:
    layer = context.read_layer_indices("from")[0]
    return _add_product(context, layer, context.get_layer_shape(layer))


def _resize_shortcut_source(context: ImportContext, layer: int, shape: Shape) -> int:
    """Convert a layer's result to `shape` by the original Darknet's rule, which ResNets need."""
    builder, node = context.builder, context.use_layer(layer, "from")
    source = builder.get_shape(node)
    if source == shape:
        return node
    if source[1:] == shape[1:] and source.channels > shape.channels:
        return builder.add_node(ops.Slice(0), [node], shape)
    x_ratios = source.width // shape.width, shape.width // source.width
    y_ratios = source.height // shape.height, shape.height // source.height
    if x_ratios != y_ratios:
        message = f"[shortcut] cannot add layer {layer} ({source}) to {shape}"
        raise context.make_size_error(message, "from")
    op = StridedCopy(input_stride=max(x_ratios[0], 1), output_stride=max(x_ratios[1], 1))
    return builder.add_node(op, [node], shape)


def _add_product(context: ImportContext, layer: int, expected_factor_shape: Shape) -> int:
    """Multiply the result of `layer` by that of the previous layer."""
    factor, source = context.use_previous_layer(), context.use_layer(layer, "from")
    factor_shape, shape = context.builder.get_shape(factor), context.builder.get_shape(source)
    if factor_shape != expected_factor_shape:
        raise context.make_size_error(
            f"to scale layer {layer} ({shape}), the layer before this one must give "
            f"{expected_factor_shape}, not {factor_shape}",
            "from",
        )
    op = ops.Multiply(context.read_activation("linear"))
    return context.add_activated_node(op, [source, factor], shape)
