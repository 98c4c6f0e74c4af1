import numpy as np
import pytest

from darkcl.vision import box_pairs, nms
from darkcl.vision.nms import run_nms


def compute_diou(a, b, exponent):
    low, high = (
        np.stack([a[:2] - a[2:] / 2, b[:2] - b[2:] / 2]),
        np.stack([a[:2] + a[2:] / 2, b[:2] + b[2:] / 2]),
    )
    intersection = (high.min(axis=0) - low.max(axis=0)).clip(0).prod()
    iou = intersection / (a[2:].prod() + b[2:].prod() - intersection)
    penalty = ((a[:2] - b[:2]) ** 2).sum() / ((high.max(axis=0) - low.min(axis=0)) ** 2).sum()
    return iou - (penalty**exponent if exponent else 0)


def run_reference_nms(candidates, threshold, iou_threshold, exponent):
    expected = set()
    for class_id, scores in enumerate(candidates[:, 5:].T):
        keep_indices = []
        for index in np.argsort(-scores, kind="stable")[: (scores > threshold).sum()]:
            if all(
                compute_diou(candidates[k, :4], candidates[index, :4], exponent) <= iou_threshold
                for k in keep_indices
            ):
                keep_indices.append(index)
        expected.update((index, class_id) for index in keep_indices)
    return expected


def make_candidates(count, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    boxes = np.c_[rng.uniform(0.3, 0.7, (count, 2)), rng.uniform(0.15, 0.4, (count, 2))]
    return np.c_[boxes, np.ones(count), rng.random((count, classes))].astype(np.float32)


@pytest.mark.parametrize("count", [0, 1, 2, 20, 120])
@pytest.mark.parametrize(
    ("kind", "exponent"), [("default", None), ("greedynms", 0.6), ("diounms", 0.9)]
)
def test_each_nms_kind_matches_reference(count, kind, exponent):
    candidates = make_candidates(count)
    indices, class_id, score = run_nms(candidates, 0.3, 0.45, kind, beta=0.9)
    assert set(zip(indices, class_id, strict=True)) == run_reference_nms(
        candidates, 0.3, 0.45, exponent
    )
    assert score.tolist() == sorted(candidates[indices, 5 + class_id].tolist(), reverse=True)


def test_strips_and_chunks_give_the_same_result(monkeypatch):
    candidates = make_candidates(300, classes=7)
    expected = run_nms(candidates, 0.2)
    monkeypatch.setattr(box_pairs, "MAX_SINGLE_SWEEP_BOXES", 10)
    monkeypatch.setattr(box_pairs, "CHUNK_PAIR_COUNT", 100)
    monkeypatch.setattr(nms, "MAX_CHUNK_COMPARISONS", 100)
    np.testing.assert_array_equal(run_nms(candidates, 0.2), expected)


@pytest.mark.parametrize("count", [5, 201])
def test_suppressed_box_suppresses_no_other(count):
    candidates = np.array([[0.3 * i, 0, 1, 1, 1, 1 - i / 1000] for i in range(count)], np.float32)
    assert run_nms(candidates, 0.1)[0].tolist() == list(range(0, count, 2))


@pytest.mark.parametrize("count", [20, 150])
def test_agnostic_nms_uses_the_best_class(count):
    candidates = make_candidates(count)
    indices, class_id, _ = run_nms(candidates, 0.3, agnostic=True)
    best = np.c_[candidates[:, :5], candidates[:, 5:].max(axis=1)]
    assert set(indices) == {index for index, _ in run_reference_nms(best, 0.3, 0.45, None)}
    assert (class_id == candidates[indices, 5:].argmax(axis=1)).all()


@pytest.mark.parametrize("count", [3, 100, 500])
def test_empty_and_infinite_boxes_suppress_nothing(count):
    candidates = make_candidates(count, classes=1)
    candidates[0, 2:4], candidates[1, 2:4], candidates[:2, 5] = 0, np.inf, 1
    others = run_nms(candidates[2:], 0)[0] + 2
    assert run_nms(candidates, 0)[0].tolist() == [0, 1, *others]


def test_zero_iou_threshold_suppresses_nothing():
    assert len(run_nms(make_candidates(20), 0, 0)[0]) == 60
