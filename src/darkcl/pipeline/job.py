"""`Job`: running a `JobConfig`, with cancellation and progress."""

from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, nullcontext

from darkcl.errors import DarkclError, UsageError
from darkcl.media.sources import Source
from darkcl.model.model import Model
from darkcl.pipeline.config import JobConfig
from darkcl.pipeline.dispatcher import Dispatcher
from darkcl.pipeline.error_policy import ErrorPolicy
from darkcl.pipeline.model_config import ModelConfig
from darkcl.pipeline.plan import JobPlan, plan_job
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.status import JobCallbacks, JobResult, JobState, JobStatus, SourceResult
from darkcl.pipeline.tasks.base import ReadContext
from darkcl.utils.cancellation import CancellationToken
from darkcl.utils.timing import Stage, StageTimer


class Job:
    """One run of `config`. While one thread is in `run`, any other may cancel it or get its status.

    A job installs no signal handler: use `cancel_on_signals(job.cancellation)`.
    """

    def __init__(self, config: JobConfig, callbacks: JobCallbacks | None = None) -> None:
        self.config = config
        self.cancellation = CancellationToken()
        self._callbacks = callbacks or JobCallbacks()
        self._errors = ErrorPolicy(self._callbacks)
        self._state = JobState.PENDING
        self._plan: JobPlan | None = None
        self._dispatcher: Dispatcher | None = None
        self._finished_source_count = 0
        self._should_finish_early = False

    def get_plan(self) -> JobPlan:
        """Validate the config, load the model and name the outputs, at the first call."""
        if not self._plan:
            self._plan = plan_job(self.config, self._load_model)
        return self._plan

    def run(self, sinks: Sequence[Sink] = (), preview_sinks: Sequence[Sink] = ()) -> JobResult:
        """Process the sources, and return when every output is closed.

        A source that cannot be read or saved is logged, and listed in the result's `failures`.

        Args:
            sinks: These get every source's results on this thread, after the task's own sinks.
            preview_sinks: These get the annotated frames, in order, on a background thread.

        Raises:
            DarkclError: If the config is invalid, or the model or the device fails.
        """
        if self._state is not JobState.PENDING:
            raise UsageError(f"a job runs only once, and this one is {self._state.name}")
        self._set_state(JobState.STARTING)
        try:
            result = self._run_plan(self.get_plan(), sinks, preview_sinks)
        except BaseException:
            self._set_state(JobState.FAILED)
            raise
        self._set_state(JobState.CANCELLED if result.is_cancelled else JobState.FINISHED)
        return result

    def cancel(self) -> None:
        """Stop after the current frame, and save the open sources as partial results."""
        self.cancellation.cancel()

    def finish_early(self) -> None:
        """Stop after the current frame, and save the open sources as complete results."""
        self._should_finish_early = True
        self.cancellation.cancel()

    def get_status(self) -> JobStatus:
        dispatcher = self._dispatcher
        return JobStatus(
            state=self._state,
            frame_count=dispatcher.frame_count if dispatcher else 0,
            finished_source_count=self._finished_source_count,
            failure_count=len(self._errors.failures),
            stage_seconds=dict(dispatcher.timer.stage_seconds) if dispatcher else {},
        )

    def has_started(self) -> bool:
        """Return whether a frame has arrived. Until then, there is nothing to save."""
        return self._state not in (JobState.PENDING, JobState.STARTING)

    def _run_plan(
        self, plan: JobPlan, sinks: Sequence[Sink], preview_sinks: Sequence[Sink]
    ) -> JobResult:
        outputs, timer = plan.outputs, StageTimer(Stage.NMS)
        context = ReadContext(
            sources=plan.pending_sources,
            model=plan.model,
            detect_options=self.config.detect_options,
            frame_range=self.config.frame_range,
            timer=timer,
            cancellation=self.cancellation,
            on_error=self._handle_read_error,
            on_tile=self._handle_tile_progress,
            study_directory=outputs.shared_directory if outputs else None,
            needs_every_frame=bool(sinks or preview_sinks or (outputs and outputs.save_annotated)),
            may_interleave=_may_interleave_files(plan, has_preview=bool(preview_sinks)),
        )
        self._dispatcher = Dispatcher(
            config=self.config,
            plan=plan,
            sinks=sinks,
            preview_sinks=preview_sinks,
            errors=self._errors,
            timer=timer,
            read_context=context,
            on_source_finished=self._handle_finished_source,
        )
        with outputs.session if outputs else nullcontext():
            try:
                result = self._process_shard(plan, self._dispatcher)
            except BaseException:
                if outputs:
                    outputs.abort_outputs()
                raise
            result = plan.sharding.gather_results(result)
            if outputs and plan.sharding.is_root:
                outputs.finish_outputs(result)
        return result

    def _process_shard(self, plan: JobPlan, dispatcher: Dispatcher) -> JobResult:
        timer = dispatcher.timer
        context = dispatcher.read_context
        has_ended = is_early = False
        with dispatcher, closing(self.config.task.read_results(context)) as frame_results:
            try:
                is_exhausted = self._process_frames(frame_results, dispatcher)
                is_early = self._should_finish_early and not is_exhausted
                has_ended = is_exhausted or is_early
            finally:
                dispatcher.finish_sources(has_ended=has_ended, is_truncated=is_early)
            timer.switch_stage(Stage.STARTUP)
            dispatcher.open_sink_factory()  # Without any frame, stdout still gets an empty result.
        stage_seconds = dict(timer.stage_seconds)
        stage_seconds.pop(Stage.STARTUP, None)
        skipped_results = [result for result in plan.shard if result.is_skipped]
        opened_results = sorted(
            dispatcher.opened_results, key=lambda result: result.source.source_type == "live"
        )
        return JobResult(
            source_results=skipped_results + opened_results,
            frame_count=dispatcher.frame_count,
            stage_seconds=stage_seconds,
            failures=list(self._errors.failures),
            is_cancelled=self.cancellation.is_cancelled and not has_ended,
            has_write_failure=bool(self._errors.unwritable_sources),
        )

    def _process_frames(self, frame_results: Iterable[FrameResult], dispatcher: Dispatcher) -> bool:
        """Run the main loop, and return whether it reached the end of the sources."""
        if self.cancellation.is_cancelled:
            return False
        try:
            for frame_result in frame_results:
                dispatcher.timer.switch_stage(Stage.RESULTS)
                if self._state is JobState.STARTING:
                    self._set_state(JobState.RUNNING)
                dispatcher.dispatch_frame(frame_result)
                self._callbacks.on_frame(frame_result.frame)
                dispatcher.apply_back_pressure()
                if self.cancellation.is_cancelled or self._errors.has_fatal_error:
                    return False
                dispatcher.timer.switch_stage(Stage.NMS)
        except CancelledError:  # from a wait for a camera, the compiler, or a long run of tiles
            if not self.cancellation.is_cancelled:
                raise
            return False
        return True

    def _set_state(self, state: JobState) -> None:
        self._state = state
        self._callbacks.on_state_change(state)

    def _load_model(self, model_config: ModelConfig) -> Model:
        model = model_config.load_model(self._handle_compile_progress)
        self._callbacks.on_model_loaded(model)
        return model

    def _handle_compile_progress(self, done_count: int, total_count: int) -> None:
        self._callbacks.on_compile_progress(done_count, total_count)
        if self._dispatcher:  # Only the main loop handles CancelledError.
            self.cancellation.raise_if_cancelled()

    def _handle_tile_progress(self, done_count: int, total_count: int) -> None:
        self._callbacks.on_tile_progress(done_count, total_count)
        self.cancellation.raise_if_cancelled()

    def _handle_read_error(self, source: Source, error: DarkclError) -> None:
        self._errors.handle_read_error(source, error)
        self.cancellation.raise_if_cancelled()

    def _handle_finished_source(self, source_result: SourceResult) -> None:
        self._finished_source_count += 1
        if outputs := self.get_plan().outputs:
            outputs.record_finished(source_result)
        self._callbacks.on_source_finished(source_result)


def _may_interleave_files(plan: JobPlan, *, has_preview: bool) -> bool:
    """Return whether several files may be open at once.

    A drawn file holds seconds of frames and an encoder, which uses every core by itself.
    """
    outputs = plan.outputs
    needs_order = has_preview or (outputs and (outputs.save_annotated or outputs.has_direct_files))
    return len(plan.pending_sources) > 1 and not needs_order
