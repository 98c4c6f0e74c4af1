"""The `grouped` weight gradient: depthwise and grouped layers on a GPU, in registers."""

from collections.abc import Sequence
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.common import QUAD_CHANNELS
from darkcl.kernels.conv.gpu.cost import GLOBAL_LOAD_COST, estimate_item_cycles
from darkcl.kernels.conv.problem import KernelConfig
from darkcl.kernels.conv.weight_gradient.problem import (
    WeightGradientProblem,
    build_split_launches,
    estimate_reduction_cycles,
)
from darkcl.kernels.launch import Grid, Launch
from darkcl.utils.integers import ceil_div

_SEGMENT_PIXEL_COUNTS = 4, 2, 1
_MAX_INPUT_COLUMNS = 9  # each takes 4 registers
_MAX_SUM_QUADS = 12
_ITEM_COUNTS_PER_UNIT = 256, 512, 1024, 2048  # the split counts to compare give about these


class _ItemShape(NamedTuple):
    """The fields are defines of `gpu_grouped.cl`."""

    ITEM_ROWS: int
    ITEM_CHANNELS: int
    INPUT_COLUMNS: int

    def count_split_items(self, problem: WeightGradientProblem, capabilities: Capabilities) -> int:
        sum_count = self.ITEM_ROWS * problem.kernel[1] * self.ITEM_CHANNELS * QUAD_CHANNELS
        return problem.count_gradient_elements(capabilities) // sum_count


def list_configs(
    problem: WeightGradientProblem, capabilities: Capabilities
) -> Sequence[KernelConfig]:
    if problem.groups == 1:
        return []
    configs = []
    for pixel_count in _SEGMENT_PIXEL_COUNTS:
        shape = _select_item_shape(problem, pixel_count)
        if shape.INPUT_COLUMNS > _MAX_INPUT_COLUMNS:
            continue
        split_item_count = shape.count_split_items(problem, capabilities)
        segment_count = _count_segments(problem, pixel_count)
        split_counts = {
            min(max(count * capabilities.compute_units // split_item_count, 1), segment_count)
            for count in _ITEM_COUNTS_PER_UNIT
        }
        configs += [{"ITEM_PIXELS": pixel_count, "SPLIT_K": n} for n in sorted(split_counts)]
    return sorted(configs, key=lambda config: estimate_cycles(problem, config, capabilities))


def estimate_cycles(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> float:
    pixel_count, split_count = config["ITEM_PIXELS"], config["SPLIT_K"]
    shape = _select_item_shape(problem, pixel_count)
    tap_count = shape.ITEM_ROWS * problem.kernel[1]
    multiply_count = pixel_count * tap_count * shape.ITEM_CHANNELS * QUAD_CHANNELS
    loads_per_input = 1 if problem.is_depthwise else QUAD_CHANNELS // shape.ITEM_CHANNELS
    load_count = pixel_count + shape.ITEM_ROWS * shape.INPUT_COLUMNS * loads_per_input
    product_cycles = estimate_item_cycles(
        capabilities,
        item_count=split_count * shape.count_split_items(problem, capabilities),
        iteration_count=ceil_div(_count_segments(problem, pixel_count), split_count),
        iteration_cost=multiply_count + GLOBAL_LOAD_COST * load_count,
        byte_count=problem.min_bytes_accessed,
    )
    return product_cycles + estimate_reduction_cycles(problem, split_count, capabilities)


def build_launches(
    problem: WeightGradientProblem, config: KernelConfig, capabilities: Capabilities
) -> Sequence[Launch]:
    shape, split_count = _select_item_shape(problem, config["ITEM_PIXELS"]), config["SPLIT_K"]
    return build_split_launches(
        "conv/weight_gradient/gpu_grouped.cl",
        "weight_gradient_grouped",
        capabilities,
        Grid.for_items(capabilities, split_count * shape.count_split_items(problem, capabilities)),
        problem=problem,
        split_count=split_count,
        defines={**config, **shape._asdict()},
    )


def _select_item_shape(problem: WeightGradientProblem, pixel_count: int) -> _ItemShape:
    """Give an item as many channels, and then as many filter rows, as its registers hold."""
    height, width = problem.kernel
    fits_quads = width * QUAD_CHANNELS <= _MAX_SUM_QUADS
    channel_count = QUAD_CHANNELS if fits_quads and problem.has_aligned_groups(QUAD_CHANNELS) else 1
    row_count = height if problem.tap_count * channel_count <= _MAX_SUM_QUADS else 1
    column_count = (pixel_count - 1) * problem.stride[1] + (width - 1) * problem.dilation + 1
    return _ItemShape(row_count, channel_count, column_count)


def _count_segments(problem: WeightGradientProblem, pixel_count: int) -> int:
    gradient = problem.output_gradient
    return gradient.batch * gradient.height * ceil_div(gradient.width, pixel_count)
