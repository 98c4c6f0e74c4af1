"""What a DATA argument names: a descriptor, an annotation file, a list of images or a directory."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from pathlib import Path

from darkcl.datasets import layout
from darkcl.datasets.annotations.discovery import find_annotated_splits
from darkcl.datasets.annotations.documents import has_document_suffix, list_document_splits
from darkcl.datasets.data_yaml import read_data_yaml
from darkcl.datasets.image_search import has_image_suffix
from darkcl.datasets.split_listing import SplitListing, list_split_images
from darkcl.errors import FormatError
from darkcl.frontends.darknet.data_file import find_data_path, read_data_file
from darkcl.frontends.darknet.names import read_names
from darkcl.ir.heads import MAX_CLASSES
from darkcl.utils.text import StrPath
from darkcl.utils.urls import reject_urls

log = logging.getLogger("darkcl")


@dataclass(frozen=True)
class DatasetSource:
    """Where a data set's images are, and what its descriptor declares.

    Attributes:
        find_split_paths: Returns the directories, lists and documents of a split: train, valid,
            test or difficult. It is lazy, because evaluation must work without the training images.
        is_classification: The descriptor declares image classes instead of boxes.
        top: A classifier's k for top-k accuracy, if the descriptor sets it.
        names_path: The file that `names` were read from.
        metadata_paths: The other files that were read.
        working_directory_first: Resolve relative paths in Darknet's order.
        checks_label_names: Compare `names` with any classes.txt among the labels.
        selects_classes: An annotation whose class is not in `names` is left out, not an error.
    """

    path: Path
    names: list[str] | None
    find_split_paths: Callable[[str], list[Path]]
    _: KW_ONLY
    is_classification: bool = False
    top: int | None = None
    names_path: Path | None = None
    metadata_paths: tuple[Path, ...] = ()
    has_keypoints: bool = False
    working_directory_first: bool = False
    checks_label_names: bool = True
    selects_classes: bool = False

    @property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def with_names_file(self, path: StrPath) -> "DatasetSource":
        """Return a copy whose class names are those of `path`, whatever other files say."""
        metadata_paths = (*self.metadata_paths, *filter(None, [self.names_path]))
        return replace(
            self,
            names=read_names(path),
            names_path=Path(path),
            metadata_paths=metadata_paths,
            checks_label_names=False,
            selects_classes=True,
        )

    def list_images(self, split: str) -> SplitListing | None:
        """Return the images of `split`, or None if the data set has no such split."""
        if not (paths := self.find_split_paths(split)):
            return None
        return list_split_images(
            paths, split, self.root, working_directory_first=self.working_directory_first
        )


def open_dataset_source(
    data: StrPath | DatasetSource, *, darknet_order: bool = False
) -> DatasetSource:
    """Read the description of a data set.

    With `darknet_order`, relative paths start at the working directory first, and a classes.txt
    among the labels is not compared with the declared names.
    """
    if isinstance(data, DatasetSource):
        return data
    reject_urls(data)
    path = Path(data)
    if path.is_dir():
        source = _open_directory(path, darknet_order)
    elif has_document_suffix(path):
        splits = list_document_splits(path)
        source = DatasetSource(path, None, lambda split: [path] if split in splits else [])
    elif path.suffix.lower() in layout.LIST_SUFFIXES:
        source = DatasetSource(path, None, lambda split: [path] if split == "train" else [])
        source = _add_directory_names(source, [path.parent])
    else:
        source = _open_descriptor(path, darknet_order)
    return replace(
        source,
        find_split_paths=cache(source.find_split_paths),
        working_directory_first=darknet_order,
        checks_label_names=not darknet_order,
    )


def _open_descriptor(path: Path, darknet_order: bool) -> DatasetSource:
    is_yaml = path.suffix.lower() in layout.YAML_SUFFIXES
    return (_open_yaml if is_yaml else _open_data_file)(path, darknet_order)


def _select_key(split: str, keys: Collection[str]) -> str:
    """Return the first of the spellings of `split` that is among `keys`."""
    return next((key for key in layout.SPLIT_NAMES.get(split, ()) if key in keys), split)


def _open_yaml(path: Path, darknet_order: bool) -> DatasetSource:
    file = read_data_yaml(path)
    keys = [key for key, value in file.keys.items() if value]

    def find_split_paths(split: str) -> list[Path]:
        return file.find_paths(_select_key(split, keys), working_directory_first=darknet_order)

    return DatasetSource(
        path,
        file.names,
        find_split_paths,
        names_path=path if "names" in keys else None,
        has_keypoints="kpt_shape" in keys,
    )


def _open_data_file(path: Path, darknet_order: bool) -> DatasetSource:
    section = read_data_file(path)
    find_path = partial(find_data_path, section, working_directory_first=darknet_order)
    class_count = section.get_integer("classes", 1, minimum=1) if "classes" in section else None
    if class_count and class_count > MAX_CLASSES:
        raise section.make_error(
            f"classes={class_count} is over the limit of {MAX_CLASSES}", "classes"
        )
    names_file = find_path("labels") or find_path("names")
    names = read_names(names_file) if names_file else None
    if names and class_count and len(names) < class_count:
        message = f"classes={class_count}, but {names_file} has {len(names)} names"
        raise section.make_error(
            f"{message}. Add the missing ones, or set classes={len(names)}", "classes"
        )
    if names and class_count and len(names) > class_count:
        section.warn_once(
            f"the first {class_count} of {names_file}'s {len(names)} names are used", "classes"
        )
    if class_count:
        names = names[:class_count] if names else [str(index) for index in range(class_count)]

    def find_split_paths(split: str) -> list[Path]:
        # CVAT names each key after its subset, such as `Validation`. Darknet reads only `valid`.
        split_path = find_path(split if darknet_order else _select_key(split, section.entries))
        return [split_path] if split_path else []

    top = section.get_integer("top", 1, minimum=1) if "top" in section else None
    return DatasetSource(
        path,
        names,
        find_split_paths,
        is_classification="labels" in section,
        top=top,
        names_path=names_file,
    )


def _open_directory(directory: Path, darknet_order: bool) -> DatasetSource:
    descriptors = layout.find_descriptors(directory)
    if len(descriptors) > 1:
        raise FormatError(
            f"{directory} holds {descriptors[0].name} and {descriptors[1].name}; name one of them"
        )
    if descriptors:
        log.info("The data set is described by %s.", descriptors[0])
        return _open_descriptor(descriptors[0], darknet_order)
    if annotated_splits := find_annotated_splits(directory):
        return DatasetSource(directory, None, lambda split: annotated_splits.get(split, []))
    splits = {s: path for s in layout.SPLIT_NAMES if (path := layout.find_split(directory, s))}
    if set(splits) == {"valid"} and any(map(has_image_suffix, directory.iterdir())):
        splits.clear()
    for split, path in splits.items():
        log.info("The %s images are those of %s.", split, path)
    splits = splits or {"train": directory}
    source = DatasetSource(
        directory, None, lambda split: [splits[split]] if split in splits else []
    )
    return _add_directory_names(source, [directory, directory / "labels", directory / "images"])


def _add_directory_names(source: DatasetSource, directories: Sequence[Path]) -> DatasetSource:
    """Take the class names from `directories`, else from the data set that encloses `source`."""
    names_path = layout.find_names_file(directories)
    if not names_path:
        enclosing_directories = list(layout.generate_enclosing_directories(source.root))
        if outer := _open_named_descriptor([source.root, *enclosing_directories]):
            log.info("The class names are those of %s.", outer.names_path)
            return replace(
                outer,
                path=source.path,
                find_split_paths=source.find_split_paths,
                metadata_paths=(outer.path,),
            )
        names_path = layout.find_names_file(enclosing_directories)
    if not names_path:
        return source
    log.info("The class names are those of %s.", names_path)
    return replace(source, names=read_names(names_path), names_path=names_path)


def _open_named_descriptor(directories: Sequence[Path]) -> DatasetSource | None:
    """Open the first descriptor that has class names and is the only one in its directory."""
    for descriptors in map(layout.find_descriptors, directories):
        if len(descriptors) == 1:
            with suppress(FormatError):  # it may be the YAML file of an unrelated program
                if (source := _open_descriptor(descriptors[0], darknet_order=False)).names_path:
                    return source
    return None
