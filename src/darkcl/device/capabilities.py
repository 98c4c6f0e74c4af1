"""What kernel generators may know about a device. Importing this does not load OpenCL."""

from dataclasses import dataclass, field

from darkcl.device.calibration import Calibration
from darkcl.device.matrix_instructions import MatrixInstruction, find_matrix_instruction

# Estimates for a GPU that is not calibrated. They also rank the devices.
_LANES_PER_UNIT = {"nvidia": 128, "amd": 64, "apple": 128, "intel": 64}
_DEFAULT_LANES_PER_UNIT = 8
_DEFAULT_LAUNCH_CYCLES = 5000
_DEFAULT_MULTIPLY_ADDS_PER_BYTE = 16


@dataclass(frozen=True)
class Capabilities:
    """A device's limits. The defaults are the least that an OpenCL 1.2 GPU offers in practice.

    Attributes:
        is_gpu: False for a CPU, which gets other kernels.
        vendor: nvidia, amd, intel, apple, arm, qualcomm or other. For a CPU, its runtime's vendor.
        compute_units: Cores, or the parts of a GPU that each run whole work-groups:
            multiprocessors, or Intel's subslices.
        vector_width: Floats in a native register.
        max_group_size: Work-items in a work-group.
        local_memory: Bytes of local memory for a work-group.
        has_local_memory: False if local memory is emulated in global memory.
        max_allocation: Bytes in one buffer.
        memory: Bytes of global memory.
        cache_bytes: The size of a CPU's global memory cache, or 0 for a GPU.
        nvidia_arch: 90 for sm_90, or 0 if the driver does not accept inline PTX.
        amd_arch: Such as "gfx1030", or "" if the driver does not accept AMD's built-in functions.
        extensions: The OpenCL extensions that the driver reports, sorted.
        subgroup_sizes: The sizes that a kernel may request with cl_intel_required_subgroup_size.
        has_separate_adders: Whether vector additions run in parallel with multiply-adds.
        clock_hertz: The clock rate, which converts measured rates to the cost models' cycles.
        needs_calibration: Whether this is a real device whose `calibration` is not yet loaded.
        calibration: What was measured on this device and driver.
    """

    is_gpu: bool = True
    vendor: str = "other"
    compute_units: int = 8
    vector_width: int = 1
    max_group_size: int = 256
    local_memory: int = 32 * 1024
    has_local_memory: bool = True
    max_allocation: int = 128 * 2**20
    memory: int = 512 * 2**20
    cache_bytes: int = 0
    nvidia_arch: int = 0
    amd_arch: str = ""
    extensions: tuple[str, ...] = ()
    subgroup_sizes: tuple[int, ...] = ()
    has_separate_adders: bool = False
    clock_hertz: int = 10**9
    needs_calibration: bool = False
    calibration: Calibration = field(default=Calibration(), repr=False)

    @property
    def matrix_instruction(self) -> MatrixInstruction | None:
        """The device's matrix instruction, or None if it has none or it measured slow."""
        if self.calibration.is_matrix_instruction_slow:
            return None
        return find_matrix_instruction(self)

    @property
    def lanes_per_unit(self) -> int:
        """The float32 multiply-adds that one compute unit of a GPU does in a cycle."""
        if rates := self.calibration.rates:
            per_cycle = rates.multiply_adds_per_second / self.clock_hertz
            return max(round(per_cycle / self.compute_units), 1)
        return _LANES_PER_UNIT.get(self.vendor, _DEFAULT_LANES_PER_UNIT)

    @property
    def multiply_adds_per_cycle(self) -> int:
        """The float32 rate of an entire GPU."""
        return self.compute_units * self.lanes_per_unit

    @property
    def bytes_per_cycle(self) -> float:
        """The bandwidth of a GPU's global memory."""
        if rates := self.calibration.rates:
            return rates.bytes_per_second / self.clock_hertz
        return self.multiply_adds_per_cycle / _DEFAULT_MULTIPLY_ADDS_PER_BYTE

    @property
    def launch_cycles(self) -> float:
        """The cost of one more launch in a GPU's queue."""
        if rates := self.calibration.rates:
            return rates.seconds_per_launch * self.clock_hertz
        return _DEFAULT_LAUNCH_CYCLES

    @property
    def vector_size(self) -> int:
        """Floats in the kernels' vector type. Tensors pad their channels to a multiple of it."""
        return 16 if self.vector_width >= 16 and not self.is_gpu else 8
