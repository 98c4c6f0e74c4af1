"""Why OpenCL does not show a device that the system has, and what to do about it."""

import locale
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from darkcl.device import drivers
from darkcl.device.description import DeviceInfo
from darkcl.device.diagnostics.system_gpus import SystemGpu, list_system_gpus


class Diagnosis(NamedTuple):
    device: str
    reason: str
    fix: str

    def __str__(self) -> str:
        return f"{self.device} cannot be used: {self.reason}. To fix it, {self.fix}."


class _Driver(NamedTuple):
    """A vendor's OpenCL driver for Linux."""

    library: str
    search_patterns: tuple[str, ...]  # globs for the directories that its packages install into
    install_fix: str
    unsupported_gpu_fix: str
    hiding_variables: tuple[str, ...] = ()


_LIBRARY_DIRECTORIES = "usr/lib/*-linux-gnu", "usr/lib64", "usr/lib"
_DRIVERS = {
    "nvidia": _Driver(
        drivers.NVIDIA_LIBRARY,
        _LIBRARY_DIRECTORIES,
        "install nvidia-opencl-icd (Debian), libnvidia-compute-VERSION (Ubuntu) or opencl-nvidia "
        "(Arch); in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility",
        "run nvidia-smi: after a driver update, reboot",
        ("CUDA_VISIBLE_DEVICES",),
    ),
    "amd": _Driver(
        "libamdocl64.so",
        ("opt/rocm*/lib", "opt/amdgpu-pro/lib/*", *_LIBRARY_DIRECTORIES),
        "install rocm-opencl-runtime, or mesa-opencl-icd and set RUSTICL_ENABLE=radeonsi",
        "for a GPU that ROCm has dropped (RX 590 and older), install mesa-opencl-icd and set "
        "RUSTICL_ENABLE=radeonsi",
        ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    ),
    "intel": _Driver(
        "libigdrcl.so",
        tuple(
            f"{directory}/intel-opencl" for directory in (*_LIBRARY_DIRECTORIES, "usr/local/lib")
        ),
        "install intel-opencl-icd (Debian, Ubuntu) or intel-compute-runtime (Fedora, Arch)",
        "update intel-opencl-icd, or for Gen8 to Gen11 graphics install intel-opencl-icd-legacy1",
        ("ZE_AFFINITY_MASK",),
    ),
    "arm": _Driver(
        "libmali.so",
        _LIBRARY_DIRECTORIES,
        "install the board maker's libmali package",
        "install the libmali that matches the board's kernel",
    ),
    "qualcomm": _Driver(
        "libOpenCL_adreno.so",
        ("vendor/lib64", *_LIBRARY_DIRECTORIES),
        "install the board maker's Adreno OpenCL package",
        "install the Adreno driver that matches the board's kernel",
    ),
}
_MESA_DRIVERS = {"amd": "radeonsi", "intel": "iris"}
# Imported by tbb12.dll, which Intel's CPU runtime loads on demand. Python ships only the second.
_VISUAL_CPP_LIBRARIES = "msvcp140.dll", "vcruntime140.dll"


def diagnose_unusable_gpus(
    usable_devices: Sequence[DeviceInfo], root: Path = Path("/")
) -> list[Diagnosis]:
    """Return a diagnosis for each GPU of the system that is not among the usable devices."""
    visible_gpus = [device for device in usable_devices if device.is_gpu]
    visible_buses = {device.pci_bus for device in visible_gpus} - {None}
    gpus = list_system_gpus(root)
    buses = {gpu.pci_bus for gpu in gpus} - {None}
    # Where a driver or the system gives no address, GPUs are matched by vendor.
    unmatched_vendors = [
        device.capabilities.vendor for device in visible_gpus if device.pci_bus not in buses
    ]
    problems = []
    for gpu in gpus:
        if gpu.vendor in unmatched_vendors and gpu.pci_bus not in visible_buses:
            unmatched_vendors.remove(gpu.vendor)
        elif gpu.pci_bus not in visible_buses and not (gpu.vendor == "other" and visible_gpus):
            has_visible_sibling = any(
                device.capabilities.vendor == gpu.vendor for device in visible_gpus
            )
            problems.append(
                Diagnosis(gpu.name, *next(_diagnose_gpu(gpu, root, has_visible_sibling)))
            )
    return problems


def diagnose_cpu_runtime(usable_devices: Sequence[DeviceInfo]) -> list[Diagnosis]:
    """Return the problems of the CPU runtime that pip installs, or of having none."""
    cpus = [device.runtime for device in usable_devices if device.kind == "CPU"]
    runtime = drivers.find_pip_runtime()
    if runtime is None:
        if cpus or sys.platform == "darwin":
            return []
        fix = "run `pip install intel-opencl-rt intel-cmplr-lib-rt`"
        if platform.machine().lower() not in ("x86_64", "amd64"):
            fix = "install PoCL (pocl-opencl-icd on Debian and Ubuntu)"
        return [Diagnosis("The CPU", "no OpenCL runtime for it is installed", fix)]
    if "Intel OpenCL" in cpus:
        return []
    if sys.platform == "win32" and (problems := list(_diagnose_windows_runtime(runtime))):
        return [Diagnosis("Intel's CPU runtime", reason, fix) for reason, fix in problems]
    if load_error := drivers.get_load_error(runtime):
        reason = f"it does not load ({load_error})"
        fix = "run `pip install --force-reinstall intel-opencl-rt intel-cmplr-lib-rt`"
        if "tbb" in load_error:
            fix = f"open darkcl's device before importing OpenVINO or other users of TBB, or {fix}"
    else:
        reason = "the OpenCL loader skipped it"
        fix = "open darkcl's device before anything else in the process uses OpenCL or TBB"
        if sys.platform == "win32":
            fix += ", and do not run as administrator (Windows then ignores OCL_ICD_FILENAMES)"
    return [Diagnosis("Intel's CPU runtime", reason, fix)]


