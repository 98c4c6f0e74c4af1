"""The convolution that an algorithm is asked to compute, and the form of its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from darkcl.kernels.launch import ArgumentLike, Launch
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView, get_element_size

KernelConfig: TypeAlias = Mapping[str, int]  # an algorithm's tuning parameters
KernelChoice: TypeAlias = tuple[str, KernelConfig]  # an algorithm's name, and its config

_MONOTONIC_ACTIVATIONS = "linear", "leaky", "relu", "relu6", "logistic"


@dataclass(frozen=True)
class Filters:
    """float32 weights in any layout. Each algorithm packs them on the device into its own.

    `strides` are in elements: between groups, filters and channels of a group, rows and columns.
    Swapping and negating them gives the transposed, flipped filters of a backward pass.
    """

    values: BufferSlice
    strides: tuple[int, int, int, int, int]

    @staticmethod
    def from_dense(values: BufferSlice, shape: tuple[int, ...], groups: int = 1) -> "Filters":
        """Describe weights in Darknet's layout: (filters, channels / groups, rows, columns)."""
        filter_count, channel_count, height, width = shape
        filter_stride = channel_count * height * width
        group_stride = filter_count // groups * filter_stride
        return Filters(values, (group_stride, filter_stride, height * width, width, 1))

    @property
    def arguments(self) -> tuple[ArgumentLike, ...]:
        """The values of FILTER_PARAMETERS in `filters.cl`."""
        return self.values, *self.strides


@dataclass(frozen=True)
class ConvProblem:
    """target = residual_activation(activation(source * filters + bias) + residual)

    `target` gives the output's size, and `source` is zero outside its bounds. Pairs are (y, x);
    `padding` is above and to the left. `bias` is aligned and padded to the device's vector size.
    `residual` may be `target` itself. `pooled` receives the 2x2 maxima of a result of even size,
    and `keep_target` says whether the unpooled result is stored too. With `upsample`, `target` is
    the top left phase of a tensor that many times larger, and the result goes to all its phases.
    With `allows_int16`, a CPU may round the operands to scaled 16-bit integers.
    """

    source: TensorView
    target: TensorView
    filters: Filters
    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1
    groups: int = 1
    bias: BufferSlice | None = None
    activation: str = "linear"
    residual: TensorView | None = None
    residual_activation: str = "linear"
    pooled: TensorView | None = None
    keep_target: bool = True
    upsample: int = 1
    allows_int16: bool = False

    @property
    def allows_16_bit_rounding(self) -> bool:
        return self.source.half or self.allows_int16

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.source.channels == self.target.channels

    @property
    def is_pointwise(self) -> bool:
        source, target = self.source, self.target
        keeps_size = (source.height, source.width) == (target.height, target.width)
        is_dense = self.stride == (1, 1) and self.padding == (0, 0)
        return keeps_size and is_dense and self.tap_count == self.groups == 1

    @property
    def pools_before_activation(self) -> bool:
        """Whether only the maximum of each window needs the activation."""
        is_only_pooled = self.pooled is not None and not self.keep_target and not self.residual
        return is_only_pooled and self.activation in _MONOTONIC_ACTIVATIONS

    @property
    def tap_count(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def group_channels(self) -> int:
        return self.source.channels // self.groups

    @property
    def group_filters(self) -> int:
        return self.target.channels // self.groups

    @property
    def weight_count(self) -> int:
        return self.target.channels * self.group_channels * self.tap_count

    @property
    def flops(self) -> int:
        return 2 * self.target.pixel_count * self.weight_count

    @cached_property
    def min_bytes_accessed(self) -> int:
        weight_bytes = self.weight_count * get_element_size(half=self.source.half)
        return weight_bytes + sum(v.nbytes for v in (self.source, *self._epilogue_views) if v)

    @property
    def tuning_key(self) -> str:
        """The properties that speed depends on. Layers with equal keys share their tuning."""
        source, target = self.source, self.target
        sizes = source.batch, source.height, source.width, source.channels, target.channels
        geometry = *self.kernel, *self.stride, self.dilation, self.groups
        flags = source.half, source.is_nhwc4, self.pooled is not None, self.keep_target
        values = *sizes, *geometry, target.height, target.width, *flags
        return " ".join(str(int(value)) for value in values) + " int16" * self.allows_int16

    @property
    def epilogue_arguments(self) -> tuple[ArgumentLike, ...]:
        """The values of EPILOGUE_PARAMETERS in `epilogue.cl`."""
        return self.bias, *(view.storage for view in self._epilogue_views if view)

    def get_defines(self) -> dict[str, Define]:
        """Return the defines of the geometry and of `epilogue.cl`."""
        return {
            "source": self.source,
            "target": self.target,
            "residual": self.residual,
            "pooled": self.pooled,
            **get_window_defines(self.kernel, self.stride, self.padding),
            "DILATION": self.dilation,
            "GROUP_COUNT": self.groups,
            "HAS_BIAS": self.bias is not None,
            "ACTIVATION": self.activation,
            "HAS_RESIDUAL": self.residual is not None,
            "RESIDUAL_ACTIVATION": self.residual_activation,
            "HAS_POOLED": self.pooled is not None,
            "POOL_FIRST": self.pools_before_activation,
            "KEEP_TARGET": self.keep_target,
            "UPSAMPLE": self.upsample,
            "ALLOWS_INT16": self.allows_int16,
        }

    @property
    def _epilogue_views(self) -> tuple[TensorView | None, ...]:
        return self.residual, self.pooled, self.target if self.keep_target else None


class ConvKernels(NamedTuple):
    """`setup` packs the weights: once for inference, and after every update in training."""

    setup: Sequence[Launch]
    run: Sequence[Launch]


def get_window_defines(
    kernel: tuple[int, int], stride: tuple[int, int], padding: tuple[int, int]
) -> dict[str, Define]:
    return {
        "KERNEL_H": kernel[0],
        "KERNEL_W": kernel[1],
        "STRIDE_Y": stride[0],
        "STRIDE_X": stride[1],
        "PAD_TOP": padding[0],
        "PAD_LEFT": padding[1],
    }


def create_packed_storage(element_count: int, *, half: bool = False) -> Storage:
    """Return persistent memory for packed weights."""
    return Storage(element_count * get_element_size(half=half), persistent=True)
