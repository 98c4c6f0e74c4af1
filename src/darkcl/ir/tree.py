"""A class hierarchy, as in YOLO9000's WordTree."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tree:
    """One node per class. `parents[i]` is the index of an earlier node, or -1 for a root."""

    names: tuple[str, ...] = field(repr=False)
    parents: tuple[int, ...] = field(repr=False)

    @cached_property
    def group_sizes(self) -> tuple[int, ...]:
        """The size of each group of consecutive siblings. A group shares one softmax."""
        return tuple(len(list(siblings)) for _, siblings in itertools.groupby(self.parents))

    def iterate_ancestors(self) -> Iterator[NDArray[np.int64]]:
        """Yield each node's ancestor 1, 2, 4, ... levels up (pointer jumping), or -1 for none."""
        ancestors = np.array(self.parents, np.int64)
        while (ancestors >= 0).any():
            yield ancestors
            ancestors = np.where(ancestors < 0, -1, ancestors[ancestors])

    def compute_absolute_probabilities(
        self, conditional: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """Multiply each probability along the last axis by those of its ancestors."""
        result = conditional
        for ancestors in self.iterate_ancestors():
            result = np.where(ancestors < 0, result, result * result[..., ancestors])
        return result
