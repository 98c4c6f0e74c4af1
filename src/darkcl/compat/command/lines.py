"""The text that Darknet prints and saves, exactly, since scripts parse it."""

import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from darkcl.console import escape_control_characters
from darkcl.inference.session import InferenceSession
from darkcl.ir.heads import GaussianHead, Head, RegionHead, YoloHead
from darkcl.media.frame import Frame
from darkcl.reports.detections import format_json_objects
from darkcl.utils.incremental_file import IncrementalFileWriter
from darkcl.vision.boxes import convert_xyxy_to_cxcywh
from darkcl.vision.detections import Detection, Detections

_LAYER_TYPES = {RegionHead: 27, YoloHead: 28, GaussianHead: 29}
_BOX_FORMAT = "\t(left_x: %4.0f   top_y: %4.0f   width: %4.0f   height: %4.0f)"


def write_stdout(text: str) -> None:
    """Write to stdout at once, as the program that reads it may be waiting."""
    sys.stdout.write(escape_control_characters(text))
    sys.stdout.flush()


def format_head_lines(heads: Iterable[Head]) -> str:
    return "".join(
        f" Detection layer: {head.layer_index} - type = {_LAYER_TYPES[type(head)]} \n"
        for head in heads
        if type(head) in _LAYER_TYPES
    )


def group_by_box(detections: Detections) -> list[list[Detection]]:
    """Return the classes of each box, the best first."""
    boxes: dict[tuple[float, ...], list[Detection]] = {}
    for row in detections:
        boxes.setdefault(row.xyxy, []).append(row)
    return list(boxes.values())


def format_image_lines(detections: Detections, with_coordinates: bool) -> str:
    lines = []
    for best, *others in sorted(group_by_box(detections), key=lambda box: box[0].xyxy[0]):
        left, top, right, bottom = best.xyxy
        sizes = left, top, right - left, bottom - top
        coordinates = _BOX_FORMAT % tuple(map(_round_half_away, sizes)) if with_coordinates else ""
        rows = best, *sorted(others, key=lambda row: row.class_id)
        lines += [f"{row.name}: {row.confidence:.0%}{coordinates}\n" for row in rows]
    return "".join(lines)


def format_frame_lines(frame: Frame, detections: Detections, with_coordinates: bool) -> str:
    """Return a line for each box, with its classes in the order of their ids."""
    # By columns, because formatting each of a crowd's rows takes longer than the network.
    xyxy = np.ascontiguousarray(detections.xyxy)
    box_keys = xyxy.view(f"V{4 * xyxy.itemsize}").ravel()
    _, first_rows, box_indices = np.unique(box_keys, return_index=True, return_inverse=True)
    box_rows = first_rows[box_indices]
    order = np.lexsort((detections.class_id, box_rows))
    is_line_end = np.diff(box_rows[order], append=-1) != 0

    percentages = np.rint(detections.confidence[order].astype(np.float64) * 100)
    keys, key_indices = np.unique(
        detections.class_id[order] + 1j * percentages, return_inverse=True
    )
    labels = [
        f"{detections.get_class_name(int(key.real))}: {key.imag:.0f}% " for key in keys.tolist()
    ]
    parts = np.full((len(order), 2), ", ", object)
    parts[:, 0], parts[is_line_end, 1] = np.array(labels, object)[key_indices], "\n"
    if with_coordinates:
        boxes = xyxy[order[is_line_end]].tolist()
        parts[is_line_end, 1] = [f"{_format_frame_box(frame, *box)}\n" for box in boxes]
    return "".join(parts.ravel().tolist())


def _format_frame_box(frame: Frame, left: float, top: float, right: float, bottom: float) -> str:
    size = min(right - left, frame.width), min(bottom - top, frame.height)
    return _BOX_FORMAT % (max(int(left), 0), max(int(top), 0), *size)


def format_label_lines(frame: Frame, detections: Detections) -> str:
    """Return a label file's text, with the best class of each box."""
    lines, scale = [], (frame.width, frame.height, frame.width, frame.height)
    for best, *_ in group_by_box(detections):
        x, y, width, height = convert_xyxy_to_cxcywh(np.array(best.xyxy)) / scale
        lines.append(f"{best.class_id} {x:.4f} {y:.4f} {width:.4f} {height:.4f}\n")
    return "".join(lines)


def format_frame_json(frame_id: int, frame: Frame, detections: Detections) -> str:
    """Return one element of result.json. Only an image has a file name."""
    name = f' "filename":{json.dumps(frame.source.name)}, \n' if frame.time is None else ""
    objects = format_json_objects(frame, detections, ", ")
    return f'{{\n "frame_id":{frame_id}, \n{name} "objects": [ {objects}\n ] \n}}'


def open_json_file(path: Path) -> IncrementalFileWriter:
    """Open result.json, for the elements from `format_frame_json`."""
    return IncrementalFileWriter(path, "[\n", ", \n", "\n]")


def format_kernel_times(session: InferenceSession) -> str:
    # Deferred, as only -benchmark_layers needs them.
    from darkcl.inference.benchmark import profile_kernels
    from darkcl.inference.timing import measure_peak_rates

    rows = sorted(
        profile_kernels(session, 1, measure_peak_rates(session.device)), key=lambda r: -r.seconds
    )
    lines = (
        f"layers {r.layer_label} - {r.kernel_name} - avg_time {1000 * r.seconds:f} ms" for r in rows
    )
    return "\n".join(["Sorted by time (forward):", *lines])


def _round_half_away(value: float) -> float:
    """Round as C does: halves away from zero."""
    return math.copysign(math.floor(abs(value) + 0.5), value)
