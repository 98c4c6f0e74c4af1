"""Passing frame results to sinks, and each source's life cycle: open, write, finish, commit."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from darkcl.errors import DarkclError, UsageError
from darkcl.media.frame import Frame
from darkcl.media.multiplexer import partition_sources
from darkcl.media.sources import Source
from darkcl.outputs.manifest import Status
from darkcl.pipeline.config import JobConfig
from darkcl.pipeline.destination import Destination
from darkcl.pipeline.error_policy import ErrorPolicy
from darkcl.pipeline.named_outputs import ReportPaths
from darkcl.pipeline.plan import JobPlan
from darkcl.pipeline.scheduler import BackgroundScheduler
from darkcl.pipeline.sinks.annotated import (
    MAX_HELD_PIXEL_COUNT,
    AnnotatedImageSink,
    AnnotatedVideoSink,
    AnnotatingSink,
)
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.status import SourceResult
from darkcl.pipeline.tasks.base import ReadContext, SinkContext, SinkFactory
from darkcl.utils.timing import Stage, StageTimer


@dataclass(eq=False)
class _OpenSource:
    """A source that has given a frame. `sinks` is None until its outputs are open."""

    result: SourceResult
    is_image: bool
    is_concurrent: bool  # Another source's frame does not end it.
    destination: Destination | None = None
    sinks: Sequence[Sink] | None = None
    annotating_sink: Sink | None = None
    has_sink_error: bool = False  # in finishing, so the result files are not valid


@dataclass(kw_only=True)
class Dispatcher:
    """Sends each frame's result to the task's sinks and `sinks`, then draws it in the background.

    Leaving the `with` block joins the background threads and closes the named files.
    """

    config: JobConfig
    plan: JobPlan
    sinks: Sequence[Sink]
    preview_sinks: Sequence[Sink]
    errors: ErrorPolicy
    timer: StageTimer
    read_context: ReadContext
    on_source_finished: Callable[[SourceResult], None]
    frame_count: int = field(default=0, init=False)
    opened_results: list[SourceResult] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._results_by_source = {result.source: result for result in self.plan.shard}
        self._open_sources: dict[Source, _OpenSource] = {}
        self._outputs = self.plan.outputs
        self._save_annotated = bool(self._outputs and self._outputs.save_annotated)
        self._is_drawing = self._save_annotated or bool(self.preview_sinks)
        self._scheduler = BackgroundScheduler(
            self._outputs.session.batch_commits if self._outputs else nullcontext
        )
        self._sink_factory: SinkFactory | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self._scheduler.close()

    def dispatch_frame(self, result: FrameResult) -> None:
        frame = result.frame
        state = self._open_sources.get(frame.source) or self._begin_source(frame)
        if frame.source not in self.errors.unwritable_sources:
            self._write_frame(state, result)
        if state.is_image or frame.is_last:
            self._finish_source(state, has_ended=True)

    def apply_back_pressure(self) -> None:
        """Commit the sources that are done, and wait if too many frames are being drawn."""
        self._time_waiting(self._scheduler.apply_back_pressure)

    def finish_sources(self, *, has_ended: bool, is_truncated: bool) -> None:
        """Finish and commit the open sources. They are partial unless the input `has_ended`."""
        for state in list(self._open_sources.values()):
            state.result.is_truncated |= is_truncated
            state.result.is_ended_early = is_truncated
            self._finish_source(state, has_ended=has_ended)
        self._time_waiting(self._scheduler.drain_pending)

    def open_sink_factory(self, first_result: SourceResult | None = None) -> SinkFactory:
        """Open the named files, once. The first frame shows whether an address is a camera."""
        if not self._sink_factory:
            outputs = self._outputs
            paths = outputs.open_direct_files(first_result) if outputs else ReportPaths()
            self._sink_factory = self._stack.enter_context(
                self.config.task.open_sink_factory(paths)
            )
        return self._sink_factory

    def _time_waiting(self, wait: Callable[[], None]) -> None:
        outer_stage = self.timer.switch_stage(Stage.ENCODING if self._is_drawing else Stage.RESULTS)
        wait()
        self.timer.switch_stage(outer_stage)

    def _begin_source(self, first_frame: Frame) -> _OpenSource:
        # A new source means that an open file has ended, unless that file is interleaved.
        for state in list(self._open_sources.values()):
            if not state.is_concurrent:
                self._finish_source(state, has_ended=True)
        source = first_frame.source
        result = self._results_by_source[source]
        result.is_camera = first_frame.video_info.is_live
        result.decoder_names = first_frame.video_info.decoder_names
        result.is_truncated = self.config.frame_range.end is not None
        self.opened_results.append(result)
        is_live = source.source_type == "live"
        state = _OpenSource(result, first_frame.time is None, is_live or first_frame.is_interleaved)
        self._open_sources[source] = state
        return state

    def _open_outputs(self, state: _OpenSource, first_result: FrameResult) -> Sequence[Sink]:
        result = state.result
        state.destination = self._outputs.make_destination(result) if self._outputs else None
        if state.destination:
            result.paths = state.destination.open_files(is_camera=result.is_camera)
        context = SinkContext(
            source_result=result,
            is_image=state.is_image,
            is_drawing=self._is_drawing,
            threshold=self.config.detect_options.threshold,
            first_result=first_result,
            read_context=self.read_context,
        )
        task_sinks = self.open_sink_factory(result)(context)
        annotated_sinks = list(self.preview_sinks)
        if self._save_annotated and result.paths:
            sink_type = AnnotatedImageSink if state.is_image else AnnotatedVideoSink
            annotated_sinks.append(sink_type(result.paths.annotated_path))
        if annotated_sinks:
            state.annotating_sink = AnnotatingSink(
                annotated_sinks,
                reuse_pixels=state.is_image,
                max_held_pixel_count=self._get_max_held_pixel_count(result.source),
            )
        return [*task_sinks, *self.sinks]

    def _get_max_held_pixel_count(self, source: Source) -> int:
        """Files are drawn one at a time, but the recordings of all addresses at once."""
        if source.source_type != "live":
            return MAX_HELD_PIXEL_COUNT
        _, live_sources = partition_sources(self.read_context.sources)
        return MAX_HELD_PIXEL_COUNT // len(live_sources)

    def _write_frame(self, state: _OpenSource, result: FrameResult) -> None:
        try:
            if state.sinks is None:
                state.sinks = self._open_outputs(state, result)
            for sink in state.sinks:
                sink.write_frame(result)
        except UsageError:
            raise
        except DarkclError as error:
            self.errors.handle_write_error(state.result.source, error)
            return
        self.frame_count += 1 + result.frame.skipped_count
        if state.annotating_sink:
            self._scheduler.submit_work(
                partial(state.annotating_sink.write_frame, result),
                partial(self._check_work, state),
                is_ordered=not state.is_image or bool(self.preview_sinks),
                pixel_count=result.frame.width * result.frame.height,
            )

    def _finish_source(self, state: _OpenSource, *, has_ended: bool) -> None:
        result = state.result
        del self._open_sources[result.source]
        if state.sinks is None:
            return
        result.status = self.errors.get_status(result.source) if has_ended else Status.PARTIAL
        for sink in state.sinks:
            try:
                sink.finish_source(result)
            except DarkclError as error:
                state.has_sink_error = True
                self.errors.handle_write_error(result.source, error)
        commit = partial(self._commit_source, state)
        # A saved image is complete once it is written.
        if state.annotating_sink and (not state.is_image or self.preview_sinks):
            finish = partial(state.annotating_sink.finish_source, result)
            self._scheduler.submit_work(finish, commit, is_ordered=True)
        else:
            self._scheduler.submit_handler(commit)

    def _check_work(self, state: _OpenSource, future: Future[None]) -> None:
        try:
            future.result()
        except DarkclError as error:
            self.errors.handle_write_error(state.result.source, error)

    def _commit_source(self, state: _OpenSource, future: Future[None]) -> None:
        self._check_work(state, future)
        result = state.result
        result.status = min(result.status, self.errors.get_status(result.source))
        try:
            if state.destination:
                result.paths = state.destination.commit_files(result.status)
        except DarkclError as error:
            result.status = Status.PARTIAL
            self.errors.handle_write_error(result.source, error)
            return
        result.is_saved = not state.has_sink_error
        if result.status == Status.COMPLETE:
            self.on_source_finished(result)
