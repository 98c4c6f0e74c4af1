"""Traffic engineering statistics: speeds, headways and the peak hour."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from darkcl.analytics.counts import Counts
from darkcl.analytics.distribution import Distribution
from darkcl.analytics.event_batches import read_sorted_columns

QUARTER_HOUR_SECONDS = 900

_MIN_PEAK_COVERAGE = 0.9  # of an hour; with less, its volume says little


@dataclass
class FlowStatistics:
    """The crossings of one line in one direction. A statistic without data is None.

    Attributes:
        speeds: The reliable speeds, in km/h.
        headways: The seconds between consecutive crossings, in all lanes, with no gap between.
    """

    line: str
    direction: str
    crossing_count: int = 0
    speeds: Distribution = field(default_factory=Distribution)
    headways: Distribution = field(default_factory=Distribution)

    @property
    def mean_speed(self) -> float | None:
        return round(self.speeds.compute_mean(), 1) if len(self.speeds) else None

    @property
    def p85_speed(self) -> float | None:
        """The 85th percentile, interpolated linearly."""
        return round(self.speeds.compute_quantile(0.85), 1) if len(self.speeds) else None

    @property
    def mean_headway(self) -> float | None:
        return round(self.headways.compute_mean(), 2) if len(self.headways) else None

    @property
    def median_headway(self) -> float | None:
        return round(self.headways.compute_median(), 2) if len(self.headways) else None


class PeakHour(NamedTuple):
    """The busiest four consecutive quarter hours, which begin with that at `first_index`."""

    first_index: int
    volume: int
    factor: float  # the volume, over four times that of its busiest quarter hour


def summarize_flows(counts: Counts) -> list[FlowStatistics]:
    """Return the statistics of each line and direction."""
    flows = [FlowStatistics(line.name, each) for line in counts.lines for each in line.directions]
    gap_starts = np.array([start for start, _ in counts.gaps])
    last_times = [np.empty(0) for _ in flows]  # of each flow's earlier batches: one time, or none
    batches = read_sorted_columns(counts.crossings, "line", "direction", "speed_kmh")
    for times, lines, directions, speeds in batches:
        for index, flow in enumerate(flows):
            rows = np.flatnonzero((lines == flow.line) & (directions == flow.direction))
            flow.crossing_count += len(rows)
            flow_speeds = speeds[rows].astype(np.float64)  # None becomes NaN.
            flow.speeds.add_values(flow_speeds[~np.isnan(flow_speeds)])
            flow_times = np.concatenate([last_times[index], times[rows]])
            is_observed = np.diff(gap_starts.searchsorted(flow_times)) == 0
            flow.headways.add_values(np.diff(flow_times)[is_observed])
            last_times[index] = flow_times[-1:]
    return flows


def find_peak_hour(volumes: Sequence[int], observed_seconds: Sequence[float]) -> PeakHour | None:
    """Return the peak of consecutive quarter hours, or None without traffic in an observed hour."""
    best = None
    for index in range(len(volumes) - 3):
        hour = volumes[index : index + 4]
        coverage = sum(observed_seconds[index : index + 4]) / (4 * QUARTER_HOUR_SECONDS)
        if coverage >= _MIN_PEAK_COVERAGE and sum(hour) > (best.volume if best else 0):
            best = PeakHour(index, sum(hour), sum(hour) / (4 * max(hour)))
    return best
