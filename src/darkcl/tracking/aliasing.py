"""Association at frame rates so low that the nearest box may be the following vehicle.

Two frames cannot tell a vehicle from its follower. Three usually can, because a vehicle's velocity
is nearly constant and the spacing of vehicles is not. Distances are in box sizes.
"""

from collections import deque

import numpy as np

from darkcl.tracking.affinity import (
    compute_distance_affinity,
    compute_distances,
    compute_size_changes,
    solve_assignment,
)
from darkcl.tracking.table import Float64Array, Indices, Mask

MIN_HEADWAY_SECONDS = 0.6  # between two vehicles in one lane

_MAX_STEP = 6.0  # per frame
_MAX_RESIDUAL, _MAX_RESIDUAL_PER_STEP = 0.3, 0.1
_SPEED_COST = 0.025  # prefers the slower of two triples with equal residuals
_MAX_TRIPLES = 200_000  # bounds the time and memory of a frame
_RECENT_VELOCITY_COUNT = 32
_VELOCITY_TOLERANCE = 0.15  # relative
_SUPPORT_BONUS = 0.2  # subtracted from the residual of a triple with a common velocity
_FULL_SUPPORT_DIVISOR, _MIN_FULL_SUPPORT_COUNT = 3, 2  # a third of the recent velocities
_SUPPORTED_AFFINITY = 2  # added, so that a common velocity outranks any distance
# Absolute log2 ratios of a box's sides in successive frames.
_MAX_SIZE_CHANGE, _MAX_CLIPPED_SIZE_CHANGE, _MAX_UNCLIPPED_SIZE_CHANGE = 1, 2, 0.2


class TripleMatcher:
    """Pairs the boxes of two frames by those of a third, and by recent velocities."""

    def __init__(self) -> None:
        self._velocities: deque[Float64Array] = deque(maxlen=_RECENT_VELOCITY_COUNT)

    def match_boxes(
        self,
        boxes: tuple[Float64Array, Float64Array, Float64Array],
        intervals: tuple[float, float],
        gating_radius: float,
    ) -> tuple[Indices, Indices, Mask]:
        """Return the paired indices of the first two frames, and which pairs are unverified.

        An unverified pair has an alternative, and is only the nearest within `gating_radius`.
        """
        first, second, third = boxes
        triples = self._match_triples(boxes, intervals)
        is_candidate = find_candidates(first, second)
        rows, columns = np.nonzero(is_candidate)
        support = np.zeros((len(first), len(second)))
        support[rows, columns] = self._compute_support(first[rows], second[columns], intervals[0])
        radii, headings = np.full(len(first), gating_radius), np.zeros((len(first), 2))
        affinity = compute_distance_affinity(first, second, radii, headings)
        is_unique = is_candidate & find_unique_pairs(first, second)
        affinity[is_unique] = 1
        affinity = np.where(support == 1, _SUPPORTED_AFFINITY + np.maximum(affinity, 0), affinity)
        affinity[triples[:, 0]] = affinity[:, triples[:, 1]] = 0
        rows, columns = solve_assignment(affinity)
        is_isolated = is_unique & ~find_candidates(second, third).any(axis=1)
        is_verified = ((support == 1) | is_isolated)[rows, columns]
        is_unverified = np.r_[np.zeros(len(triples), np.bool_), ~is_verified]
        return np.r_[triples[:, 0], rows], np.r_[triples[:, 1], columns], is_unverified

    def _match_triples(
        self, boxes: tuple[Float64Array, Float64Array, Float64Array], intervals: tuple[float, float]
    ) -> Indices:
        """Return disjoint triples, selected greedily by cost, and record their velocities."""
        first, second, third = boxes
        triples, residuals, steps = find_triples(first, second, third, intervals[1] / intervals[0])
        support = self._compute_support(first[triples[:, 0]], second[triples[:, 1]], intervals[0])
        costs = residuals + _SPEED_COST * steps / intervals[0] - _SUPPORT_BONUS * support
        selected: list[list[int]] = []
        used: set[tuple[int, int]] = set()  # (frame, index)
        for triple in triples[np.argsort(costs, kind="stable")].tolist():
            if used.isdisjoint(enumerate(triple)):
                used.update(enumerate(triple))
                selected.append(triple)
        triples = np.array(selected, np.intp).reshape(-1, 3)
        self._velocities.extend(
            _compute_velocities(first[triples[:, 0]], second[triples[:, 1]], intervals[0])
        )
        return triples

    def _compute_support(
        self, first: Float64Array, second: Float64Array, interval: float
    ) -> Float64Array:
        """Return each pair's support in [0, 1]: 1 if enough recent velocities are similar."""
        recent = np.reshape(self._velocities, (-1, 2))
        velocities = _compute_velocities(first, second, interval)[:, None]
        errors = np.linalg.norm(velocities - recent, axis=2)
        is_similar = errors < _VELOCITY_TOLERANCE * np.linalg.norm(recent, axis=1)
        full_support_count = max(len(recent) / _FULL_SUPPORT_DIVISOR, _MIN_FULL_SUPPORT_COUNT)
        support: Float64Array = np.minimum(is_similar.sum(axis=1) / full_support_count, 1)
        return support


