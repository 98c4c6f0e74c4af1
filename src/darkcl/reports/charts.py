"""Charts of the cumulative crossings and of the zones' occupancy over time.

They are drawn on a `Canvas`, because importing matplotlib would add 0.8 s to every count.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkcl.analytics.counts import Counts
from darkcl.analytics.event_batches import read_batches, read_sorted_columns
from darkcl.media.canvas import Canvas, get_class_color
from darkcl.media.frame import convert_to_rgb
from darkcl.reports.grid import round_up_tick_step

# In pixels: the image, the edges of the plot area, and the positions of labels.
_WIDTH, _HEIGHT = 1000, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 790, 50, 350
_TITLE_BOTTOM, _VALUE_LABEL_LEFT, _TIME_LABEL_BOTTOM = 30, 10, _BOTTOM + 30
_LABEL_HALF_HEIGHT, _TIME_LABEL_HALF_WIDTH = 8, 26
_LEGEND_LEFT, _LEGEND_FIRST_BOTTOM, _LEGEND_LINE_HEIGHT = _RIGHT + 16, _TOP + 16, 20
_GAP_ROWS = slice(_TOP - 8, _BOTTOM + 2)
# Successive series are raised by these pixels, so that equal ones do not hide each other.
_SERIES_OFFSETS = (0, 2, 4, 6)

_MAX_VALUE_TICKS, _MAX_TIME_TICKS, _MIN_TIME_UNITS = 6, 8, 5
_MAX_STEP_COUNT, _TIME_BIN_COUNT = 10_000, 2 * (_RIGHT - _LEFT)
_MAX_POLYLINE_PIXELS = 50_000  # `draw_polyline` takes memory in proportion to the length.
_MAX_SOURCE_LENGTH, _MAX_SERIES_NAME_LENGTH = 55, 24
_BACKGROUND_COLOR, _GRID_COLOR, _GAP_COLOR = (255, 255, 255), (232, 232, 232), (255, 205, 205)


class _Series:
    """A step function over `duration` seconds, thinned beyond `_MAX_STEP_COUNT` steps.

    Attributes:
        steps: Each time at which the value changes, and the new value.
    """

    def __init__(self, duration: float) -> None:
        self.steps = np.empty((0, 2))
        self._bin_seconds = duration / _TIME_BIN_COUNT

    def add_steps(self, steps: ArrayLike) -> None:
        self.steps = np.concatenate([self.steps, steps])
        if len(self.steps) > _MAX_STEP_COUNT:
            # Each bin's lowest, highest and last values draw the same line, within a pixel.
            bins = self.steps[:, 0] // self._bin_seconds
            last = np.flatnonzero(np.diff(bins, append=np.inf))
            first, order = np.r_[0, last[:-1] + 1], np.lexsort((self.steps[:, 1], bins))
            self.steps = self.steps[np.unique([order[first], order[last], last])]

    def add_events(self, times: NDArray[np.float64]) -> None:
        """Raise the value by one at each of `times`."""
        total = self.steps[-1, 1] if len(self.steps) else 0
        self.add_steps(np.column_stack([times, total + np.arange(1, len(times) + 1)]))


def render_count_charts(counts: Counts) -> NDArray[np.uint8]:
    """Return an RGB image with one chart each for the lines, the arms and the zones."""
    start, end = _get_time_axis(counts)
    flows = {
        f"{line.name} {direction}": {"line": line.name, "direction": direction}
        for line in counts.lines
        for direction in line.directions
    }
    origins = {f"from {arm.name}": {"origin": arm.name} for arm in counts.arms}
    series_by_title = {
        "Crossings so far": _accumulate_events(counts.crossings, flows, end - start),
        "Movements so far": _accumulate_events(counts.movements, origins, end - start),
        "Objects in the zone": _read_occupancy(counts, end - start),
    }
    return np.concatenate(
        [
            _render_chart(title, series, counts)
            for title, series in series_by_title.items()
            if series
        ]
    )


def _get_time_axis(counts: Counts) -> tuple[float, float]:
    start, end = counts.get_time_range()
    return start, max(end, start + 1)


def _accumulate_events(
    events: Sequence[object], filters: Mapping[str, Mapping[str, str]], duration: float
) -> dict[str, _Series]:
    """Return, for each name in `filters`, the running number of events with those field values."""
    series = {name: _Series(duration) for name in filters}
    fields = sorted({field for values in filters.values() for field in values})
    for times, *columns in read_sorted_columns(events, *fields):
        for name, values in filters.items():
            matches = [each == values[field] for field, each in zip(fields, columns, strict=True)]
            series[name].add_events(times[np.logical_and.reduce(matches)])
    return series


def _read_occupancy(counts: Counts, duration: float) -> dict[str, _Series]:
    series = {zone: _Series(duration) for zone in counts.occupancy}
    for zone, changes in counts.occupancy.items():
        for batch in read_batches(changes):
            series[zone].add_steps(batch)
    return series


def _render_chart(title: str, series: dict[str, _Series], counts: Counts) -> NDArray[np.uint8]:
    max_value = max(int(each.steps[:, 1].max(initial=1)) for each in series.values())
    chart = _StepChart(*_get_time_axis(counts), max_value)
    chart.draw_value_axis()
    chart.draw_time_axis()
    if counts.unreliable:
        title += " (UNRELIABLE)"
    chart.draw_title(f"{title}: {counts.source[-_MAX_SOURCE_LENGTH:]}")
    for index, (name, each) in enumerate(series.items()):
        chart.draw_series(index, name, each.steps)
    # Gaps cover the series, because a flat line would read as zero traffic.
    if counts.gaps:
        chart.draw_gaps(counts.gaps)
    return chart.pixels


class _StepChart:
    """Axes from `start` to `end` seconds, and from 0 to `max_value`."""

    def __init__(self, start: float, end: float, max_value: int) -> None:
        self._start, self._end, self._max_value = start, end, max_value
        self._canvas = Canvas(np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8))
        self.pixels = convert_to_rgb(self._canvas.pixels)

    def draw_title(self, title: str) -> None:
        self._canvas.draw_label(title, _LEFT, _TITLE_BOTTOM, _BACKGROUND_COLOR)

    def draw_value_axis(self) -> None:
        tick_step = round_up_tick_step(self._max_value / _MAX_VALUE_TICKS)
        for value in range(0, self._max_value + 1, tick_step):
            ends = self._convert_to_pixels([(self._start, value), (self._end, value)])
            self._canvas.draw_polyline(ends, _GRID_COLOR)
            bottom = ends[0, 1] + _LABEL_HALF_HEIGHT
            self._canvas.draw_label(str(value), _VALUE_LABEL_LEFT, bottom, _BACKGROUND_COLOR)

    def draw_time_axis(self) -> None:
        duration = self._end - self._start
        unit_seconds = next((unit for unit in (3600, 60) if duration > _MIN_TIME_UNITS * unit), 1)
        tick_step = unit_seconds * round_up_tick_step(duration / unit_seconds / _MAX_TIME_TICKS)
        first_tick = -int(-self._start // tick_step) * tick_step  # rounded up
        for time in range(first_tick, int(self._end) + 1, tick_step):
            ends = self._convert_to_pixels([(time, 0), (time, self._max_value)])
            self._canvas.draw_polyline(ends, _GRID_COLOR)
            text = f"{time // 3600}:{time // 60 % 60:02}:{time % 60:02}"
            left = ends[0, 0] - _TIME_LABEL_HALF_WIDTH
            self._canvas.draw_label(text, left, _TIME_LABEL_BOTTOM, _BACKGROUND_COLOR)

    def draw_series(self, index: int, name: str, steps: NDArray[np.float64]) -> None:
        # Each value has two vertices: at its own time, and at the time of the next value.
        vertices = np.concatenate([[(self._start, 0)], steps]).repeat(2, axis=0)
        vertices[:, 0] = np.r_[vertices[1:, 0], self._end]
        color, offset = get_class_color(index), _SERIES_OFFSETS[index % len(_SERIES_OFFSETS)]
        points = self._convert_to_pixels(vertices) - (0, offset)
        lengths = np.abs(np.diff(points, axis=0)).sum(axis=1).cumsum()
        splits = np.flatnonzero(np.diff(lengths // _MAX_POLYLINE_PIXELS))
        for first, last in pairwise([0, *splits.tolist(), len(points)]):
            self._canvas.draw_polyline(points[first : last + 1], color)
        bottom = _LEGEND_FIRST_BOTTOM + _LEGEND_LINE_HEIGHT * index
        self._canvas.draw_label(name[-_MAX_SERIES_NAME_LENGTH:], _LEGEND_LEFT, bottom, color)

    def draw_gaps(self, gaps: Sequence[tuple[float, float]]) -> None:
        self._canvas.draw_label("not observed", _LEGEND_LEFT, _TIME_LABEL_BOTTOM, _GAP_COLOR)
        for start, end in gaps:
            left, right = self._convert_to_pixels([(start, 0), (end, 0)])[:, 0].astype(int)
            self.pixels[_GAP_ROWS, left : right + 1] = _GAP_COLOR

    def _convert_to_pixels(
        self, points: Sequence[tuple[float, float]] | NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Convert (time, value) points to (x, y) in the image."""
        scale = (_RIGHT - _LEFT) / (self._end - self._start), (_TOP - _BOTTOM) / self._max_value
        return (np.asarray(points, np.float64) - (self._start, 0)) * scale + (_LEFT, _BOTTOM)
