"""A job runs although one layer's program fails or spills after its algorithm was verified."""

from dataclasses import replace

import pytest
from support.gradients import assert_gradient_matches_reference
from support.networks import assert_close, build_test_graph, generate_weights_and_input

from darkcl.compiler import fallback
from darkcl.compiler.calibration.store import calibrate_device
from darkcl.compiler.candidates import format_tile
from darkcl.device.calibration import Calibration, Rates
from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.errors import DeviceError
from darkcl.inference.session import InferenceSession
from darkcl.kernels.conv import gpu, weight_gradient
from darkcl.kernels.conv.chains import UNFUSED
from darkcl.kernels.conv.gpu import separable
from darkcl.kernels.conv.registry import (
    CONV_ALGORITHMS,
    FUSED_ALGORITHMS,
    WEIGHT_GRADIENT_ALGORITHMS,
)
from darkcl.selftest import reference

TWO_LAYERS = "[conv] filters=8 size=1 activation=linear [conv] filters=5 size=1 activation=linear"


@pytest.fixture
def simulated_gpu(device, monkeypatch):
    """A GPU that prefers the `tiled` algorithms."""
    for module in gpu, weight_gradient:
        monkeypatch.setattr(module, "rank_algorithms", lambda *_: ["tiled"])
    return Device(device.handle, "GPU", Capabilities())


def inject_syntax_error(monkeypatch, algorithm, is_affected):
    build_launches = algorithm.build_launches

    def corrupt_launches(launches):
        return [replace(launch, source=launch.source + "syntax error") for launch in launches]

    def build_faulty_launches(problem, *arguments):
        kernels = build_launches(problem, *arguments)
        if not is_affected(problem):
            return kernels
        if isinstance(kernels, list):
            return corrupt_launches(kernels)
        return kernels._replace(run=corrupt_launches(kernels.run))

    monkeypatch.setattr(algorithm, "build_launches", build_faulty_launches)


def run_and_check(device, layers):
    """Return the session, after comparing its outputs for two images with the reference."""
    graph = build_test_graph(layers, 6, 5, 8)
    weights, x = generate_weights_and_input(graph)
    session = InferenceSession(graph, weights, device, "fp32")
    assert_close(session.compute_outputs(x), reference.compute_outputs(graph, weights, x))
    return session


def list_entries(session):
    entries = (launch.entry for launch in session.get_executable(2).body.launches)
    return [entry for entry in entries if entry.startswith(("conv", "separable"))]


def test_only_failing_layer_is_replaced(simulated_gpu, monkeypatch, caplog):
    inject_syntax_error(monkeypatch, CONV_ALGORITHMS["tiled"], lambda p: p.target.channels == 5)
    assert list_entries(run_and_check(simulated_gpu, TWO_LAYERS)) == ["conv_tiled", "conv_direct"]
    assert caplog.text.count("The tiled kernels of some layers fail") == 1


def test_failing_fused_chain_runs_unfused(simulated_gpu, monkeypatch, caplog):
    def list_fusions(chain, capabilities):
        return [("separable_block", separable.list_configs(chain, capabilities)[0]), UNFUSED]

    monkeypatch.setattr(gpu, "list_fusions", list_fusions)
    # The check of the algorithm has weights of its own, and passes.
    inject_syntax_error(
        monkeypatch,
        FUSED_ALGORITHMS["separable_block"],
        lambda chain: chain[0].source.storage.data is None,
    )
    layers = "[conv] filters=8 groups=8 size=3 pad=1 [conv] filters=5 size=1 activation=linear"
    assert list_entries(run_and_check(simulated_gpu, layers)) == ["conv_depthwise", "conv_tiled"]
    assert "The separable_block kernels of some layers fail" in caplog.text


def test_error_is_raised_if_no_algorithm_compiles(simulated_gpu, monkeypatch):
    for name in "tiled", "direct":
        inject_syntax_error(monkeypatch, CONV_ALGORITHMS[name], lambda p: p.source.batch == 2)
    with pytest.raises(DeviceError, match="try another --device"):
        run_and_check(simulated_gpu, "[conv] filters=8 size=1 activation=linear")


def test_training_replaces_failing_layers(simulated_gpu, monkeypatch, caplog):
    for algorithms in CONV_ALGORITHMS, WEIGHT_GRADIENT_ALGORITHMS:
        inject_syntax_error(monkeypatch, algorithms["tiled"], lambda p: p.source.batch == 2)
    graph = build_test_graph("[conv] filters=8 size=1 activation=linear [cost]", 6, 5, 8)
    assert_gradient_matches_reference(simulated_gpu, graph)
    assert "The tiled kernels of some layers fail" in caplog.text
    assert "The tiled gradient kernels of some layers fail" in caplog.text


def test_training_replaces_wrong_algorithm(simulated_gpu, monkeypatch, caplog):
    algorithm, read_entry = WEIGHT_GRADIENT_ALGORITHMS["tiled"], simulated_gpu.cache.read_entry
    build_launches = algorithm.build_launches
    monkeypatch.setattr(algorithm, "build_launches", lambda *args: 2 * [*build_launches(*args)])
    simulated_gpu.cache.read_entry = lambda name: None if "gradient" in name else read_entry(name)
    graph = build_test_graph("[conv] filters=8 size=1 activation=linear [cost]", 6, 5, 8)
    assert_gradient_matches_reference(simulated_gpu, graph)
    assert "The tiled gradient kernels give wrong results" in caplog.text


def test_unmeasured_tile_that_spills_is_dropped(simulated_gpu, monkeypatch, tmp_path):
    def get_tile(session):
        [problem], *_ = session.lower_for_batch(2).tunable_chains
        name, config = session.selector.select_conv_algorithm(problem)
        assert name == "tiled"
        return format_tile(config)

    simulated_gpu.cache.directory = tmp_path
    calibration = Calibration(Rates(64e9, 4e9, 5e-6), max_private_bytes=128)
    simulated_gpu.capabilities = Capabilities(calibration=calibration)
    layers = "[conv] filters=8 size=1 activation=linear"
    monkeypatch.setattr(fallback, "query_private_bytes", lambda *_: 0)
    default_tile = get_tile(run_and_check(simulated_gpu, layers))

    private_sizes = iter([4096])
    monkeypatch.setattr(fallback, "query_private_bytes", lambda *_: next(private_sizes, 0))
    assert get_tile(run_and_check(simulated_gpu, layers)) != default_tile

    simulated_gpu.capabilities = Capabilities(needs_calibration=True)  # as in a new process
    calibrate_device(simulated_gpu)
    [spill] = simulated_gpu.capabilities.calibration.measurements
    assert (spill.candidate.tile, spill.outcome) == (default_tile, "spills in a model")
