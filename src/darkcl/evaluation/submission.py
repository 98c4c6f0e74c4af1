"""The result files that the evaluation tools of VOC, COCO, ImageNet, BDD100K and KITTI read.

The text is that of Darknet's `detector valid`.
"""

import json
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from darkcl.evaluation.scoring import map_class_ids, run_on_images
from darkcl.ir.weights import Float32Array
from darkcl.model.detector import downsample_image
from darkcl.model.model import Model
from darkcl.outputs.validation import validate_output_paths
from darkcl.utils.files import write_atomically
from darkcl.vision.boxes import convert_cxcywh_to_xyxy
from darkcl.vision.candidates import BOX_COLUMNS
from darkcl.vision.final_boxes import SCORE_COLUMN, NmsSettings
from darkcl.vision.image import Pixels, ResizeMode

ScoredBox: TypeAlias = tuple[int, float, list[float]]  # class id, score, xyxy in pixels

VOC_PIXEL_ORIGIN = 1

_MIN_SCORE = 0.001
_UNUSED_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_KITTI_UNKNOWN_STATE = "-1 -1 -10"  # truncation, occlusion and observation angle
_KITTI_UNKNOWN_3D_BOX = "-1 -1 -1 -1000 -1000 -1000 -10"  # dimensions, location and rotation
_MAX_BUFFERED_LINES = 200_000
_MAX_FILE_NAME_LENGTH = 100


class ImageResult(NamedTuple):
    image_index: int
    boxes: list[ScoredBox]


def detect_images(
    model: Model,
    paths: Sequence[Path],
    *,
    class_ids: Sequence[int],
    nms_iou_threshold: float,
    letterbox: bool,
    pixel_origin: int,
) -> Iterator[ImageResult]:
    """Yield the boxes of each readable image, clipped to it.

    A box's class is an index into `class_ids`. `pixel_origin` is the first pixel's coordinate.
    """
    session, head = model.session, model.graph.heads[-1]
    letterbox = letterbox or model.definition.letterbox
    resize_mode: ResizeMode = "letterbox" if letterbox else "stretch"
    nms = NmsSettings(
        nms_iou_threshold, head.nms_kind, head.beta_nms, class_ids=tuple(class_ids), in_pixels=True
    )
    model_class_ids = np.array(class_ids)
    pending_sizes: deque[tuple[int, int]] = deque()

    def prepare_image(image: Pixels) -> Pixels:
        pending_sizes.append((image.shape[1], image.shape[0]))
        return downsample_image(image)

    def run_session(images: Iterable[Pixels]) -> Iterator[Float32Array]:
        return session.compute_final_boxes(map(prepare_image, images), _MIN_SCORE, resize_mode, nms)

    for image_index, final_boxes in run_on_images(paths, run_session):
        width, height = pending_sizes.popleft()
        extent = np.array([width, height, width, height], np.float32)
        rows, box_class_ids = map_class_ids(final_boxes, model_class_ids)
        cxcywh, scores = final_boxes[rows, BOX_COLUMNS] * extent, final_boxes[rows, SCORE_COLUMN]
        cxcywh[:, :2] += pixel_origin
        xyxy = convert_cxcywh_to_xyxy(cxcywh).clip(pixel_origin, extent)
        boxes = zip(box_class_ids.tolist(), scores.tolist(), xyxy.tolist(), strict=True)
        yield ImageResult(image_index, list(boxes))


def write_voc_files(
    prefix: str,
    results: Iterable[ImageResult],
    image_paths: Sequence[Path],
    names: Sequence[str],
    input_paths: Sequence[Path],
) -> None:
    """Write PREFIXNAME.txt for each class. None of `input_paths` is overwritten."""
    image_ids = _make_image_ids(image_paths)
    paths = [Path(f"{prefix}{name}.txt") for name in _make_file_names(names)]
    lines = (
        (class_id, f"{image_ids[image_index]} {_format_floats(score, *xyxy)}")
        for image_index, boxes in results
        for class_id, score, xyxy in boxes
    )
    _write_lines(paths, lines, input_paths)


def write_imagenet_file(
    path: Path, results: Iterable[ImageResult], input_paths: Sequence[Path]
) -> None:
    """Write one file, in which images and classes are numbered from 1."""
    lines = (
        (0, f"{image_index + 1} {class_id + 1} {_format_floats(score, *xyxy)}")
        for image_index, boxes in results
        for class_id, score, xyxy in boxes
    )
    _write_lines([path], lines, input_paths)


