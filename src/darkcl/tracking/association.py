"""The stages that match one frame's boxes to tracks, from the most reliable to the least.

The first is ByteTrack's cascade, by IoU. The second matches by distance what has moved too far to
overlap. `link_single_hit_tracks` runs before them at low frame rates.
"""

import numpy as np

from darkcl.tracking.affinity import (
    MAX_GATE_RATIO,
    compute_distance_affinity,
    compute_distances,
    compute_travel,
    find_contested_pairs,
    is_inside_frame,
    select_pairs,
    solve_assignment,
)
from darkcl.tracking.aliasing import MIN_HEADWAY_SECONDS, TripleMatcher, find_unique_pairs
from darkcl.tracking.appearance import compute_appearance_distances
from darkcl.tracking.config import TrackerConfig
from darkcl.tracking.measurements import Measurements
from darkcl.tracking.overlaps import compute_edges, measure_overlaps
from darkcl.tracking.table import Float64Array, Indices, Mask, widen_columns
from darkcl.tracking.tracks import FrameInfo, TrackState, TrackTable
from darkcl.vision.boxes import compute_iou_matrix

UNMATCHED = -1

_PRIORITY_WEIGHT = 1000.0  # makes one assignment do the work of a cascade


class Association:
    """One frame's matching. Each stage skips the boxes and tracks that are matched already.

    Attributes:
        track_indices: Each box's track, or `UNMATCHED`.
    """

    def __init__(
        self, tracks: TrackTable, boxes: Measurements, frame: FrameInfo, config: TrackerConfig
    ) -> None:
        self._tracks, self._boxes, self._frame, self._config = tracks, boxes, frame, config
        self.track_indices: Indices = np.full(len(boxes), UNMATCHED, np.intp)
        self._overlaps = measure_overlaps(compute_edges(tracks.predicted_box), boxes.edges)
        self._is_confirmed = tracks.has_state(TrackState.CONFIRMED)
        self._is_established = self._is_confirmed & (
            tracks.evidence >= config.min_returned_evidence
        )
        self._is_available = ~tracks.has_state(TrackState.DELETED)
        self._skip_seconds = frame.step + config.interval_tolerance * frame.interval
        max_age = max(self._skip_seconds, config.max_lost_gating_seconds)
        self._is_lost = tracks.time_since_update > max_age
        # The follower can be where a vehicle was one frame ago, so the IoU alone is no evidence.
        self._exceeds_headway = frame.may_alias and frame.step >= MIN_HEADWAY_SECONDS
        if self._exceeds_headway:
            self._is_available &= (tracks.hit_count > 1) | (tracks.time_since_update <= frame.step)

    def match_by_iou(self) -> None:
        """Give the high-score boxes to established tracks, then to others, then the low ones."""
        tracks, boxes, config = self._tracks, self._boxes, self._config
        rows, columns, iou, _ = self._overlaps
        is_strong = boxes.is_high_score[columns] & self._has_similar_score(rows, columns)
        min_iou = np.where(is_strong, config.min_high_score_iou, config.min_low_score_iou)
        is_candidate = (iou > min_iou) & self._is_available[rows] & boxes.is_primary[columns]
        if self._exceeds_headway:
            is_candidate &= ~self._find_ambiguous_pairs(boxes.is_high_score)[rows, columns]
        indices = is_candidate.nonzero()[0]
        rows, columns, iou = rows[indices], columns[indices], iou[indices]
        is_contested = find_contested_pairs(rows, columns)
        is_certain = (iou > config.min_certain_iou) & ~is_contested
        is_certain &= ~self._is_lost[rows]
        self._assign_boxes(rows[is_certain], columns[is_certain])
        if is_certain.all():
            return

        uncertain = (~is_certain).nonzero()[0]
        rows, columns, iou = rows[uncertain], columns[uncertain], iou[uncertain]
        min_iou = min_iou[indices[uncertain]]
        affinity, has_contest = iou - min_iou, is_contested.any()
        # Without a contest, only the sign of an affinity matters, which most factors keep.
        if has_contest or self._is_lost[rows].any():
            affinity *= self._compute_similarities(rows, columns)
        affinity *= ~self._find_reversals(rows, columns, iou <= config.min_certain_iou)
        indices = (affinity > 0).nonzero()[0]
        rows, columns, affinity = rows[indices], columns[indices], affinity[indices]
        if has_contest and len(rows):
            affinity *= config.min_class_affinity + self._compute_vote_fractions(rows, columns)
            # Of two tracks with the same IoU, the more recently updated one gets the box.
            affinity /= 1 + tracks.time_since_update[rows]
            priority = boxes.is_high_score[columns] * (1 + self._is_established[rows])
            is_selected = select_pairs(rows, columns, affinity * _PRIORITY_WEIGHT**priority)
            rows, columns = rows[is_selected], columns[is_selected]
        self._assign_boxes(rows, columns)

    def match_by_distance(self) -> None:
        """Match the tracks that were occluded, or that move by more than a box per frame."""
        is_unmatched = self._boxes.is_high_score & (self.track_indices == UNMATCHED)
        track_indices = self._is_available.nonzero()[0]
        if not len(track_indices) or not is_unmatched.any():
            return
        box_indices, radii = is_unmatched.nonzero()[0], self._compute_gating_radii(track_indices)
        predicted, boxes = self._tracks.predicted_box[track_indices], self._boxes.boxes[box_indices]
        if not (compute_distances(predicted, boxes) < MAX_GATE_RATIO * radii[:, None]).any():
            return
        headings = self._compute_headings(track_indices)
        affinity = compute_distance_affinity(predicted, boxes, radii, headings)
        is_unmatched &= ~self.find_covered_boxes()
        affinity *= is_unmatched[box_indices]
        affinity *= self._has_similar_score(track_indices[:, None], box_indices)
        if self._frame.may_alias:
            affinity *= ~self._find_ambiguous_pairs(is_unmatched)[
                np.ix_(track_indices, box_indices)
            ]
        rows, columns = (affinity > 0).nonzero()
        if len(rows):
            pairs = track_indices[rows], box_indices[columns]
            affinity[rows, columns] -= 1 - self._compute_similarities(*pairs)
            affinity[rows, columns] *= ~self._find_reversals(*pairs)
            rows, columns = solve_assignment(affinity)
            self._assign_boxes(track_indices[rows], box_indices[columns])

    def find_covered_boxes(self) -> Mask:
        """Return which boxes lie in an established track of their class that has another box.

        Such a box is more often a part of that object than another object.
        """
        rows, columns, _, coverage = self._overlaps
        is_host = self._is_established & ~self._is_available
        is_covering = is_host[rows] & (coverage > self._config.min_covered_fraction)
        is_covering &= self.track_indices[columns] != rows
        rows, columns = rows[is_covering], columns[is_covering]
        is_same_class = (
            self._tracks.class_votes[rows].argmax(axis=1) == self._boxes.class_id[columns]
        )
        is_covered = np.zeros(len(self._boxes), np.bool_)
        is_covered[columns[is_same_class]] = True
        return is_covered

    def _assign_boxes(self, track_indices: Indices, box_indices: Indices) -> None:
        self.track_indices[box_indices] = track_indices
        self._is_available[track_indices] = False

    def _has_similar_score(self, track_indices: Indices, box_indices: Indices) -> Mask:
        """Return whether a box is not much weaker than the recent ones of a track."""
        min_scores = self._config.min_score_ratio * self._tracks.mean_score[track_indices]
        is_similar: Mask = self._boxes.scores[box_indices] >= min_scores
        return is_similar

    def _compute_vote_fractions(self, track_indices: Indices, box_indices: Indices) -> Float64Array:
        """Return the share of each box's class in its track's votes."""
        class_id = self._boxes.class_id[box_indices]
        votes = widen_columns(self._tracks.class_votes[track_indices], int(class_id.max()) + 1)
        totals = np.maximum(votes.sum(axis=1), 1e-9)
        fractions: Float64Array = votes[np.arange(len(votes)), class_id] / totals
        return fractions

    def _find_reversals(
        self, track_indices: Indices, box_indices: Indices, mask: Mask | bool = True
    ) -> Mask:
        """Return which boxes of the pairs in `mask` are weaker than their track's, and behind it.

        A vehicle that leaves the frame or is occluded would otherwise move back on false boxes.
        """
        max_scores = self._config.max_reversal_score_ratio * self._tracks.mean_score[track_indices]
        is_reversal: Mask = mask & (self._boxes.scores[box_indices] < max_scores)
        if not is_reversal.any():
            return is_reversal
        last_boxes, boxes = self._tracks.box[track_indices], self._boxes.boxes[box_indices]
        steps = (boxes[:, :2] - last_boxes[:, :2]) / np.maximum(last_boxes[:, 2:], boxes[:, 2:])
        advances = (steps * self._compute_headings(track_indices)).sum(axis=1)
        has_turned = (steps * self._tracks.velocity[track_indices]).sum(axis=1) > 0
        is_reversal &= ~has_turned & (advances < -self._config.max_reversal)
        return is_reversal

    def _compute_similarities(
        self, track_indices: Indices, box_indices: Indices
    ) -> Float64Array | float:
        """Return 1 for an equal or unknown appearance, and down to 0 for a different one."""
        if self._boxes.pixels is None:
            return 1.0
        distances = compute_appearance_distances(
            self._tracks.appearance[track_indices], self._boxes.describe_appearance(box_indices)
        )
        similarities: Float64Array = 1 / (1 + np.square(distances / self._config.appearance_scale))
        # Lighting changes too much for color to overrule the motion of a visible track.
        is_other = self._is_lost[track_indices] & (similarities < self._config.min_lost_similarity)
        return np.where(is_other, 0, similarities)

    def _find_ambiguous_pairs(self, box_mask: Mask) -> Mask:
        """Return the pairs of a new track with several candidates, for `link_single_hit_tracks`."""
        tracks = self._tracks
        is_new = (tracks.hit_count == 1) & (tracks.time_since_update <= self._frame.step)
        is_new &= self._is_available
        is_ambiguous = np.zeros((len(tracks), len(self._boxes)), np.bool_)
        is_ambiguous[np.ix_(is_new, box_mask)] = ~find_unique_pairs(
            tracks.predicted_box[is_new], self._boxes.boxes[box_mask]
        )
        return is_ambiguous

    def _compute_gating_radii(self, track_indices: Indices) -> Float64Array:
        """Return how many box sizes each track's box may be from its prediction."""
        tracks, frame, config = self._tracks, self._frame, self._config
        age, predicted = (
            tracks.time_since_update[track_indices],
            tracks.predicted_box[track_indices],
        )
        travel = compute_travel(tracks.box[track_indices], predicted)
        growth = np.minimum(age, config.max_lost_gating_seconds)
        growth += config.gating_radius_per_travel * travel
        # A track with one hit has no velocity yet, so it may move at the maximum speed.
        growth = np.where(tracks.hit_count[track_indices] == 1, config.max_speed * age, growth)
        # Otherwise scattered false positives would join into a track.
        growth *= self._is_confirmed[track_indices] | (age <= self._skip_seconds)
        # The lookahead links longer gaps better, since it knows the motion on both sides.
        growth *= ~self._is_lost[track_indices]
        radii: Float64Array = np.minimum(
            config.min_gating_radius + growth, config.max_gating_radius
        )
        if frame.may_alias and frame.size:
            # The box far behind a track that has left the frame is its follower.
            radii[~is_inside_frame(predicted, frame.size)] = config.exit_gating_radius
        return radii

    def _compute_headings(self, track_indices: Indices) -> Float64Array:
        """Return each track's direction since its start: a unit vector after one box size."""
        box, first_box = self._tracks.box[track_indices], self._tracks.first_box[track_indices]
        displacement = (box[:, :2] - first_box[:, :2]) / box[:, 2:]
        length = np.maximum(compute_travel(box, first_box), 1)
        headings: Float64Array = displacement / length[:, None]
        return headings


