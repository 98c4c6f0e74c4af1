"""Weight packing and variant names, shared by the GPU algorithms."""

from collections.abc import Mapping
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.problem import ConvProblem, create_packed_storage
from darkcl.kernels.launch import DEFAULT_WORK_GROUP_SIZE, Grid, Launch, build_launch
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import FLOAT_BYTES, Storage, get_element_type
from darkcl.utils.integers import ceil_div

QUAD_CHANNELS = 4
QUAD_BYTES = QUAD_CHANNELS * FLOAT_BYTES
WINOGRAD_POINT_COUNT = 16


class WeightLayout(NamedTuple):
    """The fields are defines of `pack.cl`. The default is a plain row-major matrix."""

    WINOGRAD: bool = False
    TRANSPOSE_QUADS: bool = False
    LANE_COUNT: int = 1
    LANE_FILTERS: int = 1


_ROW_MAJOR = WeightLayout()


class PackedWeights(NamedTuple):
    """Weights in the layout of `pack.cl`, their packing launch, and the defines to read them."""

    storage: Storage
    launch: Launch
    defines: Mapping[str, Define]


def pack_weight_matrix(
    problem: ConvProblem,
    capabilities: Capabilities,
    *,
    row_count: int,
    column_count: int,
    rows_per_tap: int,
    half: bool,
    layout: WeightLayout = _ROW_MAJOR,
) -> PackedWeights:
    """Pack the weights as a zero-padded K x N matrix."""
    element_count = row_count * column_count
    storage = create_packed_storage(element_count, half=half)
    defines: dict[str, Define] = {"packed_TYPE": get_element_type(half=half)}
    launch = build_launch(
        "conv/gpu/pack.cl",
        "pack_rows",
        capabilities,
        get_packing_grid(capabilities, element_count),
        defines={**defines, **layout._asdict()},
        arguments=[
            *problem.filters.arguments,
            storage,
            element_count,
            column_count,
            problem.target.channels,
            problem.group_filters,
            problem.group_channels,
            rows_per_tap,
            WINOGRAD_POINT_COUNT if layout.WINOGRAD else problem.tap_count,
            problem.kernel[1],
        ],
    )
    sizes = {"PACKED_COLUMNS": column_count, "PADDED_CHANNELS": rows_per_tap}
    return PackedWeights(storage, launch, {**defines, **sizes})


def get_packing_grid(capabilities: Capabilities, item_count: int) -> Grid:
    """Return a grid whose defines do not depend on `item_count`, so that layers share a program."""
    work_group_size = min(DEFAULT_WORK_GROUP_SIZE, capabilities.max_group_size)
    return Grid.for_work_groups(ceil_div(item_count, work_group_size), work_group_size)


def list_source_variants(problem: ConvProblem) -> list[str]:
    """Name the code paths that depend on the layer, not on the config."""
    variants = []
    if problem.source.is_nhwc4:
        variants.append("first-layer")
    if problem.is_depthwise:
        variants.append("depthwise")
    return variants


def has_few_registers(capabilities: Capabilities) -> bool:
    """Return whether a work-item has 128 registers at most. Other GPUs give it about 256."""
    return capabilities.is_gpu and capabilities.vendor == "intel"


def spills_unrolled_taps(problem: ConvProblem, capabilities: Capabilities) -> bool:
    """AMD's compiler loads all unrolled taps in advance, and only 3x3 in fp16 fit registers."""
    return capabilities.vendor == "amd" and (problem.tap_count > 9 or not problem.source.half)


def get_max_accumulators(capabilities: Capabilities) -> int:
    """Return how many float32 accumulators leave a work-item enough registers for its operands."""
    return 32 if has_few_registers(capabilities) else 64
