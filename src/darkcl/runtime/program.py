"""Allocate buffers for launches, and compile and bind their kernels for replay."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary, finalize

import numpy as np
from numpy.typing import NDArray

from darkcl.device.context import Buffer, CompileProgressCallback, Device
from darkcl.device.launching import BoundKernel
from darkcl.device.queue import Queue
from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import Storage, TensorView
from darkcl.runtime.memory_plan import plan_memory
from darkcl.utils.integers import round_up

_BUFFER_ALIGNMENT_BYTES = 64


@dataclass
class _MemoryUsage:
    """Separate from the workspace, which a buffer's finalizer must not keep alive."""

    current_bytes: int = 0
    peak_bytes: int = 0

    def add_bytes(self, byte_count: int) -> None:
        self.current_bytes += byte_count
        self.peak_bytes = max(self.peak_bytes, self.current_bytes)


class Workspace:
    """A command queue, and the buffers of the persistent storages that its programs share.

    A buffer lives as long as its `Storage` object. One thread at a time may use a workspace.
    `progress` is called while its programs compile.
    """

    def __init__(self, device: Device, progress: CompileProgressCallback | None = None) -> None:
        self.device = device
        self.queue = Queue(device)
        self.progress = progress
        self._buffers: WeakKeyDictionary[Storage, Buffer] = WeakKeyDictionary()
        self._memory_usage = _MemoryUsage()

    @property
    def peak_memory_bytes(self) -> int:
        return self._memory_usage.peak_bytes

    def fork(self, shared: Iterable[Storage], copied: Iterable[Storage]) -> "Workspace":
        """Return a workspace with its own queue. Kernels may only read the `shared` storages."""
        forked = Workspace(self.device, self.progress)
        forked._memory_usage = self._memory_usage
        for storage in copied:
            forked.write_storage(storage, self.read_storage(storage))
        for storage in shared:
            forked._buffers[storage] = self.get_buffer(storage)
            # As in `adopt_array`, the memory must outlive the kernels of this queue too.
            finalize(storage, _release_when_idle, forked.queue, self.get_buffer(storage))
        return forked

    def allocate_buffer(self, size: int, owner: object) -> Buffer:
        """Allocate `size` bytes, which count as in use until `owner` is garbage-collected."""
        size = round_up(size, _BUFFER_ALIGNMENT_BYTES)
        buffer = self.device.allocate_buffer(size)
        self._record_usage(size, owner)
        return buffer

    def adopt_array(self, storage: Storage, array: NDArray[np.uint8]) -> None:
        """Make a page-aligned array the buffer of a persistent storage on a CPU, with no copy."""
        buffer = self._buffers[storage] = self.device.wrap_array(array, is_written=True)
        self._record_usage(storage.size, storage)
        # The driver does not keep the array alive for kernels that are still running.
        finalize(storage, _release_when_idle, self.queue, buffer)

    def get_buffer(self, storage: Storage) -> Buffer:
        """Return a persistent storage's buffer. The first call allocates and initializes it."""
        if not storage.persistent:
            raise ValueError(
                f"Workspace.get_buffer() requires a persistent Storage, got {storage!r}; "
                "temporary storages are allocated by Program"
            )
        if storage not in self._buffers:
            buffer = self.allocate_buffer(storage.size, storage)
            if (data := storage.get_data()) is not None:
                self.queue.write_buffer(buffer, data)
            elif storage.zeroed:
                self.queue.enqueue_zero_fill(buffer)
            self._buffers[storage] = buffer
        return self._buffers[storage]

    def write_storage(self, storage: Storage, data: NDArray[Any]) -> None:
        """Upload `data` to the start of a storage, and wait for the transfer."""
        self.queue.write_buffer(self.get_buffer(storage), data)

    def read_storage(self, storage: Storage) -> NDArray[np.uint8]:
        """Download a storage's bytes."""
        host_buffer = np.empty(storage.size, np.uint8)
        self.queue.read_buffer(self.get_buffer(storage), host_buffer)
        return host_buffer

    def read_tensor(self, view: TensorView, image_index: int | None = None) -> NDArray[np.float32]:
        """Download a tensor, or one image of it, as an NCHW array."""
        if image_index is None:
            return view.view_as_array(self.read_storage(view.storage)).astype(np.float32, order="C")
        host_buffer = np.empty(view.storage.size // view.batch, np.uint8)
        offset = image_index % view.batch * host_buffer.size
        self.queue.read_buffer(self.get_buffer(view.storage), host_buffer, offset)
        return replace(view, batch=1).view_as_array(host_buffer).astype(np.float32, order="C")

    def _record_usage(self, size: int, owner: object) -> None:
        self._memory_usage.add_bytes(size)
        finalize(owner, self._memory_usage.add_bytes, -size)


def _release_when_idle(queue: Queue, buffer: Buffer) -> None:
    queue.finish()
    del buffer


class Program:
    """Stages of launches, bound once, whose memory plan assumes that they run in order.

    Attributes:
        launches: The launches of all stages.
        kernels: The bound kernel of each launch.
        temporary_bytes: The size of the buffers that its temporary storages share.
    """

    def __init__(self, workspace: Workspace, *stages: Sequence[Launch]) -> None:
        self.workspace = workspace
        self.launches = [launch for stage in stages for launch in stage]
        device = workspace.device
        device.compile_programs((launch.source for launch in self.launches), workspace.progress)
        plan = plan_memory(self.launches)
        self.temporary_bytes = sum(plan.buffer_sizes)
        shared_buffers = [workspace.allocate_buffer(size, self) for size in plan.buffer_sizes]

        def resolve_storage(storage: Storage) -> Buffer:
            if storage.persistent:
                return workspace.get_buffer(storage)
            return shared_buffers[plan.buffer_indices[storage]]

        def bind_launch(launch: Launch) -> BoundKernel:
            arguments = [
                resolve_storage(argument) if isinstance(argument, Storage) else argument
                for argument in launch.arguments
            ]
            return device.bind_kernel(
                launch.source, launch.entry, launch.global_size, launch.local_size, arguments
            )

        self._stage_kernels = [[bind_launch(launch) for launch in stage] for stage in stages]
        self.kernels = [kernel for stage in self._stage_kernels for kernel in stage]

    def rebind_storage(self, storage: Storage, buffer: Buffer, offset: int | None = None) -> None:
        """Make later launches use `buffer`, which the caller keeps alive, for `storage`.

        With an `offset`, the launches take `storage` as a `BufferSlice`, whose offset it replaces.
        """
        for launch, bound_kernel in zip(self.launches, self.kernels, strict=True):
            for index, argument in enumerate(launch.arguments):
                if argument is storage:
                    bound_kernel.kernel.set_arg(index, buffer)
                    if offset is not None:
                        bound_kernel.kernel.set_arg(index + 1, np.int32(offset))

    def enqueue_kernels(self, stage_index: int | None = None) -> None:
        """Enqueue one stage, or all stages, without waiting."""
        kernels = self.kernels if stage_index is None else self._stage_kernels[stage_index]
        self.workspace.queue.enqueue_kernels(kernels)

    def run_and_wait(self) -> None:
        self.enqueue_kernels()
        self.workspace.queue.finish()
