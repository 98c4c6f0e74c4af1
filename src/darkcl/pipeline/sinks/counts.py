"""The sinks that produce a source's `Counts`: from frames, or from stored tracks."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from datetime import datetime
from itertools import repeat
from time import monotonic

import numpy as np

from darkcl.analytics.counter import Counter
from darkcl.analytics.counts import Counts, FileSpan
from darkcl.analytics.event_batches import read_sorted_columns
from darkcl.analytics.events import (
    TIME_DECIMALS,
    Crossing,
    CrossingColumns,
    Event,
    Movement,
    OccupancyChange,
)
from darkcl.analytics.layout import Layout
from darkcl.analytics.movements import find_movements
from darkcl.analytics.polygon import Polygon
from darkcl.analytics.recount import complete_crossings, recount_tracks, sort_movements
from darkcl.analytics.speeds import SPEED_WINDOW_SECONDS
from darkcl.analytics.trajectories import TrajectoryRecorder
from darkcl.media.frame import VideoInfo
from darkcl.outputs.manifest import Status
from darkcl.pipeline.sinks.base import Annotator, FrameResult, Sink
from darkcl.pipeline.status import SourceResult
from darkcl.reports.overlay import Overlay
from darkcl.reports.review_images import SlitScanner, TrackViews, encode_jpeg
from darkcl.study.database import StudyDatabase
from darkcl.study.recording import (
    Events,
    Recording,
    RecordingSettings,
    RecordingStatus,
    ReviewImage,
)
from darkcl.tracking.tracks import TrackUpdate
from darkcl.utils.garbage import pause_garbage_collection
from darkcl.vision.detections import Detections

log = logging.getLogger("darkcl")

_COMMIT_FRAME_COUNT = 1000  # of a file, which can be read again
_COMMIT_INTERVAL_SECONDS = 2.0  # of a camera, while it has no events


class CountSink(Sink):
    """Updates `counter` with one source's frames. With `is_drawing`, it sets their annotators.

    It is also an analyzer of `counter`, and so gets each frame's final tracks a few seconds later.
    """

    def __init__(self, counter: Counter, layout: Layout, *, is_drawing: bool) -> None:
        self._counter, self._counts = counter, counter.counts
        self._ignored_regions = list(map(Polygon, layout.ignored_regions))
        self._is_drawing = is_drawing
        self._overlay, self._final_overlay = Overlay(self._counts), Overlay(self._counts)
        self._final_annotators: deque[Future[Annotator]] = deque()  # of the undecided frames
        counter.add_analyzer(self)
        self._video_info, self._gaps_added_until = VideoInfo(), -math.inf

    def write_frame(self, result: FrameResult) -> None:
        frame = result.frame
        time, size = frame.time or 0, (frame.width, frame.height)
        self._video_info = frame.video_info
        self._add_gaps(until=time)
        detections = self._remove_ignored(result.detections)
        tracks = self._counter.update(
            detections,
            time,
            size,
            frame.duration,
            pixels=frame.pixels,
            frame_index=frame.index,
            skipped_count=frame.skipped_count,
        )
        if frame.video_info.is_live and not self._counts.began:
            self._counts.began = datetime.now().astimezone().isoformat(timespec="seconds")
        self._store_frame(result)
        if self._is_drawing:
            result.annotator = self._overlay.create_annotator(tracks)
            result.counters = self._overlay.get_totals()
            if not frame.video_info.is_live:  # A camera's preview must not lag.
                result.final_annotator = Future()
                self._final_annotators.append(result.final_annotator)

    def process_update(self, update: TrackUpdate) -> Sequence[Event]:
        if self._final_annotators:
            annotator = self._final_overlay.create_annotator(update)
            self._final_annotators.popleft().set_result(annotator)
        return ()

    def flush_events(self) -> Sequence[Event]:
        return ()

    def finish_source(self, source_result: SourceResult) -> None:
        # A file's decoder may have found gaps beyond the frame at which the job stopped.
        if source_result.status > Status.PARTIAL or source_result.is_camera:
            self._add_gaps(until=math.inf)
        counts, info = self._counter.finish(), self._video_info
        counts.files = [FileSpan(name, *_round_times(*span)) for name, *span in info.files]
        counts.overlaps = [_round_times(*overlap) for overlap in info.overlaps]
        self._store_results(source_result)

    def _store_frame(self, result: FrameResult) -> None:
        """Let a subclass store the frame that has just been tracked."""

    def _store_results(self, source_result: SourceResult) -> None:
        counts = self._counts
        for columns in read_sorted_columns(counts.take_crossings(), *CrossingColumns._fields[1:]):
            batch = CrossingColumns(*(column.tolist() for column in columns))
            clock_times = counts.format_clock_times(batch.time)
            counts.add_events(batch.create_crossings(clock_times, repeat(None)))

    def _remove_ignored(self, detections: Detections) -> Detections:
        for region in self._ignored_regions:
            centers = (detections.xyxy[:, :2] + detections.xyxy[:, 2:]).astype(np.float64) / 2
            detections = detections[~region.contains_points(centers)]
        return detections

    def _add_gaps(self, until: float) -> None:
        for start, end in self._video_info.gaps.get_between(self._gaps_added_until, until):
            self._counter.add_gap(start, end)
        self._gaps_added_until = until


class _StoringCountSink(CountSink):
    """Also stores the tracks in a new recording of `camera`. It closes `database`."""

    def __init__(
        self,
        counter: Counter,
        database: StudyDatabase,
        camera: str,
        settings: RecordingSettings,
        *,
        is_drawing: bool,
    ) -> None:
        super().__init__(counter, settings.layout, is_drawing=is_drawing)
        self._database, self._camera, self._settings = database, camera, settings
        self._recorder = TrajectoryRecorder()
        counter.add_analyzer(self._recorder)
        self._recording: Recording | None = None
        self._site_image = b""
        self._initialize_state()

    def _initialize_state(self) -> None:
        """Let a subclass create its attributes."""

    def finish_source(self, source_result: SourceResult) -> None:
        with self._database:
            if self._counts.frames:
                super().finish_source(source_result)

    def _get_recording(self) -> Recording:
        """Return the recording, which the first transaction creates."""
        if not self._recording:
            self._recording = Recording.create_empty(
                self._database, self._camera, self._settings, is_live=self._video_info.is_live
            )
            self._recording.write_site_image(self._site_image)
        return self._recording

    def _store_frame(self, result: FrameResult) -> None:
        self._site_image = self._site_image or encode_jpeg(result.frame.pixels)

    def _find_movements(self, recording: Recording, track_ids: list[int] | None) -> list[Movement]:
        counts, movements = self._counts, []
        for batch in recording.read_trajectories(track_ids) if counts.arms else ():
            movements += find_movements(batch, counts, recording.class_names)
        return sort_movements(movements)


class RecordingCountSink(_StoringCountSink):
    """Stores the tracks and the boxes of video files as they come, and the events at the end."""

    def _initialize_state(self) -> None:
        self._detections: list[tuple[float, Detections]] = []

    def _store_frame(self, result: FrameResult) -> None:
        super()._store_frame(result)
        if not self._recording:  # Its id orders the cameras, also if files are interleaved.
            with self._database.open_transaction():
                self._get_recording()
        unfiltered = result.unfiltered_detections
        boxes = result.detections if unfiltered is None else unfiltered
        self._detections.append((result.frame.time or 0, boxes))
        if len(self._detections) >= _COMMIT_FRAME_COUNT:
            with self._database.open_transaction():
                self._write_frames()

    def _write_frames(self) -> Recording:
        recording = self._get_recording()
        recording.write_tracks(self._recorder)
        recording.write_detections(self._detections)
        self._detections = []
        return recording

    def _store_results(self, source_result: SourceResult) -> None:
        counts, settings = self._counts, self._settings
        if source_result.is_ended_early:
            settings = replace(settings, detection_key=None)
        with self._database.open_transaction():
            recording = self._write_frames()
            counts.crossings = complete_crossings(counts.crossings, recording, counts)
            counts.add_events(self._find_movements(recording, None))
            recording.replace_results(settings, counts)
            recording.write_coverage(counts)
            recording.finish_writing(RecordingStatus[source_result.status.name])


class LiveCountSink(_StoringCountSink):
    """Commits a camera's events as they occur. A crossing is in the `Counts` once it is committed.

    A camera cannot be read again, so this also stores the thumbnails and the slit-scans.
    """

    def process_update(self, update: TrackUpdate) -> Sequence[Event]:
        self._views.add_tracks(update)
        self._hold_new_crossings()
        self._views.remove_tracks(update.ended.id)
        self._decided_count += 1
        return ()

    def flush_events(self) -> Sequence[Event]:
        self._hold_new_crossings()
        return ()

    def _store_frame(self, result: FrameResult) -> None:
        super()._store_frame(result)
        pixels, time = result.frame.pixels, result.frame.time or 0
        self._views.add_frame(pixels, time)
        for scanner in self._scanners:
            self._images += scanner.add_frame(pixels, time)
        # A speed needs the track for some time after the crossing.
        until = self._recorder.frame.time - (
            SPEED_WINDOW_SECONDS if self._counts.calibration else 0
        )
        has_events = len(self._counts.visits) > self._visit_count or any(
            crossing.time <= until + 10**-TIME_DECIMALS for crossing in self._held_crossings
        )
        if self._decided_count and (has_events or monotonic() >= self._next_commit_time):
            self._commit_events(until + 10**-TIME_DECIMALS)

    def _store_results(self, source_result: SourceResult) -> None:
        for scanner in self._scanners:
            self._images += scanner.take_strip(self._counts.observed_end)
        self._commit_events(math.inf)

    def _initialize_state(self) -> None:
        self._scanners = list(map(SlitScanner, self._counts.lines))
        self._views = TrackViews()
        self._decided_count = 0
        self._images: list[ReviewImage] = []
        self._held_crossings: list[Crossing] = []
        self._next_commit_time = -math.inf
        # The numbers of committed events.
        self._crossing_count = self._visit_count = 0
        self._change_counts = dict.fromkeys(self._counts.occupancy, 0)

    def _hold_new_crossings(self) -> None:
        crossings = self._counts.crossings[self._crossing_count :]
        del self._counts.crossings[self._crossing_count :]
        self._held_crossings += crossings
        self._images += map(self._views.make_thumbnail, crossings)

    def _get_decided_coverage(self) -> Counts:
        """Return the counts without the undecided frames, which a kill would leave unobserved."""
        counts, frame = self._counts, self._recorder.frame
        end = max(frame.time, counts.start)
        observed_end = end + frame.interval
        return replace(counts, end=end, observed_end=observed_end, frames=self._decided_count)

    def _commit_events(self, until: float) -> None:
        """Commit everything so far, except the crossings after `until`."""
        counts = self._counts
        crossings = [each for each in self._held_crossings if each.time <= until]
        occupancy = [
            OccupancyChange(zone, *change)
            for zone, changes in counts.occupancy.items()
            for change in changes[self._change_counts[zone] :]
        ]
        with self._database.open_transaction():
            recording = self._get_recording()
            ended_ids = recording.write_tracks(self._recorder)
            if math.isinf(until):
                ended_ids += self._recorder.active_ids
            crossings = complete_crossings(crossings, recording, counts)
            movements = self._find_movements(recording, ended_ids)
            visits = counts.visits[self._visit_count :]
            recording.write_events(Events(crossings, movements, visits, occupancy))
            recording.write_review_images(self._images)
            recording.write_coverage(counts if math.isinf(until) else self._get_decided_coverage())
        counts.add_events([*crossings, *movements])
        self._held_crossings = [each for each in self._held_crossings if each.time > until]
        self._crossing_count, self._visit_count = counts.total, len(counts.visits)
        self._change_counts = {zone: len(changes) for zone, changes in counts.occupancy.items()}
        self._images, self._next_commit_time = [], monotonic() + _COMMIT_INTERVAL_SECONDS


class RecountSink(Sink):
    """Fills in `counts` from the tracks of `recording`, at the only frame that it gets."""

    def __init__(self, recording: Recording, settings: RecordingSettings, counts: Counts) -> None:
        self._recording, self._settings, self._counts = recording, settings, counts

    @pause_garbage_collection()
    def write_frame(self, result: FrameResult) -> None:
        recording, counts = self._recording, self._counts
        recording.read_coverage(counts)
        # The same files may have been named differently, as from another working directory.
        names = dict(zip(recording.settings.paths, self._settings.paths, strict=True))
        counts.files = [span._replace(name=names[span.name]) for span in counts.files]
        recount_tracks(recording, counts)
        with recording.database.open_transaction():
            recording.replace_results(self._settings, counts)
            recording.write_coverage(counts)
            recording.write_site_image(encode_jpeg(result.frame.pixels))


def _round_times(start: float, end: float) -> tuple[float, float]:
    return round(start, TIME_DECIMALS), round(end, TIME_DECIMALS)
