"""Exact statistics of values that come in batches."""

import numpy as np

from darkcl.tracking.table import Float64Array, Indices


class Distribution:
    """A multiset. Speeds and headways repeat, so it stays small. A statistic needs a value.

    Attributes:
        values: The distinct values, in ascending order.
        frequencies: How often each of `values` occurs.
    """

    def __init__(self) -> None:
        self.values: Float64Array = np.empty(0)
        self.frequencies: Indices = np.empty(0, np.intp)
        self._sum = 0.0

    def __len__(self) -> int:
        return int(self.frequencies.sum())

    def add_values(self, values: Float64Array) -> None:
        self._sum += float(values.sum())
        distinct, frequencies = np.unique(values, return_counts=True)
        indices = self.values.searchsorted(distinct)
        is_new = indices == self.values.searchsorted(distinct, "right")
        self.frequencies[indices[~is_new]] += frequencies[~is_new]
        self.values = np.insert(self.values, indices[is_new], distinct[is_new])
        self.frequencies = np.insert(self.frequencies, indices[is_new], frequencies[is_new])

    def compute_mean(self) -> float:
        return self._sum / len(self)

    def compute_median(self) -> float:
        return float(self._find_neighbors((len(self) - 1) / 2).mean())

    def compute_quantile(self, fraction: float) -> float:
        """Return the quantile at `fraction`, from 0 to 1, interpolated linearly."""
        rank = (len(self) - 1) * fraction
        return float(np.quantile(self._find_neighbors(rank), rank % 1))

    def _find_neighbors(self, rank: float) -> Float64Array:
        """Return the values below and above the zero-based `rank`."""
        ranks = np.floor(rank), np.ceil(rank)
        return self.values[self.frequencies.cumsum().searchsorted(ranks, "right")]
