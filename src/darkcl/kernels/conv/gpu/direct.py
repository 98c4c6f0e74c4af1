"""The `direct` algorithm: a register tile for each work-item, with no barrier or local memory."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.common import (
    QUAD_CHANNELS,
    has_few_registers,
    list_source_variants,
    pack_weight_matrix,
    spills_unrolled_taps,
)
from darkcl.kernels.conv.gpu.cost import GLOBAL_LOAD_COST, estimate_item_cycles
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelConfig
from darkcl.kernels.launch import Grid, build_launch
from darkcl.utils.integers import ceil_div, round_up

_ITEMS_TO_FILL_COMPUTE_UNIT = 512


def list_configs(problem: ConvProblem, capabilities: Capabilities) -> Sequence[KernelConfig]:
    """The largest tile that still fills the device comes first."""
    pixel_counts = [2, 1] if problem.is_depthwise else [4, 2, 1]
    if problem.pooled:
        pixel_counts = [4]
    widths = [8, 4] if problem.is_depthwise or _is_aligned(problem, 8) else [4]
    configs = [{"ITEM_PIXELS": count, "WIDTH": width} for width in widths for count in pixel_counts]
    full_item_count = _ITEMS_TO_FILL_COMPUTE_UNIT * capabilities.compute_units
    return sorted(
        configs,
        key=lambda config: -min(_count_items(problem, config, capabilities), full_item_count),
    )


def list_variants(problem: ConvProblem, config: KernelConfig) -> Sequence[str]:
    return list_source_variants(problem)


def estimate_cycles(
    problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
) -> float:
    pixel_count, width = config["ITEM_PIXELS"], config["WIDTH"]
    # The loads for one channel of one tap.
    if problem.is_depthwise:
        pixel_load_count = width / QUAD_CHANNELS
    else:
        pixel_load_count = 1 / QUAD_CHANNELS if _is_aligned(problem, width) else width
    load_count = pixel_count * pixel_load_count + width / QUAD_CHANNELS
    channel_cost = pixel_count * width + GLOBAL_LOAD_COST * load_count
    return estimate_item_cycles(
        capabilities,
        item_count=_count_items(problem, config, capabilities),
        iteration_count=problem.tap_count * ceil_div(problem.group_channels, QUAD_CHANNELS),
        iteration_cost=min(problem.group_channels, QUAD_CHANNELS) * channel_cost,
        byte_count=problem.min_bytes_accessed,
    )


def build_launches(
    problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
) -> ConvKernels:
    is_aligned = _is_aligned(problem, config["WIDTH"])
    rows_per_tap = round_up(problem.group_channels, QUAD_CHANNELS if is_aligned else 1)
    weights = pack_weight_matrix(
        problem,
        capabilities,
        row_count=problem.tap_count * rows_per_tap,
        column_count=round_up(problem.target.channels, capabilities.vector_size),
        rows_per_tap=rows_per_tap,
        half=problem.source.half,
    )
    limits_unrolling = (
        has_few_registers(capabilities)
        or capabilities.amd_arch.startswith("gfx8")
        or spills_unrolled_taps(problem, capabilities)
    )
    entry = "conv_depthwise" if problem.is_depthwise else "conv_direct"
    convolution = build_launch(
        "conv/gpu/direct.cl",
        entry,
        capabilities,
        Grid.for_items(capabilities, _count_items(problem, config, capabilities)),
        defines={
            **problem.get_defines(),
            **config,
            **weights.defines,
            "ENTRY": entry,
            "DEPTHWISE": problem.is_depthwise,
            "ALIGNED": is_aligned,
            "LIMIT_UNROLLING": limits_unrolling,
        },
        arguments=[problem.source, weights.storage, *problem.epilogue_arguments],
        flops=problem.flops,
        bytes_accessed=problem.min_bytes_accessed,
    )
    return ConvKernels([weights.launch], [convolution])


def _is_aligned(problem: ConvProblem, width: int) -> bool:
    """Return whether `width` filters share a group, whose channels can be loaded as quads."""
    if problem.groups == 1:
        return True
    return problem.group_channels % QUAD_CHANNELS == 0 and problem.group_filters % width == 0


def _count_items(problem: ConvProblem, config: KernelConfig, capabilities: Capabilities) -> int:
    n_block_count = round_up(problem.target.channels, capabilities.vector_size) // config["WIDTH"]
    return ceil_div(problem.target.pixel_count, config["ITEM_PIXELS"]) * n_block_count
