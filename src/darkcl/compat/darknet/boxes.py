"""Darknet's DETECTION arrays, and the functions that suppress and list their boxes."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from darkcl.vision.candidates import (
    BOX_COLUMNS,
    FIRST_SCORE_COLUMN,
    OBJECTNESS_COLUMN,
    SCORE_COLUMNS,
)
from darkcl.vision.nms import Float32Array, Indices, run_nms

__all__ = [
    "BOX",
    "DETECTION",
    "DETNUMPAIR",
    "do_nms_obj",
    "do_nms_sort",
    "free_batch_detections",
    "free_detections",
    "remove_negatives",
    "remove_negatives_faster",
]

# The class name, the score, and (center x, center y, width, height).
DetectionTuple: TypeAlias = tuple[Any, Any, tuple[float, ...]]

# Selects the candidates of a one-class model whose class score is the objectness.
_OBJECTNESS_AS_SCORE_COLUMNS = [*range(FIRST_SCORE_COLUMN), OBJECTNESS_COLUMN]


class BOX(ctypes.Structure):
    """A box's center `x`, `y` and size `w`, `h`."""

    _fields_ = tuple((name, ctypes.c_float) for name in "xywh")


class DETECTION:
    """A writable view of one candidate, so that NMS sees the changes that a script makes."""

    def __init__(self, candidate: Float32Array) -> None:
        self._candidate = candidate.data
        self.bbox = BOX.from_buffer(self._candidate)
        self.prob = self._candidate[SCORE_COLUMNS]
        self.classes = len(self.prob)

    @property
    def objectness(self) -> float:
        return self._candidate[OBJECTNESS_COLUMN]

    @objectness.setter
    def objectness(self, value: Any) -> None:
        self._candidate[OBJECTNESS_COLUMN] = value

    @property
    def best_class_idx(self) -> int:
        """The class with the highest score, or -1 if all scores are 0."""
        class_id = int(np.argmax(self.prob))
        return class_id if self.prob[class_id] > 0 else -1


class DetectionArray:
    """Replaces darknet.py's pointer to DETECTION. See `vision.candidates` for the columns."""

    def __init__(self, candidates: Float32Array) -> None:
        self.candidates = np.ascontiguousarray(candidates)
        self._views: dict[int, DETECTION] = {}

    def __len__(self) -> int:
        return len(self.candidates)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if index not in self._views:
            self._views[index] = DETECTION(self.candidates[index])
        return self._views[index]


class DETNUMPAIR(NamedTuple):
    """The detections of one image of a batch, and their count."""

    num: int
    dets: DetectionArray


def do_nms_sort(detections: DetectionArray, num: int, classes: int, thresh: float) -> None:
    """Run NMS for each class in place, by zeroing the suppressed scores.

    It covers the first `num` boxes and `classes` classes. `thresh` is the IoU threshold.
    """
    candidates = detections.candidates[:num, : FIRST_SCORE_COLUMN + classes]
    keep_indices, class_ids, keep_scores = run_nms(candidates, 0, thresh)
    scores = candidates[:, SCORE_COLUMNS]
    scores[...] = 0
    scores[keep_indices, class_ids] = keep_scores


def do_nms_obj(detections: DetectionArray, num: int, classes: int, thresh: float) -> None:
    """Run class-agnostic NMS by objectness in place, by zeroing all scores of suppressed boxes.

    It covers the first `num` boxes. `thresh` is the IoU threshold, and `classes` is ignored.
    """
    candidates = detections.candidates[:num]
    keep_indices, _, _ = run_nms(candidates[:, _OBJECTNESS_AS_SCORE_COLUMNS], 0, thresh)
    is_suppressed = np.ones(len(candidates), bool)
    is_suppressed[keep_indices] = False
    candidates[is_suppressed, OBJECTNESS_COLUMN:] = 0


def remove_negatives(
    detections: DetectionArray, class_names: Sequence[Any], num: int
) -> list[DetectionTuple]:
    """Return (name, score, box) for every positive class score of the first `num` boxes."""
    scores = detections.candidates[:num, SCORE_COLUMNS]
    indices, class_ids = np.nonzero(scores[:, : len(class_names)] > 0)
    return _list_detections(detections.candidates, indices, class_ids, class_names)


def remove_negatives_faster(
    detections: DetectionArray, class_names: Sequence[Any], num: int
) -> list[DetectionTuple]:
    """Return (name, score, box) for the highest positive score of each of the first `num` boxes."""
    scores = detections.candidates[:num, SCORE_COLUMNS]
    indices = np.flatnonzero(scores.max(axis=1) > 0)
    class_ids = scores[indices].argmax(axis=1)
    return _list_detections(detections.candidates, indices, class_ids, class_names)


def free_detections(detections: DetectionArray, num: int) -> None:
    """Do nothing: the array is garbage-collected."""


def free_batch_detections(batch: Sequence[DETNUMPAIR], size: int) -> None:
    """Do nothing: the arrays are garbage-collected."""


def _list_detections(
    candidates: Float32Array, indices: Indices, class_ids: Indices, class_names: Sequence[Any]
) -> list[DetectionTuple]:
    names = [class_names[class_id] for class_id in class_ids.tolist()]
    scores = candidates[indices, FIRST_SCORE_COLUMN + class_ids].tolist()
    boxes = map(tuple, candidates[indices, BOX_COLUMNS].tolist())
    return list(zip(names, scores, boxes, strict=True))
