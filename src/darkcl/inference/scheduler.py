"""Run batches as pipelined requests, and run them again after an overflow."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkcl.device.queue import Queue
from darkcl.errors import DarkclError
from darkcl.inference.batching import Batch
from darkcl.inference.executable import FP32, ExecutableCache
from darkcl.inference.input_stages import RequestOptions
from darkcl.inference.output_stages import CandidateOverflowError, NotFiniteError
from darkcl.inference.request import InferenceRequest, StageTypes

# A CPU's cores idle at the end of each kernel, and whenever another thread preempts one of its
# tasks. The kernels of other streams fill those gaps.
_CPU_STREAM_COUNT = 3
_GPU_PIPELINE_DEPTH = 2  # one batch's transfers overlap the other's kernels


class RequestScheduler:
    """Submits batches on a pool of requests. Threads may share it."""

    def __init__(self, executables: ExecutableCache) -> None:
        self._executables = executables
        self._lock = executables.lock
        device = executables.workspace.device
        is_gpu = device.capabilities.is_gpu
        self._upload_queue = Queue(device) if is_gpu else None
        self._stream_count = 1 if is_gpu else _CPU_STREAM_COUNT
        self._pipeline_depth = _GPU_PIPELINE_DEPTH if is_gpu else _CPU_STREAM_COUNT
        self._request_counts: Counter[tuple[int, StageTypes]] = Counter()
        self._idle_requests: dict[tuple[int, StageTypes], list[InferenceRequest]]
        self._idle_requests = defaultdict(list)

    def run_batches(
        self,
        batches: Iterator[Batch],
        stage_types: StageTypes,
        options: RequestOptions,
        *,
        is_pipelined: bool,
    ) -> Iterator[NDArray[np.float32]]:
        """Yield each image's result in order, for output stages that give one result per image.

        If `is_pipelined`, later batches are submitted before the current one's results are read.
        """
        pending: deque[tuple[Any, InferenceRequest]] = deque()
        source_error = None
        self._executables.build_stage_launches = stage_types.build_launches
        while True:
            try:
                batch = next(batches)
            except StopIteration:
                break
            except Exception as error:
                source_error = error  # raised after the results of the images before it
                break
            inputs, overlap = batch[0], bool(pending)
            pending.append(
                (inputs, self._submit_batch(batch, stage_types, options, overlap=overlap))
            )
            if len(pending) == self._pipeline_depth or not is_pipelined:
                yield from self._collect_or_rerun(*pending.popleft(), options)
        while pending:
            yield from self._collect_or_rerun(*pending.popleft(), options)
        if source_error:
            raise source_error

    def run_singly(
        self, inputs: Any, stage_types: StageTypes, options: RequestOptions
    ) -> Iterator[NDArray[np.float32]]:
        """Yield each image's result at batch size 1, where the candidate buffer cannot overflow."""
        for index in range(len(inputs)):
            results = None
            while results is None:
                results = self.try_batch((inputs[index : index + 1], 1), stage_types, options)
            yield results[0]

    def try_batch(
        self, batch: Batch, stage_types: StageTypes, options: RequestOptions
    ) -> list[NDArray[np.float32]] | None:
        """Run one batch and wait. Return None if it overflowed and must be run again."""
        return self._collect_results(self._submit_batch(batch, stage_types, options, overlap=False))

    def _submit_batch(
        self, batch: Batch, stage_types: StageTypes, options: RequestOptions, *, overlap: bool
    ) -> InferenceRequest:
        inputs, batch_size = batch
        with self._lock:
            if idle_requests := self._idle_requests[batch_size, stage_types]:
                request = idle_requests.pop()
            else:
                request = self._create_request(batch_size, stage_types)
            request.submit_batch(inputs, options, self._upload_queue if overlap else None)
        return request

    def _create_request(self, batch_size: int, stage_types: StageTypes) -> InferenceRequest:
        """Assign requests to the streams in turn, so that only concurrent ones cost a replica."""
        stream_index = self._request_counts[batch_size, stage_types] % self._stream_count
        executable = self._executables.get_executable(batch_size).get_replica(stream_index)
        self._request_counts[batch_size, stage_types] += 1
        return InferenceRequest(executable, stage_types)

    def _collect_or_rerun(
        self, inputs: Any, request: InferenceRequest, options: RequestOptions
    ) -> Iterable[NDArray[np.float32]]:
        results = self._collect_results(request)
        return self.run_singly(inputs, request.stage_types, options) if results is None else results

    def _collect_results(self, request: InferenceRequest) -> list[NDArray[np.float32]] | None:
        """Wait for a request and release it. Return None if its batch must be run again."""
        request.wait_for_download()
        executable = request.executable
        try:
            return request.read_results()
        except NotFiniteError:
            if executable.precision == FP32:
                message = "the network's output is not finite; its weights are damaged"
                raise DarkclError(message) from None
            self._fall_back_to_fp32()
            return None
        except CandidateOverflowError:
            return None
        finally:
            with self._lock:
                if executable.precision == self._executables.precision:
                    self._idle_requests[executable.batch_size, request.stage_types].append(request)

    def _fall_back_to_fp32(self) -> None:
        with self._lock:
            if self._executables.precision != FP32:  # another batch may have overflowed first
                self._executables.switch_to_fp32()
                self._idle_requests.clear()
                self._request_counts.clear()
