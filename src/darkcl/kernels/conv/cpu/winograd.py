"""The `winograd` algorithm for CPUs, for small filters at stride 1 or 2.

`winograd.cl` explains the parameters of a config, and `winograd_search` selects them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.ir.ops import Pool
from darkcl.kernels.conv.cpu.common import get_prefetch_defines
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.packing import build_panel_packing, count_group_partitions
from darkcl.kernels.conv.cpu.winograd_cost import LayerShape, WinogradConfig
from darkcl.kernels.conv.cpu.winograd_search import RankedConfig, search_configs
from darkcl.kernels.conv.cpu.winograd_transforms import (
    MAX_WINOGRAD_KERNEL_SIZE,
    MAX_WINOGRAD_STRIDE,
    make_tile_transforms,
)
from darkcl.kernels.conv.problem import (
    ConvKernels,
    ConvProblem,
    KernelConfig,
)
from darkcl.kernels.launch import Grid, build_launch
from darkcl.kernels.ops.pooling import build_pool
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import create_vector_storage
from darkcl.utils.integers import ceil_div


def list_plans(problem: ConvProblem, capabilities: Capabilities) -> Sequence[RankedConfig]:
    """Return the configs with their estimated times, fastest first."""
    source, target = problem.source, problem.target
    cpu = CpuModel.from_capabilities(capabilities)
    partition_count = count_group_partitions(problem, cpu.vector_size)
    if source.is_nhwc4 or problem.is_depthwise or not partition_count or problem.dilation > 1:
        return []
    if (
        not 1 < max(problem.kernel) <= MAX_WINOGRAD_KERNEL_SIZE
        or max(problem.stride) > MAX_WINOGRAD_STRIDE
    ):
        return []
    # Plan one group partition, on its fraction of the cores.
    shape = LayerShape(
        batch=target.batch,
        height=target.height,
        width=target.width,
        channel_vectors=ceil_div(source.channels // partition_count, cpu.vector_size),
        filter_vectors=ceil_div(target.channels // partition_count, cpu.vector_size),
        kernel=problem.kernel,
        stride=problem.stride,
        is_pooled=problem.pooled is not None,
        keep_target=problem.keep_target,
        # An int16 row would lose precision to the channels of other groups.
        allows_int16=problem.allows_int16 and problem.groups == 1,
    )
    core_count = ceil_div(cpu.core_count, partition_count)
    plans = search_configs(shape, cpu._replace(core_count=core_count))
    return [
        RankedConfig(cycles * partition_count * core_count / cpu.core_count, config)
        for cycles, config in plans
        if partition_count == 1 or _supports_partitions(config, shape)
    ]


def list_configs(problem: ConvProblem, capabilities: Capabilities) -> Sequence[KernelConfig]:
    return [plan.config for plan in list_plans(problem, capabilities)]


def list_variants(problem: ConvProblem, config: KernelConfig) -> Sequence[str]:
    return ["int16"] if config["is_int16"] else []


def build_launches(
    problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
) -> ConvKernels:
    parameters = WinogradConfig(**config)
    if problem.pooled and parameters.splits_pooling_windows:
        setup, run = _build_kernels(replace(problem, pooled=None), parameters, capabilities)
        pooling = build_pool(
            capabilities, problem.pooled, problem.target, Pool("max", 2, (2, 2), 0)
        )
        return ConvKernels(setup, [*run, pooling])
    return _build_kernels(problem, parameters, capabilities)


def _supports_partitions(config: KernelConfig, shape: LayerShape) -> bool:
    return not config["precompute_input_transform"] and shape.filter_vectors % config["tile_n"] == 0


def _build_kernels(
    problem: ConvProblem, config: WinogradConfig, capabilities: Capabilities
) -> ConvKernels:
    cpu = CpuModel.from_capabilities(capabilities)
    y_transform, x_transform = make_tile_transforms(
        (config.tile_height, config.tile_width),
        problem.kernel,
        problem.stride,
        defer_x_transform=config.defer_x_transform,
        is_int16=config.is_int16,
    )

    # Points with equal weights share a panel. With a deferred transform, a panel serves a row.
    stored_y, row_indices = y_transform.deduplicate_filter_rows()
    stored_x, column_indices = x_transform.deduplicate_filter_rows()
    panel_indices = row_indices
    if not config.defer_x_transform:
        panel_indices = row_indices[:, None] * len(stored_x.filter) + column_indices
    panel_count = int(panel_indices.max()) + 1

    n_tile_count = ceil_div(problem.target.channels, config.tile_n * cpu.vector_size)
    setup, weights, scales = build_panel_packing(
        problem,
        capabilities,
        is_int16=config.is_int16,
        tile_n=config.tile_n,
        block_channels=config.block_k * cpu.vector_size,
        block_n=config.block_n,
        transforms=(stored_y, stored_x),
        defer_x_transform=config.defer_x_transform,
    )

    layout = _InputLayout.from_config(problem, config, cpu.vector_size)
    defines: dict[str, Define] = {
        **problem.get_defines(),
        **y_transform.get_defines("Y"),
        **x_transform.get_defines("X"),
        **{name.upper(): value for name, value in layout._asdict().items()},
        "IS_INT16": config.is_int16,
        "TILE_M": config.tile_m,
        "M_BLOCK_COUNT": config.m_block_count,
        "BLOCK_K": config.block_k,
        "GROUP_PARTITION_COUNT": count_group_partitions(problem, cpu.vector_size),
    }

    run, inputs = [], None
    if config.precompute_input_transform:
        k_block_count = ceil_div(problem.source.channels, config.block_k * cpu.vector_size)
        block_count = config.m_block_count * k_block_count
        block_vectors = len(y_transform.input) * len(x_transform.input) * layout.input_point_stride
        inputs = create_vector_storage(capabilities, block_count * block_vectors)
        input_transform = build_launch(
            "conv/cpu/winograd_inputs.cl",
            "winograd_inputs",
            capabilities,
            Grid.for_tasks(block_count * layout.block_m),
            defines=defines,
            arguments=[problem.source, scales, inputs],
            bytes_accessed=0,
        )
        run.append(input_transform)

    task_n_tiles = config.block_n * config.n_blocks_per_task
    convolution = build_launch(
        "conv/cpu/winograd.cl",
        "winograd",
        capabilities,
        Grid.for_tasks(config.m_block_count * n_tile_count // task_n_tiles),
        defines={
            **defines,
            **get_prefetch_defines(problem, cpu, weights),
            "DEFER_X_TRANSFORM": config.defer_x_transform,
            "PRECOMPUTE_INPUT_TRANSFORM": config.precompute_input_transform,
            "TILE_N": config.tile_n,
            "BLOCK_N": config.block_n,
            "N_BLOCKS_PER_TASK": config.n_blocks_per_task,
            "PANEL_COUNT": panel_count,
            "PANEL_INDICES": [*panel_indices.ravel().tolist(), panel_count],
        },
        arguments=[problem.source, weights, scales, inputs, *problem.epilogue_arguments],
        flops=problem.flops,
        bytes_accessed=problem.min_bytes_accessed,
    )
    return ConvKernels(setup, [*run, convolution])


class _InputLayout(NamedTuple):
    """The defines of `winograd_layout.cl` for the transformed inputs."""

    block_m: int
    row_stride: int
    m_tile_stride: int
    input_point_stride: int

    @staticmethod
    def from_config(
        problem: ConvProblem, config: WinogradConfig, vector_size: int
    ) -> "_InputLayout":
        target = problem.target
        tiles_y = ceil_div(target.height, config.tile_height)
        tiles_x = ceil_div(target.width, config.tile_width)
        block_m = ceil_div(target.batch * tiles_y * tiles_x, config.tile_m * config.m_block_count)
        # Odd strides distribute the data over the cache's sets.
        row_words = config.block_k * vector_size // (2 if config.is_int16 else 1)
        if row_words > 8 * vector_size:
            row_words = (ceil_div(row_words, vector_size) | 1) * vector_size
        m_tile_stride = ceil_div(config.tile_m * (row_words + config.is_int16), vector_size)
        return _InputLayout(block_m, row_words, m_tile_stride, block_m * m_tile_stride | 1)
