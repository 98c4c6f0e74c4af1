from itertools import pairwise

import numpy as np
import pytest

from darkcl.analytics.clock import Clock, Intervals, parse_start_time, parse_timezone
from darkcl.errors import UsageError


def make_clock(start_time, zone="Europe/Oslo"):
    return Clock(parse_start_time(start_time, parse_timezone(zone)), "a test")


@pytest.mark.parametrize(
    ("start_time", "expected"),
    [
        ("2024-03-31T01:59:30", "2024-03-31T03:00:30.250+02:00"),
        ("2024-10-27T02:59:30+02:00", "2024-10-27T02:00:30.250+01:00"),
        ("2024-05-14T05:14:00Z", "2024-05-14T07:15:00.250+02:00"),
    ],
)
def test_clock_time_follows_daylight_saving(start_time, expected):
    assert make_clock(start_time).format_times([60.25]) == [expected]


@pytest.mark.parametrize("seed", range(12))
def test_intervals_align_to_the_clock_through_daylight_saving(seed):
    random = np.random.default_rng(seed)
    day, zone = [("03-30", "Europe/Oslo"), ("10-26", "Europe/Oslo"), ("06-01", "Asia/Kathmandu")][
        seed % 3
    ]
    clock = make_clock(
        f"2024-{day}T{random.integers(12, 24)}:14:{random.integers(10, 60)}.125", zone
    )
    length = (900, 3600, 6 * 3600, 24 * 3600)[seed % 4]
    bounds = Intervals(0, 2 * 86400, length, clock).bounds
    assert bounds[0][0] <= 0 < bounds[0][1] and bounds[-1][0] <= 2 * 86400 < bounds[-1][1]
    assert all(first[1] == second[0] for first, second in pairwise(bounds))
    for start, end in bounds:
        moment = clock.get_datetime(start)
        assert (3600 * moment.hour + 60 * moment.minute) % length == 0
        assert (moment.second, moment.microsecond) == (0, 0)
        assert abs(end - start - length) in ((0,) if length <= 3600 else (0, 3600))
    times = random.uniform(0, 2 * 86400, 20).tolist()
    assert clock.format_times(times) == list(map(clock.format_time, times))


@pytest.mark.parametrize(
    ("start_time", "zone", "message"),
    [
        ("2024-03-31T02:30:00", "Europe/Oslo", "does not exist"),
        ("2024-10-27T02:30:00", "Europe/Oslo", "occurs twice"),
        ("14/05/2024 07:14", "Europe/Oslo", "not of the form"),
        ("2024-05-14T07:14:00", "Europe/Olso", "did you mean 'Europe/Oslo'"),
    ],
)
def test_invalid_clock_is_rejected(start_time, zone, message):
    with pytest.raises(UsageError, match=message):
        make_clock(start_time, zone)
