"""Find the images under a directory, and report those that cannot be used."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from darkcl.datasets.labels import find_label_file
from darkcl.errors import FormatError
from darkcl.media.images import IMAGE_SUFFIXES, open_image
from darkcl.media.sources import DEFAULT_OUTPUT_DIRECTORY

# Users convert these and keep the original, which would then be a second copy of the sample.
_CONVERTIBLE_SUFFIXES = frozenset({".heic", ".heif", ".hif", ".gif"})
# Pillow cannot decode these, or decodes only a thumbnail.
_UNSUPPORTED_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}
    | {".dcm", ".exr", ".hdr", ".jxl", ".jxr", ".pfm", ".psd"}
)
_SECONDARY_SUFFIXES = _CONVERTIBLE_SUFFIXES | _UNSUPPORTED_SUFFIXES
_PRIMARY_SUFFIXES = IMAGE_SUFFIXES - _SECONDARY_SUFFIXES
_RUN_FILE_NAMES = {"run.json", "model.cfg"}
_CHART_NAME = re.compile(r"chart(-\d+)?\.png")


@dataclass
class ImageListing:
    """The images of one split.

    `errors` has a message for each image that is missing or cannot be used. `duplicates` are
    images that were left out because the same stem exists in another format.
    """

    paths: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    duplicates: list[Path] = field(default_factory=list)


def has_image_suffix(path: Path) -> bool:
    return not path.name.startswith(".") and path.suffix.lower() in IMAGE_SUFFIXES


def collect_images(root: Path, listing: ImageListing) -> None:
    """Add the images under `root` to `listing`, in sorted order."""

    def report_error(error: OSError) -> None:
        listing.errors.append(f"{error.filename}: {error.strerror}")

    visited: set[Path] = set()
    for parent, subdirectories, file_names in os.walk(root, onerror=report_error, followlinks=True):
        directory = Path(parent).resolve()
        paths = [Path(parent, name) for name in sorted(file_names) if not name.startswith(".")]
        is_run = _RUN_FILE_NAMES.issubset(file_names)
        if is_run:
            paths = [p for p in paths if not _CHART_NAME.fullmatch(p.name) or find_label_file(p)]
        # darkcl's own output may lie inside the data, and its images are not samples.
        is_output = directory.name == DEFAULT_OUTPUT_DIRECTORY.name or (
            is_run and not any(map(find_label_file, filter(has_image_suffix, paths)))
        )
        if directory in visited or (visited and is_output):
            subdirectories.clear()
            continue
        visited.add(directory)
        subdirectories[:] = sorted(n for n in subdirectories if not n.startswith((".", "__MACOSX")))
        _classify_files(paths, listing)


def _classify_files(paths: list[Path], listing: ImageListing) -> None:
    """Add the images among the files of one directory to `listing`."""
    primary_stems = {path.stem for path in paths if path.suffix.lower() in _PRIMARY_SUFFIXES}
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in _PRIMARY_SUFFIXES:
            listing.paths.append(path)
        elif path.stem in primary_stems:
            if suffix in _SECONDARY_SUFFIXES:
                listing.duplicates.append(path)
        elif suffix in _UNSUPPORTED_SUFFIXES:
            listing.errors.append(f"{path}: {suffix} is not supported; convert it to JPEG or PNG")
        elif suffix in _CONVERTIBLE_SUFFIXES or (suffix != ".txt" and _is_labeled_image(path)):
            listing.paths.append(path)


def _is_labeled_image(path: Path) -> bool:
    if not (find_label_file(path) and path.is_file()):
        return False
    try:
        open_image(path).close()
    except FormatError:
        return False
    return True
