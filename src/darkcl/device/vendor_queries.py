"""The properties of Intel's OpenCL extensions, which PyOpenCL's `get_info` rejects."""

import ctypes
import sys
from functools import cache
from typing import Any

from darkcl.device.opencl import cl

_DEVICE_SUB_GROUP_SIZES = 0x4108  # of cl_intel_required_subgroup_size
_KERNEL_SPILL_MEM_SIZE = 0x4109  # of the same
_DEVICE_NUM_EUS_PER_SUB_SLICE = 0x4254  # of cl_intel_device_attribute_query
_MAX_VALUE_COUNT = 16


def query_subgroup_sizes(handle: cl.Device) -> tuple[int, ...]:
    """Return the sizes that a kernel may require, in ascending order."""
    if "cl_intel_required_subgroup_size" not in handle.extensions:
        return ()
    sizes = _query_integers("clGetDeviceInfo", [handle], _DEVICE_SUB_GROUP_SIZES, ctypes.c_size_t)
    return tuple(sorted(sizes))


def query_execution_units_per_subslice(handle: cl.Device) -> int:
    """Return 0 if the driver does not report it."""
    if "cl_intel_device_attribute_query" not in handle.extensions:
        return 0
    return sum(
        _query_integers("clGetDeviceInfo", [handle], _DEVICE_NUM_EUS_PER_SUB_SLICE, ctypes.c_uint32)
    )


def query_spill_bytes(kernel: cl.Kernel, handle: cl.Device) -> int:
    """Return a kernel's CL_KERNEL_PRIVATE_MEM_SIZE, plus the spills that Intel reports apart."""
    byte_count = kernel.get_work_group_info(cl.kernel_work_group_info.PRIVATE_MEM_SIZE, handle)
    if "cl_intel_required_subgroup_size" in handle.extensions:
        byte_count += sum(
            _query_integers(
                "clGetKernelWorkGroupInfo",
                [kernel, handle],
                _KERNEL_SPILL_MEM_SIZE,
                ctypes.c_uint64,
            )
        )
    return int(byte_count)


def _query_integers(
    function_name: str, objects: list[Any], parameter: int, value_type: Any
) -> list[int]:
    """Call a clGet*Info function. Return no values if it fails."""
    library = _load_library()
    if library is None:
        return []
    values, byte_count = (value_type * _MAX_VALUE_COUNT)(), ctypes.c_size_t()
    status = getattr(library, function_name)(
        *(ctypes.c_void_p(item.int_ptr) for item in objects),
        ctypes.c_uint32(parameter),
        ctypes.c_size_t(ctypes.sizeof(values)),
        values,
        ctypes.byref(byte_count),
    )
    return [] if status else list(values[: byte_count.value // ctypes.sizeof(value_type)])


@cache
def _load_library() -> ctypes.CDLL | None:
    # Windows does not resolve symbols through a module's dependencies. Any loader serves, because
    # it dispatches on the object, and a GPU driver installs one. The CPU runtime alone does not.
    name = "OpenCL" if sys.platform == "win32" else sys.modules["pyopencl._cl"].__file__
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None
