"""The direct weight gradient for CPUs. Groups must be depthwise, or fill complete vectors."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.problem import KernelConfig
from darkcl.kernels.conv.weight_gradient.cpu_common import (
    MAX_TILE_N,
    get_max_accumulator_count,
    select_cpu_split_count,
)
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem, build_split_launches
from darkcl.kernels.launch import Grid, Launch
from darkcl.utils.integers import ceil_div, list_divisors

_CYCLES_PER_VECTOR_FLOP = 0.3
_MIN_BLOCK_PIXELS = 64


def list_configs(
    problem: WeightGradientProblem, capabilities: Capabilities
) -> Sequence[KernelConfig]:
    cpu, output = CpuModel.from_capabilities(capabilities), problem.output_gradient
    group_channels = problem.source.channels // problem.groups
    group_filters = problem.filter_count // problem.groups
    is_depthwise = problem.is_depthwise and not problem.source.is_nhwc4
    has_aligned_groups = group_filters % cpu.vector_size == 0 and group_channels % 8 == 0
    if problem.groups > 1 and not is_depthwise and not has_aligned_groups:
        return []

    # With few channels, the register tile also spans a row of taps.
    max_accumulators = get_max_accumulator_count(cpu)
    spans_row = group_channels <= 4 and group_channels * problem.kernel[1] <= max_accumulators
    tile_taps = problem.kernel[1] if spans_row else 1
    min_tile_m = min(group_channels, 4)
    filter_vectors = ceil_div(
        problem.filter_count if is_depthwise else group_filters, cpu.vector_size
    )
    tile_n = max(
        divisor
        for divisor in list_divisors(filter_vectors)
        if divisor <= MAX_TILE_N and tile_taps * min_tile_m * divisor <= max_accumulators
    )
    tile_m = 8 if group_channels > 4 and 8 * tile_n <= max_accumulators else min_tile_m
    block_count = ceil_div(problem.filter_count, tile_n * cpu.vector_size)
    config = {
        "TILE_TAPS": tile_taps,
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "BLOCK_K": ceil_div(_MIN_BLOCK_PIXELS, output.width),
        "DEPTHWISE": is_depthwise,
        "SPLIT_K": select_cpu_split_count(block_count, output.batch * output.height, cpu),
    }
    return [config]


def estimate_cycles(problem: WeightGradientProblem, capabilities: Capabilities) -> float:
    cpu = CpuModel.from_capabilities(capabilities)
    return _CYCLES_PER_VECTOR_FLOP * problem.flops / cpu.vector_size / cpu.core_count


def build_launches(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> Sequence[Launch]:
    block_count = ceil_div(problem.filter_count, config["TILE_N"] * capabilities.vector_size)
    return build_split_launches(
        "conv/weight_gradient/cpu_direct.cl",
        "weight_gradient_cpu_direct",
        capabilities,
        Grid.for_tasks(block_count * config["SPLIT_K"]),
        problem=problem,
        split_count=config["SPLIT_K"],
        defines=config,
    )
