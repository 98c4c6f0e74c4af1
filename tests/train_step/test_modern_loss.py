"""The modern loss against a NumPy implementation."""

import numpy as np
import pytest
from support.gradients import assert_is_gradient
from support.networks import build_test_graph

from darkcl.errors import UsageError
from darkcl.ir.weights import generate_weights
from darkcl.selftest import reference
from darkcl.selftest.gradients import compute_device_gradient, create_step

ANCHORS = np.array([[1.0, 2.0], [3.0, 2.0]])
GRAPH = build_test_graph(
    "[conv] filters=14 activation=logistic "
    "[yolo] classes=2 num=3 anchors=1,2,9,9,3,2 mask=0,2 new_coords=1 scale_x_y=2 "
    "iou_normalizer=0.05",
    *(6, 5),
)
TARGETS = [
    np.float32([[0, 0.3, 0.45, 0.3, 0.4], [1, 0.32, 0.47, 0.8, 0.3], [1, 0.97, 0.03, 0.06, 0.2]]),
    np.zeros((0, 5), np.float32),
]


def compute_ciou(a, b, alpha=None):
    lows, highs = ([box[:2] + side * box[2:] for box in (a, b)] for side in (-0.5, 0.5))
    intersection = np.maximum(np.min(highs, 0) - np.max(lows, 0), 0).prod()
    iou = intersection / (a[2:].prod() + b[2:].prod() - intersection)
    distance = ((a[:2] - b[:2]) ** 2).sum() / ((np.max(highs, 0) - np.min(lows, 0)) ** 2).sum()
    v = 4 / np.pi**2 * (np.arctan(a[2] / a[3]) - np.arctan(b[2] / b[3])) ** 2
    alpha = v / (1 - iou + v) if alpha is None else alpha
    return iou - distance - alpha * v, alpha


def iterate_matches():
    for label, *box in TARGETS[0]:
        target_box = np.array(box) * (6, 5, 6, 5)
        x, y = target_box[:2].astype(int)
        neighbor_dx, neighbor_dy = np.where(target_box[:2] % 1 < 0.5, -1, 1)
        for anchor_index, anchor in enumerate(ANCHORS):
            for cell in ((x, y), (x + neighbor_dx, y), (x, y + neighbor_dy)):
                in_bounds = 0 <= cell[0] < 6 and 0 <= cell[1] < 5
                if in_bounds and np.abs(np.log(target_box[2:] / anchor)).max() < np.log(4):
                    yield int(label), target_box, anchor_index, cell


def test_modern_loss_and_gradient_match_numpy(device):
    weights, x = generate_weights(GRAPH), np.random.default_rng(0).random((2, 3, 5, 6), np.float32)
    constants = {}  # CIoU's weight and the objectness targets are constants

    def compute_cross_entropy(p, target):
        return -(target * np.log(p) + (1 - target) * np.log(1 - p)).sum()

    def compute_loss(weights):
        p = reference.compute_node_results(GRAPH, weights, x)[-1].reshape(2, 2, 7, 5, 6)
        objectness_targets, costs, matches_by_anchor = np.zeros((2, 2, 5, 6)), [], {}
        for match_index, (label, target_box, anchor_index, (i, j)) in enumerate(iterate_matches()):
            prediction = p[0, anchor_index, :, j, i]
            box = np.r_[
                2 * prediction[:2] - 0.5 + (i, j), 4 * prediction[2:4] ** 2 * ANCHORS[anchor_index]
            ]
            ciou, alpha = constants.setdefault(match_index, compute_ciou(box, target_box))
            class_loss = compute_cross_entropy(prediction[5:], np.eye(2)[label])
            cost = 0.05 * (1 - compute_ciou(box, target_box, alpha)[0]) + 0.03 * class_loss
            matches_by_anchor.setdefault((0, anchor_index, j, i), []).append((ciou, cost))
        assert any(len(matches) > 1 for matches in matches_by_anchor.values())
        for anchor, matches in matches_by_anchor.items():
            ciou, cost = max(matches)
            objectness_targets[anchor] = max(ciou, 0)
            costs.append(cost)
        return len(x) * np.mean(costs) + 0.004 * compute_cross_entropy(
            p[:, :, 4], objectness_targets
        )

    report, gradient = compute_device_gradient(
        create_step(device, GRAPH, loss="modern"), x, TARGETS
    )
    assert report.loss == pytest.approx(compute_loss(weights) / 2, rel=1e-4)
    assert_is_gradient(gradient, weights, compute_loss)


def test_out_of_range_class_id_raises_usage_error(device):
    with pytest.raises(UsageError, match="class 2"):
        create_step(device, GRAPH, loss="modern").accumulate_gradients(
            [TARGETS[0] + 1, TARGETS[1]], 0
        )
