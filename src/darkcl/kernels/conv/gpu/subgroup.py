"""The `subgroup` algorithms: a matrix product in the registers of one of Intel's sub-groups."""

from collections.abc import Iterator
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.common import QUAD_CHANNELS, WeightLayout
from darkcl.kernels.conv.gpu.cost import GLOBAL_LOAD_COST
from darkcl.kernels.conv.gpu.gemm import GemmAlgorithm, GemmPlan, count_k_quads
from darkcl.kernels.conv.problem import ConvProblem, KernelConfig
from darkcl.utils.integers import ceil_div


class _SubgroupTile(NamedTuple):
    """The fields are defines of `subgroup.cl` and `gemm.cl`."""

    LANE_COUNT: int
    ITEM_PIXELS: int
    WIDTH: int
    BLOCK_K: int


# A thread has 4 KB of registers, so 16 lanes hold half as much each as 8 do.
_FLOAT_TILES = (
    _SubgroupTile(16, 16, 2, 1),  # 16 pixels x 32 filters
    _SubgroupTile(8, 16, 4, 1),  # 16 x 32
    _SubgroupTile(16, 8, 2, 4),  # 8 x 32
    _SubgroupTile(8, 8, 4, 4),  # 8 x 32
    _SubgroupTile(8, 16, 2, 1),  # 16 x 16
)
# The doubled rate of fp16 needs 16 lanes.
_HALF_TILES = (
    _SubgroupTile(16, 8, 4, 4),  # 8 x 64
    _SubgroupTile(16, 12, 2, 4),  # 12 x 32
    _SubgroupTile(16, 8, 2, 4),  # 8 x 32
)
_BLOCK_READ_COST = 2  # of 4 bytes for each lane, in multiply-adds


class SubgroupAlgorithm(GemmAlgorithm):
    template = "conv/gpu/subgroup.cl"
    entry = "conv_subgroup"

    def list_tiles(
        self, problem: ConvProblem, capabilities: Capabilities
    ) -> Iterator[KernelConfig]:
        is_half = self.arithmetic.has_half_operands
        extension = "cl_intel_subgroups_short" if is_half else "cl_intel_subgroups"
        if extension not in capabilities.extensions:
            return
        for tile in _HALF_TILES if is_half else _FLOAT_TILES:
            if tile.LANE_COUNT in capabilities.subgroup_sizes:
                yield tile._asdict()

    def plan_kernel(self, problem: ConvProblem, config: KernelConfig) -> GemmPlan:
        tile = _SubgroupTile(*(config[name] for name in _SubgroupTile._fields))
        is_half = self.arithmetic.has_half_operands
        pixel_load_count = tile.ITEM_PIXELS * tile.BLOCK_K // tile.LANE_COUNT
        weight_count = QUAD_CHANNELS * tile.BLOCK_K * tile.WIDTH
        return GemmPlan(
            m_block_count=ceil_div(problem.target.pixel_count, tile.ITEM_PIXELS),
            block_n=tile.LANE_COUNT * tile.WIDTH,
            block_k=tile.BLOCK_K,
            k_quad_count=count_k_quads(problem),
            work_group_size=tile.LANE_COUNT,
            local_bytes=0,
            iteration_cost=(
                self.arithmetic.count_instructions(tile.ITEM_PIXELS * tile.WIDTH, tile.BLOCK_K)
                + GLOBAL_LOAD_COST * pixel_load_count
                + _BLOCK_READ_COST * weight_count / (2 if is_half else 1)
            ),
            weight_layout=WeightLayout(LANE_COUNT=tile.LANE_COUNT, LANE_FILTERS=tile.WIDTH),
            half_weights=is_half,
            defines={"PIXEL_LOADS": pixel_load_count},
        )
