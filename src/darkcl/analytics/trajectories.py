"""Whole tracks as arrays: recording them frame by frame, and reading them in batches.

Nothing here depends on a line or a zone, so any of those can be counted from it later.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.analytics.line_crossing import MIN_LOST_SECONDS, compute_start_overlaps
from darkcl.analytics.stops import StopMemory
from darkcl.tracking.table import Float64Array, Indices, Mask
from darkcl.tracking.tracks import FrameInfo, Tracks, TrackState, TrackUpdate

Records: TypeAlias = NDArray[Any]  # a structured array

# A stored format: one track in one frame. Without `VISIBLE_FLAG`, the box is a prediction.
SAMPLE_DTYPE = np.dtype(
    [
        ("time", "<f8"),
        ("x", "<f4"),
        ("y", "<f4"),
        ("width", "<f4"),
        ("height", "<f4"),
        ("confidence", "<f4"),
        ("hit_frame", "<u4"),  # the index of the last frame in which the track was visible
        ("class_id", "<u2"),
        ("flags", "<u2"),
    ]
)
BOX_FIELDS = "x", "y", "width", "height"
VISIBLE_FLAG, CONFIRMED_FLAG = 1, 2


@dataclass(slots=True)
class TrackSummary:
    """What counting needs to know of a track besides its samples. NaN means none."""

    track_id: int
    gap_count: int  # the number of long gaps before the track
    start_overlap: float = nan  # the IoU with older tracks; NaN in the source's first frames
    occluded_id: int = 0  # the stopped, occluded track at whose position this one started
    stop_time: float = nan  # when it was first stationary
    end_time: float = nan  # of the first frame without it
    is_lost: bool = False  # as opposed to cut off, by a gap or by the source's end
    is_at_stop: bool = False  # whether its last box equals the stop box
    # The box of the stop at which the track was lost.
    stop_x: float = nan
    stop_y: float = nan
    stop_width: float = nan
    stop_height: float = nan


SUMMARY_FIELDS = tuple(TrackSummary.__dataclass_fields__)
SUMMARY_DTYPE = np.dtype([(name, np.float64) for name in SUMMARY_FIELDS])


class Trajectories:
    """Tracks in ascending order of id. The attributes without a comment have one row per sample."""

    def __init__(self, summaries: Records, samples: Records, sample_counts: Indices) -> None:
        self.summaries, self.samples, self.sample_counts = summaries, samples, sample_counts
        self.ids: Indices = summaries["track_id"].astype(np.intp)  # per track
        self.last_indices: Indices = sample_counts.cumsum() - 1  # per track
        self.first_indices: Indices = self.last_indices - sample_counts + 1  # per track
        flags = samples["flags"].copy()
        self.is_visible: Mask = (flags & VISIBLE_FLAG).astype(np.bool_)
        self.is_confirmed: Mask = (flags & CONFIRMED_FLAG).astype(np.bool_)

    @cached_property
    def hit_indices(self) -> Indices:
        """The index of the track's last visible sample so far. A first sample is visible."""
        indices = np.arange(len(self.samples))
        indices *= self.is_visible
        return np.maximum.accumulate(indices, out=indices)

    @cached_property
    def box_columns(self) -> NDArray[np.float32]:
        """The last visible box so far, with the shape (4, samples)."""
        columns = np.array([self.samples[field] for field in BOX_FIELDS])
        occluded = np.flatnonzero(~self.is_visible)
        columns[:, occluded] = columns[:, self.hit_indices[occluded]]
        return columns

    @cached_property
    def times(self) -> Float64Array:
        return np.ascontiguousarray(self.samples["time"])

    def get_boxes(self, indices: Indices) -> Float64Array:
        """Return the last visible boxes (center x, center y, width, height) at `indices`."""
        return np.moveaxis(self.box_columns.take(indices, axis=1), 0, -1).astype(np.float64)

    def get_hit_times(self, indices: Indices) -> Float64Array:
        return self.times[self.hit_indices[indices]]

    def find_tracks(self, indices: Indices) -> Indices:
        """Return the row of the track of each sample in `indices`."""
        return self.last_indices.searchsorted(indices)

    def find_samples(self, rows: Indices, times: Float64Array) -> Indices:
        """Return the last sample up to each of `times` in the track at `rows`, else its first."""
        low, high = self.first_indices[rows], self.last_indices[rows]
        while (low < high).any():  # a binary search in every track at once
            middle = (low + high + 1) // 2
            is_early = self.times[middle] <= times
            low, high = np.where(is_early, middle, low), np.where(is_early, high, middle - 1)
            high = np.maximum(low, high)
        return low


