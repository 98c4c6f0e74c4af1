"""Each cfg section in `FEATURES` and each head, against the NumPy reference."""

import numpy as np
import pytest
from support.networks import (
    FEATURES,
    HEADS,
    assert_close,
    build_test_graph,
    generate_weights_and_input,
    simulate_gpu,
)

from darkcl.inference.session import InferenceSession
from darkcl.selftest import reference


@pytest.mark.parametrize("feature", FEATURES)
def test_section_matches_reference(feature, device, tmp_path):
    graph = build_test_graph(*FEATURES[feature], directory=tmp_path)
    weights, x = generate_weights_and_input(graph)
    outputs = InferenceSession(graph, weights, device, "fp32").compute_outputs(x)
    assert_close(outputs, reference.compute_outputs(graph, weights, x))


@pytest.mark.parametrize("feature", ["local", "reorg", "reorg3d", "implicit", "maxpool_depth"])
def test_section_matches_reference_with_gpu_kernels(feature, device):
    graph = build_test_graph(*FEATURES[feature])
    weights, x = generate_weights_and_input(graph)
    session = InferenceSession(graph, weights, simulate_gpu(device), "fp16")
    assert_close(session.compute_outputs(x), reference.compute_outputs(graph, weights, x), 3e-3)
    assert session.precision == "fp16"


@pytest.mark.parametrize("head", HEADS)
def test_head_decoding_matches_reference(head, device, tmp_path):
    graph = build_test_graph(*HEADS[head], directory=tmp_path)
    weights, x = generate_weights_and_input(graph)
    session = InferenceSession(graph, weights, device, "fp32")
    expected = reference.decode_candidates(graph, reference.compute_outputs(graph, weights, x))
    assert_close(session.compute_array_candidates(x, -1), expected, 1e-6)

    # A threshold keeps every box that is above it, and drops others.
    for rows, all_rows in zip(session.compute_array_candidates(x, 0.6), expected, strict=True):
        is_returned = np.isclose(all_rows[:, None, :5], rows[:, :5], atol=1e-4).all(2).any(1)
        assert is_returned[all_rows[:, 4] > 0.6].all()
        assert 0 < is_returned.sum() == len(rows) < len(all_rows)
