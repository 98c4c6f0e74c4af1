"""Observed time and gaps in the results."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from support.media import write_video
from support.scenes import (
    SIZE,
    Vehicle,
    drive_down,
    make_detections,
    render_squares,
    simulate_detections,
)

import darkcl
from darkcl.reports.charts import render_count_charts
from darkcl.reports.counts import format_counts_json, generate_totals_csv, read_counts

LINE = "0,360,1280,360"
ZONE = "400,200,800,200,800,500,400,500"


def count_with_gaps(vehicles, gaps, end, names=None):
    """Count at 10 fps, without the frames that lie in `gaps`."""
    counter, pending_gaps = darkcl.Counter([LINE], [ZONE]), list(gaps)
    for detections, time in simulate_detections(vehicles, fps=10, miss_rate=0, end=end):
        if any(start <= round(time, 3) < stop for start, stop in gaps):
            continue
        while pending_gaps and pending_gaps[0][0] < time:
            counter.add_gap(*pending_gaps.pop(0))
        if names:
            detections = darkcl.Detections(
                detections.xyxy, detections.confidence, detections.class_id, names
            )
        counter.update(detections, time, SIZE)
    for gap in pending_gaps:
        counter.add_gap(*gap)
    return counter.finish()


def parse_down_rows(text):
    return [row for row in csv.DictReader(text.splitlines()) if row["direction"] == "down"]


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_short_run_reports_its_observed_seconds(darkcl_main, stride):
    video_path = write_video(Path("road.mp4"), [render_squares(index) for index in range(30)])
    assert darkcl_main("count", video_path, "--line", "0,64,128,64", "--stride", stride) == 0
    [source] = json.loads(Path("darkcl-out/road.json").read_text())["sources"]
    assert (source["observed_seconds"], source["gaps"], source["unreliable"]) == (1.2, [], None)
    text = Path("darkcl-out/road.totals.csv").read_text()
    assert text.startswith("start,end,line,direction,total,observed_seconds,car\n")
    [row] = parse_down_rows(text)
    assert (row["end"], row["total"], row["observed_seconds"]) == ("60.0", "1", "1.2")


def test_totals_cover_leading_inner_and_trailing_gaps():
    counts = count_with_gaps([drive_down(300, 7)], [(0, 6), (14, 20), (25, 35)], end=25)
    rows = parse_down_rows("".join(generate_totals_csv(counts, 5)))
    assert [(row["total"], row["car"], float(row["observed_seconds"])) for row in rows] == [
        ("", "", 0),
        ("1", "1", 4),
        ("0", "0", 4),
        ("", "", 0),
        ("0", "0", 5),
        ("", "", 0),
        ("", "", 0),
    ]
    assert counts.observed_seconds == 13


def test_source_without_frames_has_only_empty_rows():
    counter = darkcl.Counter([LINE])
    counter.add_gap(60, 180)
    rows = parse_down_rows("".join(generate_totals_csv(counter.finish(), 60)))
    assert [(row["start"], row["total"]) for row in rows] == [("60", ""), ("120", "")]


def test_overlapping_gaps_are_merged():
    counter = darkcl.Counter([LINE])
    for gap in (5, 6), (5, 7), (5, 9), (12, 13), (1, 2), (9, 10), (3, 3), (11, 14):
        counter.add_gap(*gap)
    assert counter.finish().gaps == [(1, 2), (5, 10), (11, 14)]
    with pytest.raises(darkcl.UsageError, match="start <= end"):
        counter.add_gap(4, 3)


def test_variable_frame_rate_has_no_gaps():
    counter = darkcl.Counter([LINE])
    for time, duration in (0, 0.04), (0.04, 0.04), (9, 0.5):
        counter.update(make_detections([]), time, SIZE, duration)
    assert (counter.finish().gaps, counter.finish().observed_seconds) == ([], 9.5)


def test_default_duration_excludes_a_gap():
    assert count_with_gaps([drive_down(300)], [(1, 5)], end=5.05).observed_seconds == 1.1


@pytest.mark.parametrize("gap_seconds", [0.5, 1.5, 5])
def test_tracks_are_not_matched_across_a_gap(gap_seconds):
    before = Vehicle([(0, 500, 0), (2, 500, 290), (3, 500, 290)])
    after = Vehicle([(3.1, 500, 400), (3 + gap_seconds, 500, 400), (5 + gap_seconds, 500, 780)])
    assert count_with_gaps([before, after], [(3, 3 + gap_seconds)], end=11).total == 0


def test_track_continues_across_two_missing_frames():
    assert count_with_gaps([drive_down(300)], [(1.9, 2.1)], end=5).total == 1


def test_dwell_excludes_a_long_gap():
    parked = Vehicle([(0, 500, 250), (10, 500, 250)])
    visits = count_with_gaps([parked], [(3, 7)], end=10).visits
    assert [(visit.entered, visit.left) for visit in visits] == [(0, 2.9), (7, 9.9)]


def test_class_names_do_not_duplicate_a_header():
    vehicles = [drive_down(300 + 200 * index, scores=((index, 0.8),)) for index in range(3)]
    counts = count_with_gaps(vehicles, [], 5, names=("total", "observed_seconds", "class_total"))
    header, _, down_row = csv.reader("".join(generate_totals_csv(counts, 60)).splitlines())
    assert len(set(header)) == len(header) == 9
    assert down_row[4:] == ["3", "5.0", "1", "1", "1"]


def test_json_round_trips_and_the_0_2_0_format_is_read(tmp_path):
    path, counts = tmp_path / "road.json", count_with_gaps([drive_down(300)], [(5, 6)], end=8)
    path.write_text(text := format_counts_json([counts]))
    report = json.loads(text)
    assert report["sources"][0]["gaps"] == [[5, 6]]
    assert format_counts_json([read_counts(path)]) == text

    report = json.loads(format_counts_json([count_with_gaps([drive_down(300)], [], end=8)]))
    for key in "gaps", "observed_seconds", "observed_end", "unreliable":
        del report["sources"][0][key]
    path.write_text(json.dumps(report))
    old_counts = read_counts(path)
    assert (old_counts.total, old_counts.gaps, old_counts.observed_seconds) == (1, [], 8)


def test_chart_marks_gaps_in_proportion():
    def count_gap_columns(gaps):
        row = render_count_charts(count_with_gaps([drive_down(300)], gaps, end=10))[200]
        return np.count_nonzero((row == (255, 205, 205)).all(axis=1))

    assert count_gap_columns([]) == 0
    assert count_gap_columns([(6, 10)]) == pytest.approx(2 * count_gap_columns([(5, 7)]), abs=2)