class TrajectorySource(Protocol):
    """The stored tracks of one recording. `frame` has its size and its frame interval."""

    frame: FrameInfo
    class_names: Sequence[str]

    def read_trajectories(self, ids: Sequence[int] | None = None) -> Iterator[Trajectories]:
        """Yield the tracks in `ids`, or all, in batches of bounded size."""


class TrajectoryRecorder:
    """An analyzer that emits no events, and buffers the tracks until `take_changes`.

    Attributes:
        frame: The timing and the size of the last frame.
        has_low_frame_rate: Whether any frame interval was long enough for aliasing.
    """

    def __init__(self) -> None:
        self.frame = FrameInfo(0.0, 0.0, 0.0, None, may_alias=False)
        self.has_low_frame_rate = False
        self._frames: list[tuple[float, Tracks]] = []
        self._active: dict[int, TrackSummary] = {}
        self._ended: list[TrackSummary] = []
        self._stops: StopMemory[None] = StopMemory()
        self._last_update: TrackUpdate | None = None
        self._first_time, self._gap_count = 0.0, 0

    def process_update(self, update: TrackUpdate) -> Sequence[Any]:
        self.frame, time = update.frame, update.frame.time
        self.has_low_frame_rate |= update.frame.may_alias
        if self._last_update is None:
            self._first_time = time
        if update.ended:
            if self._last_update:
                self._mark_lost(update.ended)
            for track_id in update.ended.id.tolist():
                self._ended.append(self._active.pop(track_id))
                self._ended[-1].end_time = time
        if update.started:
            self._start_tracks(update)
        self._stops.match_lost_tracks(update)
        for track_id in self._stops.stationary_ids & self._active.keys():
            if np.isnan(self._active[track_id].stop_time):
                self._active[track_id].stop_time = time
        if update.active:
            self._frames.append((time, update.active))
        self._last_update = update
        return ()

    def flush_events(self) -> Sequence[Any]:
        if update := self._last_update:
            is_lost = update.active.last_hit_time <= update.frame.time - MIN_LOST_SECONDS
            self._mark_lost(update.active.select_rows(np.flatnonzero(is_lost)))
            self._gap_count += 1
        self._last_update = None
        return ()

    @property
    def active_ids(self) -> list[int]:
        return list(self._active)

    def take_changes(self) -> tuple[list[tuple[Any, ...]], list[tuple[int, Records]]]:
        """Return the summaries that may have changed, and each track's id and new samples."""
        summaries = list(map(attrgetter(*SUMMARY_FIELDS), (*self._ended, *self._active.values())))
        frames, self._frames, self._ended = self._frames, [], []
        if not frames:
            return summaries, []

        def join_column(name: str) -> NDArray[Any]:
            return np.concatenate([getattr(tracks, name) for _, tracks in frames])

        ids = join_column("id")
        samples = np.empty(len(ids), SAMPLE_DTYPE)
        samples["time"] = np.repeat([time for time, _ in frames], [len(t) for _, t in frames])
        for field, column in zip(BOX_FIELDS, join_column("predicted_box").T, strict=True):
            samples[field] = column
        samples["confidence"] = join_column("confidence")
        samples["hit_frame"] = join_column("last_hit_frame")
        samples["class_id"] = join_column("class_id")
        is_confirmed = join_column("state") == TrackState.CONFIRMED.value
        samples["flags"] = VISIBLE_FLAG * join_column("is_visible") + CONFIRMED_FLAG * is_confirmed
        order = ids.argsort(kind="stable")
        unique_ids, first_indices = np.unique(ids[order], return_index=True)
        segments = np.split(samples[order], first_indices[1:])
        return summaries, list(zip(unique_ids.tolist(), segments, strict=True))

    def _start_tracks(self, update: TrackUpdate) -> None:
        started_ids = update.started.id.tolist()
        overlaps = [nan] * len(started_ids)
        if update.frame.time > self._first_time + MIN_LOST_SECONDS:
            overlaps = compute_start_overlaps(update)[:, 0].tolist()
        for track_id, overlap in zip(started_ids, overlaps, strict=True):
            self._active[track_id] = TrackSummary(track_id, self._gap_count, overlap)
        ids = update.active.id.tolist()
        for index, occluded_index in self._stops.match_occluded_tracks(update):
            self._active[ids[index]].occluded_id = ids[occluded_index]

    def _mark_lost(self, tracks: Tracks) -> None:
        for track_id, box in zip(tracks.id.tolist(), tracks.box, strict=True):
            summary = self._active[track_id]
            summary.is_lost, summary.is_at_stop = True, self._stops.is_at_stop(track_id, box)
            if (stop_box := self._stops.get_stop_box(track_id, box)) is not None:
                summary.stop_x, summary.stop_y, summary.stop_width, summary.stop_height = (
                    stop_box.tolist()
                )
