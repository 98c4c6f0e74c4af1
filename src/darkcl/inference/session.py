"""The interface of a graph and its weights on one device."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from darkcl.compiler.calibration.store import calibrate_device
from darkcl.compiler.lowering import LoweredGraph
from darkcl.compiler.passes.simplify import simplify_graph
from darkcl.compiler.precision import resolve_precision
from darkcl.compiler.selection import KernelSelector
from darkcl.device.context import CompileProgressCallback, Device
from darkcl.errors import UsageError
from darkcl.inference.batching import compute_default_batch_size, split_into_batches
from darkcl.inference.box_stages import (
    CandidateBoxes,
    FinalBoxes,
    SelectedBoxes,
    SelectedFinalBoxes,
)
from darkcl.inference.executable import Executable, ExecutableCache
from darkcl.inference.input_stages import ArrayInput, ImageInput, RequestOptions
from darkcl.inference.output_stages import ClassScores, RawOutputs
from darkcl.inference.request import StageTypes
from darkcl.inference.scheduler import RequestScheduler
from darkcl.ir.graph import Graph
from darkcl.ir.heads import SelectionHead
from darkcl.ir.ops import Weights
from darkcl.runtime.program import Workspace
from darkcl.vision.final_boxes import NmsSettings
from darkcl.vision.image import Pixels, ResizeMode

_ARRAYS_TO_OUTPUTS = StageTypes(ArrayInput, RawOutputs)
_IMAGES_TO_SCORES = StageTypes(ImageInput, ClassScores)
_DEFAULT_OPTIONS = RequestOptions()


class InferenceSession:
    """Runs a graph on a device, compiling at first use. Threads may share it.

    Args:
        precision: "auto", "fp32", "fp16" or "int16". After an overflow the session uses fp32.
        progress: Called during compilation with the number of compiled kernels and their total.
        caches_packed_weights: Whether a CPU keeps the packed weights on disk for later processes.

    Attributes:
        graph: The simplified graph.
        accepts_images: Whether the input is grayscale or RGB in a known format. If not, only
            arrays are accepted.
        default_batch_size: The batch size for a sequence of images.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        device: Device,
        precision: str = "auto",
        progress: CompileProgressCallback | None = None,
        *,
        caches_packed_weights: bool = False,
    ) -> None:
        self.graph, self.device = simplify_graph(graph), device
        self.accepts_images = graph.input_shape.channels in (1, 3) and not graph.image_refusal
        is_selection = any(isinstance(head, SelectionHead) for head in graph.heads)
        self._box_stage = SelectedBoxes if is_selection else CandidateBoxes
        self._final_box_stage = SelectedFinalBoxes if is_selection else FinalBoxes
        self.default_batch_size = compute_default_batch_size(device.capabilities, graph.input_shape)
        calibrate_device(device, progress)
        resolved_precision = resolve_precision(precision, device)
        workspace = Workspace(device, progress)
        self.executables = ExecutableCache(
            workspace,
            self.graph,
            weights,
            resolved_precision,
            caches_packed_weights=caches_packed_weights and self.is_on_cpu,
        )
        self._scheduler = RequestScheduler(self.executables)

    @property
    def precision(self) -> str:
        return self.executables.precision.name

    @property
    def is_on_cpu(self) -> bool:
        """Whether the kernels compete for cores with decoding and encoding threads."""
        return not self.device.capabilities.is_gpu

    @property
    def peak_memory_bytes(self) -> int:
        """The peak size of this session's device buffers, in bytes."""
        return self.executables.workspace.peak_memory_bytes

    @property
    def selector(self) -> KernelSelector:
        return self.executables.selector

    def get_executable(self, batch_size: int) -> Executable:
        """Return the compiled body for `batch_size` images, or fewer if memory is insufficient."""
        return self.executables.get_executable(batch_size)

    def lower_for_batch(self, batch_size: int) -> LoweredGraph:
        """Generate the launches for `batch_size` images, without compiling them."""
        return self.executables.lower_for_batch(batch_size)

    def compute_outputs(self, x: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """Return the graph's results for an NCHW array."""
        x = self._validate_array(x)
        # Hold the lock until the outputs have been copied out of pinned memory.
        with self.executables.lock:
            outputs = None
            while outputs is None:
                outputs = self._try_forward(x)
        host_stage = self.graph.host_stage
        return host_stage.compute_results(outputs, len(x)) if host_stage else outputs

    def compute_array_candidates(
        self, x: NDArray[np.float32], threshold: float
    ) -> list[NDArray[np.float32]]:
        """Return the candidate array of each image of an NCHW array."""
        self.require_detector()
        x, options = self._validate_array(x), RequestOptions(threshold=threshold)
        return list(self._scheduler.run_singly(x, StageTypes(ArrayInput, self._box_stage), options))

    def compute_candidates(
        self,
        images: Iterable[Pixels],
        threshold: float,
        resize_mode: ResizeMode,
        batch_size: int | None = None,
    ) -> Iterator[NDArray[np.float32]]:
        """Yield each image's candidate array (see `vision.candidates`), relative to the image.

        Up to three batches of `images` are read ahead, unless `batch_size` is 1. With None, the
        session chooses the batch size.
        """
        self.require_detector()
        options = RequestOptions(resize_mode, threshold)
        return self._run_images(
            images, StageTypes(ImageInput, self._box_stage), options, batch_size
        )

    def compute_final_boxes(
        self,
        images: Iterable[Pixels],
        threshold: float,
        resize_mode: ResizeMode,
        nms: NmsSettings,
        batch_size: int | None = None,
    ) -> Iterator[NDArray[np.float32]]:
        """Yield each image's final box array (see `vision.final_boxes`), relative to the image.

        `threshold` must not be negative. Batching is as for `compute_candidates`.
        """
        self.require_detector()
        options = RequestOptions(resize_mode, threshold, nms=nms)
        return self._run_images(
            images, StageTypes(ImageInput, self._final_box_stage), options, batch_size
        )

    def compute_scores(
        self, images: Iterable[Pixels], resize_mode: ResizeMode, batch_size: int | None = None
    ) -> Iterator[NDArray[np.float32]]:
        """Yield each image's flattened output. Batching is as for `compute_candidates`."""
        return self._run_images(images, _IMAGES_TO_SCORES, RequestOptions(resize_mode), batch_size)

    def require_image_input(self) -> None:
        """Raise UsageError unless the network accepts images."""
        if not self.accepts_images:
            channel_count = self.graph.input_shape.channels
            raise UsageError(
                self.graph.image_refusal
                or f"this network takes {channel_count} channels, not images; use forward()"
            )

    def require_detector(self) -> None:
        """Raise UsageError unless the network finds boxes."""
        if not self.graph.is_detector:
            raise UsageError(
                self.graph.image_refusal
                or "this model is a classifier, with no detection layer; use classify"
            )

    def _run_images(
        self,
        images: Iterable[Pixels],
        stage_types: StageTypes,
        options: RequestOptions,
        batch_size: int | None,
    ) -> Iterator[NDArray[np.float32]]:
        self.require_image_input()
        max_size = batch_size or self.default_batch_size
        batches = split_into_batches(
            iter(images), self.executables, max_size, is_size_fixed=bool(batch_size)
        )
        return self._scheduler.run_batches(
            batches, stage_types, options, is_pipelined=batch_size != 1
        )

    def _try_forward(self, x: NDArray[np.float32]) -> list[NDArray[np.float32]] | None:
        """Return None after an fp16 overflow, so that one call's outputs have one precision."""
        image_count = len(x)
        batch_size = self.executables.get_executable(
            min(image_count or 1, self.default_batch_size)
        ).batch_size
        if image_count == batch_size and self.is_on_cpu:  # the results need no copy
            return self._scheduler.try_batch((x, batch_size), _ARRAYS_TO_OUTPUTS, _DEFAULT_OPTIONS)

        shapes = [array.shape for array in self.graph.list_output_arrays()]
        outputs = [np.empty((image_count, *shape), np.float32) for shape in shapes]
        for start in range(0, image_count, batch_size):
            images = slice(start, start + batch_size)
            batch = x[images], batch_size
            results = self._scheduler.try_batch(batch, _ARRAYS_TO_OUTPUTS, _DEFAULT_OPTIONS)
            if results is None:
                return None
            for output, result in zip(outputs, results, strict=True):
                output[images] = result.reshape(-1, *output.shape[1:])
        return [
            output.reshape(image_count * output.shape[1], *output.shape[2:]) for output in outputs
        ]

    def _validate_array(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        x, input_shape = np.ascontiguousarray(x, np.float32), self.graph.input_shape
        if x.shape[1:] != input_shape:
            expected = ", ".join(map(str, input_shape))
            raise UsageError(f"the input's shape is {x.shape}; this network takes (N, {expected})")
        return x
