"""The tuner, with simulated timers."""

from dataclasses import replace

import pytest
from support.networks import build_test_graph, generate_weights_and_input, simulate_gpu

from darkcl.compiler.tuning import SearchStatistics
from darkcl.device.context import Device
from darkcl.inference import tuning
from darkcl.inference.session import InferenceSession
from darkcl.inference.timing import Timing
from darkcl.kernels.conv import gpu
from darkcl.kernels.conv.chains import UNFUSED
from darkcl.kernels.conv.gpu import direct, separable


@pytest.fixture(autouse=True)
def tuned_network_is_faster(monkeypatch, tmp_path):
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    monkeypatch.setattr(tuning, "time_interleaved", lambda *_: [Timing(2, 2), Timing(1, 1)])


def create_session(device, graph, time_kernels) -> InferenceSession:
    """Open the device again, as a new process would, with `time_kernels` as its timer."""
    simulated_gpu = Device(device.handle, "GPU", simulate_gpu(device).capabilities)
    simulated_gpu.time_kernels = time_kernels
    return InferenceSession(graph, generate_weights_and_input(graph)[0], simulated_gpu, "fp32")


def run_tuner(session) -> SearchStatistics:
    return tuning.tune_session(session, 1, 1000, lambda done, total: None).statistics


def test_tuner_saves_fastest_correct_config(device, monkeypatch):
    """Configs with fewer pixels are faster, and the one-pixel config omits the bias."""
    graph = build_test_graph(
        "[convolutional] filters=6 size=1 groups=3 activation=linear [yolo] classes=1 anchors=4,4"
    )
    configs = [{"ITEM_PIXELS": pixel_count, "WIDTH": 4} for pixel_count in (4, 2, 1)]
    original_function, pixel_counts = direct.build_launches, []

    def build_kernels(problem, config, capabilities):
        pixel_counts.append(config["ITEM_PIXELS"])
        if config["ITEM_PIXELS"] == 1:
            problem = replace(problem, bias=None)
        return original_function(problem, config, capabilities)

    def time_kernels(kernels, repeat_count):
        return [float(pixel_counts[-1])]

    monkeypatch.setattr(direct, direct.list_configs.__name__, lambda *_: configs)
    monkeypatch.setattr(direct, original_function.__name__, build_kernels)
    statistics = run_tuner(create_session(device, graph, time_kernels))
    assert statistics == SearchStatistics(candidate_count=2, rejected_count=1, changed_count=1)

    later_session = create_session(device, graph, time_kernels)
    [[problem]] = later_session.lower_for_batch(1).tunable_chains
    assert later_session.selector.select_conv_algorithm(problem) == ("direct", configs[1])


@pytest.mark.parametrize("is_fusion_faster", [True, False])
def test_tuner_decides_whether_chain_is_fused(device, monkeypatch, is_fusion_faster):
    graph = build_test_graph(
        "[convolutional] filters=8 size=1 activation=leaky "
        "[convolutional] filters=8 size=3 pad=1 groups=8 activation=leaky "
        "[convolutional] filters=6 size=1 activation=linear"
    )

    def time_kernels(kernels, repeat_count):
        return [len(kernels) if is_fusion_faster else 1 / len(kernels)]

    def list_slower_choice_first(chain, capabilities):
        if len(chain) == 2:
            return [UNFUSED]
        fused = "separable_block", separable.list_configs(chain, capabilities)[0]
        return [UNFUSED, fused] if is_fusion_faster else [fused, UNFUSED]

    def count_launches():
        return len(create_session(device, graph, time_kernels).lower_for_batch(1).run_launches)

    configs = [{"ITEM_PIXELS": 2, "WIDTH": 4}]
    monkeypatch.setattr(gpu, gpu.list_fusions.__name__, list_slower_choice_first)
    monkeypatch.setattr(gpu, gpu.rank_algorithms.__name__, lambda *_: [])
    monkeypatch.setattr(direct, direct.list_configs.__name__, lambda *_: configs)
    assert count_launches() == (3 if is_fusion_faster else 1)
    assert run_tuner(create_session(device, graph, time_kernels)).changed_count == 1
    assert count_launches() == (1 if is_fusion_faster else 3)
