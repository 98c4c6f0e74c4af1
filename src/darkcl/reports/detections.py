"""The JSON and CSV schemas of detections.

Records are formatted from templates: the JSON has Darknet's exact text, and both are written for
every box of every frame.
"""

import json
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from darkcl.media.frame import Frame
from darkcl.reports.csv_format import format_csv_rows
from darkcl.reports.row_format import RowColumn, TextColumn, format_rows
from darkcl.utils.incremental_file import IncrementalFileWriter
from darkcl.vision.boxes import convert_xyxy_to_cxcywh
from darkcl.vision.detections import Detections

JSON_HEADER, JSON_SEPARATOR, JSON_FOOTER = "[\n", ",\n", "\n]\n"

# Each CSV column with its format. `time` and `track_id` may be empty.
_CSV_FRAME_COLUMNS = ("frame_id", "filename", "time")
_CSV_BOX_COLUMNS = {
    "class_id": "%d",
    "name": "%s",
    "confidence": "%.6f",
    "left": "%.1f",
    "top": "%.1f",
    "right": "%.1f",
    "bottom": "%.1f",
}
CSV_HEADER = format_csv_rows([[*_CSV_FRAME_COLUMNS, *_CSV_BOX_COLUMNS, "track_id"]])
_CSV_BOX_TEMPLATE = ",".join(_CSV_BOX_COLUMNS.values())

_JSON_OBJECT_TEMPLATE = (
    '\n  {"class_id":%d, "name":%s, "relative_coordinates":{"center_x":%.6f, "center_y":%.6f, '
    '"width":%.6f, "height":%.6f}, "confidence":%.6f'
)
_JSON_TRACK_TEMPLATE = ', "track_id":%d'

_encode_json_string = lru_cache(maxsize=1024)(json.dumps)


def open_json_array_file(path: Path) -> IncrementalFileWriter:
    """Open a JSON array whose records are its elements."""
    return IncrementalFileWriter(path, JSON_HEADER, JSON_SEPARATOR, JSON_FOOTER)


@lru_cache(maxsize=1024)
def _encode_csv_cell(text: str) -> str:
    return format_csv_rows([[text]]).removesuffix("\n") if text else ""


def format_json_objects(frame: Frame, detections: Detections, separator: str) -> str:
    """Return the detections as in Darknet's result.json, one per line, plus any `track_id`."""
    if not len(detections):
        return ""
    boxes = convert_xyxy_to_cxcywh(detections.xyxy.astype(np.float64))
    boxes /= (frame.width, frame.height, frame.width, frame.height)
    columns: list[RowColumn] = [
        detections.class_id,
        _quote_labels(detections, _encode_json_string),
        *boxes.T,
        detections.confidence,
    ]
    template = _JSON_OBJECT_TEMPLATE
    if detections.track_id is not None:
        template += _JSON_TRACK_TEMPLATE
        columns.append(detections.track_id)
    return format_rows(template + "}" + separator, columns, len(detections)).removesuffix(separator)


def format_json_record(frame_id: int, frame: Frame, detections: Detections) -> str:
    """Return one element of Darknet's result.json, plus `time` in seconds for a video frame."""
    objects = format_json_objects(frame, detections, ",")
    time = "" if frame.time is None else f' "time":{frame.time:.6f},'
    filename = _encode_json_string(frame.source.name)
    return f'{{"frame_id":{frame_id}, "filename":{filename},{time} "objects":[{objects}]}}'


def format_csv_records(frame_id: int, frame: Frame, detections: Detections) -> str:
    """Return one line under `CSV_HEADER` for each detection."""
    if not len(detections):
        return ""
    time = "" if frame.time is None else f"{frame.time:.6f}"
    frame_cells = f"{frame_id},{_encode_csv_cell(frame.source.name)},{time}".replace("%", "%%")
    columns: list[RowColumn] = [
        detections.class_id,
        _quote_labels(detections, _encode_csv_cell),
        detections.confidence,
        *detections.xyxy.T,
    ]
    template = f"{frame_cells},{_CSV_BOX_TEMPLATE},"
    if detections.track_id is not None:
        template += "%d"
        columns.append(detections.track_id)
    return format_rows(template + "\n", columns, len(detections))


def _quote_labels(detections: Detections, quote: Callable[[str], str]) -> TextColumn:
    class_ids = np.array(sorted(set(detections.class_id.tolist())))
    quoted_names = [quote(detections.get_class_name(class_id)) for class_id in class_ids.tolist()]
    return TextColumn(quoted_names, class_ids.searchsorted(detections.class_id))
