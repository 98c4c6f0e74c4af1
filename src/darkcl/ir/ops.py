"""The operations of a network.

An operation with a `layer_name` reads the tensors `weights[layer_name]`; several operations may
share them. Pairs are (vertical, horizontal).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

# layer name -> tensor name ("weights", "bias", "scale", "mean", "variance") -> tensor
Weights: TypeAlias = Mapping[str, Mapping[str, NDArray[np.float32]]]

PoolReduction: TypeAlias = Literal["max", "mean"]

NORM_EPSILON = 1e-5
SUM_EPSILON = 1e-4  # added to the sums that normalize channels and shortcut weights

# fmt: off
ACTIVATIONS = (
    "linear", "logistic", "loggy", "leaky", "revleaky", "relie", "relu", "relu6", "ramp", "swish",
    "tanh", "hardtan", "mish", "hard_mish", "elu", "selu", "gelu", "lhtan", "plse", "stair",
)
# fmt: on
INFERENCE_ACTIVATIONS = "hard_swish", "hard_sigmoid"  # these have no derivative


@dataclass(frozen=True)
class Op:
    """Base of all operations."""


@dataclass(frozen=True)
class Input(Op):
    """The image, as `Graph.input_format` describes it."""


@dataclass(frozen=True)
class Conv(Op):
    """Cross-correlation, then batch norm or a bias, then an activation.

    The weights are (filters, channels / groups, *kernel). `padding` counts the zero pixels above
    and to the left. A connected layer is a Conv whose kernel covers its whole input.
    """

    layer_name: str
    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1
    groups: int = 1
    normalize: bool = False
    activation: str = "linear"


@dataclass(frozen=True)
class Activate(Op):
    """An elementwise activation, one of `ACTIVATIONS` or `INFERENCE_ACTIVATIONS`."""

    activation: str


@dataclass(frozen=True)
class Pool(Op):
    """Window i starts at i * stride - padding; pixels outside the input are ignored."""

    reduction: PoolReduction
    size: int
    stride: tuple[int, int]
    padding: int


@dataclass(frozen=True)
class GlobalMean(Op):
    """The mean of each channel."""


@dataclass(frozen=True)
class Concat(Op):
    """Two or more inputs, joined along the channels."""


@dataclass(frozen=True)
class Slice(Op):
    """A range of channels that begins at `start`. The node's shape gives its length."""

    start: int


@dataclass(frozen=True)
class Add(Op):
    """The activated sum of inputs that all have the node's shape."""

    activation: str = "linear"


@dataclass(frozen=True)
class Multiply(Op):
    """The activated product of an input of the node's shape and one that is broadcast to it."""

    activation: str = "linear"


@dataclass(frozen=True)
class Upsample(Op):
    """Nearest-neighbor upsampling, multiplied by `scale`."""

    stride: int
    scale: float = 1.0


@dataclass(frozen=True)
class Dropout(Op):
    """The identity, except in training. A `block_size` above 0 selects DropBlock."""

    probability: float
    block_size: int = 0


@dataclass(frozen=True)
class Softmax(Op):
    """Softmax over consecutive groups of the input, flattened in channel, row, column order.

    `group_sizes` holds their lengths. The result is a vector: (values, 1, 1).
    """

    group_sizes: tuple[int, ...]
    temperature: float = 1.0
    noloss: bool = False  # if set, training adds no cross-entropy loss


@dataclass(frozen=True)
class Local(Op):
    """A locally connected layer: a convolution with separate weights at each position.

    The weights are (positions, filters, channels, size, size); the bias has the node's shape.
    """

    layer_name: str
    size: int
    stride: int
    padding: int
    activation: str = "linear"


@dataclass(frozen=True)
class Mix(Op):
    """A weighted sum of the inputs. The weights are (inputs, 1) or (inputs, channels)."""

    layer_name: str
    normalization: Literal["none", "relu", "softmax"]
    activation: str = "linear"

    def compute_factors(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Apply the normalization to the weights."""
        if self.normalization == "none":
            return weights
        relu = self.normalization == "relu"
        terms = np.maximum(weights, 0.001) if relu else np.exp(weights - weights.max(axis=0))
        return np.asarray(terms / (SUM_EPSILON + terms.sum(axis=0)), np.float32)


@dataclass(frozen=True)
class Constant(Op):
    """Has no input, and outputs its weights, which have the node's shape, for every image."""

    layer_name: str


@dataclass(frozen=True)
class ChannelMax(Op):
    """Channel g of n is the maximum of the input's channels g, g + n, g + 2n and so on."""


@dataclass(frozen=True)
class NormalizeChannels(Op):
    """Divides each pixel's values by a sum across its channels.

    relu: max(x, 0) / (SUM_EPSILON + sum).  exp: e^x / (SUM_EPSILON + sum).  shifted_exp: that of
    x less the pixel's maximum.  softmax: e^x / sum.  l2: x / sqrt(sum of squares).
    """

    method: Literal["relu", "exp", "shifted_exp", "softmax", "l2"]


@dataclass(frozen=True)
class LocalResponse(Op):
    """x * (kappa + alpha * the sum of squares over a window of channels) ^ -beta."""

    size: int
    alpha: float
    beta: float
    kappa: float

    def compute_window_matrix(self, channels: int) -> NDArray[np.float32]:
        """Return the matrix whose [i, j] is the coefficient of channel j in the sum of channel i.

        Darknet's running sum never adds channel size // 2, but still subtracts it later.
        """
        i, j = np.ogrid[:channels, :channels]
        added = (j <= i + self.size // 2) & (j != self.size // 2)
        removed = j < i - (self.size - 1) // 2
        return np.asarray(added, np.float32) - np.asarray(removed, np.float32)
