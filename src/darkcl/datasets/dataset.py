"""Load a data set for training or evaluation."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from darkcl.datasets.annotated_splits import load_annotated_splits, read_split_annotations
from darkcl.datasets.annotations.records import Annotations
from darkcl.datasets.annotations.voc import is_voc_file
from darkcl.datasets.annotations.voc_layout import pair_xml_files
from darkcl.datasets.class_names import build_class_map, find_split_names_file, has_real_names
from darkcl.datasets.image_search import ImageListing
from darkcl.datasets.input_files import iterate_input_files
from darkcl.datasets.labeling import load_box_samples, load_class_samples
from darkcl.datasets.labels import find_label_file
from darkcl.datasets.samples import Samples
from darkcl.datasets.sources import DatasetSource, open_dataset_source
from darkcl.datasets.validation import ValidationReport, read_image_sizes
from darkcl.errors import FormatError
from darkcl.frontends.darknet.names import read_names
from darkcl.ir.heads import MAX_CLASSES
from darkcl.utils.text import StrPath

log = logging.getLogger("darkcl")


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The class names and labeled images of a data set.

    Attributes:
        has_names: False if the classes are only numbered.
        is_detection: The labels are boxes instead of image classes.
        has_named_labels: The labels refer to classes by name, so class ids have no meaning
            outside this object.
        splits: Those of the requested splits that exist, by name.
        validation: The errors and warnings from loading.
    """

    names: tuple[str, ...]
    has_names: bool
    is_detection: bool
    has_named_labels: bool
    splits: dict[str, Samples]
    validation: ValidationReport
    source: DatasetSource

    def iterate_files(self) -> Iterator[Path]:
        """Yield the descriptor, lists, names files, images and label files of every split."""
        return iterate_input_files(self.source)


def load_dataset(
    data: StrPath | DatasetSource,
    splits: Sequence[str] = ("train", "valid"),
    *,
    is_detection: bool | None = None,
    default_names: Sequence[str] | None = None,
    read_model_names: Callable[[], Sequence[str]] = tuple,
    read_sizes: bool = True,
) -> Dataset:
    """Read the labels of `splits`. Errors in them are collected in the result, not raised.

    Args:
        is_detection: Whether to read boxes or image classes; by default the files decide.
        default_names: The class names if the data set has none.
        read_model_names: Returns the model's classes, whose order annotations follow.
        read_sizes: Read each image's header, for its size. Annotations always need it.
    """
    source = open_dataset_source(data)
    listings = {split: listing for split in splits if (listing := source.list_images(split))}
    if not listings:
        raise FormatError(f"{source.path} names no {' or '.join(splits)} images")
    paths = [path for listing in listings.values() for path in listing.paths]
    if is_detection is None:
        is_detection = not source.is_classification and (
            any(listing.annotations for listing in listings.values()) or _has_boxes(paths)
        )
    report = ValidationReport()
    names: Sequence[str] | None
    for split, listing in listings.items():
        _log_listing(split, listing)
        report.skipped_images += listing.errors
    annotations_by_split = {
        split: annotations
        for split, listing in listings.items()
        if is_detection and (annotations := read_split_annotations(listing, report))
    }
    if annotations_by_split:
        names, samples_by_split = _load_named_boxes(
            source, listings, annotations_by_split, read_model_names(), report
        )
    elif is_detection:
        names, samples_by_split = _load_boxes(source, listings, default_names, report)
    else:
        names = _find_classifier_names(source, paths, default_names)
        samples_by_split = {
            split: load_class_samples(listing.paths, names, report)
            for split, listing in listings.items()
        }
    if names and len(names) > MAX_CLASSES:
        raise FormatError(f"{source.path} has {len(names)} classes; the limit is {MAX_CLASSES}")
    if read_sizes:
        for split, samples in samples_by_split.items():
            if split not in annotations_by_split:
                samples_by_split[split] = read_image_sizes(samples, report)
    if not names:
        max_class_id = max(s.class_ids.max(initial=0) for s in samples_by_split.values())
        names = make_numbered_names(int(max_class_id) + 1)
    return Dataset(
        names=tuple(names),
        has_names=has_real_names(names),
        is_detection=is_detection,
        has_named_labels=bool(annotations_by_split),
        splits=samples_by_split,
        validation=report,
        source=source,
    )


