"""The task of `darkcl classify`."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.media.sources import Source
from darkcl.model.detector import DetectOptions
from darkcl.model.model import Model
from darkcl.outputs.validation import validate_output_paths
from darkcl.pipeline.config import OutputConfig
from darkcl.pipeline.named_outputs import ReportPaths
from darkcl.pipeline.sinks.base import FrameResult
from darkcl.pipeline.sinks.classification import ClassificationSink
from darkcl.pipeline.sinks.report_files import ReportFiles
from darkcl.pipeline.tasks.base import ReadContext, SinkFactory, Task
from darkcl.reports.classifications import CSV_HEADER


@dataclass(frozen=True)
class ClassificationTask(Task):
    """Saves the `top` classes of every frame of files, in the named JSON and CSV only.

    The job's `detect_options` and `frame_range` do not apply.
    """

    command = "classify"
    has_source_files = False

    top: int = 5

    def select_sources(self, sources: Sequence[Source]) -> Sequence[Source]:
        if any(source.source_type == "live" for source in sources):
            raise UsageError("classify takes files, not cameras or streams")
        return sources

    def validate_model(self, model: Model, options: DetectOptions) -> None:
        model.classify([], self.top)

    def plan_outputs(
        self, sources: Sequence[Source], outputs: OutputConfig, input_paths: Sequence[Path]
    ) -> Sequence[None]:
        validate_output_paths(outputs.named_paths, input_paths)
        return [None for _ in sources]

    def read_results(self, context: ReadContext) -> Generator[FrameResult, None, None]:
        assert context.model
        results = context.model.classify_files(context.sources, self.top, context.on_error)
        with closing(results):
            for frame, predictions in results:
                yield FrameResult(frame, predictions=predictions)

    @contextmanager
    def open_sink_factory(self, named_paths: ReportPaths) -> Iterator[SinkFactory]:
        with closing(ReportFiles(named_paths, CSV_HEADER)) as named_files:
            yield lambda context: [ClassificationSink(named_files)]
