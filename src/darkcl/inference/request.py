"""One batch in flight: one upload, the kernels of all three stages, and one download."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.device.context import Buffer, Event
from darkcl.device.queue import Queue
from darkcl.inference.executable import Executable
from darkcl.inference.input_stages import InputStage, RequestOptions
from darkcl.inference.output_stages import OutputStage
from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import Storage
from darkcl.runtime.program import Program


class StageTypes(NamedTuple):
    """The stages before and after the body."""

    input_type: type[InputStage]
    output_type: type[OutputStage]

    def create_stages(self, executable: Executable) -> tuple[InputStage, OutputStage]:
        output_stage = self.output_type(executable)
        input_stage = self.input_type(
            executable.workspace,
            executable.input,
            output_stage.candidate_buffer,
            executable.graph.input_format,
        )
        return input_stage, output_stage

    def build_launches(self, executable: Executable) -> list[Launch]:
        """Build the launches of new stages, whose programs every request of `executable` shares."""
        stages = self.create_stages(executable)
        return [launch for stage in stages for launch in stage.build_launches()]


class _Submission(NamedTuple):
    """The state of a batch between `submit_batch` and `read_results`.

    `upload` and `result_buffer` are never read but must stay referenced. Releasing an upload's
    event blocks until it is complete, which would delay the kernels that are enqueued behind it.
    """

    inputs: Any
    options: RequestOptions
    upload: Event | list[Buffer]
    result_buffer: Buffer
    download_event: Event


class InferenceRequest:
    """Reusable transfer buffers around an executable's body.

    Call `submit_batch`, `wait_for_download` and `read_results` in that order. With two requests,
    one batch's transfers overlap the other's kernels.
    """

    def __init__(self, executable: Executable, stage_types: StageTypes) -> None:
        self.executable, self.stage_types = executable, stage_types
        self._workspace = workspace = executable.workspace
        self._input_stage, self._output_stage = stage_types.create_stages(executable)
        self._output_program = Program(workspace, self._output_stage.build_launches())
        self._result_buffer = workspace.get_buffer(self._output_stage.result_storage)
        self._bound_upload_storage: Storage | None = None
        self._submission: _Submission | None = None

    def submit_batch(
        self, inputs: Any, options: RequestOptions, upload_queue: Queue | None
    ) -> None:
        """Enqueue a batch. On a separate `upload_queue`, its upload overlaps the previous batch."""
        queue = self._workspace.queue
        upload = self._start_upload(self._input_stage.prepare_upload(inputs, options), upload_queue)
        self._output_stage.upload_settings(inputs, options)
        result_array, result_buffer = self._output_stage.prepare_download(), self._result_buffer
        if self._output_stage.writes_in_place:
            result_buffer = self._workspace.device.wrap_array(result_array, is_written=True)
            self._output_program.rebind_storage(self._output_stage.result_storage, result_buffer)
        queue.enqueue_kernels(self._kernels)
        # Reading a wrapped array into itself only synchronizes.
        download_event = queue.start_read(result_buffer, result_array)
        self._submission = _Submission(inputs, options, upload, result_buffer, download_event)
        queue.flush()

    def wait_for_download(self) -> None:
        assert self._submission
        self._workspace.queue.wait_for_event(self._submission.download_event)

    def read_results(self) -> list[NDArray[np.float32]]:
        """Return the output stage's results, and release the batch."""
        submission, self._submission = self._submission, None
        assert submission
        return self._output_stage.read_results(submission.inputs, submission.options)

    def _start_upload(
        self, array: NDArray[Any], upload_queue: Queue | None
    ) -> Event | list[Buffer]:
        queue, storage = self._workspace.queue, self._input_stage.upload_storage
        if storage is not self._bound_upload_storage:
            self._bind_input_stage()
        if not self.executable.capabilities.is_gpu:
            return self._input_stage.bind_host_array(self._input_program, array)
        event = (upload_queue or queue).start_write(self._upload_buffer, array)
        if upload_queue:
            upload_queue.flush()
            queue.enqueue_wait_for_event(event)
        return event

    def _bind_input_stage(self) -> None:
        workspace, storage = self._workspace, self._input_stage.upload_storage
        self._input_program = Program(workspace, self._input_stage.build_launches())
        programs = self._input_program, self.executable.body, self._output_program
        self._kernels = [kernel for program in programs for kernel in program.kernels]
        self._upload_buffer = workspace.get_buffer(storage)
        # The new buffer must be zeroed before another queue writes to it.
        workspace.queue.finish()
        self._bound_upload_storage = storage
