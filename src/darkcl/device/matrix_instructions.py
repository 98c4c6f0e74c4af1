"""The matrix instructions of GPUs, and which devices have them."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from darkcl.device.capabilities import Capabilities

INTEL_DPAS_EXTENSION = "cl_intel_subgroup_matrix_multiply_accumulate"


@dataclass(frozen=True, kw_only=True)
class MatrixInstruction:
    """An instruction with which a subgroup computes c[m, n] += a[m, k] * b[k, n].

    a and b are halves, and c is float32. `kernels/matrix/interface.cl` describes their fragments.

    Attributes:
        header: The OpenCL C that implements it, relative to the kernels package.
        emulation_header: The same header, with portable code in place of the vendor's built-ins.
        operand_copies: How many lanes hold each element of a and b.
        c_columns: The columns of c in which one lane has elements.
        has_transposed_load: Whether the header provides LOAD_TRANSPOSED.
        has_deferred_copies: Whether a copy to local memory is held in registers while pending.
        speedup: Its multiply-add rate relative to that of float32 arithmetic, roughly.
        registers_per_unit: The 32-bit registers that a compute unit's work-items share.
        local_bytes_per_unit: The local memory that its resident work-groups share.
        scratch_bytes_per_subgroup: Local memory that the header itself uses.
    """

    m: int
    n: int
    k: int = 16
    subgroup_size: int
    header: str
    emulation_header: str
    operand_copies: int = 1
    c_columns: int = 1
    has_transposed_load: bool = False
    has_deferred_copies: bool = True
    speedup: int
    registers_per_unit: int
    local_bytes_per_unit: int
    scratch_bytes_per_subgroup: int = 0

    @property
    def operand_lanes(self) -> int:
        """The lanes whose fragments of a and b are distinct."""
        return self.subgroup_size // self.operand_copies

    @property
    def a_words(self) -> int:
        """The 32-bit words in one lane's fragment of a."""
        return self.m * self.k // (2 * self.operand_lanes)

    @property
    def b_words(self) -> int:
        """The 32-bit words in one lane's fragment of b."""
        return self.n * self.k // (2 * self.operand_lanes)

    @property
    def c_floats(self) -> int:
        """The elements in one lane's fragment of c."""
        return self.m * self.n // self.subgroup_size

    @property
    def c_rows(self) -> int:
        """The rows of c in which one lane has elements."""
        return self.c_floats // self.c_columns


NVIDIA_MMA = MatrixInstruction(
    m=16,
    n=8,
    subgroup_size=32,
    header="matrix/nvidia_mma.cl",
    emulation_header="matrix/emulation/nvidia_mma.cl",
    c_columns=2,
    has_transposed_load=True,
    has_deferred_copies=False,
    speedup=10,
    registers_per_unit=65536,
    local_bytes_per_unit=96 * 1024,
)
AMD_WMMA_RDNA3 = MatrixInstruction(
    m=16,
    n=16,
    subgroup_size=32,
    header="matrix/amd_wmma_rdna3.cl",
    emulation_header="matrix/emulation/amd_wmma_rdna3.cl",
    operand_copies=2,
    speedup=4,
    registers_per_unit=65536,
    local_bytes_per_unit=64 * 1024,
)
AMD_WMMA_RDNA4 = replace(
    AMD_WMMA_RDNA3,
    header="matrix/amd_wmma_rdna4.cl",
    emulation_header="matrix/emulation/amd_wmma_rdna4.cl",
    operand_copies=1,
    speedup=8,
)
AMD_MFMA = MatrixInstruction(
    m=16,
    n=16,
    subgroup_size=64,
    header="matrix/amd_mfma.cl",
    emulation_header="matrix/emulation/amd_mfma.cl",
    speedup=8,
    registers_per_unit=131072,
    local_bytes_per_unit=64 * 1024,
)
INTEL_DPAS_8 = MatrixInstruction(  # Arc A
    m=8,
    n=8,
    subgroup_size=8,
    header="matrix/intel_dpas.cl",
    emulation_header="matrix/emulation/intel_dpas.cl",
    speedup=8,
    registers_per_unit=131072,
    local_bytes_per_unit=128 * 1024,
)
INTEL_DPAS_16 = replace(INTEL_DPAS_8, n=16, subgroup_size=16)  # Arc B and Lunar Lake

# These names are the values of DARKCL_MATRIX_EMULATION.
MATRIX_INSTRUCTIONS = {
    "mma": NVIDIA_MMA,
    "wmma-rdna3": AMD_WMMA_RDNA3,
    "wmma-rdna4": AMD_WMMA_RDNA4,
    "mfma": AMD_MFMA,
    "dpas8": INTEL_DPAS_8,
    "dpas16": INTEL_DPAS_16,
}

_MIN_NVIDIA_MMA_ARCH = 75
_NVIDIA_DATA_CENTER_MMA = replace(NVIDIA_MMA, local_bytes_per_unit=160 * 1024)
_NVIDIA_DATA_CENTER_ARCHS = 80, 90
_AMD_INSTRUCTIONS_BY_ARCH_PATTERN = {
    r"gfx11[05]\d": AMD_WMMA_RDNA3,
    r"gfx120\d": AMD_WMMA_RDNA4,
    r"gfx9(08|0a|[45]\d)": AMD_MFMA,
}
_INTEL_INSTRUCTIONS_BY_SUBGROUP_SIZE = {8: INTEL_DPAS_8, 16: INTEL_DPAS_16}


def find_matrix_instruction(capabilities: "Capabilities") -> MatrixInstruction | None:
    """Return the instruction that the device's compiler accepts, whether or not it is fast."""
    if capabilities.nvidia_arch in _NVIDIA_DATA_CENTER_ARCHS:
        return _NVIDIA_DATA_CENTER_MMA
    if capabilities.nvidia_arch >= _MIN_NVIDIA_MMA_ARCH:
        return NVIDIA_MMA
    for pattern, instruction in _AMD_INSTRUCTIONS_BY_ARCH_PATTERN.items():
        if re.fullmatch(pattern, capabilities.amd_arch):
            return instruction
    if INTEL_DPAS_EXTENSION in capabilities.extensions:
        # The extension is defined only for the device's smallest subgroup size.
        return _INTEL_INSTRUCTIONS_BY_SUBGROUP_SIZE.get(min(capabilities.subgroup_sizes, default=0))
    return None
