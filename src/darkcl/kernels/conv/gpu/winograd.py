"""The `fused_winograd` algorithms: F(2x2, 3x3) through local memory, for any GPU."""

from collections.abc import Iterator

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.arithmetic import Arithmetic
from darkcl.kernels.conv.gpu.common import (
    QUAD_BYTES,
    QUAD_CHANNELS,
    WINOGRAD_POINT_COUNT,
    WeightLayout,
    get_max_accumulators,
)
from darkcl.kernels.conv.gpu.cost import STAGING_COST
from darkcl.kernels.conv.gpu.gemm import GemmAlgorithm, GemmPlan
from darkcl.kernels.conv.gpu.local_tile import LocalTile
from darkcl.kernels.conv.problem import ConvProblem, KernelConfig
from darkcl.utils.integers import ceil_div

# For each point. With fp16 operands, BLOCK_K is doubled.
_TILES = (
    LocalTile(4, 4, 8, 2, 2),  # 32 tiles x 32 filters
    LocalTile(4, 4, 4, 2, 2),  # 16 x 32
    LocalTile(4, 4, 8, 1, 2),  # 32 x 16
    LocalTile(2, 4, 8, 1, 2),  # 16 x 16
)
_MIN_CHANNELS = 8  # one iteration
_POINT_ROW_COUNT = 4
_ROW_TRANSFORM_COST = 160  # of loading and transforming one row of points, in multiply-adds


class WinogradAlgorithm(GemmAlgorithm):
    template = "conv/gpu/winograd.cl"
    entry = "conv_winograd"

    def list_tiles(
        self, problem: ConvProblem, capabilities: Capabilities
    ) -> Iterator[KernelConfig]:
        geometry = problem.kernel, problem.stride, problem.dilation
        if geometry != ((3, 3), (1, 1), 1) or problem.source.channels < _MIN_CHANNELS:
            return
        k_factor = 2 if self.arithmetic.has_half_operands else 1
        for tile in _TILES:
            if tile.accumulator_count <= get_max_accumulators(capabilities):
                yield tile._replace(BLOCK_K=k_factor * tile.BLOCK_K)._asdict()

    def plan_kernel(self, problem: ConvProblem, config: KernelConfig) -> GemmPlan:
        tile, target = LocalTile.from_config(config), problem.target
        tile_count = target.batch * ceil_div(target.height, 2) * ceil_div(target.width, 2)
        work_group_size = WINOGRAD_POINT_COUNT * tile.item_count
        operand_bytes = self.arithmetic.quad_bytes * tile.BLOCK_K * (tile.block_m + tile.block_n)
        product_bytes = QUAD_BYTES * tile.block_m * tile.ITEMS_N
        local_bytes = WINOGRAD_POINT_COUNT * max(operand_bytes, product_bytes)
        input_load_count = ceil_div(_POINT_ROW_COUNT * tile.BLOCK_K * tile.block_m, work_group_size)
        weight_load_count = ceil_div(tile.BLOCK_K * tile.block_n, tile.item_count)
        staging_cost = _ROW_TRANSFORM_COST * input_load_count + STAGING_COST * weight_load_count
        return GemmPlan(
            m_block_count=ceil_div(tile_count, tile.block_m),
            block_n=tile.block_n,
            block_k=tile.BLOCK_K,
            k_quad_count=ceil_div(problem.source.channels, QUAD_CHANNELS),
            work_group_size=work_group_size,
            local_bytes=local_bytes,
            iteration_cost=tile.estimate_multiply_cost(self.arithmetic) + staging_cost,
            weight_layout=WeightLayout(
                WINOGRAD=True, TRANSPOSE_QUADS=self.arithmetic is Arithmetic.DOT
            ),
            half_weights=problem.source.half,
            defines={
                "WIDTH": QUAD_CHANNELS,
                "INPUT_LOADS": input_load_count,
                "WEIGHT_LOADS": weight_load_count,
                "LOCAL_BYTES": local_bytes,
            },
        )
