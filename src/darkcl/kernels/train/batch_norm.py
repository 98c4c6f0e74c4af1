"""Batch normalization, biases and activations in training, forward and backward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from darkcl.device.capabilities import Capabilities
from darkcl.ir.ops import NORM_EPSILON
from darkcl.kernels.launch import ArgumentLike, Grid, Launch, build_launch, get_reduction_size
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import (
    BufferSlice,
    Storage,
    TensorView,
    create_vector_storage,
    get_element_type,
)
from darkcl.kernels.train.state import STEP_STRUCTS
from darkcl.utils.integers import ceil_div

_COEFFICIENT_ROW_COUNT = 6  # the enum in batch_norm_coefficients.cl
_MAX_BLOCK_VECTORS = 16  # vectors of channels in a GPU's work-group
_MIN_GPU_ITEM_PIXELS = 4  # with fewer, a work-item's reduction costs more than its loads
_MIN_CPU_TASK_PIXELS = 64
_BATCH_NORM_DEFINES: Mapping[str, Define] = {"EPSILON": NORM_EPSILON, **STEP_STRUCTS}


@dataclass(frozen=True)
class ChannelwiseKernels:
    """Kernels for tensors of the shape of `z`, the values before normalization and activation.

    The pixels of every tensor must be evenly spaced.
    """

    z: TensorView
    capabilities: Capabilities

    def build_clear(self) -> Launch:
        return self._build_tensor_pass("train/clear.cl", "clear", {}, [self.z])

    def build_activation(
        self,
        y: TensorView,
        activation: str = "linear",
        residual: TensorView | None = None,
        coefficients: Storage | None = None,
    ) -> Launch:
        """Build y = activation(normalize(z)) + residual. With the defaults, that is a copy."""
        defines: dict[str, Define] = {
            "ACTIVATION": activation,
            "HAS_RESIDUAL": residual is not None,
            "NORMALIZE": coefficients is not None,
        }
        arguments = self.z, y, residual, coefficients
        return self._build_tensor_pass("train/activate.cl", "activate", defines, arguments)

    def allocate_coefficients(self) -> Storage:
        return create_vector_storage(self.capabilities, _COEFFICIENT_ROW_COUNT * self._vector_count)

    def build_batch_statistics(
        self,
        coefficients: Storage,
        affine: Sequence[BufferSlice],
        running_stat_updates: Sequence[BufferSlice],
        weight: float,
        step_parameters: Storage,
    ) -> list[Launch]:
        """Build the launches that compute `coefficients` from the mini-batch's mean and variance.

        `affine` holds the scale and the bias. Both statistics, multiplied by `weight`, are
        accumulated into `running_stat_updates`.
        """
        partial_sums = self._allocate_partial_sums()
        arguments: list[ArgumentLike] = [coefficients, *affine, *running_stat_updates, self.z]
        arguments += [partial_sums, self._partial_sum_count, weight, step_parameters]
        return [
            self._build_tensor_pass(
                "train/batch_norm.cl", "sum_moments", _BATCH_NORM_DEFINES, [self.z, partial_sums]
            ),
            self._build_per_channel("use_batch_statistics", arguments),
        ]

    def build_running_statistics(
        self,
        coefficients: Storage,
        affine: Sequence[BufferSlice],
        running_statistics: Sequence[BufferSlice],
    ) -> Launch:
        """Build the launch that computes `coefficients` from the running mean and variance."""
        arguments: list[ArgumentLike] = [coefficients, *affine, *running_statistics]
        return self._build_per_channel("use_running_statistics", arguments)

    def build_affine_gradient(
        self,
        y_gradient: TensorView,
        activation: str,
        coefficients: Storage,
        affine_gradients: Sequence[BufferSlice],
    ) -> list[Launch]:
        """Build the launches that add to the gradients of the scale and the bias.

        They also compute the backward rows of `coefficients`.
        """
        partial_sums = self._allocate_partial_sums()
        return [
            self._build_tensor_pass(
                "train/activate_backward.cl",
                "sum_norm_gradients",
                {"ACTIVATION": activation, "NORMALIZE": True},
                [self.z, y_gradient, coefficients, partial_sums],
            ),
            self._build_per_channel(
                "compute_norm_gradient",
                [coefficients, *affine_gradients, partial_sums, self._partial_sum_count],
            ),
        ]

    def build_norm_backward(
        self, y_gradient: TensorView, activation: str, coefficients: Storage
    ) -> Launch:
        """Build the launch that replaces z by its gradient. It follows `build_affine_gradient`."""
        return self._build_tensor_pass(
            "train/activate_backward.cl",
            "norm_backward",
            {"ACTIVATION": activation, "NORMALIZE": True},
            [self.z, y_gradient, coefficients],
        )

    def build_activation_backward(
        self,
        y_gradient: TensorView,
        z_gradient: TensorView,
        activation: str,
        bias_gradient: BufferSlice | None = None,
    ) -> list[Launch]:
        """Build the backward pass of a layer without normalization. It adds to `bias_gradient`."""
        partial_sums = self._allocate_partial_sums()
        launch = self._build_tensor_pass(
            "train/activate_backward.cl",
            "activate_backward",
            {"ACTIVATION": activation, "NORMALIZE": False},
            [self.z, y_gradient, z_gradient, partial_sums],
        )
        if bias_gradient is None:
            return [launch]
        arguments = bias_gradient, partial_sums, self._partial_sum_count
        return [launch, self._build_per_channel("compute_bias_gradient", arguments)]

    @property
    def _vector_count(self) -> int:
        return ceil_div(self.z.channels, self.capabilities.vector_size)

    @property
    def _work_group_size(self) -> int:
        return get_reduction_size(self.capabilities)

    @property
    def _max_block_vectors(self) -> int:
        return min(_MAX_BLOCK_VECTORS, self._work_group_size)

    @property
    def _channel_block_count(self) -> int:
        """Work-groups along the channels."""
        if not self.capabilities.is_gpu:
            return 1
        return ceil_div(self._vector_count, self._max_block_vectors)

    @property
    def _partial_sum_count(self) -> int:
        """Work-groups along the pixels."""
        compute_units = self.capabilities.compute_units
        if not self.capabilities.is_gpu:
            return min(ceil_div(self.z.pixel_count, _MIN_CPU_TASK_PIXELS), 8 * compute_units)
        block_pixels = self._work_group_size // min(self._vector_count, self._max_block_vectors)
        max_useful_count = ceil_div(self.z.pixel_count, block_pixels * _MIN_GPU_ITEM_PIXELS)
        return min(max_useful_count, ceil_div(4 * compute_units, self._channel_block_count))

    def _allocate_partial_sums(self) -> Storage:
        vector_count = 2 * self._partial_sum_count * self._vector_count
        return create_vector_storage(self.capabilities, vector_count)

    def _build_tensor_pass(
        self,
        template: str,
        entry: str,
        defines: Mapping[str, Define],
        arguments: Sequence[ArgumentLike],
    ) -> Launch:
        grid = Grid.for_work_groups(
            self._partial_sum_count, self._work_group_size, count_y=self._channel_block_count
        )
        return self._build_launch(template, entry, grid, defines, arguments)

    def _build_per_channel(self, entry: str, arguments: Sequence[ArgumentLike]) -> Launch:
        grid = Grid.for_work_groups(self._vector_count, self._work_group_size)
        return self._build_launch(
            "train/batch_norm.cl", entry, grid, _BATCH_NORM_DEFINES, arguments
        )

    def _build_launch(
        self,
        template: str,
        entry: str,
        grid: Grid,
        defines: Mapping[str, Define],
        arguments: Sequence[ArgumentLike],
    ) -> Launch:
        """Pass the shape, and each tensor's offset and stride, as `channelwise.cl` expects."""
        all_arguments: list[ArgumentLike] = [self.z.pixel_count, self.z.channels]
        for argument in arguments:
            all_arguments.append(argument)
            if isinstance(argument, TensorView):
                all_arguments += [argument.offset, argument.pixel_stride]
        return build_launch(
            template,
            entry,
            self.capabilities,
            grid,
            defines={
                **defines,
                "VALUE_TYPE": get_element_type(half=self.z.half),
                "MAX_BLOCK_VECTORS": self._max_block_vectors,
            },
            arguments=all_arguments,
        )
