"""Finding, in stored tracks, those that continue a vehicle that was occluded while stationary.

This is the counterpart of `stops.StopMemory`, which does it frame by frame.
"""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from darkcl.analytics.geometry import Line
from darkcl.analytics.line_crossing import MAX_REMEMBERED_DISTANCE
from darkcl.analytics.line_geometry import LineGeometry
from darkcl.analytics.stops import MAX_LOST_TRACKS, MIN_REPLACEMENT_IOU, score_positions
from darkcl.analytics.trajectories import Records, Trajectories
from darkcl.tracking.table import Float64Array, Indices
from darkcl.vision.boxes import compute_iou_matrix

_TRACK_DTYPE = np.dtype(
    [
        ("id", "i8"),
        ("gap_count", "i8"),
        ("occluded_id", "i8"),
        ("start_time", "f8"),
        ("start_box", "f8", 4),
        ("stop_time", "f8"),
        ("first_stop_box", "f8", 4),
        ("lost_time", "f8"),  # infinite unless it was lost near a line
        ("lost_box", "f8", 4),
        ("was_stationary", "?"),
    ]
)
_SEARCH_BLOCK_LENGTH = 128


class Link(NamedTuple):
    """From `time` on, the track at `row` continues that at `previous_row`."""

    time: float
    row: int
    previous_row: int
    is_concurrent: bool  # whether the previous track is still active
    spans_gap: bool


