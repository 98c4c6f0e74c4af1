"""The detection losses against values recorded from Darknet."""

import numpy as np
import pytest
from support.networks import build_test_graph

from darkcl.frontends.darknet.cfg import parse_cfg
from darkcl.frontends.darknet.importer import build_graph
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.tensor import Storage, TensorView
from darkcl.kernels.train.losses import make_head_loss
from darkcl.kernels.train.state import STEP_PARAMETERS_DTYPE, STEP_STATUS_DTYPE, StepBuffers
from darkcl.runtime.program import Program, Workspace
from darkcl.selftest.gradients import write_tensor
from darkcl.train_step.losses import pack_targets


def compute_head_gradient(device, graph, x, targets, seen_image_count=0):
    """Return the gradient of a head's input `x`, and its loss."""
    workspace, lanes = Workspace(device), device.capabilities.vector_size
    image_count, channels, height, width = x.shape
    source, target = (
        TensorView.create_dense(
            image_count, height, width, channels, vector_size=lanes, persistent=True
        )
        for _ in range(2)
    )
    write_tensor(workspace, source, x)
    rows = np.zeros((image_count, 1 + 5 * 50), np.float32)
    pack_targets(graph, [targets[targets[:, 0] == image, 1:] for image in range(image_count)], rows)
    step_parameters, status = np.zeros(1, STEP_PARAMETERS_DTYPE), np.zeros(1, STEP_STATUS_DTYPE)
    step_parameters["index"], status["loss_scale"] = -(-seen_image_count // image_count), 1
    step_buffers = StepBuffers(Storage.from_array(step_parameters), Storage.from_array(status))
    loss = make_head_loss(graph.heads[0], source, graph.input_shape, 50)
    destination, target_storage = Destination(target), Storage.from_array(rows)
    launches = loss.build_loss_launches(
        device.capabilities, destination, target_storage, step_buffers, 1.0
    )
    Program(workspace, launches).enqueue_kernels()
    return workspace.read_tensor(target), workspace.read_storage(step_buffers.loss).view(
        np.float32
    )[0]


def test_yolo_gradient_and_loss_match_darknet(device, shared):
    golden = np.load(shared / "golden/yolo_deltas.npz")
    assert len(golden["names"]) == 23
    for name in golden["names"]:
        cfg, x, targets, seen_image_count, expected_gradient, expected_loss = (
            golden[f"{name}/{key}"] for key in ("cfg", "input", "truth", "seen", "delta", "cost")
        )
        graph = build_graph(parse_cfg(str(cfg)))
        gradient, loss = compute_head_gradient(device, graph, x, targets, int(seen_image_count))
        np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=1e-4, err_msg=name)
        np.testing.assert_allclose(loss, expected_loss, rtol=1e-4, err_msg=name)


YOLO = "classes=3 num=4 anchors=1,2,3,2,4,3,2,1 mask=1,2,3 ignore_thresh=0.3"
REGION = "num=2 anchors=1,2,3,2 softmax=1 thresh=0.3 object_scale=5"
GRID = "classes=3 coords=4 side=3 num=2 coord_scale=5 noobject_scale=0.5"
# The head, its input's width, height and channels, and the two values that AlexeyAB's Darknet
# gave for `make_head_inputs`: the loss, and `compute_fingerprint` of the gradient.
RECORDED = {
    "yolo": (
        f"[yolo] {YOLO} iou_loss=ciou iou_thresh=0.2 truth_thresh=0.5",
        5,
        4,
        24,
        59.3784,
        12.6010,
    ),
    "gaussian": (
        f"[Gaussian_yolo] {YOLO} scale_x_y=1.1 uc_normalizer=0.5",
        5,
        4,
        36,
        906.1493,
        11.1062,
    ),
    "gaussian corner": (
        f"[Gaussian_yolo] {YOLO} yolo_point=right_bottom iou_loss=giou iou_thresh=0.2 "
        "objectness_smooth=1",
        5,
        4,
        36,
        13118.8652,
        4.4516,
    ),
    "region tree": (f"[region] classes=8 {REGION} tree=tree rescore=1", 5, 4, 26, 40.6716, -3.5339),
    "region classfix": (
        f"[region] classes=3 {REGION} classfix=2 focal_loss=1",
        5,
        4,
        16,
        22.8271,
        1.3969,
    ),
    "detection": (f"[detection] {GRID} sqrt=1 rescore=1", 3, 3, 13, 1002.5822, -36.1533),
    "detection softmax": (f"[detection] {GRID} softmax=1 forced=1", 1, 1, 117, 822.4073, -16.5704),
}


def make_head_inputs(graph):
    """Return a head's input, and target rows of image index, class id and box."""
    random = np.random.RandomState(0)  # its sequence is stable across NumPy versions
    x = random.uniform(-1, 1, (2, *graph.input_shape))
    labels, centers = random.randint(graph.class_count, size=20), random.uniform(0.1, 0.9, (20, 2))
    targets = np.c_[np.arange(20) % 2, labels, centers, random.uniform(0.1, 0.7, (20, 2))]
    return np.float32(x), np.float32(targets)


def compute_fingerprint(gradient):
    return gradient.ravel() @ np.cos(np.arange(gradient.size))


@pytest.mark.parametrize("name", RECORDED)
def test_head_gradient_and_loss_match_darknet(device, tmp_path, name):
    *network, expected_loss, expected_fingerprint = RECORDED[name]
    graph = build_test_graph(*network, directory=tmp_path)
    gradient, loss = compute_head_gradient(device, graph, *make_head_inputs(graph))
    assert (loss, compute_fingerprint(gradient)) == pytest.approx(
        (expected_loss, expected_fingerprint), rel=1e-4, abs=1e-3
    )
