"""The CPU kernels that multiply scaled 16-bit integers."""

from dataclasses import replace

import numpy as np
import pytest
from support.conv_cases import (
    CHAINS,
    ConvCase,
    ConvFixture,
    make_chain,
    make_cpu_capabilities,
    make_winograd_config,
)

from darkcl.kernels.conv.chains import get_fusible_prefix
from darkcl.kernels.conv.cpu import pointwise, separable, winograd
from darkcl.runtime.program import Program, Workspace

TOLERANCE = 2e-3  # of the largest output


def make_pointwise_config(tile_m, tile_n):
    return {"tile_m": tile_m, "tile_n": tile_n, "is_int16": 1}


# name: (lanes, algorithm, case, config)
LAYERS = {
    "k-blocks": (
        16,
        winograd,
        ConvCase(13, 13, 60, 120, residual=True, sliced=True, activation="mish"),
        make_winograd_config((4, 5, 0, 4, 2, 2, 2, 1, 2), is_int16=1),
    ),
    "deferred-precomputed": (
        16,
        winograd,
        ConvCase(14, 20, 48, 50, pooled=True, half=True),
        make_winograd_config((4, 6, 1, 4, 2, 1, 1, 2, 3), is_int16=1, precompute=1),
    ),
    "deferred-strided": (
        8,
        winograd,
        ConvCase(17, 21, 19, 40, stride=(2, 2), batch=2, activation="swish"),
        make_winograd_config((3, 5, 1, 5, 1, 2, 5, 1, 1), is_int16=1),
    ),
    "pointwise-odd": (
        16,
        pointwise,
        ConvCase(9, 11, 151, 70, (1, 1), batch=2, residual=True, sliced=True, activation="swish"),
        make_pointwise_config(6, 4),
    ),
    "pointwise-pooled": (
        8,
        pointwise,
        ConvCase(6, 10, 24, 20, (1, 1), pooled=True, half=True),
        make_pointwise_config(5, 2),
    ),
    "pointwise-strided": (
        8,
        pointwise,
        ConvCase(9, 14, 40, 8, (1, 1), (2, 2), bias=False, upsample=2),
        make_pointwise_config(10, 1),
    ),
}


@pytest.mark.parametrize(("lanes", "algorithm", "case", "config"), LAYERS.values(), ids=LAYERS)
def test_int16_layer_matches_reference(device, lanes, algorithm, case, config):
    layer = ConvFixture(replace(case, int16=True), Workspace(device), lanes)
    kernels = algorithm.build_launches(layer.problem, config, make_cpu_capabilities(device, lanes))
    layer.assert_matches_reference(kernels, TOLERANCE)


def test_int16_chain_matches_reference(device):
    capabilities = make_cpu_capabilities(device, 8)
    expansion, *others = (replace(case, int16=True) for case in CHAINS["bottleneck"])
    chain, last = make_chain([replace(expansion, channels=35), *others], Workspace(device), 8)
    config = separable.list_configs(chain, capabilities)[0]
    kernels = separable.build_launches(chain, config, capabilities)
    assert kernels.run[0].source.count("_IS_INT16 1") == 2
    last.assert_matches_reference(kernels, TOLERANCE)


def test_chain_without_projection_matches_reference(device):
    capabilities = make_cpu_capabilities(device, 16)
    cases = [
        ConvCase(25, 21, 24, 70, (1, 1), activation="swish", half=True, int16=True),
        ConvCase(25, 21, 70, 70, (5, 5), (2, 2), groups=70, half=True, int16=True, residual=True),
    ]
    chain, last = make_chain(cases, Workspace(device), 16)
    assert get_fusible_prefix(chain) == chain
    config = separable.list_configs(chain, capabilities)[0]
    last.assert_matches_reference(separable.build_launches(chain, config, capabilities), TOLERANCE)


@pytest.fixture(params=["pointwise", "winograd", "deferred"])
def linear_layer(request, device):
    """A layer of 96 channels and 32 filters, and a function that returns its output."""
    workspace, capabilities = Workspace(device), make_cpu_capabilities(device, 16)
    algorithm, kernel, config = pointwise, (1, 1), make_pointwise_config(8, 2)
    if request.param != "pointwise":
        parameters = 4, 4, int(request.param == "deferred"), 4, 2, 1, 1, 1, 3
        algorithm, kernel, config = winograd, (3, 3), make_winograd_config(parameters, is_int16=1)
    case = ConvCase(8, 8, 96, 32, kernel, batch=6, bias=False, activation="linear", int16=True)
    layer = ConvFixture(case, workspace, 16)
    program = Program(workspace, *algorithm.build_launches(layer.problem, config, capabilities))

    def compute_output():
        for storage in layer.problem.source.storage, layer.problem.filters.values.storage:
            workspace.write_storage(storage, storage.data)
        program.enqueue_kernels()
        return workspace.read_tensor(layer.problem.target)

    return layer, compute_output


def test_int16_is_accurate_for_unequal_magnitudes(linear_layer):
    """Batch norm and routes give filters and channels unequal scales."""
    layer, compute_output = linear_layer
    x, weights = layer.x.copy(), layer.weights.copy()
    for seed in range(10):
        random = np.random.default_rng(seed)
        image_scales = 10 ** random.uniform(-9, 9, (6, 1, 1, 1))
        filter_scales = 10 ** random.uniform(-6, 6, (32, 1, 1))
        channel_scales = 10 ** random.uniform(-3, 3, (96, 1, 1))
        layer.x[...] = x * image_scales * channel_scales
        layer.weights[...] = weights * filter_scales[..., None] / channel_scales
        layer.x[seed % 6] = layer.weights[seed] = layer.weights[:, seed] = 0
        layer.x[:, seed] *= 1e6  # a channel that no filter reads
        error = (compute_output() - layer.compute_expected()) / image_scales / filter_scales
        assert np.abs(error).max() < 5e-3, f"seed {seed}"


@pytest.mark.parametrize("channel_count", [1, 4, 96])
def test_int16_sums_do_not_overflow(linear_layer, channel_count):
    """A sum is largest if the inputs are parallel to the weights."""
    layer, compute_output = linear_layer
    layer.x[...] = layer.weights[...] = 0
    # The norm's approximation depends on the mantissa, so the values cover two octaves.
    layer.x[:, :channel_count] = np.linspace(1, 4, 6).reshape(6, 1, 1, 1)
    layer.weights[:, :channel_count] = np.linspace(-4, -1, 32).reshape(32, 1, 1, 1)
    np.testing.assert_allclose(compute_output(), layer.compute_expected(), rtol=1e-2)


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e30])
def test_unrepresentable_input_gives_non_finite_output(linear_layer, value):
    layer, compute_output = linear_layer
    layer.x[2, 7, 3, 3] = value
    is_finite = np.isfinite(compute_output())
    assert not is_finite[2, :, 3, 3].any()
    assert is_finite[3:].all()
