"""The results of counting one source."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from darkcl.analytics.clock import Clock
from darkcl.analytics.event_batches import count_values, read_columns
from darkcl.analytics.events import (
    TIME_DECIMALS,
    Crossing,
    Event,
    Movement,
    OccupancyChange,
    ReliabilityChange,
    Visit,
)
from darkcl.analytics.gaps import Gap, sum_gap_seconds
from darkcl.analytics.geometry import Line, Zone
from darkcl.analytics.layout import Layout
from darkcl.analytics.speeds import Calibration
from darkcl.analytics.spilled_list import SpilledList


class FileSpan(NamedTuple):
    """One file of a joined recording: its name, and its start and end in the recording's time."""

    name: str
    start: float
    end: float


@dataclass
class Counts:
    """The events of one source. Times are in seconds of the source.

    While a job counts a camera, the event lists are `SpilledList`s. Read them with `event_batches`.

    Attributes:
        source: The source's name.
        lines: The lines, with distinct names.
        zones: The zones, with distinct names.
        crossings: One `Crossing` per track and line crossed.
        visits: One `Visit` per stay of a track in a zone.
        occupancy: By zone name, a (time, track count) pair for each change.
        start: The time of the first frame.
        end: The time of the last frame.
        frames: The number of frames processed.
        began: For a live source, the ISO 8601 date and time of its first frame.
        observed_end: `end` plus the duration of the last frame.
        gaps: The sorted, disjoint (start, end) intervals that were not observed.
        unreliable: The reason why the counts are invalid, or None.
        arms: The arms of an intersection, with distinct names.
        movements: One `Movement` per track that entered and left by an arm.
        incomplete_movements: Those of the tracks that were seen at only one arm.
        clock: The date and time of second 0, if it is known.
        calibration: The homography that gave the speeds, if there were ground points.
        class_groups: By class name, the name of its group.
        files: The files of a joined recording.
        overlaps: The (start, end) intervals that two files cover. They are counted once.
    """

    source: str
    lines: list[Line]
    zones: list[Zone]
    crossings: list[Crossing] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    occupancy: dict[str, list[tuple[float, int]]] = field(default_factory=dict)
    start: float = 0.0
    end: float = 0.0
    frames: int = 0
    began: str | None = None
    observed_end: float = 0.0
    gaps: list[Gap] = field(default_factory=list)
    unreliable: str | None = None
    arms: list[Line] = field(default_factory=list)
    movements: list[Movement] = field(default_factory=list)
    incomplete_movements: list[Movement] = field(default_factory=list)
    clock: Clock | None = None
    calibration: Calibration | None = None
    class_groups: Mapping[str, str] = field(default_factory=dict)
    files: list[FileSpan] = field(default_factory=list)
    overlaps: list[Gap] = field(default_factory=list)

    def apply_layout(self, layout: Layout) -> Self:
        """Take the shapes and the settings of `layout`, and remove all events."""
        self.lines, self.zones, self.arms = [*layout.lines], [*layout.zones], [*layout.arms]
        self.calibration, self.class_groups = layout.calibration, layout.class_groups
        self._replace_events(lambda _: [], {zone.name: [] for zone in self.zones})
        return self

    def spill_events(self, directory: Path | None) -> None:
        """Make each event list a `SpilledList` in `directory`. Call it before the first event."""
        self._replace_events(lambda _: SpilledList(directory), self.occupancy)

    def load_events(self) -> None:
        """Make each event list a plain list again."""
        self._replace_events(list, self.occupancy)

    def take_crossings(self) -> Sequence[Crossing]:
        """Return `crossings`, and replace it with an empty list of the same kind."""
        crossings: Any = self.crossings
        is_spilled = isinstance(crossings, SpilledList)
        self.crossings = cast(Any, SpilledList(crossings.directory)) if is_spilled else []
        return cast(Sequence[Crossing], crossings)

    def _replace_events(self, convert: Callable[[Any], Any], occupancy: Mapping[str, Any]) -> None:
        self.crossings, self.visits = convert(self.crossings), convert(self.visits)
        self.movements = convert(self.movements)
        self.incomplete_movements = convert(self.incomplete_movements)
        self.occupancy = {zone: convert(changes) for zone, changes in occupancy.items()}

    def format_clock_times(self, times: Sequence[float]) -> Sequence[str | None]:
        """Return each of `times` as ISO 8601 text, or as None if there is no clock."""
        return self.clock.format_times(times) if self.clock else [None] * len(times)

    @property
    def total(self) -> int:
        """The number of crossings of all lines."""
        return len(self.crossings)

    @property
    def observed_seconds(self) -> float:
        """The seconds that the frames cover, excluding gaps."""
        return self.get_observed_seconds(-math.inf, math.inf)

    def add_events(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Crossing():
                    self.crossings.append(event)
                case Movement():
                    is_complete = event.origin and event.destination
                    (self.movements if is_complete else self.incomplete_movements).append(event)
                case Visit():
                    self.visits.append(event)
                case OccupancyChange():
                    self.occupancy[event.zone].append((event.time, event.occupancy))
                case ReliabilityChange():
                    self.unreliable = event.reason

    def get_observed_seconds(self, start: float, end: float) -> float:
        """Return the seconds of [start, end] that the frames cover, excluding gaps."""
        # Milliseconds, as in the JSON, so that counts read from it give the same result.
        start = max(start, round(self.start, TIME_DECIMALS))
        end = min(end, round(self.observed_end, TIME_DECIMALS))
        if end <= start:
            return 0.0
        seconds = end - start - sum_gap_seconds(self.gaps, start, end)
        return abs(round(seconds, TIME_DECIMALS))  # never -0.0

    def get_time_range(self) -> tuple[float, float]:
        """Return the start and end of the time that frames and gaps cover together."""
        times = [time for gap in self.gaps[:1] + self.gaps[-1:] for time in gap]
        if self.frames or not times:
            times += self.start, self.observed_end
        return min(times), max(times)

    def totals(self) -> dict[str, dict[str, dict[str, int]]]:
        """Return the number of crossings by line name, direction and class name."""
        totals: dict[str, dict[str, dict[str, int]]] = {
            line.name: {direction: {} for direction in line.directions} for line in self.lines
        }
        flow_counts = count_values(self.crossings, "line", "direction", "name")
        for (line, direction, name), count in flow_counts.items():
            totals[line][direction][name] = count
        return totals

    def movement_totals(self) -> dict[str, dict[str, dict[str, int]]]:
        """Return the number of complete movements by origin, destination and class name."""
        totals: dict[str, dict[str, dict[str, int]]] = {
            origin.name: {destination.name: {} for destination in self.arms} for origin in self.arms
        }
        flow_counts = count_values(self.movements, "origin", "destination", "name")
        for (origin, destination, name), count in flow_counts.items():
            totals[origin][destination][name] = count
        return totals

    def zone_totals(self) -> dict[str, dict[str, Any]]:
        """Return statistics by zone name.

        The keys are `visits` (a count), `mean_dwell` and `longest_dwell` (in seconds), and
        `occupancy` (the last track count) and `peak_occupancy`.
        """
        return {zone.name: self._summarize_zone(zone.name) for zone in self.zones}

    def _summarize_zone(self, zone: str) -> dict[str, Any]:
        visit_count, dwell_sum, longest_dwell = 0, 0.0, 0.0
        for columns in read_columns(self.visits, "zone", "dwell"):
            dwells = [dwell for name, dwell in zip(*columns, strict=True) if name == zone]
            visit_count, dwell_sum = visit_count + len(dwells), dwell_sum + sum(dwells)
            longest_dwell = max([longest_dwell, *dwells])
        changes = self.occupancy[zone]
        return {
            "visits": visit_count,
            "mean_dwell": round(dwell_sum / max(visit_count, 1), TIME_DECIMALS),
            "longest_dwell": longest_dwell,
            "occupancy": changes[-1][1] if changes else 0,
            "peak_occupancy": max((occupancy for _, occupancy in changes), default=0),
        }
