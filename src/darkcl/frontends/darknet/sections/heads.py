"""Sections that decode a tensor into boxes."""

import typing
from typing import Any

from darkcl.frontends.darknet.cfg import Section
from darkcl.frontends.darknet.context import ImportContext
from darkcl.frontends.darknet.options import HeadAugmentation, read_options
from darkcl.frontends.darknet.tree import read_class_map, read_tree
from darkcl.ir.heads import (
    BOX_FIELD_COUNT,
    MAX_CLASSES,
    BoxPoint,
    DetectionHead,
    GaussianHead,
    RegionHead,
    YoloHead,
)
from darkcl.ir.losses import DetectionLoss, RegionLoss, YoloLoss
from darkcl.vision.nms import NmsKind

MAX_ANCHORS = 1024

_GAUSSIAN_BOX_FIELD_COUNT = BOX_FIELD_COUNT + 4  # an uncertainty per coordinate
# fmt: off
_TRACKING_KEYS = (
    "track_history_size", "sim_thresh", "dets_for_track", "dets_for_show", "track_ciou_norm",
    "embedding_layer",
)
# fmt: on


def import_yolo(context: ImportContext) -> None:
    class_count = _read_class_count(context)
    fields = _read_masked_head_fields(context, class_count, BOX_FIELD_COUNT)
    new_coords = context.section.get_flag("new_coords")
    context.builder.heads.append(YoloHead(**fields, class_count=class_count, new_coords=new_coords))


def import_gaussian_yolo(context: ImportContext) -> None:
    point: BoxPoint = context.section.get_choice("yolo_point", "center", typing.get_args(BoxPoint))
    class_count = _read_class_count(context)
    fields = _read_masked_head_fields(context, class_count, _GAUSSIAN_BOX_FIELD_COUNT)
    context.builder.heads.append(GaussianHead(**fields, class_count=class_count, point=point))


def import_region(context: ImportContext) -> None:
    section = context.section
    class_count = _read_class_count(context)
    fields = _read_head_fields(context, class_count)
    anchors = _read_anchors(section)
    section.ignore_keys("absolute", "log", "sqrt", "mask_scale")
    _require_four_coordinates(section, default=4)
    if section.get_flag("background"):
        message = "darkcl does not run [region] with a background class"
        raise section.make_error(message, "background")
    _require_channel_count(context, len(anchors), BOX_FIELD_COUNT, class_count)
    tree_path = section.find_file("tree")
    tree = read_tree(tree_path) if tree_path else None
    if tree and len(tree.parents) != class_count:
        message = f"{tree_path} has {len(tree.parents)} nodes, but classes={class_count}"
        raise section.make_error(message, "tree")
    head = RegionHead(
        **fields,
        class_count=class_count,
        anchors=anchors,
        softmax=section.get_flag("softmax"),
        tree=tree,
        loss=read_options(section, RegionLoss),
    )
    context.builder.heads.append(head)


def import_detection(context: ImportContext) -> None:
    section = context.section
    class_count = _read_class_count(context, default=1)
    fields = _read_head_fields(context, class_count)
    section.ignore_keys("reorg")
    _require_four_coordinates(section, default=1)
    side = section.get_integer("side", 7, minimum=1)
    boxes_per_cell = section.get_integer("num", 1, minimum=1, maximum=MAX_ANCHORS)
    input_size = context.builder.get_shape(fields["source"]).size
    box_value_count = BOX_FIELD_COUNT * boxes_per_cell
    _require_input_size(
        context,
        actual=input_size,
        expected=side**2 * (box_value_count + class_count),
        formula=f"{side}x{side} cells x ({boxes_per_cell} boxes x 5 + {class_count} classes)",
        fitting_class_count=input_size / side**2 - box_value_count,
    )
    head = DetectionHead(
        **fields,
        class_count=class_count,
        grid_size=side,
        boxes_per_cell=boxes_per_cell,
        softmax=section.get_flag("softmax"),
        sqrt=section.get_flag("sqrt"),
        loss=read_options(section, DetectionLoss),
    )
    context.builder.heads.append(head)


def _read_class_count(context: ImportContext, default: int = 20) -> int:
    section, heads = context.section, context.builder.heads
    class_count = section.get_integer("classes", default, minimum=1, maximum=MAX_CLASSES)
    if heads and class_count != heads[0].class_count:
        raise section.make_error(
            f"classes={class_count}, but the head of line "
            f"{context.layers[heads[0].layer_index].line} has {heads[0].class_count}; "
            "all heads need the same",
            "classes",
        )
    return class_count


