"""The `pointwise` algorithm for CPUs: 1x1 layers, in scaled 16-bit integers where that pays."""

import math
from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.common import flatten_pointwise, get_prefetch_defines
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.pointwise_tile import PointwiseTile, list_tiles
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelConfig
from darkcl.kernels.launch import Grid, build_launch
from darkcl.utils.integers import ceil_div, list_divisors, round_up

_MAX_CHANNELS = 4096  # the operands of a register tile must fit on the stack
_CONFIG_COUNT = 4
# Large weights take long blocks of pixels, to amortize their loading.
_SHORT_BLOCK_PIXELS, _LONG_BLOCK_PIXELS = 24, 96


def list_configs(problem: ConvProblem, capabilities: Capabilities) -> Sequence[KernelConfig]:
    source, target, (stride_y, stride_x) = problem.source, problem.target, problem.stride
    reads_padding = (
        problem.padding != (0, 0)
        or (target.height - 1) * stride_y >= source.height
        or (target.width - 1) * stride_x >= source.width
    )
    if problem.tap_count > 1 or problem.groups > 1 or reads_padding:
        return []
    if source.is_nhwc4 or source.channels > _MAX_CHANNELS:
        return []
    tiles = list_tiles(problem, CpuModel.from_capabilities(capabilities), target.pixel_count)
    return [tile._asdict() for tile in tiles[:_CONFIG_COUNT]]


def list_variants(problem: ConvProblem, config: KernelConfig) -> Sequence[str]:
    return ["int16"] if config["is_int16"] else []


def build_launches(
    problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
) -> ConvKernels:
    cpu, tile = CpuModel.from_capabilities(capabilities), PointwiseTile(**config)
    packed = tile.build_packing(problem, capabilities)
    m_tile_count = ceil_div(problem.target.pixel_count, tile.tile_m)
    n_block_count = ceil_div(problem.target.channels, tile.tile_n * cpu.vector_size)

    has_large_weights = packed.weights.size > cpu.l2_bytes // 4
    pixel_bytes = ceil_div(problem.source.channels, cpu.vector_size) * cpu.vector_bytes
    block_pixels = _LONG_BLOCK_PIXELS if has_large_weights else _SHORT_BLOCK_PIXELS
    max_block_m = max(min(block_pixels, cpu.l2_bytes // 2 // pixel_bytes) // tile.tile_m, 1)
    m_item_count = ceil_div(m_tile_count, max_block_m)
    # Items that divide the filters repeat the rounding, so there are only enough for the cores.
    divisors = list_divisors(n_block_count)
    n_item_count = next((n for n in divisors if n * m_item_count >= cpu.core_count), n_block_count)
    m_item_count = round_up(m_item_count, cpu.core_count // math.gcd(cpu.core_count, n_item_count))
    window_tiles = 4 // math.gcd(4, tile.tile_m) if problem.pooled else 1
    block_m = round_up(ceil_div(m_tile_count, m_item_count), window_tiles)
    item_count = n_item_count * ceil_div(m_tile_count, block_m)
    task_count = cpu.get_task_count(item_count)

    problem = flatten_pointwise(problem)
    convolution = build_launch(
        "conv/cpu/pointwise.cl",
        "pointwise",
        capabilities,
        Grid.for_tasks(task_count),
        defines={
            **problem.get_defines(),
            **get_prefetch_defines(problem, cpu, packed.weights),
            "PREFETCH_SOURCE": problem.source.nbytes > cpu.l2_bytes // 2,
            **tile.get_defines("layer", problem),
            "BLOCK_M": block_m,
            "BLOCK_N": n_block_count // n_item_count,
            "ITEM_COUNT": item_count,
            "WORKER_COUNT": task_count,
        },
        arguments=[problem.source, *packed.pointwise_arguments, *problem.epilogue_arguments],
        flops=problem.flops,
        bytes_accessed=problem.min_bytes_accessed,
    )
    return ConvKernels(packed.launches, [convolution])
