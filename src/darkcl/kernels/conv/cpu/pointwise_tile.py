"""The register tile and the precision of a 1x1 layer, for `pointwise_tile.cl`."""

from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.common import build_block_packing
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.packing import PackedLayer, build_panel_packing
from darkcl.kernels.conv.problem import ConvProblem
from darkcl.kernels.template import Define
from darkcl.utils.integers import ceil_div

# The rounding error grows with the square root of the channels. Here it is 1.5 times fp16's.
_MAX_INT16_CHANNELS = 2048

# Costs, in vector multiply-adds.
_MIN_ACCUMULATOR_COUNT = 10  # fewer are latency-bound
_LOAD_COST = 0.15
_TILE_COST = 10
_ROUNDING_COST = 3  # of a vector of inputs
_ROW_GROUP_COST = 60  # of the norms of a register tile's rows
_DEQUANTIZATION_COST = 2  # of a vector of sums


class PointwiseTile(NamedTuple):
    """`tile_m` pixels by `tile_n` vectors of filters."""

    tile_m: int
    tile_n: int
    is_int16: int

    def get_defines(self, layer_name: str, problem: ConvProblem) -> dict[str, Define]:
        defines = {**self._asdict(), "channels": problem.source.channels}
        return {f"{layer_name}_{name.upper()}": value for name, value in defines.items()}

    def build_packing(self, problem: ConvProblem, capabilities: Capabilities) -> PackedLayer:
        if self.is_int16:
            channel_count = problem.source.channels
            return build_panel_packing(
                problem,
                capabilities,
                is_int16=True,
                tile_n=self.tile_n,
                block_channels=channel_count,
            )
        launch, weights = build_block_packing(problem, self.tile_n, capabilities)
        return PackedLayer([launch], weights, None)


def list_tiles(problem: ConvProblem, cpu: CpuModel, pixel_count: int) -> list[PointwiseTile]:
    """Return the tiles for rows of `pixel_count` pixels, fastest first."""
    channel_count = problem.source.channels
    channel_vectors = ceil_div(channel_count, cpu.vector_size)
    filter_vectors = ceil_div(problem.target.channels, cpu.vector_size)

    def estimate_cost(tile: PointwiseTile) -> float:
        tile_m, tile_n, is_int16 = tile
        word_cost = max(tile_m * tile_n, _MIN_ACCUMULATOR_COUNT) + _LOAD_COST * (tile_m + tile_n)
        block_cost, input_cost = channel_count * word_cost + _TILE_COST, 0
        if is_int16:
            block_cost = block_cost / cpu.int16_speedup + _DEQUANTIZATION_COST * tile_m * tile_n
            input_cost = _ROUNDING_COST * tile_m * channel_vectors + _ROW_GROUP_COST
        block_count = ceil_div(filter_vectors, tile_n)
        return ceil_div(pixel_count, tile_m) * (input_cost + block_count * block_cost)

    allows_int16 = problem.allows_int16 and channel_count <= _MAX_INT16_CHANNELS
    tiles = [
        PointwiseTile(tile_m, tile_n, is_int16)
        for is_int16 in range(1 + allows_int16)
        for tile_m, tile_n in cpu.list_register_tiles(filter_vectors, is_int16=bool(is_int16))
        # The rows of an int16 tile must divide into equal groups: see PREPARE_OPERANDS.
        if not is_int16 or tile_m % ceil_div(tile_m, cpu.vector_size) == 0
    ]
    return sorted(tiles, key=estimate_cost)
