import numpy as np
import pytest
from support.conv_cases import ConvCase, ConvFixture, iterate_tap_inputs, make_cpu_capabilities

from darkcl.kernels.conv.registry import WEIGHT_GRADIENT_ALGORITHMS
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.tensor import BufferSlice, Storage
from darkcl.runtime.program import Program, Workspace

CASES = {
    "first": ("cpu_direct", 16, ConvCase(13, 17, 3, 20, stride=(2, 2), nhwc4=True, batch=2)),
    "pointwise": ("cpu_direct", 8, ConvCase(9, 7, 21, 200, (1, 1), sliced=True, half=True)),
    "depthwise": ("cpu_direct", 16, ConvCase(9, 7, 21, 21, (5, 3), (2, 1), groups=21)),
    "groups": ("cpu_direct", 8, ConvCase(7, 9, 16, 32, dilation=2, groups=2, batch=3)),
    "winograd": ("cpu_winograd", 16, ConvCase(23, 29, 27, 60, batch=3, sliced=True)),
    "many-channels": ("cpu_winograd", 8, ConvCase(11, 9, 100, 100, batch=4)),
    "strided": ("cpu_winograd", 16, ConvCase(15, 19, 32, 64, stride=(2, 2), batch=2)),
}


@pytest.mark.parametrize(("algorithm_name", "lanes", "case"), CASES.values(), ids=CASES)
def test_cpu_weight_gradient_accumulates_reference_result(device, algorithm_name, lanes, case):
    capabilities, workspace = make_cpu_capabilities(device, lanes), Workspace(device)
    layer = ConvFixture(case, workspace, lanes)
    forward = layer.problem
    output_gradient, values = layer.create_tensor(
        forward.target.height, forward.target.width, case.filters
    )
    shape = *case.kernel, case.channels // case.groups, -(-case.filters // lanes) * lanes
    before = layer.random.standard_normal(32 + np.prod(shape), np.float32)
    gradient = BufferSlice(Storage.from_array(before), 16)
    geometry = case.kernel, case.stride, forward.padding, case.dilation, case.groups
    problem = WeightGradientProblem(forward.source, output_gradient, gradient, *geometry)

    algorithm = WEIGHT_GRADIENT_ALGORITHMS[algorithm_name]
    config = algorithm.list_configs(problem, capabilities)[0]
    launches = algorithm.build_launches(problem, config, capabilities)
    Program(workspace, launches).enqueue_kernels()
    change = workspace.read_storage(gradient.storage).view(np.float32) - before

    expected = np.zeros((*shape[:3], case.filters))
    grouped = values.reshape(case.batch, case.groups, -1, *values.shape[2:])
    for row, column, tap_inputs in iterate_tap_inputs(layer.x, forward):
        sums = np.einsum("ngcyx,ngfyx->cgf", tap_inputs, grouped, optimize=True)
        expected[row, column] = sums.reshape(-1, case.filters)
    actual = change[16:-16].reshape(shape)[..., : case.filters]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-5 * np.abs(expected).max())
    assert np.isfinite(change).all()
    assert not change[:16].any() and not change[-16:].any()
