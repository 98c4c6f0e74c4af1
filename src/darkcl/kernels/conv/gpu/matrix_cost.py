"""The cost model that ranks the tilings of the `matrix` algorithm for a layer."""

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.matrix_tiling import (
    UNIT_CHANNELS,
    UNIT_WORDS,
    MatrixTiling,
    get_units_per_step,
    list_feasible_tilings,
)
from darkcl.kernels.conv.problem import ConvProblem
from darkcl.utils.integers import ceil_div, round_up

# A rough model of a compute unit, from NVIDIA's published rates. Calibration scales each tile's
# estimate to its measured time.
_CACHE_CYCLES_PER_UNIT = 1 / 8
_UNSTAGED_CYCLES_PER_UNIT = 1 / 4
_STAGING_CYCLES_PER_UNIT = 3 / 16
_MEMORY_CYCLES_PER_UNIT = 3 / 8
_MAX_PIXEL_REUSE = 4  # taps that find a pixel in cache
_UNOVERLAPPED_FRACTION = 0.25
_WARP_SETUP_CYCLES = 10
_TILE_SETUP_CYCLES = 5
_CYCLES_PER_OUTPUT = 0.05  # once for the epilogue, and once for each split of K
_LOAD_LATENCY_CYCLES = 500
_MMA_LATENCY_CYCLES = 20
_WORK_GROUP_LATENCY_CYCLES = 1000
_UNOVERLAPPED_LATENCY_FRACTION = 0.3


def rank_tilings(problem: ConvProblem, capabilities: Capabilities) -> list[MatrixTiling]:
    """Return the feasible tilings, fastest first."""
    tilings = list_feasible_tilings(problem, capabilities)
    return sorted(tilings, key=lambda tiling: estimate_tiling_cycles(tiling, capabilities))


def estimate_tiling_cycles(tiling: MatrixTiling, capabilities: Capabilities) -> float:
    """Estimate the time of the busiest compute unit."""
    work_group_count = ceil_div(tiling.work_group_count, capabilities.compute_units)
    throughput_cycles = _estimate_throughput_cycles(tiling, work_group_count, capabilities)
    latency_cycles = _estimate_latency_cycles(tiling, work_group_count)
    shorter = min(throughput_cycles, latency_cycles)
    return max(throughput_cycles, latency_cycles) + _UNOVERLAPPED_LATENCY_FRACTION * shorter


def _estimate_throughput_cycles(
    tiling: MatrixTiling, work_group_count: int, capabilities: Capabilities
) -> float:
    config, instruction = tiling.config, tiling.instruction
    block_m, block_n, step_units = tiling.block_m, tiling.block_n, get_units_per_step(instruction)
    # The three limits of one K step.
    multiply_adds = block_m * block_n * step_units * UNIT_CHANNELS
    multiply_cycles = multiply_adds / (instruction.speedup * capabilities.lanes_per_unit)
    lane_count = tiling.work_group_size // config.SPLIT_K
    cache_cycles = _CACHE_CYCLES_PER_UNIT * lane_count * tiling.lane_operand_words / UNIT_WORDS
    if config.USE_LOCAL_MEMORY:
        cache_cycles += _STAGING_CYCLES_PER_UNIT * tiling.stage_units
    else:
        cache_cycles += _UNSTAGED_CYCLES_PER_UNIT * block_n * step_units
    pixel_reuse = min(tiling.problem.tap_count, _MAX_PIXEL_REUSE)
    memory_cycles = _MEMORY_CYCLES_PER_UNIT * step_units * (block_m + block_n / pixel_reuse)

    limits = multiply_cycles, cache_cycles, memory_cycles
    step_cycles = max(limits) + _UNOVERLAPPED_FRACTION * sum(limits)
    warp_setup_cycles = _WARP_SETUP_CYCLES + _TILE_SETUP_CYCLES * config.WARP_TILES_N
    output_cycles = _CYCLES_PER_OUTPUT + _CYCLES_PER_OUTPUT * config.SPLIT_K
    return (
        work_group_count * tiling.k_step_count * step_cycles
        + work_group_count * config.warp_count * warp_setup_cycles
        + work_group_count * block_m * block_n * output_cycles
    )


def _estimate_latency_cycles(tiling: MatrixTiling, work_group_count: int) -> float:
    config = tiling.config
    allocated_registers = tiling.work_group_size * round_up(tiling.register_count + 16, 8)
    resident_count = max(tiling.instruction.registers_per_unit // allocated_registers, 1)
    wait_cycles = _LOAD_LATENCY_CYCLES
    if not config.USE_LOCAL_MEMORY:  # A register is reloaded only after its products are done.
        wait_cycles += _MMA_LATENCY_CYCLES * config.WARP_TILES_M * config.WARP_TILES_N
    wait_count = tiling.k_step_count / config.SPLIT_K / config.PREFETCH_DEPTH
    work_group_cycles = wait_count * wait_cycles + _WORK_GROUP_LATENCY_CYCLES
    return ceil_div(work_group_count, resident_count) * work_group_cycles
