"""The cost model of a CPU Winograd convolution, evaluated for a grid of configs at once.

`winograd_layout.cl` defines M, N, K and their blocking.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from darkcl.kernels.conv.cpu.cost_coefficients import CostCoefficients
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.winograd_transforms import count_distinct_filter_rows, count_points
from darkcl.utils.integers import ceil_div

# A number, or an array of numbers that broadcasts over the grid of configs.
Broadcast: TypeAlias = Any

_L1_BYTES = 48 * 1024
_LAUNCH_CYCLES = 15000
_POOLING_CYCLES = 4  # per vector
_MIN_ACCUMULATOR_COUNT = 8  # fewer are latency-bound


class LayerShape(NamedTuple):
    """A layer's output size, with its channels and filters in vectors."""

    batch: int
    height: int
    width: int
    channel_vectors: int
    filter_vectors: int
    kernel: tuple[int, int]
    stride: tuple[int, int]
    is_pooled: bool = False
    keep_target: bool = True
    allows_int16: bool = False

    def count_tiles(self, tile_height: Broadcast, tile_width: Broadcast) -> Broadcast:
        return self.batch * ceil_div(self.height, tile_height) * ceil_div(self.width, tile_width)

    def count_tile_points(
        self, tile_height: Broadcast, tile_width: Broadcast
    ) -> tuple[Broadcast, Broadcast]:
        """Return the points of a transformed tile along (y, x)."""
        return (
            count_points(tile_height, self.kernel[0], self.stride[0]),
            count_points(tile_width, self.kernel[1], self.stride[1]),
        )

    def count_transformed_vectors(self, tile_height: int, tile_width: int) -> int:
        """Return the size of the transformed inputs of all tiles."""
        points_y, points_x = self.count_tile_points(tile_height, tile_width)
        tile_count = self.count_tiles(tile_height, tile_width)
        return int(tile_count * points_y * points_x * self.channel_vectors)

    def count_stored_weights(
        self, tile_height: Broadcast, tile_width: Broadcast, defer_x_transform: Broadcast
    ) -> Broadcast:
        """Return the transformed weights of one filter and channel."""
        count_y = count_distinct_filter_rows(tile_height, self.kernel[0], self.stride[0])
        count_x = count_distinct_filter_rows(tile_width, self.kernel[1], self.stride[1])
        return count_y * np.where(defer_x_transform, self.kernel[1], count_x)


class WinogradConfig(NamedTuple):
    """The size of an output tile, and the defines of `winograd.cl` in lower case."""

    tile_height: Broadcast
    tile_width: Broadcast
    defer_x_transform: Broadcast
    precompute_input_transform: Broadcast
    is_int16: Broadcast
    tile_m: Broadcast
    tile_n: Broadcast
    m_block_count: Broadcast
    block_n: Broadcast
    n_blocks_per_task: Broadcast
    block_k: Broadcast

    @property
    def splits_pooling_windows(self) -> Broadcast:
        """Tiles of odd size cannot be pooled, so pooling needs a separate launch."""
        return (self.tile_height | self.tile_width) % 2


def overlap_cycles(
    compute_cycles: Broadcast, load_cycles: Broadcast, costs: CostCoefficients
) -> Broadcast:
    """Return the time of computing and loading at once."""
    shorter = np.minimum(compute_cycles, load_cycles)
    return np.maximum(compute_cycles, load_cycles) + costs.unoverlapped_fraction * shorter