def _diagnose_windows_runtime(runtime: Path) -> Iterator[tuple[str, str]]:
    """Yield (reason, fix) for the problems that loading the `runtime` DLL does not reveal."""
    if missing := [name for name in _VISUAL_CPP_LIBRARIES if drivers.get_load_error(name)]:
        yield (
            f"the Visual C++ runtime is missing ({', '.join(missing)})",
            "install the Microsoft Visual C++ Redistributable (vc_redist.x64.exe)",
        )
    # The loader reads OCL_ICD_FILENAMES and opens the DLL through the ANSI functions.
    code_page = locale.getencoding()
    try:
        str(runtime).encode(code_page)
    except UnicodeEncodeError:
        yield (
            f"its path {runtime} has characters outside the ANSI code page ({code_page}), "
            "which the OpenCL loader cannot open",
            "install darkcl in a virtual environment whose path has only ASCII characters",
        )


def _diagnose_gpu(
    gpu: SystemGpu, root: Path, has_visible_sibling: bool
) -> Iterator[tuple[str, str]]:
    """Yield (reason, fix) from the hardware upwards. Only the first is reported."""
    yield from _diagnose_system(gpu)
    driver = _DRIVERS[gpu.vendor]
    for variable in driver.hiding_variables:
        if variable in os.environ:
            yield f"{variable} is set to '{os.environ[variable]}'", f"unset {variable}"
    if has_visible_sibling:
        fix = f"pass it to the container if this is one; otherwise {driver.unsupported_gpu_fix}"
        yield "its driver shows other GPUs, but not this one", fix
    yield from _diagnose_driver(gpu, driver, root)


def _diagnose_system(gpu: SystemGpu) -> Iterator[tuple[str, str]]:
    if gpu.system == "windows":
        yield "its driver offers no OpenCL", "install the current driver from the GPU's maker"
    if gpu.system == "wsl" and gpu.vendor == "nvidia":
        yield "NVIDIA offers no OpenCL under WSL2", "run darkcl on Windows itself"
    if gpu.system == "wsl":
        fix = "install intel-opencl-icd for an Intel GPU, or run darkcl on Windows itself"
        yield "WSL2 has no OpenCL driver for it", fix
    if gpu.system == "jetson":
        yield "NVIDIA offers no OpenCL on Jetson", "build PoCL with its CUDA backend"
    if gpu.kernel_driver == "":
        yield "no kernel driver has taken it", "install its kernel driver and firmware, and reboot"
    if gpu.kernel_driver == "vfio-pci":
        yield "it is reserved for virtual machines", "unbind it from vfio-pci"
    if gpu.kernel_driver == "nouveau":
        yield "it runs on the nouveau driver", "install NVIDIA's driver, and reboot"
    for node in gpu.nodes:
        if not node.exists():
            option = "--gpus all" if gpu.vendor == "nvidia" else "--device /dev/dri"
            option += " --device /dev/kfd" if gpu.vendor == "amd" else ""
            yield f"{node} is missing", f"start the container, if this is one, with {option}"
        elif not os.access(node, os.R_OK | os.W_OK):
            fix = "run `sudo usermod -aG render,video $USER`, and log in again"
            yield f"you have no permission to open {node}", fix


def _diagnose_driver(gpu: SystemGpu, driver: _Driver, root: Path) -> Iterator[tuple[str, str]]:
    directory, system_directory = drivers.get_vendors_directory(), root / "etc/OpenCL/vendors"
    libraries = drivers.read_icd_files(
        system_directory if directory == drivers.SYSTEM_VENDORS_DIRECTORY else directory
    )
    stem = driver.library.partition(".")[0]

    for file, library in libraries.items():
        if stem in library:
            if load_error := drivers.get_load_error(library):
                yield (
                    f"{file} names a library that does not load ({load_error})",
                    driver.install_fix,
                )
            yield "its OpenCL driver loads, but does not show it", driver.unsupported_gpu_fix
    if stem in os.environ.get("OCL_ICD_FILENAMES", ""):
        yield "its OpenCL driver loads, but does not show it", driver.unsupported_gpu_fix
    if any(stem in library for library in drivers.read_icd_files(system_directory).values()):
        fix = "unset OCL_ICD_VENDORS, or in a conda environment install ocl-icd-system"
        yield f"the OpenCL loader reads {directory} and not {system_directory}", fix
    for pattern in driver.search_patterns:
        for path in sorted(root.glob(f"{pattern}/{driver.library}*")):
            fix = (
                f"run `echo {path} | sudo tee {drivers.SYSTEM_VENDORS_DIRECTORY / gpu.vendor}.icd`"
            )
            yield "its OpenCL driver is installed, but has no ICD file", fix
    mesa = _MESA_DRIVERS.get(gpu.vendor)
    has_rusticl = any("Rusticl" in library for library in libraries.values())
    if mesa and has_rusticl and mesa not in os.environ.get("RUSTICL_ENABLE", ""):
        yield "Mesa's Rusticl is installed, but not enabled for it", f"set RUSTICL_ENABLE={mesa}"
    yield "no OpenCL driver for it is installed", driver.install_fix
