"""Study databases of every released format version still open, recount and report."""

import tarfile
from pathlib import Path

import pytest

import darkcl

ARCHIVE = Path(__file__).parents[1] / "fixtures/recorded/study-1/study.tar.gz"


def test_format_version_1_is_read(run_command):
    with tarfile.open(ARCHIVE) as archive:
        Path("study.sqlite").write_bytes(archive.extractfile("study.sqlite").read())
    with darkcl.Study(".") as study:
        [camera] = study.cameras
        counts = camera.read_counts()
        recounted = camera.recount(["0,50,32,50"])
    assert counts.totals() == {"gate": {"out": {"car": 3}, "in": {"car": 5, "bus": 1}}}
    assert counts.crossings[0].clock_time == "2024-05-14T07:14:58.560+02:00"
    assert counts.crossings[0].speed_kmh == pytest.approx(54, rel=0.05)
    assert counts.movement_totals()["N"]["S"] == {"car": 6}
    assert (len(counts.visits), counts.gaps) == (3, [(2, 5)])
    assert recounted.totals() == {"line1": {"up": {}, "down": {"car": 3}}}
    assert run_command("darkcl report .").exit_status == 0
    assert "Europe/Oslo" in Path("report.html").read_text("utf-8")
