"""A depthwise layer and the pointwise one after it, as one kernel of the `matrix` algorithm."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.chains import (
    Chain,
    count_chain_bytes,
    count_chain_flops,
    get_chain_defines,
)
from darkcl.kernels.conv.gpu.common import pack_weight_matrix, spills_unrolled_taps
from darkcl.kernels.conv.gpu.matrix import build_fragment_packing, get_tiling_defines
from darkcl.kernels.conv.gpu.matrix_cost import rank_tilings
from darkcl.kernels.conv.gpu.matrix_tiling import (
    UNIT_CHANNELS,
    MatrixConfig,
    MatrixTiling,
)
from darkcl.kernels.conv.problem import ConvKernels, KernelConfig
from darkcl.kernels.launch import Grid, build_launch
from darkcl.kernels.matrix.instructions import select_matrix_instruction
from darkcl.utils.integers import round_up

_MAX_TAP_COUNT = 25
# Each block of filters repeats the depthwise layer, which costs more than the product.
_MAX_M_BLOCK_COUNT = 2
_WARPS_TO_FILL_COMPUTE_UNIT = 16


def list_configs(chain: Chain, capabilities: Capabilities) -> Sequence[KernelConfig]:
    depthwise, pointwise = chain[0], chain[-1]
    if len(chain) != 2 or not depthwise.source.half or depthwise.tap_count > _MAX_TAP_COUNT:
        return []
    if spills_unrolled_taps(depthwise, capabilities):
        return []
    tilings = [
        tiling
        for tiling in rank_tilings(pointwise, capabilities)
        if not tiling.config.USE_LOCAL_MEMORY
        and tiling.config.PREFETCH_DEPTH == 1
        and tiling.m_block_count <= _MAX_M_BLOCK_COUNT
    ]

    def get_sort_key(tiling: MatrixTiling) -> tuple[int, ...]:
        config = tiling.config
        full_warp_count = _WARPS_TO_FILL_COMPUTE_UNIT * capabilities.compute_units
        warp_count = min(tiling.work_group_count * config.warp_count, full_warp_count)
        return (
            tiling.m_block_count,
            tiling.block_m,
            config.WARP_TILES_N,
            -warp_count,
            config.SPLIT_K,
        )

    return [tiling.config._asdict() for tiling in sorted(tilings, key=get_sort_key)]


def build_launches(chain: Chain, config: KernelConfig, capabilities: Capabilities) -> ConvKernels:
    depthwise, pointwise = chain
    tiling = MatrixTiling(
        MatrixConfig(**config), pointwise, select_matrix_instruction(capabilities)
    )
    packing, weights = build_fragment_packing(tiling, capabilities)
    depthwise_weights = pack_weight_matrix(
        depthwise,
        capabilities,
        row_count=depthwise.tap_count,
        column_count=round_up(depthwise.target.channels, UNIT_CHANNELS),
        rows_per_tap=1,
        half=True,
    )
    convolution = build_launch(
        "conv/gpu/matrix.cl",
        "separable_matrix",
        capabilities,
        Grid.for_work_groups(tiling.work_group_count, tiling.work_group_size),
        defines={
            **get_chain_defines(chain),
            **get_tiling_defines(tiling),
            **depthwise_weights.defines,
            "ENTRY": "separable_matrix",
        },
        arguments=[
            depthwise.source,
            weights,
            depthwise_weights.storage,
            depthwise.bias,
            *pointwise.epilogue_arguments,
        ],
        flops=count_chain_flops(chain),
        bytes_accessed=count_chain_bytes(chain),
        matrix_instruction=tiling.instruction,
    )
    return ConvKernels([depthwise_weights.launch, packing], [convolution])
