import json

import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from support.networks import (
    FEATURES,
    HEADS,
    assert_close,
    build_test_graph,
    generate_weights_and_input,
    random_networks,
)

from darkcl.errors import UsageError
from darkcl.export.onnx.model import convert_to_onnx
from darkcl.ir import ops
from darkcl.selftest import reference


def run_onnx_model(model, x):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"images": x})


def assert_export_matches_reference(graph):
    weights, x = generate_weights_and_input(graph, batch_size=3)
    assert_close(
        run_onnx_model(convert_to_onnx(graph, weights), x),
        reference.compute_outputs(graph, weights, x),
    )


@pytest.mark.parametrize("feature", FEATURES)
def test_exported_section_matches_reference(feature, tmp_path):
    assert_export_matches_reference(build_test_graph(*FEATURES[feature], directory=tmp_path))


@pytest.mark.parametrize("name", ops.ACTIVATIONS)
def test_exported_activation_matches_reference(name):
    assert_export_matches_reference(
        build_test_graph(f"[upsample] stride=1 scale=3 [activation] activation={name}")
    )


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(random_networks())
def test_exported_random_network_matches_reference(network):
    assert_export_matches_reference(build_test_graph(*network))


@pytest.mark.parametrize("head", HEADS)
def test_decoded_boxes_match_reference(head, tmp_path):
    graph = build_test_graph(*HEADS[head], directory=tmp_path)
    weights, x = generate_weights_and_input(graph, batch_size=3)
    expected = reference.decode_candidates(graph, reference.compute_outputs(graph, weights, x))
    assert_close(
        run_onnx_model(convert_to_onnx(graph, weights, decode_boxes=True), x), [expected], 1e-6
    )


def test_export_folds_batch_norm():
    graph = build_test_graph(
        "[convolutional] filters=4 size=3 pad=1 batch_normalize=1 activation=leaky"
    )
    model = convert_to_onnx(graph, generate_weights_and_input(graph)[0])
    assert [node.op_type for node in model.graph.node] == ["Conv", "LeakyRelu", "Identity"]


def test_export_records_batch_size_and_class_names():
    graph = build_test_graph(*HEADS["yolo"])
    model = convert_to_onnx(graph, {}, batch_size=4, class_names=['"a"', "车", "c"])
    assert [d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim] == [4, 16, 3, 5]
    properties = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert [head["mask"] for head in properties.pop("heads")] == [[2, 0]]
    assert properties == {"names": ['"a"', "车", "c"], "letter_box": False}


def test_box_export_rejects_classifier():
    with pytest.raises(UsageError, match="no detection layer"):
        convert_to_onnx(build_test_graph("[softmax]"), {}, decode_boxes=True)
