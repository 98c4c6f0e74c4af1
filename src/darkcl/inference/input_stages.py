"""Input stages, which upload a batch and convert it to the network's input tensor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.device.context import Buffer
from darkcl.inference.image_memory import ImagePacker, view_components
from darkcl.kernels.launch import Launch
from darkcl.kernels.ops.layout import build_from_planar
from darkcl.kernels.postprocess.candidates import CandidateLayout
from darkcl.kernels.preprocess.resize import IMAGE_RECORD_DTYPE, build_load_images, write_records
from darkcl.kernels.tensor import FLOAT_BYTES, Storage, TensorView
from darkcl.runtime.program import Program, Workspace
from darkcl.utils.memory import allocate_aligned, view_pages
from darkcl.vision.final_boxes import NmsSettings
from darkcl.vision.image import DARKNET_INPUT_FORMAT, InputFormat, Pixels, ResizeMode


class RequestOptions(NamedTuple):
    """Settings that may differ between two batches without recompilation.

    Attributes:
        resize_mode: How images are fitted to the input tensor.
        threshold: The objectness that a candidate box must exceed.
        nms: How an output stage that returns final boxes selects them.
    """

    resize_mode: ResizeMode = "stretch"
    threshold: float = 0.0
    nms: NmsSettings = NmsSettings()


class InputStage(ABC):
    """Fills `target` from a batch, which may have fewer images than the tensor.

    If the output stage appends to a `candidate_buffer`, the input stage also resets that buffer.

    Attributes:
        upload_storage: The destination of the upload. `prepare_upload` may replace it, and the
            launches must then be built again.
    """

    upload_storage: Storage

    def __init__(
        self,
        workspace: Workspace,
        target: TensorView,
        candidate_buffer: Storage | None = None,
        input_format: InputFormat = DARKNET_INPUT_FORMAT,
    ) -> None:
        self._workspace, self._target = workspace, target
        self._candidate_buffer, self._input_format = candidate_buffer, input_format
        self._is_gpu = workspace.device.capabilities.is_gpu

    @abstractmethod
    def prepare_upload(self, inputs: Any, options: RequestOptions) -> NDArray[Any]:
        """Return the host array to upload. It must not change until the upload is complete."""

    @abstractmethod
    def build_launches(self) -> list[Launch]:
        """Build the launches that convert `upload_storage` to the input tensor."""

    @abstractmethod
    def bind_host_array(self, program: Program, array: NDArray[Any]) -> list[Buffer]:
        """Make a CPU's `program` read the prepared `array` in place of an upload.

        The caller keeps the returned buffers until the program has run.
        """

    def _allocate_host_buffer(self, byte_count: int) -> NDArray[np.uint8]:
        if self._is_gpu:
            return self._workspace.queue.allocate_pinned(byte_count)
        return allocate_aligned(byte_count)


class ArrayInput(InputStage):
    """Takes a float32 NCHW array."""

    def __init__(
        self,
        workspace: Workspace,
        target: TensorView,
        candidate_buffer: Storage | None = None,
        input_format: InputFormat = DARKNET_INPUT_FORMAT,
    ) -> None:
        super().__init__(workspace, target, candidate_buffer, input_format)
        byte_count = FLOAT_BYTES * target.pixel_count * target.channels
        self.upload_storage = Storage(byte_count, persistent=True)

    def prepare_upload(self, inputs: NDArray[np.float32], options: RequestOptions) -> NDArray[Any]:
        if self._candidate_buffer:
            self._workspace.write_storage(
                self._candidate_buffer, CandidateLayout.make_empty_header(options.threshold)
            )
        # A CPU's kernels read the array itself, so it must hold a full batch.
        if not self._is_gpu and inputs.flags.aligned and inputs.nbytes == self.upload_storage.size:
            return inputs
        # GPU drivers copy pageable memory slowly, and block the host meanwhile.
        self._pinned_buffer[: inputs.size] = inputs.ravel()
        return self._pinned_buffer[: inputs.size] if self._is_gpu else self._pinned_buffer

    def build_launches(self) -> list[Launch]:
        capabilities = self._workspace.device.capabilities
        return [build_from_planar(capabilities, self._target, self.upload_storage)]

    def bind_host_array(self, program: Program, array: NDArray[Any]) -> list[Buffer]:
        pages, start, _ = view_pages(array.reshape(-1).view(np.uint8))
        buffer = self._workspace.device.wrap_array(pages, is_written=False)
        program.rebind_storage(self.upload_storage, buffer, start // FLOAT_BYTES)
        return [buffer]

    def write_input(self, inputs: NDArray[np.float32]) -> None:
        """Fill the input tensor outside a request, for benchmarks that time only the body."""
        self._workspace.write_storage(self.upload_storage, inputs)
        Program(self._workspace, self.build_launches()).run_and_wait()

    @cached_property
    def _pinned_buffer(self) -> NDArray[np.float32]:
        return self._allocate_host_buffer(self.upload_storage.size).view(np.float32)


class ImageInput(InputStage):
    """Takes RGB, grayscale or YUV images of any size, and resizes them on the device."""

    def __init__(
        self,
        workspace: Workspace,
        target: TensorView,
        candidate_buffer: Storage | None = None,
        input_format: InputFormat = DARKNET_INPUT_FORMAT,
    ) -> None:
        super().__init__(workspace, target, candidate_buffer, input_format)
        self.upload_storage = Storage(0, persistent=True)
        self._host_buffer = np.empty(0, np.uint8)
        # A CPU's kernel gets other buffers for each batch, so that it can read a frame in place.
        storage_count = 0 if self._is_gpu else 3
        self._component_storages = [Storage(1, persistent=True) for _ in range(storage_count)]
        self._component_arrays: Sequence[NDArray[np.uint8]] = ()

    def prepare_upload(self, inputs: Sequence[Pixels], options: RequestOptions) -> NDArray[Any]:
        """The images too must not change until the batch has run."""
        packer = ImagePacker(self._target.batch * IMAGE_RECORD_DTYPE.itemsize)
        if not self._is_gpu and len(inputs) == 1 and (views := view_components(inputs[0])):
            self._component_arrays, layouts = views[0], [views[1]]
        else:
            self._component_arrays, layouts = (), list(map(packer.add_image, inputs))
        if packer.byte_count > self._host_buffer.size:
            self._grow_buffers(packer.byte_count)
        packer.copy_images(self._host_buffer)
        write_records(
            self._host_buffer,
            inputs,
            layouts,
            self._target,
            options.resize_mode,
            options.threshold,
            self._input_format,
        )
        return self._host_buffer[: packer.byte_count]

    def bind_host_array(self, program: Program, array: NDArray[Any]) -> list[Buffer]:
        wrap_array = partial(self._workspace.device.wrap_array, is_written=False)
        upload = wrap_array(array)
        program.rebind_storage(self.upload_storage, upload)
        buffers = list(map(wrap_array, self._component_arrays)) or [upload]
        for storage, buffer in zip(self._component_storages, cycle(buffers)):
            program.rebind_storage(storage, buffer)
        return [upload, *buffers]

    def build_launches(self) -> list[Launch]:
        capabilities = self._workspace.device.capabilities
        # The kernel always resets a candidate buffer's header, so give it one even if it is unused.
        header = self._candidate_buffer or Storage(
            CandidateLayout.make_empty_header(0).nbytes, persistent=True
        )
        return [
            build_load_images(
                capabilities,
                self._target,
                self.upload_storage,
                self._component_storages or [self.upload_storage] * 3,
                header,
                self._input_format,
            )
        ]

    def _grow_buffers(self, min_byte_count: int) -> None:
        # Doubling limits the reallocations for a sequence of increasingly large images.
        max_byte_count = self._workspace.device.capabilities.max_allocation
        byte_count = max(min_byte_count, min(2 * self._host_buffer.size, max_byte_count))
        self._host_buffer = self._allocate_host_buffer(byte_count)
        self.upload_storage = Storage(byte_count, persistent=True)
