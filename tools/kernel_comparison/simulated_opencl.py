"""A replacement for the `pyopencl` module that records launches and compiles nothing.

Buffers hold what the host writes to them, and kernels do not change them. PyOpenCL's interface is
the only one that is simulated, so every version of darkcl runs on it.
"""

import hashlib
from types import SimpleNamespace

import numpy as np

device_type = SimpleNamespace(CPU=2, GPU=4)
device_local_mem_type = SimpleNamespace(LOCAL=1, GLOBAL=2)
command_queue_properties = SimpleNamespace(PROFILING_ENABLE=2)
mem_flags = SimpleNamespace(READ_WRITE=1, READ_ONLY=4, USE_HOST_PTR=8, ALLOC_HOST_PTR=16)
map_flags = SimpleNamespace(READ=1, WRITE=2)
program_info = SimpleNamespace(BINARIES=0x1166)
status_code = SimpleNamespace(
    MEM_OBJECT_ALLOCATION_FAILURE=-4,
    OUT_OF_RESOURCES=-5,
    OUT_OF_HOST_MEMORY=-6,
    INVALID_WORK_GROUP_SIZE=-54,
)

_DEFAULT_PROPERTIES = {
    "available": True,
    "compiler_available": True,
    "driver_version": "simulated",
    "extensions": "",
    "global_mem_size": 16 << 30,
    "host_unified_memory": False,
    "local_mem_size": 32 << 10,
    "local_mem_type": device_local_mem_type.LOCAL,
    "max_clock_frequency": 1000,
    "max_mem_alloc_size": 4 << 30,
    "max_work_group_size": 256,
    "max_work_item_sizes": [1024] * 3,
    "native_vector_width_float": 1,
    "type": device_type.GPU,
    "vendor": "",
}


def _describe_cpu(name: str, core_count: int, vector_width: int) -> dict:
    return {
        "platform_name": "Intel(R) OpenCL",
        "name": name,
        "type": device_type.CPU,
        "max_compute_units": core_count,
        "native_vector_width_float": vector_width,
    }


def _describe_nvidia_gpu(name: str, multiprocessor_count: int, major: int, minor: int) -> dict:
    return {
        "platform_name": "NVIDIA CUDA",
        "name": name,
        "max_compute_units": multiprocessor_count,
        "max_work_group_size": 1024,
        "local_mem_size": 48 << 10,
        "compute_capability_major_nv": major,
        "compute_capability_minor_nv": minor,
    }


DEVICES = {
    "avx2": _describe_cpu("Intel Core", core_count=6, vector_width=8),
    "avx512": _describe_cpu("AMD EPYC", core_count=4, vector_width=16),
    "sm75": _describe_nvidia_gpu("NVIDIA T4", multiprocessor_count=40, major=7, minor=5),
    "sm90": _describe_nvidia_gpu("NVIDIA H100", multiprocessor_count=132, major=9, minor=0),
    "generic": {"platform_name": "Generic", "name": "GPU", "max_compute_units": 32},
    "mali": {"platform_name": "ARM Platform", "name": "Mali-G610", "max_compute_units": 4},
}

platforms = []
launches = []


class Error(Exception):
    pass


class CompilerWarning(UserWarning):
    pass


class Device:
    def __init__(self, platform: "Platform", properties: dict) -> None:
        vars(self).update(_DEFAULT_PROPERTIES | properties, platform=platform)


class Platform:
    """A platform with one of `DEVICES`."""

    def __init__(self, device_name: str) -> None:
        self.name = self.version = DEVICES[device_name]["platform_name"]
        self._device = Device(self, DEVICES[device_name])

    def get_devices(self) -> list[Device]:
        return [self._device]


class Context:
    def __init__(self, devices: list[Device]) -> None:
        pass


class Event:
    def wait(self) -> None:
        pass


class CommandQueue:
    int_ptr = 0

    def __init__(self, context: Context, properties: int = 0) -> None:
        pass

    def flush(self) -> None:
        pass

    def finish(self) -> None:
        pass


class Buffer:
    def __init__(self, context: Context, flags: int, size: int = 0, hostbuf=None) -> None:
        self.size = size or hostbuf.nbytes
        self.data = np.zeros(self.size, np.uint8)
        self.upload_digest = ""


class Program:
    """Its binary is its source."""

    def __init__(self, context: Context, source: str | list, binaries: list | None = None) -> None:
        self.source = binaries[0].decode() if binaries else source

    def build(self, options: str) -> "Program":
        return self

    def get_info(self, key: int) -> list[bytes]:
        return [self.source.encode()]


class Kernel:
    int_ptr = 0

    def __init__(self, program: Program, entry: str) -> None:
        self.source = program.source
        self.entry = entry
        self.arguments = {}

    def set_arg(self, index: int, argument: Buffer | np.generic) -> None:
        self.arguments[index] = argument


def get_platforms() -> list[Platform]:
    return platforms


def enqueue_nd_range_kernel(queue, kernel, global_size, local_size) -> Event:
    launches.append(
        {
            "entry": kernel.entry,
            "source": kernel.source,
            "sizes": f"global {list(map(int, global_size))} local {list(map(int, local_size))}",
            "arguments": [_describe_argument(argument) for argument in kernel.arguments.values()],
        }
    )
    return Event()


def enqueue_copy(queue, destination, source, *, src_offset=0, dst_offset=0, is_blocking=True):
    if isinstance(destination, Buffer):
        data = np.frombuffer(source, np.uint8)
        destination.data[dst_offset : dst_offset + data.size] = data
        destination.upload_digest = hashlib.sha1(data).hexdigest()[:8]
    else:
        data = np.frombuffer(destination, np.uint8)
        data[:] = source.data[src_offset : src_offset + data.size]
    return Event()


def enqueue_map_buffer(queue, buffer, flags, offset, shape, dtype):
    return buffer.data, Event()


def enqueue_fill_buffer(queue, buffer, pattern, offset, size) -> Event:
    return Event()


def enqueue_barrier(queue, wait_for) -> Event:
    return Event()


def _describe_argument(argument: Buffer | np.generic) -> str:
    if isinstance(argument, Buffer):
        return f"buffer[{argument.size}] {argument.upload_digest}".strip()
    return f"{argument.dtype} {argument}"
