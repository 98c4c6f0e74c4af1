"""The `direct` weight gradient: any problem on any device."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.common import QUAD_CHANNELS
from darkcl.kernels.conv.gpu.cost import GLOBAL_LOAD_COST, estimate_item_cycles
from darkcl.kernels.conv.problem import KernelConfig
from darkcl.kernels.conv.weight_gradient.problem import (
    WeightGradientProblem,
    build_split_reduction,
    create_partials_storage,
    estimate_reduction_cycles,
)
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.utils.integers import ceil_div

_ITEMS_TO_FILL_GPU_UNIT = 1024
_ITEMS_TO_FILL_CPU_CORE = 4


def list_configs(
    problem: WeightGradientProblem, capabilities: Capabilities
) -> Sequence[KernelConfig]:
    items_per_unit = _ITEMS_TO_FILL_GPU_UNIT if capabilities.is_gpu else _ITEMS_TO_FILL_CPU_CORE
    split_count = ceil_div(
        capabilities.compute_units * items_per_unit, _count_vectors(problem, capabilities)
    )
    row_count = problem.output_gradient.batch * problem.output_gradient.height
    return [{"SPLIT_K": min(row_count, split_count)}]


def estimate_cycles(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> float:
    split_count, vector_size = config["SPLIT_K"], capabilities.vector_size
    load_count = 2 * vector_size // QUAD_CHANNELS
    product_cycles = estimate_item_cycles(
        capabilities,
        item_count=split_count * _count_vectors(problem, capabilities),
        iteration_count=ceil_div(problem.output_gradient.pixel_count, split_count),
        iteration_cost=vector_size + GLOBAL_LOAD_COST * load_count,
        byte_count=problem.min_bytes_accessed,
    )
    return product_cycles + estimate_reduction_cycles(problem, split_count, capabilities)


def build_launches(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> Sequence[Launch]:
    split_count = config["SPLIT_K"]
    partials = create_partials_storage(problem, split_count, capabilities)
    product = build_launch(
        "conv/weight_gradient/direct.cl",
        "weight_gradient_direct",
        capabilities,
        Grid.for_items(capabilities, split_count * _count_vectors(problem, capabilities)),
        defines={**problem.get_defines(), **config},
        arguments=[problem.source, problem.output_gradient, partials],
        flops=problem.flops,
    )
    return [product, build_split_reduction(problem, partials, split_count, capabilities)]


def _count_vectors(problem: WeightGradientProblem, capabilities: Capabilities) -> int:
    return problem.count_gradient_elements(capabilities) // capabilities.vector_size
