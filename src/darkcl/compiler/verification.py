"""Run convolution kernels on random data before they are used, to detect driver bugs."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkcl.compiler.candidates import Problem, build_kernels
from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.device.vendor_queries import query_spill_bytes
from darkcl.errors import DeviceError, DeviceMemoryError, WorkGroupSizeError
from darkcl.kernels.conv.chains import Chain
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, Filters, KernelChoice
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.runtime.program import Program, Workspace
from darkcl.version import __version__

log = logging.getLogger("darkcl")

_CHECKED_PIXEL_COUNT = 24
_CHECKED_FILTER_COUNT = 8
# Relative to the largest expected value.
_FP16_TOLERANCE = 2e-2
_FP32_TOLERANCE = 1e-3
_NOISE_PERIOD = 65537  # prime, so that the repetitions align with no tensor dimension
_MAX_CHANNEL_ALIGNMENT = 16
_INITIAL_GRADIENT = 4.0  # nonzero, because the kernels must add to it


class KernelVerifier:
    """Remembers which kernel variants are correct on one device and driver.

    A success is cached on disk. After a failure, the next verifier runs the check again.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._results: dict[str, bool] = {}
        self._deferred_checks: list[Callable[[], bool]] | None = None

    @contextmanager
    def defer_checks(self) -> Iterator[list[Callable[[], bool]]]:
        """Accept unchecked variants during the block, and collect their checks to run after it."""
        self._deferred_checks = []
        try:
            yield self._deferred_checks
        finally:
            self._deferred_checks = None

    def verify_once(self, variant_name: str, dtype_name: str, check: Callable[[], bool]) -> bool:
        """Return whether a variant is correct, calling `check` only if that is not yet cached."""
        key, disk_cache = f"proven-{__version__}-{variant_name}-{dtype_name}", self._device.cache
        if key not in self._results:
            is_cached = bool(disk_cache.read_entry(key))
            if not is_cached and self._deferred_checks is not None:
                deferred_check = partial(self.verify_once, variant_name, dtype_name, check)
                self._deferred_checks.append(deferred_check)
                return True
            self._results[key] = is_cached or self._run_check(variant_name, check)
            if self._results[key] and not is_cached:
                disk_cache.write_entry(key, b"yes")
        return self._results[key]

    def _run_check(self, variant_name: str, check: Callable[[], bool]) -> bool:
        try:
            if check():
                return True
            warn_of_fallback(self._device, f"{variant_name} kernels")
        except (DeviceMemoryError, WorkGroupSizeError):
            raise  # the caller retries with a smaller batch or smaller work-groups
        except DeviceError as error:
            warn_of_fallback(self._device, f"{variant_name} kernels", error)
        return False


def warn_of_fallback(device: Device, kernels_name: str, error: DeviceError | None = None) -> None:
    """Say that some kernels raised `error` or, without one, that their results were wrong."""
    failure = "give wrong results"
    if error:
        log.debug("%s", error)
        failure = f"fail ({summarize_error(error)})"
    log.warning("The %s %s on %s; using slower ones.", kernels_name, failure, device)


def summarize_error(error: DeviceError) -> str:
    """Omit the compiler's log."""
    return str(error).partition("\n")[0]


def query_private_bytes(device: Device, source: str, entry: str) -> int:
    """Return the memory that a kernel needs for spilled registers and private arrays."""
    kernel = device.bind_kernel(source, entry, (1,), None, []).kernel
    with device.translate_errors():
        return query_spill_bytes(kernel, device.handle)


def check_choice(
    device: Device, problem: Problem, choice: KernelChoice, capabilities: Capabilities
) -> bool:
    """Compare one algorithm and config with NumPy, on a problem of one image."""
    build_test_kernels = partial(build_kernels, choice=choice, capabilities=capabilities)
    if isinstance(problem, ConvProblem):
        return check_convolution(device, problem, build_test_kernels)
    return check_weight_gradient(device, problem, lambda copy: build_test_kernels(copy).run)


