"""List the images of a split from its directories, lists and annotation documents."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darkcl.datasets.annotations.discovery import find_annotated_splits
from darkcl.datasets.annotations.documents import has_document_suffix, read_document
from darkcl.datasets.annotations.records import Annotations
from darkcl.datasets.annotations.voc_layout import read_image_set
from darkcl.datasets.image_search import ImageListing, collect_images
from darkcl.errors import FormatError
from darkcl.frontends.darknet.data_file import read_path_list
from darkcl.utils.text import quote_text


@dataclass
class SplitListing(ImageListing):
    """The images of one split, and their origin.

    Attributes:
        annotations: The content of the split's COCO or CVAT documents, if it has any.
        directories: The directories that were searched for images.
        files: The lists and documents that were read.
    """

    annotations: Annotations | None = None
    directories: list[Path] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)


def list_split_images(
    paths: Sequence[Path], split: str, root: Path, *, working_directory_first: bool
) -> SplitListing:
    """Return the images of `paths`. Relative entries of a list may start at `root`."""
    paths = [expanded for path in paths for expanded in _expand_directory(path, split)]
    documents = [path for path in paths if has_document_suffix(path) and not path.is_dir()]
    if documents and len(documents) != len(paths):
        raise FormatError(
            f"the {split} split combines {documents[0]} with a directory or a list of images; "
            "use only annotation files, or none"
        )
    listing = SplitListing()
    for path in paths:
        (listing.directories if path.is_dir() else listing.files).append(path)
        if documents:
            _add_document(read_document(path, split), listing)
        elif path.is_dir():
            collect_images(path, listing)
        else:
            for name, line, image_path in read_image_set(path) or read_path_list(
                path, root, working_directory_first=working_directory_first
            ):
                if image_path:
                    listing.paths.append(image_path)
                else:
                    listing.errors.append(f"{path}:{line}: cannot find {quote_text(name)}")
    if not listing.paths:
        errors = listing.errors or (listing.annotations.errors if listing.annotations else [])
        raise FormatError(
            f"{errors[0]}, and {paths[0]} has no other usable image"
            if errors
            else f"{paths[0]} contains no images"
        )
    return listing


def _expand_directory(path: Path, split: str) -> list[Path]:
    """Replace a directory that is itself a COCO, CVAT or VOC data set with its part for `split`."""
    splits = find_annotated_splits(path) if path.is_dir() else {}
    return splits.get(split) or splits.get("train") or [path]


def _add_document(annotations: Annotations, listing: SplitListing) -> None:
    listing.annotations = listing.annotations or Annotations()
    listing.annotations.add_annotations(annotations)
    for image in annotations.images:
        if image.path:
            listing.paths.append(image.path)
        else:
            listing.errors.append(f"{image.location}: cannot find {quote_text(image.name)}")
