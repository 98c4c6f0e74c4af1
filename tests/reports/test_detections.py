"""The stored formats of detections and predictions, character by character."""

from dataclasses import replace

import numpy as np
import pytest

from darkcl.media.frame import Frame
from darkcl.media.sources import Source
from darkcl.model.model import Prediction
from darkcl.reports import classifications
from darkcl.reports.detections import CSV_HEADER, format_csv_records, format_json_record
from darkcl.vision.detections import Detections

IMAGE = Frame(np.zeros((100, 200, 3), np.uint8), Source("100%d.mp4", "video", None, ""))
VIDEO_FRAME = replace(IMAGE, time=0.04)
DETECTIONS = Detections(
    np.float32([[10, 20, 50, 80]]), np.float32([0.5]), np.array([1]), ["bus", "car;van"]
)
TRACKED = replace(DETECTIONS, track_id=np.array([7]))
BOX_JSON = (
    '\n  {"class_id":1, "name":"car;van", "relative_coordinates":{"center_x":0.150000, '
    '"center_y":0.500000, "width":0.200000, "height":0.600000}, "confidence":0.500000'
)


def test_detection_json_matches_schema():
    prefix = '{"frame_id":3, "filename":"100%d.mp4",'
    assert format_json_record(3, IMAGE, DETECTIONS[:0]) == prefix + ' "objects":[]}'
    assert format_json_record(3, IMAGE, DETECTIONS[[0, 0]]) == (
        prefix + ' "objects":[' + BOX_JSON + "}," + BOX_JSON + "}]}"
    )
    assert format_json_record(3, VIDEO_FRAME, TRACKED) == (
        prefix + ' "time":0.040000, "objects":[' + BOX_JSON + ', "track_id":7}]}'
    )


def test_detection_csv_matches_schema():
    header = "frame_id,filename,time,class_id,name,confidence,left,top,right,bottom,track_id\n"
    box_cells = '1,"car;van",0.500000,10.0,20.0,50.0,80.0'
    assert header == CSV_HEADER
    assert format_csv_records(3, IMAGE, DETECTIONS) == f"3,100%d.mp4,,{box_cells},\n"
    assert format_csv_records(3, VIDEO_FRAME, TRACKED) == f"3,100%d.mp4,0.040000,{box_cells},7\n"


def test_classification_json_and_csv_match_schema():
    predictions = [Prediction(2, "=a", 0.1234567), Prediction(0, "b", -1.0)]
    assert classifications.format_json_record(VIDEO_FRAME, predictions[:1]) == (
        '{"filename": "100%d.mp4", "time": 0.04, '
        '"classes": [{"class_id": 2, "name": "=a", "confidence": 0.123457}]}'
    )
    assert classifications.CSV_HEADER + classifications.format_csv_records(IMAGE, predictions) == (
        "filename,time,rank,class_id,name,confidence\n"
        "100%d.mp4,,1,2,'=a,0.123457\n"
        "100%d.mp4,,2,0,b,-1.000000\n"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("car", "car"),
        (" =1+1", "' =1+1"),
        ('a,"b"', '"a,""b"""'),
        ("a;=1", '"a;=1"'),
        ("\ta", '"\'\ta"'),
        ("a\nb", '"a\nb"'),
    ],
)
def test_csv_cell_is_escaped_and_quoted(text, expected):
    line = format_csv_records(1, IMAGE, replace(DETECTIONS, names=["bus", text]))
    assert line.startswith(f"1,100%d.mp4,,1,{expected},0.5")
