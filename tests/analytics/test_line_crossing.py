"""Crossings of occluded vehicles, of lines near the frame's edge, and fractional coordinates."""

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

WIDTH, HEIGHT = SIZE
# By direction: the map from (lane, distance from the frame's center) to (x, y).
TRANSFORMS = {
    "down": lambda lane, distance: (lane, HEIGHT / 2 + distance),
    "up": lambda lane, distance: (lane, HEIGHT / 2 - distance),
    "right": lambda lane, distance: (WIDTH / 2 + distance, lane),
    "left": lambda lane, distance: (WIDTH / 2 - distance, lane),
}


def make_vehicle(direction, path, lane=300, **options):
    """`path` holds (time, distance from the frame's center). The vehicle is 110 pixels long."""
    size = (70, 110) if direction in ("up", "down") else (110, 70)
    points = [(time, *TRANSFORMS[direction](lane, distance)) for time, distance in path]
    return Vehicle(points, size, **options)


def count_directions(frames, line):
    counter = darkcl.Counter([line])
    for detections, time in frames:
        counter.update(detections, time, SIZE)
    return [crossing.direction for crossing in counter.finish().crossings]


def get_center_line(direction):
    return (0, 360, 1280, 360) if direction in ("up", "down") else (640, 0, 640, 720)


def make_stop_path(distance, end_time):
    return [(0, -300), (1.5, distance), (end_time, distance), (end_time + 2, 420)]


@pytest.mark.parametrize("distance", [-50, -20, -1, 1, 20, 50, 57])
@pytest.mark.parametrize(
    ("direction", "occluded_seconds", "wait_seconds"),
    [("down", 4, 0), ("left", 8, 0), ("right", 15, 3)],
)
def test_stopped_and_occluded_vehicle_counts_once(
    direction, distance, occluded_seconds, wait_seconds
):
    path = make_stop_path(distance, 3.5 + occluded_seconds + wait_seconds)
    vehicle = make_vehicle(direction, path, occluded=(3.5, 3.5 + occluded_seconds))
    assert count_directions(simulate_detections([vehicle], fps=10), get_center_line(direction)) == [
        direction
    ]


def test_occlusion_has_no_timeout():
    vehicle = make_vehicle("up", make_stop_path(25, 3600), occluded=(3.5, 3600))
    times = [*np.arange(0, 12, 0.1), *range(12, 3598, 60), *np.arange(3598, 3603, 0.1)]
    random = np.random.default_rng(0)
    frames = (
        (make_detections(list(vehicle.sample_boxes(time, random, 0.02))), time) for time in times
    )
    assert count_directions(frames, get_center_line("up")) == ["up"]


@pytest.mark.parametrize("distance", [-10, 5, 30])
def test_vehicle_occluded_as_it_stops_counts_once(distance):
    path = [(0, -300), (3, distance), (14, distance), (16, 420)]
    vehicle = make_vehicle("down", path, occluded=(2.9, 13))
    assert count_directions(simulate_detections([vehicle], fps=10), get_center_line("down")) == [
        "down"
    ]


@pytest.mark.parametrize("distance", [-25, 0, 25])
@pytest.mark.parametrize("occluder_speed", [-150, 60])
@pytest.mark.parametrize("occluded_seconds", [1, 8])
def test_vehicle_behind_a_passing_occluder_counts_once(distance, occluder_speed, occluded_seconds):
    """The occluder covers the box from one end, and uncovers it from the same end."""
    vehicle = make_vehicle("right", make_stop_path(distance, 9 + occluded_seconds))
    occluder_length = 110 + abs(occluder_speed) * occluded_seconds

    def clip_frames():
        for detections, time in simulate_detections([vehicle], fps=10, miss_rate=0, noise=0.02):
            front = 640 + distance + occluder_speed * (time - 4.5)
            low, high = sorted((front, front - np.sign(occluder_speed) * occluder_length))
            rows = []
            for left, top, right, bottom in detections.xyxy:
                segments = (left, min(right, low)), (max(left, high), right)
                rows += [(a, top, b, bottom, 0.8, 0) for a, b in segments if b - a > 40]
            yield make_detections(rows), time

    assert count_directions(clip_frames(), get_center_line("right")) == ["right"]


