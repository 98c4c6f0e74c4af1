"""The imported graph, computed by the NumPy reference, must agree with ONNX Runtime."""

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import onnx_blocks
from support.networks import (
    FEATURES,
    assert_close,
    build_test_graph,
    generate_weights_and_input,
)
from support.onnx_graphs import INPUT_NAME, GraphWriter, run_onnx_runtime

from darkcl.export.onnx.model import convert_to_onnx
from darkcl.frontends.onnx.host.functions import HOST_FUNCTIONS
from darkcl.frontends.onnx.loader import load_onnx_model
from darkcl.frontends.onnx.operators import DEVICE_OPERATORS
from darkcl.ir import ops
from darkcl.selftest import reference

GRAPH_COUNT = 60 * int(os.environ.get("DARKCL_EXAMPLES", "2"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_import_matches_runtime(path, x, size=None, tolerance=1e-4):
    model = load_onnx_model(path, size)
    actual = reference.compute_results(model.forward_graph, model.weights, x)
    assert_close(actual, run_onnx_runtime(path, x), tolerance)
    return model.forward_graph


def count_operations(graph):
    return Counter(type(node.op).__name__ for node in graph.nodes[1:])


@pytest.mark.parametrize("seed", range(GRAPH_COUNT))
def test_random_graph_matches_onnx_runtime(seed, path):
    assert_import_matches_runtime(path, onnx_blocks.save_random_graph(path, seed))


@pytest.mark.parametrize("feature", FEATURES)
def test_exported_darknet_section_imports_again(feature, path):
    graph = build_test_graph(*FEATURES[feature], directory=path.parent)
    weights, x = generate_weights_and_input(graph)
    onnx.save(convert_to_onnx(graph, weights), path)
    assert_import_matches_runtime(path, x)


@pytest.mark.parametrize(
    ("activation", "add_activation"),
    [
        ("swish", lambda add, x: add("Mul", add("Sigmoid", x), x)),
        ("swish", lambda add, x: add("Div", x, add("Add", add("Exp", add("Neg", x)), 1.0))),
        ("hard_swish", lambda add, x: add("HardSwish", x)),
        ("hard_swish", lambda add, x: add("Mul", x, add("HardSigmoid", x, alpha=1 / 6))),
        (
            "hard_swish",
            lambda add, x: add(
                "Mul", add("Mul", x, add("Clip", add("Add", x, 3.0), 0.0, 6.0)), 1 / 6
            ),
        ),
        ("mish", lambda add, x: add("Mul", x, add("Tanh", add("Softplus", x)))),
        ("leaky", lambda add, x: add("LeakyRelu", x, alpha=0.1)),
    ],
)
def test_batch_norm_and_any_spelling_of_an_activation_become_the_epilogue(
    activation, add_activation, path
):
    writer = GraphWriter((3, 5, 5))
    statistics = abs(writer.sample_floats(4, 8))
    x = writer.add_node("BatchNormalization", writer.add_conv(INPUT_NAME, 8), *statistics)
    writer.save_model(path, [add_activation(writer.add_node, x)])
    [_, node] = assert_import_matches_runtime(path, writer.generate_input()).nodes
    assert node.op.activation == activation


def test_similar_function_is_not_taken_for_an_activation(path):
    writer = GraphWriter((3, 5, 5))
    gate = writer.add_node("HardSigmoid", INPUT_NAME, alpha=0.167)
    writer.save_model(path, [writer.add_node("Mul", INPUT_NAME, gate)])
    assert_import_matches_runtime(path, writer.generate_input(), tolerance=1e-6)


def test_split_concat_and_shuffle_need_no_copy_before_a_convolution(path):
    writer = GraphWriter((3, 4, 4))
    first, second = writer.add_split(writer.add_conv(INPUT_NAME, 32), [16, 16], 1)
    x = writer.add_node("Concat", writer.add_conv(second, 16, 3), first, second, axis=1)
    x = writer.add_node("Transpose", writer.add_reshape(x, 3, 16, 4, 4), perm=[0, 2, 1, 3, 4])
    x = writer.add_conv(writer.add_reshape(x, 48, 4, 4), 48, 3, groups=48)
    writer.save_model(path, [writer.add_conv(x, 8)])
    graph = assert_import_matches_runtime(path, writer.generate_input())
    assert count_operations(graph) == {"Conv": 4, "Slice": 1, "Concat": 1}


def test_focus_layer_becomes_one_strided_convolution(path):
    writer = GraphWriter((3, 8, 6))
    writer.save_model(path, [onnx_blocks.add_focus(writer, INPUT_NAME, (3, 8, 6))])
    [_, node] = assert_import_matches_runtime(path, writer.generate_input()).nodes
    assert isinstance(node.op, ops.Conv)
    assert (node.op.kernel, node.op.stride) == ((6, 6), (2, 2))


@pytest.mark.parametrize("size", [(6, 4), (10, 14)])
def test_shape_arithmetic_is_folded_at_the_requested_size(size, path):
    writer = GraphWriter((3, 8, 8), batch_size=None)
    add = writer.add_node
    width = add("Gather", add("Shape", INPUT_NAME), np.int64(3))
    columns = add("Range", np.int64(0), width, np.int64(1))
    x = add(
        "Mul", INPUT_NAME, add("Cast", add("Div", add("Neg", columns), [3]), to=TensorProto.FLOAT)
    )
    writer.save_model(path, [writer.add_reshape(x, 3, -1)], has_dynamic_size=True)
    graph = assert_import_matches_runtime(path, writer.sample_floats(3, 3, *size[::-1]), size)
    assert count_operations(graph) == {"Constant": 1, "Arithmetic": 1}


@pytest.mark.parametrize("batch_size", [2, None])
@pytest.mark.parametrize(
    "add_output",
    [
        lambda add, x: add("Softmax", x, axis=0),
        lambda add, x: add("ReduceMean", x, axes=[0, 2]),
        lambda add, x: add("Concat", x, add("Relu", x), axis=0),
        lambda add, x: add("Transpose", x, perm=[1, 0, 2, 3]),
        lambda add, x: add("Gather", x, np.int64(1)),
    ],
)
def test_operator_across_images_sees_the_whole_batch(add_output, batch_size, path):
    writer = GraphWriter((3, 4, 4), batch_size=batch_size)
    writer.save_model(path, [add_output(writer.add_node, writer.add_conv(INPUT_NAME, 4))])
    assert_import_matches_runtime(path, writer.generate_input())


def test_float16_file_with_unsorted_nodes_and_external_data(path):
    writer = GraphWriter((3, 6, 6))
    output = writer.add_node("Relu", writer.add_conv(INPUT_NAME, 8, 3))
    model = writer.build_model([output])
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    model.graph.node[0].input[0] = "half"
    model.graph.node.append(
        helper.make_node("Cast", [INPUT_NAME], ["half"], to=TensorProto.FLOAT16)
    )
    onnx.save(model, path, save_as_external_data=True, location="model.data", size_threshold=0)
    assert_import_matches_runtime(path, writer.generate_input(), tolerance=1e-3)
    assert load_onnx_model(path).metadata.data_paths == [path.with_suffix(".data")]


def test_feature_pyramid_merges_siblings_and_convolves_before_upsampling(path):
    writer = GraphWriter((3, 8, 8))
    writer.save_model(path, [onnx_blocks.add_upsampling_merge(writer, INPUT_NAME, (3, 8, 8))])
    graph = assert_import_matches_runtime(path, writer.generate_input())
    shapes = [tuple(node.shape) for node in graph.nodes if isinstance(node.op, ops.Conv)]
    assert shapes[-2:] == [(32, 4, 4), (32, 8, 8)]
    assert "Concat" not in count_operations(graph)


def test_guide_lists_exactly_the_supported_operators():
    guide = (Path(__file__).parents[2] / "docs" / "guide" / "onnx.md").read_text("utf-8")
    table = guide.partition("| Kind | Operators |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == {*DEVICE_OPERATORS, *HOST_FUNCTIONS}


def test_less_common_forms_match_onnx_runtime(path):
    writer = GraphWriter((4, 6, 6), opset=21)
    add, x = writer.add_node, INPUT_NAME
    row = writer.add_reshape(add("GlobalAveragePool", x), 1, 4)
    rows = writer.add_reshape(x, 24, 6)
    # Older YOLOv5 exports update their boxes in place.
    updates = add("Sigmoid", writer.add_slice(rows, 0, 2, 1))
    outputs = [
        add("Conv", row, writer.sample_floats(1, 1, 3), pads=[1, 1]),
        add("ScatterND", rows, np.array([[[0, 3], [0, 1]]]), updates),
        add("Where", np.arange(6) % 2 == 0, x, -1.0),
        add("Tile", add("SpaceToDepth", x, blocksize=2), [1, 1, 2, 1]),
        add("AveragePool", writer.add_slice(x, 0, 3, 2), kernel_shape=[3, 6]),
        add("MatMul", writer.sample_floats(5, 24), rows),
        add("MatMul", rows, writer.sample_floats(6)),
        add("Pow", add("Sum", add("Abs", x), 1.0, add("Exp", x)), -0.75),
        add("ReduceL2", x, axes=[1, 3], keepdims=0),
        add("Resize", x, "", "", [4, 9], axes=[2, 3]),
        add("Mul", add("CastLike", [2], x), add("Dropout", x)),
        add("ArgMax", rows, axis=2, select_last_index=1),
    ]
    writer.save_model(path, outputs)
    assert_import_matches_runtime(path, writer.generate_input())
