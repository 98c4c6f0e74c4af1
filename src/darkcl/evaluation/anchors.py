"""Fit anchors to the box sizes of a data set."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import UsageError
from darkcl.vision.boxes import compute_iou_from_areas

_MAX_SAMPLE_SIZE = 20_000  # a sample this large moves the centroids by well under a pixel
_MAX_ANCHOR_COUNT = 100
_RESTART_COUNT = 4
_MAX_ITERATIONS = 100
# These two are in the logarithm of a side.
_GRID_CELL_SIZE = 0.04
_CONVERGENCE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Anchors:
    """`sizes` are (width, height) rows by increasing area.

    `mean_iou` is the mean over the boxes of the IoU with the best anchor.
    """

    sizes: NDArray[np.float64]
    mean_iou: float

    def round_to_pixels(self) -> list[tuple[int, int]]:
        return [(max(round(width), 1), max(round(height), 1)) for width, height in self.sizes]


def fit_anchors(box_sizes: NDArray[np.floating], anchor_count: int, seed: int = 0) -> Anchors:
    """Cluster (width, height) rows by k-means on their logarithms, so small boxes count fully."""
    if not 1 <= anchor_count <= _MAX_ANCHOR_COUNT:
        raise UsageError(
            f"the number of anchors must be in [1, {_MAX_ANCHOR_COUNT}], got {anchor_count}"
        )
    if not len(box_sizes):
        raise UsageError("the training images have no boxes to fit anchors to")
    rng = np.random.default_rng(seed)
    sample = box_sizes[rng.permutation(len(box_sizes))[:_MAX_SAMPLE_SIZE]].astype(np.float64)
    solutions = [
        np.exp(_run_k_means(np.log(sample), anchor_count, rng)) for _ in range(_RESTART_COUNT)
    ]
    best = max(solutions, key=lambda anchor_sizes: _compute_mean_iou(sample, anchor_sizes))
    return Anchors(best[np.argsort(best.prod(axis=1))], _compute_mean_iou(sample, best))


def _run_k_means(
    points: NDArray[np.float64], cluster_count: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return the centroids of (n, 2) `points`, by k-means++ seeding and Lloyd's algorithm."""
    coordinates = np.ascontiguousarray(points.T)  # NumPy is slow along a short last axis
    squared_distances = np.full(len(points), np.inf)
    centroids = points[rng.integers(len(points), size=1)]
    while len(centroids) < cluster_count:
        to_newest = ((coordinates - centroids[-1, :, None]) ** 2).sum(axis=0) + 1e-12
        squared_distances = np.minimum(squared_distances, to_newest)
        probabilities = squared_distances / squared_distances.sum()
        centroids = np.vstack([centroids, rng.choice(points, p=probabilities)])

    # The points in one cell of a fine grid are clustered together, as their weighted mean.
    cells = np.rint(coordinates / _GRID_CELL_SIZE).astype(np.int64)
    _, cell_indices, cell_weights = np.unique(
        (cells[0] << 32) + cells[1], return_inverse=True, return_counts=True
    )
    cell_sums = np.array([np.bincount(cell_indices, values) for values in coordinates])
    cell_means = (cell_sums / cell_weights).T
    for _ in range(_MAX_ITERATIONS):
        clusters = ((centroids**2).sum(axis=1) - 2 * cell_means @ centroids.T).argmin(axis=1)
        point_counts = np.bincount(clusters, cell_weights, cluster_count)[:, None]
        sums = np.stack([np.bincount(clusters, row, cluster_count) for row in cell_sums], axis=1)
        previous = centroids
        centroids = np.where(point_counts > 0, sums / np.maximum(point_counts, 1), previous)
        if np.abs(centroids - previous).max() < _CONVERGENCE_TOLERANCE:
            break
    return centroids


def _compute_mean_iou(box_sizes: NDArray[np.float64], anchor_sizes: NDArray[np.float64]) -> float:
    """Return the mean IoU of each box with its best anchor, when their centers coincide."""
    width, height = np.ascontiguousarray(box_sizes.T)
    anchor_width, anchor_height = anchor_sizes.T[..., None]
    intersection = np.minimum(width, anchor_width) * np.minimum(height, anchor_height)
    iou = compute_iou_from_areas(intersection, width * height, anchor_width * anchor_height)
    return float(iou.max(axis=0).mean())
