"""At a low frame rate, counts are either correct or marked as unreliable."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from support.media import write_video
from support.scenes import SIZE, Vehicle, simulate_detections

import darkcl

LINE = "640,0,640,720"
VEHICLE_COUNT = 20


def make_lane(speed, headway, y=400, start=0.0):
    """`speed` is in pixels per second, positive to the right. `headway` varies by 15%."""
    entry_times = np.cumsum(headway * np.random.default_rng(y).uniform(0.85, 1.15, VEHICLE_COUNT))
    first_x, last_x = (-100, 1380) if speed > 0 else (1380, -100)
    return [
        Vehicle([(time, first_x, y), (time + 1480 / abs(speed), last_x, y)], (140, 70))
        for time in start + entry_times
    ]


def simulate_frames(vehicles, fps):
    end = max(vehicle.path[-1][0] for vehicle in vehicles) + 4
    return simulate_detections(vehicles, fps, miss_rate=0, noise=0.015, end=end)


def count_frames(frames):
    counter = darkcl.Counter([LINE])
    for detections, time in frames:
        counter.update(detections, time, SIZE)
    counts = counter.finish()
    directions = [crossing.direction for crossing in counts.crossings]
    return (directions.count("left"), directions.count("right")), counts.unreliable


@pytest.mark.parametrize(
    ("fps", "speed", "headway"),
    [(1, 400, 1.5), (1, -400, 1.5), (1, 300, 2), (1.25, -450, 1.4), (2.5, 700, 1), (3, -900, 0.9)],
)
def test_dense_traffic_is_counted(fps, speed, headway):
    expected = (0, VEHICLE_COUNT) if speed > 0 else (VEHICLE_COUNT, 0)
    assert count_frames(simulate_frames(make_lane(speed, headway), fps)) == (expected, None)


def test_dense_traffic_in_both_directions_is_counted():
    vehicles = make_lane(400, 1.5) + make_lane(-330, 1.8, y=250)
    assert count_frames(simulate_frames(vehicles, 1)) == ((VEHICLE_COUNT, VEHICLE_COUNT), None)


@pytest.mark.parametrize("fps", [0.5, 1, 2])
@pytest.mark.parametrize("speed", [250, 550, 800])
@pytest.mark.parametrize("headway", [0.8, 1, 1.5, 2.2])
def test_wrong_count_is_marked_unreliable(fps, speed, headway):
    totals, unreliable = count_frames(simulate_frames(make_lane(speed, headway), fps))
    assert totals == (0, VEHICLE_COUNT) or f"{fps:g} fps" in (unreliable or "")


@pytest.mark.parametrize(("fps", "speed"), [(0.5, 150), (1, 100), (1, 400), (1, 600), (2.5, 900)])
def test_sparse_traffic_is_reliable(fps, speed):
    frames = simulate_frames(make_lane(speed, 2200 / speed + 3), fps)
    assert count_frames(frames) == ((0, VEHICLE_COUNT), None)


def test_rarely_detected_parked_vehicle_is_reliable():
    appearances = [Vehicle([(time, 500, 400), (time + 0.5, 500, 400)]) for time in range(2, 200, 7)]
    assert count_frames(simulate_frames(appearances, 1)) == ((0, 0), None)


def test_long_ambiguous_period_is_not_averaged_out():
    rush_hour = [
        vehicle for y in range(50, 700, 100) for vehicle in make_lane(1500, 1.3, y=y, start=0)
    ]
    later = [vehicle for start in (40, 140, 240) for vehicle in make_lane(150, 5, start=start)]
    _, unreliable = count_frames(simulate_frames(rush_hour + later, 1))
    assert "1 fps" in unreliable


def test_short_slowdown_of_a_camera_is_reliable():
    frames = simulate_frames(make_lane(900, 1.3) + make_lane(900, 1.3, start=26), 10)
    selected = [
        frame for index, frame in enumerate(frames) if not 100 < index < 180 or index % 10 == 0
    ]
    assert count_frames(selected)[1] is None


def test_outputs_do_not_present_unreliable_counts_as_valid(darkcl_main):
    """Each square is in one frame only."""
    images = np.zeros((24, 128, 128, 3), np.uint8)
    for index, image in enumerate(images[::4]):
        image[40:58, 4 + 20 * index : 22 + 20 * index] = 255
    darkcl_main("count", write_video(Path("road.mp4"), images, rate=1), "--line", "0,64,128,64")
    [source] = json.loads(Path("darkcl-out/road.json").read_text())["sources"]
    assert "1 fps" in source["unreliable"]
    assert "--stride" in source["unreliable"]
    rows = csv.DictReader(Path("darkcl-out/road.totals.csv").read_text().splitlines())
    assert {(row["total"], row["observed_seconds"]) for row in rows} == {("", "24.0")}
