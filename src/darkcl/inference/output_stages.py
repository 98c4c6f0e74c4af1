"""Output stages, which convert the network's output tensors to results on the host.

Those of a detector are in `box_stages`.
"""

import mmap
from abc import ABC, abstractmethod
from collections import deque
from itertools import accumulate
from typing import Any
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from darkcl.device.queue import pad_transfer_size
from darkcl.inference.executable import FP32, Executable
from darkcl.inference.input_stages import RequestOptions
from darkcl.kernels.launch import Launch
from darkcl.kernels.ops.layout import build_output_copy
from darkcl.kernels.tensor import FLOAT_BYTES, BufferSlice, Storage

_FLAG_FLOAT_COUNT = 16  # a whole cache line, so that the arrays after it are aligned


class NotFiniteError(ArithmeticError):
    """The network's output contains an infinity or a NaN."""


class CandidateOverflowError(Exception):
    """A batch has more candidates than its buffer holds. A single image always fits."""


class OutputStage(ABC):
    """Post-processes an executable's outputs into `result_storage`, and parses its download.

    Attributes:
        candidate_buffer: A storage that the input stage must reset before each batch, if any.
        writes_in_place: Whether the kernels write directly to the array of `prepare_download`.
    """

    result_storage: Storage
    candidate_buffer: Storage | None = None
    writes_in_place = False

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._workspace = executable.workspace

    @abstractmethod
    def build_launches(self) -> list[Launch]:
        """Build the launches that fill `result_storage` from the output tensors."""

    def upload_settings(self, inputs: Any, options: RequestOptions) -> None:  # noqa: B027
        """Enqueue any transfer that the launches need for the batch `inputs`."""

    @abstractmethod
    def prepare_download(self) -> NDArray[Any]:
        """Return the host array that receives the start of `result_storage`."""

    @abstractmethod
    def read_results(self, inputs: Any, options: RequestOptions) -> list[NDArray[np.float32]]:
        """Parse the completed download of the batch `inputs`.

        Raises:
            NotFiniteError: The output is unusable, possibly because of a 16-bit overflow.
            CandidateOverflowError: The images must be run again one at a time.
        """


class RawOutputs(OutputStage):
    """Returns the graph's output arrays.

    On a GPU, the arrays are views of pinned memory that the next batch overwrites.
    """

    def __init__(self, executable: Executable) -> None:
        super().__init__(executable)
        self._arrays = executable.graph.list_output_arrays()
        # Float 0 is a flag, which an overflow of 16-bit arithmetic sets. The arrays follow it.
        sizes = (executable.batch_size * array.size for array in self._arrays)
        *self._offsets, float_count = accumulate(sizes, initial=_FLAG_FLOAT_COUNT)
        self.result_storage = Storage(pad_transfer_size(FLOAT_BYTES * float_count), persistent=True)
        self.writes_in_place = not executable.capabilities.is_gpu
        self._released_memory: deque[mmap.mmap] = deque(maxlen=2)
        if not self.writes_in_place:
            pinned_buffer = self._workspace.queue.allocate_pinned(self.result_storage.size)
            self._host_buffer = pinned_buffer.view(np.float32)

    def build_launches(self) -> list[Launch]:
        executable = self._executable
        return [
            build_output_copy(
                executable.capabilities,
                BufferSlice(self.result_storage, offset),
                array.size,
                part,
                executable.outputs[part.output_index],
                flags_overflow=executable.precision != FP32,
            )
            for array, offset in zip(self._arrays, self._offsets, strict=True)
            for part in array.parts
        ]

    def prepare_download(self) -> NDArray[Any]:
        if self.writes_in_place:
            self._host_buffer = self._allocate_result()
            self._host_buffer[0] = 0
        return self._host_buffer

    def read_results(self, inputs: Any, options: RequestOptions) -> list[NDArray[np.float32]]:
        floats, image_count = self._host_buffer, len(inputs)
        if self.writes_in_place:
            del self._host_buffer  # the caller owns it now
        outputs = [
            floats[offset : offset + image_count * array.size].reshape(-1, *array.shape[1:])
            for array, offset in zip(self._arrays, self._offsets, strict=True)
        ]
        if floats[0]:
            self._workspace.write_storage(self.result_storage, np.zeros(1, np.float32))
            # A non-finite input also sets the flag, and so do stale images in a partial batch.
            has_finite_inputs = not isinstance(inputs, np.ndarray) or np.isfinite(inputs).all()
            if has_finite_inputs and not all(np.isfinite(output).all() for output in outputs):
                raise NotFiniteError
        return outputs

    def _allocate_result(self) -> NDArray[np.float32]:
        """Return page-aligned memory, since the runtime would copy any other.

        It is reused once the caller drops every view of it, which avoids page faults.
        """
        released, size = self._released_memory, self.result_storage.size
        memory = released.pop() if released else mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        array = np.frombuffer(memory, np.float32)
        finalize(array, released.append, memory)
        return array


class ClassScores(RawOutputs):
    """Returns each image's first output array, flattened."""

    def read_results(self, inputs: Any, options: RequestOptions) -> list[NDArray[np.float32]]:
        scores = super().read_results(inputs, options)[0].reshape(len(inputs), -1)
        if not np.isfinite(scores).all():
            raise NotFiniteError
        return list(scores.copy())
