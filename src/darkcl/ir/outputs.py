"""The arrays that a network returns, assembled from the tensors of its output nodes."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from darkcl.ir.shape import Shape


class OutputPart(NamedTuple):
    """A range of the channels of the node `Graph.outputs[output_index]`.

    Channel `first_channel + c` of pixel p is the array's flat element
    `offset + c * channel_stride + p * pixel_stride`.
    """

    output_index: int
    first_channel: int
    channel_count: int
    offset: int
    channel_stride: int
    pixel_stride: int


class OutputArray(NamedTuple):
    """A dense float32 array. `shape` is that of one image; images are joined along axis 0."""

    shape: tuple[int, ...]
    parts: tuple[OutputPart, ...]

    @staticmethod
    def from_node_shape(output_index: int, shape: Shape) -> "OutputArray":
        """Describe a whole node in NCHW order."""
        part = OutputPart(output_index, 0, shape.channels, 0, shape.height * shape.width, 1)
        return OutputArray((1, *shape), (part,))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class HostStage(Protocol):
    """The end of a network whose shapes or indices depend on the data, such as an embedded NMS."""

    def compute_results(
        self, arrays: list[NDArray[np.float32]], image_count: int
    ) -> list[NDArray[np.float32]]:
        """Return the network's results, given the graph's output arrays for a batch."""

    def compute_image_results(self, arrays: list[NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        """Return the results of a batch of the stage's own size that repeats one image."""
