"""The `vector` algorithm: a register-tiled direct convolution for CPUs, of any geometry."""

import math
from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.common import (
    build_block_packing,
    compute_channel_span,
    flatten_pointwise,
    get_prefetch_defines,
)
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelConfig
from darkcl.kernels.launch import Grid, build_launch
from darkcl.kernels.tensor import FLOAT_BYTES, Storage
from darkcl.utils.integers import ceil_div, round_up

# (TILE_M, TILE_N)
_AVX512_TILES = (6, 4), (8, 3), (8, 2), (8, 1)
_AVX2_TILES = (6, 2), (4, 3), (8, 1)

_INPUT_LOAD_COST = 0.3  # relative to a multiply-add
_CYCLES_PER_MULTIPLY_ADD = 0.51
_EPILOGUE_CYCLES_PER_VECTOR = 9


def list_configs(problem: ConvProblem, capabilities: Capabilities) -> Sequence[KernelConfig]:
    cpu = CpuModel.from_capabilities(capabilities)

    def estimate_cost(tile: tuple[int, int]) -> float:
        _, tile_n = tile
        block_filters = tile_n * cpu.vector_size
        block_count = ceil_div(problem.target.channels, block_filters)
        channel_span = compute_channel_span(problem, block_filters)
        return block_count * channel_span * (tile_n + _INPUT_LOAD_COST)

    tiles = sorted(_AVX512_TILES if cpu.has_avx512 else _AVX2_TILES, key=estimate_cost)
    return [{"TILE_M": tile_m, "TILE_N": tile_n} for tile_m, tile_n in tiles]


def list_variants(problem: ConvProblem, config: KernelConfig) -> Sequence[str]:
    return []


def estimate_cycles(problem: ConvProblem, capabilities: Capabilities) -> float:
    """Estimate the time of the default config, to compare it with Winograd's algorithm."""
    cpu = CpuModel.from_capabilities(capabilities)
    filter_count = round_up(problem.target.channels, cpu.vector_size)
    block_filters = list_configs(problem, capabilities)[0]["TILE_N"] * cpu.vector_size
    weight_count = problem.tap_count * compute_channel_span(problem, block_filters) * filter_count
    pixel_cost = (
        _CYCLES_PER_MULTIPLY_ADD * weight_count + _EPILOGUE_CYCLES_PER_VECTOR * filter_count
    )
    compute_cycles = problem.target.pixel_count * pixel_cost / cpu.vector_size / cpu.core_count
    return max(compute_cycles, FLOAT_BYTES * weight_count / cpu.memory_bytes_per_cycle)


def build_launches(
    problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
) -> ConvKernels:
    cpu = CpuModel.from_capabilities(capabilities)
    block_filters, pixel_count = config["TILE_N"] * cpu.vector_size, problem.target.pixel_count
    n_block_count = ceil_div(problem.target.channels, block_filters)
    channel_span = compute_channel_span(problem, block_filters)
    packing, weights = build_block_packing(problem, config["TILE_N"], capabilities)

    # Large weights take long blocks, to amortize their loading. All cores get equally many items.
    max_block_m = 96 if weights.size > cpu.l2_bytes // 4 else 24
    m_block_multiple = cpu.core_count // math.gcd(cpu.core_count, n_block_count)
    m_block_count = round_up(ceil_div(pixel_count, max_block_m), m_block_multiple)
    block_m_multiple = math.lcm(config["TILE_M"], 4 if problem.pooled else 1)
    block_m = round_up(ceil_div(pixel_count, m_block_count), block_m_multiple)
    item_count = n_block_count * ceil_div(pixel_count, block_m)
    task_count = cpu.get_task_count(item_count)

    problem = flatten_pointwise(problem)
    zeros = Storage(FLOAT_BYTES * channel_span, persistent=True)
    convolution = build_launch(
        "conv/cpu/vector.cl",
        "vector",
        capabilities,
        Grid.for_tasks(task_count),
        defines={
            **problem.get_defines(),
            **get_prefetch_defines(problem, cpu, weights),
            # This loop has issue slots to spare, so it also prefetches from the last-level cache.
            "PREFETCH_SOURCE": problem.source.nbytes > cpu.l2_bytes // 2,
            **config,
            "BLOCK_M": block_m,
            "CHANNEL_SPAN": channel_span,
            "ITEM_COUNT": item_count,
            "WORKER_COUNT": task_count,
        },
        arguments=[problem.source, weights, zeros, *problem.epilogue_arguments],
        flops=problem.flops,
        bytes_accessed=problem.min_bytes_accessed,
    )
    return ConvKernels([packing], [convolution])
