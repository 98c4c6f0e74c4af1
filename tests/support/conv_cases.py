"""Convolution problems with random data, and their NumPy reference results."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from darkcl.kernels.conv.problem import ConvProblem, Filters
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.runtime.program import Program
from darkcl.utils.integers import round_up

ACTIVATIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: np.maximum(x, 0.1 * x),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
}


@dataclass(frozen=True)
class ConvCase:
    height: int
    width: int
    channels: int
    filters: int
    kernel: tuple[int, int] = (3, 3)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] | None = None  # None: half the kernel
    dilation: int = 1
    groups: int = 1
    batch: int = 1
    bias: bool = True
    activation: str = "leaky"
    residual: bool = False
    pooled: bool = False
    keep_target: bool = True
    upsample: int = 1
    half: bool = False
    int16: bool = False
    nhwc4: bool = False
    sliced: bool = False  # the tensors are windows and slices of larger ones


def make_cpu_capabilities(device, lanes, core_count=3):
    """Return the capabilities of another CPU, whose kernels this one can run too."""
    if device.capabilities.is_gpu:
        pytest.skip("needs a CPU device")
    return replace(device.capabilities, vector_width=lanes, compute_units=core_count)


def iterate_tap_inputs(x, problem):
    """Yield (row, column, that tap's inputs), with the inputs as (batch, groups, -1, y, x)."""
    height, width = problem.target.height, problem.target.width
    (top, left), (stride_y, stride_x) = problem.padding, problem.stride
    kernel_extent = max(problem.kernel) * problem.dilation
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (top, kernel_extent), (left, kernel_extent)])
    for row, column in np.ndindex(problem.kernel):
        tap_inputs = x[
            :, :, row * problem.dilation :: stride_y, column * problem.dilation :: stride_x
        ]
        yield (
            row,
            column,
            tap_inputs[..., :height, :width].reshape(len(x), problem.groups, -1, height, width),
        )


