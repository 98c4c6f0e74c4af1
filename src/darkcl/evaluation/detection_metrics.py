"""Average precision (AP) and related metrics, as Darknet and as COCO define them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.evaluation.options import ScoringOptions
from darkcl.vision.boxes import compute_coverage_matrix, compute_iou_matrix

Array: TypeAlias = NDArray[Any]

_COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_COCO_MAX_DETECTIONS = 100  # of one class in one image
_CURVE_POINT_COUNT = 101


@dataclass(frozen=True, kw_only=True)
class MatchCounts:
    """How the detections above the confidence threshold match the ground truth.

    Attributes:
        truths: The number of ground-truth boxes.
        true_positives: The number of detections that match one.
        false_positives: The number of other detections.
    """

    truths: int
    true_positives: int
    false_positives: int

    @property
    def false_negatives(self) -> int:
        """The number of ground-truth boxes that no detection matches."""
        return self.truths - self.true_positives

    @property
    def precision(self) -> float:
        """True positives over detections, or 0 without detections."""
        return self.true_positives / max(self.true_positives + self.false_positives, 1)

    @property
    def recall(self) -> float:
        """True positives over ground-truth boxes, or 0 without boxes."""
        return self.true_positives / max(self.truths, 1)

    @property
    def f1(self) -> float:
        """The harmonic mean of `precision` and `recall`."""
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1.0)

    def _format_counts(self) -> dict[str, Any]:
        return {
            "truths": self.truths,
            "true_positives": self.true_positives,
            "false_positives": self.false_positives,
            "false_negatives": self.false_negatives,
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
        }


@dataclass(frozen=True, kw_only=True)
class ClassScores(MatchCounts):
    """One class's metrics, beside those of `MatchCounts`.

    Attributes:
        name: The class's name in the data set.
        ap50: Darknet's AP, at the IoU threshold `DetectorScores.iou`.
        ap50_95: COCO's AP, the mean over the IoU thresholds 0.5, 0.55 ... 0.95.
        curve: (101,): the highest precision at or beyond each recall of 0, 0.01 ... 1.
    """

    name: str
    ap50: float
    ap50_95: float
    curve: Array = field(repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "ap50": self.ap50,
            "ap50_95": self.ap50_95,
            **self._format_counts(),
        }


@dataclass(frozen=True, kw_only=True)
class DetectorScores(MatchCounts):
    """What `darkcl.evaluate` returns for a detector. The `MatchCounts` are over all classes.

    Attributes:
        classes: The metrics of each class of the data set.
        images: The number of scored images.
        detections: The number of detections, including those below `threshold`.
        average_iou: The mean IoU of the detections above `threshold`; a false positive's is 0.
        threshold: The confidence threshold of the counts and of `confusion`.
        iou: The IoU threshold of every metric but `map50_95` and `ap50_95`.
        confusion: (classes + 1, classes + 1): box counts, with a row per true class and a column
            per predicted class. Background is last.
        skipped_image_count: The number of images that could not be read.
    """

    classes: tuple[ClassScores, ...]
    images: int
    detections: int
    average_iou: float
    threshold: float
    iou: float
    confusion: Array = field(repr=False, compare=False)
    skipped_image_count: int = 0

    @property
    def map50(self) -> float:
        """Darknet's mean of `ap50`, in which a class without ground truth counts as 0."""
        return float(np.mean([scores.ap50 for scores in self.classes]))

    @property
    def map50_95(self) -> float:
        """COCO's mean of `ap50_95`, which omits classes without ground truth."""
        return float(np.mean([scores.ap50_95 for scores in self.classes if scores.truths] or [0]))

    @property
    def score(self) -> float:
        """The metric that selects a run's best weights: `map50`."""
        return self.map50

    def to_json(self) -> dict[str, Any]:
        """Return the content of `darkcl eval --json`. The keys are a stored format."""
        return {
            "map50": self.map50,
            "map50_95": self.map50_95,
            "images": self.images,
            "detections": self.detections,
            "average_iou": self.average_iou,
            "threshold": self.threshold,
            "iou": self.iou,
            **self._format_counts(),
            "classes": [scores.to_json() for scores in self.classes],
            "confusion": self.confusion.tolist(),
        }


