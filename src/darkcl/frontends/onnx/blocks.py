"""Divide a tensor into the blocks that an operation computes, with one node for each block.

A detector's output joins feature maps of several sizes, and transposes them. An operation on such a
tensor runs on each feature map where it already is, and the result has the same arrangement.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.node import Array
from darkcl.frontends.onnx.tensor import ZERO_CHANNEL, MappedTensor
from darkcl.ir.shape import Shape

_MAX_ROW_GROUPS = 32  # per pixel; more would repeat a layer's weights too often

# Takes a node whose channels are equal groups, and their number. Returns such a node.
GroupOperation: TypeAlias = Callable[[int, int], int]


@dataclass(frozen=True, eq=False)
class Block:
    """Elements of a tensor, arranged as a node's. `positions` are their flat indices.

    Without `positions`, the block is the whole tensor in its own order.
    """

    shape: Shape
    positions: NDArray[np.intp] | None = None

    def take_elements(self, array: Array) -> Array:
        if self.positions is None:
            return array.reshape(self.shape)
        return np.asarray(array.reshape(-1)[self.positions])

    def take_rows(self, array: Array) -> Array:
        """For an array with one more axis, return each element's row as consecutive channels."""
        rows = array.reshape(-1, array.shape[-1])
        rows = rows.reshape(*self.shape, -1) if self.positions is None else rows[self.positions]
        return np.moveaxis(rows, -1, 1).reshape(-1, *self.shape[1:])


def is_feature_map(builder: TensorBuilder, tensor: MappedTensor) -> bool:
    """Return whether a tensor is (1, channels, height, width), and consists of whole channels."""
    is_one_image = tensor.ndim == 4 and tensor.shape[0] == 1
    return is_one_image and builder.find_whole_channels(tensor[0]) is not None


def find_blocks(builder: TensorBuilder, tensor: MappedTensor) -> list[Block] | None:
    """Return one block for each grid, if the tensor holds whole channels, each exactly once."""
    if is_feature_map(builder, tensor):
        return [Block(Shape(*tensor.shape[1:]))]
    channels = tensor.channels.reshape(-1)
    counts = np.bincount(channels)
    if counts[ZERO_CHANNEL]:
        return None
    ids_by_grid: dict[tuple[int, int], list[int]] = {}
    for channel_id in np.flatnonzero(counts).tolist():
        grid = builder.get_grid(channel_id)
        if counts[channel_id] != math.prod(grid):
            return None
        ids_by_grid.setdefault(grid, []).append(channel_id)

    ordered_ids = np.concatenate(list(ids_by_grid.values()))
    starts = np.zeros_like(counts)
    starts[ordered_ids] = counts[ordered_ids].cumsum() - counts[ordered_ids]
    positions = np.full(tensor.size, -1, np.intp)
    positions[starts[channels] + tensor.pixels.reshape(-1)] = np.arange(tensor.size)
    if positions.min() < 0:
        return None  # a pixel occurs twice
    blocks = []
    for grid, ids in ids_by_grid.items():
        shape = Shape(len(ids), *grid)
        blocks.append(Block(shape, positions[starts[ids[0]] :][: shape.size].reshape(shape)))
    return blocks


def make_single_block(shape: Sequence[int]) -> Block:
    """Return a block for a tensor that has to be copied anyway."""
    if len(shape) == 4:
        return Block(Shape(shape[0] * shape[1], shape[2], shape[3]))
    rows = np.arange(math.prod(shape)).reshape(1, -1, shape[-1] if shape else 1)
    positions = np.moveaxis(rows, -1, 0)
    return Block(Shape(*positions.shape), positions)


def find_row_blocks(builder: TensorBuilder, tensor: MappedTensor) -> list[Block]:
    """Divide the rows along a tensor's last axis into blocks; see `Block.take_rows`."""
    blocks = find_blocks(builder, tensor[..., 0])
    if blocks and all(block.shape.channels <= _MAX_ROW_GROUPS for block in blocks):
        return blocks
    row_shape = tensor.shape[:-1] or (1,)
    return [Block(Shape(1, math.prod(row_shape[:-1]), row_shape[-1]))]


def assemble_tensor(
    blocks: Sequence[Block], parts: Sequence[MappedTensor], shape: Sequence[int]
) -> MappedTensor:
    """Invert `take_elements`. The parts may have a fourth axis, which is the last of `shape`."""
    if blocks[0].positions is None:
        return parts[0].reshape(*shape)

    def scatter_parts(arrays: Sequence[Array]) -> Array:
        result = np.empty(shape, np.int32)
        for block, array in zip(blocks, arrays, strict=True):
            result.reshape(-1, *array.shape[3:])[block.positions] = array
        return result

    return MappedTensor(
        scatter_parts([part.channels for part in parts]),
        scatter_parts([part.pixels for part in parts]),
    )


def apply_to_rows(
    builder: TensorBuilder, tensor: MappedTensor, operation: GroupOperation
) -> MappedTensor:
    """Apply an operation to each row along the last axis. It may change the rows' length."""
    blocks, parts = find_row_blocks(builder, tensor), []
    for block in blocks:
        group_count, height, width = block.shape
        source = builder.materialize(tensor.rearrange(block.take_rows))
        result = builder.get_tensor(operation(source, group_count))
        parts.append(result.reshape(group_count, -1, height, width).move_axis(1, -1))
    return assemble_tensor(blocks, parts, (*tensor.shape[:-1], parts[0].shape[-1]))