class ConvFixture:
    """A case with its data in a workspace. The target of `previous` is this layer's source."""

    def __init__(self, case, workspace, lanes=None, previous=None):
        self.case, self.workspace = case, workspace
        self.lanes = lanes or workspace.device.capabilities.vector_size
        self.random = np.random.default_rng(case.channels)
        padding = case.padding or tuple(k // 2 * case.dilation for k in case.kernel)
        sides = zip((case.height, case.width), case.kernel, case.stride, padding, strict=True)
        height, width = [(n + 2 * p - (k - 1) * case.dilation - 1) // s + 1 for n, k, s, p in sides]
        if previous:
            source, self.x = previous.problem.target, previous.compute_expected()
        else:
            source, self.x = self.create_tensor(case.height, case.width, case.channels, case.nhwc4)
        self.full_target, _ = self.create_tensor(
            height * case.upsample, width * case.upsample, case.filters
        )
        residual, self.residual_values = self.create_tensor(height, width, case.filters)
        pooled = (
            self.create_tensor(height // 2, width // 2, case.filters)[0] if case.pooled else None
        )
        shape = case.filters, case.channels // case.groups, *case.kernel
        self.weights = np.float32(self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        self.bias = np.float32(self.random.normal(0, case.bias, round_up(case.filters, 16)))
        self.problem = ConvProblem(
            source,
            self.full_target.subsample_pixels(0, 0, (case.upsample, case.upsample)),
            Filters.from_dense(BufferSlice(Storage.from_array(self.weights)), shape, case.groups),
            case.kernel,
            case.stride,
            padding,
            case.dilation,
            case.groups,
            BufferSlice(Storage.from_array(self.bias)) if case.bias else None,
            case.activation,
            residual if case.residual else None,
            "linear",
            pooled,
            case.keep_target,
            case.upsample,
            case.int16,
        )

    def create_tensor(self, height, width, channels, nhwc4=False):
        """Return a view and its values. The rest of its storage, padding included, is noise."""
        case, lanes = self.case, 4 if nhwc4 else self.lanes
        edge = int(case.sliced and not nhwc4)
        sizes = height + 2 * edge, width + 2 * edge, channels + 2 * edge * lanes
        view = TensorView.create_dense(
            case.batch, *sizes, vector_size=lanes, half=case.half, persistent=True
        )
        count = view.batch * view.batch_stride
        host_buffer = self.random.standard_normal(count, np.float32).astype(view.dtype)
        view = replace(view, storage=Storage.from_array(host_buffer))
        view = view.crop_window(edge, edge, height, width).slice_channels(edge * lanes, channels)
        return view, view.view_as_array(host_buffer.view(np.uint8))

    def compute_expected(self):
        case, target = self.case, self.problem.target
        grouped = self.weights.reshape(case.groups, -1, *self.weights.shape[1:])
        pre_activation = sum(
            grouped[..., row, column] @ tap_inputs.reshape(*tap_inputs.shape[:3], -1)
            for row, column, tap_inputs in iterate_tap_inputs(self.x, self.problem)
        ).reshape(case.batch, case.filters, target.height, target.width)
        result = ACTIVATIONS[case.activation](
            pre_activation + self.bias[: case.filters, None, None]
        )
        return result + self.residual_values if case.residual else result

    def assert_matches_reference(self, kernels, tolerance=2e-5):
        """Run the kernels twice, and compare every byte of the storages that they write."""
        program = Program(self.workspace, kernels.setup, kernels.run)
        program.enqueue_kernels()
        program.enqueue_kernels(1)
        case, result = self.case, self.compute_expected()
        if case.keep_target:
            full = result.repeat(case.upsample, 2).repeat(case.upsample, 3)
            self._assert_view_matches(self.full_target, full, tolerance)
        if case.pooled:
            quads = result.reshape(*result.shape[:2], -1, 2, result.shape[3] // 2, 2)
            self._assert_view_matches(self.problem.pooled, quads.max((3, 5)), tolerance)

    def _assert_view_matches(self, view, expected, tolerance):
        host_buffer = self.workspace.read_storage(view.storage)
        tolerance = max(tolerance, 2e-3 * view.half) * np.abs(expected).max()
        np.testing.assert_allclose(
            view.view_as_array(host_buffer), expected, rtol=0, atol=tolerance
        )
        padded_view = view.slice_channels(0, round_up(view.channels, self.lanes))
        assert np.isfinite(padded_view.view_as_array(host_buffer)).all()
        before = view.storage.data.view(np.uint8).copy()
        padded_view.view_as_array(before)[...] = padded_view.view_as_array(host_buffer)
        assert np.array_equal(before, host_buffer), "wrote outside its view"


CHAINS = {
    "bottleneck": [
        ConvCase(13, 19, 7, 40, (1, 1), batch=2, sliced=True),
        ConvCase(13, 19, 40, 40, groups=40, batch=2, activation="mish"),
        ConvCase(13, 19, 40, 21, (1, 1), batch=2, activation="linear", residual=True, sliced=True),
    ],
    "strided": [
        ConvCase(25, 22, 19, 19, (5, 5), (2, 2), groups=19),
        ConvCase(13, 11, 19, 70, (1, 1), upsample=2),
    ],
}


def make_chain(cases, workspace, lanes=None):
    """Return the problems of consecutive layers, and the last layer."""
    layers = []
    for case in cases:
        layers.append(ConvFixture(case, workspace, lanes, *layers[-1:]))
    return [layer.problem for layer in layers], layers[-1]


WINOGRAD_PARAMETER_NAMES = (
    *("tile_height", "tile_width", "defer_x_transform", "tile_m", "tile_n"),
    *("m_block_count", "block_n", "n_blocks_per_task", "block_k"),
)


def make_winograd_config(parameters, is_int16=0, precompute=0):
    config = dict(zip(WINOGRAD_PARAMETER_NAMES, parameters, strict=True))
    return config | {"is_int16": is_int16, "precompute_input_transform": precompute}
