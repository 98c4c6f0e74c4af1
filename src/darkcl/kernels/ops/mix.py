"""The weighted shortcut: a sum of tensors with learned factors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkcl.device.capabilities import Capabilities
from darkcl.ir.ops import SUM_EPSILON, Mix
from darkcl.kernels.launch import Grid, Launch, build_launch, count_vector_items
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.utils.integers import round_up

MIN_RELU_WEIGHT = 0.001  # Darknet's lower bound under relu normalization


def build_mix(
    capabilities: Capabilities,
    target: TensorView,
    first: TensorView,
    second: TensorView,
    factors: NDArray[np.float32],
    activation: str,
) -> Launch:
    """Build target = activation(factors[0] * first + factors[1] * second), per channel."""
    table = np.zeros((2, round_up(target.channels, capabilities.vector_size)), np.float32)
    table[:, : target.channels] = factors
    return build_launch(
        "ops/mix.cl",
        "mix_pair",
        capabilities,
        Grid.for_items(capabilities, count_vector_items(capabilities, target)),
        defines={"first": first, "second": second, "target": target, "ACTIVATION": activation},
        arguments=[first, second, Storage.from_array(table), target],
    )


@dataclass(frozen=True)
class MixKernels:
    """The factors of one layer in training. `shape` is the weights': (inputs, 1 or channels)."""

    capabilities: Capabilities
    op: Mix
    weights: BufferSlice
    shape: tuple[int, ...]
    channels: int

    @property
    def padded_channel_count(self) -> int:
        return round_up(self.channels, self.capabilities.vector_size)

    def build_forward(self, input_index: int, coefficients: Storage) -> Launch:
        """Build the launch that writes one input's factors as batch-norm coefficients."""
        return build_launch(
            "ops/mix_training.cl",
            "mix_factors",
            self.capabilities,
            Grid.for_items(self.capabilities, self.padded_channel_count),
            defines={**self._get_defines(), "FORWARD": True},
            arguments=[self.weights, input_index, coefficients],
        )

    def build_backward(self, factor_gradients: Storage, weight_gradient: BufferSlice) -> Launch:
        """Build the launch that adds to `weight_gradient`, and zeroes `factor_gradients`."""
        return build_launch(
            "ops/mix_training.cl",
            "mix_gradient",
            self.capabilities,
            Grid.for_items(self.capabilities, self.shape[1]),
            defines=self._get_defines(),
            arguments=[self.weights, factor_gradients, weight_gradient],
        )

    def _get_defines(self) -> dict[str, Define]:
        return {
            "INPUT_COUNT": self.shape[0],
            "COLUMN_COUNT": self.shape[1],
            "CHANNELS": self.channels,
            "NORMALIZATION": self.op.normalization,
            "MIN_WEIGHT": MIN_RELU_WEIGHT,
            "EPSILON": SUM_EPSILON,
        }