class _Matches(NamedTuple):
    """One row per detection."""

    class_ids: Array
    confidences: Array
    is_match: Array  # by Darknet's rule, in order of confidence
    counted_iou: Array  # by Darknet's rule, in counting order; 0 for a false positive
    is_in_crowd: Array  # unmatched by Darknet's rule, and ignored
    is_coco_ranked: Array  # among the first _COCO_MAX_DETECTIONS
    is_coco_match: Array  # a column per IoU threshold
    is_coco_in_crowd: Array  # unmatched at that threshold, and ignored

    def select_rows(self, rows: Array | slice) -> "_Matches":
        return _Matches(*(column[rows] for column in self))


class DetectionAccumulator:
    """Matches detections to the ground truth image by image, and then computes the metrics."""

    def __init__(self, names: Sequence[str], options: ScoringOptions) -> None:
        self._names = names
        self._options = options
        self._ground_truth_counts = np.zeros(len(names), np.int64)
        self._confusion = np.zeros((len(names) + 1, len(names) + 1), np.int64)
        self._matches_by_image: list[_Matches] = []

    def add_image(
        self,
        *,
        boxes: Array,
        class_ids: Array,
        confidences: Array,
        counting_keys: Array,
        ground_truth: Array,
        difficult: Array | None = None,
        crowds: Array | None = None,
    ) -> None:
        """Add one image's detections, which are sorted by decreasing confidence.

        Args:
            boxes: (n, 4): cx, cy, w, h.
            counting_keys: (n,): the counts match detections by increasing key, and AP by row.
            ground_truth: (m, 5): class id, cx, cy, w, h.
            difficult: Like `ground_truth`. A detection that matches only one of these is ignored.
            crowds: Like `ground_truth`. As in COCO, an unmatched detection is ignored if the
                fraction of it inside one of these reaches the IoU threshold.
        """
        iou_threshold = self._options.iou
        true_class_ids = ground_truth[:, 0].astype(np.int64)
        iou = compute_iou_matrix(boxes, ground_truth[:, 1:])
        class_iou = iou * (class_ids[:, None] == true_class_ids)
        best_iou = class_iou.max(axis=1, initial=0)

        is_scored = np.ones(len(boxes), bool)
        if difficult is not None:
            is_same_class = class_ids[:, None] == difficult[:, 0]
            difficult_iou = compute_iou_matrix(boxes, difficult[:, 1:]) * is_same_class
            is_difficult = difficult_iou.max(axis=1, initial=0) > iou_threshold
            is_scored = (best_iou > iou_threshold) | ~is_difficult

        crowd_coverage = np.zeros(len(boxes))
        if crowds is not None:
            coverage = compute_coverage_matrix(boxes, crowds[:, 1:])
            crowd_coverage = (coverage * (class_ids[:, None] == crowds[:, 0])).max(1, initial=0)

        order = np.argsort(counting_keys, kind="stable")
        is_counted_match = _match_greedily(class_iou[order], iou_threshold)[np.argsort(order)]
        is_coco_ranked = _rank_per_class(class_ids) < _COCO_MAX_DETECTIONS
        is_match = _match_greedily(class_iou, iou_threshold)
        is_coco_match = _match_as_coco(class_iou * is_coco_ranked[:, None])
        matches = _Matches(
            class_ids=class_ids,
            confidences=confidences,
            is_match=is_match,
            counted_iou=best_iou * is_counted_match,
            is_in_crowd=(crowd_coverage >= iou_threshold) & ~is_match & ~is_counted_match,
            is_coco_ranked=is_coco_ranked,
            is_coco_match=is_coco_match,
            is_coco_in_crowd=(crowd_coverage[:, None] >= _COCO_IOU_THRESHOLDS) & ~is_coco_match,
        )
        self._matches_by_image.append(matches.select_rows(is_scored))
        self._ground_truth_counts += np.bincount(true_class_ids, minlength=len(self._names))
        is_confident = is_scored & ~matches.is_in_crowd & (confidences > self._options.threshold)
        self._update_confusion(iou[is_confident], class_ids[is_confident], true_class_ids)

    def compute_scores(self) -> DetectorScores:
        matches = _Matches(*map(np.concatenate, zip(*self._matches_by_image, strict=True)))
        matches = matches.select_rows(np.lexsort((-matches.confidences, matches.class_ids)))
        offsets = np.searchsorted(matches.class_ids, np.arange(len(self._names) + 1))
        classes = tuple(
            self._score_class(class_id, matches.select_rows(slice(start, stop)))
            for class_id, (start, stop) in enumerate(pairwise(offsets))
        )
        matches = matches.select_rows(~matches.is_in_crowd)
        is_confident = matches.confidences > self._options.threshold
        return DetectorScores(
            truths=int(self._ground_truth_counts.sum()),
            true_positives=sum(scores.true_positives for scores in classes),
            false_positives=sum(scores.false_positives for scores in classes),
            classes=classes,
            images=len(self._matches_by_image),
            detections=len(matches.class_ids),
            average_iou=float(matches.counted_iou[is_confident].sum() / max(is_confident.sum(), 1)),
            threshold=self._options.threshold,
            iou=self._options.iou,
            confusion=self._confusion,
        )

    def _score_class(self, class_id: int, matches: _Matches) -> ClassScores:
        box_count = int(self._ground_truth_counts[class_id])
        ranked = matches.select_rows(matches.is_coco_ranked)
        coco_curves = [
            _sample_precision_curve(is_match[~is_in_crowd], box_count, _CURVE_POINT_COUNT)
            for is_match, is_in_crowd in zip(
                ranked.is_coco_match.T, ranked.is_coco_in_crowd.T, strict=True
            )
        ]
        matches = matches.select_rows(~matches.is_in_crowd)
        is_confident = matches.confidences > self._options.threshold
        true_positives = int((is_confident & (matches.counted_iou > 0)).sum())
        return ClassScores(
            truths=box_count,
            true_positives=true_positives,
            false_positives=int(is_confident.sum()) - true_positives,
            name=self._names[class_id],
            ap50=_compute_average_precision(matches.is_match, box_count, self._options.points),
            ap50_95=float(np.mean(coco_curves)),
            curve=_sample_precision_curve(matches.is_match, box_count, _CURVE_POINT_COUNT),
        )

    def _update_confusion(self, iou: Array, class_ids: Array, true_class_ids: Array) -> None:
        background = len(self._names)
        is_match = _match_greedily(iou, self._options.iou)
        predicted_class_ids = np.full(len(true_class_ids), background)
        if is_match.any():
            predicted_class_ids[iou[is_match].argmax(axis=1)] = class_ids[is_match]
        np.add.at(self._confusion, (true_class_ids, predicted_class_ids), 1)
        np.add.at(self._confusion[background], class_ids[~is_match], 1)


