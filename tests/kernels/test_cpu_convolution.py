import pytest
from support.conv_cases import (
    CHAINS,
    ConvCase,
    ConvFixture,
    make_chain,
    make_cpu_capabilities,
    make_winograd_config,
)

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu import separable, winograd
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.winograd_cost import LayerShape, WinogradConfig
from darkcl.kernels.conv.cpu.winograd_search import search_configs
from darkcl.kernels.conv.registry import CONV_ALGORITHMS
from darkcl.runtime.program import Workspace

CASES = {
    "vector": {
        "odd": ConvCase(7, 9, 19, 75, batch=2, residual=True, sliced=True, activation="mish"),
        "strided": ConvCase(11, 8, 5, 18, (5, 2), (2, 3), (1, 0), bias=False, half=True),
        "dilated-groups": ConvCase(9, 7, 21, 39, dilation=2, groups=3),
        "pooled": ConvCase(6, 10, 3, 20, nhwc4=True, pooled=True, batch=3),
        "pointwise": ConvCase(5, 7, 20, 50, (1, 1), batch=2, residual=True),
        "upsampled": ConvCase(5, 3, 40, 33, (1, 1), upsample=2, sliced=True),
    },
    "rows": {
        "first": ConvCase(10, 22, 3, 20, nhwc4=True, pooled=True, keep_target=False, batch=2),
        "strided-first": ConvCase(13, 37, 1, 7, (5, 5), (2, 2), nhwc4=True, half=True),
        "depthwise": ConvCase(
            7, 19, 21, 21, groups=21, residual=True, sliced=True, activation="mish"
        ),
        "strided-depthwise": ConvCase(9, 11, 40, 40, (5, 3), (2, 2), dilation=2, groups=40),
    },
    "winograd": {
        "odd": ConvCase(13, 11, 35, 75, batch=2, residual=True, sliced=True, activation="mish"),
        "pooled": ConvCase(22, 26, 16, 20, pooled=True, half=True),
        "strided": ConvCase(17, 12, 24, 33, stride=(2, 2), bias=False),
        "uneven": ConvCase(9, 14, 19, 18, (2, 5), padding=(1, 0), upsample=2),
        "small-groups": ConvCase(12, 13, 48, 48, groups=12, residual=True, sliced=True),
        "uneven-groups": ConvCase(9, 11, 96, 192, stride=(2, 2), groups=4, batch=2),
    },
}
EVERY_CASE = [
    pytest.param(algorithm, case, id=f"{algorithm}-{name}")
    for algorithm, cases in CASES.items()
    for name, case in cases.items()
]


@pytest.fixture(params=[16, 8], ids=["avx512", "avx2"])
def capabilities(request, device):
    return make_cpu_capabilities(device, request.param)


@pytest.mark.parametrize(("name", "case"), EVERY_CASE)
def test_cpu_algorithm_matches_reference(device, capabilities, name, case):
    layer, algorithm = (
        ConvFixture(case, Workspace(device), capabilities.vector_size),
        CONV_ALGORITHMS[name],
    )
    config = algorithm.list_configs(layer.problem, capabilities)[0]
    layer.assert_matches_reference(
        algorithm.build_launches(layer.problem, config, capabilities), tolerance=5e-5
    )


LARGE_LAYER_PATHS = {
    "deferred-k-blocks": (
        "winograd",
        ConvCase(13, 13, 60, 120, residual=True),
        (5, 5, 1, 4, 2, 2, 2, 1, 2),
    ),
    "n-blocks": ("winograd", ConvCase(14, 20, 30, 90, pooled=True), (6, 4, 0, 3, 2, 2, 1, 3, 2)),
    "seven": ("winograd", ConvCase(20, 26, 30, 40, pooled=True), (7, 7, 1, 4, 3, 1, 1, 1, 2)),
    "deferred-strided": (
        "winograd",
        ConvCase(17, 21, 50, 40, stride=(2, 2)),
        (3, 5, 1, 5, 1, 1, 3, 1, 1),
    ),
    "vector": ("vector", ConvCase(9, 11, 40, 70, (1, 1), residual=True, sliced=True), None),
    "rows": ("rows", ConvCase(8, 21, 3, 20, nhwc4=True), None),
}


