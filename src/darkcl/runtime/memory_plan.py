"""Assign temporary storages with disjoint lifetimes to shared buffers."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import Storage


@dataclass(frozen=True, kw_only=True)
class MemoryPlan:
    """Separate buffers rather than one arena, because devices limit the size of an allocation.

    Attributes:
        buffer_sizes: The size of each shared buffer, in bytes.
        buffer_indices: The index in `buffer_sizes` of each temporary storage's buffer.
        total_bytes: The size of all shared buffers and persistent storages.
    """

    buffer_sizes: list[int]
    buffer_indices: dict[Storage, int]
    total_bytes: int


class _Lifetime(NamedTuple):
    """The indices of the first and the last launch that use a storage."""

    first: int
    last: int


@dataclass
class _SharedBuffer:
    size: int
    lifetimes: list[_Lifetime] = field(default_factory=list)  # sorted and disjoint

    def is_free_during(self, lifetime: _Lifetime) -> bool:
        index = bisect_left(self.lifetimes, lifetime)
        overlaps_previous = index > 0 and self.lifetimes[index - 1].last >= lifetime.first
        overlaps_next = index < len(self.lifetimes) and self.lifetimes[index].first <= lifetime.last
        return not (overlaps_previous or overlaps_next)


def plan_memory(launches: Sequence[Launch]) -> MemoryPlan:
    """Assign each temporary storage to the first buffer that is free during its lifetime."""
    lifetimes = _compute_lifetimes(launches)
    temporaries = [storage for storage in lifetimes if not storage.persistent]
    buffers: list[_SharedBuffer] = []
    buffer_indices = {}
    # Largest first, so that no buffer has to grow.
    for storage in sorted(temporaries, key=lambda storage: -storage.size):
        lifetime = lifetimes[storage]
        free_indices = (i for i, buffer in enumerate(buffers) if buffer.is_free_during(lifetime))
        index = next(free_indices, len(buffers))
        if index == len(buffers):
            buffers.append(_SharedBuffer(storage.size))
        insort(buffers[index].lifetimes, lifetime)
        buffer_indices[storage] = index

    buffer_sizes = [buffer.size for buffer in buffers]
    persistent_bytes = sum(storage.size for storage in lifetimes if storage.persistent)
    return MemoryPlan(
        buffer_sizes=buffer_sizes,
        buffer_indices=buffer_indices,
        total_bytes=sum(buffer_sizes) + persistent_bytes,
    )


def list_storages(launches: Sequence[Launch]) -> list[Storage]:
    """List the distinct storages among the launches' arguments, in order of first use."""
    return list(_compute_lifetimes(launches))


def _compute_lifetimes(launches: Sequence[Launch]) -> dict[Storage, _Lifetime]:
    lifetimes: dict[Storage, _Lifetime] = {}
    for index, launch in enumerate(launches):
        for argument in launch.arguments:
            if isinstance(argument, Storage):
                first = lifetimes[argument].first if argument in lifetimes else index
                lifetimes[argument] = _Lifetime(first, index)
    return lifetimes
