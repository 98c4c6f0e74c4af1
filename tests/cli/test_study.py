"""A study from the command line: joining, recounting, live restarts, blurring and the report."""

import base64
import csv
import io
import json
import re
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image
from support.cameras import PASSWORD, Camera
from support.media import decode_video, write_video
from support.scenes import render_squares
from support.toy_models import GREEN, RED, render_patches

import darkcl
from darkcl.cli.main import main
from darkcl.model.detector import Detector

LINE = "gate=0,64,128,64"
FRAMES = [render_squares(index % 25, 2, 1) for index in range(75)]
GROUND_POINTS = ["0,0=0,12.8", "128,0=12.8,12.8", "128,128=12.8,0", "0,128=0,0"]


def write_clip(path="road.mp4", frames=FRAMES):
    return write_video(Path(path), frames)


def read_json(name="road"):
    return json.loads(Path(f"darkcl-out/{name}.json").read_text())


def read_csv(name):
    return list(csv.DictReader(Path(f"darkcl-out/{name}.csv").read_text().splitlines()))


def list_crossings(counts):
    return [(each.time, each.direction) for each in counts.crossings]


def forbid_inference(monkeypatch):
    monkeypatch.setattr(Detector, "detect_images", lambda *_: pytest.fail("inference ran"))


@pytest.mark.parametrize("seed", range(3))
def test_joined_parts_give_the_crossings_of_the_uncut_clip(square_cfg, tmp_path, seed):
    model, cuts = darkcl.load(square_cfg), np.random.default_rng(seed).choice(74, 4, False) + 1
    spans = enumerate(pairwise([0, *sorted(cuts), 75]))
    parts = [write_clip(tmp_path / f"{n}.mp4", FRAMES[start:end]) for n, (start, end) in spans]
    options = {"lines": [LINE], "model": model, "stride": 1 + seed % 2}
    expected = darkcl.count(write_clip(tmp_path / "road.mp4"), **options)
    actual = darkcl.count(parts, join=True, **options)
    assert sorted(list_crossings(actual)) == sorted(list_crossings(expected))
    assert (actual.total, actual.gaps, actual.frames) == (9, [], expected.frames)


def test_join_reports_gaps_and_overlaps_on_the_clock(darkcl_main, capsys):
    paths = [write_clip(f"20240514_{start}.mp4") for start in ("071502", "071456", "071457")]
    options = "--line", LINE, "--timezone", "Europe/Oslo", "--interval", "15:00"
    assert darkcl_main("count", "--join", *paths, *options) == 0
    messages = capsys.readouterr().err
    assert "starts at 2024-05-14T07:14:56+02:00, from the file name" in messages
    assert "gap of 2.0 s" in messages and "overlaps the previous file by 2.0 s" in messages
    results = read_json("20240514_071456")
    [summary] = results["sources"]
    assert (summary["gaps"], summary["overlaps"], results["total"]) == ([[4, 6]], [[1, 3]], 21)
    assert results["crossings"][0]["clock_time"].startswith("2024-05-14T07:14:56.5")
    rows = [row for row in read_csv("20240514_071456.totals") if row["direction"] == "down"]
    assert [(row["clock_start"][11:19], row["total"], row["observed_seconds"]) for row in rows] == [
        ("07:00:00", "8", "4.0"),
        ("07:15:00", "6", "3.0"),
    ]
    assert len(decode_video("darkcl-out/20240514_071456.mp4").images) == 175


def test_unreadable_part_is_a_gap(darkcl_main, capsys):
    paths = [write_clip(f"20240514_0714{second}.mp4") for second in (10, 13, 16)]
    paths[1].write_text("not a video")
    assert darkcl_main("count", "--join", *paths, "--line", LINE, "--no-draw") == 1
    assert paths[1].name in capsys.readouterr().err
    assert read_json("20240514_071410")["sources"][0]["gaps"] == [[3, 6]]


