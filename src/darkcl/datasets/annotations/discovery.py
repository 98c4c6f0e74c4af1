"""Recognize a directory as a COCO, CVAT or Pascal VOC data set."""

import os
from collections.abc import Sequence
from pathlib import Path

from darkcl.datasets import layout
from darkcl.datasets.annotations import voc_layout
from darkcl.datasets.annotations.documents import (
    DOCUMENT_SUFFIXES,
    is_document,
    list_document_splits,
)
from darkcl.datasets.annotations.image_lookup import DirectoryIndex
from darkcl.datasets.annotations.subsets import assign_subsets
from darkcl.datasets.image_search import ImageListing, collect_images
from darkcl.datasets.labels import find_label_file
from darkcl.errors import FormatError


def find_annotated_splits(directory: Path) -> dict[str, list[Path]]:
    """Return the documents, image sets or image directories of each split.

    The result is empty for any other layout, and if an image has a .txt label file: converted
    data sets often retain their original annotations.
    """
    documents = _find_documents(directory)
    voc_splits = {} if documents else _find_voc_splits(directory)
    if not (documents or voc_splits) or _has_label_files(directory):
        return {}
    return voc_splits or _assign_documents(directory, documents)


def _find_documents(directory: Path) -> list[Path]:
    documents = _list_documents(directory)
    if not documents and (subdirectory := layout.find_subdirectory(directory, "annotations")):
        documents = _list_documents(subdirectory)
    return documents or _find_enclosing_documents(directory)


def _list_documents(directory: Path) -> list[Path]:
    paths = layout.list_files(directory, *DOCUMENT_SUFFIXES)
    # COCO has captions and keypoints beside these.
    instances = [path for path in paths if path.match("instances_*.json")]
    image_stems = {Path(name).stem for name in DirectoryIndex(directory).image_names if paths}
    return instances or [p for p in paths if p.stem not in image_stems and is_document(p)]


def _find_enclosing_documents(directory: Path) -> list[Path]:
    """Return ROOT/annotations/instances_val2017.json for ROOT/val2017 or ROOT/images/val2017."""
    name = Path(os.path.abspath(directory)).name  # noqa: PTH100
    for root in layout.generate_enclosing_directories(directory):
        if (path := root / "annotations" / f"instances_{name}.json").is_file():
            return [path]
    return []


def _assign_documents(directory: Path, documents: Sequence[Path]) -> dict[str, list[Path]]:
    if len(documents) == 1:
        return {split: [documents[0]] for split in list_document_splits(documents[0])}
    paths_by_name = {path.name: path for path in documents}
    splits = assign_subsets(paths_by_name)
    for names in splits.values():
        if len(names) > 1:
            raise FormatError(
                f"{directory} holds {names[0]} and {names[1]}; name one of them, "
                "or set train and valid in a .data file"
            )
    return {split: [paths_by_name[names[0]]] for split, names in splits.items()}


def _find_voc_splits(directory: Path) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for root in _list_voc_roots(directory):
        image_directory = voc_layout.find_image_directory(root)
        if not image_directory:
            continue
        image_sets = voc_layout.find_image_sets(root)
        if not image_sets and layout.find_split(root, "train"):
            return {}
        for split, path in (image_sets or {"train": image_directory}).items():
            splits.setdefault(split, []).append(path)
    return splits if "train" in splits or not splits else {"train": splits["valid"]}


def _list_voc_roots(directory: Path) -> list[Path]:
    """Return the candidates for a directory such as VOC2007. A VOCdevkit may hold several."""
    if directory.resolve().name.lower() in layout.ANNOTATION_DIRECTORY_NAMES:
        return [Path(os.path.normpath(directory / ".."))]
    devkit = layout.find_subdirectory(directory, "vocdevkit") or directory
    years = [d for d in layout.list_subdirectories(devkit) if d.name.upper().startswith("VOC")]
    return [directory] if voc_layout.find_image_directory(directory) else years


def _has_label_files(directory: Path) -> bool:
    listing = ImageListing()
    collect_images(directory, listing)
    return any(map(find_label_file, listing.paths))
