"""Finding the pairs of intersecting boxes by sweep and prune, without testing every pair.

The sweep goes from left to right. Many boxes are first split into horizontal strips, each with its
own sweep.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.utils.integers import concatenate_ranges
from darkcl.vision.boxes import Array

MAX_SINGLE_SWEEP_BOXES = 400
CHUNK_PAIR_COUNT = 1 << 16  # keeps the temporary arrays in the cache


class _Sweep(NamedTuple):
    """Entries in sweep order. An entry overlaps in x the later ones with a key below its end."""

    box_indices: NDArray[np.intp]
    keys: NDArray[np.intp]
    end_keys: NDArray[np.intp]
    is_first_entry: NDArray[np.bool_]  # of its box, which has an entry in each strip it touches


def find_intersecting_pairs(
    left: Array, top: Array, right: Array, bottom: Array
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yield two index arrays per chunk, which together hold each intersecting pair once."""
    order = left.argsort()
    end_keys = left[order].searchsorted(right[order])
    if len(order) > MAX_SINGLE_SWEEP_BOXES:
        sweep = _split_into_strips(order, end_keys, top[order], bottom[order])
    else:
        sweep = _Sweep(order, np.arange(len(order)), end_keys, np.ones(len(order), np.bool_))

    entry_count = len(sweep.keys)
    top, bottom = top[sweep.box_indices], bottom[sweep.box_indices]
    next_entries = np.arange(1, entry_count + 1)
    pair_counts = np.maximum(sweep.keys.searchsorted(sweep.end_keys) - next_entries, 0)
    chunk_limits = np.arange(CHUNK_PAIR_COUNT, pair_counts.sum(), CHUNK_PAIR_COUNT)
    boundaries = pair_counts.cumsum().searchsorted(chunk_limits).tolist()
    for start, stop in pairwise([0, *boundaries, entry_count]):
        chunk = slice(start, stop)
        counts = pair_counts[chunk]
        first = np.arange(start, stop).repeat(counts)
        second = concatenate_ranges(next_entries[chunk], counts)
        is_pair = top[second] < bottom[chunk].repeat(counts)
        is_pair &= top[chunk].repeat(counts) < bottom[second]
        # Two boxes may be together in several strips. Use the one in which the lower box starts.
        is_pair &= sweep.is_first_entry[chunk].repeat(counts) | sweep.is_first_entry[second]
        selected = is_pair.nonzero()[0]
        yield sweep.box_indices[first[selected]], sweep.box_indices[second[selected]]


def _split_into_strips(
    order: NDArray[np.intp], end_keys: NDArray[np.intp], top: Array, bottom: Array
) -> _Sweep:
    """Return the strips' sweeps, concatenated. The arguments are sorted by the left edge."""
    box_count = len(order)
    boxes_per_strip = int(2 * box_count**0.5)
    borders = np.sort(top)[::boxes_per_strip]
    first_strips = borders.searchsorted(top, "right")
    strip_counts = np.maximum(borders.searchsorted(bottom, "right") - first_strips, 0) + 1
    strips = concatenate_ranges(first_strips, strip_counts)
    by_strip = strips.astype(np.uint16).argsort(kind="stable")  # a radix sort
    strips, ranks = strips[by_strip], np.arange(box_count).repeat(strip_counts)[by_strip]
    return _Sweep(
        box_indices=order[ranks],
        keys=strips * box_count + ranks,
        end_keys=strips * box_count + end_keys[ranks],
        is_first_entry=strips == first_strips[ranks],
    )
