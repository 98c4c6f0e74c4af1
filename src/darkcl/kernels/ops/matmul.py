"""The product of two computed matrices, as in attention blocks."""

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.tensor import TensorView
from darkcl.utils.integers import ceil_div

# (TILE_M, TILE_N)
_GPU_TILES = ((4, 1),)
_AVX512_TILES = (5, 5), (5, 4), (8, 3), (8, 2), (8, 1)
_AVX2_TILES = (5, 2), (8, 1)


def build_matmul(
    capabilities: Capabilities, target: TensorView, first: TensorView, second: TensorView
) -> Launch:
    vector_count = ceil_div(target.channels, capabilities.vector_size)

    def count_tiles(tile: tuple[int, int]) -> int:
        return ceil_div(target.width, tile[0]) * ceil_div(vector_count, tile[1])

    def count_instructions(tile: tuple[int, int]) -> int:
        return count_tiles(tile) * (tile[0] * tile[1] + sum(tile))

    cpu_tiles = _AVX512_TILES if capabilities.vector_size == 16 else _AVX2_TILES
    tile = min(_GPU_TILES if capabilities.is_gpu else cpu_tiles, key=count_instructions)
    return build_launch(
        "ops/matmul.cl",
        "matmul",
        capabilities,
        Grid.for_items(capabilities, target.batch * target.height * count_tiles(tile)),
        defines={
            "first": first,
            "second": second,
            "target": target,
            "TILE_M": tile[0],
            "TILE_N": tile[1],
        },
        arguments=[first, second, target],
        flops=2 * target.pixel_count * target.channels * first.channels,
    )
