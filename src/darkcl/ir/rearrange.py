"""Operations that only move elements. None is read twice, so each operation is invertible."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkcl.ir.ops import Op
from darkcl.ir.shape import Shape


@dataclass(frozen=True)
class Rearrange(Op):
    """Base of operations in which each output element is an input element or zero."""

    def compute_source_indices(self, source: Shape, result: Shape) -> NDArray[np.int32]:
        """Return each output element's flat index in the input, or -1 for a zero."""
        indices = np.arange(source.size, dtype=np.int32).reshape(source)
        return self._rearrange_indices(indices, result).reshape(result)

    def _rearrange_indices(self, indices: NDArray[np.int32], result: Shape) -> NDArray[np.int32]:
        raise NotImplementedError


@dataclass(frozen=True)
class StridedCopy(Rearrange):
    """Copies input pixel `start + i * input_stride` to output pixel `i * output_stride`.

    This crops, subsamples or inserts zeros. Channels keep their indices; other elements are zero.
    """

    start: tuple[int, int] = (0, 0)
    input_stride: int = 1
    output_stride: int = 1

    def _rearrange_indices(self, indices: NDArray[np.int32], result: Shape) -> NDArray[np.int32]:
        top, left = self.start
        rearranged = np.full(result, -1, np.int32)
        source = indices[:, top :: self.input_stride, left :: self.input_stride]
        target = rearranged[:, :: self.output_stride, :: self.output_stride]
        common = tuple(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True))
        target[common] = source[common]
        return rearranged


@dataclass(frozen=True)
class Reorg(Rearrange):
    """Space to depth or, with `reverse`, depth to space.

    `legacy` applies it to an incorrectly shaped view of the input, as YOLOv2 was trained.
    """

    stride: int
    reverse: bool = False
    legacy: bool = False

    def compute_transposition(self, source: Shape) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the shape and the axis order of the equivalent reshape and transpose."""
        (channels, height, width), stride = source, self.stride
        if self.reverse:
            return (stride, stride, channels // stride**2, height, width), (2, 3, 0, 4, 1)
        if self.legacy:
            return (channels // stride**2, height, stride, width, stride), (2, 4, 0, 1, 3)
        return (channels, height // stride, stride, width // stride, stride), (2, 4, 0, 1, 3)

    def _rearrange_indices(self, indices: NDArray[np.int32], result: Shape) -> NDArray[np.int32]:
        shape, axis_order = self.compute_transposition(Shape(*indices.shape))
        return indices.reshape(shape).transpose(axis_order)


@dataclass(frozen=True)
class Reshape(Rearrange):
    """The flattened input (in HWC order if `channels_last`), zero-padded to the node's size."""

    channels_last: bool = False

    def _rearrange_indices(self, indices: NDArray[np.int32], result: Shape) -> NDArray[np.int32]:
        flat = (indices.transpose(1, 2, 0) if self.channels_last else indices).ravel()
        return np.pad(flat, (0, result.size - flat.size), constant_values=-1)