class WinogradCostModel:
    """The estimated time of one layer under a config, or under a broadcast grid of them."""

    def __init__(
        self, shape: LayerShape, cpu: CpuModel, config: WinogradConfig, costs: CostCoefficients
    ) -> None:
        self._shape, self._cpu, self._config, self._costs = shape, cpu, config, costs
        self._channels_per_word = 1 + config.is_int16
        points_y, self._points_x = shape.count_tile_points(config.tile_height, config.tile_width)
        self._point_count = points_y * self._points_x
        tile_count = shape.count_tiles(config.tile_height, config.tile_width)
        self._m_tile_count = ceil_div(tile_count, config.tile_m)
        self._k_block_count = shape.channel_vectors // config.block_k
        self._task_n_tiles = config.block_n * config.n_blocks_per_task
        self._n_task_count = ceil_div(shape.filter_vectors, config.tile_n) // self._task_n_tiles
        word_count = shape.channel_vectors * cpu.vector_size // self._channels_per_word
        self._task_weight_vectors = word_count * self._task_n_tiles * config.tile_n

        # The working set of a task.
        reuses_panel = self._m_tile_count > config.m_block_count
        deferred_terms = ceil_div(shape.kernel[1], shape.stride[1]) + reuses_panel
        panel_vectors = cpu.vector_size * config.block_k * config.tile_n // self._channels_per_word
        panel_terms = np.where(config.defer_x_transform, deferred_terms, 1)
        self._panel_bytes = cpu.vector_bytes * panel_vectors * panel_terms
        task_tiles = ceil_div(self._m_tile_count, config.m_block_count) * config.tile_m
        tile_bytes = cpu.vector_bytes * self._point_count * task_tiles
        input_bytes = tile_bytes * config.block_k // self._channels_per_word
        self._input_bytes = input_bytes * (1 - config.precompute_input_transform)
        self._scratch_bytes = self._input_bytes + tile_bytes * config.block_n * config.tile_n
        stored_weights = shape.count_stored_weights(
            config.tile_height, config.tile_width, config.defer_x_transform
        )
        self._weight_bytes = cpu.vector_bytes * self._task_weight_vectors * stored_weights

    def estimate_total_cycles(self) -> Broadcast:
        """Return the cycles until the last core is done, or infinity for an infeasible config."""
        shape, config, core_count = self._shape, self._config, self._cpu.core_count
        input_cycles = self._estimate_input_transform()
        m_tile_cycles = self._estimate_m_tile(input_cycles)
        task_count = config.m_block_count * self._n_task_count
        is_unbalanced = self._m_tile_count * self._n_task_count % core_count > 0
        cycles = ceil_div(task_count, core_count) * self._estimate_task(m_tile_cycles, task_count)
        cycles = cycles + np.where(is_unbalanced, m_tile_cycles / 2, 0)

        precompute_cycles = self._estimate_precomputation(input_cycles)
        cycles = cycles + np.where(config.precompute_input_transform, precompute_cycles, 0)
        if shape.is_pooled:
            output_vectors = shape.count_tiles(1, 1) * shape.filter_vectors
            pooling_cycles = _LAUNCH_CYCLES + _POOLING_CYCLES * output_vectors / core_count
            cycles = cycles + np.where(config.splits_pooling_windows, pooling_cycles, 0)
        return np.where(self._is_infeasible(), np.inf, cycles)

    @property
    def total_weight_bytes(self) -> Broadcast:
        return self._weight_bytes * self._n_task_count

    def _estimate_input_transform(self) -> Broadcast:
        """Return the cycles for all channels of one register tile's output tiles."""
        shape, config = self._shape, self._config
        patch_height = (config.tile_height - 1) * shape.stride[0] + shape.kernel[0]
        costs = self._costs
        cycles = costs.input_transform * (patch_height * self._points_x + self._point_count)
        point_cycles = costs.rounding + costs.point_rounding / config.block_k
        cycles = cycles + config.is_int16 * self._point_count * point_cycles
        return config.tile_m * shape.channel_vectors * cycles

    def _estimate_m_tile(self, input_cycles: Broadcast) -> Broadcast:
        """Return the cycles for one register tile's output tiles and all of a task's filters."""
        config, channel_vectors = self._config, self._shape.channel_vectors
        product_cycles = self._point_count * self._task_n_tiles * self._estimate_product()

        rows_and_outputs = config.tile_height * (self._points_x + config.tile_width)
        output_cycles = (
            self._costs.output_transform
            * config.tile_m
            * self._task_n_tiles
            * config.tile_n
            * (self._point_count + rows_and_outputs)
        )
        read_cycles = (
            self._costs.precomputed_input_read
            / self._channels_per_word
            * config.tile_m
            * channel_vectors
            * self._point_count
            * config.n_blocks_per_task
        )
        input_cycles = np.where(config.precompute_input_transform, read_cycles, input_cycles)
        return product_cycles + output_cycles + input_cycles

    def _estimate_product(self) -> Broadcast:
        """Return the cycles of one register tile at one point, over all channels."""
        config, costs = self._config, self._costs
        accumulator_count = config.tile_m * config.tile_n
        load_count = config.tile_m + config.tile_n + 1
        multiply_count = np.maximum(accumulator_count, _MIN_ACCUMULATOR_COUNT)
        # Without VNNI, some processors take longer for an int16 word than for a float32 one.
        multiply_count = multiply_count * np.where(config.is_int16, 2 / self._cpu.int16_speedup, 1)
        word_cycles = (
            np.maximum(multiply_count, load_count) * costs.operation + load_count * costs.load
        )
        k_block_cycles = costs.k_block + config.is_int16 * costs.dequantization * accumulator_count
        word_count = self._shape.channel_vectors * self._cpu.vector_size // self._channels_per_word
        return word_count * word_cycles + self._k_block_count * k_block_cycles

    def _estimate_cache_pressure(self) -> Broadcast:
        """Return the relative slowdown from data that fills the first or second cache level."""
        l2_bytes, costs = self._cpu.l2_bytes, self._costs
        return (
            costs.panel_l1_penalty * np.minimum(self._panel_bytes / _L1_BYTES, 1) ** 2
            + costs.scratch_l2_penalty * self._scratch_bytes / l2_bytes
            + costs.inputs_l2_penalty * (self._input_bytes / l2_bytes) ** 2
            + costs.scratch_l1_penalty * np.minimum(self._scratch_bytes / _L1_BYTES, 1)
        )

    def _estimate_task(self, m_tile_cycles: Broadcast, task_count: Broadcast) -> Broadcast:
        """Return the mean cycles of a task, with the loading of its weights."""
        config, cpu, costs = self._config, self._cpu, self._costs
        deferred_cycles = np.where(config.defer_x_transform, costs.deferred_transform, 0)
        deferred_cycles = deferred_cycles * self._point_count * self._task_weight_vectors
        compute_cycles = m_tile_cycles * self._m_tile_count / config.m_block_count + deferred_cycles
        compute_cycles = compute_cycles * (1 + self._estimate_cache_pressure())

        # The first tasks load weights from main memory, and the others from a cache that fits them.
        active_weight_bytes = self._weight_bytes * np.minimum(self._n_task_count, cpu.core_count)
        memory_cycles = costs.memory_time_factor * active_weight_bytes / cpu.memory_bytes_per_cycle
        exceeds_l2 = self._weight_bytes + self._scratch_bytes > cpu.l2_bytes
        cache_cycles = np.where(
            active_weight_bytes > cpu.last_level_cache_bytes,
            memory_cycles,
            self._weight_bytes
            * np.where(exceeds_l2, costs.l3_cycles_per_byte, costs.l2_cycles_per_byte),
        )
        cold_fraction = np.minimum(np.maximum(self._n_task_count, cpu.core_count) / task_count, 1)
        cold_cycles = overlap_cycles(compute_cycles, memory_cycles, costs)
        warm_cycles = overlap_cycles(compute_cycles, cache_cycles, costs)
        return cold_fraction * cold_cycles + (1 - cold_fraction) * warm_cycles

    def _estimate_precomputation(self, input_cycles: Broadcast) -> Broadcast:
        """Return the cycles of the launch of `winograd_inputs.cl`."""
        vector_count = self._point_count * self._config.tile_m * self._config.block_k
        write_cycles = self._costs.precomputed_input_write * vector_count / self._channels_per_word
        task_cycles = input_cycles / self._k_block_count + write_cycles
        task_count = self._m_tile_count * self._k_block_count
        return _LAUNCH_CYCLES + ceil_div(task_count, self._cpu.core_count) * task_cycles

    def _is_infeasible(self) -> Broadcast:
        config, cpu = self._config, self._cpu
        m_tile_bytes = cpu.vector_bytes * self._point_count * config.tile_m * config.block_k
        exceeds_l2 = np.maximum(self._scratch_bytes, m_tile_bytes) > cpu.l2_bytes
        exceeds_l1 = np.logical_and(config.defer_x_transform, self._panel_bytes > _L1_BYTES)
        return exceeds_l2 | exceeds_l1