def write_kitti_files(
    directory: Path,
    results: Iterable[ImageResult],
    image_paths: Sequence[Path],
    names: Sequence[str],
) -> None:
    """Write one file for each image."""
    image_ids = _make_image_ids(image_paths)
    for image_index, boxes in results:
        lines = []
        for class_id, score, xyxy in boxes:
            geometry = f"{_KITTI_UNKNOWN_STATE} {_format_floats(*xyxy)} {_KITTI_UNKNOWN_3D_BOX}"
            lines.append((0, f"{names[class_id]} {geometry} {score:f}"))
        _write_lines([directory / f"{image_ids[image_index]}.txt"], lines)


def format_coco_records(
    results: Iterable[ImageResult], image_paths: Sequence[Path], names: Sequence[str]
) -> Iterator[str]:
    """Yield the elements of COCO's JSON array."""
    all_ids = range(1, len(names) + len(_UNUSED_COCO_IDS) + 1)
    category_ids = [category_id for category_id in all_ids if category_id not in _UNUSED_COCO_IDS]
    for image_index, boxes in results:
        image_id = _parse_coco_image_id(image_paths[image_index], default=image_index)
        for class_id, score, (left, top, right, bottom) in boxes:
            yield (
                f'{{"image_id":{image_id}, "category_id":{category_ids[class_id]}, '
                f'"bbox":[{left:f}, {top:f}, {right - left:f}, {bottom - top:f}], '
                f'"score":{score:f}}}'
            )


def format_bdd_records(
    results: Iterable[ImageResult], image_paths: Sequence[Path], names: Sequence[str]
) -> Iterator[str]:
    """Yield the elements of BDD100K's JSON array."""
    categories = [json.dumps(name) for name in names]
    for image_index, boxes in results:
        image_name = json.dumps(image_paths[image_index].name)
        for class_id, score, (left, top, right, bottom) in boxes:
            yield (
                f'{{"name":{image_name}, "category":{categories[class_id]}, '
                f'"bbox":[{left:f}, {top:f}, {right:f}, {bottom:f}], "score":{score:f}}}'
            )


def _format_floats(*values: float) -> str:
    return ("%f " * len(values) % values).rstrip()


def _make_image_ids(paths: Sequence[Path]) -> list[str]:
    """Return the file names up to the first dot, as in Darknet, unless two would collide."""
    prefixes = [path.name.partition(".")[0] for path in paths]
    stems = [path.stem for path in paths]
    return prefixes if len(set(prefixes)) == len(set(stems)) else stems


def _make_file_names(names: Sequence[str]) -> list[str]:
    """Return names that are valid and distinct on any file system."""
    file_names = [
        re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name)[:_MAX_FILE_NAME_LENGTH] for name in names
    ]
    counts = Counter(name.casefold() for name in file_names)
    return [
        name if counts[name.casefold()] == 1 else f"{name}_{index}"
        for index, name in enumerate(file_names)
    ]


def _parse_coco_image_id(path: Path, default: int) -> int:
    """Return the integer that the stem starts with, else ends with, as in COCO_val2014_42."""
    match = re.match("[0-9]+", path.stem) or re.search("[0-9]+$", path.stem)
    return int(match[0]) if match else default


def _write_lines(
    paths: Sequence[Path], lines: Iterable[tuple[int, str]], input_paths: Sequence[Path] = ()
) -> None:
    """Write each (index, line) to `paths[index]`. There may be more files than descriptors."""
    validate_output_paths(paths, input_paths)
    with ExitStack() as stack:
        temporary_paths = [
            stack.enter_context(write_atomically(path, durable=False)) for path in paths
        ]
        buffers: list[list[str]] = [[] for _ in paths]

        def flush_buffers() -> None:
            for path, buffer in zip(temporary_paths, buffers, strict=True):
                with path.open("a", encoding="utf-8", errors="surrogateescape") as file:
                    file.writelines(buffer)
                buffer.clear()

        for line_count, (index, line) in enumerate(lines, 1):
            buffers[index].append(line + "\n")
            if line_count % _MAX_BUFFERED_LINES == 0:
                flush_buffers()
        flush_buffers()
