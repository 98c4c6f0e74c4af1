"""Top-k accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class ClassifierScores:
    """What `darkcl.evaluate` returns for a classifier.

    Attributes:
        names: The data set's class names.
        top: The k of `top_k`.
        true_class_ids: (images,): each image's class.
        predicted_class_ids: (images,): the class with the highest score.
        true_class_ranks: (images,): how many classes rank above the true one.
        skipped_image_count: The number of images that could not be read.
    """

    names: Sequence[str]
    top: int
    true_class_ids: NDArray[np.int64] = field(repr=False, compare=False)
    predicted_class_ids: NDArray[np.int64] = field(repr=False, compare=False)
    true_class_ranks: NDArray[np.int64] = field(repr=False, compare=False)
    skipped_image_count: int = 0

    @property
    def images(self) -> int:
        """The number of scored images."""
        return len(self.true_class_ids)

    @property
    def top1(self) -> float:
        """The fraction of images whose class has the highest score."""
        return float((self.true_class_ranks == 0).mean())

    @property
    def top_k(self) -> float:
        """The fraction of images whose class is among the `top` highest scores."""
        return float((self.true_class_ranks < self.top).mean())

    @property
    def score(self) -> float:
        """The metric that selects a run's best weights: `top1`."""
        return self.top1

    @property
    def confusion(self) -> NDArray[np.int64]:
        """Image counts, with a row per true class and a column per predicted class."""
        counts = np.zeros((len(self.names), len(self.names)), np.int64)
        np.add.at(counts, (self.true_class_ids, self.predicted_class_ids), 1)
        return counts

    def to_json(self) -> dict[str, Any]:
        """Return the content of `darkcl eval --json`. The keys are a stored format."""
        class_count = len(self.names)
        image_counts = np.bincount(self.true_class_ids, minlength=class_count).tolist()
        is_correct = self.true_class_ranks == 0
        correct_counts = np.bincount(self.true_class_ids, is_correct, class_count).tolist()
        return {
            "top1": self.top1,
            "top_k": self.top_k,
            "k": self.top,
            "images": self.images,
            "classes": [
                {"name": name, "images": image_count, "top1": correct_count / max(image_count, 1)}
                for name, image_count, correct_count in zip(
                    self.names, image_counts, correct_counts, strict=True
                )
            ],
        }
