"""The task of `darkcl count --grid`."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from darkcl.analytics.geometry import Line, Zone
from darkcl.media.frame import Frame
from darkcl.media.multiplexer import read_first_frame
from darkcl.media.sources import Source
from darkcl.model.detector import ClassSpec
from darkcl.pipeline.config import OutputConfig
from darkcl.pipeline.output_paths import OutputPaths, plan_output_paths
from darkcl.pipeline.sinks.base import FrameResult
from darkcl.pipeline.tasks.base import ReadContext, Task
from darkcl.reports.grid import render_grid


@dataclass(frozen=True)
class GridTask(Task):
    """Saves each source's first frame as an image, with a coordinate grid and `shapes` drawn in.

    A source that cannot be read ends the job.
    """

    command = "count --grid"
    needs_model = False

    shapes: Sequence[Line | Zone] = ()
    source_shapes: Mapping[Source, Sequence[Line | Zone]] = field(default_factory=dict)

    def plan_outputs(
        self, sources: Sequence[Source], outputs: OutputConfig, input_paths: Sequence[Path]
    ) -> Sequence[OutputPaths]:
        images = [
            replace(source, source_type="image", stem=f"{source.stem}-grid") for source in sources
        ]
        output_paths = plan_output_paths(images, outputs.path, (), input_paths)
        return [replace(paths, has_sidecars=not paths.is_named) for paths in output_paths]

    def read_results(self, context: ReadContext) -> Generator[FrameResult, None, None]:
        for source in context.sources:
            frame = read_first_frame(source, context.frame_range, context.cancellation)
            if context.model and (blur_filter := self.create_blur_filter(context)):
                detector = context.model.create_detector(blur_filter.detect_options)
                result = FrameResult(frame, detector.detect_image(frame.pixels))
                frame = blur_filter.filter_result(result).frame
            shapes = self.source_shapes.get(source, self.shapes)
            yield FrameResult(Frame(render_grid(frame, shapes), source))


@dataclass(frozen=True)
class BlurredGridTask(GridTask):
    """Also pixelates the classes in `blur`, which takes a model."""

    needs_model = True

    blur: ClassSpec | None = None
