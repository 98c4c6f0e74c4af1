"""Detecting the visits of tracks to a zone, and its occupancy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from darkcl.analytics.events import TIME_DECIMALS, OccupancyChange, Visit
from darkcl.analytics.geometry import Zone
from darkcl.analytics.polygon import Polygon
from darkcl.tracking.table import Float64Array, IdTable, Indices, Mask
from darkcl.tracking.tracks import Tracks, TrackUpdate

EXIT_MARGIN = 0.25  # in lengths of the box's longer side


@dataclass(eq=False, kw_only=True)
class _VisitTimes(IdTable):
    """The times of each track's first and last frame in the zone; NaN without an open visit."""

    first_inside: Float64Array
    last_inside: Float64Array

    @classmethod
    def from_ids(cls, ids: Indices) -> Self:
        first_inside, last_inside = np.full((2, len(ids)), np.nan)
        return cls(id=ids, first_inside=first_inside, last_inside=last_inside)


class ZoneOccupancyAnalyzer:
    """Emits the `Visit` and `OccupancyChange` events of one zone.

    A track is in the zone while its center is. Its visit ends only outside a margin, so a box that
    jitters on the border makes one visit.
    """

    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._occupancy = 0
        self._polygon = Polygon(zone)
        self._times = _VisitTimes.from_ids(np.empty(0, np.intp))
        self._last_update: TrackUpdate | None = None

    def process_update(self, update: TrackUpdate) -> list[Visit | OccupancyChange]:
        events: list[Visit | OccupancyChange] = []
        times, tracks = self._times, update.active
        if update.ended and self._last_update:
            events += self._close_visits(self._last_update, times.find_rows(update.ended.id))
            times.remove_ids(update.ended.id)
        if update.started:
            times.append_rows(_VisitTimes.from_ids(update.started.id))
        self._last_update = update

        is_inside = self._polygon.contains_points(tracks.predicted_box[:, :2])
        times.last_inside[is_inside & tracks.is_visible] = update.frame.time
        np.fmin(times.first_inside, times.last_inside, out=times.first_inside)
        is_visiting = ~np.isnan(times.first_inside)

        outside_indices = (is_visiting & tracks.is_visible & ~is_inside).nonzero()[0]
        if len(outside_indices):
            events += self._close_visits(update, self._select_exited(tracks, outside_indices))

        occupancy = int(np.count_nonzero(is_inside & is_visiting & tracks.is_confirmed))
        if occupancy != self._occupancy:
            self._occupancy = occupancy
            time = round(update.frame.time, TIME_DECIMALS)
            events.append(OccupancyChange(self._zone.name, time, occupancy))
        return events

    def flush_events(self) -> list[Visit]:
        if not self._last_update:
            return []
        return self._close_visits(self._last_update, np.arange(len(self._times)))

    def _close_visits(self, update: TrackUpdate, indices: Indices) -> list[Visit]:
        """Close the visits of the active tracks at `indices`; return those of confirmed tracks."""
        times, tracks = self._times, update.active
        has_visit = tracks.is_confirmed & ~np.isnan(times.first_inside)
        visits = []
        for index in indices[has_visit[indices]].tolist():
            entered, left = float(times.first_inside[index]), float(times.last_inside[index])
            visit = Visit(
                zone=self._zone.name,
                name=update.get_class_name(index),
                track_id=int(tracks.id[index]),
                entered=round(entered, TIME_DECIMALS),
                left=round(left, TIME_DECIMALS),
                dwell=round(left - entered, TIME_DECIMALS),
            )
            visits.append(visit)
        times.first_inside[indices] = times.last_inside[indices] = np.nan
        return visits

    def _select_exited(self, tracks: Tracks, indices: Indices) -> Indices:
        """Return those of `indices` whose boxes are farther from the outline than the margin."""
        boxes = tracks.box[indices]
        margins = EXIT_MARGIN * boxes[:, 2:].max(axis=1)
        has_exited: Mask = self._polygon.compute_outline_distances(boxes[:, :2]) > margins
        return indices[has_exited]
