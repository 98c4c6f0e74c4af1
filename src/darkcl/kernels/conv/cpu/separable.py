"""One CPU kernel for a separable chain."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.chains import (
    Chain,
    count_chain_bytes,
    count_chain_flops,
    get_chain_defines,
    split_chain,
)
from darkcl.kernels.conv.cpu.common import build_block_packing, merge_depthwise_groups
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.pointwise_tile import PointwiseTile, list_tiles
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelConfig
from darkcl.kernels.launch import ArgumentLike, Grid, Launch, build_launch
from darkcl.kernels.tensor import FLOAT_BYTES, Storage
from darkcl.utils.integers import ceil_div, round_up

# Adjacent tasks compute some rows twice, so there are few tasks.
_ROWS_PER_TASK = 40, 160, 10
_MAX_TASKS_PER_CORE = 8
_MIN_ROWS_PER_CORE = 4
_MIN_WIDTH = 8
_MIN_TILE_PIXELS = 5  # with fewer, the depthwise layer is latency-bound


def list_configs(chain: Chain, capabilities: Capabilities) -> Sequence[KernelConfig]:
    cpu, target = CpuModel.from_capabilities(capabilities), chain[-1].target
    if not _is_fusion_profitable(chain, cpu):
        return []
    row_count = target.batch * target.height
    tasks_per_core = [
        min(ceil_div(row_count, task_rows * cpu.core_count), _MAX_TASKS_PER_CORE)
        for task_rows in _ROWS_PER_TASK
    ]
    return [{"TASK_COUNT": cpu.core_count * count} for count in dict.fromkeys(tasks_per_core)]


def build_launches(chain: Chain, config: KernelConfig, capabilities: Capabilities) -> ConvKernels:
    expansions, depthwise, projections = split_chain(chain)
    cpu = CpuModel.from_capabilities(capabilities)
    defines = get_chain_defines(chain) | {**config, "HAS_PROJECTION": bool(projections)}
    setup: list[Launch] = []

    def add_pointwise_layer(name: str, problem: ConvProblem) -> tuple[Storage, Storage]:
        tile = _select_register_tile(problem, cpu)
        packed = tile.build_packing(problem, capabilities)
        defines.update(tile.get_defines(name, problem))
        setup.extend(packed.launches)
        return packed.pointwise_arguments

    arguments: list[ArgumentLike] = [chain[0].source]
    for expansion in expansions:
        arguments += [*add_pointwise_layer("expansion", expansion), _get_bias(expansion)]
    packing, weights = build_block_packing(merge_depthwise_groups(depthwise), 1, capabilities)
    arguments.append(weights)
    for projection in projections:
        arguments += [_get_bias(depthwise), *add_pointwise_layer("projection", projection)]
    defines["ROW_PIXELS"] = defines.get("projection_TILE_M", _MIN_WIDTH)

    convolution = build_launch(
        "conv/cpu/separable.cl",
        "separable",
        capabilities,
        Grid.for_tasks(config["TASK_COUNT"]),
        defines=defines,
        arguments=[*arguments, *chain[-1].epilogue_arguments],
        flops=count_chain_flops(chain),
        bytes_accessed=count_chain_bytes(chain),
    )
    return ConvKernels([*setup, packing], [convolution])


def _get_bias(problem: ConvProblem) -> Storage:
    assert problem.bias
    return problem.bias.storage


def _is_fusion_profitable(chain: Chain, cpu: CpuModel) -> bool:
    """The ring buffer and weights must fit in cache, and the rows must outweigh the overlap."""
    _, depthwise, _ = split_chain(chain)
    padded_width = depthwise.source.width + depthwise.kernel[1]
    row_size = padded_width * round_up(depthwise.source.channels, cpu.vector_size)
    weight_count = sum(problem.weight_count for problem in chain)
    working_set_bytes = FLOAT_BYTES * (depthwise.kernel[0] * row_size + weight_count)
    row_count = depthwise.target.batch * depthwise.target.height
    return (
        working_set_bytes <= cpu.l2_bytes // 2
        and depthwise.target.width >= _MIN_WIDTH
        and row_count >= _MIN_ROWS_PER_CORE * cpu.core_count
    )


def _select_register_tile(problem: ConvProblem, cpu: CpuModel) -> PointwiseTile:
    """Return the fastest tile that fits in a row and divides the filters."""
    filter_vectors, width = ceil_div(problem.target.channels, cpu.vector_size), problem.target.width
    return next(
        tile
        for tile in list_tiles(problem, cpu, width)
        if _MIN_TILE_PIXELS <= tile.tile_m <= width and filter_vectors % tile.tile_n == 0
    )
