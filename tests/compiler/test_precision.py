"""The `precision` option on a CPU, and whole networks at int16."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.networks import assert_close, build_test_graph, generate_weights_and_input

from darkcl.compiler.precision import resolve_precision
from darkcl.device.calibration import Calibration, Rates
from darkcl.device.capabilities import Capabilities
from darkcl.errors import UsageError
from darkcl.inference.session import InferenceSession
from darkcl.selftest import reference

# The first layer's output is large enough to be stored in fp16.
LAYERS = (
    "[convolutional] filters=32 size=3 pad=1 activation=leaky "
    "[convolutional] filters=32 size=3 stride=2 pad=1 activation=leaky "
    "[convolutional] filters=48 size=1 activation=linear"
)


@pytest.mark.parametrize(
    ("option", "int16_speedup", "expected"),
    [
        ("auto", 2.0, "int16"),
        ("auto", 1.0, "fp32"),
        ("auto", None, "fp32"),
        ("fp32", 2.0, "fp32"),
        ("fp16", 2.0, "fp16"),
        ("int16", 0.5, "int16"),
    ],
)
def test_auto_selects_int16_where_it_measured_faster(option, int16_speedup, expected):
    rates = int16_speedup and Rates(1e11, 1e10, 0, int16_speedup)
    capabilities = replace(Capabilities(is_gpu=False), calibration=Calibration(rates))
    assert resolve_precision(option, SimpleNamespace(capabilities=capabilities)).name == expected


def test_gpu_rejects_int16():
    with pytest.raises(UsageError, match="int16 needs a CPU"):
        resolve_precision("int16", SimpleNamespace(capabilities=Capabilities()))


@pytest.mark.parametrize(
    ("hidden_scale", "is_stored_in_fp16", "expected_precision"),
    [(1, True, "int16"), (1e-7, False, "int16"), (1e7, True, "fp32")],
)
def test_int16_network_matches_reference_at_any_scale(
    device, hidden_scale, is_stored_in_fp16, expected_precision
):
    if device.capabilities.is_gpu:
        pytest.skip("needs a CPU device")
    graph = build_test_graph(LAYERS, 96, 96)
    weights, x = generate_weights_and_input(graph)
    weights["0"] = {name: np.float32(hidden_scale) * value for name, value in weights["0"].items()}
    weights["1"]["weights"] = weights["1"]["weights"] / np.float32(hidden_scale)

    session = InferenceSession(graph, weights, device, "int16")
    first_launch = session.lower_for_batch(1).run_launches[0]
    assert ("target_TYPE half" in first_launch.source) == is_stored_in_fp16
    assert_close(session.compute_outputs(x), reference.compute_outputs(graph, weights, x), 3e-3)
    assert session.precision == expected_precision
