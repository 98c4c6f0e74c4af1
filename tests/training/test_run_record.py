import json

import pytest

from darkcl.errors import FormatError
from darkcl.training.run_record import format_run_record, read_run_record

DOCUMENT = {
    "format": 1,
    "options": {
        "model": "net.cfg",
        "weights": "start.weights",
        "names": "obj.names",
        "size": [64, 32],
        "iterations": 10,
        "batch": 8,
        "subdivisions": 2,
        "lr": 0.5,
        "seed": 3,
        "eval_every": 5,
    },
    "classes": ["red", "blue"],
    "held_out": [["/data/a.png", "0123456789abcdef"]],
    "validation_digest": "fedcba9876543210",
}


def test_run_record_round_trips_to_the_same_text(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(DOCUMENT, indent=1) + "\n")
    record = read_run_record(path)
    assert (record.options.size, record.class_names) == ((64, 32), ("red", "blue"))
    assert format_run_record(record) == path.read_text()


@pytest.mark.parametrize(
    "changes",
    [{"options": []}, {"options": {}}, {"options": {"size": None, "x": 1}}, {"held_out": [["a"]]}],
)
def test_damaged_run_record_is_reported(tmp_path, changes):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(DOCUMENT | changes))
    with pytest.raises(FormatError, match="is damaged"):
        read_run_record(path)
