"""The GPU weight-gradient algorithms through the compiler's check, on the available device."""

import pytest

from darkcl.compiler.verification import check_weight_gradient
from darkcl.kernels.conv.registry import WEIGHT_GRADIENT_ALGORITHMS
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView


def make_problem(device, channels, filters, size, stride=1, dilation=1, groups=1, half=True):
    """Use channel slices of larger tensors, except for a first layer's NHWC4 input."""
    lanes, padding = device.capabilities.vector_size, size // 2 * dilation

    def make_view(height, width, count):
        if count <= 4:
            return TensorView.create_dense(2, height, width, count, vector_size=4, half=half)
        return TensorView.create_dense(
            2, height, width, count + lanes, vector_size=lanes, half=half
        ).slice_channels(lanes, count)

    output_gradient = make_view(8 // stride + 1, 6 // stride + 1, filters)
    geometry = (size, size), (stride, stride), (padding, padding), dilation, groups
    return WeightGradientProblem(
        make_view(9, 7, channels), output_gradient, BufferSlice(Storage(0)), *geometry
    )


CASES = [
    ("matrix", 1, {"channels": 3, "filters": 20, "size": 3, "stride": 2}),
    ("matrix", 2, {"channels": 13, "filters": 70, "size": 3, "dilation": 2}),
    ("matrix", 1, {"channels": 64, "filters": 64, "size": 1}),
    ("tiled", 1, {"channels": 3, "filters": 20, "size": 3, "stride": 2, "half": False}),
    ("tiled", 3, {"channels": 13, "filters": 70, "size": 3, "dilation": 2}),
    ("direct", 2, {"channels": 20, "filters": 20, "size": 3, "groups": 20}),
    ("direct", 1, {"channels": 6, "filters": 9, "size": 3, "groups": 3, "half": False}),
]


@pytest.mark.parametrize(("name", "split_count", "shape"), CASES)
def test_weight_gradient_matches_numpy(device, name, split_count, shape):
    algorithm, capabilities = WEIGHT_GRADIENT_ALGORITHMS[name], device.capabilities
    problem = make_problem(device, **shape)
    config = {**algorithm.list_configs(problem, capabilities)[0], "SPLIT_K": split_count}
    assert check_weight_gradient(
        device, problem, lambda p: algorithm.build_launches(p, config, capabilities)
    )


def test_check_detects_wrong_weight_gradient(device):
    algorithm, capabilities = WEIGHT_GRADIENT_ALGORITHMS["direct"], device.capabilities
    problem = make_problem(device, **CASES[-1][2])

    def build_twice(problem):
        return 2 * [*algorithm.build_launches(problem, {"SPLIT_K": 1}, capabilities)]

    assert not check_weight_gradient(device, problem, build_twice)
