"""Operators that only move elements. They also move the index arrays of a `MappedTensor`."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from darkcl.frontends.onnx.node import Array, OnnxNode
from darkcl.utils.integers import ceil_div


class Movement(NamedTuple):
    """`data_positions` are the inputs whose elements move; None stands for all inputs."""

    function: Callable[..., Array | list[Array]]
    data_positions: Collection[int] | None = (0,)


def _apply_identity(node: OnnxNode, data: Array, *unused: Array | None) -> Array:
    return data


def _apply_reshape(node: OnnxNode, data: Array, shape: Array) -> Array:
    copies_zeros = not node.get_attribute("allowzero")
    sizes = [data.shape[i] if size == 0 and copies_zeros else size for i, size in enumerate(shape)]
    return data.reshape(sizes)


def _apply_flatten(node: OnnxNode, data: Array) -> Array:
    axis = node.get_attribute("axis", 1)
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


def _apply_squeeze(node: OnnxNode, data: Array, axes: Array | None = None) -> Array:
    axis_list = node.get_integers("axes", axes)
    return data.squeeze(tuple(axis_list) if axis_list else None)


def _apply_unsqueeze(node: OnnxNode, data: Array, axes: Array | None = None) -> Array:
    return np.expand_dims(data, tuple(node.get_integers("axes", axes) or ()))


def _apply_transpose(node: OnnxNode, data: Array) -> Array:
    return data.transpose(node.get_attribute("perm"))


def _apply_concat(node: OnnxNode, *arrays: Array) -> Array:
    return np.concatenate(arrays, node.attributes["axis"])


def _apply_split(node: OnnxNode, data: Array, split: Array | None = None) -> list[Array]:
    axis, count = node.get_attribute("axis", 0), len(node.outputs)
    sizes = node.get_integers("split", split) or [ceil_div(data.shape[axis], count)] * count
    return np.split(data, np.cumsum(sizes[:-1], dtype=np.intp), axis)


def _apply_slice(
    node: OnnxNode,
    data: Array,
    starts: Array,
    ends: Array,
    axes: Array | None = None,
    steps: Array | None = None,
) -> Array:
    slices = [slice(None)] * data.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        slices[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
    return data[tuple(slices)]


def _apply_gather(node: OnnxNode, data: Array, indices: Array) -> Array:
    return np.take(data, indices, node.get_attribute("axis", 0))


def _apply_gather_elements(node: OnnxNode, data: Array, indices: Array) -> Array:
    axis = node.get_attribute("axis", 0) % data.ndim
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    # Indices that were expanded along the last axis select whole rows, which is much faster.
    if axis < data.ndim - 1 and indices.strides[-1] == 0 and indices.shape[-1] == data.shape[-1]:
        coordinates[axis] = indices
        return data[tuple(coordinate[..., 0] for coordinate in coordinates[:-1])]
    coordinates[axis] = indices
    return data[tuple(coordinates)]


def _apply_gather_nd(node: OnnxNode, data: Array, indices: Array) -> Array:
    batch_axis_count = node.get_attribute("batch_dims", 0)
    batch_coordinates = np.indices(indices.shape[:-1], sparse=True)[:batch_axis_count]
    return np.asarray(data[(*batch_coordinates, *np.moveaxis(indices, -1, 0))])


def _apply_scatter_nd(node: OnnxNode, data: Array, indices: Array, updates: Array) -> Array:
    if node.get_attribute("reduction", "none") != "none":
        raise NotImplementedError("with a reduction")
    result = data.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


def _apply_where(node: OnnxNode, condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)


def _apply_expand(node: OnnxNode, data: Array, shape: Array) -> Array:
    return np.broadcast_to(data, np.broadcast_shapes(data.shape, tuple(shape)))


def _apply_tile(node: OnnxNode, data: Array, repeats: Array) -> Array:
    return np.tile(data, repeats)


def _apply_pad(
    node: OnnxNode, data: Array, pads: Array, value: Array | None = None, axes: Array | None = None
) -> Array:
    widths = np.zeros((data.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    crops = np.maximum(-widths, 0)
    cropped = data[
        tuple(
            slice(start, size - end) for size, (start, end) in zip(data.shape, crops, strict=True)
        )
    ]
    mode = node.get_attribute("mode", "constant")
    options: dict[str, Any] = {"mode": mode}
    if mode == "constant" and value is not None and value.size:
        options["constant_values"] = value.item()
    return np.asarray(np.pad(cropped, np.maximum(widths, 0), **options))


def _permute_blocks(data: Array, shape: Sequence[int], axis_order: Sequence[int]) -> Array:
    return data.reshape(len(data), *shape).transpose(0, *axis_order)


def _apply_depth_to_space(node: OnnxNode, data: Array) -> Array:
    size, (count, _, height, width) = node.attributes["blocksize"], data.shape
    if node.get_attribute("mode", "DCR") == "DCR":
        blocks = _permute_blocks(data, (size, size, -1, height, width), (3, 4, 1, 5, 2))
    else:
        blocks = _permute_blocks(data, (-1, size, size, height, width), (1, 4, 2, 5, 3))
    return blocks.reshape(count, -1, height * size, width * size)


def _apply_space_to_depth(node: OnnxNode, data: Array) -> Array:
    size, (count, channels, height, width) = node.attributes["blocksize"], data.shape
    height, width = height // size, width // size
    blocks = _permute_blocks(data, (channels, height, size, width, size), (3, 5, 1, 2, 4))
    return blocks.reshape(count, -1, height, width)


MOVEMENTS = {
    "Concat": Movement(_apply_concat, None),
    "DepthToSpace": Movement(_apply_depth_to_space),
    "Dropout": Movement(_apply_identity),
    "Expand": Movement(_apply_expand),
    "Flatten": Movement(_apply_flatten),
    "Gather": Movement(_apply_gather),
    "GatherElements": Movement(_apply_gather_elements),
    "GatherND": Movement(_apply_gather_nd),
    "Identity": Movement(_apply_identity),
    "Pad": Movement(_apply_pad, (0, 2)),
    "Reshape": Movement(_apply_reshape),
    "ScatterND": Movement(_apply_scatter_nd, (0, 2)),
    "Slice": Movement(_apply_slice),
    "SpaceToDepth": Movement(_apply_space_to_depth),
    "Split": Movement(_apply_split),
    "Squeeze": Movement(_apply_squeeze),
    "Tile": Movement(_apply_tile),
    "Transpose": Movement(_apply_transpose),
    "Unsqueeze": Movement(_apply_unsqueeze),
    "Where": Movement(_apply_where, (1, 2)),
}
