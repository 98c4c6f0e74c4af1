"""The `matrix` algorithm: matrix instructions on half tensors. Other devices run an emulation."""

import math
from collections.abc import Sequence
from dataclasses import replace

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.common import get_packing_grid, list_source_variants
from darkcl.kernels.conv.gpu.cost import estimate_transfer_cycles
from darkcl.kernels.conv.gpu.matrix_cost import estimate_tiling_cycles, rank_tilings
from darkcl.kernels.conv.gpu.matrix_tiling import (
    UNIT_CHANNELS,
    MatrixConfig,
    MatrixTiling,
    get_units_per_step,
)
from darkcl.kernels.conv.problem import (
    ConvKernels,
    ConvProblem,
    KernelConfig,
    create_packed_storage,
)
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.matrix.instructions import select_matrix_instruction
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import Storage
from darkcl.utils.integers import ceil_div

_MAX_UNROLL_FACTOR = 9


def list_configs(problem: ConvProblem, capabilities: Capabilities) -> Sequence[KernelConfig]:
    has_aligned_groups = problem.groups == 1 or (
        problem.group_channels % UNIT_CHANNELS == 0 and problem.group_filters % UNIT_CHANNELS == 0
    )
    if not problem.source.half or not has_aligned_groups:
        return []
    return [tiling.config._asdict() for tiling in rank_tilings(problem, capabilities)]


def list_variants(problem: ConvProblem, config: KernelConfig) -> Sequence[str]:
    variants = list_source_variants(problem)
    if config["USE_LOCAL_MEMORY"]:
        variants.append("staged")
    if config["SPLIT_K"] > 1:
        variants.append("split")
    return variants


def estimate_cycles(
    problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
) -> float:
    tiling = MatrixTiling(MatrixConfig(**config), problem, select_matrix_instruction(capabilities))
    transfer_cycles = estimate_transfer_cycles(capabilities, problem.min_bytes_accessed)
    return estimate_tiling_cycles(tiling, capabilities) + transfer_cycles


def build_launches(
    problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
) -> ConvKernels:
    tiling = MatrixTiling(MatrixConfig(**config), problem, select_matrix_instruction(capabilities))
    packing, weights = build_fragment_packing(tiling, capabilities)
    convolution = build_launch(
        "conv/gpu/matrix.cl",
        "conv_matrix",
        capabilities,
        Grid.for_work_groups(tiling.work_group_count, tiling.work_group_size),
        defines={**problem.get_defines(), **get_tiling_defines(tiling), "ENTRY": "conv_matrix"},
        arguments=[problem.source, weights, *problem.epilogue_arguments],
        flops=problem.flops,
        bytes_accessed=problem.min_bytes_accessed,
        matrix_instruction=tiling.instruction,
    )
    return ConvKernels([packing], [convolution])


def get_tiling_defines(tiling: MatrixTiling) -> dict[str, Define]:
    return {
        **tiling.config._asdict(),
        "WIDTH": tiling.vector_filters,
        "K_STEP_COUNT": tiling.k_step_count,
        "K_TAP_COUNT": tiling.problem.tap_count,
        "K_CHUNK_UNITS": _select_chunk_units(tiling),
        "UNROLL_FACTOR": _select_unroll_factor(tiling),
        "REDUCE_CHUNK": tiling.reduce_chunk,
        "LOCAL_UNIT_COUNT": tiling.local_unit_count,
    }


def build_fragment_packing(
    tiling: MatrixTiling, capabilities: Capabilities
) -> tuple[Launch, Storage]:
    """Return the launch that packs the weights as fragments, and their storage."""
    problem, config = tiling.problem, tiling.config
    filter_count = problem.groups * tiling.m_block_count * tiling.block_m
    unit_count = filter_count * tiling.k_step_count * get_units_per_step(tiling.instruction)
    weights = create_packed_storage(unit_count * UNIT_CHANNELS, half=True)
    launch = build_launch(
        "conv/gpu/matrix_pack.cl",
        "pack_matrix",
        capabilities,
        get_packing_grid(capabilities, unit_count),
        defines={},
        arguments=[
            *problem.filters.arguments,
            weights,
            unit_count,
            problem.group_filters,
            problem.group_channels,
            problem.tap_count,
            problem.kernel[1],
            _select_chunk_units(tiling),
            tiling.k_step_count,
            tiling.m_block_count,
            config.WARPS_M,
            config.WARP_TILES_M,
            problem.source.is_nhwc4,
        ],
        matrix_instruction=tiling.instruction,
    )
    return replace(launch, uses_matrix_instruction=False), weights  # It needs only the layout.


def _select_chunk_units(tiling: MatrixTiling) -> int:
    """Prefer a chunk that is one iteration, so that each iteration has a single tap."""
    units_per_tap = ceil_div(tiling.problem.group_channels, UNIT_CHANNELS)
    step_units = get_units_per_step(tiling.instruction)
    candidates = step_units * tiling.config.SPLIT_K, 2 * step_units, step_units, units_per_tap
    return next(count for count in candidates if units_per_tap % count == 0)


def _select_unroll_factor(tiling: MatrixTiling) -> int:
    """Prefer a factor that makes both the tap and the position in the ring constants."""
    config, tap_count = tiling.config, tiling.problem.tap_count
    ring_length = config.PREFETCH_DEPTH + config.USE_LOCAL_MEMORY
    # A ring of registers needs constant indices; one in local memory does not.
    second_choice = tap_count if config.USE_LOCAL_MEMORY else ring_length
    candidates = math.lcm(ring_length, tap_count), second_choice, ring_length
    return next(factor for factor in candidates if factor <= _MAX_UNROLL_FACTOR)
