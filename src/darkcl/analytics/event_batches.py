"""Reading a list or a `SpilledList` of events in batches, so that memory does not grow with it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from darkcl.analytics.spilled_list import BATCH_LENGTH, SpilledList, extract_columns

_Item = TypeVar("_Item")


def read_batches(events: Sequence[_Item], first_index: int = 0) -> Iterator[Sequence[_Item]]:
    """Yield the events from `first_index` on, in batches that are not empty."""
    for start in range(first_index, len(events), BATCH_LENGTH):
        yield events[start : start + BATCH_LENGTH]


def read_columns(events: Sequence[object], *names: str) -> Iterator[list[Sequence[Any]]]:
    """Yield, for each batch, one column for each of the fields `names`."""
    if isinstance(events, SpilledList):
        return events.read_columns(names)
    return (extract_columns(batch, names) for batch in read_batches(events))


def read_sorted_columns(events: Sequence[object], *names: str) -> Iterator[list[NDArray[Any]]]:
    """Yield batches in the stable order of time: the times, and an object array for each name.

    Only the events that precede an earlier one are held back, and a camera has few of those.
    """
    minima = [min(times) for (times,) in read_columns(events, "time")]
    later_minima = list(accumulate(reversed(minima[1:]), min, initial=math.inf))
    held = [np.empty(0), *(np.empty(0, object) for _ in names)]
    for columns in read_columns(events, "time", *names):
        batch = [
            np.fromiter(column, old.dtype, len(column))
            for old, column in zip(held, columns, strict=True)
        ]
        later_minimum = later_minima.pop()
        if not len(held[0]) and (np.diff(batch[0], append=later_minimum) >= 0).all():
            yield batch
            continue
        held = [np.concatenate(pair) for pair in zip(held, batch, strict=True)]
        order = held[0].argsort(kind="stable")
        ready_count = np.count_nonzero(held[0] <= later_minimum)
        if ready_count:
            yield [column[order[:ready_count]] for column in held]
        held = [column[order[ready_count:]] for column in held]


def count_values(events: Sequence[object], *names: str) -> Counter[tuple[Any, ...]]:
    """Return how many events have each tuple of the fields `names`, in order of appearance."""
    value_counts: Counter[tuple[Any, ...]] = Counter()
    for columns in read_columns(events, *names):
        value_counts.update(zip(*columns, strict=True))
    return value_counts
