"""Stored tracks give the events of the frame-by-frame count, and movements and speeds."""

from collections import Counter

import numpy as np
import pytest
from support.scenes import Vehicle, drive_down, drive_up
from support.studies import record_vehicles, recount_layout, recount_vehicles

from darkcl.analytics.events import round_times
from darkcl.analytics.geometry import parse_lines, parse_zones
from darkcl.analytics.layout import Layout
from darkcl.analytics.speeds import Calibration, parse_ground_points
from darkcl.analytics.statistics import find_peak_hour, summarize_flows
from darkcl.errors import UsageError

ARM_ENDS = {"N": (640, -40), "E": (1320, 360), "S": (640, 760), "W": (-40, 360)}
ARMS = parse_lines(
    ["N=440,130,840,130", "E=1000,200,1000,520", "S=440,590,840,590", "W=280,200,280,520"]
)
# 20 pixels are a meter.
GROUND_POINTS = parse_ground_points(["0,0=0,36", "1280,0=64,36", "1280,720=64,0", "0,720=0,0"])


def generate_traffic(random):
    """Return vehicles that pass, turn back, start late, or stop and are occluded near y = 360."""
    vehicles = []
    for x in range(100, 1280, 180):
        start, y = random.uniform(0, 2), random.uniform(290, 430)
        occluded = start + random.uniform(1.5, 3.5), start + random.uniform(4, 11)
        stop = [(start, x, -60), (start + 2, x, y), (start + 11.5, x, y), (start + 13, x, 780)]
        vehicles += [
            [Vehicle(stop, occluded=occluded)],
            [Vehicle(stop, occluded=occluded)],
            [drive_down(x, start, occluded=(0, start + random.uniform(1.5, 2.2))), drive_up(x, 8)],
            [Vehicle([(start, x, -60), (start + 3, x, y + 90), (start + 6, x, -60)])],
            [drive_up(x, start, occluded=(start + random.uniform(1.8, 2.4), 99)), drive_up(x, 7)],
        ][random.integers(5)]
    return vehicles


@pytest.mark.parametrize("seed", range(10))
def test_recount_equals_frame_by_frame_count(seed):
    random = np.random.default_rng(seed)
    oblique = random.uniform(0, 1, 4) * (1280, 720, 1280, 720)
    layout = Layout(
        lines=parse_lines(["0,360,1280,360", "0,712,1280,712", oblique]),
        zones=parse_zones([random.uniform(0, 1, (3, 2)) * (1280, 720)]),
    )
    expected, recording = record_vehicles(
        generate_traffic(random),
        layout,
        gap=(6, 7) if seed % 3 == 0 else (0, 0),
        fps=10,
        seed=seed,
        false_positive_rate=0.05,
    )
    with recording.database:
        actual = recount_layout(recording, layout)
    assert expected.total > 5
    assert Counter(actual.crossings) == Counter(expected.crossings)
    assert Counter(actual.visits) == Counter(expected.visits)
    assert actual.occupancy == expected.occupancy


def test_round_times_equals_python_rounding_at_ties():
    times = np.arange(2000) / 2000 + 86_000 * (np.arange(2000) % 3)
    assert round_times(times).tolist() == [round(time, 3) for time in times.tolist()]


def drive_between(origin, destination, start=0.0, **options):
    path = [(start, *ARM_ENDS[origin]), (start + 2, 640, 360), (start + 4, *ARM_ENDS[destination])]
    return Vehicle(path, size=(70, 60), **options)


def test_every_pair_of_arms_gives_one_movement():
    routes = [(origin, other) for origin in ARM_ENDS for other in ARM_ENDS]
    vehicles = [drive_between(*route, 4.5 * index) for index, route in enumerate(routes)]
    counts = recount_vehicles(vehicles, Layout(arms=ARMS), fps=10, miss_rate=0)
    assert [(each.origin, each.destination) for each in counts.movements] == routes
    assert counts.incomplete_movements == []