@pytest.mark.parametrize(
    ("name", "case", "parameters"), LARGE_LAYER_PATHS.values(), ids=LARGE_LAYER_PATHS
)
def test_large_layer_paths_match_reference(device, monkeypatch, name, case, parameters):
    """With no cache, every layer prefetches and streams its stores."""
    monkeypatch.setattr(CpuModel, "l2_bytes", property(lambda cpu: 0))
    monkeypatch.setattr(CpuModel, "last_level_cache_bytes", 0)
    capabilities, algorithm = make_cpu_capabilities(device, 16), CONV_ALGORITHMS[name]
    layer = ConvFixture(case, Workspace(device), 16)
    config = (
        make_winograd_config(parameters)
        if parameters
        else algorithm.list_configs(layer.problem, capabilities)[0]
    )
    layer.assert_matches_reference(
        algorithm.build_launches(layer.problem, config, capabilities), tolerance=5e-5
    )


BLOCKINGS = {
    "k-blocks": (ConvCase(13, 13, 64, 120, residual=True), (5, 5, 0, 4, 2, 2, 2, 1, 2)),
    "one-m-tile": (ConvCase(9, 13, 48, 50, half=True), (5, 7, 0, 4, 2, 1, 1, 2, 3)),
    "strided": (ConvCase(17, 21, 48, 40, stride=(2, 2), batch=2), (3, 5, 0, 3, 3, 3, 1, 1, 1)),
}


@pytest.mark.parametrize(("case", "parameters"), BLOCKINGS.values(), ids=BLOCKINGS)
def test_precomputed_inputs_match_reference(device, case, parameters):
    layer = ConvFixture(case, Workspace(device), 16)
    config = make_winograd_config(parameters, precompute=1) | {"defer_x_transform": 1}
    kernels = winograd.build_launches(layer.problem, config, make_cpu_capabilities(device, 16))
    layer.assert_matches_reference(kernels, tolerance=5e-5)


@pytest.mark.parametrize("allows_int16", [False, True])
@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("core_count", [1, 6, 64])
@pytest.mark.parametrize(("side", "channels", "filters"), [(13, 512, 1024), (208, 16, 32)])
def test_winograd_plans_fit_the_stack_and_fill_the_cores(
    lanes, allows_int16, core_count, side, channels, filters
):
    cpu = CpuModel.from_capabilities(
        Capabilities(is_gpu=False, compute_units=core_count, vector_width=lanes)
    )
    shape = LayerShape(
        1,
        side,
        side,
        channels // lanes,
        filters // lanes,
        (3, 3),
        (1, 1),
        allows_int16=allows_int16,
    )
    config = WinogradConfig(**search_configs(shape, cpu)[0].config)
    point_count = (config.tile_height + 2) * (config.tile_width + 2)
    task_tiles = shape.count_tiles(config.tile_height, config.tile_width) / config.m_block_count
    input_vectors = (
        0 if config.precompute_input_transform else config.block_k / (1 + config.is_int16)
    )
    product_vectors = config.block_n * config.tile_n
    assert 4 * lanes * task_tiles * point_count * (input_vectors + product_vectors) <= cpu.l2_bytes
    n_task_count = shape.filter_vectors / (product_vectors * config.n_blocks_per_task)
    assert config.m_block_count * n_task_count >= core_count / 2


@pytest.mark.parametrize("cases", CHAINS.values(), ids=CHAINS)
def test_fused_chain_matches_reference(device, capabilities, cases):
    chain, last = make_chain(cases, Workspace(device), capabilities.vector_size)
    config = separable.list_configs(chain, capabilities)[0]
    last.assert_matches_reference(separable.build_launches(chain, config, capabilities))
