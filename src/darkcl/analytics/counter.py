"""The facade that connects a tracker to the analyzers of one source."""

import math
from collections.abc import Iterable

from darkcl.analytics.counts import Counts
from darkcl.analytics.events import TIME_DECIMALS, Analyzer
from darkcl.analytics.gaps import insert_gap, sum_gap_seconds
from darkcl.analytics.geometry import (
    Coordinates,
    Line,
    Zone,
    parse_lines,
    parse_zones,
    validate_shapes_in_frame,
)
from darkcl.analytics.line_crossing import LineCrossingAnalyzer
from darkcl.analytics.reliability import ReliabilityAnalyzer
from darkcl.analytics.zone_occupancy import ZoneOccupancyAnalyzer
from darkcl.errors import UsageError
from darkcl.tracking.config import TrackerConfig
from darkcl.tracking.interpolation import interpolate_updates
from darkcl.tracking.lookahead import Lookahead
from darkcl.tracking.supervision_input import SupervisionDetections
from darkcl.tracking.tracker import Tracker
from darkcl.tracking.tracks import OnlineUpdate, TrackUpdate
from darkcl.vision.detections import DEFAULT_THRESHOLD, Detections
from darkcl.vision.image import Pixels

# Tracks continue across a gap of a few frames. After a longer one, another vehicle may have
# reached the predicted position.
_MAX_TRACKED_GAP_SECONDS = 0.35


class Counter:
    """Counts the boxes of any detector: call `update` with each frame, then `finish`.

    Args:
        lines: `Line` objects, coordinates in pixels, or text such as `gate=0,200,640,200`.
        zones: `Zone` objects, coordinates in pixels, or text such as `bay=0,0,90,0,90,40`.
        threshold: The score that an object must reach at least once to be counted.
        source: The source's name, for the results and for error messages.
        config: The tracker's other thresholds.
        min_frame_interval: The analyzers assume at least this many seconds between frames. A
            recount assumes a constant interval, so set it to the longest if frames are skipped.

    Attributes:
        counts: The results so far. Until `finish`, its events lag by the tracker's lookahead.
        tracker: The `Tracker`. Run the detector with the threshold `tracker.floor`.
    """

    def __init__(
        self,
        lines: Iterable[Line | Coordinates] = (),
        zones: Iterable[Zone | Coordinates] = (),
        threshold: float = DEFAULT_THRESHOLD,
        source: str = "the image",
        *,
        config: TrackerConfig | None = None,
        min_frame_interval: float = 0.0,
    ) -> None:
        counts = self.counts = Counts(source, parse_lines(lines), parse_zones(zones))
        counts.occupancy = {zone.name: [] for zone in counts.zones}
        self.tracker = Tracker(threshold, config=config)
        self._lookahead = Lookahead(self.tracker)
        self._analyzers: list[Analyzer] = []
        if counts.lines:
            self._analyzers.append(LineCrossingAnalyzer(counts.lines))
        self._analyzers.extend(ZoneOccupancyAnalyzer(zone) for zone in counts.zones)
        self._reliability = ReliabilityAnalyzer([*counts.lines, *counts.zones])
        self._frame_interval = 0.0  # the last one that contains no gap
        self._min_frame_interval = min_frame_interval
        self._last_update: TrackUpdate | None = None
        self._is_after_gap = False

    def update(
        self,
        detections: Detections | SupervisionDetections,
        time: float,
        size: tuple[int, int] | None = None,
        duration: float | None = None,
        *,
        pixels: Pixels | None = None,
        frame_index: int | None = None,
        skipped_count: int = 0,
    ) -> OnlineUpdate:
        """Track and analyze one frame.

        Args:
            detections: The frame's boxes, with scores down to `tracker.floor`. They may be
                `supervision.Detections`.
            time: The frame's time in seconds.
            size: The frame's width and height in pixels. Lines near its edge need it.
            duration: The seconds that the frame represents, including frames skipped by a stride.
                The default is the last frame interval.
            pixels: The frame's image. With it, color decides where the motion is ambiguous.
            frame_index: The `frame` of its crossings. The default counts the calls from 0.
            skipped_count: The number of frames just before this one that were skipped as
                unnecessary. Their tracks are interpolated, and `counts.frames` includes them.

        Returns:
            The provisional tracks, whose `detections` are this frame's objects with their ids.
        """
        counts = self.counts
        if not counts.frames:
            if size:
                validate_shapes_in_frame([*counts.lines, *counts.zones], size, counts.source)
            counts.start = time
        elif time > counts.end and not self._is_after_gap:
            self._frame_interval = time - counts.end
        counts.frames += skipped_count
        frame_index = counts.frames if frame_index is None else frame_index
        counts.frames, counts.end = counts.frames + 1, time
        self._is_after_gap = False
        counts.observed_end = time + (duration or self._frame_interval)

        update = self.tracker.track_frame(
            detections,
            time,
            size,
            pixels=pixels,
            frame_index=frame_index,
            skipped_count=skipped_count,
        )
        counts.add_events(self._reliability.process_update(update))
        self._analyze_updates(self._lookahead.add_update(update))
        return update

    def add_analyzer(self, analyzer: Analyzer) -> None:
        """Also pass every frame's final tracks to `analyzer`. Call it before the first `update`."""
        self._analyzers.append(analyzer)

    def add_gap(self, start: float, end: float) -> None:
        """Record that the source was not observed from `start` to `end`, in seconds.

        Call it before `update` with the first frame after the gap. Overlapping gaps are merged.
        """
        if not -math.inf < start <= end < math.inf:
            raise UsageError(f"a gap needs finite times with start <= end, got {start} and {end}")
        counts = self.counts
        start, end = round(float(start), TIME_DECIMALS), round(float(end), TIME_DECIMALS)
        if start < end:
            insert_gap(counts.gaps, start, end)
            self._is_after_gap = True
        if sum_gap_seconds(counts.gaps, counts.end, math.inf) > _MAX_TRACKED_GAP_SECONDS:
            self.finish()
            self.tracker.end_all_tracks()

    def finish(self) -> Counts:
        """Count the last frames, end the open visits and lost tracks, and return the results."""
        self._analyze_updates(self._lookahead.flush_updates())
        self._last_update = None  # Nothing is interpolated across a gap.
        self._reliability.clear_frames()
        for analyzer in self._analyzers:
            self.counts.add_events(analyzer.flush_events())
        return self.counts

    def _analyze_updates(self, updates: Iterable[TrackUpdate]) -> None:
        for update in updates:
            if update.frame.interval < self._min_frame_interval:
                frame = update.frame._replace(interval=self._min_frame_interval)
                update = update._replace(frame=frame)
            if update.frame.skipped_count and self._last_update:
                for skipped_update in interpolate_updates(self._last_update, update):
                    self._run_analyzers(skipped_update)
            self._run_analyzers(update)
            self._last_update = update

    def _run_analyzers(self, update: TrackUpdate) -> None:
        for analyzer in self._analyzers:
            self.counts.add_events(analyzer.process_update(update))
