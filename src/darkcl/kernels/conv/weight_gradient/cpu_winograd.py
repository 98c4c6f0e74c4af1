"""The weight gradient for CPUs by Winograd's algorithm, for small filters at stride 1 or 2."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.winograd_search import RankedConfig
from darkcl.kernels.conv.cpu.winograd_transforms import (
    MAX_WINOGRAD_KERNEL_SIZE,
    MAX_WINOGRAD_STRIDE,
    count_points,
    is_transform_accurate,
    make_transform,
)
from darkcl.kernels.conv.problem import KernelConfig
from darkcl.kernels.conv.weight_gradient.cpu_common import (
    MAX_TILE_N,
    get_max_accumulator_count,
    select_cpu_split_count,
)
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem, build_split_launches
from darkcl.kernels.launch import Grid, Launch
from darkcl.kernels.template import Define
from darkcl.utils.integers import ceil_div, list_divisors

_TILE_SIZES = range(2, 7)
_MIN_BLOCK_K = 8
_MAX_BLOCK_K = 32

# Cycles per accumulator: for each output tile, and once to transform it to taps.
_MULTIPLY_CYCLES = 0.47
_INPUT_LOAD_CYCLES = 0.25  # shared by the accumulators of a row
_ACCUMULATOR_SPILL_CYCLES = 1.2  # shared by the output tiles of a K block
_TAP_TRANSFORM_CYCLES = 3
# Cycles per vector and point.
_SOURCE_TRANSFORM_CYCLES = 5
_GRADIENT_TRANSFORM_CYCLES = 3.5


def list_plans(
    problem: WeightGradientProblem, capabilities: Capabilities
) -> Sequence[RankedConfig]:
    """Return the configs with their estimated times, fastest first."""
    if problem.source.is_nhwc4 or problem.groups > 1 or problem.dilation > 1:
        return []
    if max(problem.kernel) > MAX_WINOGRAD_KERNEL_SIZE or max(problem.stride) > MAX_WINOGRAD_STRIDE:
        return []
    if problem.tap_count == 1:
        return []
    cpu = CpuModel.from_capabilities(capabilities)
    axes = list(zip(problem.kernel, problem.stride, strict=True))
    plans: list[RankedConfig] = []
    for tile_size in _TILE_SIZES:
        if all(is_transform_accurate(tile_size, *axis) for axis in axes):
            point_count = math.prod(count_points(tile_size, *axis) for axis in axes)
            plans += _iterate_blockings(problem, cpu, tile_size, point_count)
    return sorted(plans, key=lambda plan: plan.cycles)


def list_configs(
    problem: WeightGradientProblem, capabilities: Capabilities
) -> Sequence[KernelConfig]:
    return [plan.config for plan in list_plans(problem, capabilities)]


def build_launches(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> Sequence[Launch]:
    cpu = CpuModel.from_capabilities(capabilities)
    tile_m = 8 if 8 * config["BLOCK_N"] <= get_max_accumulator_count(cpu) else 4
    defines: dict[str, Define] = {**config, "TILE_M": tile_m}
    for axis, tap_count, stride in zip("YX", problem.kernel, problem.stride, strict=True):
        transform = make_transform(config["TILE_SIZE"], tap_count, stride)
        defines |= transform.get_defines(axis, for_gradient=True)
    m_block_count = ceil_div(problem.source.channels, config["BLOCK_M"] * cpu.vector_size)
    n_block_count = ceil_div(problem.filter_count, config["BLOCK_N"] * cpu.vector_size)
    return build_split_launches(
        "conv/weight_gradient/cpu_winograd.cl",
        "weight_gradient_cpu_winograd",
        capabilities,
        Grid.for_tasks(m_block_count * n_block_count * config["SPLIT_K"]),
        problem=problem,
        split_count=config["SPLIT_K"],
        defines=defines,
    )


def _iterate_blockings(
    problem: WeightGradientProblem, cpu: CpuModel, tile_size: int, point_count: int
) -> Iterator[RankedConfig]:
    output = problem.output_gradient
    tile_count = (
        output.batch * ceil_div(output.height, tile_size) * ceil_div(output.width, tile_size)
    )
    channel_vectors = ceil_div(problem.source.channels, cpu.vector_size)
    filter_vectors = ceil_div(problem.filter_count, cpu.vector_size)
    cache_vectors_per_point = cpu.l2_bytes // (cpu.vector_bytes * point_count)
    for block_m, block_n in product(list_divisors(channel_vectors), list_divisors(filter_vectors)):
        # The accumulators and one K block of both operands must fit in cache.
        accumulator_count = block_m * cpu.vector_size * block_n
        max_block_k = (cache_vectors_per_point - accumulator_count) // (block_m + block_n)
        block_k = min(max_block_k, _MAX_BLOCK_K)
        fits_registers = block_n <= MAX_TILE_N and 4 * block_n <= get_max_accumulator_count(cpu)
        if block_k < _MIN_BLOCK_K or not fits_registers:
            continue
        block_count = channel_vectors // block_m * (filter_vectors // block_n)
        split_count = select_cpu_split_count(block_count, tile_count, cpu)
        accumulator_cycles = (
            _MULTIPLY_CYCLES + _INPUT_LOAD_CYCLES / block_n + _ACCUMULATOR_SPILL_CYCLES / block_k
        )
        tile_cycles = (
            accumulator_count * accumulator_cycles
            + _SOURCE_TRANSFORM_CYCLES * block_m
            + _GRADIENT_TRANSFORM_CYCLES * block_n
        )
        product_cycles = tile_cycles * ceil_div(tile_count, split_count)
        task_cycles = point_count * (product_cycles + _TAP_TRANSFORM_CYCLES * accumulator_count)
        config = {
            "TILE_SIZE": tile_size,
            "BLOCK_M": block_m,
            "BLOCK_N": block_n,
            "BLOCK_K": block_k,
            "SPLIT_K": split_count,
        }
        yield RankedConfig(
            ceil_div(block_count * split_count, cpu.core_count) * task_cycles, config
        )
