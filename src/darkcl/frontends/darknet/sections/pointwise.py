"""Sections without weights whose output has as many elements as their input."""

from darkcl.frontends.darknet.context import MAX_WINDOW_EXTENT, ImportContext
from darkcl.frontends.darknet.options import read_options
from darkcl.frontends.darknet.tree import read_tree
from darkcl.ir import ops
from darkcl.ir.losses import Cost
from darkcl.ir.shape import Shape

MAX_SOFTMAX_GROUPS = 1 << 20

_MIN_TEMPERATURE = 1e-30
_DEFAULT_DROPBLOCK_SIZE = 7


def import_activation(context: ImportContext) -> int:
    source = context.use_previous_layer()
    op = ops.Activate(context.read_activation("linear"))
    return context.add_activated_node(op, [source], context.builder.get_shape(source))


def import_logistic(context: ImportContext) -> int:
    return _add_shape_preserving_node(context, ops.Activate("logistic"))


def import_l2norm(context: ImportContext) -> int:
    return _add_shape_preserving_node(context, ops.NormalizeChannels("l2"))


def import_normalization(context: ImportContext) -> int:
    section = context.section
    if context.get_layer_shape(context.layer_index - 1).channels > MAX_WINDOW_EXTENT:
        raise section.make_error(f"[normalization] has a limit of {MAX_WINDOW_EXTENT} channels")
    op = ops.LocalResponse(
        size=context.read_extent("size", 5),
        alpha=section.get_float("alpha", 1e-4),
        beta=section.get_float("beta", 0.75),
        kappa=section.get_float("kappa", 1.0),
    )
    return _add_shape_preserving_node(context, op)


def import_dropout(context: ImportContext) -> int:
    section, shape = context.section, context.get_layer_shape(context.layer_index - 1)
    probability = section.get_float("probability", 0.2)
    if not 0 <= probability < 1:
        message = f"probability must be at least 0 and below 1, got {probability:g}"
        raise section.make_error(message, "probability")
    side = min(shape.height, shape.width)
    relative_size = int(section.get_float("dropblock_size_rel", 0.0) * side)
    absolute_size = section.get_integer("dropblock_size_abs", 0, minimum=0)
    block_size = 0
    if section.get_flag("dropblock"):
        block_size = max(1, min(absolute_size or relative_size or _DEFAULT_DROPBLOCK_SIZE, side))
    return _add_shape_preserving_node(context, ops.Dropout(probability, block_size))


def import_empty(context: ImportContext) -> int:
    return context.use_previous_layer()


def import_softmax(context: ImportContext) -> int:
    section, builder, source = context.section, context.builder, context.use_previous_layer()
    shape, noloss = builder.get_shape(source), section.get_flag("noloss")
    groups = section.get_integer("groups", 1, minimum=1)
    temperature, tree_path = section.get_float("temperature", 1.0), section.find_file("tree")
    if temperature < _MIN_TEMPERATURE:
        raise section.make_error(f"temperature must be above 0, got {temperature:g}", "temperature")
    if section.get_float("spatial", 0) and not tree_path:
        return builder.add_node(ops.NormalizeChannels("softmax"), [source], shape)
    if tree_path:
        builder.tree = read_tree(tree_path)
        group_sizes = builder.tree.group_sizes
        if sum(group_sizes) != shape.size:
            raise section.make_error(
                f"{tree_path} has {sum(group_sizes)} nodes, "
                f"but the layer before gives {shape.size} values",
                "tree",
            )
    elif shape.size % groups:
        message = f"groups={groups} does not divide the {shape.size} input values"
        raise section.make_error(message, "groups")
    elif groups > MAX_SOFTMAX_GROUPS:
        message = f"groups={groups} is over the limit of {MAX_SOFTMAX_GROUPS:,}"
        raise section.make_error(message, "groups")
    else:
        group_sizes = (shape.size // groups,) * groups
    op = ops.Softmax(group_sizes, temperature, noloss)
    return builder.add_node(op, [source], Shape(shape.size, 1, 1))


def import_cost(context: ImportContext) -> int:
    context.section.ignore_keys("ratio", "noobj", "thresh")
    context.builder.cost = read_options(context.section, Cost)
    return context.use_previous_layer()


def import_contrastive(context: ImportContext) -> None:
    """Skip this loss layer, which inference does not need and training rejects."""
    context.section.ignore_keys(*context.section.entries)


def _add_shape_preserving_node(context: ImportContext, op: ops.Op) -> int:
    source = context.use_previous_layer()
    return context.builder.add_node(op, [source], context.builder.get_shape(source))
