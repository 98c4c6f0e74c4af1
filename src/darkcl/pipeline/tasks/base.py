"""The interface between a job and its task."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from darkcl.media.frame import FrameRange
from darkcl.media.multiplexer import ErrorHandler
from darkcl.media.sources import Source
from darkcl.model.detector import ClassSpec, DetectOptions, Detector, resolve_class_ids
from darkcl.model.model import Model
from darkcl.model.streaming import DetectionStream
from darkcl.pipeline.named_outputs import ReportPaths
from darkcl.pipeline.output_paths import OutputPaths, plan_output_paths
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.status import SourceResult
from darkcl.utils.cancellation import CancellationToken
from darkcl.utils.timing import StageTimer

if TYPE_CHECKING:
    from darkcl.pipeline.blur import BlurFilter
    from darkcl.pipeline.config import OutputConfig


@dataclass(frozen=True, kw_only=True)
class ReadContext:
    """What `Task.read_results` works on. `model` is None if the task needs none.

    Attributes:
        study_directory: The directory of the files that all sources share, if the job has one.
        needs_every_frame: Whether anything but the task's own sinks consumes the frames.
        may_interleave: Whether the job's outputs are the same if frames of several files alternate.
    """

    sources: Sequence[Source]
    model: Model | None
    detect_options: DetectOptions
    frame_range: FrameRange
    timer: StageTimer
    cancellation: CancellationToken
    on_error: ErrorHandler
    on_tile: Callable[[int, int], None]
    study_directory: Path | None = None
    needs_every_frame: bool = True
    may_interleave: bool = False


@dataclass(frozen=True, kw_only=True)
class SinkContext:
    """A source that has given its first frame.

    Attributes:
        source_result: Its `paths` are those to write to, or None if the job saves nothing.
        is_drawing: Whether anything uses `FrameResult.annotator`.
        threshold: The user's threshold, which may be above the one that the detector uses.
    """

    source_result: SourceResult
    is_image: bool
    is_drawing: bool
    threshold: float
    first_result: FrameResult
    read_context: ReadContext


SinkFactory: TypeAlias = Callable[[SinkContext], Sequence[Sink]]


class Task:
    """The base of all tasks: it runs the detector and has no sinks. Methods are in call order."""

    # The owner of the task's files in an output directory's manifest, so a stored name.
    command: ClassVar[str]
    needs_model: ClassVar[bool] = True
    # Whether each source has its own result files, from which the named ones can be merged.
    has_source_files: ClassVar[bool] = True
    # The files in the output directory that all sources share, and that the task updates in place.
    shared_file_names: ClassVar[Sequence[str]] = ()

    blur: ClassSpec | None = None  # the classes to pixelate

    def select_sources(self, sources: Sequence[Source]) -> Sequence[Source]:
        """Return the sources to process, or raise UsageError."""
        return sources

    def validate_model(self, model: Model, options: DetectOptions) -> None:
        """Raise UsageError if `model` does not suit the task or `options`."""
        model.create_detector(options)
        if self.blur is not None:
            resolve_class_ids(self.blur, model.names)

    def plan_outputs(
        self, sources: Sequence[Source], outputs: "OutputConfig", input_paths: Sequence[Path]
    ) -> Sequence[OutputPaths | None]:
        """Return each source's paths, or raise DarkclError if an output is among `input_paths`."""
        return plan_output_paths(sources, outputs.path, outputs.named_paths, input_paths)

    def get_sidecar_suffixes(self, source: Source) -> Sequence[str]:
        """Return the suffixes of the files of `source` besides its JSON, CSV and annotated copy."""
        return ()

    def get_resume_fields(self, source: Source) -> dict[str, object]:
        """Return the task's part of the resume digest, which is a stored format."""
        return {} if self.blur is None else {"blur": self.blur}

    def get_detect_options(self, options: DetectOptions) -> DetectOptions:
        """Return the detector's options, given the user's."""
        return options

    def read_results(self, context: ReadContext) -> Generator[FrameResult, None, None]:
        """Yield the frames of the sources, each with the model's results."""
        blur_filter = self.create_blur_filter(context)
        options = self.get_detect_options(context.detect_options)
        results = self.find_boxes(context, blur_filter.detect_options if blur_filter else options)
        with closing(results):
            yield from map(blur_filter.filter_result, results) if blur_filter else results

    def create_blur_filter(self, context: ReadContext) -> "BlurFilter | None":
        if self.blur is None or not context.model:
            return None
        from darkcl.pipeline.blur import BlurFilter  # deferred: most jobs start faster without it

        options = self.get_detect_options(context.detect_options)
        return BlurFilter(self.blur, options, list(context.model.names))

    def find_boxes(
        self, context: ReadContext, options: DetectOptions
    ) -> Generator[FrameResult, None, None]:
        """Yield the frames of the sources, each with the boxes that `options` select."""
        assert context.model
        detector = context.model.create_detector(options)
        detector.on_tile = context.on_tile
        stream = self.create_stream(detector, context)
        results = stream.read_detections(
            context.sources,
            context.frame_range,
            context.on_error,
            may_interleave=context.may_interleave,
        )
        with closing(results):
            for frame, detections in results:
                yield FrameResult(frame, detections)

    def create_stream(self, detector: Detector, context: ReadContext) -> DetectionStream:
        return DetectionStream(detector, context.timer, context.cancellation)

    def open_sink_factory(self, named_paths: ReportPaths) -> AbstractContextManager[SinkFactory]:
        """Open the files that all sources share, for a function that creates a source's sinks."""
        return nullcontext(lambda context: ())

    def load_result(self, source_result: SourceResult, json_path: Path) -> None:
        """Fill in the result of a skipped source from the JSON that an earlier run wrote."""

    def merge_results(self, source_results: Sequence[SourceResult], paths: ReportPaths) -> None:
        """Write the records of sources that have their own files to the named files."""
