"""The algorithms for GPUs without matrix units, on simulated devices."""

from dataclasses import replace

import numpy as np
import pytest
from support import amd
from support.conv_cases import ConvCase, ConvFixture
from support.networks import simulate_gpu_with_extensions

from darkcl.compiler.candidates import build_kernels, iterate_algorithms
from darkcl.compiler.verification import check_weight_gradient
from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.registry import (
    CONV_ALGORITHMS,
    WEIGHT_GRADIENT_ALGORITHMS,
)
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.tensor import BufferSlice, Storage
from darkcl.runtime.program import Program, Workspace

ODD = ConvCase(7, 9, 19, 37, batch=2, residual=True, sliced=True, activation="mish")
POOLED = ConvCase(6, 10, 32, 40, pooled=True, keep_target=False, half=True)
STRIDED = ConvCase(9, 8, 21, 35, (2, 3), (1, 2), dilation=2, upsample=2)
LARGE = ConvCase(26, 26, 128, 256, half=True)

FP16 = ("cl_khr_fp16",)
RADEON = Capabilities(vendor="amd", compute_units=60, amd_arch="gfx1030", extensions=FP16)
UHD_620 = Capabilities(
    vendor="intel",
    compute_units=3,
    extensions=("cl_intel_subgroups", "cl_intel_subgroups_short", *FP16),
    subgroup_sizes=(8, 16, 32),
)

# The default configs of these cases, with a split count.
POOLED_RUNS = [
    ("tiled_half", POOLED, 1),
    ("tiled_dot", POOLED, 2),
    ("fused_winograd_half", POOLED, 1),
    ("subgroup_half", POOLED, 1),
]
OTHER_RUNS = [
    ("fused_winograd", ODD, 1),
    ("fused_winograd_dot", replace(ODD, channels=52, padding=(0, 2), half=True), 2),
    ("subgroup", STRIDED, 2),
]


def make_problem(case):
    return ConvFixture(case, None, lanes=8).problem


def make_gradient_problem(case):
    layer = make_problem(case)
    geometry = layer.kernel, layer.stride, layer.padding, layer.dilation, layer.groups
    return WeightGradientProblem(layer.source, layer.target, BufferSlice(Storage(0)), *geometry)


def build_layer(device, name, case, split_count):
    """Return the fixture of `case`, and its kernels. Skip if the driver lacks an extension."""
    gpu, algorithm = simulate_gpu_with_extensions(device), CONV_ALGORITHMS[name]
    layer = ConvFixture(case, Workspace(gpu))
    configs = algorithm.list_configs(layer.problem, gpu.capabilities)
    if not configs:
        pytest.skip(f"the device does not support {name}")
    config = {**configs[0], "SPLIT_K": split_count}
    return layer, algorithm.build_launches(layer.problem, config, gpu.capabilities)


def compute_pooled_output(layer, kernels):
    Program(layer.workspace, kernels.setup, kernels.run).enqueue_kernels()
    pooled = layer.problem.pooled
    return pooled.view_as_array(layer.workspace.read_storage(pooled.storage))


@pytest.mark.parametrize(("name", "case", "split_count"), POOLED_RUNS + OTHER_RUNS)
def test_convolution_matches_reference(device, name, case, split_count):
    layer, kernels = build_layer(device, name, case, split_count)
    layer.assert_matches_reference(kernels, 3e-3 if case.half else 2e-5)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize(("name", "case", "split_count"), POOLED_RUNS)
def test_non_finite_input_reaches_pooled_output(device, name, case, split_count, value):
    layer, kernels = build_layer(device, name, case, split_count)
    layer.x[0, 5, 2, 2] = value
    assert not np.isfinite(compute_pooled_output(layer, kernels)[0, :, :2, :2]).any()


@pytest.mark.parametrize("name", ["tiled_half", "fused_winograd_half", "subgroup_half"])
def test_negative_overflow_of_half_sum_survives_pooling(device, name):
    layer, kernels = build_layer(device, name, POOLED, 1)
    # The exact sum over the channels is 0, but its first terms overflow.
    layer.weights[...] = 1
    layer.x[0, :8, 2, 2] = [-30000] * 4 + [30000] * 4
    assert np.isnan(compute_pooled_output(layer, kernels)[0, :, 0, 0]).all()


