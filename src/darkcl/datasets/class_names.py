"""Determine a data set's classes, and the meaning of the class ids in each label directory."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darkcl.datasets import layout
from darkcl.datasets.sources import DatasetSource
from darkcl.errors import FormatError
from darkcl.frontends.darknet.names import read_names
from darkcl.ir.heads import MAX_CLASSES
from darkcl.utils.files import fold_name

log = logging.getLogger("darkcl")

UNMATCHED = -1

# Darknet's COCO names, against those of COCO itself.
_SYNONYMS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}
_WORD_SEPARATOR = re.compile(r"[\s_]|(?<=[a-z])-(?=[a-z])")  # any other hyphen may be a sign


@dataclass(frozen=True)
class ClassMap:
    """`ids_by_directory` maps the ids in a label directory's files to indices into `names`."""

    names: Sequence[str] | None
    ids_by_directory: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def get_class_ids(self, label_path: str) -> Sequence[int]:
        identity = range(len(self.names) if self.names else MAX_CLASSES)
        return self.ids_by_directory.get(os.path.dirname(label_path), identity)  # noqa: PTH120


def has_real_names(names: Sequence[str]) -> bool:
    """Return False if every class is named by its id."""
    return any(name != str(index) for index, name in enumerate(names))


def match_names(names: Sequence[str], reference: Sequence[str]) -> list[int]:
    """Return the index in `reference` of each name, or UNMATCHED.

    An exact match has priority. Otherwise case and word separators are ignored.
    """
    exact = {name: index for index, name in enumerate(reference)}
    normalized = {normalize_name(name): index for index, name in enumerate(reference)}
    return [
        index  # a repeated name keeps its own id
        if index < len(reference) and reference[index] == name
        else exact.get(name, normalized.get(normalize_name(name), UNMATCHED))
        for index, name in enumerate(names)
    ]


def normalize_name(name: str) -> str:
    name = _WORD_SEPARATOR.sub("", fold_name(name))
    return _SYNONYMS.get(name, name)


def find_label_names_files(
    source: DatasetSource, samples: Iterable[tuple[Path, str]]
) -> dict[str, Path | None]:
    """Return the nearest names file of each label directory in the (image, label path) pairs.

    LabelImg writes a classes.txt into every directory that it saves labels in.
    """
    root = Path(os.path.abspath(source.root))  # noqa: PTH100
    images = {os.path.dirname(label_path): image for image, label_path in samples}  # noqa: PTH120
    names_files = {}
    for label_directory, image in images.items():
        directories = [Path(label_directory), Path(os.path.abspath(image)).parent]  # noqa: PTH100
        parents = [p for directory in directories for p in directory.parents if root in p.parents]
        names_files[label_directory] = layout.find_names_file([*directories, *parents])
    return names_files


def find_split_names_file(source: DatasetSource) -> Path | None:
    """Return the names file of any split, for labels that have none."""
    root = source.root
    return layout.find_names_file(
        directory
        for split_names in layout.SPLIT_NAMES.values()
        for name in split_names
        for directory in (
            *(root / name, root / name / "labels", root / name / "images"),
            *(root / "labels" / name, root / "images" / name),
        )
    )


def build_class_map(source: DatasetSource, samples: Iterable[tuple[Path, str]]) -> ClassMap:
    """Combine the names that `source` declares with those beside the (image, label path) pairs."""
    if source.names and not source.checks_label_names:
        return ClassMap(source.names)
    names_files = find_label_names_files(source, samples)
    distinct_files = list(dict.fromkeys(filter(None, names_files.values())))
    if source.names_path:
        for path in distinct_files:
            _check_declared_names(source, path)
        return ClassMap(source.names)
    distinct_files = distinct_files or list(filter(None, [find_split_names_file(source)]))
    class_map = _merge_names_files(distinct_files, names_files)
    if not class_map.names or (source.names and len(source.names) != len(class_map.names)):
        return ClassMap(source.names)
    log.info("The class names are those of %s.", " and ".join(map(str, distinct_files[:5])))
    return class_map


def _merge_names_files(paths: Sequence[Path], names_files: Mapping[str, Path | None]) -> ClassMap:
    """Return the union of the names in `paths`. `names_files` gives each directory's file."""
    names: list[str] = []
    ids_by_file: dict[Path, list[int]] = {}
    for path in paths:
        file_names = read_names(path)
        class_ids = ids_by_file[path] = match_names(file_names, names)
        for index, name in enumerate(file_names):
            if class_ids[index] == UNMATCHED:
                class_ids[index] = len(names)
                names.append(name)
    reordered = [path for path, ids in ids_by_file.items() if ids != list(range(len(ids)))]
    if not reordered:
        return ClassMap(names)
    conflict = f"{paths[0]} and {reordered[0]} list different classes or another order"
    ids_by_directory = {}
    for directory, names_file in names_files.items():
        if names_file is None:
            raise FormatError(f"{conflict}, and {directory} has no classes.txt; add the right one")
        ids_by_directory[directory] = ids_by_file[names_file]
    log.warning("%s, so their classes are merged by name.", conflict)
    return ClassMap(names, ids_by_directory)


def _check_declared_names(source: DatasetSource, path: Path) -> None:
    """Raise FormatError if the names file `path` has the classes of `source` in another order."""
    try:
        names = read_names(path)
    except FormatError:
        return  # the declared names do not depend on this file
    class_ids = match_names(names, source.names or ())
    for index, class_id in enumerate(class_ids):
        if class_id in (index, UNMATCHED):
            continue
        conflict = (
            f"{names[index]!r} is class {class_id} in {source.names_path}, but {index} in {path}"
        )
        if UNMATCHED not in class_ids:
            raise FormatError(
                f"{conflict}. Correct or remove the file that does not fit the labels"
            )
        # Other classes suggest a file that was left over when the labels were renumbered.
        log.warning("%s, which also has other classes and is ignored.", conflict)
        return
