"""A camera's events, most of which are in temporary files, give the results of plain lists."""

import json
import pickle
import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest

from darkcl.analytics.counts import Counts
from darkcl.analytics.event_batches import read_sorted_columns
from darkcl.analytics.events import Crossing, Movement, OccupancyChange, Visit
from darkcl.analytics.geometry import parse_lines, parse_zones
from darkcl.analytics.layout import Layout
from darkcl.analytics.spilled_list import BATCH_LENGTH, SpilledList
from darkcl.analytics.statistics import summarize_flows
from darkcl.errors import DarkclError
from darkcl.reports.charts import render_count_charts
from darkcl.reports.counts import (
    format_counts_json,
    generate_movements_csv,
    generate_totals_csv,
    generate_visits_csv,
)

EVENT_COUNT = 2 * BATCH_LENGTH + 100
LAYOUT = Layout(
    lines=parse_lines(["gate=0,5,9,5"]),
    zones=parse_zones(["bay=0,0,9,0,9,9"]),
    arms=parse_lines(["N=0,1,9,1", "S=0,8,9,8"]),
)


def generate_crossings(count):
    """Yield crossings that are out of order by up to 20 s, as those of lost tracks are."""
    random = np.random.default_rng(0)
    times = (np.arange(count) + random.uniform(0, 20, count)).round(1).tolist()
    speeds = random.uniform(20, 60, count).round(1).tolist()
    for index, (time, speed) in enumerate(zip(times, speeds, strict=True)):
        direction, name = ("up", "down")[index % 2], ("car", "car", "bus")[index % 3]
        yield Crossing(time, "gate", direction, name, index, None, speed if index % 7 else None)


def make_counts():
    end = EVENT_COUNT + 20
    counts = Counts("camera", [], [], end=end, observed_end=end, frames=end, gaps=[(99.95, 99.97)])
    return counts.apply_layout(LAYOUT)


def add_traffic(counts):
    for each in generate_crossings(EVENT_COUNT):
        index = each.track_id
        movement = Movement(each.time, "N", "S" if index % 5 else None, each.name, index)
        visit = Visit("bay", each.name, index, index, index + 0.5, 0.5)
        counts.add_events([each, movement, visit, OccupancyChange("bay", float(index), index % 4)])
    return counts


@pytest.fixture(scope="module")
def spilled_counts(tmp_path_factory):
    counts = make_counts()
    counts.spill_events(tmp_path_factory.mktemp("events"))
    return add_traffic(counts)


def test_spilled_events_give_the_files_of_plain_lists(spilled_counts):
    def format_files(counts):
        tables = [
            generate(counts, 60) for generate in (generate_totals_csv, generate_movements_csv)
        ]
        texts = ["".join(pieces) for pieces in (*tables, generate_visits_csv(counts))]
        return format_counts_json([counts]), *texts, render_count_charts(counts).tobytes()

    expected = add_traffic(make_counts())
    files = format_files(spilled_counts)
    assert files == format_files(expected)
    [zone] = json.loads(files[0])["sources"][0]["zones"]
    assert list(map(tuple, zone["changes"])) == expected.occupancy["bay"]
    minutes = np.bincount([int(each.time // 60) for each in expected.crossings[::2]])
    up_totals = [int(row.split(",")[4]) for row in files[1].splitlines()[1::2]]
    assert up_totals == minutes.tolist()
    assert pickle.loads(pickle.dumps(spilled_counts)) == expected  # as between MPI ranks


def test_thinned_chart_keeps_a_short_peak():
    def render_occupancy(changes):
        counts = Counts("camera", [], LAYOUT.zones, frames=1, observed_end=30_000)
        counts.occupancy = {"bay": changes}
        return render_count_charts(counts)

    peak = [(0, 1), (5000, 9), (5001, 0), (5002, 1)]
    repeated = sorted({**dict.fromkeys(range(30_000), 1), **dict(peak)}.items())
    differences = (render_occupancy(repeated) != render_occupancy(peak)).any(axis=2)
    assert np.count_nonzero(differences) < 20  # The peak has over 600 pixels.


def test_flow_statistics_of_batches_equal_those_of_whole_arrays(spilled_counts):
    crossings = [each for each in spilled_counts.crossings if each.direction == "up"]
    speeds = [each.speed_kmh for each in crossings if each.speed_kmh]
    times = np.sort([each.time for each in crossings])
    headways = np.delete(np.diff(times), times.searchsorted(99.95) - 1)
    flow, _ = summarize_flows(spilled_counts)
    assert (flow.crossing_count, len(flow.headways)) == (len(crossings), len(headways))
    assert flow.speeds.compute_mean() == pytest.approx(np.mean(speeds))
    assert flow.speeds.compute_quantile(0.85) == np.percentile(speeds, 85)
    assert flow.headways.compute_median() == np.median(headways)


def test_sorted_columns_are_in_the_stable_order_of_time(spilled_counts):
    batches = read_sorted_columns(spilled_counts.crossings, "track_id")
    expected = sorted(spilled_counts.crossings, key=lambda each: each.time)
    assert [each for _, ids in batches for each in ids] == [each.track_id for each in expected]


@pytest.mark.parametrize("start", [5, BATCH_LENGTH, 2 * BATCH_LENGTH - 1, 2 * BATCH_LENGTH + 1])
def test_spilled_list_slices_and_truncates_like_a_list(tmp_path, start):
    actual, expected = SpilledList(tmp_path), [(index, -index) for index in range(EVENT_COUNT)]
    for item in expected:
        actual.append(item)
    assert (actual[start:], actual[start], actual[-1]) == (
        expected[start:],
        expected[start],
        expected[-1],
    )
    del actual[start:]
    for item in expected[start:]:
        actual.append(item)
    assert list(actual) == expected


def test_spilled_list_memory_does_not_grow(tmp_path):
    row, crossings, sizes = astuple(next(generate_crossings(1))), SpilledList(tmp_path), []
    tracemalloc.start()
    try:
        for _ in range(5):
            for _ in range(BATCH_LENGTH):
                crossings.append(Crossing(*row))
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] < 1.1 * sizes[1]


def test_spilled_list_reports_an_unwritable_directory(tmp_path):
    crossings = SpilledList(tmp_path / "missing")
    with pytest.raises(DarkclError, match="cannot write"):
        for crossing in generate_crossings(BATCH_LENGTH + 1):
            crossings.append(crossing)
    assert len(crossings) == BATCH_LENGTH
