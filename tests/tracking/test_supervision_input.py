"""`Tracker` and `Counter` accept supervision's `Detections`."""

import numpy as np
import pytest
from support import supervision as sv

import darkcl

EMPTY = sv.Detections(np.empty((0, 4)))


def make_boxes(frame_index):
    """Return two boxes that move down across y=100."""
    top = 10 + 8 * frame_index
    return np.array([[20, top, 60, top + 40], [200, top, 240, top + 40]])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"0": 2}),
        ({"class_id": np.array([7, 2]), "confidence": np.array([0.9, 0.8])}, {"7": 1, "2": 1}),
        ({"confidence": np.array([0.9, 0.01])}, {"0": 1}),
        ({"data": {"class_name": np.array(["bus", "car"])}}, {"bus": 1, "car": 1}),
        (
            {"class_id": np.array([7, 2]), "data": {"class_name": ["bus", "car"]}},
            {"bus": 1, "car": 1},
        ),
    ],
)
def test_counter_accepts_optional_fields(fields, expected):
    counter = darkcl.Counter(lines=["gate=0,100,300,100"])
    for index in range(20):
        detections = EMPTY if index in (0, 4) else sv.Detections(make_boxes(index), **fields)
        counter.update(detections, index / 25, (300, 300))
    assert counter.finish().totals()["gate"]["down"] == expected


def test_tracker_gives_the_same_result_for_both_types():
    native_tracker, tracker = darkcl.Tracker(), darkcl.Tracker()
    scores, class_ids = np.array([0.9, 0.5], np.float32), np.array([1, 0])
    for index in range(5):
        boxes = make_boxes(index)
        native = darkcl.Detections(boxes, scores, class_ids, ["car", "bus"])
        foreign = sv.Detections(
            boxes, None, scores, class_ids, np.array([70, 80]), {"class_name": native.labels}
        )
        tracked = tracker.update(foreign, index / 25)
        assert list(tracked) == list(native_tracker.update(native, index / 25))
    assert tracked.track_id.tolist() == [1, 2]
    assert foreign.tracker_id.tolist() == [70, 80]


def test_track_keeps_a_class_name_that_the_frame_lacks():
    tracker = darkcl.Tracker()
    for index, name in enumerate(["truck", "truck", "truck", "car"]):
        detections = sv.Detections(make_boxes(index)[:1], data={"class_name": [name]})
        assert tracker.update(detections, index / 25).labels == ["truck"]


def test_invalid_detections_are_rejected():
    with pytest.raises(darkcl.UsageError, match=r"class_id must be .* got -1"):
        darkcl.Tracker().update(sv.Detections(make_boxes(0), class_id=np.array([0, -1])), 0)
    with pytest.raises(darkcl.UsageError, match="got ndarray"):
        darkcl.Tracker().update(make_boxes(0), 0)
