"""An ONNX tensor as a map from its elements to those of the graph's nodes.

Reshapes, transposes, slices and concatenations only rearrange this map, so they cost nothing at run
time. The arrays are broadcast where possible, so a plain feature map takes little memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.frontends.onnx.node import Array

IndexArray: TypeAlias = NDArray[np.int32]

ZERO_CHANNEL = 0  # the channel id of an element that is a constant zero


@dataclass(frozen=True, eq=False)
class MappedTensor:
    """One image's tensor.

    Attributes:
        channels: Each element's channel id. The ids number the channels of all nodes.
        pixels: Each element's row-major pixel index in that channel.
    """

    channels: IndexArray
    pixels: IndexArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels.shape

    @property
    def ndim(self) -> int:
        return self.channels.ndim

    @property
    def size(self) -> int:
        return self.channels.size

    def rearrange(self, function: Callable[[Array], Array]) -> "MappedTensor":
        """Apply a function that only moves elements."""
        return MappedTensor(function(self.channels), function(self.pixels))

    def __getitem__(self, index: object) -> "MappedTensor":
        return self.rearrange(lambda array: array[index])  # type: ignore[call-overload]

    def reshape(self, *shape: int) -> "MappedTensor":
        return self.rearrange(lambda array: array.reshape(shape))

    def transpose(self, *axes: int) -> "MappedTensor":
        return self.rearrange(lambda array: array.transpose(axes))

    def move_axis(self, source: int, destination: int) -> "MappedTensor":
        return self.rearrange(lambda array: np.moveaxis(array, source, destination))

    def broadcast_to(self, shape: Sequence[int]) -> "MappedTensor":
        return self.rearrange(lambda array: np.broadcast_to(array, shape))

    def remove_repetition(self) -> "MappedTensor":
        """Shorten to length 1 each axis along which the elements repeat."""
        shape = np.broadcast_shapes(compress(self.channels).shape, compress(self.pixels).shape)
        return self[tuple(map(slice, shape))]


Value: TypeAlias = MappedTensor | Array  # computed on the device, or constant


def compress(array: Array) -> Array:
    """Return the smallest view of `array` that broadcasts to it."""
    array = _remove_broadcasting(array)
    for axis in (axis for axis, length in enumerate(array.shape) if length > 1):
        first, last = (array[(slice(None),) * axis + (end,)] for end in (slice(1), slice(-1, None)))
        if (first == last).all() and (array == first).all():
            array = first
    return array


def concatenate_tensors(tensors: Sequence[MappedTensor], axis: int) -> MappedTensor:
    return MappedTensor(
        _concatenate_broadcast([tensor.channels for tensor in tensors], axis),
        _concatenate_broadcast([tensor.pixels for tensor in tensors], axis),
    )


def make_pixel_indices(height: int, width: int) -> IndexArray:
    return np.arange(height * width, dtype=np.int32).reshape(1, height, width)


def merge_last_axes(tensor: MappedTensor, axis_count: int) -> MappedTensor:
    split = tensor.ndim - axis_count
    return tensor.reshape(*tensor.shape[:split], math.prod(tensor.shape[split:]))


def _remove_broadcasting(array: Array) -> Array:
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _concatenate_broadcast(arrays: Sequence[Array], axis: int) -> Array:
    """Concatenate without expanding the axes along which all arrays are broadcast."""
    arrays = [np.moveaxis(array, axis, 0) for array in arrays]
    if len({array.shape[1:] for array in arrays}) > 1:
        shapes = ", ".join(str(np.moveaxis(array, 0, axis).shape) for array in arrays)
        raise ValueError(f"the shapes {shapes} differ outside axis {axis}")
    views = [_remove_broadcasting(array) for array in arrays if len(array)]
    if all(len(view) == 1 and np.array_equal(view, views[0]) for view in views):
        joined = views[0]
    else:
        shape = np.broadcast_shapes(*(view.shape[1:] for view in views))
        joined = np.concatenate([array[(slice(None), *map(slice, shape))] for array in arrays])
    full_shape = sum(map(len, arrays)), *arrays[0].shape[1:]
    return np.moveaxis(np.broadcast_to(joined, full_shape), 0, axis)
