"""The task of `darkcl detect`."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from darkcl.media.sources import Source
from darkcl.model.detector import ClassSpec, DetectOptions
from darkcl.pipeline.named_outputs import ReportPaths
from darkcl.pipeline.sinks.base import Sink
from darkcl.pipeline.sinks.crops import CropSink
from darkcl.pipeline.sinks.detections import (
    ImageDetectionSink,
    VideoDetectionSink,
    append_source_files,
)
from darkcl.pipeline.sinks.report_files import ReportFiles
from darkcl.pipeline.sinks.tracking import ThresholdSink, TrackingSink, lower_threshold_for_tracking
from darkcl.pipeline.status import SourceResult
from darkcl.pipeline.tasks.base import SinkContext, SinkFactory, Task
from darkcl.reports.detections import CSV_HEADER


@dataclass(frozen=True, kw_only=True)
class DetectionTask(Task):
    """Saves every box as JSON and CSV.

    Attributes:
        track: Whether to give each object in a video an id.
        save_crops: Whether to also save each box as an image.
        blur: The classes to pixelate.
    """

    command = "detect"

    track: bool = False
    save_crops: bool = False
    blur: ClassSpec | None = None

    def get_resume_fields(self, source: Source) -> dict[str, object]:
        return {"track": self.track, "crops": self.save_crops} | super().get_resume_fields(source)

    def get_detect_options(self, options: DetectOptions) -> DetectOptions:
        return lower_threshold_for_tracking(options) if self.track else options

    @contextmanager
    def open_sink_factory(self, named_paths: ReportPaths) -> Iterator[SinkFactory]:
        with closing(ReportFiles(named_paths, CSV_HEADER)) as named_files:
            yield partial(self._create_sinks, named_files)

    def merge_results(self, source_results: Sequence[SourceResult], paths: ReportPaths) -> None:
        with closing(ReportFiles(paths, CSV_HEADER)) as named_files:
            for source_result in source_results:
                assert source_result.paths
                append_source_files(named_files, source_result.paths)

    def _create_sinks(self, named_files: ReportFiles, context: SinkContext) -> list[Sink]:
        sinks: list[Sink] = []
        if self.track:
            sink_type = ThresholdSink if context.is_image else TrackingSink
            sinks.append(sink_type(context.threshold))
        paths = context.source_result.paths
        if not paths:
            return sinks
        # This comes first because it may raise, and the next sinks open files.
        crop_sinks = [CropSink(paths.get_sidecar_path(".crops"))] if self.save_crops else []
        if context.is_image:
            sinks.append(ImageDetectionSink(paths, named_files, context.source_result.index + 1))
        else:
            sinks.append(VideoDetectionSink(paths, named_files))
        return [*sinks, *crop_sinks]
