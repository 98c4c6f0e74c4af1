"""The GPU algorithms against NumPy. Without a matrix instruction, `matrix` is emulated."""

from dataclasses import replace

import pytest
from support.conv_cases import CHAINS, ConvCase, ConvFixture, make_chain

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu import list_fusions, matrix_separable, separable
from darkcl.kernels.conv.registry import CONV_ALGORITHMS
from darkcl.runtime.program import Workspace

ODD = ConvCase(7, 9, 19, 37, batch=2, residual=True, sliced=True, activation="mish")
POOLED = ConvCase(6, 10, 64, 40, pooled=True)
STRIPS = ConvCase(4, 24, 128, 24, pooled=True, keep_target=False)
FIRST = ConvCase(11, 13, 3, 10, stride=(2, 2), nhwc4=True)
POINTWISE = ConvCase(5, 7, 136, 21, kernel=(1, 1), upsample=2, bias=False)
DILATED = ConvCase(9, 8, 32, 24, kernel=(2, 3), stride=(1, 2), dilation=2)
GROUPED = ConvCase(6, 5, 48, 24, groups=3)
ODD_GROUPS = ConvCase(6, 6, 15, 9, groups=3, pooled=True, keep_target=False)
DEPTHWISE = ConvCase(9, 7, 21, 21, kernel=(5, 5), stride=(2, 2), groups=21)


def assert_algorithm_matches_reference(device, algorithm, case, **parameters):
    """Run the best-ranked config among those that have these parameters."""
    layer = ConvFixture(case, Workspace(device))
    configs = CONV_ALGORITHMS[algorithm].list_configs(layer.problem, device.capabilities)
    config = next((config for config in configs if parameters.items() <= config.items()), None)
    if config is None and device.capabilities.local_memory < 2**16:
        pytest.skip("the device has too little local memory for such a config")
    kernels = CONV_ALGORITHMS[algorithm].build_launches(layer.problem, config, device.capabilities)
    layer.assert_matches_reference(kernels, 3e-3 if case.half else 2e-5)


@pytest.mark.parametrize(
    ("case", "parameters"),
    [
        (ODD, {"USE_LOCAL_MEMORY": 1, "WARP_TILES_M": 4, "WARP_TILES_N": 4}),
        (POINTWISE, {"USE_LOCAL_MEMORY": 1, "WARP_TILES_N": 6, "WARPS_N": 4, "WARPS_M": 2}),
        (ODD, {"USE_LOCAL_MEMORY": 0, "SPLIT_K": 1, "WARP_TILES_M": 2}),
        (POOLED, {"USE_LOCAL_MEMORY": 1, "SPLIT_K": 2}),
        (POOLED, {"USE_LOCAL_MEMORY": 0, "SPLIT_K": 8, "WARP_TILES_M": 4, "WARP_TILES_N": 4}),
        (STRIPS, {"USE_LOCAL_MEMORY": 1, "WARPS_M": 2, "WARP_TILES_N": 4, "SPLIT_K": 1}),
        (STRIPS, {"USE_LOCAL_MEMORY": 0, "WARP_TILES_N": 2, "SPLIT_K": 2, "PREFETCH_DEPTH": 3}),
        (FIRST, {"WARP_TILES_M": 1, "SPLIT_K": 1}),
        (POINTWISE, {"SPLIT_K": 4}),
        (DILATED, {}),
        (GROUPED, {}),
    ],
)
def test_matrix_conv_matches_reference(device, case, parameters):
    assert_algorithm_matches_reference(device, "matrix", replace(case, half=True), **parameters)


@pytest.mark.parametrize(
    ("case", "parameters"),
    [
        (ODD, {"ITEM_PIXELS": 8, "SPLIT_K": 1}),
        (replace(POOLED, half=True), {"SPLIT_K": 3}),
        (FIRST, {"ITEMS_N": 4}),
        (POINTWISE, {"ITEM_PIXELS": 2}),
        (DILATED, {}),
    ],
)
def test_tiled_conv_matches_reference(device, case, parameters):
    assert_algorithm_matches_reference(device, "tiled", case, **parameters)


@pytest.mark.parametrize(
    "case", [ODD, replace(FIRST, half=True), DILATED, GROUPED, ODD_GROUPS, DEPTHWISE]
)
def test_direct_conv_matches_reference(device, case):
    assert_algorithm_matches_reference(device, "direct", case)


def test_fused_matrix_chain_matches_reference(device):
    cases = [
        ConvCase(9, 7, 43, 43, stride=(2, 2), groups=43, half=True),
        ConvCase(5, 4, 43, 21, (1, 1), residual=True, half=True),
    ]
    chain, last = make_chain(cases, Workspace(device))
    config = matrix_separable.list_configs(chain, device.capabilities)[0]
    last.assert_matches_reference(
        matrix_separable.build_launches(chain, config, device.capabilities), 3e-3
    )


@pytest.mark.parametrize(("side", "half"), [(1, False), (2, True), (5, False)])
@pytest.mark.parametrize("cases", CHAINS.values(), ids=CHAINS)
def test_fused_block_chain_matches_reference(device, cases, side, half):
    capabilities = replace(device.capabilities, has_local_memory=True, vector_width=8)
    chain, last = make_chain([replace(case, half=half) for case in cases], Workspace(device), 8)
    config = next(t for t in separable.list_configs(chain, capabilities) if t["height"] == side)
    last.assert_matches_reference(separable.build_launches(chain, config, capabilities))


@pytest.mark.parametrize(("batch", "expected"), [(1, "separable_block"), (128, "apart")])
def test_block_fusion_is_selected_only_for_small_chains(device, batch, expected):
    large_gpu = Capabilities(
        vendor="nvidia", compute_units=132, nvidia_arch=90, local_memory=48 << 10
    )
    cases = (
        ConvCase(20, 20, 24, 136, (1, 1)),
        ConvCase(20, 20, 136, 136, groups=136),
        ConvCase(20, 20, 136, 24, (1, 1)),
    )
    layers = [
        ConvFixture(replace(case, half=True, batch=batch), Workspace(device), 8) for case in cases
    ]
    assert list_fusions([layer.problem for layer in layers], large_gpu)[0][0] == expected
