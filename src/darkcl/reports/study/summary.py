"""One camera's results as the tables that the page and the workbook share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.analytics.aggregation import (
    Flow,
    IntervalTotal,
    aggregate_crossings,
    aggregate_movements,
    make_intervals,
)
from darkcl.analytics.statistics import (
    QUARTER_HOUR_SECONDS,
    PeakHour,
    find_peak_hour,
    summarize_flows,
)
from darkcl.study.recording import RecordingStatus
from darkcl.study.results import StudyCamera

Cell: TypeAlias = str | int | float | None
# A heading, the names of its columns, and counts with the shape (periods, columns).
ColumnBlock: TypeAlias = tuple[str, list[str], NDArray[np.int_]]

UNSEEN_ARM = "not seen"
_FULL_COVERAGE = 0.999


class Period(NamedTuple):
    """A quarter hour. `start` and `end` are in seconds of the recording."""

    start: float
    end: float
    coverage: float  # the observed fraction

    @property
    def is_partial(self) -> bool:
        return self.coverage < _FULL_COVERAGE


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    decimals: Mapping[int, int] = field(default_factory=dict)  # by negative column index


class FlowCounts:
    """The counts of some flows, by quarter hour and by class or class group.

    Attributes:
        counts: With the shape (periods, flows, groups).
        is_valid: By period, whether it has a count.
    """

    def __init__(
        self, name: str, totals: Iterable[IntervalTotal], summary: "CameraSummary"
    ) -> None:
        totals = list(totals)
        self.name, self.groups = name, summary.groups
        self.flows = list(dict.fromkeys(total.flow for total in totals))
        self.counts = np.zeros((len(summary.periods), len(self.flows), len(self.groups)), int)
        self.is_valid = [False] * len(summary.periods)
        for index, total in enumerate(totals):
            period, flow = divmod(index, len(self.flows))
            self.is_valid[period] |= total.class_counts is not None
            for class_name, count in (total.class_counts or {}).items():
                self.counts[period, flow, self.groups.index(summary.get_group(class_name))] += count
        self.volumes: list[int] = self.counts.sum(axis=(1, 2)).tolist()
        observed_seconds = [QUARTER_HOUR_SECONDS * period.coverage for period in summary.periods]
        self.peak: PeakHour | None = find_peak_hour(self.volumes, observed_seconds)

    @property
    def peak_periods(self) -> range:
        return range(self.peak.first_index, self.peak.first_index + 4) if self.peak else range(0)

    def list_direction_blocks(self) -> list[ColumnBlock]:
        """Return a line's counts for each direction, by class."""
        return [
            (str(direction), self.groups, self.counts[:, index])
            for index, (_, direction) in enumerate(self.flows)
        ]

    def sum_flows(self, periods: range | None = None) -> dict[Flow, int]:
        """Return each flow's total in `periods`, or in all."""
        counts = self.counts if periods is None else self.counts[periods]
        return dict(zip(self.flows, counts.sum(axis=(0, 2)).tolist(), strict=True))