class LinkFinder:
    """Call `add_batch` with all tracks in order, and then `find_links`."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self._geometry = LineGeometry(lines)
        self._tracks: list[Records] = []
        self._passes: list[Float64Array] = []  # time and box

    def add_batch(self, batch: Trajectories, pass_indices: Indices) -> None:
        """`pass_indices` are the samples at which a center has passed any line."""
        self._passes.append(np.c_[batch.times[pass_indices], batch.get_boxes(pass_indices)])
        summaries, tracks = batch.summaries, np.empty(len(batch.ids), _TRACK_DTYPE)
        tracks["id"], tracks["start_time"] = batch.ids, batch.times[batch.first_indices]
        for field in "gap_count", "occluded_id", "stop_time":
            tracks[field] = summaries[field]
        tracks["start_box"] = batch.get_boxes(batch.first_indices)
        stop_indices = batch.find_samples(np.arange(len(tracks)), summaries["stop_time"])
        tracks["first_stop_box"] = batch.get_boxes(stop_indices)

        last_boxes = batch.get_boxes(batch.last_indices)
        distances = np.abs(self._geometry.project_centers(last_boxes)[0]).min(axis=1)
        is_lost = distances < MAX_REMEMBERED_DISTANCE * last_boxes[:, 2:].max(axis=1)
        is_lost &= (summaries["is_lost"] > 0) & batch.is_confirmed[batch.last_indices]
        tracks["lost_time"] = np.where(is_lost, np.fmin(summaries["end_time"], np.inf), np.inf)
        stop_boxes = np.array([summaries[f"stop_{f}"] for f in ("x", "y", "width", "height")]).T
        tracks["was_stationary"] = ~np.isnan(stop_boxes[:, 0])
        tracks["lost_box"] = np.where(np.isnan(stop_boxes), last_boxes, stop_boxes)
        self._tracks.append(tracks)

    def get_track_ids(self) -> Indices:
        return np.concatenate([tracks["id"] for tracks in self._tracks])

    def find_links(self) -> list[Link]:
        tracks, passes = np.concatenate(self._tracks), np.concatenate(self._passes)
        rows = np.flatnonzero(tracks["occluded_id"])
        previous_rows = tracks["id"].searchsorted(tracks["occluded_id"][rows])
        links = [
            Link(float(tracks["start_time"][row]), row, previous_row, True, False)
            for row, previous_row in zip(rows.tolist(), previous_rows.tolist(), strict=True)
        ]
        return links + _LostTrackMatcher(tracks, passes[passes[:, 0].argsort()]).match_tracks()


class _LostTrackMatcher:
    """Visits only the tracks that can match: one of the two in a link is stationary."""

    def __init__(self, tracks: Records, passes: Float64Array) -> None:
        self._tracks = tracks
        self._start_times = np.ascontiguousarray(tracks["start_time"])
        self._pass_times, self._pass_boxes = np.ascontiguousarray(passes[:, 0]), passes[:, 1:]
        lost_rows = np.flatnonzero(np.isfinite(tracks["lost_time"]))
        self._lost_rows = lost_rows[tracks["lost_time"][lost_rows].argsort(kind="stable")]
        self._lost_times = tracks["lost_time"][self._lost_rows]
        self._expiry_times: dict[int, float] = {}
        self._pending_rows: list[int] = []  # a heap

    def match_tracks(self) -> list[Link]:
        tracks = self._tracks
        start_boxes, stop_boxes = tracks["start_box"], tracks["first_stop_box"]
        travel = np.abs(stop_boxes - start_boxes)[:, :2].max(axis=1)
        is_near = travel < 2 * np.maximum(start_boxes, stop_boxes)[:, 2:].max(axis=1)
        self._pending_rows = np.flatnonzero(is_near & ~np.isnan(tracks["stop_time"])).tolist()
        heapify(self._pending_rows)
        for lost_row in self._lost_rows[tracks["was_stationary"][self._lost_rows]].tolist():
            self._queue_successors(lost_row)
        links, last_row = [], -1
        while self._pending_rows:
            row = heappop(self._pending_rows)
            if row > last_row and (link := self._match_track(row)):
                links.append(link)
            last_row = max(row, last_row)
        return links

    def _queue_successors(self, lost_row: int) -> None:
        """Queue the first tracks that start at the position of a lost one."""
        lost = self._tracks[lost_row]
        first, end = self._start_times.searchsorted(
            [lost["lost_time"], np.nextafter(self._get_expiry_time(lost_row), np.inf)]
        )
        queued_count = 0
        while first < end and queued_count < MAX_LOST_TRACKS:
            boxes = self._tracks["start_box"][first : min(first + _SEARCH_BLOCK_LENGTH, end)]
            for row in first + np.flatnonzero(score_positions(boxes, lost["lost_box"][None]) > 0):
                heappush(self._pending_rows, int(row))
                queued_count += 1
            first += len(boxes)

    def _match_track(self, row: int) -> Link | None:
        tracks, track = self._tracks, self._tracks[row]
        time = float(track["start_time"])
        end = self._lost_times.searchsorted(time, "right")
        lost_rows = self._lost_rows[max(end - 4 * MAX_LOST_TRACKS, 0) : end]
        scores = score_positions(track["start_box"][None], tracks["lost_box"][lost_rows])[0]
        ranking = (-scores).argsort(kind="stable")[: np.count_nonzero(scores > 0)]
        matches = (r for r in lost_rows[ranking].tolist() if self._get_expiry_time(r) >= time)
        if (lost_row := next(matches, None)) is None:
            return None
        lost = tracks[lost_row]
        if lost["was_stationary"]:
            self._inherit_stop_box(row, lost["lost_box"])
        else:
            time = float(track["stop_time"])
            score = score_positions(track["first_stop_box"][None], lost["lost_box"][None])
            if not (self._get_expiry_time(lost_row) >= time and score > 0):
                return None
        self._expiry_times[lost_row] = -np.inf
        return Link(time, row, lost_row, False, bool(lost["gap_count"] != track["gap_count"]))

    def _inherit_stop_box(self, row: int, stop_box: Float64Array) -> None:
        track = self._tracks[row]
        if track["was_stationary"] or np.isinf(track["lost_time"]):
            return
        if score_positions(track["lost_box"][None], stop_box[None]) > 0:
            track["was_stationary"], track["lost_box"] = True, stop_box
            self._queue_successors(row)

    def _get_expiry_time(self, lost_row: int) -> float:
        """Return when another vehicle first passes a line at the position of a lost one."""
        if lost_row not in self._expiry_times:
            lost, self._expiry_times[lost_row] = self._tracks[lost_row], np.inf
            first = int(self._pass_times.searchsorted(lost["lost_time"]))
            length = _SEARCH_BLOCK_LENGTH
            while first < len(self._pass_times):
                boxes = self._pass_boxes[first : first + length]
                iou = compute_iou_matrix(lost["lost_box"][None], boxes)[0]
                if len(hits := np.flatnonzero(iou >= MIN_REPLACEMENT_IOU)):
                    self._expiry_times[lost_row] = float(self._pass_times[first + hits[0]])
                    break
                first, length = first + length, 2 * length
        return self._expiry_times[lost_row]
