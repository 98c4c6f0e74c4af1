"""What a job reports: callbacks and status while it runs, and its result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from darkcl.errors import DarkclError
from darkcl.media.frame import Frame
from darkcl.media.sources import Source
from darkcl.outputs.manifest import Status
from darkcl.pipeline.output_paths import OutputPaths

if TYPE_CHECKING:
    from darkcl.analytics.counts import Counts
    from darkcl.model.model import Model


class JobState(Enum):
    PENDING = auto()
    STARTING = auto()  # compiling and connecting, until the first frame's result
    RUNNING = auto()
    FINISHED = auto()  # also if some sources failed
    CANCELLED = auto()
    FAILED = auto()  # `Job.run` raised


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    """A snapshot of this process's progress. `stage_seconds` is keyed by `utils.timing.Stage`."""

    state: JobState
    frame_count: int = 0
    finished_source_count: int = 0
    failure_count: int = 0
    stage_seconds: Mapping[str, float] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class SourceResult:
    """One source of a job, updated as it is processed.

    Attributes:
        index: Its position among the job's sources.
        paths: Its output paths: first as requested, then as staged, then as saved.
        status: PARTIAL unless it was read to its end and all its outputs were written.
        is_camera: Whether it cannot be read twice. An address shows that with its first frame.
        is_truncated: Whether the frame range or `Job.finish_early` may have ended it early.
        is_ended_early: Whether `Job.finish_early` has ended it.
        is_recounted: Whether its stored tracks were counted, and not its frames.
        is_saved: Whether its sinks have finished and its files have their final names.
        is_skipped: Whether an earlier run had finished it.
        decoder_names: The video decoders that gave its frames.
        encoder_name: The encoder of its annotated video, if it has one.
        counts: The result of a counting task.
    """

    source: Source
    index: int
    paths: OutputPaths | None = None
    status: Status = Status.PARTIAL
    is_camera: bool = False
    is_truncated: bool = False
    is_ended_early: bool = False
    is_recounted: bool = False
    is_saved: bool = False
    is_skipped: bool = False
    decoder_names: set[str] = field(default_factory=set)
    encoder_name: str | None = None
    counts: "Counts | None" = None


def sort_by_index(source_results: Iterable[SourceResult]) -> list[SourceResult]:
    return sorted(source_results, key=lambda source_result: source_result.index)


@dataclass(kw_only=True)
class JobResult:
    """The result of `Job.run`. On the root rank of an MPI job, it covers all ranks.

    Attributes:
        source_results: The sources that were skipped or gave a frame; files before live sources.
        stage_seconds: The job thread's time by `utils.timing.Stage`, without start-up.
        failures: The errors of the sources that could not be read or saved. They were logged.
        saved_paths: The files that this run wrote.
    """

    source_results: list[SourceResult] = field(default_factory=list)
    frame_count: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    failures: list[DarkclError] = field(default_factory=list)
    is_cancelled: bool = False
    has_write_failure: bool = False
    saved_paths: list[Path] = field(default_factory=list)

    @property
    def total_seconds(self) -> float:
        return sum(self.stage_seconds.values())

    @property
    def available_results(self) -> list[SourceResult]:
        """The sources that this run or an earlier one saved, in the order of the job's sources."""
        return sort_by_index(
            result for result in self.source_results if result.is_saved or result.is_skipped
        )


class JobCallbacks:
    """Override these to follow a job. They are never called concurrently, and may cancel it."""

    def on_model_loaded(self, model: "Model") -> None:
        """Receive the model that the job loaded from its `ModelConfig`."""

    def on_compile_progress(self, done_count: int, total_count: int) -> None:
        """Receive the number of that model's kernels that are compiled, and their total."""

    def on_state_change(self, state: JobState) -> None:
        """Receive the job's new state."""

    def on_tile_progress(self, done_count: int, total_count: int) -> None:
        """Receive the number of the current frame's tiles that are done, and their total."""

    def on_frame(self, frame: Frame) -> None:
        """Receive a frame that has passed through the sinks."""

    def on_source_finished(self, source_result: SourceResult) -> None:
        """Receive a source whose outputs are complete and have their final names."""

    def on_source_error(self, source: Source, error: DarkclError) -> None:
        """Receive an error in reading or saving `source`. The job has logged it."""
