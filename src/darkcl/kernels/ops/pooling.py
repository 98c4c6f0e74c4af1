"""Max, average and global average pooling."""

from darkcl.device.capabilities import Capabilities
from darkcl.ir.ops import Pool
from darkcl.kernels.launch import (
    DEFAULT_WORK_GROUP_SIZE,
    Grid,
    Launch,
    build_launch,
    count_vector_items,
    get_reduction_size,
)
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import Storage, TensorView
from darkcl.utils.integers import ceil_div, list_divisors, round_up

_MAX_CPU_MEAN_VECTORS = 12
_MAX_BYTE_INDEXED_SIZE = 16  # the largest window whose positions fit in a byte


def build_pool(
    capabilities: Capabilities, target: TensorView, source: TensorView, op: Pool
) -> Launch:
    return build_launch(
        "ops/pool.cl",
        "pool",
        capabilities,
        Grid.for_items(capabilities, count_vector_items(capabilities, target)),
        defines={"source": source, "target": target, **get_pool_defines(op)},
        arguments=[source, target],
    )


def build_max_pool_with_argmax(
    capabilities: Capabilities, target: TensorView, source: TensorView, op: Pool
) -> tuple[Launch, Storage]:
    """Return the forward launch for training, and the storage of each window's argmax."""
    argmax_type, argmax_size = get_argmax_type(op)
    padded_channel_count = round_up(target.channels, capabilities.vector_size)
    argmax = Storage(argmax_size * target.pixel_count * padded_channel_count)
    launch = Destination(target).build_elementwise_launch(
        "ops/pool_training.cl",
        "max_pool",
        capabilities,
        defines={
            **get_pool_defines(op),
            "source": source,
            "ARGMAX_TYPE": argmax_type,
            "FORWARD": True,
        },
        arguments=[source, argmax],
    )
    return launch, argmax


def build_pool_backward(
    capabilities: Capabilities,
    destination: Destination,
    gradient: TensorView,
    op: Pool,
    argmax: Storage | None,
) -> Launch:
    """Build the backward pass. `argmax` is None for average pooling."""
    argmax_type, _ = get_argmax_type(op)
    return destination.build_elementwise_launch(
        "ops/pool_training.cl",
        "pool_backward",
        capabilities,
        defines={
            **get_pool_defines(op),
            "gradient": gradient,
            "ARGMAX_TYPE": argmax_type,
            "FORWARD": False,
        },
        arguments=[gradient, argmax],
    )


def build_global_mean(capabilities: Capabilities, target: TensorView, source: TensorView) -> Launch:
    vector_count = ceil_div(source.channels, capabilities.vector_size)
    # A CPU reads adjacent vectors far faster than one vector of each pixel.
    max_block_vectors = 1 if capabilities.is_gpu else _MAX_CPU_MEAN_VECTORS
    block_vectors = max(size for size in list_divisors(vector_count) if size <= max_block_vectors)
    work_group_count = source.batch * vector_count // block_vectors
    max_size = min(DEFAULT_WORK_GROUP_SIZE, source.height * source.width)
    return build_launch(
        "ops/global_mean.cl",
        "global_mean",
        capabilities,
        Grid.for_work_groups(work_group_count, get_reduction_size(capabilities, max_size)),
        defines={"source": source, "target": target, "BLOCK_VECTORS": block_vectors},
        arguments=[source, target],
    )


def get_pool_defines(op: Pool) -> dict[str, Define]:
    return {
        "MEAN": op.reduction == "mean",
        "SIZE": op.size,
        "STRIDE_Y": op.stride[0],
        "STRIDE_X": op.stride[1],
        "PADDING": op.padding,
    }


def get_argmax_type(op: Pool) -> tuple[str, int]:
    """Return the OpenCL C type of a position in the window, and its size in bytes."""
    return ("uchar", 1) if op.size <= _MAX_BYTE_INDEXED_SIZE else ("uint", 4)
