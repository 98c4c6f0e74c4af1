"""Detecting stationary tracks, and re-identifying a vehicle that was occluded while stationary."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Generic, TypeVar

import numpy as np

from darkcl.tracking.affinity import has_comparable_area, solve_assignment
from darkcl.tracking.table import Float64Array
from darkcl.tracking.tracks import Tracks, TrackUpdate
from darkcl.vision.boxes import compute_containment_matrix, compute_iou_matrix

StateT = TypeVar("StateT")

_SAMPLE_SECONDS = 0.4
_MAX_STATIONARY_SPEED = 0.2  # box sizes per second
_MIN_CONTAINMENT = 0.6  # intersection over the smaller box, which may be partly occluded
_MIN_AREA_RATIO = 0.25
_MAX_STOP_BOX_EXTENT = 0.6  # from the center of a stop box, in its size: a margin of a tenth
MIN_REPLACEMENT_IOU = 0.3
_MIN_STOP_IOU = 0.75
MAX_LOST_TRACKS = 64


@dataclass(frozen=True, eq=False)
class LostTrack(Generic[StateT]):
    box: Float64Array
    was_stationary: bool
    state: StateT  # the caller's data, returned when the vehicle is re-identified


class StopMemory(Generic[StateT]):
    """Links a lost track to a new one at the same position, if either is stationary there.

    A lost track has no timeout. It is dropped when another vehicle drives through its position.
    """

    def __init__(self) -> None:
        self.stationary_ids: set[int] = set()
        self.lost_tracks: list[LostTrack[StateT]] = []
        self._sample_time = -math.inf
        self._samples: dict[int, tuple[float, float, float]] = {}  # by id: time, x and y
        # By id: the box at the start of a stop, before an occluder covers a part of it.
        self._stop_boxes: dict[int, Float64Array] = {}
        # By id: the track that was lost, while moving, at the position where this one started.
        self._candidates: dict[int, LostTrack[StateT]] = {}

    def match_lost_tracks(self, update: TrackUpdate) -> list[tuple[int, StateT]]:
        """Return the index of each re-identified track and the state of its lost track.

        Call it for every frame, because it also samples the tracks' motion.
        """
        matches = []
        if self.lost_tracks and update.started:
            matches += self._match_started_tracks(update)
        if update.frame.time - self._sample_time >= _SAMPLE_SECONDS:
            self._sample_time = update.frame.time
            self._sample_tracks(update.active)
            matches += self._resolve_candidates(update.active)
        return matches

    def match_occluded_tracks(self, update: TrackUpdate) -> list[tuple[int, int]]:
        """Return index pairs of a started track and an occluded one that stopped at its position.

        A passing occluder shrinks a box from one side. The tracker takes that for motion, and
        starts a second track when the vehicle reappears.
        """
        tracks = update.active
        ids = tracks.id.tolist()
        occluded = (tracks.last_hit_time < update.frame.time).nonzero()[0].tolist()
        occluded = [index for index in occluded if ids[index] in self._stop_boxes]
        if not occluded:
            return []
        stop_boxes = np.array([self._stop_boxes[ids[index]] for index in occluded])
        rows, columns = solve_assignment(score_positions(update.started.box, stop_boxes))
        pairs = []
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            new_index, old_index = update.first_started_index + row, occluded[column]
            if self.get_stop_box(ids[old_index], tracks.box[old_index]) is not None:
                self._stop_boxes[ids[new_index]] = self._stop_boxes.pop(ids[old_index])
                pairs.append((new_index, old_index))
        return pairs

    def is_at_stop(self, track_id: int, box: Float64Array) -> bool:
        """Return whether `box` has the position and the size that the track had when it stopped."""
        stop_box = self._stop_boxes.get(track_id)
        return (
            stop_box is not None
            and compute_iou_matrix(box[None], stop_box[None]).item() > _MIN_STOP_IOU
        )

    def add_lost_track(self, track_id: int, box: Float64Array, state: StateT) -> None:
        stop_box = self.get_stop_box(track_id, box)
        lost = LostTrack(box if stop_box is None else stop_box, stop_box is not None, state)
        self.lost_tracks = [*self.lost_tracks[1 - MAX_LOST_TRACKS :], lost]

    def drop_lost_tracks(self, boxes: Float64Array) -> None:
        """Drop the lost tracks whose position one of `boxes` occupies now."""
        if self.lost_tracks:
            iou = compute_iou_matrix(self._get_lost_boxes(), boxes).max(axis=1)
            self.lost_tracks = list(compress(self.lost_tracks, iou < MIN_REPLACEMENT_IOU))

    def get_stop_box(self, track_id: int, box: Float64Array) -> Float64Array | None:
        """Return the box of the track's last stop, unless `box` has left it."""
        stop_box = self._stop_boxes.get(track_id)
        if stop_box is None or score_positions(box[None], stop_box[None]) <= 0:
            return None
        return stop_box

    def _get_lost_boxes(self) -> Float64Array:
        return np.array([lost.box for lost in self.lost_tracks])

    def _match_started_tracks(self, update: TrackUpdate) -> list[tuple[int, StateT]]:
        started = update.started
        rows, columns = solve_assignment(score_positions(started.box, self._get_lost_boxes()))
        lost_tracks = [self.lost_tracks[column] for column in columns]
        matches = []
        for row, lost in zip(rows.tolist(), lost_tracks, strict=True):
            track_id = int(started.id[row])
            if lost.was_stationary:
                self.lost_tracks.remove(lost)
                self._stop_boxes[track_id] = lost.box
                matches.append((update.first_started_index + row, lost.state))
            else:
                self._candidates[track_id] = lost
        return matches

    def _sample_tracks(self, tracks: Tracks) -> None:
        """Update the stationary ids and the stop boxes from the motion since the last sample."""
        samples, stationary_ids, stop_boxes = {}, set(), {}
        records = zip(
            tracks.id.tolist(), tracks.last_hit_time.tolist(), tracks.box.tolist(), strict=True
        )
        for track_id, time, (x, y, width, height) in records:
            samples[track_id] = time, x, y
            old_time, old_x, old_y = self._samples.get(track_id, samples[track_id])
            if time - old_time < _SAMPLE_SECONDS / 2:  # new or occluded, so the speed is unknown
                samples[track_id] = old_time, old_x, old_y
                is_stationary = track_id in self.stationary_ids
            else:
                distance = math.hypot((x - old_x) / width, (y - old_y) / height)
                is_stationary = distance < _MAX_STATIONARY_SPEED * (time - old_time)
            stop_box = self._stop_boxes.get(track_id)
            if is_stationary:
                stationary_ids.add(track_id)
                if stop_box is None or not _contains_box(stop_box, x, y, width, height):
                    stop_box = np.array([x, y, width, height])
            if stop_box is not None:
                stop_boxes[track_id] = stop_box
        self._samples, self.stationary_ids, self._stop_boxes = samples, stationary_ids, stop_boxes

    def _resolve_candidates(self, tracks: Tracks) -> list[tuple[int, StateT]]:
        """Re-identify the candidates that have stopped at the position of their lost track."""
        matches = []
        for track_id, lost in list(self._candidates.items()):
            if track_id not in self._samples or lost not in self.lost_tracks:
                del self._candidates[track_id]
            elif track_id in self.stationary_ids:
                del self._candidates[track_id]
                index = int(tracks.id.searchsorted(track_id))
                if score_positions(tracks.box[index, None], lost.box[None]) > 0:
                    self.lost_tracks.remove(lost)
                    matches.append((index, lost.state))
        return matches


def score_positions(first: Float64Array, second: Float64Array) -> Float64Array:
    """Return a matrix that is positive where two boxes can show one vehicle at one position."""
    is_comparable = has_comparable_area(first, second, _MIN_AREA_RATIO)
    containment = np.where(is_comparable, compute_containment_matrix(first, second), 0.0)
    return containment - _MIN_CONTAINMENT


def _contains_box(outer: Float64Array, x: float, y: float, width: float, height: float) -> bool:
    """Return whether a box lies in `outer`, with the margin of `_MAX_STOP_BOX_EXTENT`."""
    outer_x, outer_y, outer_width, outer_height = outer.tolist()
    return bool(
        abs(x - outer_x) + width / 2 < _MAX_STOP_BOX_EXTENT * outer_width
        and abs(y - outer_y) + height / 2 < _MAX_STOP_BOX_EXTENT * outer_height
    )
