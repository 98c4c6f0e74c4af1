"""Pinned host buffers for small transfers that do not block the host."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from darkcl.device.context import Event
from darkcl.device.queue import Queue
from darkcl.kernels.tensor import Storage
from darkcl.runtime.program import Workspace

RING_SLOT_COUNT = 8  # the number of transfers by which the host may run ahead of the device


@dataclass
class StagingSlot:
    """One host buffer of a ring.

    Attributes:
        events: The transfers in progress, in queue order. They must stay referenced, because
            releasing a transfer's event blocks until it completes.
        before_reuse: Called once those transfers are complete, to save a downloaded value.
    """

    host_buffer: NDArray[Any]
    events: list[Event] = field(default_factory=list)
    before_reuse: Callable[[], object] | None = None


class StagingRing:
    """Pinned arrays of one shape and dtype, reused in round-robin order."""

    def __init__(self, queue: Queue, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._queue = queue
        slot_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        memory = queue.allocate_pinned(RING_SLOT_COUNT * slot_bytes).view(dtype)
        self._slots = cycle([StagingSlot(a) for a in memory.reshape(RING_SLOT_COUNT, *shape)])

    def acquire_slot(self) -> StagingSlot:
        """Wait for the oldest slot's transfers, and return it."""
        slot = next(self._slots)
        if slot.events:
            self._queue.wait_for_event(slot.events[-1])
            slot.events.clear()
        if slot.before_reuse:
            slot.before_reuse()
            slot.before_reuse = None
        return slot


class StagedUploader:
    """Uploads successive values of one storage, in queue order and without waiting."""

    def __init__(self, workspace: Workspace, storage: Storage, dtype: DTypeLike) -> None:
        self._queue = workspace.queue
        self._buffer = workspace.get_buffer(storage)
        self._ring = StagingRing(self._queue, (storage.size // np.dtype(dtype).itemsize,), dtype)

    @contextmanager
    def stage_upload(self) -> Iterator[NDArray[Any]]:
        """Yield a flat array to fill, and then enqueue its upload."""
        slot = self._ring.acquire_slot()
        yield slot.host_buffer
        slot.events.append(self._queue.start_write(self._buffer, slot.host_buffer))