@pytest.mark.parametrize(
    ("stride_options", "draw_options"), [(("--stride", 1), ()), ((), ("--no-draw",))]
)
def test_other_shapes_are_counted_without_inference(
    darkcl_main, monkeypatch, stride_options, draw_options
):
    shapes = ["--line", "0,50,128,50", "--zone", "0,32,32,32,32,96,0,96", *draw_options]
    shapes += "--arm", "N=0,30,128,30", "--arm", "S=0,100,128,100"
    shapes += (f"--ground-point={point}" for point in GROUND_POINTS)
    assert darkcl_main("count", write_clip(), *shapes, "--out", "fresh") == 0
    assert darkcl_main("count", "road.mp4", "--line", LINE, "--no-draw", *stride_options) == 0
    forbid_inference(monkeypatch)
    assert darkcl_main("count", "road.mp4", *shapes) == 0
    for suffix in "json", "csv", "totals.csv", "visits.csv", "movements.csv":
        assert (
            Path(f"darkcl-out/road.{suffix}").read_text()
            == Path(f"fresh/road.{suffix}").read_text()
        )
    results = read_json()
    assert (
        sorted(each["from"] + each["to"] for each in results["movements"])
        == ["NS"] * 6 + ["SN"] * 3
    )
    assert [each["speed_kmh"] for each in results["crossings"]] == pytest.approx([54] * 9, rel=0.05)
    assert {(r["from"], r["to"]): r["car"] for r in read_csv("road.movements")}["N", "S"] == "6"
    assert darkcl_main("count", "road.mp4", *shapes, "--ignore", "0,0,32,0,32,128,0,128") == 0
    assert read_json()["total"] == 6


def test_changed_video_or_options_are_detected_again(darkcl_main, capsys):
    arguments = "count", write_clip(), "--line", LINE, "--no-draw"
    assert darkcl_main(*arguments) == darkcl_main(*arguments, "--end", 1) == 0
    assert read_json()["total"] == 3
    write_clip(frames=[render_squares(index, 1, 0) for index in range(25)])
    assert darkcl_main(*arguments, "--end", 1) == 0
    assert "no inference" not in capsys.readouterr().err
    with darkcl.Study("darkcl-out") as study:
        assert [camera.read_counts().total for camera in study.cameras] == [1]


def test_corrections_survive_a_recount(darkcl_main):
    assert darkcl_main("count", write_clip(), "--line", LINE, "--no-draw") == 0
    with darkcl.Study("darkcl-out") as study:
        [camera] = study.cameras
        first, second, third, *_ = camera.read_counts().crossings
        camera.add_correction("delete", first)
        camera.add_correction("reclassify", replace(second, name="bus"))
        camera.add_correction("add", replace(first, time=2.9, name="tram", track_id=0))
        camera.remove_correction(camera.add_correction("delete", third))
    assert darkcl_main("count", "road.mp4", "--line", "gate=0,50,128,50", "--no-draw") == 0
    with darkcl.Study("darkcl-out") as study:
        crossings = study.cameras[0].read_counts().crossings
    assert sorted(each.name for each in crossings) == ["bus", *["car"] * 7, "tram"]
    assert "3 (1 delete, 1 reclassify, 1 add)" in darkcl.report("darkcl-out").html.read_text(
        "utf-8"
    )


@pytest.mark.parametrize("content", ["text", "sqlite", "newer"])
def test_foreign_database_is_refused_and_kept(darkcl_main, capsys, content):
    path, arguments = Path("darkcl-out/study.sqlite"), ("count", write_clip(), "--line", LINE)
    path.parent.mkdir()
    if content == "text":
        path.write_text("my notes, which are no database")
    else:
        assert content == "sqlite" or darkcl_main(*arguments, "--end", 0.1) == 0
        with closing(sqlite3.connect(path)) as database:
            database.executescript("CREATE TABLE notes (text); PRAGMA user_version = 99")
    data = path.read_bytes()
    assert darkcl_main(*arguments) == main(["report", "darkcl-out"]) == 1
    assert (
        "format version 99" if content == "newer" else "not a darkcl study"
    ) in capsys.readouterr().err
    assert path.read_bytes() == data


def test_killed_live_count_continues_in_the_study(darkcl_main, start):
    def count_published():
        paths = Path("darkcl-out").glob("*camera.csv")
        return sum(len(path.read_text().splitlines()) - 1 for path in paths)

    with Camera(lambda index: render_squares(index % 25, 1, 0), rate=50) as camera:
        arguments = "count", camera.url, "--line", LINE, "--no-draw"
        process, deadline = start(*arguments), time.monotonic() + 60
        while count_published() < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        process.kill()
        process.wait()
        with darkcl.Study("darkcl-out") as study:
            committed = study.cameras[0].read_counts().crossings
        assert len(committed) >= count_published() >= 2
        assert darkcl_main(*arguments, "--end", 1) == 0
    [second_run] = (json.loads(path.read_text()) for path in Path("darkcl-out").glob("*-2.json"))
    with darkcl.Study("darkcl-out") as study:
        [camera] = study.cameras
        counts = camera.read_counts()
        assert camera.recount(["other=0,64,128,64"]).total == counts.total
    assert counts.crossings[: len(committed)] == committed
    assert counts.total - len(committed) == second_run["total"] > 0
    assert counts.gaps
    assert darkcl.report("darkcl-out").html.read_text("utf-8").count('alt="car"') == counts.total
    assert not any(PASSWORD.encode() in path.read_bytes() for path in Path("darkcl-out").iterdir())


