"""Random networks through fusion, the memory plan and each conv algorithm, against NumPy.

Each example compiles its own kernels, so there are few. DARKCL_EXAMPLES=100 runs more.
"""

import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from support.networks import (
    RANDOM_NETWORK_ALGORITHMS,
    assert_close,
    build_test_graph,
    generate_weights_and_input,
    random_networks,
    select_test_target,
)

from darkcl.inference.session import InferenceSession
from darkcl.selftest import reference

EXAMPLE_COUNT = int(os.environ.get("DARKCL_EXAMPLES", "2"))


@pytest.mark.parametrize(
    "algorithm", ["", *RANDOM_NETWORK_ALGORITHMS], ids=lambda name: name or "default"
)
@settings(
    max_examples=EXAMPLE_COUNT,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
)
@given(network=random_networks(max_layer_count=12))
def test_random_network_matches_reference(device, algorithm, network):
    graph = build_test_graph(*network)
    weights, x = generate_weights_and_input(graph)
    target, precision = select_test_target(device, algorithm)
    tolerance = 1e-2 if precision == "fp16" else 2e-4
    with mock.patch.dict(os.environ, DARKCL_FAMILY=algorithm):
        session = InferenceSession(graph, weights, target, precision)
        session.compute_outputs(np.float32(5) * x)  # leaves stale values in every reused buffer
        assert_close(
            session.compute_outputs(x), reference.compute_outputs(graph, weights, x), tolerance
        )
    assert session.precision == precision
