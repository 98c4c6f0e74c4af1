"""Assign devices to the ranks of a run: one per MPI process, or one per thread."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from darkcl.device.context import Device
from darkcl.device.discovery import devices, open_device
from darkcl.utils.distributed import Communicator, run_in_threads

T = TypeVar("T")


def open_rank_device(selector: str | int | None, communicator: Communicator) -> Device:
    """Open this rank's device. The ranks of one host are assigned round-robin."""
    if communicator.size == 1:
        return open_device(selector)
    local_rank = communicator.compute_local_rank()
    selectors = _list_device_selectors(selector)
    return open_device(selectors[local_rank % len(selectors)])


def run_on_devices(
    rank_devices: Sequence[Device], run_rank: Callable[[Device, Communicator], T]
) -> list[T]:
    """Call `run_rank` for each device in its own thread, and return the results in order."""
    # PyOpenCL warns when two threads build the same kernel at once, which is harmless.
    warnings.filterwarnings("ignore", "Overwriting existing generated code")
    return run_in_threads(
        len(rank_devices),
        lambda communicator: run_rank(rank_devices[communicator.rank], communicator),
    )


def _list_device_selectors(selector: str | int | None) -> Sequence[str | int | None]:
    """Expand a comma-separated list, or by default list the GPUs of the best device's type."""
    if selector is None and os.environ.get("DARKCL_DEVICE"):
        return [None]
    if selector is not None and str(selector).lower() != "gpu":
        return str(selector).split(",")
    usable_devices = devices()
    gpu_indices = [
        index
        for index, device in enumerate(usable_devices)
        if device.is_gpu and device.kind == usable_devices[0].kind
    ]
    return gpu_indices or [selector]
