"""A checksum for large arrays, which runs at the speed of memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sum_words(array: NDArray[Any]) -> int:
    """Return the sum of a contiguous array's 32-bit words, modulo 2**32.

    It detects damage and other accidental changes. It does not identify the content.
    """
    return int(array.reshape(-1).view(np.uint32).sum(dtype=np.uint32))
