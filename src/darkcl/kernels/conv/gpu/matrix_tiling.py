"""The configs of the `matrix` algorithm, their sizes for a layer, and which of them fit a device.

M is the filters, N the output pixels and K the taps and channels: see `matrix.cl`.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import MatrixInstruction
from darkcl.kernels.conv.problem import ConvProblem
from darkcl.kernels.matrix.instructions import select_matrix_instruction
from darkcl.kernels.tensor import FLOAT_BYTES, HALF_BYTES
from darkcl.utils.integers import ceil_div, round_up

UNIT_CHANNELS = 8  # what a lane loads at once: see matrix_units.cl
_UNIT_BYTES = UNIT_CHANNELS * HALF_BYTES
UNIT_WORDS = 4
_MAX_VECTOR_FILTERS = 8  # tensors pad their channels to this
_MAX_REDUCTION_BYTES = 32 * 1024

# Registers of one work-item.
_BASE_REGISTER_COUNT = 24
_PATCH_REGISTER_COUNT = 3
_TAP_ADDRESS_REGISTER_COUNT = 8  # the taps' addresses, which the compiler computes early
_DEFERRED_COPY_REGISTER_COUNT = 5  # a unit and its address
_RESERVED_REGISTER_COUNT = 24
_MAX_REGISTERS_WITH_LOCAL_MEMORY = 240
_MAX_REGISTERS_WITHOUT_LOCAL_MEMORY = 190


class MatrixConfig(NamedTuple):
    """The fields are defines of `matrix.cl`."""

    WARP_TILES_M: int
    WARP_TILES_N: int
    WARPS_M: int
    WARPS_N: int
    SPLIT_K: int
    USE_LOCAL_MEMORY: int
    PREFETCH_DEPTH: int

    @property
    def warp_count(self) -> int:
        return self.WARPS_M * self.WARPS_N * self.SPLIT_K


# For m16n8 with asynchronous copies. A warp with 64 filters x 64 pixels would spill registers.
_ASYNCHRONOUS_COPY_CONFIGS = (
    MatrixConfig(4, 6, 2, 4, 1, 1, 1),  # 128 filters x 192 pixels
    MatrixConfig(4, 4, 2, 4, 1, 1, 1),  # 128 x 128
    MatrixConfig(4, 6, 2, 2, 1, 1, 2),  # 128 x 96
    MatrixConfig(4, 4, 2, 2, 1, 1, 2),  # 128 x 64
    MatrixConfig(4, 6, 1, 4, 1, 1, 1),  # 64 x 192
    MatrixConfig(4, 4, 1, 4, 1, 1, 2),  # 64 x 128
    MatrixConfig(2, 8, 2, 2, 1, 1, 2),
    MatrixConfig(2, 6, 2, 2, 2, 1, 1),  # 64 x 96
    MatrixConfig(2, 4, 2, 2, 1, 1, 4),  # 64 x 64
    MatrixConfig(2, 4, 2, 2, 2, 1, 1),
    MatrixConfig(2, 4, 1, 4, 1, 1, 2),  # 32 x 128
)
# Deferred copies allow only a depth of 1. The work-groups of 16 warps are for Intel's small tiles.
_DEFERRED_COPY_CONFIGS = (
    MatrixConfig(4, 4, 4, 4, 1, 1, 1),
    MatrixConfig(4, 2, 2, 4, 1, 1, 1),  # 128 filters x 128 pixels, with m16n16
    MatrixConfig(4, 4, 2, 2, 1, 1, 1),  # 128 x 128
    MatrixConfig(4, 4, 2, 4, 1, 1, 1),  # 128 x 256
    MatrixConfig(2, 4, 4, 2, 1, 1, 1),  # 128 x 128
    MatrixConfig(4, 2, 2, 2, 1, 1, 1),  # 128 x 64
    MatrixConfig(4, 2, 1, 4, 1, 1, 1),  # 64 x 128
    MatrixConfig(2, 4, 2, 2, 1, 1, 1),  # 64 x 128
    MatrixConfig(2, 4, 2, 2, 2, 1, 1),
    MatrixConfig(2, 2, 2, 2, 1, 1, 1),  # 64 x 64
    MatrixConfig(2, 2, 2, 2, 2, 1, 1),
)


class MatrixTiling(NamedTuple):
    """The sizes that follow from a config, for one layer and one instruction."""

    config: MatrixConfig
    problem: ConvProblem
    instruction: MatrixInstruction

    @property
    def block_m(self) -> int:
        return self.instruction.m * self.config.WARP_TILES_M * self.config.WARPS_M

    @property
    def block_n(self) -> int:
        return self.instruction.n * self.config.WARP_TILES_N * self.config.WARPS_N

    @property
    def work_group_size(self) -> int:
        return self.config.warp_count * self.instruction.subgroup_size

    @property
    def k_step_count(self) -> int:
        return round_up(_count_k_steps(self.problem, self.instruction), self.config.SPLIT_K)

    @property
    def m_block_count(self) -> int:
        """For one group of the convolution."""
        return ceil_div(self.problem.group_filters, self.block_m)

    @property
    def work_group_count(self) -> int:
        n_block_count = ceil_div(self.problem.target.pixel_count, self.block_n)
        return n_block_count * self.m_block_count * self.problem.groups

    @property
    def vector_filters(self) -> int:
        """The filters of one pixel that a lane stores at a time."""
        return min(self.instruction.c_rows * self.config.WARP_TILES_M, _MAX_VECTOR_FILTERS)

    @property
    def reduce_chunk(self) -> int:
        """The pixels of each lane that a split-K reduction exchanges at a time."""
        lane_pixels = self.instruction.c_columns * self.config.WARP_TILES_N
        max_chunk = _MAX_REDUCTION_BYTES // self._reduction_bytes_per_pixel
        return max(chunk for chunk in range(1, max_chunk + 1) if lane_pixels % chunk == 0)

    @property
    def stage_units(self) -> int:
        """The operands of one K step."""
        return (self.block_m + self.block_n) * get_units_per_step(self.instruction)

    @property
    def lane_operand_words(self) -> int:
        """One lane's operands of one K step."""
        config, instruction = self.config, self.instruction
        instruction_words = (
            instruction.a_words * config.WARP_TILES_M + instruction.b_words * config.WARP_TILES_N
        )
        return _count_step_instructions(instruction) * instruction_words

    @property
    def local_unit_count(self) -> int:
        config, count = self.config, 0
        if config.USE_LOCAL_MEMORY:
            count = (config.PREFETCH_DEPTH + 1) * config.SPLIT_K * self.stage_units
        if config.SPLIT_K > 1:
            count = max(count, self.reduce_chunk * self._reduction_bytes_per_pixel // _UNIT_BYTES)
        return count

    @property
    def register_count(self) -> int:
        """An estimate for one work-item."""
        config, operand_count = self.config, self.lane_operand_words
        patch_count = _PATCH_REGISTER_COUNT * config.WARP_TILES_N
        if not config.USE_LOCAL_MEMORY:
            operand_count *= config.PREFETCH_DEPTH
            patch_count *= ceil_div(self.instruction.b_words, UNIT_WORDS)  # an address per unit
        elif self.instruction.has_deferred_copies:
            copy_count = config.SPLIT_K * self.stage_units // self.work_group_size
            operand_count += _DEFERRED_COPY_REGISTER_COUNT * copy_count
        return self._accumulator_count + operand_count + patch_count + _BASE_REGISTER_COUNT

    def is_feasible(self, capabilities: Capabilities) -> bool:
        config, instruction = self.config, self.instruction
        local_bytes = self.local_unit_count * _UNIT_BYTES
        local_bytes += config.warp_count * instruction.scratch_bytes_per_subgroup
        has_complete_windows = instruction.c_columns * config.WARP_TILES_N % 4 == 0 and (
            config.SPLIT_K == 1 or self.reduce_chunk % 4 == 0
        )
        register_count = self.register_count
        if self.problem.residual:  # one vector of halves for each of a lane's pixels
            register_count += instruction.c_columns * config.WARP_TILES_N * self.vector_filters // 2
        is_asynchronous = config.USE_LOCAL_MEMORY and not instruction.has_deferred_copies
        if is_asynchronous and self.problem.tap_count > 1:
            register_count += _TAP_ADDRESS_REGISTER_COUNT * config.WARP_TILES_N
        max_register_count = min(
            _MAX_REGISTERS_WITH_LOCAL_MEMORY
            if config.USE_LOCAL_MEMORY
            else _MAX_REGISTERS_WITHOUT_LOCAL_MEMORY,
            instruction.registers_per_unit // self.work_group_size - _RESERVED_REGISTER_COUNT,
        )
        return (
            (has_complete_windows or not self.problem.pooled)
            and local_bytes < capabilities.local_memory  # a driver may reserve a few bytes
            and self.work_group_size <= capabilities.max_group_size
            and register_count <= max_register_count
        )

    @property
    def _accumulator_count(self) -> int:
        """For one lane."""
        return self.instruction.c_floats * self.config.WARP_TILES_M * self.config.WARP_TILES_N

    @property
    def _reduction_bytes_per_pixel(self) -> int:
        return self.work_group_size * self.vector_filters * FLOAT_BYTES


def list_feasible_tilings(problem: ConvProblem, capabilities: Capabilities) -> list[MatrixTiling]:
    instruction = select_matrix_instruction(capabilities)
    tilings = [
        MatrixTiling(config, problem, instruction)
        for config in _iterate_configs(problem, instruction)
    ]
    return [tiling for tiling in tilings if tiling.is_feasible(capabilities)]


def get_units_per_step(instruction: MatrixInstruction) -> int:
    return _count_step_instructions(instruction) * instruction.k // UNIT_CHANNELS


def _count_step_instructions(instruction: MatrixInstruction) -> int:
    return ceil_div(UNIT_WORDS, instruction.b_words)


def _count_k_steps(problem: ConvProblem, instruction: MatrixInstruction) -> int:
    if problem.source.is_nhwc4:
        unit_count = ceil_div(problem.tap_count, 2)
    else:
        unit_count = problem.tap_count * ceil_div(problem.group_channels, UNIT_CHANNELS)
    return ceil_div(unit_count, get_units_per_step(instruction))


def _iterate_configs(
    problem: ConvProblem, instruction: MatrixInstruction
) -> Iterator[MatrixConfig]:
    step_count = _count_k_steps(problem, instruction)
    if not problem.source.is_nhwc4:
        is_deferred = instruction.has_deferred_copies
        for config in _DEFERRED_COPY_CONFIGS if is_deferred else _ASYNCHRONOUS_COPY_CONFIGS:
            iteration_count = ceil_div(step_count, config.SPLIT_K)
            yield config._replace(PREFETCH_DEPTH=min(config.PREFETCH_DEPTH, iteration_count))

    # A depth that divides the taps of a 3x3 filter lets the loop be unrolled tap by tap.
    max_depth = 3 if problem.tap_count == 9 else 4
    for tiles_m, tiles_n, split_k in product((1, 2, 4), (1, 2, 4, 6, 8), (1, 2, 4, 8, 16)):
        if split_k > step_count:
            continue
        for depth in sorted({1, min(max_depth, ceil_div(step_count, split_k))}):
            yield MatrixConfig(
                WARP_TILES_M=tiles_m,
                WARP_TILES_N=tiles_n,
                WARPS_M=1,
                WARPS_N=max(4 // split_k, 1),
                SPLIT_K=split_k,
                USE_LOCAL_MEMORY=0,
                PREFETCH_DEPTH=depth,
            )
