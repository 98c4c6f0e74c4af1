"""Journal lines that release 0.2.0 wrote for the files of `write_finished_job` still match."""

import json
import os
from pathlib import Path

import pytest

from darkcl.cli.main import main
from darkcl.pipeline.resume import JOURNAL_NAME

CFG = """[net]
width=32
height=32
channels=3
[convolutional]
filters=6
size=8
stride=8
activation=linear
[yolo]
classes=1
num=1
mask=0
anchors=8,8
"""
# A header of version 0.2.5, then 6 biases and 6 x 3 x 8 x 8 weights.
WEIGHTS = bytes([0, 0, 0, 0, 2, 0, 0, 0, 5]).ljust(20 + 4 * (6 + 1152), b"\0")
SOURCE_SUMMARY = {"source": "a.mp4", "began": None, "start": 0, "end": 1, "frames": 2}
COUNTS = {"crossings": [], "visits": [], "sources": [SOURCE_SUMMARY | {"lines": [], "zones": []}]}
MODIFICATION_TIME_NS = 1_700_000_000 * 10**9

SHARED_OPTIONS = (
    "--weights m.weights --names m.names --size 64x32 --precision FP32 --threshold 0.5 --nms 0.3 "
    "--classes car --agnostic-nms --no-letterbox --start 1 --end 1:30 --stride 2 --no-draw"
)
# The arguments, and the journal's last line.
CASES = [
    ("detect a.mp4", "e40b243eb470e5c32d876c5b281871c5"),
    ("detect a.mp4 b.jpg", "04563d772a54d80df35327fe97e9e6f1"),
    ("detect a.mp4 --json all.json --csv all.csv", "66ca48aba7b5c2c2ce60c74091605258"),
    ("detect a.mp4 --track --crops --letterbox --tile", "64974c9a003e54327b9b2eefe7507b5f"),
    (f"detect a.mp4 {SHARED_OPTIONS} --tile-size 16", "7390bff134363f8977a04f0c0322f251"),
    ("detect a.mp4 --tile --tile-size 16x24", "2290a2680e2c83f6169dda3e3e0c7093"),
    ("count a.mp4 --line 0,4,9,4", "0c01428de3c0801ea4c375bf5ad158c8"),
    ("count a.mp4 --zone 0,0,9,0,9,9", "8102ff9a383fdc5cfde4aa5a9a5c182d"),
    (
        "count a.mp4 --line b=0,4.0,9,4 --line a=1,1,2,2 --zone z=0,0,9,0,9,9 --interval 0:30 "
        + SHARED_OPTIONS,
        "699075da4f45b9ef94e5c28a140a476a",
    ),
]


def write_finished_job():
    """Write a model, and placeholders for sources and outputs, with fixed sizes and times."""
    files = {"m.cfg": CFG.encode(), "m.weights": WEIGHTS, "m.names": b"car\n"}
    names = ["a.mp4", "a.png", "a.csv", "a.totals.csv", "a.visits.csv", "b.jpg", "b.json", "b.csv"]
    files |= dict.fromkeys(["a.mp4", "b.jpg", "all.json", "all.csv"], b"placeholder")
    files |= {f"darkcl-out/{name}": b"placeholder" for name in names}
    files["darkcl-out/a.json"] = json.dumps(COUNTS).encode()
    Path("darkcl-out").mkdir()
    for name, data in files.items():
        Path(name).write_bytes(data)
        os.utime(name, ns=(MODIFICATION_TIME_NS, MODIFICATION_TIME_NS))


@pytest.mark.parametrize(("arguments", "journal_line"), CASES)
def test_journal_line_of_earlier_release_skips_source(
    tmp_path, monkeypatch, capsys, arguments, journal_line
):
    monkeypatch.chdir(tmp_path)
    write_finished_job()
    Path("darkcl-out", JOURNAL_NAME).write_text("\n" + journal_line)
    main([*arguments.split(), "--model", "m.cfg", "--resume"])
    assert "Skipped 1 of" in capsys.readouterr().err
