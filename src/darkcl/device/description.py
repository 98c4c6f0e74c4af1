"""A device's description and capabilities, from its driver's properties and known quirks."""

import platform
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from darkcl.device.capabilities import Capabilities
from darkcl.device.opencl import cl
from darkcl.device.vendor_queries import query_execution_units_per_subslice, query_subgroup_sizes
from darkcl.utils.integers import ceil_div

DeviceKind: TypeAlias = Literal["discrete GPU", "integrated GPU", "CPU", "simulator"]

_KINDS: tuple[DeviceKind, ...] = "discrete GPU", "integrated GPU", "CPU", "simulator"
_RUNTIMES = {  # a substring of a platform's name
    "portable computing language": "PoCL",
    "rusticl": "Rusticl",
    "clover": "Clover",
    "openclon12": "OpenCLOn12",
    "oclgrind": "Oclgrind",
    "nvidia": "NVIDIA OpenCL",
    "amd": "AMD OpenCL",
    "intel": "Intel OpenCL",
    "apple": "Apple OpenCL",
    "qualcomm": "Qualcomm OpenCL",
    "arm": "Arm OpenCL",
}
_CPU_INFO_PATH = Path("/proc/cpuinfo")
_ZEN_5_FAMILY = 26

_VENDORS = {  # a pattern for a device's vendor and name
    "nvidia": r"nvidia|geforce",
    "amd": r"\bamd\b|advanced micro|radeon",
    "intel": r"intel",
    "qualcomm": r"qualcomm|adreno",
    "arm": r"\barm\b|mali",
    "apple": r"apple",
}
# Of two drivers for one piece of hardware, the vendor's is the faster.
_RUNTIME_PENALTIES = {"PoCL": 1, "Rusticl": 2}
# Clover stops at OpenCL 1.1, and OpenCLOn12 is known to crash.
_UNRELIABLE_RUNTIMES = "Clover", "OpenCLOn12"
_MALI_MAX_WORK_GROUP_SIZE = 128  # larger ones fail if a kernel needs many registers
_INTEL_GPU_MAX_ALLOCATION_BYTES = 2**32 - 2**20  # addresses wrap around at 4 GiB
_DEFAULT_EXECUTION_UNITS_PER_SUBSLICE = 8  # as in Gen9, whose older drivers do not report it
_MIN_PLAUSIBLE_CLOCK_MEGAHERTZ = 100  # some drivers report 0 or 1


@dataclass(frozen=True)
class DeviceInfo:
    """A usable OpenCL device, as `darkcl.devices()` lists it.

    Attributes:
        name: The device's name, without trademarks and clock rate.
        kind: "discrete GPU", "integrated GPU", "CPU" or "simulator".
        runtime: The OpenCL implementation, such as "NVIDIA OpenCL" or "PoCL".
        driver_version: The version that the driver reports.
        capabilities: The device's limits; `capabilities.memory` is its memory in bytes.
        handle: The PyOpenCL device.
        pci_bus: The number of its PCI bus, if the driver reports one.
    """

    name: str
    kind: DeviceKind
    runtime: str
    driver_version: str
    capabilities: Capabilities = field(repr=False)
    handle: cl.Device = field(repr=False, compare=False)
    pci_bus: int | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind.split()[-1]}, {self.runtime})"

    @property
    def is_gpu(self) -> bool:
        return self.kind.endswith("GPU")

    @property
    def sort_key(self) -> tuple[int, ...]:
        """Better devices sort first."""
        return (
            self.runtime in _UNRELIABLE_RUNTIMES,
            _KINDS.index(self.kind),
            _RUNTIME_PENALTIES.get(self.runtime, 0),
            -self.capabilities.multiply_adds_per_cycle * self.handle.max_clock_frequency,
        )


def get_runtime_name(platform: cl.Platform) -> str:
    name = platform.name.lower()
    return next((runtime for text, runtime in _RUNTIMES.items() if text in name), platform.name)


def describe_device(handle: cl.Device) -> DeviceInfo:
    runtime = get_runtime_name(handle.platform)
    kind: DeviceKind
    if runtime == "Oclgrind" or "llvmpipe" in handle.name:  # GPUs in software
        kind = "simulator"
    elif not handle.type & cl.device_type.GPU:
        kind = "CPU"
    else:
        kind = (
            "integrated GPU"
            if _query_optional(lambda: handle.host_unified_memory)
            else "discrete GPU"
        )
    capabilities = _read_capabilities(handle, kind, runtime)
    version = handle.driver_version.strip()
    return DeviceInfo(
        _get_display_name(handle),
        kind,
        runtime,
        version,
        capabilities,
        handle,
        _read_pci_bus(handle),
    )