def make_numbered_names(class_count: int) -> list[str]:
    return [str(class_id) for class_id in range(class_count)]


def _has_boxes(paths: Sequence[Path]) -> bool:
    """Return False if the images are sorted into class directories and have no label files."""
    directories = {path.parent.name.lower() for path in paths} - {"images", "train", "valid", "val"}
    if len(directories) < 2 or any(map(find_label_file, paths)):
        return True
    return any(map(is_voc_file, pair_xml_files(paths).values()))


def _log_listing(split: str, listing: ImageListing) -> None:
    directories = {os.path.abspath(path) for path in {p.parent for p in listing.paths}}  # noqa: PTH100
    try:
        location = os.path.commonpath(list(directories))
    except ValueError:  # on Windows, several drives
        location = f"{min(directories)} and other directories"
    log.info("%s: %d images in %s", split, len(listing.paths), location)
    if listing.duplicates:
        log.warning(
            "%d images are left out because they also exist in another format (first: %s)",
            *(len(listing.duplicates), listing.duplicates[0]),
        )


def _load_named_boxes(
    source: DatasetSource,
    listings: Mapping[str, ImageListing],
    annotations_by_split: Mapping[str, Annotations],
    model_names: Sequence[str],
    report: ValidationReport,
) -> tuple[Sequence[str], dict[str, Samples]]:
    """Load the annotated splits. A split with .txt label files determines the class ids."""
    other_listings = {s: listings[s] for s in listings if s not in annotations_by_split}
    names: Sequence[str] | None = source.names
    splits: dict[str, Samples] = {}
    if other_listings:
        names, splits = _load_boxes(source, other_listings, None, report)
        if not (names and has_real_names(names)):
            raise FormatError(
                f"{source.path} needs class names, because its {min(other_listings)} labels have "
                f"class ids and its {min(annotations_by_split)} annotations have names"
            )
    names, annotated_splits = load_annotated_splits(
        source, annotations_by_split, report, names=names, model_names=model_names
    )
    splits |= annotated_splits
    return names, {split: splits[split] for split in listings}


def _load_boxes(
    source: DatasetSource,
    listings: Mapping[str, ImageListing],
    default_names: Sequence[str] | None,
    report: ValidationReport,
) -> tuple[Sequence[str] | None, dict[str, Samples]]:
    """Return the class names, if there are any, and the samples of each split."""
    label_files = {
        path: find_label_file(path) for listing in listings.values() for path in listing.paths
    }
    class_map = build_class_map(source, ((p, file.path) for p, file in label_files.items() if file))
    if not class_map.names and default_names:
        if has_real_names(default_names):
            log.warning("%s names no classes, so its class ids are the model's.", source.path)
        class_map = replace(class_map, names=default_names)
    splits = {
        split: load_box_samples(
            listing.paths,
            [label_files[path] for path in listing.paths],
            class_map,
            report,
            has_keypoints=source.has_keypoints,
        )
        for split, listing in listings.items()
    }
    return class_map.names, splits


def _find_classifier_names(
    source: DatasetSource, paths: Sequence[Path], default_names: Sequence[str] | None
) -> Sequence[str]:
    if source.names:
        return source.names
    if source.path.is_dir() and (names_path := find_split_names_file(source)):
        return read_names(names_path)
    directory_names = {path.parent.name for path in paths}
    if len(directory_names) > 1 and not directory_names <= set(default_names or ()):
        return sorted(directory_names)
    if not default_names:
        raise FormatError(
            f"{source.path}: a classifier needs a names file, or a directory per class"
        )
    return default_names
