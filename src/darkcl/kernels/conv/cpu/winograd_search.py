"""The search for the tile size and blocking of a CPU Winograd convolution, by estimated time."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.winograd_cost import (
    Broadcast,
    LayerShape,
    WinogradConfig,
    WinogradCostModel,
    overlap_cycles,
)
from darkcl.kernels.conv.cpu.winograd_transforms import (
    MAX_WINOGRAD_TILE_SIZE,
    estimate_int16_error,
    is_transform_accurate,
)
from darkcl.kernels.conv.problem import KernelConfig
from darkcl.utils.integers import ceil_div, list_divisors, round_up

_MAX_TILE_SIDE_DIFFERENCE = 3
_SMALL_TILES = (4, 4), (2, 4)  # for when the larger tiles do not fit in cache
_SEARCHED_TRANSFORM_COUNT = 10
_MAX_BLOCK_K_CHANNELS = 32, 64, 128, 256
_MAX_BLOCK_M = 1, 2, 3, 4, 6, 10
# Breaks near ties in favor of smaller weights, which are packed sooner and need less memory.
_TIE_BREAK_CYCLES_PER_BYTE = 0.06
# Estimated for uncorrelated inputs. Those of real networks give less than the 3e-4 of fp16.
_MAX_INT16_ERROR = 8e-4
_MAX_FLOAT32_CHANNELS = 16  # with more, int16 is always faster


class RankedConfig(NamedTuple):
    cycles: float
    config: KernelConfig


class _Strategy(NamedTuple):
    tile_height: int
    tile_width: int
    defer_x_transform: bool
    precompute_input_transform: bool


@cache
def search_configs(shape: LayerShape, cpu: CpuModel) -> Sequence[RankedConfig]:
    """Return the best blocking of each promising strategy, fastest first."""
    results = list(_search_blockings(shape, cpu, is_int16=True)) if shape.allows_int16 else []
    if not results or shape.channel_vectors * cpu.vector_size <= _MAX_FLOAT32_CHANNELS:
        results += _search_blockings(shape, cpu, is_int16=False)
    return sorted(results, key=lambda result: result.cycles)


def _search_blockings(
    shape: LayerShape, cpu: CpuModel, *, is_int16: bool
) -> Iterator[RankedConfig]:
    grid, cycles = estimate_config_grid(shape, cpu, is_int16=is_int16)
    fields = {name: np.broadcast_to(value, cycles.shape) for name, value in grid._asdict().items()}
    for strategy_index, strategy_cycles in enumerate(cycles):
        best = strategy_index, *np.unravel_index(strategy_cycles.argmin(), strategy_cycles.shape)
        if np.isfinite(cycles[best]):
            config = {name: int(values[best]) for name, values in fields.items()}
            yield RankedConfig(cycles[best], config)


def estimate_config_grid(
    shape: LayerShape, cpu: CpuModel, *, is_int16: bool
) -> tuple[WinogradConfig, Broadcast]:
    """Return a grid of configs and their cycles, which are infinite for the unusable ones."""
    grid = _make_config_grid(shape, cpu, is_int16=is_int16)
    model = WinogradCostModel(shape, cpu, grid, cpu.coefficients)
    tie_break = _TIE_BREAK_CYCLES_PER_BYTE * model.total_weight_bytes / cpu.core_count
    cycles = model.estimate_total_cycles() + tie_break
    if is_int16:
        cycles = np.where(_is_int16_accurate(shape, cpu, grid), cycles, np.inf)
    return grid, cycles


def _is_int16_accurate(shape: LayerShape, cpu: CpuModel, config: WinogradConfig) -> Broadcast:
    def estimate_error(height: int, width: int, defer_x_transform: bool) -> float:
        return estimate_int16_error((height, width), shape.kernel, shape.stride, defer_x_transform)

    errors = np.vectorize(estimate_error)(
        config.tile_height, config.tile_width, config.defer_x_transform
    )
    return errors * np.sqrt(config.block_k * cpu.vector_size) <= _MAX_INT16_ERROR


def _make_config_grid(shape: LayerShape, cpu: CpuModel, *, is_int16: bool) -> WinogradConfig:
    """Return arrays that broadcast to (strategy, blocking of N, block_k, maximum block_m)."""
    register_tiles = cpu.list_register_tiles(shape.filter_vectors, is_int16=is_int16)
    n_blockings = [
        (tile_m, tile_n, task_n_tiles)
        for tile_m, tile_n in register_tiles
        if tile_m * tile_n >= min(8, shape.count_tiles(2, 2) // 4)
        for task_n_tiles in list_divisors(ceil_div(shape.filter_vectors, tile_n))
    ]
    block_k_limits = [channels // cpu.vector_size for channels in _MAX_BLOCK_K_CHANNELS]
    block_k_values = {
        max(divisor for divisor in list_divisors(shape.channel_vectors) if divisor <= limit)
        for limit in (*block_k_limits, shape.channel_vectors)
    }
    strategies = _list_strategies(shape, cpu, is_int16=is_int16)
    strategy_grid: Broadcast = np.array(strategies).T[:, :, None, None, None]
    blocking_grid: Broadcast = np.array(n_blockings).T[:, None, :, None, None]
    tile_height, tile_width, defer_x_transform, precompute_input_transform = strategy_grid
    tile_m, tile_n, task_n_tiles = blocking_grid
    block_k = np.array(sorted(block_k_values))[:, None]
    max_block_m: Broadcast = np.array(_MAX_BLOCK_M)

    # Make the number of tasks a multiple of the number of cores.
    n_task_count = ceil_div(shape.filter_vectors, tile_n) // task_n_tiles
    m_tile_count = ceil_div(shape.count_tiles(tile_height, tile_width), tile_m)
    multiple = cpu.core_count // np.gcd(cpu.core_count, n_task_count)
    m_block_count = round_up(ceil_div(m_tile_count, max_block_m), multiple)
    # With several K blocks, all of a task's products stay live. With one, its inputs do instead.
    block_n = np.where(block_k < shape.channel_vectors, task_n_tiles, 1)
    return WinogradConfig(
        tile_height=tile_height,
        tile_width=tile_width,
        defer_x_transform=defer_x_transform,
        precompute_input_transform=precompute_input_transform,
        is_int16=is_int16,
        tile_m=tile_m,
        tile_n=tile_n,
        m_block_count=np.minimum(m_block_count, m_tile_count),
        block_n=block_n,
        n_blocks_per_task=task_n_tiles // block_n,
        block_k=block_k,
    )


def _list_strategies(shape: LayerShape, cpu: CpuModel, *, is_int16: bool) -> list[_Strategy]:
    """Return the strategies with the lowest bounds on their time."""

    def estimate_lower_bound(transform: tuple[int, int, bool]) -> float:
        height, width, defer_x_transform = transform
        points_y, points_x = shape.count_tile_points(height, width)
        # A deferred transform costs about as much as two more tiles.
        row_cycles = (shape.count_tiles(height, width) + 2 * defer_x_transform) * points_x / 2
        weight_bytes = shape.count_stored_weights(*transform) * cpu.vector_bytes
        load_cycles = weight_bytes / cpu.memory_bytes_per_cycle
        return float(
            overlap_cycles(points_y * row_cycles / cpu.core_count, load_cycles, cpu.coefficients)
        )

    # Without an unpooled target, tiles must contain complete pooling windows.
    sizes = range(2, MAX_WINOGRAD_TILE_SIZE + 1, 1 if shape.keep_target else 2)
    heights, widths = (
        [size for size in sizes if is_transform_accurate(size, tap_count, stride)]
        for tap_count, stride in zip(shape.kernel, shape.stride, strict=True)
    )
    transforms = [
        (height, width, defer)
        for height, width, defer in product(heights, widths, (False, True))
        if abs(height - width) <= _MAX_TILE_SIDE_DIFFERENCE
    ]
    if is_int16:
        shortest_block = min(_MAX_BLOCK_K_CHANNELS[0], shape.channel_vectors * cpu.vector_size)
        max_error = _MAX_INT16_ERROR / math.sqrt(shortest_block)
        transforms = [
            (height, width, defer)
            for height, width, defer in transforms
            if estimate_int16_error((height, width), shape.kernel, shape.stride, defer) <= max_error
        ]
    transforms = sorted(transforms, key=estimate_lower_bound)[:_SEARCHED_TRANSFORM_COUNT]
    small_transforms = [
        (min(height, heights[-1]), min(width, widths[-1]), False) for height, width in _SMALL_TILES
    ]

    strategies = []
    for height, width, defer in dict.fromkeys([*transforms, *small_transforms]):
        strategies.append(_Strategy(height, width, defer, precompute_input_transform=False))
        input_bytes = shape.count_transformed_vectors(height, width) * cpu.vector_bytes
        if input_bytes < cpu.last_level_cache_bytes:
            strategies.append(_Strategy(height, width, defer, precompute_input_transform=True))
    return strategies
