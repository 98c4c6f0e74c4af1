"""Sorted lists of disjoint (start, end) intervals of source time that was not observed."""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import TypeAlias

Gap: TypeAlias = tuple[float, float]


def insert_gap(gaps: list[Gap], start: float, end: float) -> None:
    """Insert [start, end], merged with the gaps that it overlaps or touches."""
    indices = _find_overlapping(gaps, start, end)
    if overlapping := gaps[indices]:
        start, end = min(start, overlapping[0][0]), max(end, overlapping[-1][1])
    gaps[indices] = [(start, end)]


def sum_gap_seconds(gaps: list[Gap], start: float, end: float) -> float:
    """Return the number of seconds of [start, end] that lie in a gap."""
    overlapping = gaps[_find_overlapping(gaps, start, end)]
    return sum(min(end, gap_end) - max(start, gap_start) for gap_start, gap_end in overlapping)


def _find_overlapping(gaps: list[Gap], start: float, end: float) -> slice:
    return slice(
        bisect_left(gaps, start, key=itemgetter(1)), bisect_right(gaps, end, key=itemgetter(0))
    )
