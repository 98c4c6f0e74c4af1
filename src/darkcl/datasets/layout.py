"""The conventional file and directory names of a data set."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

SPLIT_NAMES = {"train": ("train", "training"), "valid": ("valid", "val", "validation", "test")}
LIST_SUFFIXES = (".txt", ".list")
YAML_SUFFIXES = (".yaml", ".yml")
IMAGE_DIRECTORY_NAMES = ("jpegimages", "images", "image", "imgs", "img", "frames", "data")
ANNOTATION_DIRECTORY_NAMES = ("annotations", "annotation", "xmls", "xml", "json", "labels")

_NAMES_FILES = ("classes.txt", "_darknet.labels", "labels.txt", "labels.list", "_classes.txt")
# A descriptor, names file, image list or split directory.
_LAYOUT_ENTRY = re.compile(
    r"[^.].*\.(data|ya?ml|names|labels|list)|images|(train|val|test|_?classes|labels)[a-z]*(\.txt)?",
    re.IGNORECASE,
)
# A directory below the root of a data set.
_INNER_DIRECTORY = re.compile(
    r"images|labels|(train|training|val|valid|validation|test)\d*|obj_\w+_data", re.IGNORECASE
)


def list_layout_entries(directory: Path) -> dict[str, Path]:
    """Return the entries of `directory` that may describe a data set, by lower-case name."""
    try:
        names = sorted(filter(_LAYOUT_ENTRY.fullmatch, os.listdir(directory)))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    return {name.lower(): directory / name for name in names}


def list_subdirectories(directory: Path) -> list[Path]:
    return [directory / entry.name for entry in _scan_directory(directory) if entry.is_dir()]


def list_files(directory: Path, *suffixes: str) -> list[Path]:
    """Return the files that end with one of the lower-case `suffixes`, in any case."""
    return [
        directory / entry.name
        for entry in _scan_directory(directory)
        if entry.name.lower().endswith(suffixes) and entry.is_file()
    ]


def find_subdirectory(directory: Path, *names: str) -> Path | None:
    """Return the subdirectory with the first of the lower-case `names`, in any case."""
    subdirectories = {path.name.lower(): path for path in list_subdirectories(directory)}
    return next(filter(None, map(subdirectories.get, names)), None)


def _scan_directory(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries that are not hidden, sorted by name."""
    try:
        with os.scandir(directory) as entries:
            visible_entries = [e for e in entries if not e.name.startswith((".", "__MACOSX"))]
    except OSError:
        return []
    return sorted(visible_entries, key=lambda entry: entry.name)


def find_descriptors(directory: Path) -> list[Path]:
    """Return the .data files of `directory`, else its YAML files. The stem `data` is preferred."""
    entries = list_layout_entries(directory)
    for suffixes in ((".data",), YAML_SUFFIXES):
        if paths := [p for name, p in entries.items() if name.endswith(suffixes) and p.is_file()]:
            return [path for path in paths if path.stem.lower() == "data"] or paths
    return []


def find_split(directory: Path, split: str) -> Path | None:
    """Return the list or the subdirectory that holds `split`."""
    entries = list_layout_entries(directory)
    image_entries = list_layout_entries(entries["images"]) if "images" in entries else {}
    for name in SPLIT_NAMES[split]:
        lists = [entries.get(name + suffix) for suffix in LIST_SUFFIXES]
        if path := next(filter(None, [*lists, entries.get(name), image_entries.get(name)]), None):
            return path
    return None


def find_names_file(directories: Iterable[Path]) -> Path | None:
    """Return the class names file of the first of `directories` that has one."""
    for directory in directories:
        entries = list_layout_entries(directory)
        for name in [*(name for name in entries if name.endswith(".names")), *_NAMES_FILES]:
            if name in entries:
                return entries[name]
    return None


def generate_enclosing_directories(directory: Path) -> Iterator[Path]:
    """Yield the parents of a directory such as ROOT/images/val, up to and including ROOT."""
    directory = Path(os.path.abspath(directory))  # noqa: PTH100
    while _INNER_DIRECTORY.fullmatch(directory.name):
        directory = directory.parent
        yield directory
