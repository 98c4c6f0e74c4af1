"""Read COCO JSON."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from darkcl.datasets.annotations import shapes
from darkcl.datasets.annotations.image_lookup import ImageLocator
from darkcl.datasets.annotations.records import (
    AnnotatedBox,
    AnnotatedImage,
    Annotations,
    BoxKind,
    parse_class_name,
    parse_flag,
    parse_number,
    parse_size,
)
from darkcl.errors import FormatError
from darkcl.utils.text import make_encoding_error, quote_text

_Entry: TypeAlias = dict[str, Any]

_HEADER_BYTES = 1 << 20
_COCO_KEYS = (
    re.compile(r'"(images|annotations)"\s*:\s*\['),
    re.compile(r'"(file_name|coco_url|category_id)"\s*:'),
)
_MAX_RUN_LENGTH_BITS = 64


def has_coco_header(path: Path) -> bool:
    """Return whether a JSON file starts as COCO's do, without parsing all of it."""
    try:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError:
        return False
    text = header.decode(json.detect_encoding(header), "replace")
    return all(pattern.search(text) for pattern in _COCO_KEYS)


def read_coco(path: Path) -> Annotations:
    """Read a COCO file, and find its images. Errors in single entries are collected."""
    annotations = _CocoParser(path, _load_document(path)).parse_document()
    ImageLocator(path).locate_images(annotations.images)
    return annotations


def _load_document(path: Path) -> _Entry:
    try:
        document = json.loads(path.read_bytes(), object_hook=_discard_unused_segmentation)
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise make_encoding_error(path) from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: not valid JSON: {error}") from None
    for key in ("images", "categories", "annotations"):
        if not (isinstance(document, dict) and isinstance(document.get(key), list)):
            raise FormatError(
                f"{path} is not a COCO detection file: it has no `{key}` list at its top level"
            )
    return dict(document)


def _discard_unused_segmentation(entry: _Entry) -> _Entry:
    """Free polygons during parsing, since they are most of a large file's memory."""
    if "segmentation" in entry and _has_bbox(entry):
        del entry["segmentation"]
    return entry


def _has_bbox(entry: _Entry) -> bool:
    return entry.get("bbox") not in (None, [], [0, 0, 0, 0])


class _CocoParser:
    def __init__(self, path: Path, document: _Entry) -> None:
        self._path, self._document = path, document
        self._annotations = Annotations([path])
        self._names_by_id: dict[str, str] = {}
        self._images_by_id: dict[str, AnnotatedImage] = {}
        self._placeholder_ids: set[str] = set()
        # Label Studio records the size before the EXIF rotation, and the boxes after it.
        info = document.get("info")
        self._is_upright = isinstance(info, dict) and info.get("contributor") == "Label Studio"

    def parse_document(self) -> Annotations:
        annotations = self._annotations
        self._parse_entries("categories", self._add_category)
        self._parse_entries("images", self._add_image)
        if not annotations.errors:  # otherwise every box of an invalid entry would be reported too
            self._parse_entries("annotations", self._add_box)
        annotations.images = list(self._images_by_id.values())
        category_ids = [key for key in self._names_by_id if key not in self._placeholder_ids]
        if all(map(str.isdecimal, category_ids)):
            category_ids.sort(key=float)
        annotations.declared_names = [self._names_by_id[key] for key in category_ids]
        return annotations

    def _parse_entries(self, key: str, add_entry: Callable[[_Entry, str], None]) -> None:
        prefix = f"{self._path}: {key}"
        for index, entry in enumerate(self._document[key]):
            location = f"{prefix}[{index}]"
            with self._annotations.collect_error(location):
                if not isinstance(entry, dict):
                    raise FormatError(f"expected an object, got {quote_text(json.dumps(entry))}")
                add_entry(entry, location)

    def _add_category(self, entry: _Entry, _location: str) -> None:
        category_id, name = _parse_id(entry, "id"), parse_class_name(entry.get("name"), "name")
        if (other := self._names_by_id.setdefault(category_id, name)) != name:
            raise FormatError(f"id {category_id} is both {other!r} and {name!r}")
        # Roboflow adds the parent of all classes as category 0, and LabelMe a background class.
        is_parent = category_id == "0" and any(
            isinstance(other, dict) and other is not entry and other.get("supercategory") == name
            for other in self._document["categories"]
        )
        is_roboflow_parent = is_parent and entry.get("supercategory") == "none"
        if is_roboflow_parent or name in ("_background_", "__background__"):
            self._placeholder_ids.add(category_id)

    def _add_image(self, entry: _Entry, location: str) -> None:
        image_id, name = _parse_id(entry, "id"), entry.get("file_name") or entry.get("coco_url")
        if not isinstance(name, str):
            raise FormatError("file_name is missing or is not a string")
        if other := self._images_by_id.get(image_id):
            raise FormatError(f"id {image_id} is also that of {quote_text(other.name)}")
        size = parse_size(entry.get("width"), entry.get("height"))
        self._images_by_id[image_id] = AnnotatedImage(
            name, location, size, is_upright=self._is_upright
        )

    def _add_box(self, entry: _Entry, location: str) -> None:
        image_id, category_id = _parse_id(entry, "image_id"), _parse_id(entry, "category_id")
        if image_id not in self._images_by_id:
            raise FormatError(f"image_id {quote_text(image_id)} is not in `images`")
        if category_id not in self._names_by_id:
            raise FormatError(f"category_id {quote_text(category_id)} is not in `categories`")
        self._placeholder_ids.discard(category_id)
        kind = BoxKind.CROWD if parse_flag(entry.get("iscrowd"), "iscrowd") else BoxKind.OBJECT
        box = AnnotatedBox(self._names_by_id[category_id], _parse_bounds(entry), location, kind)
        self._images_by_id[image_id].boxes.append(box)


