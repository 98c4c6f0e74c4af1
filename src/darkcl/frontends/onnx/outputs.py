"""Describe the file's outputs as strided copies from the nodes that hold their elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darkcl.frontends.onnx.blocks import Block, find_blocks, make_single_block
from darkcl.frontends.onnx.builder import NodeChannels, TensorBuilder
from darkcl.frontends.onnx.node import Array
from darkcl.frontends.onnx.tensor import MappedTensor
from darkcl.ir.graph import Graph
from darkcl.ir.outputs import OutputArray, OutputPart

_MAX_PARTS_PER_BLOCK = 9  # each part is a launch; more are joined in one node first


def build_array_graph(builder: TensorBuilder, tensors: Sequence[MappedTensor]) -> Graph:
    """Return the graph whose output arrays are `tensors`."""
    arrays, output_nodes = [], []
    for tensor in tensors:
        parts = _find_parts(builder, tensor)
        output_nodes += [part.output_index for part in parts]
        arrays.append(OutputArray(tensor.shape or (1,), tuple(parts)))

    # Until here, a part's `output_index` is the index of its node.
    output_indices = {node: index for index, node in enumerate(dict.fromkeys(output_nodes))}
    output_arrays = tuple(
        OutputArray(shape, tuple(p._replace(output_index=output_indices[p[0]]) for p in parts))
        for shape, parts in arrays
    )
    return replace(
        builder.build_graph(0), outputs=tuple(output_indices), output_arrays=output_arrays
    )


def _find_parts(builder: TensorBuilder, tensor: MappedTensor) -> list[OutputPart]:
    blocks = find_blocks(builder, tensor)
    if not blocks or any(_find_pixel_stride(block) is None for block in blocks):
        blocks = [make_single_block(tensor.shape)]
    parts = []
    for block in blocks:
        pixel_stride, offsets = _find_pixel_stride(block), _get_positions(block)[:, 0]
        assert pixel_stride is not None
        elements = tensor.rearrange(block.take_elements)
        channel_ids = builder.find_whole_channels(elements)
        runs = [] if channel_ids is None else builder.list_runs(channel_ids)
        block_parts = _split_runs(runs, offsets, pixel_stride)
        if not 0 < len(block_parts) <= _MAX_PARTS_PER_BLOCK:
            order = offsets.argsort()
            run = NodeChannels(builder.materialize(elements[order]), 0, len(order))
            block_parts = _split_runs([run], offsets[order], pixel_stride)
        parts += block_parts
    return parts


def _get_positions(block: Block) -> Array:
    """Return the array index of each pixel of each channel."""
    positions = np.arange(block.shape.size) if block.positions is None else block.positions
    return positions.reshape(block.shape.channels, -1)


def _find_pixel_stride(block: Block) -> int | None:
    """Return None unless all channels' pixels are evenly spaced in the array."""
    steps = np.diff(_get_positions(block), axis=1)
    stride = int(steps[0, 0]) if steps.size else block.shape.channels
    return stride if (steps == stride).all() else None


def _split_runs(
    runs: Sequence[NodeChannels], offsets: Array, pixel_stride: int
) -> list[OutputPart]:
    """Split `runs` where the spacing of their channels' `offsets` in the array changes."""
    parts = []
    for node, first_channel, length in runs:
        end_channel = first_channel + length
        while first_channel < end_channel:
            strides = np.diff(offsets[: end_channel - first_channel])
            changes = np.flatnonzero(strides != strides[:1])
            count = 1 + int(changes[0] if changes.size else strides.size)
            channel_stride = int(strides[0]) if strides.size else 1
            parts.append(
                OutputPart(
                    node, first_channel, count, int(offsets[0]), channel_stride, pixel_stride
                )
            )
            offsets, first_channel = offsets[count:], first_channel + count
    return parts
