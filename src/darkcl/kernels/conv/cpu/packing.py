"""The launches that pack a layer's weights for the products of `product.cl`."""

import math
from typing import NamedTuple

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.winograd_transforms import (
    WinogradTransform,
    count_max_points,
    make_transform,
)
from darkcl.kernels.conv.problem import ConvProblem, create_packed_storage
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.tensor import Storage
from darkcl.utils.integers import ceil_div


class PackedLayer(NamedTuple):
    """`channel_scales` is None in float32."""

    launches: list[Launch]
    weights: Storage
    channel_scales: Storage | None

    @property
    def pointwise_arguments(self) -> tuple[Storage, Storage]:
        """The values of POINTWISE_PARAMETERS. In float32, the second one is not read."""
        return self.weights, self.channel_scales or self.weights


def count_group_partitions(problem: ConvProblem, vector_size: int) -> int:
    """Return into how many independent layers of full vectors the groups divide, or else 0."""
    channel_count, filter_count = problem.source.channels, problem.target.channels
    if problem.groups > 1 and (channel_count % vector_size or filter_count % vector_size):
        return 0
    return math.gcd(problem.groups, channel_count // vector_size, filter_count // vector_size)


def build_panel_packing(
    problem: ConvProblem,
    capabilities: Capabilities,
    *,
    is_int16: bool,
    tile_n: int,
    block_channels: int,
    block_n: int = 1,
    transforms: tuple[WinogradTransform, WinogradTransform] | None = None,
    defer_x_transform: bool = False,
) -> PackedLayer:
    """Pack in the layout of `winograd_pack.cl`. A 1x1 layer needs no (y, x) `transforms`."""
    y_transform, x_transform = transforms or 2 * [make_transform(1, 1, 1)]
    partition_count = count_group_partitions(problem, capabilities.vector_size)
    channel_count = problem.source.channels // partition_count
    tile_filters = tile_n * capabilities.vector_size
    n_tile_count = ceil_div(problem.target.channels, tile_filters)

    panel_count = len(y_transform.filter) * (1 if defer_x_transform else len(x_transform.filter))
    word_count = ceil_div(block_channels, 2) if is_int16 else block_channels
    panel_rows = word_count * (problem.kernel[1] if defer_x_transform else 1) + is_int16
    filter_size = ceil_div(channel_count, block_channels) * panel_count * panel_rows
    weights = create_packed_storage(filter_size * n_tile_count * tile_filters)
    launches, scales = _build_channel_scales(problem, capabilities) if is_int16 else ([], None)
    matrices = np.append(y_transform.filter, x_transform.filter).astype(np.float32)
    packing = build_launch(
        "conv/cpu/winograd_pack.cl",
        "winograd_pack",
        capabilities,
        Grid.for_tasks(n_tile_count),
        defines={
            "MAX_POINT_COUNT": math.prod(map(count_max_points, problem.kernel)),
            "IS_INT16": is_int16,
            "KERNEL_H": problem.kernel[0],
            "KERNEL_W": problem.kernel[1],
        },
        arguments=[
            *problem.filters.arguments,
            weights,
            Storage.from_array(matrices),
            len(y_transform.filter),
            len(x_transform.filter),
            defer_x_transform,
            problem.target.channels // partition_count,
            channel_count,
            problem.groups // partition_count,
            tile_n,
            block_n,
            block_channels,
            scales,
        ],
    )
    return PackedLayer([*launches, packing], weights, scales)


def _build_channel_scales(
    problem: ConvProblem, capabilities: Capabilities
) -> tuple[list[Launch], Storage]:
    channel_count, filter_count = problem.source.channels, problem.target.channels
    channel_vectors = ceil_div(channel_count, capabilities.vector_size)
    filter_vectors = ceil_div(filter_count, capabilities.vector_size)
    scales = create_packed_storage((channel_vectors + filter_vectors) * capabilities.vector_size)
    sizes = filter_count, channel_count, *problem.kernel
    launches = [
        build_launch(
            "conv/cpu/channel_scales.cl",
            "compute_channel_scales",
            capabilities,
            Grid.for_tasks(channel_vectors if for_channels else filter_vectors),
            defines={},
            arguments=[*problem.filters.arguments, scales, *sizes, for_channels],
        )
        for for_channels in (False, True)
    ]
    return launches, scales