def _parse_id(entry: _Entry, key: str) -> str:
    """Return an id as text, so that 7, 7.0 and "7" are equal."""
    value = entry.get(key)
    if not isinstance(value, int | str | float):
        raise FormatError(f"{key} is missing, or is not a number or a string")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_bounds(entry: _Entry) -> shapes.Bounds:
    bbox = entry.get("bbox")
    if not _has_bbox(entry):
        if segmentation := entry.get("segmentation"):
            return _parse_segmentation(segmentation)
        if not bbox:
            raise FormatError("has neither a bbox nor a segmentation")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise FormatError(f"bbox must be [x, y, width, height], got {quote_text(json.dumps(bbox))}")
    x, y, width, height = [parse_number(value, "a bbox value") for value in bbox]
    attributes = entry.get("attributes")  # CVAT writes a rotated box before its rotation
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    degrees = parse_number(rotation, "rotation") if isinstance(rotation, int | float) else 0
    return shapes.compute_box_bounds((x, y, x + width, y + height), degrees)


def _parse_segmentation(segmentation: Any) -> shapes.Bounds:
    if isinstance(segmentation, list):
        polygons = (part if isinstance(part, list) else [part] for part in segmentation)
        return shapes.compute_polygon_bounds(
            [parse_number(value, "a segmentation value") for part in polygons for value in part]
        )
    match segmentation:
        case {"size": [int(height), _], "counts": str(text)} if height > 0:
            return shapes.compute_mask_bounds(_decode_run_lengths(text), height)
        case {"size": [int(height), _], "counts": list(counts)} if height > 0:
            run_lengths = [int(parse_number(count, "a run length")) for count in counts]
            return shapes.compute_mask_bounds(run_lengths, height)
    raise FormatError("segmentation must be a list of polygons, or a mask with size and counts")


def _decode_run_lengths(text: str) -> list[int]:
    """Decode COCO's compressed counts: signed integers, in 5 bits per character."""
    run_lengths: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - ord("0")
        if not 0 <= code < 0x40 or shift > _MAX_RUN_LENGTH_BITS:
            raise FormatError(f"the mask's counts are damaged: {quote_text(text)}")
        value, shift = value | (code & 0x1F) << shift, shift + 5
        if code & 0x20:  # more characters follow
            continue
        if code & 0x10:
            value -= 1 << shift
        # From the fourth run on, the value is the difference from the run two earlier.
        run_lengths.append(value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
        value = shift = 0
    return run_lengths
