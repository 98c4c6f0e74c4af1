"""Detecting when a track has crossed a line.

A box's offset is the distance of its center from a line, divided by the box's half extent along
the line's normal. It is 1 where the box stops touching the line.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from darkcl.analytics.events import (
    CONFIDENCE_DECIMALS,
    POSITION_DECIMALS,
    TIME_DECIMALS,
    Crossing,
    round_stored_values,
)
from darkcl.analytics.geometry import Line
from darkcl.analytics.line_geometry import LineGeometry
from darkcl.analytics.stops import StopMemory
from darkcl.tracking.table import Float64Array, IdTable, Indices, Mask
from darkcl.tracking.tracks import Tracks, TrackUpdate
from darkcl.vision.boxes import compute_iou_matrix

CLEAR_OFFSET = 1.0
MIN_END_OFFSET = 0.25  # past the line, for a track that both starts and ends on it
MIN_OFFSET_CHANGE = 0.6  # that shows motion, where the center was not seen to pass the line
LATE_START_TIMEOUT_SECONDS = 1.5
MIN_LOST_SECONDS = 0.3  # A track with no hit for longer is not visible.
# In lengths of a box's longer side: a vehicle lost farther from a line cannot reappear on it.
MAX_REMEMBERED_DISTANCE = 1.5
MAX_ENTRY_IOU = 0.3  # with another track; vehicles that enter in a queue overlap a little


@dataclass(eq=False, kw_only=True)
class _CrossingStates(IdTable):
    """The columns after `vehicle_id` have the shape (tracks, lines). A side is -1 or 1."""

    vehicle_id: Indices  # the id of the vehicle's first track
    origin_side: Float64Array  # the side that the track came from
    counted_side: Float64Array  # the side to which the vehicle's last crossing led, or 0
    passed_between_ends: Mask  # whether the center last passed the line between its ends
    distance: Float64Array  # signed, in pixels
    position: Float64Array  # along the line: 0 at its start and 1 at its end
    first_offset: Float64Array
    max_offset: Float64Array  # the largest on `origin_side`
    # For a track that started past the line: the time by which it must be clear of it to count.
    deadline: Float64Array


class LineCrossingAnalyzer:
    """Emits a `Crossing` for each track that crosses one of `lines`.

    A track has crossed when its center has passed between the line's ends and its entire box is on
    the other side, so waiting or oscillating on the line adds nothing. A track that ends earlier,
    at the frame's edge or behind an occluder, has crossed if its center has. So has a track that
    starts late, on the line, and moves away from it.

    The frame's edge clips boxes, so their centers may never pass a line near it. A track that
    enters or leaves the frame behind such a line has crossed too.
    """

    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines
        self._geometry = LineGeometry(lines)
        self._stops: StopMemory[_CrossingStates] = StopMemory()
        self._states = self._create_states(np.empty(0, np.intp), np.empty((0, 4)))
        self._last_update: TrackUpdate | None = None
        self._first_time = 0.0  # of the source, or after the last gap

    def process_update(self, update: TrackUpdate) -> list[Crossing]:
        crossings = []
        if self._last_update is None:
            self._first_time = update.frame.time
        elif update.ended:
            is_ended = np.zeros(len(self._states), np.bool_)
            is_ended[self._states.find_rows(update.ended.id)] = True
            crossings += self._end_tracks(self._last_update, is_ended)
        if update.ended:
            self._states.remove_ids(update.ended.id)
        self._last_update = update

        if update.started:
            self._start_tracks(update)
        for index, lost_state in self._stops.match_lost_tracks(update):
            self._inherit_state(index, lost_state)
        self._update_positions(update.active)
        is_complete = self._find_complete_crossings(update)
        if is_complete.any():
            crossings += self._commit_crossings(update, is_complete)
        return crossings

    def flush_events(self) -> list[Crossing]:
        """Return the crossings of lost tracks. One that is still visible on a line is ignored."""
        crossings = []
        if update := self._last_update:
            is_lost = update.active.last_hit_time <= update.frame.time - MIN_LOST_SECONDS
            crossings = self._end_tracks(update, is_lost)
        self._last_update = None
        # After a gap, a lost track may prevent a second count, but must not cause a crossing.
        self._stops.lost_tracks = [
            lost for lost in self._stops.lost_tracks if lost.state.counted_side.any()
        ]
        for lost in self._stops.lost_tracks:
            lost.state.origin_side[:] = lost.state.max_offset[:] = 0
        return crossings

    def _create_states(self, ids: Indices, boxes: Float64Array) -> _CrossingStates:
        distance, position = self._geometry.project_centers(boxes)
        return _CrossingStates(
            id=ids,
            vehicle_id=ids,
            origin_side=np.where(distance < 0, -1.0, 1.0),
            counted_side=np.zeros(distance.shape),
            passed_between_ends=is_between_ends(position),
            distance=distance,
            position=position,
            first_offset=np.abs(distance) / self._geometry.get_half_extents(boxes),
            max_offset=np.zeros(distance.shape),
            deadline=np.full(distance.shape, -np.inf),
        )

    def _start_tracks(self, update: TrackUpdate) -> None:
        states = self._create_states(update.started.id, update.started.box)
        # The tracks of the first frames did not start late: the source did.
        if update.frame.time > self._first_time + MIN_LOST_SECONDS:
            self._set_deadlines(states, update)
        self._states.append_rows(states)
        for index, occluded_index in self._stops.match_occluded_tracks(update):
            self._inherit_state(index, self._states.select_rows([occluded_index]))

    def _set_deadlines(self, states: _CrossingStates, update: TrackUpdate) -> None:
        """Let the started tracks count that are on a line, or enter the frame behind one."""
        boxes = update.started.box
        is_late = states.passed_between_ends & (states.first_offset < CLEAR_OFFSET)
        is_entry = states.passed_between_ends & self._geometry.is_at_frame_edge(
            update.frame, boxes, states.origin_side, states.distance
        )
        if not (is_late | is_entry).any():
            return
        # An overlapping track may be the same vehicle, counted already.
        iou = compute_start_overlaps(update)
        states.deadline[is_late & (iou == 0)] = update.frame.time + LATE_START_TIMEOUT_SECONDS
        states.deadline[is_entry & (iou < MAX_ENTRY_IOU)] = np.inf

    def _inherit_state(self, index: int, lost: _CrossingStates) -> None:
        """Continue the crossing of the one track in `lost` with the track at `index`."""
        states = self._states
        # A counted vehicle keeps its new side: a partly occluded box must not count as a return.
        is_uncounted = (lost.counted_side[0] == 0) & (lost.origin_side[0] != 0)
        np.copyto(states.origin_side[index], lost.origin_side[0], where=is_uncounted)
        np.copyto(states.deadline[index], lost.deadline[0], where=is_uncounted)
        np.copyto(states.max_offset[index], lost.max_offset[0], where=is_uncounted)
        states.counted_side[index] = lost.counted_side[0]
        states.vehicle_id[index] = lost.vehicle_id[0]

    def _update_positions(self, tracks: Tracks) -> None:
        """Store the centers' positions, and record where each center has passed a line."""
        states = self._states
        distance, position = self._geometry.project_centers(tracks.box)
        has_passed = (states.distance < 0) != (distance < 0)
        if has_passed.any():
            old_distance, old_position = states.distance[has_passed], states.position[has_passed]
            step_fraction = old_distance / (old_distance - distance[has_passed])
            intersection = old_position + step_fraction * (position[has_passed] - old_position)
            states.passed_between_ends[has_passed] = is_between_ends(intersection)
            states.deadline[has_passed] = -np.inf
            self._stops.drop_lost_tracks(tracks.box[has_passed.any(axis=1)])
        states.distance, states.position = distance, position

    def _find_complete_crossings(self, update: TrackUpdate) -> Mask:
        """Update `max_offset`, and return which confirmed tracks have cleared each line."""
        states, tracks = self._states, update.active
        offset, is_confirmed = self._compute_offsets(tracks), tracks.is_confirmed
        if not is_confirmed.all():
            # A tentative track crosses uncounted: it is noise, or a part of a counted object.
            has_crossed = (offset <= -CLEAR_OFFSET) & ~is_confirmed[:, None]
            states.origin_side[has_crossed] *= -1
            offset[~is_confirmed] = 0
        np.maximum(states.max_offset, offset, out=states.max_offset)
        is_complete: Mask = offset <= -CLEAR_OFFSET
        is_pending = update.frame.time <= states.deadline
        if is_pending.any():
            min_offset = np.maximum(states.first_offset + MIN_OFFSET_CHANGE, CLEAR_OFFSET)
            is_late = is_pending & (offset >= min_offset)
            states.origin_side[is_late] *= -1  # It came from the side on which it was never seen.
            is_complete |= is_late
        return is_complete

    def _end_tracks(self, update: TrackUpdate, is_ended: Mask) -> list[Crossing]:
        """Return the crossings of the tracks whose last frame is that of `update`."""
        states, tracks = self._states, update.active
        is_ended = is_ended & tracks.is_confirmed
        if not is_ended.any():
            return []
        offset = self._compute_offsets(tracks)
        # A track that has always been on the line may be parked there, with a jittering box.
        margin = np.where(states.first_offset < CLEAR_OFFSET, MIN_END_OFFSET, 0)
        is_past_line = is_ended[:, None] & (offset < -margin)
        is_exit = self._find_exits(update, is_ended, offset)
        states.passed_between_ends[is_exit] = True
        crossings = self._commit_crossings(update, is_past_line | is_exit)

        max_distance = MAX_REMEMBERED_DISTANCE * tracks.box[:, 2:].max(axis=1, keepdims=True)
        is_near_line = (np.abs(states.distance) < max_distance).any(axis=1)
        for index in np.flatnonzero(is_ended & is_near_line).tolist():
            state = states.select_rows([index])
            self._stops.add_lost_track(int(tracks.id[index]), tracks.box[index], state)
        return crossings

    def _find_exits(self, update: TrackUpdate, is_ended: Mask, offset: Float64Array) -> Mask:
        """Return which ended tracks left the frame behind a line along its edge."""
        states, tracks = self._states, update.active
        is_exit: Mask = is_ended[:, None] & (states.max_offset - offset >= MIN_OFFSET_CHANGE)
        if is_exit.any():
            is_exit &= is_between_ends(states.position) & (states.deadline < np.inf)
            is_exit &= self._geometry.is_at_frame_edge(
                update.frame, tracks.box, states.origin_side, states.distance
            )
            for index in np.flatnonzero(is_exit.any(axis=1)):
                if self._stops.is_at_stop(int(tracks.id[index]), tracks.box[index]):
                    is_exit[index] = False
        return is_exit

    def _compute_offsets(self, tracks: Tracks) -> Float64Array:
        """Return each box's offset from each line, positive on its origin side."""
        distance = self._states.origin_side * self._states.distance
        offsets: Float64Array = distance / self._geometry.get_half_extents(tracks.box)
        return offsets

    def _commit_crossings(self, update: TrackUpdate, has_crossed: Mask) -> list[Crossing]:
        """Move the tracks in `has_crossed` to the other side, and return those that count."""
        states, tracks = self._states, update.active
        crossings = []
        for index, line_index in zip(
            *(axis.tolist() for axis in has_crossed.nonzero()), strict=True
        ):
            cell, line = (index, line_index), self._lines[line_index]
            new_side = -states.origin_side[cell]
            is_valid = states.passed_between_ends[cell]
            if is_valid and states.counted_side[cell] != new_side:
                direction = line.directions[int(new_side > 0)]
                crossings.append(_create_crossing(update, index, line.name, direction))
            is_same_vehicle = states.vehicle_id == states.vehicle_id[index]
            if np.count_nonzero(is_same_vehicle) > 1:
                is_same_vehicle &= ~_find_separate_tracks(tracks, index)
            states.counted_side[is_same_vehicle, line_index] = new_side if is_valid else 0
            states.origin_side[cell] = new_side
            states.deadline[cell] = -np.inf
            states.max_offset[cell] = 0
        return crossings


