"""The locally connected layer of YOLOv1. Each weight is used once per image: it is memory-bound."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkcl.device.capabilities import Capabilities
from darkcl.ir.ops import Local
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.utils.integers import ceil_div, round_up

_GPU_FILTER_BLOCK = 32  # filters with adjacent weights, so that loads coalesce


def build_local(
    capabilities: Capabilities,
    target: TensorView,
    source: TensorView,
    op: Local,
    weights: NDArray[np.float32],
    bias: NDArray[np.float32],
) -> Launch:
    """Build the layer for inference. `weights` is (positions, filters, channels, rows, columns)."""
    vector_size = capabilities.vector_size
    item_filters = 1 if capabilities.is_gpu else vector_size
    filter_block = _GPU_FILTER_BLOCK if capabilities.is_gpu else vector_size
    position_count, filter_count = weights.shape[:2]
    padding = round_up(filter_count, filter_block) - filter_count
    padded = np.pad(weights, [(0, 0), (0, padding), (0, 0), (0, 0), (0, 0)]) if padding else weights
    blocks = padded.reshape(position_count, -1, filter_block, *weights.shape[2:])
    packed_weights = np.ascontiguousarray(blocks.transpose(0, 1, 4, 5, 3, 2))
    biases = np.pad(bias.reshape(filter_count, position_count).T, [(0, 0), (0, padding)])
    item_count = target.pixel_count * round_up(filter_count, vector_size) // item_filters
    return build_launch(
        "ops/local.cl",
        "connect_locally",
        capabilities,
        Grid.for_items(capabilities, item_count),
        defines={
            **get_local_defines(op),
            "source": source,
            "target": target,
            "WIDTH": item_filters,
            "FILTER_BLOCK": filter_block,
            "ACTIVATION": op.activation,
        },
        arguments=[
            source,
            Storage.from_array(packed_weights),
            Storage.from_array(np.ascontiguousarray(biases)),
            target,
        ],
        flops=2 * target.batch * weights.size,
    )


@dataclass(frozen=True)
class LocalKernels:
    """One layer in training: z += x * weights. In the backward pass, `z` holds its gradient."""

    capabilities: Capabilities
    op: Local
    x: TensorView
    z: TensorView

    def build_forward(self, weights: BufferSlice) -> Launch:
        return Destination(self.z, self.z).build_elementwise_launch(
            "ops/local_training.cl",
            "local_forward",
            self.capabilities,
            defines={**self._get_defines(), "LOCAL_FORWARD": True},
            arguments=[self.x, weights],
        )

    def build_data_gradient(self, destination: Destination, weights: BufferSlice) -> Launch:
        return destination.build_elementwise_launch(
            "ops/local_training.cl",
            "local_data_gradient",
            self.capabilities,
            defines={**self._get_defines(), "LOCAL_DATA_GRADIENT": True},
            arguments=[self.z, weights],
            scalar=True,
        )

    def build_weight_gradient(self, gradient: BufferSlice) -> Launch:
        row_count = self.z.height * self.z.width * self.op.size**2 * self.x.channels
        filter_vector_count = ceil_div(self.z.channels, self.capabilities.vector_size)
        return build_launch(
            "ops/local_training.cl",
            "local_weight_gradient",
            self.capabilities,
            Grid.for_items(self.capabilities, row_count * filter_vector_count),
            defines={**self._get_defines(), "LOCAL_WEIGHT_GRADIENT": True},
            arguments=[self.x, self.z, gradient],
        )

    def _get_defines(self) -> dict[str, Define]:
        return {"input": self.x, "z": self.z, **get_local_defines(self.op)}


def get_local_defines(op: Local) -> dict[str, Define]:
    return {"SIZE": op.size, "STRIDE": op.stride, "PADDING": op.padding}
