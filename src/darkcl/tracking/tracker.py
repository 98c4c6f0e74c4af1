"""The per-frame tracking loop: predict, associate, update, and start and end tracks."""

import logging
import math
from collections import deque
from statistics import median_low

import numpy as np

from darkcl.tracking.affinity import compute_travel, is_inside_frame
from darkcl.tracking.aliasing import TripleMatcher
from darkcl.tracking.association import UNMATCHED, Association, link_single_hit_tracks
from darkcl.tracking.config import TrackerConfig
from darkcl.tracking.measurements import Measurements
from darkcl.tracking.supervision_input import SupervisionConverter, SupervisionDetections
from darkcl.tracking.table import Float64Array, Indices, Mask
from darkcl.tracking.tracks import FrameInfo, OnlineTracks, OnlineUpdate, TrackState, TrackTable
from darkcl.vision.detections import DEFAULT_THRESHOLD, Detections
from darkcl.vision.image import Pixels

log = logging.getLogger("darkcl")

_MIN_SCORE_RANGE = 1e-6  # above the threshold, which may be 1


class Tracker:
    """Gives each object one id and one class, frame by frame.

    Args:
        threshold: The score that a box must reach to be returned, or to add evidence for a track.
        config: The other thresholds. The default suits road traffic at any frame rate.

    Attributes:
        floor: The low score threshold. A box from `floor` up to `threshold` may be part of a track,
            so run the detector with this threshold.
    """

    def __init__(
        self, threshold: float = DEFAULT_THRESHOLD, *, config: TrackerConfig | None = None
    ) -> None:
        self.config = config or TrackerConfig()
        self.threshold = threshold
        self.floor = threshold * self.config.low_score_ratio
        self._tracks = TrackTable.from_boxes(np.empty((0, 4)), 0.0, first_id=1, class_count=1)
        self._next_id = 1
        self._no_tracks = self._take_snapshot(FrameInfo(0.0, 0.0, 0.0, None, may_alias=False))
        self._previous_snapshot = self._no_tracks
        self._triple_matcher = TripleMatcher()
        self._previous_time: float | None = None
        self._recent_steps: deque[float] = deque(maxlen=self.config.interval_window)
        self._frame_interval = 0.0
        self._appearance_time = -math.inf
        self._has_warned = False
        self._converter = SupervisionConverter()

    def update(
        self,
        detections: Detections | SupervisionDetections,
        time: float,
        size: tuple[int, int] | None = None,
        *,
        pixels: Pixels | None = None,
    ) -> Detections:
        """Track one frame.

        Args:
            detections: The frame's boxes, with scores down to `floor`. They may be
                `supervision.Detections`, whose `tracker_id` is not used.
            time: The frame's time in seconds.
            size: The frame's width and height in pixels. With it, a track ends when it leaves.
            pixels: The frame's image. With it, color decides where the motion is ambiguous.

        Returns:
            One row per object that reaches `threshold`, with its `track_id` and its track's class.
            After the first frame, a new object is left out until it has enough evidence.
        """
        return self.track_frame(detections, time, size, pixels=pixels).detections

    def track_frame(
        self,
        detections: Detections | SupervisionDetections,
        time: float,
        size: tuple[int, int] | None = None,
        *,
        pixels: Pixels | None = None,
        frame_index: int = 0,
        skipped_count: int = 0,
    ) -> OnlineUpdate:
        """Do the same as `update`, and also return the active, started and ended tracks."""
        if not isinstance(detections, Detections):
            detections = self._converter.convert_detections(detections)
        tracks, config = self._tracks, self.config
        frame = self._advance_clock(time, size, frame_index, skipped_count)
        tracks.predict_boxes(time)
        ended = self._remove_expired_tracks(frame)

        detections = self._limit_detections(detections)
        boxes = Measurements(detections, pixels, self.threshold, config)
        if frame.may_alias:
            high_score_boxes = boxes.boxes[boxes.is_high_score]
            link_single_hit_tracks(tracks, high_score_boxes, frame, self._triple_matcher, config)
            tracks.update_states(config.get_min_hits(frame.interval), config.min_evidence)
        association = Association(tracks, boxes, frame, config)
        association.match_by_iou()
        association.match_by_distance()
        track_indices = association.track_indices
        self._update_matched_tracks(boxes.boxes, track_indices, frame)
        # Matching over three frames must not have to consider low-score boxes.
        may_start = boxes.is_high_score if frame.may_alias else boxes.is_primary
        new_indices = (may_start & (track_indices == UNMATCHED)).nonzero()[0]
        if len(new_indices):
            track_indices[new_indices] = self._start_tracks(boxes.boxes[new_indices], frame)

        box_indices = (track_indices != UNMATCHED).nonzero()[0]
        hit_indices = track_indices[box_indices]
        tracks.add_scores(
            hit_indices, boxes.scores[box_indices], frame.interval / config.mean_score_seconds
        )
        vote_weights = boxes.compute_vote_weights(config) * (1 + skipped_count)
        tracks.add_class_votes(track_indices[boxes.primary_indices], boxes.class_id, vote_weights)
        if pixels is not None and abs(time - self._appearance_time) >= config.appearance_seconds:
            self._appearance_time = time
            tracks.add_appearance(hit_indices, boxes.describe_appearance(box_indices))
        self._add_evidence(association, boxes, box_indices, frame)

        active = self._previous_snapshot = self._take_snapshot(frame)
        started = self._no_tracks
        if len(new_indices):
            started = active.select_rows(track_indices[new_indices])
        is_reported = tracks.evidence[hit_indices] >= config.min_returned_evidence
        box_indices = box_indices[is_reported & boxes.is_high_score[box_indices]]
        tracked = _label_detections(detections, box_indices, track_indices, active)
        return OnlineUpdate(frame, active, started, ended, tracked)

    def end_tracks(self, ids: Indices) -> None:
        """End those of the tracks `ids` that are active, at the next frame."""
        if len(ids):
            self._tracks.mark_deleted(np.isin(self._tracks.id, ids).nonzero()[0])

    def end_all_tracks(self) -> None:
        """End every track at the next frame, which follows a gap in the source."""
        self._tracks.mark_deleted(slice(None))
        self._previous_time = None

    def _advance_clock(
        self, time: float, size: tuple[int, int] | None, index: int, skipped_count: int
    ) -> FrameInfo:
        step = 0.0 if self._previous_time is None else max(time - self._previous_time, 0.0)
        self._previous_time = time
        if step:
            self._recent_steps.append(step)
            self._frame_interval = median_low(self._recent_steps)  # ignores dropped frames
        may_alias = self._frame_interval >= self.config.min_aliasing_seconds
        return FrameInfo(time, step, self._frame_interval, size, may_alias, index, skipped_count)

    def _limit_detections(self, detections: Detections) -> Detections:
        if not np.isfinite(detections.xyxy).all():
            detections = detections[np.flatnonzero(np.isfinite(detections.xyxy).all(axis=1))]
        max_count = self.config.max_detection_count
        if len(detections) <= max_count:
            return detections
        order = np.argsort(-detections.confidence, kind="stable")
        if detections.confidence[order[max_count]] >= self.threshold and not self._has_warned:
            log.warning("Only the %d highest-scoring boxes of a frame are tracked.", max_count)
            self._has_warned = True
        return detections[order[:max_count]]

    def _remove_expired_tracks(self, frame: FrameInfo) -> OnlineTracks:
        """Remove the deleted and the lost tracks, and return their previous snapshot."""
        tracks, config = self._tracks, self.config
        age = tracks.time_since_update
        is_expired = tracks.has_state(TrackState.DELETED)
        min_age = max(config.min_age_seconds, config.min_age_intervals * frame.interval)
        oldest_age = age.max(initial=0)
        if oldest_age > min_age:
            is_expired |= (age > min_age) & self._find_old_tracks(frame)
        max_exit_age = config.interval_tolerance * frame.step
        if frame.size and oldest_age > max_exit_age:
            # Otherwise the next vehicle that enters at this position would continue the track.
            is_expired |= (age > max_exit_age) & ~is_inside_frame(tracks.predicted_box, frame.size)
        expired_indices = is_expired.nonzero()[0]
        if not len(expired_indices):
            return self._no_tracks
        ended = self._previous_snapshot.select_rows(expired_indices)
        tracks.remove_ids(ended.id)
        return ended

    def _find_old_tracks(self, frame: FrameInfo) -> Mask:
        """Return which tracks have had no hit for longer than they are retained."""
        tracks, config, age = self._tracks, self.config, self._tracks.time_since_update
        age_per_hit = max(config.age_seconds_per_hit, config.age_intervals_per_hit * frame.interval)
        is_old: Mask = age > tracks.hit_count * age_per_hit
        limits = config.max_stationary_age_seconds, config.max_moving_age_seconds
        if age.max() > min(limits):
            travel = compute_travel(tracks.box, tracks.predicted_box)
            is_old |= age > np.where(travel < config.max_stationary_travel, *limits)
        return is_old

    def _add_evidence(
        self, association: Association, boxes: Measurements, box_indices: Indices, frame: FrameInfo
    ) -> None:
        """Add the scores of the matched boxes at `box_indices` to their new tracks' evidence."""
        tracks, config = self._tracks, self.config
        track_indices = association.track_indices[box_indices]
        is_young = tracks.evidence[track_indices] < config.min_returned_evidence
        is_young |= tracks.has_state(TrackState.TENTATIVE)[track_indices]
        box_indices, track_indices = box_indices[is_young], track_indices[is_young]
        if not len(box_indices):
            return
        score_range = max(1 - self.threshold, _MIN_SCORE_RANGE)
        gain = (boxes.scores[box_indices] - self.threshold) / score_range
        gain += config.evidence_per_hit * boxes.is_high_score[box_indices]
        gain *= max(frame.interval / config.evidence_seconds, 1)
        if not frame.interval:  # No earlier track can be confused with one of the first frame.
            gain[boxes.is_high_score[box_indices]] = config.min_returned_evidence
        gain[association.find_covered_boxes()[box_indices]] *= config.covered_evidence_weight
        evidence = tracks.evidence[track_indices]
        min_evidence = np.where(evidence < config.min_returned_evidence, 0, evidence)
        tracks.evidence[track_indices] = np.maximum(evidence + gain, min_evidence)
        tracks.update_states(config.get_min_hits(frame.interval), config.min_evidence)

    def _update_matched_tracks(
        self, boxes: Float64Array, track_indices: Indices, frame: FrameInfo
    ) -> None:
        box_indices = (track_indices != UNMATCHED).nonzero()[0]
        if len(box_indices):
            self._tracks.add_hits(
                track_indices[box_indices],
                boxes.take(box_indices, 0),
                frame.time,
                updates_history=frame.may_alias,
            )

    def _start_tracks(self, boxes: Float64Array, frame: FrameInfo) -> Indices:
        """Start a track for each of `boxes`, and return the tracks' indices."""
        tracks = self._tracks
        new_tracks = TrackTable.from_boxes(
            boxes, frame.time, first_id=self._next_id, class_count=tracks.class_count
        )
        tracks.append_rows(new_tracks)
        self._next_id += len(boxes)
        return tracks.find_rows(new_tracks.id)

    def _take_snapshot(self, frame: FrameInfo) -> OnlineTracks:
        """Return the tracks, with a copy of each column that a later frame modifies in place."""
        tracks = self._tracks
        is_unverified = np.zeros(len(tracks), np.bool_)
        if frame.may_alias:
            is_unverified = self._find_unverified_tracks()
        return OnlineTracks(
            id=tracks.id,
            state=tracks.state.copy(),
            last_hit_time=tracks.last_hit_time.copy(),
            hit_count=tracks.hit_count.copy(),
            score=tracks.score.copy(),
            class_votes=tracks.class_votes,
            appearance=tracks.appearance,
            predicted_box=tracks.predicted_box,
            recent_boxes=tracks.recent_boxes,
            recent_times=tracks.recent_times,
            class_id=tracks.class_votes.argmax(axis=1),
            box=tracks.box.copy(),
            is_visible=tracks.last_hit_time == frame.time,
            is_unverified=is_unverified,
        )

    def _find_unverified_tracks(self) -> Mask:
        tracks = self._tracks
        is_isolated = (tracks.hit_count == 1) & (tracks.score >= self.config.min_isolated_score)
        is_contested_pair = (tracks.hit_count == 2) & tracks.is_contested
        is_deleted = tracks.has_state(TrackState.DELETED)
        is_unverified: Mask = (is_isolated | is_contested_pair) & ~is_deleted
        return is_unverified


def _label_detections(
    detections: Detections, box_indices: Indices, track_indices: Indices, tracks: OnlineTracks
) -> Detections:
    """Return the detections at `box_indices` with the ids and the classes of their tracks."""
    selected_tracks = track_indices[box_indices]
    return Detections(
        xyxy=detections.xyxy[box_indices],
        confidence=detections.confidence[box_indices],
        class_id=tracks.class_id[selected_tracks],
        names=detections.names,
        track_id=tracks.id[selected_tracks],
    )
