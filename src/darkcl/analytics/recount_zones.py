"""Zone visits and occupancy from stored tracks, by the rules of `zone_occupancy`."""

from collections.abc import Sequence

import numpy as np

from darkcl.analytics.events import TIME_DECIMALS, OccupancyChange, Visit
from darkcl.analytics.geometry import Zone
from darkcl.analytics.polygon import Polygon
from darkcl.analytics.trajectories import Trajectories
from darkcl.analytics.zone_occupancy import EXIT_MARGIN
from darkcl.tracking.table import Float64Array, Indices, Mask

_MAX_MATRIX_SIZE = 1 << 18  # points times edges


class ZoneRecounter:
    """Call `add_batch` with all tracks, and then read `visits` and `find_occupancy_changes`.

    Attributes:
        visits: Each visit, after the time at which it was closed.
    """

    def __init__(self, zone: Zone, class_names: Sequence[str]) -> None:
        self._zone, self._polygon, self._class_names = zone, Polygon(zone), class_names
        self.visits: list[tuple[float, Visit]] = []
        self._changes: list[Float64Array] = [np.empty((0, 2))]  # time, and 1 or -1

    def add_batch(self, batch: Trajectories) -> None:
        is_inside, is_near = self._locate_samples(batch)
        inside_indices = np.flatnonzero(is_inside & batch.is_visible)
        if not len(inside_indices):
            return
        # A visit closes at the next visible sample beyond the margin, or with its track.
        is_closing = batch.is_visible & ~is_near
        is_closing[batch.last_indices] = True
        closing_indices = np.flatnonzero(is_closing)
        closings = closing_indices[closing_indices.searchsorted(inside_indices)]
        is_first = np.diff(closings, prepend=-1) > 0
        first, last = inside_indices[is_first], inside_indices[np.r_[is_first[1:], True]]
        self._add_visits(batch, first, last, closings[is_first], is_near)

        visit_steps = np.zeros(len(is_inside) + 1, np.int8)
        visit_steps[first] += 1
        visit_steps[closings[is_first] + 1] -= 1
        is_visiting = visit_steps[:-1].cumsum(dtype=np.int8) > 0
        self._add_changes(batch, is_inside & is_visiting & batch.is_confirmed)

    def find_occupancy_changes(self) -> list[OccupancyChange]:
        changes = np.concatenate(self._changes)
        times, inverse = np.unique(changes[:, 0], return_inverse=True)
        steps = np.bincount(inverse, changes[:, 1], len(times)).astype(np.intp)
        pairs = zip(times[steps != 0].tolist(), steps.cumsum()[steps != 0].tolist(), strict=True)
        name = self._zone.name
        return [OccupancyChange(name, round(time, TIME_DECIMALS), count) for time, count in pairs]

    def _locate_samples(self, batch: Trajectories) -> tuple[Mask, Mask]:
        """Return which samples are in the zone, and which are in it or within its margin."""
        x, y, vertices = batch.samples["x"], batch.samples["y"], self._polygon.vertices
        margins = EXIT_MARGIN * np.maximum(batch.box_columns[2], batch.box_columns[3])
        (left, top), (right, bottom) = vertices.min(axis=0).tolist(), vertices.max(axis=0).tolist()
        is_near = (x >= left - margins) & (x <= right + margins)
        is_near &= (y >= top - margins) & (y <= bottom + margins)
        is_inside, near_indices = np.zeros(len(x), np.bool_), np.flatnonzero(is_near)
        chunk_count = 1 + len(near_indices) * len(vertices) // _MAX_MATRIX_SIZE
        for indices in np.array_split(near_indices, chunk_count):
            points = np.array([x[indices], y[indices]], np.float64).T
            is_outside = ~self._polygon.contains_points(points)
            is_inside[indices] = ~is_outside
            distances = self._polygon.compute_outline_distances(points[is_outside])
            is_near[indices[is_outside]] = distances <= margins[indices[is_outside]]
        return is_inside, is_near

    def _add_visits(
        self, batch: Trajectories, first: Indices, last: Indices, closing: Indices, is_near: Mask
    ) -> None:
        is_valid = batch.is_confirmed[closing]
        first, last, closing = first[is_valid], last[is_valid], closing[is_valid]
        rows = batch.find_tracks(closing)
        has_exited = batch.is_visible[closing] & ~is_near[closing]
        end_times = np.fmin(batch.summaries["end_time"][rows], np.inf)
        columns = (
            np.where(has_exited, batch.times[closing], end_times),
            batch.samples["class_id"][closing],
            batch.ids[rows],
            batch.times[first],
            batch.times[last],
        )
        for closed, class_id, track_id, entered, left in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            times = (round(time, TIME_DECIMALS) for time in (entered, left, left - entered))
            visit = Visit(self._zone.name, self._class_names[class_id], track_id, *times)
            self.visits.append((closed, visit))

    def _add_changes(self, batch: Trajectories, is_occupant: Mask) -> None:
        was_occupant = np.r_[False, is_occupant[:-1]]
        was_occupant[batch.first_indices] = False
        indices = np.flatnonzero(is_occupant != was_occupant)
        self._changes.append(np.c_[batch.times[indices], np.where(is_occupant[indices], 1, -1)])
        end_times = batch.summaries["end_time"][is_occupant[batch.last_indices]]
        end_times = end_times[~np.isnan(end_times)]
        self._changes.append(np.c_[end_times, np.full(len(end_times), -1)])
