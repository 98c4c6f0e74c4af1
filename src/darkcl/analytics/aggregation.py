"""Crossings and movements summed over intervals."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from darkcl.analytics.clock import Intervals
from darkcl.analytics.counts import Counts
from darkcl.analytics.event_batches import read_sorted_columns
from darkcl.analytics.events import TIME_DECIMALS

_TIME_RESOLUTION_SECONDS = 10**-TIME_DECIMALS

# A line and a direction, or an origin and a destination. An arm that was not seen is None.
Flow: TypeAlias = tuple[str | None, str | None]


class IntervalTotal(NamedTuple):
    """The events of one flow in [start, end) seconds."""

    start: float
    end: float
    flow: Flow
    observed_seconds: float
    # By class name. None if the interval was not observed, or the counts are unreliable.
    class_counts: Counter[str] | None


def make_intervals(counts: Counts, interval: float) -> Intervals:
    """Return the intervals of `interval` seconds that cover the source."""
    first_time, end_time = counts.get_time_range()
    # `end_time` is exclusive.
    last_time = max(first_time, counts.end, end_time - _TIME_RESOLUTION_SECONDS)
    return Intervals(first_time, last_time, interval, counts.clock)


def aggregate_crossings(counts: Counts, interval: float) -> Iterator[IntervalTotal]:
    """Yield a total for each line and direction in every `interval` seconds of the source."""
    flows = [(line.name, direction) for line in counts.lines for direction in line.directions]
    return _aggregate_events(counts, interval, flows, [counts.crossings], ("line", "direction"))


def aggregate_movements(counts: Counts, interval: float) -> Iterator[IntervalTotal]:
    """Yield a total for each pair of arms, and for each arm alone, in every interval."""
    names = [*(arm.name for arm in counts.arms), None]
    flows = [(origin, destination) for origin in names for destination in names][:-1]
    event_lists = counts.movements, counts.incomplete_movements
    return _aggregate_events(counts, interval, flows, event_lists, ("origin", "destination"))


def _count_by_interval(
    events: Sequence[object], flow_fields: tuple[str, str], intervals: Intervals
) -> Iterator[tuple[int, Flow, str, int]]:
    """Yield an interval's index, a flow, a class name and a partial count, by ascending index."""
    for times, *keys in read_sorted_columns(events, *flow_fields, "name"):
        rows = zip(intervals.find_indices(times), *(key.tolist() for key in keys), strict=True)
        for (index, first, second, name), count in Counter(rows).items():
            yield index, (first, second), name, count


def _aggregate_events(
    counts: Counts,
    interval: float,
    flows: Sequence[Flow],
    event_lists: Sequence[Sequence[object]],
    flow_fields: tuple[str, str],
) -> Iterator[IntervalTotal]:
    intervals = make_intervals(counts, interval)
    streams = [_count_by_interval(events, flow_fields, intervals) for events in event_lists]
    partial_counts = heapq.merge(*streams, key=itemgetter(0))
    pending = next(partial_counts, None)
    for index, (start, end) in enumerate(intervals.bounds):
        bins: defaultdict[Flow, Counter[str]] = defaultdict(Counter)
        while pending and pending[0] == index:
            _, flow, name, count = pending
            bins[flow][name] += count
            pending = next(partial_counts, None)
        observed_seconds = counts.get_observed_seconds(start, end)
        for flow in flows:
            class_counts = bins[flow]
            is_valid = not counts.unreliable and (observed_seconds or class_counts)
            yield IntervalTotal(
                start, end, flow, observed_seconds, class_counts if is_valid else None
            )
