"""Read a COCO or CVAT document, by its suffix."""

from pathlib import Path

from darkcl.datasets.annotations import coco, cvat
from darkcl.datasets.annotations.records import Annotations
from darkcl.datasets.annotations.subsets import assign_subsets
from darkcl.datasets.annotations.xml_file import read_root_tag

DOCUMENT_SUFFIXES = (".json", ".xml")


def has_document_suffix(path: Path) -> bool:
    return path.suffix.lower() in DOCUMENT_SUFFIXES


def is_document(path: Path) -> bool:
    """Return whether a file is COCO or CVAT. An export's name counts, so damage is reported."""
    name = path.name.lower()
    if name.endswith(".json"):
        has_export_name = name.startswith("instances_") or name.endswith(".coco.json")
        return has_export_name or coco.has_coco_header(path)
    return name == "annotations.xml" or read_root_tag(path) == cvat.ROOT_TAG


def list_document_splits(path: Path) -> list[str]:
    """Return the splits in one document. Only a CVAT project has a validation split too."""
    is_cvat = path.suffix.lower() == ".xml"
    return list(assign_subsets(cvat.read_subset_names(path))) if is_cvat else ["train"]


def read_document(path: Path, split: str) -> Annotations:
    """Read the subsets of `split`, or the training subsets if there is no such split."""
    annotations = coco.read_coco(path) if path.suffix.lower() == ".json" else cvat.read_cvat(path)
    subsets = assign_subsets({image.subset for image in annotations.images})
    selected = subsets.get(split, subsets["train"])
    annotations.images = [image for image in annotations.images if image.subset in selected]
    return annotations