def _match_greedily(iou: Array, iou_threshold: float) -> Array:
    """Apply Darknet's rule: a row matches its best column, unless an earlier row has."""
    candidate_rows = np.flatnonzero(iou.max(axis=1, initial=0) > iou_threshold)
    is_match = np.zeros(len(iou), bool)
    if len(candidate_rows):
        _, first_indices = np.unique(iou[candidate_rows].argmax(axis=1), return_index=True)
        is_match[candidate_rows[first_indices]] = True
    return is_match


def _match_as_coco(iou: Array) -> Array:
    """Apply COCO's rule at each of its thresholds: a row matches its best unmatched column."""
    is_match = np.zeros((len(iou), len(_COCO_IOU_THRESHOLDS)), bool)
    is_unmatched = np.ones((len(_COCO_IOU_THRESHOLDS), iou.shape[1]), bool)
    for row in np.flatnonzero(iou.max(axis=1, initial=0) >= _COCO_IOU_THRESHOLDS[0]):
        available_iou = iou[row] * is_unmatched
        is_match[row] = available_iou.max(axis=1) >= _COCO_IOU_THRESHOLDS
        is_unmatched[is_match[row], available_iou.argmax(axis=1)[is_match[row]]] = False
    return is_match


def _rank_per_class(class_ids: Array) -> Array:
    """Return for each row the number of earlier rows with the same class."""
    order = np.argsort(class_ids, kind="stable")
    sorted_ids = class_ids[order]
    ranks = np.empty(len(class_ids), np.int64)
    ranks[order] = np.arange(len(class_ids)) - np.searchsorted(sorted_ids, sorted_ids)
    return ranks


def _compute_precision_envelope(is_match: Array) -> Array:
    """Return for each match the highest precision at it or after it."""
    ranks = np.flatnonzero(is_match) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]


def _sample_precision_curve(is_match: Array, box_count: int, point_count: int) -> Array:
    precisions = _compute_precision_envelope(is_match)
    recalls = np.arange(1, len(precisions) + 1) / max(box_count, 1)
    sampled_recalls = np.arange(point_count) / (point_count - 1)
    return np.append(precisions, 0.0)[np.searchsorted(recalls, sampled_recalls)]


def _compute_average_precision(is_match: Array, box_count: int, point_count: int) -> float:
    if point_count:
        return float(_sample_precision_curve(is_match, box_count, point_count).mean())
    return float(_compute_precision_envelope(is_match).sum() / max(box_count, 1))