class CameraSummary:
    """Everything that a report says about `camera`.

    Attributes:
        groups: The class groups, and the ungrouped classes, most frequent first.
        movements: The complete movements, if there are arms.
        incomplete_movements: Those with one arm.
    """

    def __init__(self, camera: StudyCamera) -> None:
        self.camera = camera
        counts = self.counts = camera.read_counts()
        is_path = camera.name in camera.settings.paths
        self.name = PurePath(camera.name).name if is_path else camera.name
        if counts.clock:
            counts.clock = replace(counts.clock, aligns_intervals=True)
        self.start, self.end = counts.get_time_range()
        self.periods = [
            Period(start, end, counts.get_observed_seconds(start, end) / (end - start))
            for start, end in make_intervals(counts, QUARTER_HOUR_SECONDS).bounds
        ]
        events = counts.crossings, counts.movements, counts.incomplete_movements
        group_counts: Counter[str] = Counter(dict.fromkeys(counts.class_groups.values(), 0))
        for name, count in Counter(each.name for part in events for each in part).items():
            group_counts[self.get_group(name)] += count
        self.groups = [group for group, _ in group_counts.most_common()]

        totals_by_line = defaultdict(list)
        for total in aggregate_crossings(counts, QUARTER_HOUR_SECONDS):
            totals_by_line[str(total.flow[0])].append(total)
        self.lines = [FlowCounts(name, totals, self) for name, totals in totals_by_line.items()]
        self.movements = self.incomplete_movements = None
        if counts.arms:
            totals = list(aggregate_movements(counts, QUARTER_HOUR_SECONDS))
            complete = (total for total in totals if all(total.flow))
            incomplete = (total for total in totals if not all(total.flow))
            self.movements = FlowCounts("Turning movements", complete, self)
            self.incomplete_movements = FlowCounts("Seen at one arm", incomplete, self)
        self.flows = [] if counts.unreliable else summarize_flows(counts)
        self.corrections = camera.read_corrections()
        self.site_image = camera.recordings[-1].read_site_image()

    @property
    def coverage(self) -> float:
        return self.counts.observed_seconds / max(self.end - self.start, 1e-3)

    @property
    def flow_counts(self) -> list[FlowCounts]:
        return [*filter(None, [self.movements]), *self.lines]

    def get_group(self, class_name: str) -> str:
        return self.counts.class_groups.get(class_name, class_name)

    def get_datetime(self, time: float) -> datetime | None:
        return self.counts.clock.get_datetime(time) if self.counts.clock else None

    def format_time(self, time: float, *, with_seconds: bool = False) -> str:
        """Return the time of day or, without a clock, the elapsed time."""
        if not (clock := self.counts.clock):
            minutes, seconds = divmod(int(time), 60)
            return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if with_seconds else "")
        return f"{clock.get_datetime(time):{'%H:%M:%S' if with_seconds else '%H:%M'}}"

    def format_moment(self, time: float) -> str:
        moment, text = self.get_datetime(time), self.format_time(time, with_seconds=True)
        return f"{moment:%Y-%m-%d} {text}" if moment else text

    def format_range(self, start: float, end: float) -> str:
        """Return `07:15-07:30`, with the date and the zone where the study needs them."""
        text = f"{self.format_time(start)}\N{EN DASH}{self.format_time(end)}"
        first, last = self.get_datetime(self.start), self.get_datetime(self.end - 1e-3)
        if first and last and (moment := self.get_datetime(start)):
            if first.date() != last.date():
                text = f"{moment:%a} {moment.day} {moment:%b} {text}"
            if first.utcoffset() != last.utcoffset():
                text += f" {moment:%Z}"
        return text

    def format_peak(self, flows: FlowCounts) -> str | None:
        periods = [self.periods[index] for index in flows.peak_periods]
        return self.format_range(periods[0].start, periods[-1].end) if periods else None

    def list_properties(self) -> list[tuple[str, str]]:
        """Return the labels and values that describe the survey."""
        counts, clock = self.counts, self.counts.clock
        observed = timedelta(seconds=round(counts.observed_seconds))
        properties = [
            ("Period", f"{self.format_moment(self.start)} to {self.format_moment(self.end)}"),
            ("Observed", f"{observed} ({self.coverage:.1%} of the period)"),
        ]
        if clock:
            zone = clock.timezone_name or clock.origin.tzname() or "Local time"
            properties.append(("Clock", f"{zone}, from {clock.basis}"))
        else:
            properties.append(("Clock", "Unknown; times count from the start of the recording"))
        members = defaultdict(list)
        for class_name, group in counts.class_groups.items():
            members[group].append(class_name)
        if members:
            groups = (f"{group}: {', '.join(names)}" for group, names in members.items())
            properties.append(("Classes", "; ".join(groups)))
        actions = Counter(correction.action for correction in self.corrections)
        details = ", ".join(f"{count} {action}" for action, count in actions.items())
        properties.append(("Corrections", f"{actions.total()} ({details})" if actions else "None"))
        return properties

    def list_warnings(self) -> list[str]:
        recording, warnings = self.camera.recordings[-1], []
        if self.counts.unreliable:
            warnings.append(f"There is no valid count: {self.counts.unreliable}.")
        if recording.status is RecordingStatus.PARTIAL and not recording.is_live:
            warnings.append("The count was interrupted before the end of the recording.")
        return warnings

    def list_movement_blocks(self) -> list[ColumnBlock]:
        """Return the movements that occurred from each arm, by destination."""
        assert self.movements
        flows, counts, blocks = self.movements.flows, self.movements.counts.sum(axis=2), []
        for arm in self.counts.arms:
            indices = [
                i for i, flow in enumerate(flows) if flow[0] == arm.name and counts[:, i].any()
            ]
            blocks.append(
                (f"From {arm.name} to", [str(flows[i][1]) for i in indices], counts[:, indices])
            )
        return blocks

    def make_overview_table(self) -> Table:
        rows: list[Sequence[Cell]] = []
        for flows in () if self.counts.unreliable else self.flow_counts:
            peak = flows.peak
            peak_cells = (peak.volume, round(peak.factor, 2)) if peak else (None, None)
            group_totals = flows.counts.sum(axis=(0, 1)).tolist()
            rows.append(
                (
                    flows.name,
                    sum(flows.volumes),
                    *group_totals,
                    self.format_peak(flows),
                    *peak_cells,
                )
            )
        peak_header = "Peak hour", "Peak volume", "Peak hour factor"
        return Table(("Count", "Total", *self.groups, *peak_header), rows, {-1: 2})

    def make_matrix_table(self, periods: range | None = None) -> Table:
        """Return the origin-destination matrix of `periods`, or of all."""
        assert self.movements
        names, totals = [arm.name for arm in self.counts.arms], self.movements.sum_flows(periods)
        matrix = np.array([[totals[origin, other] for other in names] for origin in names])
        matrix = np.c_[matrix, matrix.sum(axis=1)]
        rows = zip([*names, "Total"], [*matrix.tolist(), matrix.sum(axis=0).tolist()], strict=True)
        header = "From", *(f"To {name}" for name in names), "Total"
        return Table(header, [(name, *cells) for name, cells in rows])

    def make_class_table(self) -> Table:
        """Return the totals of each movement that occurred, complete or not, by class."""
        rows: list[Sequence[Cell]] = []
        for flows in filter(None, (self.movements, self.incomplete_movements)):
            for flow, cells in zip(flows.flows, flows.counts.sum(axis=0).tolist(), strict=True):
                if any(cells):
                    rows.append((*(arm or UNSEEN_ARM for arm in flow), *cells, sum(cells)))
        return Table(("From", "To", *self.groups, "Total"), rows)

    def make_speed_table(self) -> Table:
        header = ["Line", "Direction", "Crossings", "Mean headway (s)", "Median headway (s)"]
        rows: list[list[Cell]] = [
            [f.line, f.direction, f.crossing_count, f.mean_headway, f.median_headway]
            for f in self.flows
        ]
        if self.counts.calibration:
            header[3:3] = "With a speed", "Mean (km/h)", "85th percentile (km/h)"
            for row, flow in zip(rows, self.flows, strict=True):
                row[3:3] = len(flow.speeds), flow.mean_speed, flow.p85_speed
        return Table(header, rows, {-1: 2, -2: 2})

    def make_zone_table(self) -> Table:
        keys = "visits", "mean_dwell", "longest_dwell", "peak_occupancy"
        rows = [(zone, *map(t.get, keys)) for zone, t in self.counts.zone_totals().items()]
        return Table(
            ("Zone", "Visits", "Mean dwell (s)", "Longest dwell (s)", "Most at once"), rows
        )

    def make_coverage_table(self) -> Table:
        counts = self.counts
        spans = [(*gap, "Not observed") for gap in counts.gaps]
        spans += [(*overlap, "In two files, counted once") for overlap in counts.overlaps]
        return self._make_span_table("Interruption", sorted(spans))

    def make_file_table(self) -> Table:
        spans = [(start, end, PurePath(name).name) for name, start, end in self.counts.files]
        return self._make_span_table("File", spans)

    def _make_span_table(self, label: str, spans: Iterable[tuple[float, float, str]]) -> Table:
        rows = [
            (text, self.format_moment(start), self.format_moment(end), round(end - start, 1))
            for start, end, text in spans
        ]
        return Table((label, "From", "To", "Duration (s)"), rows)
