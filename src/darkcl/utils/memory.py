"""Page-aligned arrays. A CPU's OpenCL runtime reads those in place, and copies any other."""

import ctypes

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from darkcl.utils.integers import round_up

PAGE_BYTES = 4096  # A system with larger pages has multiples of it.


def get_address(array: NDArray[np.generic]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def allocate_aligned(byte_count: int) -> NDArray[np.uint8]:
    """Return uninitialized bytes that start at a page boundary."""
    memory = np.empty(byte_count + PAGE_BYTES, np.uint8)
    start = -get_address(memory) % PAGE_BYTES
    return memory[start : start + byte_count]


def view_pages(array: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], int, int]:
    """Return the whole pages that hold `array`, and its start and end in them.

    `array` has no negative stride. The view does not keep it alive, and must only be read.
    """
    address = get_address(array)
    start = address % PAGE_BYTES
    steps = zip(array.shape, array.strides, strict=True)
    end = start + sum((length - 1) * stride for length, stride in steps) + 1
    first_byte = np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(address - start))
    return as_strided(first_byte, (round_up(end, PAGE_BYTES),), (1,), writeable=False), start, end
