"""The buffer of candidate boxes that the decoders fill; see `candidates.cl`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkcl.kernels.template import Define
from darkcl.kernels.tensor import FLOAT_BYTES

CANDIDATE_HEADER_DTYPE = np.dtype(
    [
        ("count", np.uint32),  # may exceed the capacity; the excess rows were dropped
        ("not_finite", np.uint32),
        ("threshold", np.float32),
        ("entry_count", np.uint32),  # of `nms.cl`
    ]
)
WORDS_BEFORE_SCORES = 6  # the sort key, the box and the objectness


@dataclass(frozen=True)
class CandidateLayout:
    """The sizes of a candidate buffer. `candidates_per_image` is over all heads."""

    class_count: int
    candidates_per_image: int
    capacity: int

    @property
    def row_length(self) -> int:
        return WORDS_BEFORE_SCORES + self.class_count

    def compute_size(self, row_count: int) -> int:
        """Return the bytes of the header and the first `row_count` rows."""
        row_bytes = FLOAT_BYTES * self.row_length
        return CANDIDATE_HEADER_DTYPE.itemsize + min(row_count, self.capacity) * row_bytes

    def get_defines(self) -> dict[str, Define]:
        return {
            "CandidateHeader": CANDIDATE_HEADER_DTYPE,
            "CLASS_COUNT": self.class_count,
            "CANDIDATES_PER_IMAGE": self.candidates_per_image,
            "CAPACITY": self.capacity,
            "ROW_LENGTH": self.row_length,
        }

    @staticmethod
    def make_empty_header(threshold: float) -> NDArray[np.void]:
        header = np.zeros(1, CANDIDATE_HEADER_DTYPE)
        header["threshold"] = threshold
        return header

    @staticmethod
    def read_header(host_buffer: NDArray[np.uint8]) -> tuple[int, bool]:
        """Return the number of rows, and whether every objectness was finite."""
        header = np.ndarray((), CANDIDATE_HEADER_DTYPE, host_buffer.data)
        row_count, not_finite, _, _ = header.item()
        return row_count, not not_finite

    def read_rows(
        self, host_buffer: NDArray[np.uint8], row_count: int, image_count: int
    ) -> list[NDArray[np.float32]]:
        """Return each image's rows in Darknet's order, without their sort keys."""
        table = np.ndarray(
            (row_count, self.row_length),
            np.float32,
            host_buffer.data,
            offset=CANDIDATE_HEADER_DTYPE.itemsize,
        )
        keys = table[:, 0].view(np.uint32)
        order = keys.argsort()
        rows = table[order, 1:]
        first_keys = np.arange(image_count + 1) * self.candidates_per_image
        bounds = keys[order].searchsorted(first_keys).tolist()
        return [rows[bounds[index] : bounds[index + 1]] for index in range(image_count)]