def test_count_of_a_camera_returns_plain_lists(square_cfg):
    with Camera(lambda index: render_squares(index % 25, 1, 0), rate=50) as camera:
        counts = darkcl.count(
            camera.url, [LINE], ["bay=0,32,32,32,32,96,0,96"], model=square_cfg, end=1
        )
    event_lists = counts.crossings, counts.visits, counts.movements, counts.occupancy["bay"]
    assert [type(events) for events in event_lists] == [list] * 4
    assert counts.crossings and all(each.clock_time for each in counts.crossings)


def test_site_report_keeps_names_as_text(darkcl_main, monkeypatch):
    name = "{=1+1}<script>$\\x$</script>车"
    write_clip("a.mp4", FRAMES[:40]), write_clip("b.mp4", FRAMES[40:])
    line = {"points": [0, 64, 128, 64], "directions": {"down": "=SUM(A1)"}}
    camera = {
        "sources": ["?.mp4"],
        "start_time": "2024-05-14T07:14:59",
        "lines": {name: line},
        "arms": {name: "0,30,128,30", "S": "0,100,128,100"},
        "ground_points": GROUND_POINTS,
    }
    site = {"name": name, "class_groups": {name: ["car"]}, "cameras": {name: camera}}
    Path("site.yaml").write_text(json.dumps(site))
    assert darkcl_main("count", "--join", "./a.mp4", "./b.mp4", "--line", LINE, "--no-draw") == 0
    forbid_inference(monkeypatch)
    assert darkcl_main("count", "--site", "site.yaml", "--no-draw") == 0
    assert main(["report", "darkcl-out"]) == 0
    page = Path("darkcl-out/report.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;$\\x$&lt;/script&gt;车" in page
    assert all(url.startswith(("data:", "#")) for url in re.findall(r'(?:src|href)="(.*?)"', page))
    assert (page.count('alt="car"'), page.count('<b class="side')) == (9, 9)
    workbook = openpyxl.load_workbook("darkcl-out/report.xlsx")
    assert not any(cell.data_type == "f" for sheet in workbook for row in sheet for cell in row)
    header, *rows = workbook["15-minute counts"].values
    assert header[5:] == (name, "Total", "Observed (s)")
    assert [(f"{row[1]:%H:%M}", *row[3:]) for row in rows] == [
        ("07:00", name, "up", 1, 1, 1),
        ("07:00", name, "=SUM(A1)", 2, 2, 1),
        ("07:15", name, "up", 2, 2, 2),
        ("07:15", name, "=SUM(A1)", 4, 4, 2),
    ]
    assert workbook["Crossings"].max_row == 10


def test_blur_pixelates_a_class_that_is_not_reported(detect):
    image = render_patches({(0, 1): RED, (3, 1): GREEN})
    image[::2, :, 2] = 200  # stripes in the channel that the model ignores
    Image.fromarray(image).save("a.png")
    assert detect("a.png", "--blur", "red", "--classes", "green", "--crops") == 0
    blue = np.asarray(Image.open("darkcl-out/a.png"))[..., 2].astype(float)
    assert np.abs(np.diff(blue[26:46, 4:36], axis=0)).mean() < 20
    assert np.array_equal(blue[60:], image[60:, :, 2])
    assert [each["name"] for each in read_json("a")[0]["objects"]] == ["green"]


def test_blur_applies_to_every_image_of_a_study(darkcl_main):
    def measure_detail(*options):
        """Return the sharpest blue edge in the video, the thumbnails and the slit-scan."""
        assert darkcl_main("count", "road.mp4", "--line", LINE, *options) == 0
        page = darkcl.report("darkcl-out").html.read_text("utf-8")
        jpegs = map(base64.b64decode, re.findall(r'image/jpeg;base64,(.*?)"', page))
        images = [np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg in jpegs]
        images.append(decode_video("darkcl-out/road.mp4").images[15][76:86, 8:18])
        # A white square with blue stripes has yellow pixels only while the stripes are resolved.
        return [np.mean((each[..., 1] > 200) & (each[..., 2] < 90)) for each in images]

    frames = [render_squares(index, 1, 0) for index in range(25)]
    for frame in frames:
        frame[:, np.arange(128) % 4 < 2, 2] = 0
    write_clip(frames=frames)
    sharp, blurred = measure_detail(), measure_detail("--blur", "car")
    assert len(blurred) == 3
    assert all(after < before / 3 for before, after in zip(sharp, blurred, strict=True))
