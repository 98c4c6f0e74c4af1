"""The JSON and CSV schemas of a classifier's predictions."""

import json
from collections import UserString
from collections.abc import Sequence

from darkcl.media.frame import Frame
from darkcl.model.model import Prediction
from darkcl.reports.csv_format import format_csv_rows

CSV_HEADER = format_csv_rows([["filename", "time", "rank", "class_id", "name", "confidence"]])

_DECIMALS = 6


def format_json_record(frame: Frame, predictions: Sequence[Prediction]) -> str:
    """Return one element of the JSON array. Only a video frame has `time`, in seconds."""
    record: dict[str, object] = {"filename": frame.source.name}
    if frame.time is not None:
        record["time"] = round(frame.time, _DECIMALS)
    record["classes"] = [
        {"class_id": class_id, "name": name, "confidence": round(confidence, _DECIMALS)}
        for class_id, name, confidence in predictions
    ]
    return json.dumps(record)


def format_csv_records(frame: Frame, predictions: Sequence[Prediction]) -> str:
    """Return one line under `CSV_HEADER` for each prediction. Ranks start at 1."""
    time = None if frame.time is None else round(frame.time, _DECIMALS)
    # A str that starts with a minus sign would be escaped like a formula; a UserString is not.
    return format_csv_rows(
        [frame.source.name, time, rank, class_id, name, UserString(f"{confidence:.{_DECIMALS}f}")]
        for rank, (class_id, name, confidence) in enumerate(predictions, 1)
    )
