"""The `rows` algorithm for CPUs: first layers, which have few channels, and depthwise layers."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.common import (
    build_block_packing,
    get_prefetch_defines,
    merge_depthwise_groups,
)
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelConfig
from darkcl.kernels.launch import Grid, build_launch
from darkcl.utils.integers import ceil_div

_MAX_INPUT_CHANNELS = 4
_MAX_UNROLLED_WIDTH = 12
_MIN_EFFECTIVE_PIXELS = 8  # with fewer accumulators, multiply-adds are latency-bound
_TILE_OVERHEAD_PIXELS = 2
_CONFIG_COUNT = 3


def list_configs(problem: ConvProblem, capabilities: Capabilities) -> Sequence[KernelConfig]:
    is_depthwise = problem.is_depthwise and not problem.source.is_nhwc4
    if not is_depthwise and (problem.groups > 1 or problem.source.channels > _MAX_INPUT_CHANNELS):
        return []
    if max(problem.kernel[1] * problem.dilation, 3 * problem.stride[1]) > _MAX_UNROLLED_WIDTH:
        return []

    def estimate_cost(row_pixels: int) -> float:
        tie_breaker = row_pixels / 99
        tile_cost = max(row_pixels, _MIN_EFFECTIVE_PIXELS) + _TILE_OVERHEAD_PIXELS + tie_breaker
        return ceil_div(problem.target.width, row_pixels) * tile_cost

    max_row_pixels = 16 if CpuModel.from_capabilities(capabilities).has_avx512 else 10
    lengths = sorted(range(4, max_row_pixels + 1, 2 if problem.pooled else 1), key=estimate_cost)
    return [{"ROW_PIXELS": length} for length in lengths[:_CONFIG_COUNT]]


def list_variants(problem: ConvProblem, config: KernelConfig) -> Sequence[str]:
    return []


def build_launches(
    problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
) -> ConvKernels:
    cpu = CpuModel.from_capabilities(capabilities)
    packing, weights = build_block_packing(merge_depthwise_groups(problem), 1, capabilities)
    task_count = cpu.get_task_count(problem.target.batch * problem.target.height // 2)
    convolution = build_launch(
        "conv/cpu/rows.cl",
        "rows",
        capabilities,
        Grid.for_tasks(task_count),
        defines={
            **problem.get_defines(),
            **get_prefetch_defines(problem, cpu, weights),
            **config,
            "TASK_COUNT": task_count,
        },
        arguments=[problem.source, weights, *problem.epilogue_arguments],
        flops=problem.flops,
        bytes_accessed=problem.min_bytes_accessed,
    )
    return ConvKernels([packing], [convolution])