@pytest.mark.parametrize("first_reappears", [True, False])
def test_vehicles_that_follow_an_occluded_one_are_counted(first_reappears):
    occluded = (3.5, 12 if first_reappears else 99)
    vehicles = [
        make_vehicle("down", make_stop_path(25, 12), occluded=occluded),
        make_vehicle("down", [(1, -400), (3, -95), (12.5, -95), (15, 420)], occluded=(3.5, 12)),
        drive_down(300, 16, occluded=(0, 18.1)),  # first detected where the first one stopped
    ]
    assert (
        count_directions(simulate_detections(vehicles, miss_rate=0), get_center_line("down"))
        == ["down"] * 3
    )


def test_moving_vehicle_does_not_continue_one_lost_on_the_line():
    vehicles = [drive_down(300, occluded=(2.2, 9)), drive_down(300, 5, occluded=(0, 7.1))]
    assert (
        count_directions(simulate_detections(vehicles, miss_rate=0), get_center_line("down"))
        == ["down"] * 2
    )


@pytest.mark.parametrize("direction", TRANSFORMS)
@pytest.mark.parametrize(
    ("margin", "speed", "fps"),
    [(10, 50, 5), (10, 250, 12.5), (10, 800, 25), (0, 250, 12.5), (25, 250, 25)],
)
def test_line_near_an_edge_counts_entries_and_exits(margin, direction, speed, fps):
    limit = (HEIGHT if direction in ("up", "down") else WIDTH) / 2
    line = [TRANSFORMS[direction](lane, limit - margin) for lane in (0, 720)]
    vehicles = [
        make_vehicle(direction, [(start, limit + a), (start + 400 / speed, limit + b)], lane)
        for start in (1, 1 + 270 / speed)
        for lane, a, b in ((200, -330, 70), (400, 70, -330))
    ]
    end = vehicles[-1].path[-1][0] + 1
    directions = count_directions(simulate_detections(vehicles, fps, miss_rate=0, end=end), line)
    assert (len(directions), directions.count(direction)) == (4, 2)


@pytest.mark.parametrize(
    "vehicles",
    [
        [Vehicle([(1, 300, -60), (2, 300, 40), (3, 300, 40), (4, 300, -60)])],
        [Vehicle([(time, 300, 50), (time + 1, 300, 50)]) for time in range(1, 30, 8)],
        [Vehicle([(1, -40, 60), (5, 1320, 60)])],
        [Vehicle([(1, 300, 400), (3, 300, 60), (6, 300, 60)])],
        [Vehicle([(1, 900, 400), (3, 900, -60)])],
    ],
    ids=["reverses out", "parked", "drives along", "parks and is lost", "passes the end"],
)
def test_line_near_an_edge_ignores_vehicles_that_do_not_cross(vehicles):
    assert count_directions(simulate_detections(vehicles, end=35, fps=10), (0, 10, 700, 10)) == []


@pytest.mark.parametrize(
    ("option", "value", "pixels"),
    [("--line", "0,0.5,1,0.5", "0,64,128,64"), ("--zone", "0,0,1,0,0.5,0.25", "0,0,128,0,64,32")],
)
def test_fractional_coordinates_are_rejected(darkcl_main, capsys, option, value, pixels):
    video_path = write_video(Path("road.mp4"), [render_squares(0)] * 2)
    assert darkcl_main("count", video_path, option, value) == 2
    message = capsys.readouterr().err
    assert "pixels, not fractions" in message
    assert pixels in message


def test_vehicle_at_the_position_of_a_stopped_one_is_counted():
    path = [(0, -200), (2.8, -200), (3.3, -125), (7, 420)]
    first = make_vehicle("down", path, occluded=(3, 3.3))
    second = Vehicle([(3.05, 300, 135), (9, 300, 135), (12, 300, 780)], (50, 70))
    frames = simulate_detections([first, second], noise=0.01, miss_rate=0)
    assert count_directions(frames, get_center_line("down")) == ["down", "down"]
