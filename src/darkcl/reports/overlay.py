"""Drawing lines, zones, boxes, trails and running totals on video frames."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from darkcl.analytics.counts import Counts
from darkcl.analytics.geometry import Line, Zone
from darkcl.media.canvas import Canvas, get_class_color
from darkcl.tracking.table import Float64Array, IdTable, Mask
from darkcl.tracking.tracks import OnlineUpdate, TrackUpdate
from darkcl.vision.boxes import convert_cxcywh_to_xyxy
from darkcl.vision.detections import Detections

_LINE_COLOR, _ZONE_COLOR, _PANEL_COLOR = (255, 220, 0), (0, 220, 255), (0, 0, 0)
_UNLABELED_COLOR = 170, 170, 170
_TRAIL_POINT_COUNT, _TRAIL_STEP_SECONDS = 10, 0.15
_MAX_LISTED_CLASSES, _MAX_LABEL_LENGTH = 4, 70
_PANEL_LINE_HEIGHT = 1.3  # in text sizes


@dataclass(eq=False, kw_only=True)
class _Trails(IdTable):
    points: Float64Array  # (tracks, points, 2): the recent centers, oldest first


def draw_shapes(canvas: Canvas, shapes: Sequence[Line | Zone]) -> None:
    for shape in shapes:
        is_zone = isinstance(shape, Zone)
        color = _ZONE_COLOR if is_zone else _LINE_COLOR
        canvas.draw_polyline(shape.points, color, closed=is_zone)
        canvas.draw_label(shape.name, *shape.points[0], color)


class Overlay:
    """Follows one source's `counts`, and returns for each frame a function that draws them."""

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._crossing_counts: Counter[tuple[str, str, str]] = Counter()  # line, direction, class
        self._summed_count = 0  # of `counts.crossings`
        self._line_totals: list[tuple[str, int]] = []
        self._trails = _Trails(id=np.empty(0, np.intp), points=np.empty((0, _TRAIL_POINT_COUNT, 2)))
        self._trail_step_time = -np.inf

    def get_totals(self) -> list[tuple[str, int]]:
        """Return (label, count) pairs: each line's crossings by direction, and each occupancy."""
        counts = self._counts
        if counts.lines and (self._summed_count < counts.total or not self._line_totals):
            self._update_line_totals()
        zone_totals = [
            (f"in {zone}", changes[-1][1] if changes else 0)
            for zone, changes in counts.occupancy.items()
        ]
        return self._line_totals + zone_totals

    def create_annotator(self, update: TrackUpdate | OnlineUpdate) -> Callable[[Canvas], None]:
        """Return a function that draws this frame's state, also later and in another thread."""
        trails, totals = self._update_trails(update), self.get_totals()

        def draw_overlay(canvas: Canvas) -> None:
            draw_shapes(canvas, [*self._counts.zones, *self._counts.arms, *self._counts.lines])
            tracks = update.active
            has_trail = tracks.is_visible & tracks.is_confirmed
            colors = list(map(get_class_color, tracks.class_id[has_trail].tolist()))
            canvas.draw_polylines(trails[has_trail], colors)
            labeled, is_outlined = _select_boxes(update)
            outlines = canvas.clip_boxes(convert_cxcywh_to_xyxy(tracks.predicted_box[is_outlined]))
            canvas.draw_outlines(outlines, [_UNLABELED_COLOR] * len(outlines))
            canvas.boxes(labeled)
            line_height = round(_PANEL_LINE_HEIGHT * canvas.text_size)
            for line_number, (label, count) in enumerate(totals, 1):
                text = f"{label[-_MAX_LABEL_LENGTH:]}: {count}"
                canvas.draw_label(text, 0, line_number * line_height, _PANEL_COLOR)

        return draw_overlay

    def _update_line_totals(self) -> None:
        counts = self._counts
        for crossing in counts.crossings[self._summed_count :]:
            self._crossing_counts[crossing.line, crossing.direction, crossing.name] += 1
        self._summed_count = counts.total
        self._line_totals = [("total", counts.total)]
        for line in counts.lines:
            for direction in line.directions:
                self._line_totals.append(self._summarize_direction(line.name, direction))

    def _summarize_direction(self, line: str, direction: str) -> tuple[str, int]:
        class_counts = [
            (key[2], count)
            for key, count in self._crossing_counts.most_common()
            if key[:2] == (line, direction)
        ]
        label = f"{line} {direction}"
        if class_counts:
            listed = class_counts[:_MAX_LISTED_CLASSES]
            label += " (" + ", ".join(f"{count} {name}" for name, count in listed) + ")"
        return label, sum(count for _, count in class_counts)

    def _update_trails(self, update: TrackUpdate | OnlineUpdate) -> Float64Array:
        """Return the active tracks' trails in a new array, as the last may not be drawn yet."""
        trails, time = self._trails, update.frame.time
        if update.ended:
            trails.remove_ids(update.ended.id)
        if update.started:
            new_points = update.started.box[:, None, :2].repeat(_TRAIL_POINT_COUNT, axis=1)
            trails.append_rows(_Trails(id=update.started.id, points=new_points))
        points = trails.points = trails.points.copy()
        if time - self._trail_step_time >= _TRAIL_STEP_SECONDS:
            points[:, :-1], self._trail_step_time = points[:, 1:], time
        points[:, -1] = update.active.box[:, :2]
        return points


def _select_boxes(update: TrackUpdate | OnlineUpdate) -> tuple[Detections, Mask]:
    """Return the boxes to label, and which other tracks to outline: all that may be counted."""
    if isinstance(update, OnlineUpdate):
        is_labeled = np.isin(update.active.id, np.asarray(update.detections.track_id))
        return update.detections, update.active.is_visible & ~is_labeled
    tracks = update.active
    labeled = Detections(
        convert_cxcywh_to_xyxy(tracks.box).astype(np.float32),
        tracks.confidence.astype(np.float32),
        tracks.class_id,
        update.class_names,
        tracks.id,
    )
    is_confirmed = tracks.is_confirmed
    return labeled[is_confirmed & tracks.is_visible], is_confirmed & tracks.is_interpolated
