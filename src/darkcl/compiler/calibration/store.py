"""Calibrate a device once for each driver, and keep the result in its disk cache."""

import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from darkcl.compiler.calibration.cpu_rates import measure_cpu_rates
from darkcl.compiler.calibration.measuring import CalibrationOptions, measure_gpu
from darkcl.compiler.verification import summarize_error
from darkcl.device.calibration import Calibration, Candidate, Measurement, Rates
from darkcl.device.context import CompileProgressCallback, Device
from darkcl.errors import DeviceError
from darkcl.kernels.conv.registry import get_forced_algorithm
from darkcl.version import __version__

log = logging.getLogger("darkcl")

_LOCK_TIMEOUT_SECONDS = 120  # for a process that was suspended while it held the lock
_thread_lock = threading.Lock()


def calibrate_device(
    device: Device,
    progress: CompileProgressCallback | None = None,
    *,
    refresh: bool = False,
    options: CalibrationOptions | None = None,
) -> None:
    """Put a device's calibration into its capabilities. A simulated device is left as it is.

    Args:
        progress: Called while a GPU is measured, with the number of finished steps and their total.
        refresh: Measure again, even if the device is calibrated.
    """
    is_choice_forced = device.capabilities.is_gpu and get_forced_algorithm()
    if os.environ.get("DARKCL_CALIBRATE") == "0" or is_choice_forced:
        return
    with _thread_lock:
        capabilities = device.capabilities
        if not capabilities.needs_calibration and not (refresh and capabilities.calibration.rates):
            return
        calibration = None if refresh else _load_calibration(device)
        if calibration is None:
            # Processes that share a device would disturb each other's timings, so one measures.
            with _lock_cache_entry(device):
                calibration = None if refresh else _load_calibration(device)
                calibration = calibration or _measure_and_save(device, progress, options)
        device.capabilities = replace(
            device.capabilities, calibration=calibration, needs_calibration=False
        )


def add_measurements(device: Device, measurements: list[Measurement]) -> None:
    """Extend a calibrated device's calibration, in its capabilities and on disk."""
    with _thread_lock:
        calibration = device.capabilities.calibration.add_measurements(measurements)
        device.capabilities = replace(device.capabilities, calibration=calibration)
        _save_calibration(device, calibration)


def _measure_and_save(
    device: Device, progress: CompileProgressCallback | None, options: CalibrationOptions | None
) -> Calibration:
    try:
        if device.capabilities.is_gpu:
            log.info("Calibrating %s, once for this driver.", device)
            report_progress = progress or (lambda done_count, total: None)
            calibration = measure_gpu(device, options or CalibrationOptions(), report_progress)
        else:
            calibration = Calibration(measure_cpu_rates(device))
    except DeviceError as error:
        log.warning("Calibration failed (%s); using default kernels.", summarize_error(error))
        return Calibration()
    _save_calibration(device, calibration)
    return calibration


@contextmanager
def _lock_cache_entry(device: Device) -> Iterator[None]:
    """Proceed without the lock after the timeout, or if the cache cannot be written or locked."""
    from filelock import FileLock  # deferred, because only a first run needs it

    path = device.cache.directory / f"{_get_entry_name(device)}.lock"
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(path, timeout=_LOCK_TIMEOUT_SECONDS))
        yield


def _get_entry_name(device: Device) -> str:
    # AMD gives one name to all GPUs of an architecture, and a CPU's cores can be limited.
    capabilities = device.capabilities
    kind = "gpu" if capabilities.is_gpu else "cpu"
    return f"calibration-{__version__}-{kind}-{capabilities.compute_units}.json"


def _save_calibration(device: Device, calibration: Calibration) -> None:
    device.cache.write_entry(_get_entry_name(device), json.dumps(calibration).encode())


def _load_calibration(device: Device) -> Calibration | None:
    entry = device.cache.read_entry(_get_entry_name(device))
    if entry is None:
        return None
    rates, rows, max_private_bytes = json.loads(entry)
    measurements = tuple(Measurement(Candidate(*candidate), *rest) for candidate, *rest in rows)
    return Calibration(Rates(*rates), measurements, max_private_bytes)
