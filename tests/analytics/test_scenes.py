"""Simulated traffic scenes whose counts are known."""

import os

import pytest
from support.scenes import Vehicle, count_vehicles, drive_down, drive_up

LINE = "0,360,1280,360"
OSCILLATION = [(2 + i / 2, 500, 360 + 25 * (-1) ** i) for i in range(10)]
QUEUE = [
    Vehicle([(0, 500, y), (3, 500, y + 420), (6, 500, y + 420), (12, 500, y + 1400)])
    for y in (-60, -190, -320, -450)
]
HALVES = [drive_down(300, size=(100, 210), occluded=(1.4, 2.8))] + [
    Vehicle([(1.4, 300, 234 + shift), (2.79, 300, 526 + shift)], (100, 140)) for shift in (-35, 35)
]
HIGHWAY = [
    drive(x, start=1.3 * n + x / 700, seconds=2 + x / 1000)
    for drive, lanes in ((drive_down, (200, 290, 380)), (drive_up, (700, 790, 880)))
    for x in lanes
    for n in range(4)
]

# The vehicles, the options of the simulation, and how many go down and up.
SCENES = {
    "both ways": ([drive_down(300), drive_up(420), drive_down(300, 2), drive_up(900, 1)], {}, 2, 2),
    "stop and go on the line": ([Vehicle([(0, 500, -60), *OSCILLATION, (9, 500, 780)])], {}, 1, 0),
    "a queue over the line": (QUEUE, {}, 4, 0),
    "backs off the line": ([Vehicle([(0, 500, -60), (2, 500, 385), (4, 500, -60)])], {}, 0, 0),
    "still on the line at the end": (
        [Vehicle([(0, 500, -60), (2, 500, 390), (9, 500, 390)])], {"end": 5}, 0, 0,
    ),
    "makes a U-turn": (
        [Vehicle([(0, 500, 0), (3, 500, 600), (4, 500, 600), (7, 500, 0)])], {}, 1, 1,
    ),
    "occluded for a second": (
        [drive_down(300, occluded=(1.5, 2.5)), drive_up(400, occluded=(1, 2))], {}, 1, 1,
    ),
    "occluded while it accelerates": (
        [Vehicle([(0, 500, 100), (1, 500, 330), (3, 500, 330), (7, 500, 780)], occluded=(3, 4))],
        {}, 1, 0,
    ),
    "occluded while it waits": (
        [Vehicle([(0, 500, 0), (2, 500, 380), (8, 500, 380), (10, 500, 780)], occluded=(4, 7))],
        {}, 1, 0,
    ),
    "lost permanently on the line": ([drive_down(300, occluded=(2.2, 9))], {"miss_rate": 0}, 1, 0),
    "first detected on the line": ([drive_down(300, 1, occluded=(0, 3.1))], {}, 1, 0),
    "first detected past the line": ([drive_down(300, 1, occluded=(0, 3.5))], {}, 0, 0),
    "parked on the line, rarely detected": (
        [Vehicle([(t, 500, 410), (t + 0.5, 500, 410)]) for t in range(1, 40, 5)], {}, 0, 0,
    ),
    "its cabin is boxed too": (
        [drive_down(300), drive_down(300, size=(56, 50), occluded=(0, 1))], {"miss_rate": 0}, 1, 0,
    ),
    "its front and back are boxed apart": (HALVES, {"miss_rate": 0}, 1, 0),
    "overlapping, nose to tail": ([drive_down(300), drive_down(310, 0.3)], {}, 2, 0),
    "a car beside a bus": (
        [drive_down(300, size=(110, 220), scores=((2, 0.8),)), drive_down(345, occluded=(0, 1))],
        {}, 2, 0,
    ),
    "leaves by the side, just over": (
        [Vehicle([(0, 600, 100), (3, 0, 372)])], {"miss_rate": 0, "noise": 0.005}, 1, 0,
    ),
    "low score for three seconds": ([drive_down(300, seconds=6, low_score=(1.5, 4.5))], {}, 1, 0),
    "always a low score": ([drive_down(300, low_score=(0, 9))], {}, 0, 0),
    "side by side": ([drive_down(300), drive_down(365)], {}, 2, 0),
    "side by side, one occluded": (
        [drive_down(300), drive_down(375, occluded=(1.5, 2.5))], {}, 2, 0,
    ),
    "one leaves where the next enters": ([drive_down(300), drive_up(300, 4.1)], {}, 1, 1),
    "car and truck at once": ([drive_down(300, scores=((0, 0.5), (1, 0.7)))], {}, 1, 0),
    "highway": (HIGHWAY, {}, 12, 12),
    "dropped frames": (HIGHWAY, {"drop_rate": 0.5}, 12, 12),
    "false boxes": (HIGHWAY, {"false_positive_rate": 0.3}, 12, 12),
    "five frames a second": (HIGHWAY, {"fps": 5}, 12, 12),
    "two frames a second": (
        [drive_down(300), drive_down(380), drive_up(700, 1)], {"fps": 2, "miss_rate": 0}, 2, 1,
    ),
}  # fmt: skip


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 2))))
@pytest.mark.parametrize("scene", SCENES)
def test_counts_are_exact(scene, seed):
    vehicles, options, down_count, up_count = SCENES[scene]
    counts = count_vehicles(vehicles, [LINE], seed=seed, **options)
    directions = [crossing.direction for crossing in counts.crossings]
    assert (directions.count("down"), directions.count("up")) == (down_count, up_count)


def test_crossing_time_is_when_the_box_clears_the_line():
    [crossing] = count_vehicles(SCENES["stop and go on the line"][0], [LINE]).crossings
    assert crossing.time == pytest.approx(6.95, abs=0.15)


def test_only_crossings_between_the_line_ends_count():
    counts = count_vehicles(
        [drive_down(300), drive_down(900), drive_up(1000)],
        ["west=0,360,640,360", "east=1280,300,640,420"],
    )
    assert counts.totals() == {
        "west": {"up": {}, "down": {"car": 1}},
        "east": {"up": {"car": 1}, "down": {"car": 1}},
    }


@pytest.mark.parametrize("line", ["640,0,640,720", "640,720,600,0"])
def test_steep_line_directions_ignore_the_order_of_its_ends(line):
    [crossing] = count_vehicles([Vehicle([(0, 0, 300), (5, 1280, 300)])], [line]).crossings
    assert crossing.direction == "right"


def test_line_at_the_frame_edge_counts_boxes_that_never_clear_it():
    assert count_vehicles([drive_down(300)], ["0,680,1280,680"], miss_rate=0).total == 1
