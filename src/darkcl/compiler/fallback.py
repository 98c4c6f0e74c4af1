"""Find the layers whose own programs fail or spill, although their algorithm was verified."""

from contextlib import suppress
from typing import NamedTuple

from darkcl.compiler.calibration.ranking import get_tile_layer_type
from darkcl.compiler.calibration.store import add_measurements
from darkcl.compiler.candidates import Problem, get_candidate
from darkcl.compiler.verification import query_private_bytes, warn_of_fallback
from darkcl.device.calibration import Measurement
from darkcl.device.context import Device
from darkcl.errors import DeviceError, DeviceMemoryError
from darkcl.kernels.conv.problem import ConvKernels, KernelChoice


class _Kernel(NamedTuple):
    """Unlike a launch, this does not keep a layer's weights alive."""

    source: str
    entry: str


class SelectedKernels:
    """The convolution kernels that were selected for one program, and those known to fail."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._names: dict[_Kernel, str] = {}
        self._possible_spills: dict[_Kernel, Measurement] = {}
        self._failed_sources: set[str] = set()

    @property
    def has_failures(self) -> bool:
        return bool(self._failed_sources)

    def is_usable(self, kernels: ConvKernels) -> bool:
        return self._failed_sources.isdisjoint(k.source for k in (*kernels.setup, *kernels.run))

    def clear_selection(self) -> None:
        self._names.clear()
        self._possible_spills.clear()

    def add_kernels(self, name: str, kernels: ConvKernels) -> None:
        for launch in (*kernels.setup, *kernels.run):
            self._names[_Kernel(launch.source, launch.entry)] = name

    def watch_for_spills(
        self, problem: Problem, choice: KernelChoice, kernels: ConvKernels
    ) -> None:
        """Make `drop_spilling_tiles` examine a tile, unless the calibration has done that."""
        calibration = self._device.capabilities.calibration
        if not calibration.max_private_bytes:
            return
        candidate = get_candidate(problem, choice)
        if not any(m.candidate == candidate for m in calibration.measurements):
            spill = Measurement(candidate, get_tile_layer_type(problem), "spills in a model")
            for launch in kernels.run:
                self._possible_spills[_Kernel(launch.source, launch.entry)] = spill

    def drop_failing_kernels(self) -> bool:
        """Compile and create each selected kernel. Return whether any failed."""
        errors_by_name = {}
        for kernel, name in self._names.items():
            try:
                # Apple's driver reports some errors only when a kernel is created.
                self._device.bind_kernel(kernel.source, kernel.entry, (1,), None, [])
            except DeviceMemoryError:
                raise
            except DeviceError as error:
                if kernel.source not in self._failed_sources:
                    self._failed_sources.add(kernel.source)
                    errors_by_name[name] = error
        for name, last_error in errors_by_name.items():
            warn_of_fallback(self._device, f"{name} kernels of some layers", last_error)
        return bool(errors_by_name)

    def drop_spilling_tiles(self) -> bool:
        """Add the watched tiles that spill to the calibration. Return whether there were any."""
        max_private_bytes = self._device.capabilities.calibration.max_private_bytes
        spills = set()
        for kernel, spill in self._possible_spills.items():
            with suppress(DeviceError):  # verification has replaced this kernel
                if query_private_bytes(self._device, *kernel) > max_private_bytes:
                    spills.add(spill)
        if spills:
            add_measurements(self._device, sorted(spills))
        return bool(spills)
