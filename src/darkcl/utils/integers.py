"""Integer and index arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def concatenate_ranges(
    starts: NDArray[Any], lengths: NDArray[Any], step: int = 1
) -> NDArray[np.intp]:
    """Return the concatenation of the ranges with the given `starts`, `lengths` and `step`."""
    shifts = (starts - (lengths.cumsum() - lengths) * step).repeat(lengths)
    ranges: NDArray[np.intp] = np.arange(0, len(shifts) * step, step) + shifts
    return ranges


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def list_divisors(value: int) -> list[int]:
    return [divisor for divisor in range(1, value + 1) if value % divisor == 0]
