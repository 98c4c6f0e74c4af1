"""Graphs built without any model format."""

import numpy as np
import pytest
from support.networks import assert_close, generate_weights_and_input

from darkcl.errors import FormatError
from darkcl.inference.session import InferenceSession
from darkcl.ir import ops
from darkcl.ir.analysis import list_consumers, remove_dead_nodes
from darkcl.ir.builder import GraphBuilder, InputSizeError
from darkcl.ir.shape import Shape
from darkcl.selftest import reference

SHAPE = Shape(3, 4, 5)


def build_residual_graph():
    """Return input + conv(input), with a dead node at index 1."""
    builder = GraphBuilder(SHAPE, "model")
    builder.begin_layer("model:unused")
    builder.add_node(ops.Activate("relu"), [0], SHAPE)
    builder.begin_layer("model:stem")
    builder.add_parameter("stem.conv", "weights", (3, 3, 1, 1))
    builder.add_constant("stem.conv", "bias", 0.5, (3,))
    conv = builder.add_node(ops.Conv("stem.conv", (1, 1)), [0], SHAPE)
    return builder.build_graph(builder.add_node(ops.Add(), [0, conv], SHAPE))


def test_graph_with_named_weights_runs_on_device(device):
    graph = build_residual_graph()
    weights, x = generate_weights_and_input(graph)
    np.testing.assert_array_equal(weights["stem.conv"]["bias"], 0.5)
    actual = InferenceSession(graph, weights, device, "fp32").compute_outputs(x)
    assert_close(actual, reference.compute_outputs(graph, weights, x))


def test_consumers_include_graph_outputs():
    assert list_consumers(build_residual_graph()) == [[1, 2, 3], [], [3], [None]]


def test_dead_node_removal_renumbers_inputs_and_outputs():
    graph, new_indices = remove_dead_nodes(build_residual_graph())
    assert new_indices == {0: 0, 2: 1, 3: 2}
    assert [node.inputs for node in graph.nodes] == [(), (0,), (0, 1)]
    assert graph.outputs == (2,)


@pytest.mark.parametrize(
    ("shape", "error_type", "message"),
    [
        (Shape(3, 0, 5), InputSizeError, "empty for its 5x4x3 input"),
        (Shape(2, 2**15, 2**15), FormatError, "over the limit"),
    ],
)
def test_invalid_shape_error_starts_with_source_location(shape, error_type, message):
    builder = GraphBuilder(SHAPE, "model")
    builder.begin_layer("model:pool")
    with pytest.raises(error_type, match=f"^model:pool: .*{message}"):
        builder.add_node(ops.GlobalMean(), [0], shape)
