"""The `matrix` weight gradient: matrix instructions on half tensors, or their emulation."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import MatrixInstruction
from darkcl.kernels.conv.gpu.cost import estimate_transfer_cycles
from darkcl.kernels.conv.problem import KernelConfig
from darkcl.kernels.conv.weight_gradient.gpu_common import GradientBlocking
from darkcl.kernels.conv.weight_gradient.problem import (
    WeightGradientProblem,
    build_split_launches,
    estimate_reduction_cycles,
)
from darkcl.kernels.launch import Launch
from darkcl.kernels.matrix.instructions import select_matrix_instruction
from darkcl.kernels.tensor import HALF_BYTES
from darkcl.utils.integers import ceil_div, round_up

_CHUNK_HALVES = 8
_SWIZZLE_CHUNKS = 8
_LOAD_COST = 64
_BASE_REGISTER_COUNT = 64


class _WarpLayout(NamedTuple):
    """The fields are defines of `gpu_matrix.cl`."""

    WARP_TILES_M: int
    WARP_TILES_N: int
    WARPS_M: int
    WARPS_N: int
    STAGE_COUNT: int
    LOAD_PASS_COUNT: int = 2

    def make_blocking(
        self, problem: WeightGradientProblem, instruction: MatrixInstruction
    ) -> GradientBlocking:
        source = problem.source
        return GradientBlocking(
            TAP_CHANNELS=4 if source.is_nhwc4 else round_up(source.channels, _CHUNK_HALVES),
            BLOCK_M=instruction.m * self.WARP_TILES_M * self.WARPS_M,
            BLOCK_N=2 * instruction.n * self.WARP_TILES_N * self.WARPS_N,
            BLOCK_K=2 * instruction.k,
            WORK_GROUP_SIZE=instruction.subgroup_size * self.WARPS_M * self.WARPS_N,
        )


# For m16n8 with asynchronous copies.
_ASYNCHRONOUS_COPY_LAYOUTS = (
    _WarpLayout(4, 4, 2, 2, 3),  # 128 rows x 128 filters
    _WarpLayout(4, 4, 2, 2, 2),
    _WarpLayout(4, 2, 2, 2, 3),  # 128 x 64
    _WarpLayout(3, 4, 4, 1, 2),  # 192 x 64
    _WarpLayout(2, 4, 2, 2, 3),  # 64 x 128
    _WarpLayout(2, 2, 2, 2, 4),  # 64 x 64
    _WarpLayout(3, 4, 3, 1, 3, 1),  # 144 x 64
    _WarpLayout(3, 2, 3, 1, 3, 1),  # 144 x 32
    _WarpLayout(2, 2, 2, 1, 4),  # 64 x 32
    _WarpLayout(1, 2, 3, 1, 2, 1),  # 48 x 32
)
# Deferred copies allow only two stages. The work-groups of 16 warps are for Intel's small tiles.
_DEFERRED_COPY_LAYOUTS = (
    _WarpLayout(4, 1, 4, 4, 2),
    _WarpLayout(4, 1, 2, 4, 2),  # 128 rows x 128 filters, with m16n16
    _WarpLayout(2, 2, 4, 2, 2),  # 128 x 128
    _WarpLayout(4, 1, 2, 2, 2),  # 128 x 64
    _WarpLayout(3, 1, 4, 2, 2),  # 192 x 64
    _WarpLayout(2, 2, 2, 2, 2),  # 64 x 128
    _WarpLayout(2, 1, 2, 2, 2),  # 64 x 64
    _WarpLayout(3, 1, 4, 1, 2, 1),  # 192 x 32
    _WarpLayout(1, 1, 4, 1, 2, 1),  # 64 x 32
)


def list_configs(
    problem: WeightGradientProblem, capabilities: Capabilities
) -> Sequence[KernelConfig]:
    if problem.groups > 1 or not problem.source.half:
        return []
    instruction = select_matrix_instruction(capabilities)
    configs = []
    is_deferred = instruction.has_deferred_copies
    for layout in _DEFERRED_COPY_LAYOUTS if is_deferred else _ASYNCHRONOUS_COPY_LAYOUTS:
        blocking = layout.make_blocking(problem, instruction)
        work_group_size = blocking.WORK_GROUP_SIZE
        pixel_bytes = sum(
            _get_pitch_bytes(side, instruction) for side in (blocking.BLOCK_M, blocking.BLOCK_N)
        )
        local_bytes = layout.STAGE_COUNT * blocking.BLOCK_K * pixel_bytes
        local_bytes += layout.WARPS_M * layout.WARPS_N * instruction.scratch_bytes_per_subgroup
        if (
            local_bytes >= capabilities.local_memory
            or work_group_size > capabilities.max_group_size
        ):
            continue
        accumulator_count = blocking.BLOCK_M * blocking.BLOCK_N
        register_count = accumulator_count + work_group_size * _BASE_REGISTER_COUNT
        resident_count = min(
            instruction.registers_per_unit // register_count,
            instruction.local_bytes_per_unit // local_bytes,
        )
        config = {
            **layout._asdict(),
            "SPLIT_K": blocking.select_split_count(problem, capabilities, max(resident_count, 1)),
            "CACHE_SOURCE": int(problem.tap_count > 1),
        }
        configs.append((blocking.estimate_cost(problem, capabilities, _LOAD_COST), config))
    return [config for _, config in sorted(configs, key=itemgetter(0))]


def estimate_cycles(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> float:
    instruction, split_count = select_matrix_instruction(capabilities), config["SPLIT_K"]
    blocking = _get_layout(config).make_blocking(problem, instruction)
    block_count = blocking.count_blocks(problem, capabilities)
    block_cost = blocking.estimate_cost(problem, capabilities, _LOAD_COST) / block_count
    # The work-groups of the busiest compute unit, and the pixels of each.
    work_group_count = ceil_div(block_count * split_count, capabilities.compute_units)
    pixel_count = problem.output_gradient.pixel_count / split_count
    rate = instruction.speedup * capabilities.lanes_per_unit
    return (
        work_group_count * pixel_count * block_cost / rate
        + estimate_transfer_cycles(capabilities, problem.min_bytes_accessed)
        + estimate_reduction_cycles(problem, split_count, capabilities)
    )


def build_launches(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> Sequence[Launch]:
    instruction = select_matrix_instruction(capabilities)
    blocking = _get_layout(config).make_blocking(problem, instruction)
    return build_split_launches(
        "conv/weight_gradient/gpu_matrix.cl",
        "weight_gradient_matrix",
        capabilities,
        blocking.make_grid(problem, capabilities, config["SPLIT_K"]),
        problem=problem,
        split_count=config["SPLIT_K"],
        defines={**config, **blocking._asdict()},
        matrix_instruction=instruction,
    )


def _get_layout(config: KernelConfig) -> _WarpLayout:
    return _WarpLayout(*(config[name] for name in _WarpLayout._fields))


def _get_pitch_bytes(half_count: int, instruction: MatrixInstruction) -> int:
    """See PITCH in `gpu_matrix_fragments.cl`."""
    chunk_count = half_count // _CHUNK_HALVES
    is_swizzled = instruction.has_transposed_load and chunk_count % _SWIZZLE_CHUNKS == 0
    return HALF_BYTES * _CHUNK_HALVES * (chunk_count if is_swizzled else chunk_count | 1)
