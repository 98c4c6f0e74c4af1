import os

import numpy as np
import pytest

from darkcl.device.array_cache import ArrayCache

SIZES = [5000, 6]
ARRAYS = [np.random.default_rng(0).integers(1, 256, size, np.uint8) for size in SIZES]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache with room for two entries."""
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    return ArrayCache(max_total_bytes=30_000)


def test_mapped_arrays_are_aligned_and_private(cache):
    cache.write_entry("a", SIZES, ARRAYS)
    for _ in range(2):
        for mapped, expected in zip(cache.map_entry("a", SIZES), ARRAYS, strict=True):
            np.testing.assert_array_equal(mapped[: len(expected)], expected)
            assert mapped.ctypes.data % 4096 == 0
            mapped[:] = 0


@pytest.mark.parametrize("damage", [lambda _: b"", lambda d: d[:-1], lambda d: b"\0" + d[1:]])
def test_damaged_entry_is_missing(cache, damage):
    cache.write_entry("a", SIZES, ARRAYS)
    path = cache.directory / "a"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.map_entry("a", SIZES) is None


def test_least_recently_used_entry_is_evicted(cache):
    for seconds, name in enumerate("ab"):
        cache.write_entry(name, SIZES, ARRAYS)
        os.utime(cache.directory / name, (seconds, seconds))
    cache.map_entry("a", SIZES)
    cache.write_entry("c", SIZES, ARRAYS)
    cache.write_entry("oversized", [40_000], [np.zeros(40_000, np.uint8)])
    assert sorted(path.name for path in cache.directory.iterdir()) == ["a", "c"]


def test_unwritable_directory_is_ignored(cache):
    cache.directory.touch()
    cache.write_entry("a", SIZES, ARRAYS)
    assert cache.map_entry("a", SIZES) is None