def check_convolution(
    device: Device, problem: ConvProblem, build_test_kernels: Callable[[ConvProblem], ConvKernels]
) -> bool:
    """Convolve one random image with no epilogue, and compare a sample of pixels with NumPy."""
    [problem] = make_test_problems([_strip_epilogue(problem)])
    target, weights = problem.target, problem.filters.values.storage.data
    assert weights is not None
    output = run_test_problem(Workspace(device), problem, build_test_kernels(problem))

    pixels = np.linspace(0, target.height * target.width - 1, _CHECKED_PIXEL_COUNT).astype(int)
    y, x = np.divmod(pixels, target.width)
    # The axes are group, channel in the group, tap and pixel.
    patches = np.stack([tap[0][:, :, y, x] for tap in _iterate_input_taps(problem, target)], axis=2)
    patches = patches.reshape(problem.groups, -1, _CHECKED_PIXEL_COUNT)
    expected = weights.reshape(problem.groups, -1, patches.shape[1]) @ patches
    actual = output.reshape(target.channels, -1)[:, pixels]
    return is_close(actual, expected.reshape(actual.shape), half=problem.allows_16_bit_rounding)


def check_weight_gradient(
    device: Device,
    problem: WeightGradientProblem,
    build_launches: Callable[[WeightGradientProblem], Sequence[Launch]],
) -> bool:
    """Accumulate the gradient of random tensors, and compare a sample of filters with NumPy."""
    workspace, problem = Workspace(device), _make_test_gradient(problem, device.capabilities)
    output_gradient, (gradient, offset) = problem.output_gradient, problem.gradient
    Program(workspace, build_launches(problem)).enqueue_kernels()
    filter_indices = np.linspace(0, output_gradient.channels - 1, _CHECKED_FILTER_COUNT).astype(int)
    matrix = (
        workspace.read_storage(gradient)
        .view(np.float32)[offset:]
        .reshape(problem.gradient_row_count, -1)
    )
    actual = matrix[:, filter_indices]

    output_values = _get_host_values(output_gradient)
    filters_per_group = output_gradient.channels // problem.groups
    tap_gradients = []
    for tap in _iterate_input_taps(problem, output_gradient):
        columns = [
            np.einsum("nchw,nhw->c", tap[:, index // filters_per_group], output_values[:, index])
            for index in filter_indices
        ]
        tap_gradients.append(np.stack(columns, axis=1))
    return is_close(actual, _INITIAL_GRADIENT + np.concatenate(tap_gradients), half=False)


def check_fused_chain(
    device: Device,
    chain: Chain,
    build_fused_kernels: Callable[[Chain], ConvKernels],
    build_layer_kernels: Callable[[ConvProblem], ConvKernels],
) -> bool:
    """Compare a fused kernel with the chain's layers run separately, on random data."""
    workspace, chain = Workspace(device), make_test_problems(chain)
    fused_kernels = build_fused_kernels(chain)
    outputs = [run_test_problem(workspace, layer, build_layer_kernels(layer)) for layer in chain]
    actual = run_test_problem(workspace, chain[-1], fused_kernels)
    return is_close(actual, outputs[-1], half=chain[0].allows_16_bit_rounding)


def is_close(actual: NDArray[np.float32], expected: NDArray[np.float32], *, half: bool) -> bool:
    tolerance = get_tolerance(half=half) * np.abs(expected).max()
    return bool((np.abs(actual - expected) <= tolerance).all())


def get_tolerance(*, half: bool) -> float:
    return _FP16_TOLERANCE if half else _FP32_TOLERANCE


def make_test_problem(problem: Problem, capabilities: Capabilities) -> Problem:
    """Copy a problem of either type onto new storages of random data."""
    if isinstance(problem, ConvProblem):
        return make_test_problems([problem])[0]
    return _make_test_gradient(problem, capabilities)


def make_test_problems(problems: Chain) -> list[ConvProblem]:
    """Copy problems onto new storages of random data. The copies generate the same kernels."""
    test_storages: dict[Storage, Storage] = {}

    def copy_view(view: TensorView) -> TensorView:
        if view.storage not in test_storages:
            test_storages[view.storage] = _make_random_storage(view)
        return replace(view, storage=test_storages[view.storage])

    def copy_problem(problem: ConvProblem) -> ConvProblem:
        shape = problem.target.channels, problem.source.channels // problem.groups, *problem.kernel
        noise = _generate_noise(seed=0, half=False)
        weights = np.resize(noise, shape) / np.float32(math.sqrt(math.prod(shape[1:])))
        bias = np.resize(noise, problem.target.channels + _MAX_CHANNEL_ALIGNMENT)
        return replace(
            problem,
            source=copy_view(problem.source),
            target=copy_view(problem.target),
            filters=Filters.from_dense(
                BufferSlice(Storage.from_array(weights)), shape, problem.groups
            ),
            bias=problem.bias and BufferSlice(Storage.from_array(bias)),
            residual=problem.residual and copy_view(problem.residual),
            pooled=problem.pooled and copy_view(problem.pooled),
        )

    return [copy_problem(problem) for problem in problems]


def make_single_image_problem(problem: WeightGradientProblem) -> WeightGradientProblem:
    return replace(
        problem,
        source=_make_single_image_view(problem.source),
        output_gradient=_make_single_image_view(problem.output_gradient),
    )


def run_test_problem(
    workspace: Workspace, problem: ConvProblem, kernels: ConvKernels
) -> NDArray[np.float32]:
    """Reset a test problem's outputs, run `kernels`, and return the last image's outputs, flat."""
    output_views = [problem.pooled] if problem.pooled else []
    if problem.keep_target:
        output_views.append(problem.target)
    for view in output_views:
        assert view.storage.data is not None
        workspace.write_storage(view.storage, view.storage.data)
    Program(workspace, kernels.setup, kernels.run).enqueue_kernels()
    return np.concatenate([workspace.read_tensor(view, -1).ravel() for view in output_views])


def _make_test_gradient(
    problem: WeightGradientProblem, capabilities: Capabilities
) -> WeightGradientProblem:
    offset, output_gradient = capabilities.vector_size, problem.output_gradient
    float_count = offset + problem.count_gradient_elements(capabilities)
    gradient = Storage.from_array(np.full(float_count, _INITIAL_GRADIENT, np.float32))
    return replace(
        problem,
        source=replace(problem.source, storage=_make_random_storage(problem.source)),
        output_gradient=replace(
            output_gradient, storage=_make_random_storage(output_gradient, seed=1)
        ),
        gradient=BufferSlice(gradient, offset),
    )


def _strip_epilogue(problem: ConvProblem) -> ConvProblem:
    """Reduce a problem to the convolution alone, on one image."""
    return replace(
        problem,
        source=_make_single_image_view(problem.source),
        target=_make_single_image_view(problem.target),
        bias=None,
        activation="linear",
        residual=None,
        residual_activation="linear",
        pooled=None,
        keep_target=True,
        upsample=1,
    )


def _iterate_input_taps(
    problem: ConvProblem | WeightGradientProblem, output: TensorView
) -> Iterator[NDArray[np.float32]]:
    """For each filter tap, yield the input value that it multiplies at each pixel of `output`.

    The axes are image, group, channel in the group, output row and output column.
    """
    (top, left), (stride_y, stride_x) = problem.padding, problem.stride
    dilation, source = problem.dilation, problem.source
    span_y, span_x = (output.height - 1) * stride_y + 1, (output.width - 1) * stride_x + 1
    bottom = max(span_y + (problem.kernel[0] - 1) * dilation - top - source.height, 0)
    right = max(span_x + (problem.kernel[1] - 1) * dilation - left - source.width, 0)
    padded = np.pad(_get_host_values(source), [(0, 0), (0, 0), (top, bottom), (left, right)])
    grouped = padded.reshape(source.batch, problem.groups, -1, *padded.shape[2:])
    for tap_y, tap_x in np.ndindex(problem.kernel):
        y, x = tap_y * dilation, tap_x * dilation
        yield grouped[..., y : y + span_y : stride_y, x : x + span_x : stride_x]


def _make_single_image_view(view: TensorView) -> TensorView:
    return replace(view, batch=1, storage=Storage(view.storage.size // view.batch))


def _make_random_storage(view: TensorView, seed: int = 0) -> Storage:
    element_count = view.storage.size // np.dtype(view.dtype).itemsize
    return Storage.from_array(np.resize(_generate_noise(seed=seed, half=view.half), element_count))


def _get_host_values(view: TensorView) -> NDArray[np.float32]:
    """Return a test tensor's initial values as an NCHW array."""
    assert view.storage.data is not None
    return view.view_as_array(view.storage.data.view(np.uint8)).astype(np.float32)


@cache
def _generate_noise(*, seed: int, half: bool) -> NDArray[Any]:
    noise = np.random.default_rng(seed).uniform(-1, 1, _NOISE_PERIOD)
    return noise.astype(np.float16 if half else np.float32)