def _read_head_fields(context: ImportContext, class_count: int) -> dict[str, Any]:
    """Read the other fields of `Head`."""
    section, source = context.section, context.use_previous_layer()
    context.head_augmentation = read_options(section, HeadAugmentation)
    section.ignore_keys("max")  # darkcl sizes its label buffers from the data set
    map_path = section.find_file("map")
    return {
        "source": source,
        "layer_index": context.layer_index,
        "source_location": section.get_location(),
        "class_map": read_class_map(map_path, class_count) if map_path else (),
    }


def _read_masked_head_fields(
    context: ImportContext, class_count: int, box_field_count: int
) -> dict[str, Any]:
    """Read the fields of `MaskedHead`, except the class count."""
    section = context.section
    fields = _read_head_fields(context, class_count)
    anchors = _read_anchors(section)
    section.ignore_keys("show_details", *_TRACKING_KEYS)
    mask = section.get_integers("mask") or tuple(range(len(anchors)))
    if len(mask) > MAX_ANCHORS:
        message = f"mask has {len(mask)} anchors; the limit is {MAX_ANCHORS}"
        raise section.make_error(message, "mask")
    if min(mask) < 0 or max(mask) >= len(anchors):
        message = f"with num={len(anchors)}, mask can only hold 0 to {len(anchors) - 1}"
        raise section.make_error(message, "mask")
    _require_channel_count(context, len(mask), box_field_count, class_count)
    loss = read_options(section, YoloLoss)
    counters = loss.counters_per_class
    if counters and len(counters) != class_count:
        message = f"counters_per_class needs {class_count} numbers, not {len(counters)}"
        raise section.make_error(message, "counters_per_class")
    # Darknet's cornersnms suppresses by plain IoU, like the default.
    nms_kind = section.get_choice("nms_kind", "default", [*typing.get_args(NmsKind), "cornersnms"])
    return fields | {
        "anchors": anchors,
        "mask": mask,
        "scale_x_y": section.get_float("scale_x_y", 1.0),
        "nms_kind": "default" if nms_kind == "cornersnms" else nms_kind,
        "beta_nms": section.get_float("beta_nms", 0.6),
        "loss": loss,
    }


def _read_anchors(section: Section) -> tuple[tuple[float, float], ...]:
    anchor_count, sides = section.get_integer("num", 1, minimum=1), section.get_floats("anchors")
    listed_count = len(sides) // 2
    max_index = max(section.get_integers("mask"), default=0) if section.name != "region" else 0
    if anchor_count <= max_index < listed_count:  # Darknet would read past its array
        message = f"mask needs more than num={anchor_count}, so num={listed_count} is used"
        section.warn_once(message, "num")
        anchor_count = listed_count
    if anchor_count > MAX_ANCHORS:
        raise section.make_error(f"num={anchor_count} is over the limit of {MAX_ANCHORS}", "num")
    side_count = 2 * anchor_count
    if sides and len(sides) != side_count:
        effect = "the rest are ignored" if len(sides) > side_count else "the missing ones are 0.5"
        message = f"num={anchor_count} needs {side_count} numbers in anchors, not {len(sides)}"
        section.warn_once(f"{message}; {effect}, as in Darknet", "anchors")
    sides = (*sides, *[0.5] * side_count)[:side_count]
    return tuple(zip(sides[::2], sides[1::2], strict=True))


def _require_four_coordinates(section: Section, default: int) -> None:
    if section.get_integer("coords", default) != 4:
        raise section.make_error("darkcl only runs plain boxes: set coords=4", "coords")


def _require_channel_count(
    context: ImportContext, anchor_count: int, box_field_count: int, class_count: int
) -> None:
    channels = context.get_layer_shape(context.layer_index - 1).channels
    _require_input_size(
        context,
        actual=channels,
        expected=anchor_count * (box_field_count + class_count),
        formula=f"{anchor_count} anchors x ({box_field_count} + {class_count} classes)",
        fitting_class_count=channels / anchor_count - box_field_count,
    )


def _require_input_size(
    context: ImportContext, *, actual: int, expected: int, formula: str, fitting_class_count: float
) -> None:
    """Raise an error that names the key to change, unless `actual` equals `expected`."""
    if actual == expected:
        return
    section, alternative = context.section, ""
    if fitting_class_count >= 1 and fitting_class_count.is_integer():
        alternative = f", or classes={fitting_class_count:.0f}"
    source = context.builder.nodes[context.use_previous_layer()]
    for key in ("filters", "output"):
        if source.layer_index >= 0 and key in context.sections[source.layer_index].entries:
            raise context.sections[source.layer_index].make_error(
                f"{key}={source.shape.channels} does not fit the [{section.name}] of line "
                f"{section.line}, with {formula}. Set {key}={expected}{alternative}",
                key,
            )
    raise section.make_error(
        f"with {formula}, this layer gets {actual} inputs. It needs {expected}{alternative}"
    )
