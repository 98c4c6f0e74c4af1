"""The tracker's table of tracks, and what it emits for each frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from darkcl.tracking import kalman
from darkcl.tracking.appearance import APPEARANCE_LENGTH
from darkcl.tracking.table import Float64Array, IdTable, Indices, Mask, widen_columns
from darkcl.vision.detections import Detections, get_class_name

HISTORY_LENGTH = 3

_MAX_SAMPLE_WEIGHT = 0.5  # in a running mean


class TrackState(Enum):
    TENTATIVE = 0  # It has too few hits, or too little evidence.
    CONFIRMED = 1
    DELETED = 2  # It matches no box, and ends at the next frame.


class FrameInfo(NamedTuple):
    """The timing, in seconds, and the size of the frame that is being tracked."""

    time: float
    step: float  # since the previous frame; 0 for the first
    interval: float  # the median of the recent steps
    size: tuple[int, int] | None  # width and height
    may_alias: bool  # whether `interval` is so long that a vehicle can be taken for its follower
    source_index: int = 0  # the frame's index in its file or stream
    skipped_count: int = 0  # of the frames just before this one, which it also represents


@dataclass(eq=False, kw_only=True)
class _CommonColumns(IdTable):
    """The columns that the tracker both maintains and emits."""

    state: NDArray[np.int_]  # `TrackState` values
    last_hit_time: Float64Array
    predicted_box: Float64Array  # as of the frame's time; the filtered box if the track was matched

    def has_state(self, state: TrackState) -> Mask:
        matches: Mask = self.state == state.value
        return matches


@dataclass(eq=False, kw_only=True)
class _Snapshot(_CommonColumns):
    """Tracks at one frame, oldest first."""

    class_id: Indices
    box: Float64Array  # filtered, as of `last_hit_time`
    is_visible: Mask  # whether the track has a box in this frame

    @property
    def is_confirmed(self) -> Mask:
        return self.has_state(TrackState.CONFIRMED)


@dataclass(eq=False, kw_only=True)
class Tracks(_Snapshot):
    """The tracks of `lookahead.Lookahead`, which knows the next seconds."""

    is_interpolated: Mask  # whether `predicted_box` lies between the last hit and the next
    last_hit_frame: Indices  # that frame's `source_index`
    confidence: Float64Array  # from 0 to 1

    @classmethod
    def create_empty(cls, ids: Sequence[int] | Indices = ()) -> Self:
        """Return tentative tracks with `ids`, whose other columns are zero."""
        count = len(ids)
        return cls(
            id=np.array(ids, np.intp),
            state=np.full(count, TrackState.TENTATIVE.value),
            last_hit_time=np.zeros(count),
            predicted_box=np.zeros((count, 4)),
            class_id=np.zeros(count, np.intp),
            box=np.zeros((count, 4)),
            is_visible=np.zeros(count, np.bool_),
            is_interpolated=np.zeros(count, np.bool_),
            last_hit_frame=np.zeros(count, np.intp),
            confidence=np.zeros(count),
        )


class TrackUpdate(NamedTuple):
    """The final tracks of one frame, which analyzers count.

    Attributes:
        frame: The frame's time and size.
        active: Every track, including those without a box in this frame.
        started: The tracks of `active` that are new. They are its last rows.
        ended: The tracks that are no longer active, as they were at the previous frame.
        class_names: By class id. Without them, a class is named by its id.
    """

    frame: FrameInfo
    active: Tracks
    started: Tracks
    ended: Tracks
    class_names: Sequence[str]

    @property
    def first_started_index(self) -> int:
        """The row of `active` at which `started` begins."""
        return len(self.active) - len(self.started)

    def get_class_name(self, index: int) -> str:
        """Return the class name of the track in row `index` of `active`."""
        return get_class_name(self.class_names, int(self.active.class_id[index]))


@dataclass(eq=False, kw_only=True)
class _OnlineColumns(_CommonColumns):
    hit_count: Indices
    score: Float64Array  # of the last hit
    # A snapshot shares the remaining columns, so an update replaces them.
    class_votes: Float64Array  # (n, classes): the sum of the weights of the track's boxes
    appearance: Float64Array  # a running mean of `appearance.describe_boxes`
    # The last measured boxes (n, 3, 4) and their times (n, 3), oldest first and NaN where there
    # is none. They are updated only while `FrameInfo.may_alias` is true.
    recent_boxes: Float64Array
    recent_times: Float64Array


@dataclass(eq=False, kw_only=True)
class OnlineTracks(_Snapshot, _OnlineColumns):
    """The tracks of `tracker.Tracker`, which knows no later frame."""

    # At a low frame rate: a high-score box without a match, or a contested pair without a third.
    is_unverified: Mask


class OnlineUpdate(NamedTuple):
    """The provisional tracks of the newest frame. The first fields are as in `TrackUpdate`.

    Attributes:
        detections: One row per object that reaches the threshold, with its `track_id`.
    """

    frame: FrameInfo
    active: OnlineTracks
    started: OnlineTracks
    ended: OnlineTracks
    detections: Detections

    @property
    def class_names(self) -> Sequence[str]:
        return self.detections.names


@dataclass(eq=False, kw_only=True)
class TrackTable(_OnlineColumns):
    """The tracker's mutable state. A hit is a frame in which a track is matched to a box."""

    kalman_state: Float64Array
    time_since_update: Float64Array  # from the last hit to the frame, before association
    first_box: Float64Array
    mean_score: Float64Array  # a running mean
    evidence: Float64Array  # the sum of its scores' excess over the threshold
    is_contested: Mask  # whether the first two boxes had another possible pairing

    @classmethod
    def from_boxes(
        cls, boxes: Float64Array, time: float, *, first_id: int, class_count: int
    ) -> Self:
        """Return one tentative track for each of `boxes`, which were measured at `time`."""
        count = len(boxes)
        recent_boxes = np.full((count, HISTORY_LENGTH, 4), np.nan)
        recent_times = np.full((count, HISTORY_LENGTH), np.nan)
        recent_boxes[:, -1], recent_times[:, -1] = boxes, time
        return cls(
            id=np.arange(first_id, first_id + count, dtype=np.intp),
            state=np.full(count, TrackState.TENTATIVE.value),
            last_hit_time=np.full(count, time, np.float64),
            predicted_box=boxes,
            recent_boxes=recent_boxes,
            recent_times=recent_times,
            kalman_state=kalman.initialize_state(boxes),
            hit_count=np.ones(count, np.intp),
            time_since_update=np.zeros(count),
            first_box=boxes,
            score=np.zeros(count),
            mean_score=np.zeros(count),
            evidence=np.zeros(count),
            appearance=np.full((count, APPEARANCE_LENGTH), np.nan),
            class_votes=np.zeros((count, class_count)),
            is_contested=np.zeros(count, np.bool_),
        )

    @property
    def box(self) -> Float64Array:
        """The filtered boxes, as of `last_hit_time`."""
        return kalman.get_boxes(self.kalman_state)

    @property
    def velocity(self) -> Float64Array:
        """The centers' filtered velocities, in pixels per second."""
        return kalman.get_velocities(self.kalman_state)

    @property
    def class_count(self) -> int:
        return int(self.class_votes.shape[1])

    def predict_boxes(self, time: float) -> None:
        """Set `time_since_update` and `predicted_box` for the frame at `time`."""
        self.time_since_update = np.maximum(time - self.last_hit_time, 0)
        self.predicted_box = kalman.predict_boxes(self.kalman_state, self.time_since_update)

    def add_hits(
        self, indices: Indices, boxes: Float64Array, time: float, *, updates_history: bool
    ) -> None:
        """Update the tracks at `indices` with `boxes`, which were measured at `time`."""
        elapsed_seconds = np.maximum(time - self.last_hit_time[indices], 0)
        state = kalman.update_state(self.kalman_state.take(indices, 0), elapsed_seconds, boxes)
        self.kalman_state[indices] = state
        self.predicted_box[indices] = kalman.get_boxes(state)
        self.hit_count[indices] += 1
        self.last_hit_time[indices] = time
        if updates_history:
            self.recent_boxes, self.recent_times = (
                self.recent_boxes.copy(),
                self.recent_times.copy(),
            )
            for history, newest in (self.recent_boxes, boxes), (self.recent_times, time):
                history[indices, :-1] = history[indices, 1:]
                history[indices, -1] = newest

    def mark_deleted(self, indices: Indices | slice) -> None:
        self.state[indices] = TrackState.DELETED.value

    def update_states(self, min_hits: int, min_evidence: float) -> None:
        """Confirm the tentative tracks that have enough hits and evidence."""
        is_confirmed = (self.hit_count >= min_hits) & (self.evidence >= min_evidence)
        self.state[is_confirmed & self.has_state(TrackState.TENTATIVE)] = TrackState.CONFIRMED.value

    def add_scores(self, indices: Indices, scores: Float64Array, weight: float) -> None:
        """Record the `scores` of this frame's hits, with about `weight` in the running means."""
        self.score[indices] = scores
        means = self.mean_score[indices]
        weights = np.maximum(min(weight, _MAX_SAMPLE_WEIGHT), 1 / self.hit_count[indices])
        self.mean_score[indices] = means + weights * (scores - means)

    def add_class_votes(
        self, track_indices: Indices, class_id: Indices, weights: Float64Array
    ) -> None:
        """Add each box's weight to its class in its track. A negative index has no track."""
        old_votes = widen_columns(self.class_votes, int(class_id.max(initial=0)) + 1)
        has_track = track_indices >= 0
        cells = (track_indices * old_votes.shape[1] + class_id)[has_track]
        votes = np.bincount(cells, weights[has_track], old_votes.size)
        self.class_votes = old_votes + votes.reshape(old_votes.shape)

    def add_appearance(self, indices: Indices, appearance: Float64Array) -> None:
        old = self.appearance.take(indices, 0)
        means = old + _MAX_SAMPLE_WEIGHT * (appearance - old)
        self.appearance = self.appearance.copy()
        self.appearance[indices] = np.where(np.isnan(old), appearance, means)

    def inherit_evidence(self, indices: Indices, other_indices: Indices) -> None:
        """Add what is known of the tracks at `other_indices` to those at `indices`."""
        self.class_votes = self.class_votes.copy()
        for column in self.class_votes, self.evidence:
            column[indices] += column[other_indices]
