"""Assign labels to listed images: boxes from label files, or classes from paths."""

import re
from collections.abc import Sequence
from pathlib import Path

from darkcl.datasets.class_names import ClassMap
from darkcl.datasets.labels import LabelFile, LabelRow, read_labels
from darkcl.datasets.samples import Samples
from darkcl.datasets.validation import ValidationReport
from darkcl.errors import FormatError

_FULL_IMAGE_BOX = (0.5, 0.5, 1.0, 1.0)


def load_box_samples(
    paths: Sequence[Path],
    label_files: Sequence[LabelFile | None],
    class_map: ClassMap,
    report: ValidationReport,
    *,
    has_keypoints: bool = False,
) -> Samples:
    """Read the boxes of each image. An image without a label file is background."""
    if not any(label_files):
        raise FormatError(
            f"none of the {len(paths)} images has a label file: {paths[0]} needs "
            f"{paths[0].stem}.txt beside it or in a parallel labels directory, or a Pascal VOC "
            f"{paths[0].stem}.xml. For COCO JSON or CVAT XML, name the annotation file"
        )
    rows_by_image: list[list[LabelRow]] = []
    for path, label_file in zip(paths, label_files, strict=True):
        if label_file is None:
            report.unlabeled_images.append(str(path))
            rows_by_image.append([])
            continue
        class_ids = class_map.get_class_ids(label_file.path)
        labels = read_labels(label_file.path, len(class_ids), has_keypoints=has_keypoints)
        rows_by_image.append([(class_ids[int(row[0])], *row[1:]) for row in labels.rows])
        report.label_locations[label_file.location] += 1
        report.errors += labels.errors
        report.clipped_boxes += [f"{label_file.path}:{line}" for line in labels.clipped_lines]
        report.dropped_boxes += [f"{label_file.path}:{line}" for line in labels.dropped_lines]
    return Samples.from_rows(paths, rows_by_image)


def load_class_samples(
    paths: Sequence[Path], names: Sequence[str], report: ValidationReport
) -> Samples:
    """Give each image the class that its directory is named after, else the one in its path."""
    class_ids = {name: class_id for class_id, name in reversed(list(enumerate(names)))}
    alternatives = "|".join(map(re.escape, sorted(class_ids, key=len, reverse=True)))
    # A complete word has priority over a substring, so that `cat` does not match `cattle`.
    patterns = re.compile(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])"), re.compile(alternatives)
    labeled_paths, rows_by_image = [], []
    for path in paths:
        directory_name = path.parent.name
        matches = {directory_name} if directory_name in class_ids else _search_path(path, patterns)
        if len(matches) == 1:
            labeled_paths.append(path)
            rows_by_image.append([(class_ids[matches.pop()], *_FULL_IMAGE_BOX)])
        else:
            problem = f"several classes ({', '.join(sorted(matches))})" if matches else "no class"
            report.errors.append(f"{path}: its path names {problem}")
    return Samples.from_rows(labeled_paths, rows_by_image)


def _search_path(path: Path, patterns: Sequence[re.Pattern[str]]) -> set[str]:
    """Return the first pattern's matches in the last component of `path` that has any."""
    components = [path.stem, *reversed(path.parent.parts)]
    for pattern in patterns:
        for component in components:
            if matches := pattern.findall(component):
                return set(matches)
    return set()
