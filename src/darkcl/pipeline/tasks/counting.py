"""The task of `darkcl count` and `darkcl.count`."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby
from pathlib import Path

from darkcl.analytics.clock import Clock
from darkcl.analytics.counter import Counter
from darkcl.analytics.counts import Counts
from darkcl.analytics.geometry import Line, Zone, validate_shapes_in_frame
from darkcl.errors import FormatError, UsageError
from darkcl.media.multiplexer import partition_sources
from darkcl.media.sources import Source
from darkcl.media.video.decoder import read_frame_size
from darkcl.model.detector import ClassSpec, DetectOptions, Detector, resolve_class_ids
from darkcl.model.model import Model
from darkcl.model.streaming import DetectionStream
from darkcl.outputs.group import identify_path
from darkcl.pipeline import stored_recordings
from darkcl.pipeline.counting_config import CountingConfig as CountingConfig
from darkcl.pipeline.counting_config import select_video_sources
from darkcl.pipeline.frame_skipping import MAX_SPAN_SECONDS, SkippingStream
from darkcl.pipeline.named_outputs import ReportPaths
from darkcl.pipeline.resume import get_file_fingerprint
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.sinks.count_files import (
    CHART_SUFFIX,
    MOVEMENTS_SUFFIX,
    TOTALS_SUFFIX,
    VISITS_SUFFIX,
    CameraFileSink,
    CountFileSink,
    CountReport,
)
from darkcl.pipeline.sinks.counts import CountSink, LiveCountSink, RecordingCountSink, RecountSink
from darkcl.pipeline.sinks.tracking import lower_threshold_for_tracking
from darkcl.pipeline.status import SourceResult
from darkcl.pipeline.tasks.base import ReadContext, SinkContext, SinkFactory, Task
from darkcl.reports.counts import list_crossing_columns, read_counts
from darkcl.study.database import DATABASE_NAME, StudyDatabase
from darkcl.study.recording import Recording, RecordingSettings
from darkcl.study.serialization import serialize_clock, serialize_layout

log = logging.getLogger("darkcl")

# In the detection key of a recording that has only the frames which its count needed.
_SKIPPING_KEY_INFIX = " skipping at "


@dataclass(frozen=True)
class CountingTask(Task):
    """Tracks objects, and saves their crossings, movements and visits. Images are ignored.

    Attributes:
        default_config: The settings of the sources that are not in `source_configs`.
        source_configs: Settings for single sources.
        blur: The classes to pixelate.
        may_skip_frames: Whether a job that draws nothing, and has no stride, may skip the frames
            of a file that the count does not need.
    """

    command = "count"
    shared_file_names = (DATABASE_NAME,)

    default_config: CountingConfig | None
    source_configs: Mapping[Source, CountingConfig] = field(default_factory=dict)
    blur: ClassSpec | None = None
    may_skip_frames: bool = True

    def get_config(self, source: Source) -> CountingConfig:
        if not (config := self.source_configs.get(source, self.default_config)):
            raise UsageError(f"{source.name} is not in source_configs, and default_config is None")
        return config

    def select_sources(self, sources: Sequence[Source]) -> Sequence[Source]:
        video_sources = select_video_sources(sources)
        for source in video_sources:
            if source.path and source.path.is_file():
                with suppress(FormatError):  # The job reports it when it reads the file.
                    shapes = self.get_config(source).layout.shapes
                    validate_shapes_in_frame(shapes, read_frame_size(source), source.name)
        return video_sources

    def validate_model(self, model: Model, options: DetectOptions) -> None:
        super().validate_model(model, options)
        for config in self._list_configs():
            for name in config.class_groups.keys() - set(model.names):
                location = config.class_locations.get(name, "class_groups")
                names = ", ".join(model.names)
                raise UsageError(f"{location}: the model has no class {name!r}; it has {names}")

    def get_sidecar_suffixes(self, source: Source) -> Sequence[str]:
        layout, suffixes = self.get_config(source).layout, [CHART_SUFFIX]
        if layout.lines:
            suffixes.append(TOTALS_SUFFIX)
        if layout.zones:
            suffixes.append(VISITS_SUFFIX)
        if layout.arms:
            suffixes.append(MOVEMENTS_SUFFIX)
        return suffixes

    def get_resume_fields(self, source: Source) -> dict[str, object]:
        config = self.get_config(source)
        layout = serialize_layout(config.layout)
        optional_fields = {
            **{k: layout[k] for k in ("arms", "ignored_regions", "ground_points", "class_groups")},
            "directions": [line["directions"] for line in layout["lines"] if "directions" in line],
            "clock": config.aligns_intervals and config.clock and serialize_clock(config.clock),
            "parts": [
                (get_file_fingerprint(p), part.start)
                for part in source.parts
                for p in part.source.paths
            ],
            "site": config.site_name,
            "every_frame": not self.may_skip_frames,
        }
        return {
            "line": list(map(_describe_shape, config.line_specs)),
            "zone": list(map(_describe_shape, config.zone_specs)),
            "interval": config.interval,
            "grid": False,
            **{key: value for key, value in optional_fields.items() if value},
            **super().get_resume_fields(source),
        }

    def get_detect_options(self, options: DetectOptions) -> DetectOptions:
        return lower_threshold_for_tracking(options)

    def find_boxes(
        self, context: ReadContext, options: DetectOptions
    ) -> Generator[FrameResult, None, None]:
        """Run the detector only on the sources whose boxes the study database lacks."""
        files, live_sources = partition_sources(context.sources)
        with stored_recordings.open_database(context, create=False) or nullcontext() as database:
            recordings = {
                source: database and self._find_recording(database, source, context)
                for source in (*files, *live_sources)
            }
            for recording, group in groupby(recordings, recordings.get):
                sources = list(group)
                if recording:
                    yield from stored_recordings.read_stored_results(
                        sources[0],
                        recording,
                        self.get_config(sources[0]).layout,
                        context,
                        has_skipped_frames=_has_skipping_key(recording.settings.detection_key),
                    )
                else:
                    yield from super().find_boxes(replace(context, sources=sources), options)

    def create_stream(self, detector: Detector, context: ReadContext) -> DetectionStream:
        if self._skips_frames(context):
            return SkippingStream(detector, context)
        return super().create_stream(detector, context)

    @contextmanager
    def open_sink_factory(self, named_paths: ReportPaths) -> Iterator[SinkFactory]:
        with closing(CountReport(named_paths, self._list_named_columns())) as named_report:
            yield partial(self._create_sinks, named_report)

    def load_result(self, source_result: SourceResult, json_path: Path) -> None:
        source_result.counts = read_counts(json_path)

    def merge_results(self, source_results: Sequence[SourceResult], paths: ReportPaths) -> None:
        with closing(CountReport(paths, self._list_named_columns())) as report:
            for source_result in source_results:
                assert source_result.counts
                report.add_source(source_result.counts)
                report.append_crossings(source_result.counts)
            report.save_json()

    def _list_configs(self) -> list[CountingConfig]:
        return list(filter(None, [self.default_config, *self.source_configs.values()]))

    def _list_named_columns(self) -> list[str]:
        configs = self._list_configs()
        has_live_source = any(source.source_type == "live" for source in self.source_configs)
        return list_crossing_columns(
            has_clock=has_live_source or any(config.clock for config in configs),
            has_speeds=any(config.ground_point_specs for config in configs),
            has_groups=any(config.class_groups for config in configs),
        )

    def _get_camera_key(self, source: Source, context: ReadContext) -> str:
        config = self.get_config(source)
        is_named = config.site_name is not None
        return stored_recordings.get_camera_key(source, config.layout, context, is_named=is_named)

    def _skips_frames(self, context: ReadContext) -> bool:
        has_stride = context.frame_range.stride > 1
        return self.may_skip_frames and not (has_stride or context.needs_every_frame)

    def _list_detection_keys(self, source: Source, context: ReadContext) -> list[str]:
        """Return the keys of the stored boxes that this job can use. The last is its own."""
        blur_filter = self.create_blur_filter(context)
        options = self.get_detect_options(context.detect_options)
        options = blur_filter.detect_options if blur_filter else options
        if not (key := stored_recordings.get_detection_key(source, options, context)):
            return []
        if not self._skips_frames(context):
            return [key]
        return [key, f"{key}{_SKIPPING_KEY_INFIX}{context.detect_options.threshold}"]

    def _find_recording(
        self, database: StudyDatabase, source: Source, context: ReadContext
    ) -> Recording | None:
        camera = self._get_camera_key(source, context)
        for key in self._list_detection_keys(source, context):
            if recording := stored_recordings.find_recording(database, camera, key):
                return recording
        return None

    def _find_detection_key(self, source: Source, context: ReadContext) -> str | None:
        """Return the key of the boxes that this job counts, which may be stored ones."""
        with stored_recordings.open_database(context, create=False) or nullcontext() as database:
            if recording := database and self._find_recording(database, source, context):
                return recording.settings.detection_key
        keys = self._list_detection_keys(source, context)
        return keys[-1] if keys else None

    def _create_sinks(self, named_report: CountReport, context: SinkContext) -> list[Sink]:
        result = context.source_result
        config = self.get_config(result.source)
        frame = context.first_result.frame
        validate_shapes_in_frame(
            config.layout.shapes, (frame.width, frame.height), frame.source.name
        )
        job = context.read_context
        detection_key = self._find_detection_key(result.source, job)
        is_skipping = self._skips_frames(job) and result.source.source_type != "live"
        is_skipping = _has_skipping_key(detection_key) if detection_key else is_skipping
        counter = Counter(
            config.layout.lines,
            config.layout.zones,
            context.threshold,
            result.source.name,
            min_frame_interval=MAX_SPAN_SECONDS if is_skipping else 0.0,
        )
        counts = result.counts = counter.counts.apply_layout(config.layout)
        counts.clock = (
            _read_system_clock(config, frame.time or 0) if result.is_camera else config.clock
        )
        if result.is_camera:  # It has no end, so its events must not accumulate in memory.
            counts.spill_events(job.study_directory)
        _log_settings(counts)
        sinks = [self._create_count_sink(counter, context, detection_key)]
        if result.paths:
            sink_type = CameraFileSink if result.is_camera else CountFileSink
            sinks.append(sink_type(counts, result.paths, named_report, config.interval))
        return sinks

    def _create_count_sink(
        self, counter: Counter, context: SinkContext, detection_key: str | None
    ) -> Sink:
        source, job = context.source_result.source, context.read_context
        layout = self.get_config(source).layout
        if not (job.study_directory or layout.arms or layout.ground_points):
            return CountSink(counter, layout, is_drawing=context.is_drawing)
        settings = self._make_settings(source, counter.counts, job, detection_key)
        if recording := context.first_result.stored_recording:
            context.source_result.is_recounted = True
            return RecountSink(recording, settings, counter.counts)
        database = stored_recordings.open_database(job, create=True)
        assert database
        sink_type = LiveCountSink if context.source_result.is_camera else RecordingCountSink
        camera = self._get_camera_key(source, job)
        return sink_type(counter, database, camera, settings, is_drawing=context.is_drawing)

    def _make_settings(
        self, source: Source, counts: Counts, context: ReadContext, detection_key: str | None
    ) -> RecordingSettings:
        config, model, directory = self.get_config(source), context.model, context.study_directory
        assert model
        paths = {part.source.name: part.source.path for part in source.parts}
        return RecordingSettings(
            source=source.name,
            layout=config.layout,
            class_names=list(model.names),
            clock=counts.clock,
            title=config.site_name or "",
            paths={
                name: identify_path(path, directory) or os.fspath(path)
                for name, path in (paths or {source.name: source.path}).items()
                if path and directory
            },
            fps=source.fps,
            stride=context.frame_range.stride,
            model=model.input_paths[0].stem if model.input_paths else "",
            blur_class_ids=[] if self.blur is None else resolve_class_ids(self.blur, model.names),
            detection_key=detection_key,
            tracking_key=stored_recordings.get_tracking_key(config.layout, context),
        )


def log_unreliable_counts(all_counts: Iterable[Counts]) -> bool:
    """Log an error for each count that is not valid, and return whether there is one."""
    unreliable_counts = [counts for counts in all_counts if counts.unreliable]
    for counts in unreliable_counts:
        log.error("%s: %s", counts.source, counts.unreliable)
    return bool(unreliable_counts)


def _has_skipping_key(detection_key: str | None) -> bool:
    return _SKIPPING_KEY_INFIX in (detection_key or "")


def _read_system_clock(config: CountingConfig, frame_time: float) -> Clock:
    if config.clock:
        log.warning("A camera has the system's clock, so the start time does not apply to it.")
    origin = datetime.now(UTC) - timedelta(seconds=frame_time)
    origin = origin.replace(microsecond=origin.microsecond // 1000 * 1000)
    return Clock(origin.astimezone(config.timezone), "the system clock", config.aligns_intervals)


def _log_settings(counts: Counts) -> None:
    if clock := counts.clock:
        start = clock.origin.isoformat(timespec="seconds")
        log.info("%s starts at %s, from %s.", counts.source, start, clock.basis)
    if calibration := counts.calibration:
        point_count = len(calibration.points)
        note = " (four always fit; a fifth would check them)" if point_count == 4 else ""
        message = "%s: the homography of %d ground points has a residual of %.2f m%s."
        log.info(message, counts.source, point_count, calibration.residual, note)


def _describe_shape(spec: Line | Zone | str) -> object:
    return spec if isinstance(spec, str) else (spec.name, spec.points)