@pytest.mark.parametrize(
    ("capabilities", "case", "expected"),
    [
        (Capabilities(), LARGE, "fused_winograd"),
        (Capabilities(), replace(LARGE, stride=(2, 2)), ""),
        (Capabilities(max_group_size=64), LARGE, ""),
        (RADEON, replace(LARGE, half=False), "fused_winograd"),
        (RADEON, replace(LARGE, kernel=(1, 1)), "tiled_dot tiled_half"),
        (replace(RADEON, amd_arch="gfx1010"), replace(LARGE, dilation=2), "tiled_half"),
        (Capabilities(nvidia_arch=61), replace(LARGE, kernel=(5, 5)), "tiled_half"),
        (UHD_620, replace(LARGE, kernel=(1, 1)), "subgroup subgroup_half tiled_half"),
        (UHD_620, replace(LARGE, half=False), "subgroup fused_winograd"),
    ],
)
def test_algorithms_are_listed_only_where_supported(capabilities, case, expected):
    names = dict(iterate_algorithms(make_problem(case), capabilities))
    assert set(names) == {"tiled", "direct", *expected.split()}


def test_intel_gpu_gets_no_tile_that_exceeds_its_registers():
    def get_max_quads(algorithm, problem, capabilities, keys):
        configs = algorithm.list_configs(problem, capabilities)
        return max(config[keys[0]] * config[keys[1]] for config in configs)

    for name in "tiled", "fused_winograd":
        layer, keys = make_problem(LARGE), ("ITEM_PIXELS", "ITEM_QUADS")
        assert get_max_quads(CONV_ALGORITHMS[name], layer, RADEON, keys) == 16
        assert get_max_quads(CONV_ALGORITHMS[name], layer, UHD_620, keys) == 8
    gradient, keys = make_gradient_problem(LARGE), ("ITEM_QUADS_M", "ITEM_QUADS_N")
    assert get_max_quads(WEIGHT_GRADIENT_ALGORITHMS["tiled"], gradient, UHD_620, keys) == 2


def test_depthwise_layer_of_intel_gpu_matches_reference(device):
    """Its loop over the taps is only partly unrolled."""
    case = ConvCase(9, 7, 21, 21, (5, 5), groups=21)
    layer, algorithm = ConvFixture(case, Workspace(device), lanes=8), CONV_ALGORITHMS["direct"]
    config = algorithm.list_configs(layer.problem, UHD_620)[0]
    layer.assert_matches_reference(algorithm.build_launches(layer.problem, config, UHD_620))


@pytest.mark.parametrize(
    ("subslice_count", "case", "is_split"),
    [
        (3, ConvCase(13, 13, 512, 256), False),  # UHD 620
        (32, ConvCase(52, 52, 128, 128), False),  # Arc A770
        (32, ConvCase(13, 13, 512, 64), True),
    ],
)
def test_intel_gpu_splits_only_layers_that_leave_it_idle(subslice_count, case, is_split):
    capabilities = replace(UHD_620, compute_units=subslice_count)
    config = CONV_ALGORITHMS["tiled"].list_configs(make_problem(case), capabilities)[0]
    assert (config["SPLIT_K"] > 1) == is_split


@pytest.mark.parametrize(
    ("name", "case", "split_count"),
    [
        ("grouped", ConvCase(9, 7, 20, 20, groups=20, batch=2, sliced=True, half=True), 3),
        ("grouped", ConvCase(9, 11, 24, 12, stride=(2, 2), groups=3, sliced=True), 1),
        ("grouped", ConvCase(6, 7, 6, 9, (5, 3), dilation=2, groups=3), 2),
        ("tiled", ConvCase(9, 7, 24, 72, groups=3, sliced=True), 2),
    ],
)
def test_grouped_weight_gradient_matches_reference(device, name, case, split_count):
    gpu, algorithm = simulate_gpu_with_extensions(device), WEIGHT_GRADIENT_ALGORITHMS[name]
    problem = make_gradient_problem(case)
    config = {**algorithm.list_configs(problem, gpu.capabilities)[0], "SPLIT_K": split_count}
    assert check_weight_gradient(
        gpu, problem, lambda copy: algorithm.build_launches(copy, config, gpu.capabilities)
    )


@pytest.mark.parametrize(("groups", "expected"), [(128, "grouped"), (32, "grouped"), (2, "tiled")])
def test_grouped_weight_gradient_is_selected_by_group_size(groups, expected):
    problem = make_gradient_problem(ConvCase(26, 26, 128, 128, groups=groups))
    assert next(iterate_algorithms(problem, RADEON))[0] == expected


@pytest.mark.skipif(not amd.is_amd_supported(), reason="needs clang")
def test_accumulators_stay_in_registers_if_compiler_ignores_unroll():
    apple, case = Capabilities(vendor="apple"), ConvCase(6, 10, 32, 32, pooled=True)
    for problem in make_problem(case), make_gradient_problem(replace(case, groups=2)):
        for name, configs in iterate_algorithms(problem, apple):
            for launch in build_kernels(problem, (name, configs[0]), apple).run:
                assert amd.list_private_arrays(launch.source) == [], launch.entry
