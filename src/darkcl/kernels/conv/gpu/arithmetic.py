"""The arithmetic with which a GPU without matrix units multiplies; see `arithmetic.cl`."""

import re
from enum import Enum

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.common import QUAD_CHANNELS, has_few_registers
from darkcl.kernels.conv.problem import ConvProblem
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import get_element_size
from darkcl.utils.integers import ceil_div

_MAX_SUM_QUADS = 4  # of K. The rounding error of an fp16 sum grows with its length.
_MIN_NVIDIA_HALF_ARCH = 53  # the first with fma.rn.f16x2
# The instruction sets that have v_dot2_f32_f16.
_AMD_DOT_ARCH_PATTERN = re.compile(r"gfx(90[68a]|9[45].|101[12]|103.|11..|120.)")


class Arithmetic(Enum):
    FLOAT = "float32 operands and sums"
    HALF = "packed fp16 operands and sums; every 16 terms are added to a float32 accumulator"
    DOT = "dot products of fp16 pairs, with float32 sums"

    @property
    def has_half_operands(self) -> bool:
        return self is not Arithmetic.FLOAT

    @property
    def quad_bytes(self) -> int:
        return QUAD_CHANNELS * get_element_size(half=self.has_half_operands)

    def is_supported(self, problem: ConvProblem, capabilities: Capabilities) -> bool:
        if self is Arithmetic.FLOAT:
            return True
        if not problem.source.half:
            return False
        has_half_type = "cl_khr_fp16" in capabilities.extensions
        if self is Arithmetic.DOT:
            return has_half_type and bool(_AMD_DOT_ARCH_PATTERN.fullmatch(capabilities.amd_arch))
        return has_half_type or capabilities.nvidia_arch >= _MIN_NVIDIA_HALF_ARCH

    def count_instructions(self, accumulator_count: int, block_quads: int) -> int:
        """Return the instructions that add `block_quads` quads of K to each accumulator."""
        per_accumulator = block_quads * QUAD_CHANNELS // (2 if self.has_half_operands else 1)
        if self is Arithmetic.HALF:
            per_accumulator += ceil_div(block_quads, _MAX_SUM_QUADS)
        return accumulator_count * per_accumulator

    def get_defines(self, capabilities: Capabilities) -> dict[str, Define]:
        # A compiler loads the operands of a whole sum in advance, even if they then spill.
        is_limited = self is Arithmetic.FLOAT and has_few_registers(capabilities)
        return {
            "HALF_OPERANDS": self.has_half_operands,
            "DOT_PRODUCT": self is Arithmetic.DOT,
            "MAX_SUM_QUADS": 1 if is_limited else _MAX_SUM_QUADS,
        }