def test_track_seen_at_one_arm_is_reported():
    vehicles = [
        drive_between("N", "E", occluded=(2, 9)),
        drive_between("W", "S", 6, occluded=(0, 8)),
    ]
    parked = Vehicle([(0, 800, 130), (10, 800, 130)])
    counts = recount_vehicles([*vehicles, parked], Layout(arms=ARMS), fps=10)
    routes = [(each.origin, each.destination) for each in counts.incomplete_movements]
    assert (counts.movements, routes) == ([], [("N", None), (None, "S")])


def test_speeds_and_headways_match_the_scene():
    vehicles = [drive_down(200 + 300 * n, 2 * n, seconds) for n, seconds in enumerate((3, 4, 6))]
    glimpse = drive_up(1100, 0, 2, occluded=(0, 0.9), low_score=(0, 0))
    glimpse.path = [(0.9, 1100, 400), (1.2, 1100, 280)]
    layout = Layout(parse_lines(["0,360,1280,360"]), ground_points=GROUND_POINTS)
    counts = recount_vehicles([*vehicles, glimpse], layout, miss_rate=0)
    up, down = summarize_flows(counts)
    assert down.speeds.values == pytest.approx([3.6 * 42 / each for each in (6, 4, 3)], rel=0.02)
    assert down.mean_speed == pytest.approx(37.8, abs=0.6)
    assert down.p85_speed == pytest.approx(46.6, abs=0.8)
    assert down.headways.values == pytest.approx([2.57, 3.13], abs=0.15)
    assert (up.crossing_count, up.mean_speed) == (1, None)


def test_speed_follows_a_curve():
    angles = np.linspace(-1.5, 1.5, 61)  # 15 m radius at 7.5 m/s
    path = [(2 * a + 3, 500 + 300 * np.cos(a), 360 + 300 * np.sin(a)) for a in angles]
    layout = Layout(parse_lines(["0,360,1280,360"]), ground_points=GROUND_POINTS)
    [crossing] = recount_vehicles([Vehicle(path, size=(50, 50))], layout).crossings
    assert crossing.speed_kmh == pytest.approx(27, rel=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_calibration_recovers_a_random_homography(seed):
    random = np.random.default_rng(seed)
    matrix = np.array([[0.05, 0, 0], [0, -0.2, 90], [0, 0.002, 1]]) * random.uniform(
        0.8, 1.2, (3, 3)
    )
    pixels = random.uniform(0, 700, (8, 2))
    projected = np.c_[pixels, np.ones(8)] @ matrix.T
    ground = projected[:, :2] / projected[:, 2:] + (597_000, 6_643_000)  # map coordinates
    calibration = Calibration(parse_ground_points(np.c_[pixels, ground][:6].tolist()))
    assert calibration.residual < 1e-4
    assert np.transpose(calibration.project_pixels(*pixels.T)[:2]) == pytest.approx(
        ground, abs=1e-3
    )
    ground[0] += 2
    assert Calibration(parse_ground_points(np.c_[pixels, ground].tolist())).residual > 0.1


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ("0,0=0,0 9,0=9,0 9,9=9,9", "at least 4"),
        ("0,0=0,0 5,0=5,0 9,0=9,0 0,9=0,9", "no three on one line"),
        ("0,0=0,0 9,0=9,0 9,9=0,9 0,9=9,9", "another order"),
        ("0,0=0,0 9,0=9,0 9,9=9,9 0,0=0,9", "repeats"),
        ("0,0=0 9,0=9,0 9,9=9,9 0,9=0,9", "X,Y=EAST,NORTH"),
    ],
)
def test_invalid_ground_points_are_rejected(points, message):
    with pytest.raises(UsageError, match=message):
        Calibration(parse_ground_points(points.split()))


def test_peak_hour_needs_an_observed_hour():
    volumes = [10, 100, 120, 150, 130, 20]
    assert find_peak_hour(volumes, [900] * 6) == (1, 500, pytest.approx(500 / 600))
    assert find_peak_hour(volumes, [900, 900, 0, 900, 900, 900]) is None
    assert find_peak_hour(volumes[:3], [900] * 3) is None