def _create_crossing(update: TrackUpdate, index: int, line: str, direction: str) -> Crossing:
    """Return a crossing at the last hit of the track in row `index` of `update.active`."""
    tracks = update.active
    [confidence] = round_stored_values(tracks.confidence[index, None], CONFIDENCE_DECIMALS)
    x, y = round_stored_values(tracks.box[index, :2], POSITION_DECIMALS)
    return Crossing(
        time=round(float(tracks.last_hit_time[index]), TIME_DECIMALS),
        line=line,
        direction=direction,
        name=update.get_class_name(index),
        track_id=int(tracks.id[index]),
        confidence=confidence,
        frame=int(tracks.last_hit_frame[index]),
        x=x,
        y=y,
    )


def compute_start_overlaps(update: TrackUpdate) -> Float64Array:
    """Return each started track's largest IoU with an older one, with the shape (started, 1)."""
    tracks, older = update.active, slice(update.first_started_index)
    older_boxes = np.concatenate([tracks.box[older], tracks.predicted_box[older]])
    iou = compute_iou_matrix(update.started.box, older_boxes)
    overlaps: Float64Array = iou.max(axis=1, keepdims=True, initial=0)
    return overlaps


def is_between_ends(position: Float64Array) -> Mask:
    return (position >= 0) & (position <= 1)


def _find_separate_tracks(tracks: Tracks, index: int) -> Mask:
    """Return which tracks are visible at the same time as that at `index`, and disjoint from it."""
    time_differences = np.abs(tracks.last_hit_time - tracks.last_hit_time[index])
    is_concurrent: Mask = time_differences <= MIN_LOST_SECONDS
    is_disjoint: Mask = compute_iou_matrix(tracks.box[index, None], tracks.box)[0] == 0
    return is_concurrent & is_disjoint