def link_single_hit_tracks(
    tracks: TrackTable,
    boxes: Float64Array,
    frame: FrameInfo,
    matcher: TripleMatcher,
    config: TrackerConfig,
) -> None:
    """Join the unmatched boxes of the previous two frames, using this frame's high-score `boxes`.

    Of each joined pair of tracks, the older gets the other's box and the newer is deleted.
    """
    age, has_single_hit = tracks.time_since_update, tracks.hit_count == 1
    newer_indices = np.flatnonzero(has_single_hit & (age <= frame.step))
    max_age = frame.step + config.interval_tolerance * frame.interval
    is_older = has_single_hit & (age > frame.step) & (age <= max_age)
    if not frame.step or not len(newer_indices) or not is_older.any():
        return
    older_age = age[is_older].min()
    older_indices = np.flatnonzero(is_older & (age == older_age))
    previous_step = older_age - frame.step

    predictions = tracks.predicted_box[tracks.hit_count >= config.min_velocity_hits]
    is_reserved = (compute_iou_matrix(predictions, boxes) > config.min_reserving_iou).any(axis=0)
    gating_radius = config.min_gating_radius + config.max_speed * previous_step
    rows, columns, is_unverified = matcher.match_boxes(
        (tracks.first_box[older_indices], tracks.first_box[newer_indices], boxes[~is_reserved]),
        (previous_step, frame.step),
        min(gating_radius, config.max_gating_radius),
    )

    previous_time = tracks.last_hit_time[newer_indices[0]]
    older, newer = older_indices[rows], newer_indices[columns]
    tracks.add_hits(older, tracks.first_box[newer], previous_time, updates_history=True)
    tracks.inherit_evidence(older, newer)
    tracks.is_contested[older] = is_unverified
    tracks.mark_deleted(newer)
    tracks.predict_boxes(frame.time)
