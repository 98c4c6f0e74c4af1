"""Changes of layout: gathers through an index table, and conversions to and from arrays."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darkcl.device.capabilities import Capabilities
from darkcl.ir.outputs import OutputPart
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.utils.integers import ceil_div, round_up

_CPU_ITEM_PIXELS = 64


def build_gather(
    capabilities: Capabilities, target: TensorView, source: TensorView, indices: NDArray[np.int32]
) -> Launch:
    """Build a reorg, a crop or any other rearrangement.

    `indices` has the target's (channels, height, width). Each is a flat CHW index into the source,
    or -1 for a zero.
    """
    channel, pixel = np.divmod(indices, source.height * source.width)
    y, x = np.divmod(pixel, source.width)
    offsets = np.where(indices < 0, -1, y * source.row_stride + x * source.pixel_stride + channel)

    vector_size = capabilities.vector_size
    padding = round_up(target.channels, vector_size) - target.channels
    table = np.pad(offsets.transpose(1, 2, 0), [(0, 0), (0, 0), (0, padding)], constant_values=-1)

    # If every target vector is an aligned source vector, one entry per vector is enough.
    starts = table[..., ::vector_size]
    expanded = np.where(starts[..., None] < 0, -1, starts[..., None] + np.arange(vector_size))
    is_aligned = ((starts < 0) | (starts % vector_size == 0)).all()
    copies_vectors = is_aligned and np.array_equal(
        expanded.reshape(table.shape)[..., : target.channels], table[..., : target.channels]
    )
    table = np.ascontiguousarray(starts if copies_vectors else table, np.int32)
    return build_launch(
        "ops/gather.cl",
        "gather",
        capabilities,
        Grid.for_items(capabilities, target.batch * table.size),
        defines={"source": source, "target": target, "WIDTH": vector_size if copies_vectors else 1},
        arguments=[source, Storage.from_array(table), target],
    )


def build_join_pixel_blocks(
    capabilities: Capabilities, target: TensorView, source: TensorView
) -> Launch:
    return build_launch(
        "ops/join_pixel_blocks.cl",
        "join_pixel_blocks",
        capabilities,
        Grid.for_items(capabilities, target.batch * target.height),
        defines={"source": source, "target": target},
        arguments=[source, target],
    )


def build_from_planar(capabilities: Capabilities, tensor: TensorView, planar: Storage) -> Launch:
    """Build the launch that fills a tensor from a dense float32 NCHW array."""
    item_channels = 4 if tensor.is_nhwc4 else capabilities.vector_size
    item_pixels = 1 if capabilities.is_gpu else _CPU_ITEM_PIXELS
    pixel_block_count = tensor.batch * ceil_div(tensor.height * tensor.width, item_pixels)
    return build_launch(
        "ops/from_planar.cl",
        "from_planar",
        capabilities,
        Grid.for_items(capabilities, pixel_block_count * ceil_div(tensor.channels, item_channels)),
        defines={"tensor": tensor, "WIDTH": item_channels, "ITEM_PIXELS": item_pixels},
        arguments=[BufferSlice(planar), tensor],
    )


def build_output_copy(
    capabilities: Capabilities,
    array: BufferSlice,
    image_stride: int,
    part: OutputPart,
    tensor: TensorView,
    *,
    flags_overflow: bool = False,
) -> Launch:
    """Build the launch that writes `part` of `tensor` to a float32 array.

    With `flags_overflow`, a value that is not finite sets the first float of the storage to 1.
    """
    is_planar = part.pixel_stride == 1
    if capabilities.is_gpu:
        item_pixels, item_channels = 1, capabilities.vector_size if is_planar else 1
    else:
        item_pixels, item_channels = _CPU_ITEM_PIXELS, part.channel_count
    pixel_block_count = tensor.batch * ceil_div(tensor.height * tensor.width, item_pixels)
    tensor = replace(tensor, channels=part.channel_count)
    return build_launch(
        "ops/to_array.cl",
        "to_array",
        capabilities,
        Grid.for_items(capabilities, pixel_block_count * ceil_div(tensor.channels, item_channels)),
        defines={
            "tensor": tensor,
            "ITEM_PIXELS": item_pixels,
            "ITEM_CHANNELS": item_channels,
            "ARRAY_IMAGE_STRIDE": image_stride,
            "ARRAY_CHANNEL_STRIDE": part.channel_stride,
            "ARRAY_PIXEL_STRIDE": part.pixel_stride,
            "FLAG_OVERFLOW": flags_overflow,
        },
        # The offsets are arguments, so that the anchors of a detection head share one program.
        arguments=[array.storage, array.offset + part.offset, tensor, part.first_channel],
    )


def build_broadcast_over_batch(
    capabilities: Capabilities, target: TensorView, values: BufferSlice
) -> Launch:
    """Build the launch that copies a CHW parameter to every image of `target`."""
    return Destination(target).build_elementwise_launch(
        "ops/planar_parameter.cl",
        "broadcast_over_batch",
        capabilities,
        defines={"CHANNELS": target.channels},
        arguments=[values],
        scalar=True,
    )


def build_sum_over_batch(
    capabilities: Capabilities, parameter_gradient: BufferSlice, output_gradient: TensorView
) -> Launch:
    """Build the backward pass of `build_broadcast_over_batch`. It adds to the gradient."""
    item_count = output_gradient.height * output_gradient.width * output_gradient.channels
    return build_launch(
        "ops/planar_parameter.cl",
        "sum_over_batch",
        capabilities,
        Grid.for_items(capabilities, item_count),
        defines={"gradient": output_gradient},
        arguments=[output_gradient, parameter_gradient],
    )
