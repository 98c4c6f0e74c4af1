"""Generated ONNX graphs on the device, with the CPU kernels and with the GPU kernels."""

import os

import numpy as np
import pytest
from support import onnx_blocks
from support.networks import assert_close, simulate_gpu
from support.onnx_graphs import INPUT_NAME, GraphWriter, run_onnx_runtime

from darkcl.frontends.onnx.loader import load_onnx_model
from darkcl.inference.session import InferenceSession

EXAMPLE_COUNT = int(os.environ.get("DARKCL_EXAMPLES", "2"))


@pytest.fixture(params=["cpu kernels", "gpu kernels"])
def target(request, device):
    return simulate_gpu(device) if request.param == "gpu kernels" else device


def assert_device_matches_runtime(path, x, device, precision="fp32", tolerance=1e-3):
    model = load_onnx_model(path)
    session = InferenceSession(model.forward_graph, model.weights, device, precision)
    session.compute_outputs(np.float32(2) * x)  # leaves stale values in every reused buffer
    assert_close(session.compute_outputs(x), run_onnx_runtime(path, x), tolerance)
    assert session.precision == precision


@pytest.mark.parametrize("seed", range(EXAMPLE_COUNT))
def test_random_graph_matches_onnx_runtime(seed, target, tmp_path):
    x = onnx_blocks.save_random_graph(tmp_path / "model.onnx", seed)
    assert_device_matches_runtime(tmp_path / "model.onnx", x, target)


def test_tensor_operations_match_onnx_runtime(target, tmp_path):
    """Covers each kernel with partial vectors and tiles. Convolutions are slow to compile."""
    writer = GraphWriter((35, 3, 7), batch_size=2)
    add, x = writer.add_node, INPUT_NAME
    tokens = writer.add_reshape(x, 5, 7, 21)
    groups = writer.add_reshape(writer.add_slice(x, 0, 32, 1), 2, 16, 21)
    scales = np.array([1, 1, 1.5, 2], np.float32)
    outputs = [
        add("MatMul", add("Transpose", tokens, perm=[0, 1, 3, 2]), tokens),
        add("Softmax", x, axis=1),
        add("Softmax", tokens, axis=2),
        add("Softmax", groups, axis=2),
        add("ReduceMax", add("Sub", x, 9.0), axes=[1]),
        add("ReduceMean", tokens, axes=[2]),
        add("Transpose", add("Div", 1.0, add("Exp", x)), perm=[0, 2, 3, 1]),
        add("Resize", x, np.zeros(0, np.float32), scales, mode="linear"),
        add("HardSwish", add("Concat", writer.add_slice(x, 3, 22, 1), add("Relu", x), axis=1)),
    ]
    path = writer.save_model(tmp_path / "model.onnx", outputs)
    assert_device_matches_runtime(path, writer.generate_input(), target)


def test_large_strided_first_layer_matches_onnx_runtime(device, tmp_path):
    writer = GraphWriter((3, 10, 14))
    output = writer.add_conv(INPUT_NAME, 16, 6, stride=2, pads=[2] * 4)
    path = writer.save_model(tmp_path / "model.onnx", [output])
    assert_device_matches_runtime(path, writer.generate_input(), device)


def test_box_arithmetic_stays_in_fp32_at_fp16_precision(device, tmp_path):
    writer = GraphWriter((3, 4, 4))
    offsets = writer.add_node("Sigmoid", writer.add_conv(INPUT_NAME, 4))
    boxes = writer.add_node("Add", offsets, 3000 + writer.sample_floats(4, 4))
    path = writer.save_model(tmp_path / "model.onnx", [boxes])
    assert_device_matches_runtime(path, writer.generate_input(), simulate_gpu(device), "fp16", 2e-6)
