"""Load the splits whose labels are COCO, CVAT or VOC annotations."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from darkcl.datasets.annotations import voc, voc_layout
from darkcl.datasets.annotations.class_order import order_class_names
from darkcl.datasets.annotations.conversion import convert_annotations
from darkcl.datasets.annotations.records import AnnotatedImage, Annotations
from darkcl.datasets.class_names import UNMATCHED, has_real_names, match_names
from darkcl.datasets.labels import find_label_file
from darkcl.datasets.samples import Samples
from darkcl.datasets.sources import DatasetSource
from darkcl.datasets.split_listing import SplitListing
from darkcl.datasets.validation import ValidationReport
from darkcl.errors import FormatError
from darkcl.utils.text import quote_text

log = logging.getLogger("darkcl")


def read_split_annotations(listing: SplitListing, report: ValidationReport) -> Annotations | None:
    """Return the annotations of a split, or None if it has .txt label files or no labels."""
    if listing.annotations:
        log.info("The boxes are those of %s.", " and ".join(map(str, listing.annotations.paths)))
        return listing.annotations
    if any(map(find_label_file, listing.paths)):
        return None
    return _read_voc_annotations(listing, report)


def load_annotated_splits(
    source: DatasetSource,
    annotations_by_split: Mapping[str, Annotations],
    report: ValidationReport,
    *,
    names: Sequence[str] | None,
    model_names: Sequence[str],
) -> tuple[Sequence[str], dict[str, Samples]]:
    """Return the class names and the samples of each split.

    Args:
        names: The classes that the data set declares outside its annotations.
        model_names: The classes of the model, which may determine the order.
    """
    splits, names_origin = annotations_by_split.values(), source.names_path or source.path
    if not (names and has_real_names(names)):
        if label_map_path := _find_voc_label_map(source, splits):
            log.info("The class names are those of %s.", label_map_path)
            names, names_origin = voc_layout.read_label_map(label_map_path), label_map_path
        else:
            names = order_class_names(splits, model_names)
    if source.names and len(source.names) != len(names):
        log.warning(
            "%s declares %d classes, but the %d of its annotations are used.",
            *(source.path, len(source.names), len(names)),
        )
    if not names:
        report.errors += [error for annotations in splits for error in annotations.errors]
        report.log_and_raise()
        raise FormatError(f"the annotations of {source.path} have no boxes and declare no classes")
    for annotations in splits:
        _report_unknown_classes(annotations, names, names_origin, source.selects_classes, report)
    return names, {
        split: convert_annotations(annotations, names, report)
        for split, annotations in annotations_by_split.items()
    }


def _find_voc_label_map(source: DatasetSource, splits: Collection[Annotations]) -> Path | None:
    xml_paths = [annotations.paths[0] for annotations in splits if annotations.is_voc]
    return voc_layout.find_label_map(source.root, xml_paths[0]) if xml_paths else None


def _read_voc_annotations(listing: SplitListing, report: ValidationReport) -> Annotations | None:
    xml_paths = voc_layout.pair_xml_files(listing.paths)
    unpaired_paths = voc_layout.list_unpaired_xml_files(listing.directories, xml_paths.values())
    if not xml_paths and not unpaired_paths:
        return None
    annotations = voc.read_voc_files(listing.paths, xml_paths, unpaired_paths)
    report.label_locations["in Pascal VOC format"] += len(annotations.paths)
    report.skipped_images += [
        f"{image.location}: cannot find its image, {quote_text(image.name)}"
        for image in annotations.images
        if not image.path
    ]
    labeled_paths = {image.path for image in annotations.images}.union(xml_paths)
    for path in listing.paths:
        if path not in labeled_paths:
            report.unlabeled_images.append(str(path))
            annotations.images.append(AnnotatedImage(path.name, str(path), None, path=path))
    return annotations


def _report_unknown_classes(
    annotations: Annotations,
    names: Sequence[str],
    names_origin: Path,
    is_selection: bool,
    report: ValidationReport,
) -> None:
    """Report the boxes whose class is not in `names`. A selection leaves them out."""
    box_counts = Counter(box.class_name for box in annotations.iterate_boxes())
    class_ids = match_names(list(box_counts), names)
    unknown_names = {name for name, i in zip(box_counts, class_ids, strict=True) if i == UNMATCHED}
    if not unknown_names:
        return
    if is_selection and len(unknown_names) < len(box_counts):
        log.warning(
            "%d boxes are left out, because %s lacks their classes: %s",
            sum(box_counts[name] for name in unknown_names),
            names_origin,
            ", ".join(sorted(unknown_names)),
        )
        return
    report.errors += [
        f"{box.location}: class {quote_text(box.class_name)} is not in {names_origin}"
        for box in annotations.iterate_boxes()
        if box.class_name in unknown_names
    ]
