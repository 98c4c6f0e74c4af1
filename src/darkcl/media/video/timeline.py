"""Monotonic times from a recorder's timestamps, and the gaps in them. All values are in seconds."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import TypeAlias, TypeVar

Gap: TypeAlias = tuple[float, float]

# A longer interval between two frames is not ordinary variation of the frame rate.
MAX_HOLD_SECONDS = 60.0
# A later first timestamp is a reading of a clock, and not an offset from the start of the file.
MAX_LEAD_IN_SECONDS = 10.0

_CLOCK_CHANGE_SECONDS = 24 * 3600.0
_LOOKAHEAD_COUNT = 16  # the longest run of outliers that is repaired
_JITTER_INTERVALS = 3
_MIN_COUNT_AFTER_PAUSE = 3
_MAX_LIVE_STEP_SECONDS = 5.0
_MIN_LIVE_STEP_SECONDS = 0.001


@dataclass(eq=False, slots=True, kw_only=True)
class Sample:
    """A video frame or an audio packet. A clock sets `time` and `interval`.

    `timestamp` is the container's value, if there is one. `lost_seconds` estimates the data lost
    just before a sample that has none. `interval` is the typical step of the preceding samples.
    """

    timestamp: float | None
    lost_seconds: float = 0.0
    time: float = 0.0
    interval: float = 0.0


SampleT = TypeVar("SampleT", bound=Sample)


class GapList:
    """Disjoint intervals in ascending order. One thread may add while another reads."""

    def __init__(self, start: float = 0.0, end: float | None = None) -> None:
        """Keep only what lies between `start` and `end`."""
        self._start, self._end = start, end or math.inf
        self._gaps: list[Gap] = []

    def add_gap(self, start: float, end: float) -> None:
        """Append a gap, or extend the last one if they touch. `start` must not decrease."""
        start, end = max(start, self._start), min(end, self._end)
        if self._gaps and start <= self._gaps[-1][1]:
            self._gaps[-1] = self._gaps[-1][0], max(end, self._gaps[-1][1])
        elif start < end:
            self._gaps.append((start, end))

    def get_between(self, start: float, end: float) -> list[Gap]:
        """Return the parts of the gaps that lie in [start, end]."""
        first_index = bisect_right(self._gaps, start, key=lambda gap: gap[1])
        clipped = ((max(low, start), min(high, end)) for low, high in self._gaps[first_index:])
        return [(low, high) for low, high in clipped if low < high]


class _IntervalEstimator:
    """The median of the latest steps, which a pause or an outlier does not move."""

    def __init__(self, nominal_interval: float) -> None:
        self._steps = deque([nominal_interval] * 2, maxlen=9)
        self.interval = nominal_interval

    def add_step(self, step: float) -> None:
        self._steps.append(step)
        self.interval = sorted(self._steps)[len(self._steps) // 2]


class FileClock:
    """Follows a file's timestamps, except where they restart, repeat or have outliers.

    With `starts_at_zero`, a first timestamp that is far from 0 becomes time 0.
    """

    def __init__(self, nominal_interval: float, *, starts_at_zero: bool) -> None:
        self._estimator = _IntervalEstimator(nominal_interval)
        self._starts_at_zero = starts_at_zero
        self._offset = 0.0  # from a timestamp to its time
        self._previous_time: float | None = None

    def assign_times(self, samples: Iterable[SampleT]) -> Iterator[SampleT]:
        """Yield `samples` with strictly increasing times. Reads ahead only at an irregular step."""
        remaining, lookahead = iter(samples), deque[SampleT]()
        while sample := (lookahead.popleft() if lookahead else next(remaining, None)):
            previous, interval = self._previous_time, self._estimator.interval
            if sample.timestamp is None:
                time = (0.0 if previous is None else previous + interval) + sample.lost_seconds
            else:
                time = sample.timestamp + self._offset
                if previous is None or not 0 < time - previous <= _JITTER_INTERVALS * interval:
                    lookahead.extend(islice(remaining, _LOOKAHEAD_COUNT - len(lookahead)))
                    time = self._repair_time(time, lookahead)
                if previous is not None:
                    self._estimator.add_step(time - previous)
            sample.time, sample.interval = time, interval
            self._previous_time = time
            yield sample

    def _repair_time(self, time: float, lookahead: Iterable[Sample]) -> float:
        following = [
            (distance, sample.timestamp + self._offset)
            for distance, sample in enumerate(lookahead, 1)
            if sample.timestamp is not None
        ]
        if self._previous_time is None:
            return self._repair_first_time(time, following)
        if time > self._previous_time:
            return self._repair_forward_step(self._previous_time, time, following)
        return self._repair_backward_step(self._previous_time, time, following)

    def _repair_first_time(self, time: float, following: list[tuple[int, float]]) -> float:
        interval = self._estimator.interval
        max_step = max(MAX_HOLD_SECONDS, _JITTER_INTERVALS * interval)
        if len(following) >= _MIN_COUNT_AFTER_PAUSE:
            (_, second), (_, third), *_ = following
            if third < time or second - time > max_step:
                estimates = sorted(later - distance * interval for distance, later in following[:3])
                time = estimates[1]
        if self._starts_at_zero and not -interval <= time <= MAX_LEAD_IN_SECONDS:
            return self._restart_at(0.0, time)
        return time

    def _repair_forward_step(
        self, previous: float, time: float, following: list[tuple[int, float]]
    ) -> float:
        for distance, later in following:
            if previous < later < time:  # The timestamps come back, so this one is an outlier.
                return self._interpolate_time(previous, later, distance)
        step = time - previous
        is_unconfirmed = step > MAX_HOLD_SECONDS and len(following) < _MIN_COUNT_AFTER_PAUSE
        if is_unconfirmed or step > _CLOCK_CHANGE_SECONDS:
            return self._restart_at(previous + self._estimator.interval, time)
        return time

    def _repair_backward_step(
        self, previous: float, time: float, following: list[tuple[int, float]]
    ) -> float:
        interval = self._estimator.interval
        is_jitter = previous - time < _JITTER_INTERVALS * interval
        for distance, later in following:
            # After a restart the timestamps also pass `previous`, but later than they are due.
            is_on_schedule = later >= previous + (distance + 1 - _JITTER_INTERVALS) * interval
            if later > previous and (is_jitter or is_on_schedule):
                return self._interpolate_time(previous, later, distance)
        return self._restart_at(previous + interval, time)

    def _interpolate_time(self, previous: float, later: float, distance: int) -> float:
        """Return a time after `previous`, given that `later` is `distance` samples further on."""
        return previous + min(self._estimator.interval, (later - previous) / (distance + 1))

    def _restart_at(self, expected_time: float, time: float) -> float:
        self._offset += expected_time - time
        return expected_time


class LiveClock:
    """Counts from a camera's first frame, across reconnections, and never reads ahead.

    It follows the steps of the timestamps where they are plausible, and else the system's clock.
    """

    def __init__(self, nominal_interval: float) -> None:
        self._estimator = _IntervalEstimator(nominal_interval)
        self._started_at = monotonic()
        self._is_started = False
        self.time = 0.0

    @property
    def elapsed_seconds(self) -> float:
        return monotonic() - self._started_at

    def assign_times(self, samples: Iterable[SampleT]) -> Iterator[SampleT]:
        """Yield the samples of one connection with strictly increasing times."""
        previous_timestamp = math.nan
        for sample in samples:
            timestamp = math.nan if sample.timestamp is None else sample.timestamp
            step, previous_timestamp = timestamp - previous_timestamp, timestamp
            sample.interval = self._estimator.interval
            if self._is_started:
                if not 0 < step < _MAX_LIVE_STEP_SECONDS:
                    step = max(self.elapsed_seconds - self.time, _MIN_LIVE_STEP_SECONDS)
                self.time += step
                self._estimator.add_step(step)
            else:
                self._is_started, self._started_at = True, monotonic()
            sample.time = self.time
            yield sample
