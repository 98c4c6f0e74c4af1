"""One frame's boxes, as the tracker matches them."""

import numpy as np

from darkcl.tracking.appearance import describe_boxes
from darkcl.tracking.config import TrackerConfig
from darkcl.tracking.overlaps import compute_edges, measure_overlaps
from darkcl.tracking.table import Float64Array, Indices, Mask
from darkcl.vision.boxes import convert_xyxy_to_cxcywh
from darkcl.vision.detections import Detections
from darkcl.vision.image import Pixels


class Measurements:
    """Every array has one row per box.

    Attributes:
        primary_indices: The best-scoring box of the same object, which may have several classes.
        is_primary: Whether the box is that one. Only those are matched to tracks.
        is_high_score: Whether it is primary, and reaches the threshold.
    """

    def __init__(
        self, detections: Detections, pixels: Pixels | None, threshold: float, config: TrackerConfig
    ) -> None:
        self.pixels, self.class_id = pixels, detections.class_id
        xyxy = np.asarray(detections.xyxy, np.float64, order="F").reshape(-1, 4)
        self.boxes: Float64Array = convert_xyxy_to_cxcywh(xyxy)
        np.maximum(self.boxes[:, 2:], config.min_box_side_pixels, out=self.boxes[:, 2:])
        self.edges = compute_edges(self.boxes)
        self.scores: Float64Array = detections.confidence.astype(np.float64)
        self.primary_indices = self._find_primary_boxes(config.min_cross_class_iou)
        self.is_primary: Mask = self.primary_indices == np.arange(len(xyxy))
        self.is_high_score: Mask = self.is_primary & (detections.confidence >= threshold)

    def __len__(self) -> int:
        return len(self.scores)

    def describe_appearance(self, indices: Indices) -> Float64Array:
        return describe_boxes(self.pixels, self.boxes[indices])

    def compute_vote_weights(self, config: TrackerConfig) -> Float64Array:
        """Return the weight of each box's class. The best views are large, with a high score."""
        weights: Float64Array = (
            self.scores**config.vote_score_exponent * self.edges[4] ** config.vote_area_exponent
        )
        return weights

    def _find_primary_boxes(self, min_iou: float) -> Indices:
        primary_indices, class_id = np.arange(len(self)), self.class_id
        if len(self) < 2 or (class_id == class_id[0]).all():
            return primary_indices
        first, second, iou, _ = measure_overlaps(self.edges, self.edges)
        indices = ((iou > min_iou) & (class_id[first] != class_id[second])).nonzero()[0]
        if not len(indices):
            return primary_indices
        indices = indices[(-self.scores[first[indices]]).argsort(kind="stable")]
        duplicates: set[int] = set()
        primaries: set[int] = set()
        for primary, other in zip(first[indices].tolist(), second[indices].tolist(), strict=True):
            if primary not in duplicates and other not in duplicates and other not in primaries:
                primary_indices[other] = primary
                primaries.add(primary)
                duplicates.add(other)
        return primary_indices
