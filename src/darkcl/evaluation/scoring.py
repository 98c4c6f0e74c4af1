"""Run an inference session over labeled images, and score its outputs."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.datasets.class_names import UNMATCHED
from darkcl.datasets.samples import Samples
from darkcl.errors import DarkclError, FormatError
from darkcl.evaluation.classification_metrics import ClassifierScores
from darkcl.evaluation.detection_metrics import DetectionAccumulator, DetectorScores
from darkcl.evaluation.options import DEFAULT_TOP_K, ScoringOptions
from darkcl.inference.session import InferenceSession
from darkcl.ir.weights import Float32Array
from darkcl.media.frame import FrameRange
from darkcl.media.multiplexer import read_frames
from darkcl.media.sources import Source, make_image_source
from darkcl.utils.concurrency import zip_with_results
from darkcl.vision.boxes import compute_iou_matrix, convert_cxcywh_to_xyxy, convert_xyxy_to_cxcywh
from darkcl.vision.candidates import (
    BOX_COLUMNS,
    FIRST_SCORE_COLUMN,
    OBJECTNESS_COLUMN,
)
from darkcl.vision.final_boxes import CLASS_ID_COLUMN, SCORE_COLUMN, select_final_boxes
from darkcl.vision.image import Pixels, ResizeMode
from darkcl.vision.nms import run_nms

Scores: TypeAlias = DetectorScores | ClassifierScores
_ProgressCallback: TypeAlias = Callable[[int, int], None]

log = logging.getLogger("darkcl")

_NO_IMAGES_MESSAGE = "none of the images to evaluate can be read"
# Darknet's settings for `detector recall`.
_MIN_PROPOSAL_SCORE = 0.001
_PROPOSAL_NMS_IOU_THRESHOLD = 0.4


class ProposalCoverage(NamedTuple):
    """`best_iou` has each ground-truth box's highest IoU with a class-agnostic proposal."""

    image_index: int
    proposal_count: int
    best_iou: Float32Array


def score_session(
    session: InferenceSession,
    samples: Samples,
    names: Sequence[str],
    options: ScoringOptions,
    *,
    model_class_ids: Sequence[int] | None = None,
    difficult: Samples | None = None,
    on_image: _ProgressCallback | None = None,
) -> Scores:
    """Score `session` on `samples`, whose classes are `names`.

    Args:
        model_class_ids: The model's class for each of `names`, or UNMATCHED. By default the last
            head's class map applies, or else the ids are equal.
        difficult: For each of `samples`, boxes that need not be detected. They replace
            `samples.difficult`.
        on_image: Called with (images done, image count).
    """
    graph = session.graph
    if model_class_ids is None:
        class_map = graph.heads[-1].class_map if graph.is_detector else ()
        model_class_ids = class_map[: len(names)] or range(len(names))
    scorer = _Scorer(session, samples, names, np.array(model_class_ids), options)
    scores: Scores
    if graph.is_detector:
        scores = scorer.score_detector(difficult or samples.difficult, on_image)
    else:
        scores = scorer.score_classifier(on_image)
    return replace(scores, skipped_image_count=len(samples) - scores.images)


