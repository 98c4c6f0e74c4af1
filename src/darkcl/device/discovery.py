"""Finding, ranking and opening devices."""

import logging
import os
import threading
from collections.abc import Iterable
from functools import cache

from darkcl.device.context import Device
from darkcl.device.description import DeviceInfo, describe_device, get_runtime_name
from darkcl.device.diagnostics.diagnosis import diagnose_cpu_runtime, diagnose_unusable_gpus
from darkcl.device.opencl import cl, initialize_opencl
from darkcl.errors import DeviceError

log = logging.getLogger("darkcl")

# Listing this platform's devices can crash the process, so it must be asked for by name.
_OPT_IN_RUNTIME = "OpenCLOn12"
_DEFAULT_SELECTORS = "", "auto"
_MAX_INDEX_DIGITS = 2  # "4090" is part of a name
_LOCAL_RANK_VARIABLES = "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"
_open_lock = threading.Lock()


def devices() -> list[DeviceInfo]:
    """Return the usable OpenCL devices, best first.

    A device's index in the list, or a part of its name, is a valid `device` argument. Devices of
    OpenCLOn12 are listed only if there is no other, or if DARKCL_DEVICE contains `openclon12`.
    """
    return _list_devices(_normalize_selector(None))


def open_device(choice: str | int | None = None) -> Device:
    """Open the device that `select_device` returns. Each is opened once, and then shared."""
    selector = _normalize_selector(choice)
    with _open_lock:
        info = _select_default_once() if selector in _DEFAULT_SELECTORS else select_device(selector)
        return _open_handle(info.handle)


def select_device(choice: str | int | None = None) -> DeviceInfo:
    """Return the best device that matches `choice`: gpu, cpu, an index, or a part of a name.

    `choice` defaults to DARKCL_DEVICE, and then to the best device.
    """
    selector = _normalize_selector(choice)
    usable_devices = _list_devices(selector)
    if selector in _DEFAULT_SELECTORS:
        return _select_default(usable_devices)
    for index, device in enumerate(usable_devices):
        if _matches_selector(device, index, selector):
            return device
    raise _make_device_error(f"no OpenCL device matches '{selector}'", usable_devices)


def _normalize_selector(choice: str | int | None) -> str:
    selector = os.environ.get("DARKCL_DEVICE", "") if choice is None else str(choice)
    return " ".join(selector.lower().split())


def _matches_selector(device: DeviceInfo, index: int, selector: str) -> bool:
    if selector in ("gpu", "cpu"):
        return device.kind.lower().endswith(selector)
    if selector.isdecimal() and len(selector) <= _MAX_INDEX_DIGITS:
        return index == int(selector)
    return selector in str(device).lower()


@cache
def _open_handle(handle: cl.Device) -> Device:
    info = describe_device(handle)
    return Device(handle, str(info), info.capabilities)


@cache
def _select_default_once() -> DeviceInfo:
    """Select the default device, with its warnings, only once in a process."""
    return select_device("auto")


def _select_default(usable_devices: list[DeviceInfo]) -> DeviceInfo:
    if not usable_devices:
        raise _make_device_error("no OpenCL device was found", [])
    best = usable_devices[0]
    if best.kind in ("CPU", "integrated GPU"):
        _warn_of_better_devices(best, usable_devices)
    # Under mpiexec, the processes of one host are distributed over its GPUs.
    local_rank = max(int(os.environ.get(name) or 0) for name in _LOCAL_RANK_VARIABLES)
    same_type_devices = [
        device
        for device in usable_devices
        if (device.kind, device.runtime) == (best.kind, best.runtime)
    ]
    return same_type_devices[local_rank % len(same_type_devices)]


def _warn_of_better_devices(best: DeviceInfo, usable_devices: list[DeviceInfo]) -> None:
    problems = diagnose_unusable_gpus(usable_devices)
    if not best.is_gpu:
        problems += diagnose_cpu_runtime(usable_devices)
    for problem in problems:
        log.warning("%s Running on %s.", problem, best)
    if best.kind == "CPU":
        for gpu in (device for device in usable_devices if device.is_gpu):
            log.warning(
                "%s is skipped because its driver is unreliable; `--device gpu` selects it. "
                "Running on %s.",
                gpu,
                best,
            )


def _make_device_error(reason: str, usable_devices: list[DeviceInfo]) -> DeviceError:
    heading = f"{reason}; these are usable:" if usable_devices else reason
    device_lines = [f"  {index}: {device}" for index, device in enumerate(usable_devices)]
    problems = [*diagnose_unusable_gpus(usable_devices), *diagnose_cpu_runtime(usable_devices)]
    return DeviceError("\n".join([heading, *device_lines, *map(str, problems)]))


def _list_devices(selector: str) -> list[DeviceInfo]:
    initialize_opencl()
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # The loader reports the absence of platforms as an error.
        return []
    opt_in_platforms = [p for p in platforms if get_runtime_name(p) == _OPT_IN_RUNTIME]
    usable_devices = _list_platform_devices(p for p in platforms if p not in opt_in_platforms)
    if not usable_devices or _OPT_IN_RUNTIME.lower() in selector:
        usable_devices += _list_platform_devices(opt_in_platforms)
    return usable_devices


def _list_platform_devices(platforms: Iterable[cl.Platform]) -> list[DeviceInfo]:
    devices_by_driver: dict[tuple[str | DeviceInfo, ...], list[DeviceInfo]] = {}
    for platform in platforms:
        try:
            infos = [
                describe_device(handle)
                for handle in platform.get_devices()
                if handle.type & (cl.device_type.GPU | cl.device_type.CPU)
                and handle.available
                and handle.compiler_available
            ]
        except cl.Error:  # One broken driver must not hide the others.
            continue
        # Two ICD files may name the same driver.
        devices_by_driver.setdefault((platform.version, *infos), infos)
    all_infos = [info for infos in devices_by_driver.values() for info in infos]
    return sorted(all_infos, key=lambda info: info.sort_key)
