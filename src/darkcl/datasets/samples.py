"""Images with their labels, packed so that one NumPy operation gathers a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darkcl.datasets.labels import LabelRow
from darkcl.utils.integers import concatenate_ranges


@dataclass(frozen=True)
class Samples:
    """The images of one split.

    Attributes:
        sizes: (image_count, 2): width and height in pixels, after EXIF orientation.
        ground_truth: (box_count, 5): class id, cx, cy, w, h as fractions of the image, in image
            order. For classification, each image has one box that covers it.
        box_counts: (image_count,): the number of `ground_truth` rows of each image.
        difficult: The same images with the objects that need not be detected.
        crowds: The same images with the regions in which unmatched detections are not scored.
    """

    paths: tuple[Path, ...]
    sizes: NDArray[np.int64]
    ground_truth: NDArray[np.float32]
    box_counts: NDArray[np.int64]
    difficult: "Samples | None" = None
    crowds: "Samples | None" = None

    @staticmethod
    def from_rows(paths: Sequence[Path], rows_by_image: Sequence[Sequence[LabelRow]]) -> "Samples":
        """Pack the labels. Every size is 1x1 until `read_image_sizes` replaces it."""
        return Samples(
            tuple(paths),
            np.ones((len(paths), 2), np.int64),
            np.array([row for rows in rows_by_image for row in rows], np.float32).reshape(-1, 5),
            np.array([len(rows) for rows in rows_by_image], np.int64),
        )

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def class_ids(self) -> NDArray[np.int64]:
        """The class of each `ground_truth` row."""
        return self.ground_truth[:, 0].astype(np.int64)

    @cached_property
    def _row_offsets(self) -> NDArray[np.int64]:
        return np.cumsum(self.box_counts) - self.box_counts

    def get_ground_truth(self, image_index: int) -> NDArray[np.float32]:
        """Return the `ground_truth` rows of one image."""
        offset = self._row_offsets[image_index]
        return self.ground_truth[offset : offset + self.box_counts[image_index]]

    def gather_ground_truth(
        self, image_indices: NDArray[np.int64]
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return the rows of these images, and each row's position in `image_indices`."""
        box_counts = self.box_counts[image_indices]
        positions = np.repeat(np.arange(len(image_indices)), box_counts)
        return self.ground_truth[
            concatenate_ranges(self._row_offsets[image_indices], box_counts)
        ], positions

    def select_images(self, image_indices: NDArray[np.int64]) -> "Samples":
        paths = tuple(self.paths[index] for index in image_indices)
        ground_truth, _ = self.gather_ground_truth(image_indices)
        return Samples(
            paths,
            self.sizes[image_indices],
            ground_truth,
            self.box_counts[image_indices],
            difficult=self.difficult.select_images(image_indices) if self.difficult else None,
            crowds=self.crowds.select_images(image_indices) if self.crowds else None,
        )

    def count_boxes_per_class(self, class_count: int) -> NDArray[np.int64]:
        return np.bincount(self.class_ids, minlength=class_count)

    def compute_box_sizes(
        self, input_size: tuple[int, int], letterbox: bool = False
    ) -> NDArray[np.float64]:
        """Return each box's width and height in the pixels of a network input."""
        image_sizes = np.broadcast_to(np.array(input_size, np.float64), self.sizes.shape)
        if letterbox:
            image_sizes = self.sizes * (image_sizes / self.sizes).min(axis=1, keepdims=True)
        relative_sizes = self.ground_truth[:, 3:].astype(np.float64)
        return np.repeat(image_sizes, self.box_counts, axis=0) * relative_sizes
