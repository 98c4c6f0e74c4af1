"""Darknet's detection heads as JSON records, which exported files carry in their metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from darkcl.ir.heads import (
    BOX_FIELD_COUNT,
    DetectionHead,
    GaussianHead,
    Head,
    MaskedHead,
    RegionHead,
    YoloHead,
)
from darkcl.ir.shape import Shape
from darkcl.ir.tree import Tree

_HEAD_TYPES: dict[str, type[Head]] = {
    "yolo": YoloHead,
    "gaussian_yolo": GaussianHead,
    "region": RegionHead,
    "detection": DetectionHead,
}
# What decoding needs. These are keys of a stored format, so do not rename them.
# fmt: off
_RECORD_KEYS = {
    "class_count", "nms_kind", "beta_nms", "anchors", "mask", "scale_x_y", "new_coords", "point",
    "softmax", "grid_size", "boxes_per_cell", "sqrt",
}
# fmt: on
_UNCERTAINTY_COUNT = 4


def serialize_head(head: Head) -> dict[str, Any]:
    [type_name] = (name for name, head_type in _HEAD_TYPES.items() if type(head) is head_type)
    record = {f.name: getattr(head, f.name) for f in fields(head) if f.name in _RECORD_KEYS}
    if isinstance(head, RegionHead) and head.tree:
        record["tree_parents"] = head.tree.parents
    return {"type": type_name, **record}


def deserialize_head(
    record: Mapping[str, Any], source: int, source_shape: Sequence[int], source_location: str
) -> Head:
    """Raises KeyError, TypeError or ValueError unless the record fits `source_shape`."""
    values = {key: _convert_lists(record[key]) for key in _RECORD_KEYS if key in record}
    if parents := record.get("tree_parents"):
        if len(parents) != record["class_count"] or any(p >= i for i, p in enumerate(parents)):
            raise ValueError("tree_parents is not a tree of the classes")
        values["tree"] = Tree(tuple(map(str, range(len(parents)))), tuple(parents))
    head_type = _HEAD_TYPES[record["type"]]
    head = head_type(source=source, layer_index=-1, source_location=source_location, **values)
    if isinstance(head, MaskedHead) and not set(head.mask) <= set(range(len(head.anchors))):
        raise ValueError(f"mask {head.mask} is outside the anchors")
    shape = Shape(*source_shape)
    if head.class_count < 1 or _count_input_values(head, shape) != shape.size:
        raise ValueError(f"a {record['type']} head does not fit the output {shape}")
    return head


def _count_input_values(head: Head, shape: Shape) -> int:
    if isinstance(head, DetectionHead):
        return head.grid_size**2 * (head.class_count + BOX_FIELD_COUNT * head.boxes_per_cell)
    extra_count = _UNCERTAINTY_COUNT if isinstance(head, GaussianHead) else 0
    return head.count_candidates(shape) * (BOX_FIELD_COUNT + extra_count + head.class_count)


def _convert_lists(value: Any) -> Any:
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value
