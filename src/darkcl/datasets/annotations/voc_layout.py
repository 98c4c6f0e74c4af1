"""Find the files of a Pascal VOC data set: image sets, XML files and the label map."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from darkcl.datasets import layout
from darkcl.datasets.annotations.image_lookup import DirectoryIndex
from darkcl.datasets.annotations.voc import is_voc_file
from darkcl.errors import FormatError
from darkcl.frontends.darknet.data_file import ListedPath
from darkcl.frontends.darknet.names import MAX_NAMES_BYTES, read_names
from darkcl.utils.text import read_lines, read_text

_PRESENCE_FLAG = re.compile(r"\s+(-1|0|1)$")  # in the image sets of one class
_LABEL_MAP_NAME = re.compile(r"label_?map\.txt|.*label_?map.*\.pbtxt", re.IGNORECASE)
_PBTXT_ITEM = re.compile(r"\bitem\s*:?\s*\{(.*?)\}", re.DOTALL)
_PBTXT_NAME = re.compile(r"""\bname\s*:\s*(["'])(.+?)\1""")
_PBTXT_ID = re.compile(r"\bid\s*:\s*([0-9]{1,9})")
_CVAT_LABEL_FIELDS = re.compile(r":[0-9, ]*:[^:]*:[^:]*$")  # color, parts and actions


def pair_xml_files(image_paths: Iterable[Path]) -> dict[Path, Path]:
    """Return by image the XML file with its stem, beside it or in a parallel directory."""

    @cache
    def index_xml_files(image_directory: Path) -> dict[str, Path]:
        return {
            path.stem: path
            for directory in reversed(list(_generate_xml_directories(image_directory)))
            for path in layout.list_files(directory, ".xml")
        }

    xml_paths = {}
    for image_path in image_paths:
        index = index_xml_files(image_path.parent)
        if xml_path := index.get(image_path.stem) or index.get(image_path.name):
            xml_paths[image_path] = xml_path
    return xml_paths


def list_unpaired_xml_files(
    image_directories: Iterable[Path], paired_paths: Iterable[Path]
) -> list[Path]:
    """Return the other VOC files under `image_directories` and the directories parallel to them."""
    excluded = set(map(os.path.abspath, paired_paths))
    return [
        path
        for image_directory in image_directories
        for directory in _generate_xml_directories(image_directory, includes_shared=False)
        for parent, _, _ in sorted(os.walk(directory))
        for path in layout.list_files(Path(parent), ".xml")
        if os.path.abspath(path) not in excluded and is_voc_file(path)  # noqa: PTH100
    ]


def _generate_xml_directories(directory: Path, *, includes_shared: bool = True) -> Iterator[Path]:
    """Yield, for ROOT/images/a: itself, ROOT/Annotations/a and the shared ROOT/Annotations."""
    yield directory
    directory = Path(os.path.abspath(directory))  # noqa: PTH100
    for ancestor in [directory, *directory.parents]:
        if ancestor.name.lower() in layout.IMAGE_DIRECTORY_NAMES:
            for sibling in layout.list_subdirectories(ancestor.parent):
                if sibling.name.lower() in layout.ANNOTATION_DIRECTORY_NAMES:
                    yield sibling / directory.relative_to(ancestor)
                    if includes_shared and directory.parent == ancestor:
                        yield sibling
            return


def find_image_directory(root: Path) -> Path | None:
    """Return the images of a directory that has them beside a directory of XML files."""
    xml_directory = layout.find_subdirectory(root, *layout.ANNOTATION_DIRECTORY_NAMES)
    if not xml_directory or not any(xml_directory.rglob("*.[xX][mM][lL]")):
        return None
    return layout.find_subdirectory(root, *layout.IMAGE_DIRECTORY_NAMES)


def find_image_sets(root: Path) -> dict[str, Path]:
    """Return the file in ImageSets/Main of each split that has one."""
    image_sets = layout.find_subdirectory(root, "imagesets")
    if not image_sets:
        return {}
    directory = layout.find_subdirectory(image_sets, "main") or image_sets
    paths = {
        path.stem.lower(): path
        for path in layout.list_files(directory, ".txt")
        if read_lines(path)  # conversion scripts write an empty file for an unused split
    }
    names_by_split = dict(layout.SPLIT_NAMES)
    if "trainval" in paths and paths.keys().isdisjoint(names_by_split["train"]):
        names_by_split = {"train": ("trainval",), "valid": ("test",)}
    return {
        split: path
        for split, names in names_by_split.items()
        if (path := next(filter(None, map(paths.get, names)), None))
    }


def read_image_set(path: Path) -> list[ListedPath] | None:
    """Return the images of a list of ids in ImageSets, or None if `path` is another list."""
    parents = Path(os.path.abspath(path)).parents[:2]  # noqa: PTH100
    root = next((p.parent for p in parents if p.name.lower() == "imagesets"), None)
    if not root or not (directory := find_image_directory(root)):
        return None
    indices: dict[str, DirectoryIndex] = {}

    def find_image(image_id: str) -> Path | None:
        parent, name = os.path.split(image_id.replace("\\", "/"))
        if parent not in indices:
            indices[parent] = DirectoryIndex(directory / parent)
        return indices[parent].find_image(name)

    entries = [
        ListedPath(line, number, find_image(line) or find_image(_PRESENCE_FLAG.sub("", line)))
        for number, line in read_lines(path)
    ]
    return entries if any(entry.path for entry in entries) else None


def find_label_map(root: Path, xml_path: Path) -> Path | None:
    """Return the names file or label map in `root`, beside `xml_path` or above `Annotations`."""
    directories = [root, xml_path.parent]
    if xml_path.parent.name.lower() in layout.ANNOTATION_DIRECTORY_NAMES:
        directories.append(xml_path.parent.parent)
    for directory in directories:
        names = sorted(filter(_LABEL_MAP_NAME.fullmatch, DirectoryIndex(directory).names))
        if path := layout.find_names_file([directory]) or (directory / names[0] if names else None):
            return path
    return None


def read_label_map(path: Path) -> list[str]:
    """Return the classes of TensorFlow's .pbtxt, of CVAT's labelmap.txt or of a names file."""
    if path.suffix.lower() == ".pbtxt":
        items = [
            (int(class_id[1]), name[2])
            for item in _PBTXT_ITEM.findall(read_text(path, MAX_NAMES_BYTES))
            if (class_id := _PBTXT_ID.search(item)) and (name := _PBTXT_NAME.search(item))
        ]
        if not items:
            raise FormatError(f"{path}: no `item` has both an id and a name")
        return [name for class_id, name in sorted(items) if class_id]  # 0 is the background
    return [
        _CVAT_LABEL_FIELDS.sub("", line)
        for line in read_names(path)
        if not line.startswith(("# label:", "background:"))
    ]
