import numpy as np
import pytest
from support.networks import build_test_graph, simulate_gpu

from darkcl.inference import box_stages
from darkcl.inference.session import InferenceSession
from darkcl.ir.weights import generate_weights
from darkcl.vision.final_boxes import NmsSettings, select_final_boxes

LAYERS = "[convolutional] filters=8 activation=linear [yolo] classes=3 num=1 mask=0 anchors=5,4"
IMAGE_SIZES = [(9, 7), (40, 10), (10, 40), (20, 20), (30, 12)]


@pytest.mark.parametrize("limit", [None, "CANDIDATE_CAPACITY_PER_IMAGE", "MAX_ENTRY_CAPACITY"])
def test_final_boxes_equal_host_nms_of_candidates(device, limit, monkeypatch):
    if limit:
        monkeypatch.setattr(box_stages, limit, 2)
    graph, rng = build_test_graph(LAYERS), np.random.default_rng(0)
    session = InferenceSession(graph, generate_weights(graph), simulate_gpu(device), "fp32")
    images = [rng.integers(0, 256, (height, width, 3), np.uint8) for width, height in IMAGE_SIZES]
    candidates = list(session.compute_candidates(images, 0.001, "letterbox", 4))
    for nms in [
        NmsSettings(0.2, "diounms", class_ids=(0, 2)),
        NmsSettings(0.2, "greedynms", in_pixels=True),
        NmsSettings(max_count=5, is_single_label=True),
    ]:
        results = session.compute_final_boxes(images, 0.001, "letterbox", nms, 4)
        for rows, size, actual in zip(candidates, IMAGE_SIZES, results, strict=True):
            expected, _ = select_final_boxes(rows, 0.001, nms, size)
            assert 0 < len(expected) < 3 * len(rows)
            np.testing.assert_array_equal(actual, expected)
