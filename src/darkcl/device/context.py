"""An open OpenCL device: buffers, compiled programs, and launches that are bound once."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.device.cache import DiskCache
from darkcl.device.capabilities import Capabilities
from darkcl.device.compiler_process import BUILD_OPTIONS, get_driver_identity
from darkcl.device.launching import BoundKernel, bind_arguments
from darkcl.device.opencl import cl
from darkcl.device.programs import CompileProgressCallback as CompileProgressCallback
from darkcl.device.programs import ProgramStore, compute_digest
from darkcl.errors import DeviceError, DeviceMemoryError, WorkGroupSizeError

Buffer: TypeAlias = cl.Buffer
Event: TypeAlias = cl.Event

_MAX_USED_WORK_GROUP_SIZE = 256  # the first limit to retry with is half of this
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE
_WORK_GROUP_SIZE_ERRORS = (cl.status_code.INVALID_WORK_GROUP_SIZE, cl.status_code.OUT_OF_RESOURCES)
_OUT_OF_MEMORY_ERRORS = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
)


class Device:
    """One context, with the programs compiled for it. Threads may share it."""

    def __init__(self, handle: cl.Device, name: str, capabilities: Capabilities) -> None:
        self.name = name
        self.capabilities = capabilities
        self.handle = handle
        identity = (*get_driver_identity(handle), capabilities.vector_size)
        # Intel's CPU runtime can be told to compile for an older processor.
        target = os.environ.get("CL_CONFIG_CPU_TARGET_ARCH")
        self.cache = DiskCache(compute_digest(repr((identity, BUILD_OPTIONS)) + (target or "")))
        with self.translate_errors("could not be opened"):
            self.context = cl.Context([handle])
        self.programs = ProgramStore(self.context, handle, self.cache)

    def __str__(self) -> str:
        return self.name

    @contextmanager
    def translate_errors(self, failure_text: str = "failed") -> Iterator[None]:
        """Raise OpenCL errors as DeviceErrors. `failure_text` follows the name of the device."""
        try:
            yield
        except cl.Error as error:
            # Intel's GPU driver reports a failed allocation as CL_OUT_OF_RESOURCES.
            is_intel_memory_error = (
                error.code == cl.status_code.OUT_OF_RESOURCES
                and self.capabilities.is_gpu
                and self.capabilities.vendor == "intel"
            )
            if error.code in _OUT_OF_MEMORY_ERRORS or is_intel_memory_error:
                raise DeviceMemoryError(f"{self.name} ran out of memory") from error
            is_size_error = (
                error.routine == "clEnqueueNDRangeKernel" and error.code in _WORK_GROUP_SIZE_ERRORS
            )
            error_type = WorkGroupSizeError if is_size_error else DeviceError
            raise error_type(f"{self.name} {failure_text}: {error}") from error

    def halve_work_group_limit(self) -> bool:
        """Halve the work-group limit. Return False if it was already one work-item."""
        size = min(self.capabilities.max_group_size, _MAX_USED_WORK_GROUP_SIZE) // 2
        self.capabilities = replace(self.capabilities, max_group_size=max(size, 1))
        return size > 0

    def allocate_buffer(self, size: int, *, pinned: bool = False) -> Buffer:
        if size > self.capabilities.max_allocation:
            raise DeviceMemoryError(
                f"a tensor needs {size >> 20} MiB, but {self.name} allows "
                f"{self.capabilities.max_allocation >> 20} MiB in one piece"
            )
        flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if pinned else 0)
        with self.translate_errors():
            return cl.Buffer(self.context, flags, size)

    def wrap_array(self, array: NDArray[Any], *, is_written: bool) -> Buffer:
        """Return a buffer over a contiguous array. A CPU's kernels access it without a copy."""
        access = cl.mem_flags.READ_WRITE if is_written else cl.mem_flags.READ_ONLY
        with self.translate_errors():
            return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def compile_programs(
        self, sources: Iterable[str], progress: CompileProgressCallback | None = None
    ) -> None:
        """Start loading the programs from the disk cache, and build the others in parallel."""
        sources = list(sources)
        with self.programs.compile_in_background(sources, progress):
            pass
        with self.translate_errors("could not compile a kernel"):
            for source in filterfalse(self.programs.start_loading, sources):
                self.programs.get_program(source)

    def bind_kernel(
        self,
        source: str,
        entry: str,
        global_size: tuple[int, ...],
        local_size: tuple[int, ...] | None,
        arguments: Sequence[Buffer | np.generic],
    ) -> BoundKernel:
        with self.translate_errors("could not compile a kernel"):
            program = self.programs.get_program(source)
        with self.translate_errors(f"refused the kernel {entry}"):
            kernel = cl.Kernel(program, entry)
            return bind_arguments(kernel, global_size, local_size, tuple(arguments))

    def time_kernels(self, kernels: Sequence[BoundKernel], repeat_count: int) -> list[float]:
        """Return each kernel's median seconds by the device's clock. Other queues must be idle."""
        with self.translate_errors("refused a launch"):
            queue = cl.CommandQueue(self.context, properties=_PROFILING)
            events = [
                cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size)
                for _ in range(repeat_count)
                for kernel, global_size, local_size, *_ in kernels
            ]
            queue.finish()
            ticks = np.reshape(
                [e.profile.end - e.profile.start for e in events], (repeat_count, -1)
            )
        return [float(median) * 1e-9 for median in np.median(ticks, axis=0)]
