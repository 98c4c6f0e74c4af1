"""Collect a data set's errors and warnings, and check that its images can be read."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from darkcl.datasets.samples import Samples
from darkcl.errors import FormatError
from darkcl.media.images import convert_pillow_image, open_image
from darkcl.utils.concurrency import map_in_threads

log = logging.getLogger("darkcl")

_MAX_LISTED_ERRORS = 10
_UPRIGHT_ORIENTATION = 1
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF values that swap the width and the height


@dataclass
class ValidationReport:
    """Each list entry names a file, and its line or entry. Only `errors` stop a command.

    `label_locations` counts the label files by `LabelFile.location`.
    """

    errors: list[str] = field(default_factory=list)
    skipped_images: list[str] = field(default_factory=list)
    unlabeled_images: list[str] = field(default_factory=list)
    clipped_boxes: list[str] = field(default_factory=list)
    dropped_boxes: list[str] = field(default_factory=list)
    skipped_shapes: list[str] = field(default_factory=list)
    ignored_boxes: list[str] = field(default_factory=list)
    resized_images: list[str] = field(default_factory=list)
    rotated_images: list[str] = field(default_factory=list)
    wrong_sizes: list[str] = field(default_factory=list)
    label_locations: Counter[str] = field(default_factory=Counter)

    def list_warnings(self) -> list[tuple[str, list[str]]]:
        """Return (description, occurrences) for each type of correction that was applied."""
        warnings = [
            ("images without a label file, used as background", self.unlabeled_images),
            ("boxes that extend beyond their image, clipped", self.clipped_boxes),
            ("boxes with no area inside their image, dropped", self.dropped_boxes),
            ("points, lines, cuboids and skeletons, skipped", self.skipped_shapes),
            ("crowd regions and difficult objects, not trained on or scored", self.ignored_boxes),
            ("images of another size than recorded, boxes scaled", self.resized_images),
            ("images labeled without their EXIF rotation, boxes rotated", self.rotated_images),
            ("images with a wrong recorded size, the file's size used", self.wrong_sizes),
        ]
        return [(description, occurrences) for description, occurrences in warnings if occurrences]

    def log_and_raise(self) -> None:
        """Log the warnings, and raise FormatError if there are errors."""
        for location, file_count in self.label_locations.items():
            log.info("%d label files were found %s.", file_count, location)
        for description, occurrences in self.list_warnings():
            log.warning("%d %s (first: %s)", len(occurrences), description, occurrences[0])
        for message in self.skipped_images:
            log.warning("%s; skipped", message)
        if errors := list(dict.fromkeys(self.errors)):
            lines = errors[:_MAX_LISTED_ERRORS]
            if omitted_count := len(errors) - len(lines):
                lines.append(f"... and {omitted_count} more; `darkcl check` lists them all")
            raise FormatError("\n".join(lines))


class ImageHeader(NamedTuple):
    """`size` is the width and height after the EXIF `orientation` is applied."""

    path: Path
    size: tuple[int, int]
    orientation: int

    @property
    def is_transposed(self) -> bool:
        return self.orientation in _TRANSPOSING_ORIENTATIONS


def read_image_header(path: Path, report: ValidationReport) -> ImageHeader | None:
    """Return the header, or None after adding the image to the report's skipped ones."""
    try:
        with open_image(path) as image:
            header = ImageHeader(path, image.size, _read_orientation(image))
    except FormatError as error:
        report.skipped_images.append(str(error))
        return None
    return header._replace(size=header.size[::-1]) if header.is_transposed else header


def read_image_sizes(samples: Samples, report: ValidationReport) -> Samples:
    """Return the samples whose headers can be read, with their sizes after EXIF orientation."""
    sizes = np.zeros((len(samples), 2), np.int64)
    for index, path in enumerate(samples.paths):
        if header := read_image_header(path, report):
            sizes[index] = header.size
    return replace(samples, sizes=sizes).select_images(np.flatnonzero(sizes.all(axis=1)))


def check_decoding(paths: Sequence[Path]) -> Iterator[str | None]:
    """Decode every image in threads, and yield each one's error message, or None."""
    return map_in_threads(_find_decoding_error, paths)


def _find_decoding_error(path: Path) -> str | None:
    try:
        with open_image(path) as image:
            image.draft("RGB", (1, 1))
            convert_pillow_image(image)
    except FormatError as error:
        return str(error)
    return None


def _read_orientation(image: Image.Image) -> int:
    # A PNG's getexif decodes every pixel, and a TIFF's size is already oriented.
    if "exif" not in image.info:
        return _UPRIGHT_ORIENTATION
    try:
        return int(image.getexif()[ExifTags.Base.Orientation])
    except Exception:  # the decoder ignores damaged metadata too
        return _UPRIGHT_ORIENTATION
