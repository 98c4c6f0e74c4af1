"""Find and parse label files, which have a box `class cx cy w h` or a polygon on each line."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from darkcl.errors import FormatError
from darkcl.ir.heads import MAX_CLASSES
from darkcl.utils.text import StrPath, quote_text, read_lines

MAX_LABEL_BYTES = 16 << 20

# These three are fractions of the image's side.
_ROUNDING_TOLERANCE = 1e-4  # labels have few decimals, so a box at an edge exceeds it by this much
_MAX_OVERSHOOT = 0.5
MIN_BOX_SIDE = 1e-7

_BOX_COLUMN_COUNT = 5
_IMAGE_DIRECTORY = re.compile(r"(?<=[/\\])(?:images|JPEGImages|raw)(?=[/\\])", re.IGNORECASE)
_COCO_OR_VOC_DIRECTORY = re.compile(r"[/\\](?:images[/\\](?:train|val)201[47]|JPEGImages)[/\\]")

LabelRow: TypeAlias = tuple[float, float, float, float, float]  # class id, cx, cy, w, h


class LabelFile(NamedTuple):
    """`location` says where the file is relative to its image, for messages."""

    path: str
    location: str


@dataclass
class ParsedLabels:
    """A file's usable boxes, the line numbers of corrected boxes, and a message for each error."""

    rows: list[LabelRow] = field(default_factory=list)
    clipped_lines: list[int] = field(default_factory=list)
    dropped_lines: list[int] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def find_label_file(image_path: StrPath) -> LabelFile | None:
    for stem, location in _generate_label_stems(image_path):
        for suffix in (".txt", ".TXT"):
            if os.path.isfile(stem + suffix):  # noqa: PTH113
                return LabelFile(stem + suffix, location)
    return None


def get_default_label_path(image_path: StrPath) -> str:
    """Return the path at which Darknet saves an image's labels."""
    stem, _ = next(_generate_label_stems(image_path))
    return stem + ".txt"


def read_labels(
    path: StrPath, class_count: int = MAX_CLASSES, *, has_keypoints: bool = False
) -> ParsedLabels:
    """Read a label file. Boxes are clipped to the image, and dropped if no area remains.

    A polygon gives its bounding box. If `has_keypoints`, the columns after the box are ignored.
    """
    labels = ParsedLabels()
    try:
        lines = read_lines(path, MAX_LABEL_BYTES)
    except FormatError as error:
        return ParsedLabels(errors=[str(error)])
    for line_number, line in lines:
        if line.startswith("#"):
            continue
        try:
            class_id, x, y, width, height = _parse_row(line, class_count, has_keypoints)
        except FormatError as error:
            labels.errors.append(f"{path}:{line_number}: {error}")
            continue
        left, right = max(x - width / 2, 0.0), min(x + width / 2, 1.0)
        top, bottom = max(y - height / 2, 0.0), min(y + height / 2, 1.0)
        if right - left < MIN_BOX_SIDE or bottom - top < MIN_BOX_SIDE:
            labels.dropped_lines.append(line_number)
            continue
        if max(width - (right - left), height - (bottom - top)) > _ROUNDING_TOLERANCE:
            labels.clipped_lines.append(line_number)
        center = (left + right) / 2, (top + bottom) / 2
        labels.rows.append((class_id, *center, right - left, bottom - top))
    return labels


def _generate_label_stems(image_path: StrPath) -> Iterator[tuple[str, str]]:
    """Yield (path without suffix, location) for each possible label file, best first.

    That is beside the image, except in Darknet's COCO and VOC layouts.
    """
    stem = os.path.splitext(os.path.abspath(image_path))[0]  # noqa: PTH100, PTH122
    adjacent = [(stem, "beside the images")]
    parallel = [
        (stem[: match.start()] + name + stem[match.end() :], "in a parallel labels directory")
        for match in reversed(list(_IMAGE_DIRECTORY.finditer(stem)))
        for name in ("labels", "Labels")
    ]
    yield from (parallel + adjacent if _COCO_OR_VOC_DIRECTORY.search(stem) else adjacent + parallel)


def _parse_row(line: str, class_count: int, has_keypoints: bool) -> LabelRow:
    if "," in line or ";" in line:
        raise FormatError(
            f"{quote_text(line)} has {'commas' if ',' in line else 'semicolons'}; "
            "separate the values with spaces and write decimals with a point"
        )
    fields = line.split()[: _BOX_COLUMN_COUNT if has_keypoints else None]
    if len(fields) < _BOX_COLUMN_COUNT or len(fields) % 2 == 0:
        extra = " (a confidence cannot be used)" if len(fields) > _BOX_COLUMN_COUNT else ""
        raise FormatError(
            f"{len(fields)} columns{extra}; a label is `class cx cy w h`, "
            "or a polygon `class x1 y1 x2 y2 x3 y3 ...`"
        )
    is_polygon = len(fields) > _BOX_COLUMN_COUNT
    try:
        class_id, *values = map(float, fields)
    except ValueError:
        expected = "a polygon of numbers" if is_polygon else "five numbers, `class cx cy w h`"
        raise FormatError(f"{quote_text(line)} is not {expected}") from None
    if not math.isfinite(class_id + sum(values)):
        raise FormatError(f"{quote_text(line)} has a value that is not finite")
    if not class_id.is_integer() or not 0 <= class_id < class_count:
        raise FormatError(f"class {fields[0][:20]} is not one of 0 to {class_count - 1}")
    if max(values) > 1 + _MAX_OVERSHOOT:
        hint = ". If it has keypoints, set kpt_shape in a data.yaml" if is_polygon else ""
        raise FormatError(
            f"{quote_text(line)} looks like pixel coordinates; divide them by the image size{hint}"
        )
    x, y, width, height = _compute_bounding_box(values) if is_polygon else values
    if min(width, height) < 0 or min(x, y) < -_MAX_OVERSHOOT:
        raise FormatError(f"{quote_text(line)} has a negative size or center; a box is `cx cy w h`")
    return class_id, x, y, width, height


def _compute_bounding_box(coordinates: list[float]) -> list[float]:
    """Return cx, cy, w, h of the polygon x1, y1, x2, y2, ..."""
    left, right = min(coordinates[::2]), max(coordinates[::2])
    top, bottom = min(coordinates[1::2]), max(coordinates[1::2])
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
