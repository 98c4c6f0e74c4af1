"""OpenCL drivers as files: those that ICD files list, and those that the loader would miss."""

import ctypes
import os
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

SYSTEM_VENDORS_DIRECTORY = Path("/etc/OpenCL/vendors")
NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
# Container runtimes mount the driver here, and do not always put it on the library path.
_NVIDIA_MOUNT = Path("/usr/local/nvidia/lib64")
_NVIDIA_DEPENDENCIES = "libcuda.so.1", "libnvidia-nvvm.so.4", "libnvidia-ptxjitcompiler.so.1"
_PIP_RUNTIME_NAMES = "libintelocl.so", "intelocl64.dll"


def get_vendors_directory() -> Path:
    """Return where PyOpenCL's loader looks for ICD files on Linux."""
    if directory := os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH"):
        return Path(directory)
    if any(Path(sys.prefix).glob("conda-meta/pyopencl-*.json")):
        return Path(sys.prefix, "etc/OpenCL/vendors")
    return SYSTEM_VENDORS_DIRECTORY


def read_icd_files(directory: Path) -> dict[Path, str]:
    """Return the library that each ICD file in `directory` names."""
    libraries = {}
    for file in sorted(directory.glob("*.icd")):
        with suppress(OSError):
            libraries[file] = os.fsdecode(file.read_bytes().strip())
    return libraries


def get_load_error(library: str | Path) -> str | None:
    """Load a library, and return the error if that fails. The OpenCL loader does not report it."""
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        return str(error)
    return None


def find_pip_runtime() -> Path | None:
    """Return the path of Intel's CPU runtime from pip. The ICD file in its wheel is wrong."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("intel-opencl-rt") or ():
            if file.name in _PIP_RUNTIME_NAMES:
                return Path(os.path.normpath(str(file.locate())))
    return None


def register_unlisted_drivers() -> None:
    """Add the drivers without a working ICD file to OCL_ICD_FILENAMES."""
    filenames = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    listed_libraries = [*filenames, *read_icd_files(get_vendors_directory()).values()]

    def is_listed(name_part: str) -> bool:
        return any(name_part in name and get_load_error(name) is None for name in listed_libraries)

    if (
        sys.platform == "linux"
        and not is_listed("nvidia-opencl")
        and (nvidia := _find_nvidia_library())
    ):
        filenames.append(nvidia)
    if not is_listed("intelocl") and (runtime := find_pip_runtime()):
        filenames.append(str(runtime))
        if sys.platform == "win32":  # It loads its compiler and TBB by name, from its directory.
            os.environ["PATH"] = os.pathsep.join([str(runtime.parent), os.environ.get("PATH", "")])
    if filenames:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(filenames))


def _find_nvidia_library() -> str | None:
    if get_load_error(NVIDIA_LIBRARY) is None:
        return NVIDIA_LIBRARY
    mounted = _NVIDIA_MOUNT / NVIDIA_LIBRARY
    if not mounted.exists():
        return None
    for dependency in _NVIDIA_DEPENDENCIES:  # Once they are loaded, the driver finds them by name.
        get_load_error(_NVIDIA_MOUNT / dependency)
    return str(mounted)