def _get_display_name(handle: cl.Device) -> str:
    name = handle.name
    if "cl_amd_device_attribute_query" in handle.extensions:  # AMD's device name is "gfx1030"
        board = _query_optional(lambda: handle.board_name_amd)
        name = f"{board} {name}" if board else name
    name = re.sub(r"^(pthread|cpu|basic)-([a-z0-9_]+-)*", "", name)  # PoCL's driver and target
    name = re.sub(r"\((R|TM)\)| CPU @ .*| \d+-Core Processor", "", name, flags=re.IGNORECASE)
    return " ".join(name.split())


def _read_capabilities(handle: cl.Device, kind: DeviceKind, runtime: str) -> Capabilities:
    # For a CPU, the vendor of the compiler matters to a kernel, not that of the chip.
    vendor_text = runtime if kind == "CPU" else f"{handle.vendor} {handle.name}"
    vendor = next(
        (v for v, pattern in _VENDORS.items() if re.search(pattern, vendor_text.lower())), "other"
    )

    max_group_size = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
    if vendor == "arm":
        max_group_size = min(max_group_size, _MALI_MAX_WORK_GROUP_SIZE)
    if vendor == "apple" and kind == "CPU":
        max_group_size = 1  # the limit for a kernel with a barrier

    max_allocation = handle.max_mem_alloc_size
    if vendor == "intel" and kind != "CPU":
        max_allocation = min(max_allocation, _INTEL_GPU_MAX_ALLOCATION_BYTES)

    nvidia_arch = 0
    if runtime == "NVIDIA OpenCL":  # Other drivers for these GPUs take no inline PTX.
        nvidia_arch = 10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv

    amd_arch = re.match(r"gfx[0-9a-f]+", handle.name) if runtime == "AMD OpenCL" else None
    extensions = tuple(sorted(handle.extensions.split()))

    is_dedicated = handle.local_mem_type == cl.device_local_mem_type.LOCAL
    if runtime == "Rusticl" and kind != "simulator":
        is_dedicated = True  # Mesa reports CL_GLOBAL for every GPU.
    cache_bytes = _query_optional(lambda: handle.global_mem_cache_size) if kind == "CPU" else 0
    megahertz = handle.max_clock_frequency
    return Capabilities(
        is_gpu=kind != "CPU",
        vendor=vendor,
        compute_units=_count_compute_units(handle, kind, runtime, vendor),
        vector_width=max(handle.native_vector_width_float, 1),
        has_separate_adders=kind == "CPU" and _is_zen_5_or_later(handle.name),
        max_group_size=max_group_size,
        local_memory=handle.local_mem_size,
        has_local_memory=is_dedicated and kind != "CPU" and vendor != "arm",
        max_allocation=max_allocation,
        memory=handle.global_mem_size,
        cache_bytes=cache_bytes or 0,
        nvidia_arch=nvidia_arch,
        amd_arch=amd_arch[0] if amd_arch else "",
        extensions=extensions,
        subgroup_sizes=query_subgroup_sizes(handle),
        clock_hertz=10**6 * (megahertz if megahertz >= _MIN_PLAUSIBLE_CLOCK_MEGAHERTZ else 1000),
        needs_calibration=kind != "simulator",
    )


def _count_compute_units(handle: cl.Device, kind: DeviceKind, runtime: str, vendor: str) -> int:
    reported_count: int = handle.max_compute_units
    if runtime == "AMD OpenCL" and re.match(r"gfx1\d{3}", handle.name):
        return 2 * reported_count  # RDNA reports pairs of compute units
    if vendor == "intel" and kind.endswith("GPU") and runtime != "Rusticl":
        # These drivers count execution units, but a work-group occupies a subslice of them.
        subslice_size = query_execution_units_per_subslice(handle)
        return ceil_div(reported_count, subslice_size or _DEFAULT_EXECUTION_UNITS_PER_SUBSLICE)
    return reported_count


def _is_zen_5_or_later(device_name: str) -> bool:
    """OpenCL does not report a processor's family, and a virtual machine's name omits the model."""
    if not re.search(r"\bAMD\b", device_name):
        return False
    description = _CPU_INFO_PATH.read_text() if _CPU_INFO_PATH.exists() else platform.processor()
    family = re.search(r"family\s*:?\s*(\d+)", description, re.IGNORECASE)
    return family is not None and int(family[1]) >= _ZEN_5_FAMILY


def _read_pci_bus(handle: cl.Device) -> int | None:
    bus: int | None = None
    if "cl_nv_device_attribute_query" in handle.extensions:
        bus = _query_optional(lambda: handle.pci_bus_id_nv)
    elif "cl_amd_device_attribute_query" in handle.extensions:
        bus = _query_optional(lambda: handle.topology_amd.bus & 0xFF)
    return bus


def _query_optional(query: Callable[[], Any]) -> Any:
    """Return a property, or None if the driver or this build of PyOpenCL lacks it."""
    try:
        return query()
    except (cl.Error, AttributeError):
        return None
