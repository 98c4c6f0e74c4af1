import json

import numpy as np
import pytest

import darkcl
from darkcl.evaluation.anchors import fit_anchors
from darkcl.evaluation.detection_metrics import DetectionAccumulator
from darkcl.evaluation.options import ScoringOptions


def append_box_columns(rows):
    """Complete rows that end with cx to 10x10 boxes."""
    return np.array([(*row, 0, 10, 10) for row in rows], float).reshape(len(rows), -1)


def score_image(detections, ground_truth, difficult=None, points=0):
    """A detection is (confidence, class id, cx), and a ground-truth box is (class id, cx)."""
    rows = append_box_columns(detections) if detections else np.empty((0, 6))
    accumulator = DetectionAccumulator(["a", "b"], ScoringOptions(points=points))
    accumulator.add_image(
        boxes=rows[:, 2:],
        class_ids=rows[:, 1].astype(int),
        confidences=rows[:, 0],
        counting_keys=-rows[:, 0],
        ground_truth=append_box_columns(ground_truth),
        difficult=difficult and append_box_columns(difficult),
    )
    return accumulator.compute_scores()


def test_average_precision_matches_a_worked_example():
    detections = [(0.9, 0, 0), (0.8, 0, 50), (0.7, 0, 100), (0.1, 0, 0)]
    ground_truth = [(0, 0), (0, 100), (0, 200), (0, 300)]
    scores = score_image(detections, ground_truth)
    assert scores.classes[0].ap50 == pytest.approx((1 + 2 / 3) / 4)
    assert scores.map50 == scores.classes[0].ap50 / 2  # the class without boxes counts as 0
    assert scores.map50_95 == pytest.approx((26 + 25 * 2 / 3) / 101)
    assert (scores.true_positives, scores.false_positives, scores.false_negatives) == (2, 1, 2)
    assert scores.average_iou == pytest.approx(2 / 3)
    assert score_image(detections, ground_truth, points=11).classes[0].ap50 == pytest.approx(5 / 11)


def test_only_coco_matches_the_second_best_box():
    scores = score_image([(0.9, 0, 0), (0.8, 0, 0.5)], [(0, 0), (0, 2)])
    assert scores.classes[0].ap50 == 0.5
    # The second has an IoU of 0.739 with the unmatched box, which passes five of ten thresholds.
    assert scores.map50_95 == pytest.approx((5 + 5 * 51 / 101) / 10)


def test_detection_of_a_difficult_box_is_ignored():
    scores = score_image([(0.9, 0, 50), (0.8, 0, 0)], [(0, 0)], difficult=[(0, 50)])
    assert (scores.classes[0].ap50, scores.false_positives, scores.detections) == (1, 0, 1)


def test_confusion_matrix_matches_boxes_of_any_class():
    scores = score_image([(0.9, 1, 0), (0.8, 0, 50), (0.7, 1, 100)], [(0, 0), (1, 100), (1, 200)])
    assert scores.confusion.tolist() == [[0, 1, 0], [0, 1, 1], [1, 0, 0]]


def test_no_detections_score_zero():
    scores = score_image([], [(0, 0)])
    assert (scores.map50, scores.map50_95, scores.f1, scores.false_negatives) == (0, 0, 0, 1)


@pytest.mark.parametrize(
    ("name", "value"), [("threshold", 1.5), ("iou", 0), ("points", 1), ("points", -1), ("top", 0)]
)
def test_invalid_option_is_reported_with_its_value(name, value):
    with pytest.raises(darkcl.UsageError, match=rf"{name} must .* got {value}"):
        darkcl.evaluate("unread.data", **{name: value})


def test_anchors_find_the_clusters():
    centroids = np.array([[8, 6], [30, 60], [200, 90]])
    box_sizes = centroids.repeat(200, 0) * np.random.default_rng(0).uniform(0.95, 1.05, (600, 2))
    anchors = fit_anchors(box_sizes, 3)
    assert anchors.sizes == pytest.approx(centroids, rel=0.01)
    assert anchors.mean_iou > 0.94
    assert fit_anchors(centroids[:1], 3).round_to_pixels() == [(8, 6)] * 3


def test_metrics_match_darknet(shared):
    golden = json.loads((shared / "golden/map.json").read_text())["results"][0]
    data, cfg = (shared / "data" / golden[key] for key in ("data", "cfg"))
    scores = darkcl.evaluate(data, cfg, precision="fp32", nms_order=True)
    expected = golden["variants"]["row_fixed"]
    assert scores.map50 == pytest.approx(expected["map"], abs=5e-4)
    assert scores.true_positives == pytest.approx(expected["tp"], abs=1)
    assert scores.false_positives == pytest.approx(expected["fp"], abs=1)
    assert scores.average_iou == pytest.approx(golden["average_iou"], abs=2e-3)


def test_crowd_ignores_unmatched_detections_at_each_threshold():
    accumulator = DetectionAccumulator(["a", "b"], ScoringOptions())
    confidences = np.array([0.9, 0.8, 0.7])
    accumulator.add_image(
        boxes=append_box_columns([(47.8,), (0,), (0,)]),  # 72% of the first is in the crowd
        class_ids=np.array([0, 0, 1]),
        confidences=confidences,
        counting_keys=-confidences,
        ground_truth=append_box_columns([(0, 0)]),
        crowds=np.array([[0, 0, 0, 100, 100]]),
    )
    first, second = accumulator.compute_scores().classes
    assert (first.ap50, first.true_positives, first.false_positives) == (1, 1, 0)
    assert first.ap50_95 == pytest.approx((5 * 1 + 5 * 0.5) / 10)
    assert second.false_positives == 1
