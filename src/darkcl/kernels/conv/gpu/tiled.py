"""The `tiled` algorithms: a matrix product through local memory, for any GPU."""

from collections.abc import Iterator

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.arithmetic import Arithmetic
from darkcl.kernels.conv.gpu.common import QUAD_CHANNELS, WeightLayout, get_max_accumulators
from darkcl.kernels.conv.gpu.cost import STAGING_COST
from darkcl.kernels.conv.gpu.gemm import GemmAlgorithm, GemmPlan, count_k_quads
from darkcl.kernels.conv.gpu.local_tile import LocalTile
from darkcl.kernels.conv.problem import ConvProblem, KernelConfig
from darkcl.utils.integers import ceil_div

_TILES = (
    LocalTile(16, 16, 8, 2, 4),  # 128 pixels x 128 filters
    LocalTile(16, 8, 8, 2, 4),  # 128 x 64
    LocalTile(8, 16, 8, 2, 4),  # 64 x 128
    LocalTile(16, 8, 4, 2, 4),  # 64 x 64
    LocalTile(16, 16, 4, 1, 8),  # 64 x 64
    LocalTile(32, 4, 4, 2, 4),  # 128 x 32
    LocalTile(16, 8, 4, 1, 8),  # 64 x 32
    LocalTile(8, 8, 4, 1, 8),  # 32 x 32
    LocalTile(16, 8, 2, 1, 8),  # 32 x 32
    LocalTile(32, 4, 4, 1, 4),  # 128 x 16
)
_HALF_BLOCK_K = 8
_MAX_PADDING_QUADS = 4


class TiledAlgorithm(GemmAlgorithm):
    template = "conv/gpu/tiled.cl"
    entry = "conv_tiled"

    def list_tiles(
        self, problem: ConvProblem, capabilities: Capabilities
    ) -> Iterator[KernelConfig]:
        for tile in _TILES:
            has_whole_windows = not problem.pooled or tile.ITEM_PIXELS % 4 == 0
            if has_whole_windows and tile.accumulator_count <= get_max_accumulators(capabilities):
                block_k = _HALF_BLOCK_K if self.arithmetic.has_half_operands else tile.BLOCK_K
                yield tile._replace(BLOCK_K=block_k)._asdict()

    def plan_kernel(self, problem: ConvProblem, config: KernelConfig) -> GemmPlan:
        tile = LocalTile.from_config(config)
        pixel_load_count = ceil_div(tile.BLOCK_K * tile.block_m, tile.item_count)
        weight_load_count = ceil_div(tile.BLOCK_K * tile.block_n, tile.item_count)
        staging_cost = STAGING_COST * (pixel_load_count + weight_load_count)
        local_quads = tile.BLOCK_K * (tile.block_m + _MAX_PADDING_QUADS + tile.block_n)
        return GemmPlan(
            m_block_count=ceil_div(problem.target.pixel_count, tile.block_m),
            block_n=tile.block_n,
            block_k=tile.BLOCK_K,
            k_quad_count=count_k_quads(problem),
            work_group_size=tile.item_count,
            local_bytes=self.arithmetic.quad_bytes * local_quads,
            iteration_cost=tile.estimate_multiply_cost(self.arithmetic) + staging_cost,
            weight_layout=WeightLayout(TRANSPOSE_QUADS=self.arithmetic is Arithmetic.DOT),
            half_weights=problem.source.half,
            defines={
                "WIDTH": QUAD_CHANNELS,
                "PIXEL_LOADS": pixel_load_count,
                "WEIGHT_LOADS": weight_load_count,
            },
        )
