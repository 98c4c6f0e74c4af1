"""The immutable description of a job."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.media.frame import FrameRange
from darkcl.media.sources import DEFAULT_OUTPUT_DIRECTORY, Source
from darkcl.model.detector import DetectOptions
from darkcl.model.model import Model
from darkcl.pipeline.model_config import ModelConfig
from darkcl.pipeline.tasks.base import Task
from darkcl.pipeline.tasks.detection import DetectionTask


@dataclass(frozen=True, kw_only=True)
class OutputConfig:
    """Where a job saves its results, under the policy of `darkcl.outputs`.

    Attributes:
        path: The output directory, or for one source, the annotated image or video.
        json_path: One JSON file for all sources; "-" is stdout. None gives each source its own.
        csv_path: The same for CSV.
        save_annotated: Whether to save an annotated image or video of each source.
    """

    path: Path = DEFAULT_OUTPUT_DIRECTORY
    json_path: Path | None = None
    csv_path: Path | None = None
    save_annotated: bool = True

    @property
    def named_paths(self) -> list[Path]:
        return [path for path in (self.json_path, self.csv_path) if path]


@dataclass(frozen=True, kw_only=True)
class ResumeConfig:
    """Makes a job record its finished sources in a journal.

    Attributes:
        skip_finished: Whether to skip the sources that an earlier run recorded.
        has_tile_flag: Whether `--tile` was given beside `--tile-size`. That changes no result, but
            it is part of the journal's digest.
    """

    skip_finished: bool = True
    has_tile_flag: bool = False


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    """Everything that determines a job's results.

    Attributes:
        sources: Files are begun in order. Live sources run together, after the files or with them.
        model: A loaded model, or how to load one.
        task: What to compute and save: detections, counts (with settings per source) and so on.
        detect_options: The threshold, classes, NMS and tiling.
        frame_range: The frames of each video and live source.
        outputs: None saves nothing.
        resume: None keeps no journal. A journal needs `outputs` and a `ModelConfig`.
        use_mpi: Whether to shard the sources over the ranks, if `mpiexec` started the process.
    """

    sources: Sequence[Source]
    model: Model | ModelConfig = field(default_factory=ModelConfig)
    task: Task = field(default_factory=DetectionTask)
    detect_options: DetectOptions = field(default_factory=DetectOptions)
    frame_range: FrameRange = field(default_factory=FrameRange)
    outputs: OutputConfig | None = None
    resume: ResumeConfig | None = None
    use_mpi: bool = False

    def __post_init__(self) -> None:
        if not self.sources:
            raise UsageError("sources is empty; a job needs at least one source")
        if self.resume and not self.outputs:
            raise UsageError("resume needs outputs, but outputs is None")
        if self.resume and not isinstance(self.model, ModelConfig):
            raise UsageError("resume needs a ModelConfig as model, but got a loaded Model")
