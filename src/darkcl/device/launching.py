"""Enqueueing a kernel without an event, which PyOpenCL always requests.

On NVIDIA's driver an event nearly doubles the idle time between two kernels, which is
much of a small network's time.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from darkcl.device.opencl import cl


class BoundKernel(NamedTuple):
    """A kernel with its arguments set. It keeps them alive, because OpenCL does not."""

    kernel: cl.Kernel
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    arguments: tuple[cl.Buffer | np.generic, ...]
    enqueue_arguments: tuple[Any, ...]  # clEnqueueNDRangeKernel's arguments after the queue


def bind_arguments(
    kernel: cl.Kernel,
    global_size: tuple[int, ...],
    local_size: tuple[int, ...] | None,
    arguments: tuple[cl.Buffer | np.generic, ...],
) -> BoundKernel:
    for index, argument in enumerate(arguments):
        kernel.set_arg(index, argument)
    sizes = [size and (ctypes.c_size_t * len(size))(*size) for size in (global_size, local_size)]
    enqueue_arguments = (
        ctypes.c_void_p(kernel.int_ptr),
        len(global_size),
        None,
        *sizes,
        0,
        None,
        None,
    )
    return BoundKernel(kernel, global_size, local_size, arguments, enqueue_arguments)


def make_launcher(queue: cl.CommandQueue) -> Callable[[BoundKernel], None]:
    handle = ctypes.c_void_p(queue.int_ptr)

    def launch_kernel(kernel: BoundKernel) -> None:
        # A failed launch enqueues nothing, so PyOpenCL can repeat it and raise the error.
        if _enqueue is None or _enqueue(handle, *kernel.enqueue_arguments):
            cl.enqueue_nd_range_kernel(queue, kernel.kernel, kernel.global_size, kernel.local_size)

    return launch_kernel


def _find_enqueue_function() -> Any:
    """Return the function that PyOpenCL calls: a preloaded library's, or else its loader's."""
    if sys.platform != "linux":
        return None
    # PyDLL keeps the GIL, which a decoding thread would be slow to release.
    libraries = map(ctypes.PyDLL, (None, sys.modules["pyopencl._cl"].__file__))
    functions = (getattr(library, "clEnqueueNDRangeKernel", None) for library in libraries)
    return next(filter(None, functions), None)


_enqueue = _find_enqueue_function()
