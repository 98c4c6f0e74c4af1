"""General tensor operations, for inference only: they have no backward rule and no export."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.ir.ops import Op
from darkcl.ir.rearrange import Rearrange
from darkcl.ir.shape import Shape

MAX_CHANNEL_SOURCES = 6  # the tensor arguments of copy_channels.cl


@dataclass(frozen=True)
class Arithmetic(Op):
    """An elementwise function of one or two inputs, each broadcast to the node's shape.

    `function` is the name of a macro in `kernels/ops/arithmetic.cl`.
    """

    function: str


class ChannelRun(NamedTuple):
    """`length` consecutive channels of input number `source`, from channel `start`."""

    source: int
    start: int
    length: int


@dataclass(frozen=True)
class GatherChannels(Op):
    """Joins ranges of the channels of up to MAX_CHANNEL_SOURCES inputs."""

    runs: tuple[ChannelRun, ...]


@dataclass(frozen=True)
class SoftmaxChannels(Op):
    """The softmax of `scale` times each group of `group_size` consecutive channels."""

    group_size: int
    scale: float = 1.0


@dataclass(frozen=True)
class ReduceChannels(Op):
    """Each output channel reduces one of the equal groups of consecutive input channels."""

    reduction: Literal["sum", "mean", "max"]


@dataclass(frozen=True)
class MatMul(Op):
    """A matrix product for each row y: result[n, y, m] = sum of first[k, y, m] * second[n, y, k]"""


@dataclass(frozen=True)
class Interpolate(Op):
    """Bilinear resampling. `rows` and `columns` are each output's coordinates in the input."""

    rows: tuple[float, ...]
    columns: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Gather(Rearrange):
    """`indices` has the node's shape. Each is a flat CHW index into the input, or -1 for a zero."""

    indices: NDArray[np.int32]

    def compute_source_indices(self, source: Shape, result: Shape) -> NDArray[np.int32]:
        return self.indices
