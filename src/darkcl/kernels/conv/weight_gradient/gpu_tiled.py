"""The `tiled` weight gradient, for any GPU with local memory."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.common import QUAD_CHANNELS, get_max_accumulators
from darkcl.kernels.conv.gpu.cost import LOCAL_READ_COST, STAGING_COST, estimate_launch_cycles
from darkcl.kernels.conv.problem import KernelConfig
from darkcl.kernels.conv.weight_gradient.gpu_common import GradientBlocking
from darkcl.kernels.conv.weight_gradient.problem import (
    WeightGradientProblem,
    build_split_launches,
    estimate_reduction_cycles,
)
from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import FLOAT_BYTES
from darkcl.utils.integers import ceil_div, round_up

_PARAMETER_NAMES = "BLOCK_M", "BLOCK_N", "ITEM_QUADS_M", "ITEM_QUADS_N"
_BLOCK_SHAPES = (
    (128, 128, 2, 2),
    (128, 64, 2, 2),
    (64, 64, 2, 1),
    (96, 32, 3, 1),
    (64, 32, 2, 1),
    (32, 32, 1, 1),
)
_BLOCK_K = 16
_RESIDENT_WORK_ITEMS = 512  # assumed for each compute unit


def list_configs(
    problem: WeightGradientProblem, capabilities: Capabilities
) -> Sequence[KernelConfig]:
    if problem.groups > 1 and not problem.has_aligned_groups(capabilities.vector_size):
        return []
    configs = []
    for shape in _BLOCK_SHAPES:
        config = dict(zip(_PARAMETER_NAMES, shape, strict=True))
        blocking = _make_blocking(problem, config)
        local_bytes = FLOAT_BYTES * blocking.BLOCK_K * (blocking.BLOCK_M + blocking.BLOCK_N)
        work_group_size = blocking.WORK_GROUP_SIZE
        if (
            work_group_size > capabilities.max_group_size
            or local_bytes > capabilities.local_memory
            or _count_accumulators(config) > get_max_accumulators(capabilities)
        ):
            continue
        resident_count = _RESIDENT_WORK_ITEMS // work_group_size
        config["SPLIT_K"] = blocking.select_split_count(problem, capabilities, resident_count)
        configs.append(config)
    return sorted(configs, key=lambda config: estimate_cycles(problem, config, capabilities))


def estimate_cycles(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> float:
    blocking, split_count = _make_blocking(problem, config), config["SPLIT_K"]
    read_count = config["ITEM_QUADS_M"] + config["ITEM_QUADS_N"]
    pixel_cost = _count_accumulators(config) + LOCAL_READ_COST * read_count
    product_cycles = estimate_launch_cycles(
        capabilities,
        work_group_count=blocking.count_blocks(problem, capabilities) * split_count,
        work_group_size=blocking.WORK_GROUP_SIZE,
        iteration_count=ceil_div(problem.output_gradient.pixel_count, _BLOCK_K * split_count),
        iteration_cost=_BLOCK_K * pixel_cost + STAGING_COST * sum(_count_loads(blocking).values()),
        byte_count=problem.min_bytes_accessed,
    )
    return product_cycles + estimate_reduction_cycles(problem, split_count, capabilities)


def build_launches(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> Sequence[Launch]:
    blocking = _make_blocking(problem, config)
    return build_split_launches(
        "conv/weight_gradient/gpu_tiled.cl",
        "weight_gradient_tiled",
        capabilities,
        blocking.make_grid(problem, capabilities, config["SPLIT_K"]),
        problem=problem,
        split_count=config["SPLIT_K"],
        defines={**config, **blocking._asdict(), **_count_loads(blocking)},
    )


def _make_blocking(problem: WeightGradientProblem, config: KernelConfig) -> GradientBlocking:
    return GradientBlocking(
        TAP_CHANNELS=round_up(problem.source.channels // problem.groups, QUAD_CHANNELS),
        BLOCK_M=config["BLOCK_M"],
        BLOCK_N=config["BLOCK_N"],
        BLOCK_K=_BLOCK_K,
        WORK_GROUP_SIZE=config["BLOCK_M"] * config["BLOCK_N"] // _count_accumulators(config),
    )


def _count_accumulators(config: KernelConfig) -> int:
    return QUAD_CHANNELS**2 * config["ITEM_QUADS_M"] * config["ITEM_QUADS_N"]


def _count_loads(blocking: GradientBlocking) -> dict[str, int]:
    """Return the defines that give a work-item's loads of each operand."""
    values_per_load = QUAD_CHANNELS * blocking.WORK_GROUP_SIZE // blocking.BLOCK_K
    return {
        "M_LOAD_COUNT": ceil_div(blocking.BLOCK_M, values_per_load),
        "N_LOAD_COUNT": ceil_div(blocking.BLOCK_N, values_per_load),
    }