def _compute_velocities(first: Float64Array, second: Float64Array, interval: float) -> Float64Array:
    size = np.maximum(first[:, 2:], second[:, 2:]).max(axis=1, keepdims=True)  # ignores clipping
    velocities: Float64Array = (second[:, :2] - first[:, :2]) / size / interval
    return velocities


def find_candidates(first: Float64Array, second: Float64Array) -> Mask:
    """Return for every pair of boxes whether one vehicle can have them in successive frames."""
    return (compute_distances(first, second) < _MAX_STEP) & _has_similar_size(first, second)


def _has_similar_size(first: Float64Array, second: Float64Array) -> Mask:
    changes = compute_size_changes(first, second)
    largest, smallest = changes.max(axis=0), changes.min(axis=0)
    # The frame's edge shortens one side only.
    is_clipped = (largest < _MAX_CLIPPED_SIZE_CHANGE) & (smallest < _MAX_UNCLIPPED_SIZE_CHANGE)
    return np.asarray((largest < _MAX_SIZE_CHANGE) | is_clipped)


def find_unique_pairs(first: Float64Array, second: Float64Array) -> Mask:
    """Return for every pair of boxes whether neither has a second candidate."""
    is_candidate = find_candidates(first, second)
    return np.outer(is_candidate.sum(axis=1) <= 1, is_candidate.sum(axis=0) <= 1)


def find_triples(
    first: Float64Array, second: Float64Array, third: Float64Array, interval_ratio: float
) -> tuple[Indices, Float64Array, Float64Array]:
    """Find the boxes of three frames that fit a constant velocity.

    `interval_ratio` is the second frame interval divided by the first. Return the index triples,
    with the shape (n, 3), their residuals, and the lengths of their first steps.
    """
    rows, columns = np.nonzero(find_candidates(first, second))
    steps = compute_distances(first, second)[rows, columns]
    shortest = np.argsort(steps)[: _MAX_TRIPLES // max(len(third), 1)]
    rows, columns, steps = rows[shortest], columns[shortest], steps[shortest]

    predicted = extrapolate_boxes(first[rows], second[columns], interval_ratio)
    residuals = compute_distances(predicted, third)
    is_valid = residuals < _MAX_RESIDUAL + _MAX_RESIDUAL_PER_STEP * steps[:, None]
    pairs, third_indices = np.nonzero(is_valid & _has_similar_size(predicted, third))
    triples = np.column_stack([rows[pairs], columns[pairs], third_indices])
    return triples, residuals[pairs, third_indices], steps[pairs]


def extrapolate_boxes(
    first: Float64Array, second: Float64Array, interval_ratio: float | Float64Array
) -> Float64Array:
    """Move each box of `second` by `interval_ratio` times its displacement from `first`."""
    predicted = second.copy()
    predicted[:, :2] += (second[:, :2] - first[:, :2]) * interval_ratio
    return predicted
