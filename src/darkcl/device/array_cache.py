"""The disk cache of packed weights: large entries that are memory-mapped, within a size limit."""

import mmap
import os
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darkcl.utils.checksum import sum_words
from darkcl.utils.files import get_cache_directory, write_atomically
from darkcl.utils.integers import round_up
from darkcl.utils.memory import PAGE_BYTES

MAX_TOTAL_BYTES = 2 << 30
_CHECKSUM = struct.Struct("<I")


class ArrayCache:
    """Named lists of byte arrays. The least recently used entries are deleted at its limit.

    An entry is its arrays, each padded with zeros to a page, and then their checksum. A damaged
    entry reads as missing, and a directory that cannot be written only costs time.
    """

    def __init__(self, max_total_bytes: int = MAX_TOTAL_BYTES) -> None:
        self.directory = get_cache_directory() / "packed-weights"
        self._max_total_bytes = max_total_bytes

    def map_entry(self, name: str, sizes: Sequence[int]) -> list[NDArray[np.uint8]] | None:
        """Return the padded arrays of `sizes` bytes. Writing to them does not change the file."""
        path, offsets = self.directory / name, _compute_offsets(sizes)
        try:
            with path.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        except (OSError, ValueError):  # the second is for an empty file
            return None
        if len(mapping) != offsets[-1] + _CHECKSUM.size:
            return None
        data = np.frombuffer(mapping, np.uint8, offsets[-1])
        if _CHECKSUM.pack(sum_words(data)) != mapping[offsets[-1] :]:
            return None
        with suppress(OSError):
            os.utime(path)
        return np.split(data, offsets[1:-1])

    def write_entry(
        self, name: str, sizes: Sequence[int], arrays: Iterable[NDArray[np.uint8]]
    ) -> None:
        """Store `arrays`, which are consumed one at a time, unless they exceed the size limit."""
        entry_size = _compute_offsets(sizes)[-1] + _CHECKSUM.size
        if entry_size > self._max_total_bytes:
            return
        self._evict_entries(self._max_total_bytes - entry_size)
        with (
            suppress(OSError),
            write_atomically(self.directory / name, durable=False) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            checksum = 0
            for array in arrays:
                pages, tail = np.split(array, [array.size - array.size % PAGE_BYTES])
                for part in pages, np.pad(tail, (0, -tail.size % PAGE_BYTES)):
                    checksum += sum_words(part)
                    file.write(part.data)
            file.write(_CHECKSUM.pack(checksum % 2**32))

    def _evict_entries(self, max_remaining_bytes: int) -> None:
        statuses: dict[Path, os.stat_result] = {}
        with suppress(OSError):  # another process may be deleting entries too
            for path in self.directory.iterdir():
                statuses[path] = path.stat()
        total_bytes = 0
        for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime_ns):
            total_bytes += statuses[path].st_size
            if total_bytes > max_remaining_bytes:
                with suppress(OSError):
                    path.unlink()


def _compute_offsets(sizes: Sequence[int]) -> list[int]:
    """Return each array's offset in an entry, and then the end of the last."""
    return list(accumulate((round_up(size, PAGE_BYTES) for size in sizes), initial=0))
