"""The format-independent content of annotation files."""

import math
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from darkcl.datasets.annotations.shapes import Bounds
from darkcl.errors import FormatError
from darkcl.utils.text import quote_text


class BoxKind(IntEnum):
    OBJECT = 0
    DIFFICULT = 1  # VOC: an object that need not be detected
    CROWD = 2  # COCO: a region in which detections are not scored


class AnnotatedBox(NamedTuple):
    """`location` names the file and the entry, for messages."""

    class_name: str
    bounds: Bounds
    location: str
    kind: BoxKind = BoxKind.OBJECT


@dataclass(slots=True)
class AnnotatedImage:
    """One image entry.

    Attributes:
        name: The image's path as the annotation file writes it.
        location: The file and the entry, for messages.
        recorded_size: The width and height that the entry states, if both are positive.
        path: The image file, once it is found.
        subset: The name of the image's subset in a CVAT project.
        is_upright: The boxes are known to follow the EXIF orientation, whatever `recorded_size`.
    """

    name: str
    location: str
    recorded_size: tuple[float, float] | None
    boxes: list[AnnotatedBox] = field(default_factory=list)
    path: Path | None = None
    subset: str = ""
    is_upright: bool = False


@dataclass
class Annotations:
    """The content of one or more annotation files.

    Attributes:
        paths: The files that were read.
        declared_names: The class names that the files declare, in their order.
        errors: A message for each invalid entry.
        skipped_shapes: The location of each shape that has no area, such as a polyline.
        is_voc: The files are Pascal VOC, which declares no classes.
    """

    paths: list[Path] = field(default_factory=list)
    declared_names: list[str] = field(default_factory=list)
    images: list[AnnotatedImage] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    skipped_shapes: list[str] = field(default_factory=list)
    is_voc: bool = False

    def add_annotations(self, other: "Annotations") -> None:
        self.paths += other.paths
        self.declared_names += other.declared_names
        self.images += other.images
        self.errors += other.errors
        self.skipped_shapes += other.skipped_shapes

    @contextmanager
    def collect_error(self, location: str) -> Iterator[None]:
        """Add a FormatError of the block to `errors`, so that the other entries are checked too."""
        try:
            yield
        except FormatError as error:
            self.errors.append(f"{location}: {error}")

    def iterate_boxes(self) -> Iterator[AnnotatedBox]:
        return (box for image in self.images for box in image.boxes)


def parse_number(value: Any, key: str) -> float:
    """Return the field `key`, which is a number or its text, as a finite float."""
    if value is None:
        raise FormatError(f"{key} is missing")
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise FormatError(f"{key} must be a finite number, got {quote_text(str(value))}")
    return number


def parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Return a recorded image size, or None if it is absent or zero."""
    size = parse_number(width or 0, "width"), parse_number(height or 0, "height")
    return size if min(size) > 0 else None


def parse_flag(value: Any, key: str) -> bool:
    text = str(value or 0).strip().lower()
    if text in ("true", "yes"):
        return True
    return text not in ("false", "no", "unspecified") and parse_number(text, key) != 0


def parse_class_name(value: Any, key: str) -> str:
    """Return a class name on one line, as a names file stores it."""
    name = "" if value is None else " ".join(unicodedata.normalize("NFC", str(value)).split())
    if not name:
        raise FormatError(f"{key} is missing or empty")
    if not name.isprintable() and {"Cc", "Cs"}.intersection(map(unicodedata.category, name)):
        raise FormatError(f"{key} has a control character or invalid Unicode: {quote_text(name)}")
    return name