class _Scorer(NamedTuple):
    session: InferenceSession
    samples: Samples
    names: Sequence[str]
    model_class_ids: NDArray[np.intp]
    options: ScoringOptions

    def score_classifier(self, on_image: _ProgressCallback | None) -> ClassifierScores:
        session, samples, tree = self.session, self.samples, self.session.graph.tree
        rows = []
        for image_index, outputs in run_on_images(
            samples.paths, lambda images: session.compute_scores(images, "crop")
        ):
            probabilities = tree.compute_absolute_probabilities(outputs) if tree else outputs
            scores = np.append(probabilities, -np.inf)[self.model_class_ids]  # UNMATCHED is -1
            class_id = int(samples.ground_truth[image_index, 0])
            earlier_tie_count = (scores[:class_id] == scores[class_id]).sum()
            rank = (scores > scores[class_id]).sum() + earlier_tie_count
            rows.append((class_id, scores.argmax(), rank))
            if on_image:
                on_image(image_index + 1, len(samples))
        true_class_ids, predicted_class_ids, ranks = np.array(rows).T
        return ClassifierScores(
            names=self.names,
            top=min(self.options.top or DEFAULT_TOP_K, len(self.names)),
            true_class_ids=true_class_ids,
            predicted_class_ids=predicted_class_ids,
            true_class_ranks=ranks,
        )

    def score_detector(
        self, difficult: Samples | None, on_image: _ProgressCallback | None
    ) -> DetectorScores:
        session, samples, options = self.session, self.samples, self.options
        head = session.graph.heads[-1]
        accumulator = DetectionAccumulator(self.names, options)
        for image_index, final_boxes, counting_keys in self._detect_boxes():
            rows, class_ids = map_class_ids(final_boxes, self.model_class_ids)
            boxes = final_boxes[rows, BOX_COLUMNS]
            if head.clips_boxes:
                boxes = convert_xyxy_to_cxcywh(convert_cxcywh_to_xyxy(boxes).clip(0, 1))
            accumulator.add_image(
                boxes=boxes,
                class_ids=class_ids,
                confidences=final_boxes[rows, SCORE_COLUMN],
                counting_keys=counting_keys[rows],
                ground_truth=samples.get_ground_truth(image_index),
                difficult=difficult.get_ground_truth(image_index) if difficult else None,
                crowds=samples.crowds.get_ground_truth(image_index) if samples.crowds else None,
            )
            if on_image:
                on_image(image_index + 1, len(samples))
        return accumulator.compute_scores()

    def _detect_boxes(self) -> Iterator[tuple[int, Float32Array, NDArray[np.number]]]:
        """Yield each image's index, its final box array, and the keys of the counting order."""
        session, paths, head = self.session, self.samples.paths, self.session.graph.heads[-1]
        min_score, iou_threshold = head.evaluation
        class_ids = self.model_class_ids[self.model_class_ids != UNMATCHED]
        nms = head.nms_settings._replace(
            iou_threshold=iou_threshold, class_ids=tuple(class_ids.tolist()), is_single_label=False
        )
        resize_mode: ResizeMode = "letterbox" if self.options.letterbox else "stretch"
        if not self.options.nms_order:
            for image_index, boxes in run_on_images(
                paths,
                lambda images: session.compute_final_boxes(images, min_score, resize_mode, nms),
            ):
                yield image_index, boxes, -boxes[:, SCORE_COLUMN]
            return
        # Darknet's order depends on every score of a candidate, so NMS runs on the host.
        for image_index, candidates in run_on_images(
            paths,
            lambda images: session.compute_candidates(images, min_score, resize_mode),
        ):
            boxes, rows = select_final_boxes(candidates, min_score, nms)
            scores = candidates[:, FIRST_SCORE_COLUMN + class_ids]
            yield image_index, boxes, _compute_darknet_order(scores, min_score)[rows]


def compute_proposal_coverage(
    session: InferenceSession, samples: Samples
) -> Iterator[ProposalCoverage]:
    """Yield how well each image's boxes cover its ground truth, regardless of class and score."""
    columns = np.r_[:FIRST_SCORE_COLUMN, OBJECTNESS_COLUMN]  # objectness is the only class score
    for image_index, candidates in run_on_images(
        samples.paths,
        lambda images: session.compute_candidates(images, _MIN_PROPOSAL_SCORE, "stretch"),
    ):
        keep_indices, _, _ = run_nms(
            candidates[:, columns], _MIN_PROPOSAL_SCORE, _PROPOSAL_NMS_IOU_THRESHOLD
        )
        ground_truth = samples.get_ground_truth(image_index)
        iou = compute_iou_matrix(ground_truth[:, 1:], candidates[keep_indices, BOX_COLUMNS])
        yield ProposalCoverage(image_index, len(keep_indices), iou.max(axis=1, initial=0))


def map_class_ids(
    final_boxes: Float32Array, model_class_ids: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the row and the index into `model_class_ids` of each match of a box's class."""
    matches = np.flatnonzero(
        final_boxes[:, CLASS_ID_COLUMN, None].astype(np.intp) == model_class_ids
    )
    return np.divmod(matches, len(model_class_ids))


def run_on_images(
    paths: Sequence[Path],
    run_session: Callable[[Iterable[Pixels]], Iterator[Float32Array]],
) -> Iterator[tuple[int, Float32Array]]:
    """Decode `paths` in threads, and yield (index, output). Log and skip unreadable images."""
    if not paths:
        raise FormatError(_NO_IMAGES_MESSAGE)
    indices = {make_image_source(path): index for index, path in enumerate(paths)}
    error_count = 0

    def skip_image(source: Source, error: DarkclError) -> None:
        nonlocal error_count
        log.warning("%s; skipped", error)
        error_count += 1
        if error_count == len(paths):
            raise FormatError(_NO_IMAGES_MESSAGE)

    frames = read_frames(indices, FrameRange(), skip_image)
    results = zip_with_results(frames, lambda inputs: run_session(frame.pixels for frame in inputs))
    return ((indices[frame.source], output) for frame, output in results)


def _compute_darknet_order(scores: Float32Array, min_score: float) -> NDArray[np.intp]:
    """Return each row's index after Darknet's NMS, which sorts the rows once per class."""
    return np.argsort(np.lexsort(-(scores * (scores > min_score)).T))
