"""The output stages of a detector, which return its candidates or its final boxes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkcl.device.queue import pad_transfer_size
from darkcl.inference.executable import Executable
from darkcl.inference.input_stages import RequestOptions
from darkcl.inference.output_stages import (
    CandidateOverflowError,
    NotFiniteError,
    OutputStage,
    RawOutputs,
)
from darkcl.ir.graph import Graph
from darkcl.ir.heads import PredictionHead, SelectionHead
from darkcl.kernels.launch import Launch
from darkcl.kernels.postprocess.candidates import CandidateLayout
from darkcl.kernels.postprocess.decoders import HeadInput, build_decoders
from darkcl.kernels.postprocess.nms import NmsLayout, build_nms
from darkcl.kernels.tensor import Storage
from darkcl.runtime.program import Workspace
from darkcl.vision.boxes import convert_xyxy_to_cxcywh
from darkcl.vision.candidates import BOX_COLUMNS, FIRST_SCORE_COLUMN, OBJECTNESS_COLUMN
from darkcl.vision.final_boxes import NmsSettings, select_final_boxes
from darkcl.vision.image import get_display_shape
from darkcl.vision.letterbox import remove_letterbox
from darkcl.vision.nms import get_penalty_exponent

# The candidate buffer holds this many rows per image, and at least all candidates of one image.
CANDIDATE_CAPACITY_PER_IMAGE = 4096
# The (candidate, class) pairs that a batch's NMS holds. Beyond that, the host runs it: a threshold
# near 0 gives millions, which would cost device memory and could trigger a GPU's watchdog.
MAX_ENTRY_CAPACITY = 2**18
_INITIAL_DOWNLOAD_ROWS_PER_IMAGE = 64


class _RowDownload:
    """A storage of a header and rows, and a host buffer that grows to the number of rows."""

    def __init__(
        self, workspace: Workspace, layout: CandidateLayout | NmsLayout, batch_size: int
    ) -> None:
        self._workspace, self._layout = workspace, layout
        size = pad_transfer_size(layout.compute_size(layout.capacity))
        self.storage = Storage(size, persistent=True, zeroed=False)
        self._allocate_host_buffer(batch_size * _INITIAL_DOWNLOAD_ROWS_PER_IMAGE)

    def require_rows(self, row_count: int) -> None:
        """Download the storage again if `host_buffer` is too small for `row_count` rows."""
        if self._layout.compute_size(row_count) > self.host_buffer.size:
            # Leave a margin, so that the next batch probably needs no second download.
            self._allocate_host_buffer(row_count * 3 // 2)
            self.download_now()

    def download_now(self) -> None:
        buffer = self._workspace.get_buffer(self.storage)
        self._workspace.queue.read_buffer(buffer, self.host_buffer)

    def _allocate_host_buffer(self, row_count: int) -> None:
        size = pad_transfer_size(self._layout.compute_size(row_count))
        self.host_buffer = self._workspace.queue.allocate_pinned(size)


class CandidateBoxes(OutputStage):
    """Returns each image's candidate array (see `vision.candidates`), relative to the image."""

    def __init__(self, executable: Executable) -> None:
        super().__init__(executable)
        graph, batch_size = executable.graph, executable.batch_size
        self._input_shape = graph.input_shape
        views = dict(zip(graph.outputs, executable.outputs, strict=True))
        self._head_inputs: list[HeadInput] = []
        candidate_count = 0
        for head in graph.heads:
            view = views[head.source]
            box_view = views[head.box_source] if isinstance(head, PredictionHead) else None
            shape = graph.nodes[head.source].shape
            self._head_inputs.append(HeadInput(head, view, shape, candidate_count, box_view))
            candidate_count += head.count_candidates(shape)

        rows_per_image = min(candidate_count, CANDIDATE_CAPACITY_PER_IMAGE)
        capacity = max(candidate_count, batch_size * rows_per_image)
        self._layout = CandidateLayout(graph.heads[0].class_count, candidate_count, capacity)
        self._candidates = self._download = _RowDownload(self._workspace, self._layout, batch_size)
        self.result_storage = self.candidate_buffer = self._candidates.storage

    def build_launches(self) -> list[Launch]:
        capabilities, storage = self._executable.capabilities, self._candidates.storage
        return build_decoders(
            capabilities, self._head_inputs, self._input_shape, self._layout, storage
        )

    def prepare_download(self) -> NDArray[Any]:
        return self._download.host_buffer

    def read_results(self, inputs: Any, options: RequestOptions) -> list[NDArray[np.float32]]:
        row_count, is_finite = self._layout.read_header(self._candidates.host_buffer)
        if row_count > self._layout.capacity:
            raise CandidateOverflowError
        self._candidates.require_rows(row_count)
        results = self._layout.read_rows(self._candidates.host_buffer, row_count, len(inputs))
        if not is_finite or any(np.isnan(candidates).any() for candidates in results):
            raise NotFiniteError
        _make_relative_to_images(results, inputs, self._executable.graph, options)
        return results


class FinalBoxes(CandidateBoxes):
    """Returns each image's final box array (see `vision.final_boxes`), relative to the image."""

    def __init__(self, executable: Executable) -> None:
        super().__init__(executable)
        batch_size = executable.batch_size
        capacity = min(self._layout.capacity * self._layout.class_count, MAX_ENTRY_CAPACITY)
        self._nms_layout = NmsLayout(self._layout, batch_size, capacity)
        self._settings_storage = Storage(self._nms_layout.settings_size, persistent=True)
        self._uploaded_settings: tuple[NmsSettings, list[list[float]]] | None = None
        self._download = _RowDownload(self._workspace, self._nms_layout, batch_size)
        self.result_storage = self._download.storage

    def build_launches(self) -> list[Launch]:
        storages = self._candidates.storage, self._settings_storage, self.result_storage
        nms_launches = build_nms(self._executable.capabilities, self._nms_layout, *storages)
        return [*super().build_launches(), *nms_launches]

    def upload_settings(self, inputs: Any, options: RequestOptions) -> None:
        settings = options.nms, self._compute_box_scales(inputs, options)
        if settings != self._uploaded_settings:
            self._uploaded_settings = settings
            # The event keeps the array alive.
            self._settings_upload = self._workspace.queue.start_write(
                self._workspace.get_buffer(self._settings_storage),
                self._nms_layout.pack_settings(*settings),
            )

    def read_results(self, inputs: Any, options: RequestOptions) -> list[NDArray[np.float32]]:
        header = self._nms_layout.read_header(self._download.host_buffer)
        if header.candidate_count > self._layout.capacity:
            raise CandidateOverflowError
        if header.not_finite:
            raise NotFiniteError
        if header.entry_count > self._nms_layout.capacity:
            self._candidates.download_now()
            return _run_host_nms(super().read_results(inputs, options), inputs, options)
        self._download.require_rows(header.box_count)
        results = self._nms_layout.read_boxes(
            self._download.host_buffer, header.box_count, len(inputs)
        )
        _make_relative_to_images(results, inputs, self._executable.graph, options)
        return [boxes[: options.nms.max_count] for boxes in results]

    def _compute_box_scales(self, images: Any, options: RequestOptions) -> list[list[float]]:
        """Return the (x, y) factors from the input to each image. Only DIoU depends on them."""
        if get_penalty_exponent(options.nms.nms_kind, options.nms.beta) is None:
            return [[1.0, 1.0]] * len(images)
        unit_boxes = np.ones((len(images), 1, 4), np.float32)
        _make_relative_to_images(list(unit_boxes), images, self._executable.graph, options)
        scales = unit_boxes[:, 0, 2:]
        if options.nms.in_pixels:
            scales *= [_get_image_size(image) for image in images]
        return list(scales.tolist())


class SelectedBoxes(RawOutputs):
    """Returns each image's candidate array for a `SelectionHead`, relative to the image."""

    def read_results(self, inputs: Any, options: RequestOptions) -> list[NDArray[np.float32]]:
        graph, image_count = self._executable.graph, len(inputs)
        arrays = [np.split(array, image_count) for array in super().read_results(inputs, options)]
        results = []
        for image_arrays in map(list, zip(*arrays, strict=True)):
            if graph.host_stage:
                image_arrays = graph.host_stage.compute_image_results(image_arrays)
            results.append(self._convert_rows(image_arrays[0], options.threshold))
        _make_relative_to_images(results, inputs, graph, options)
        return results

    def _convert_rows(self, table: NDArray[np.float32], threshold: float) -> NDArray[np.float32]:
        graph = self._executable.graph
        [head], (_, height, width) = graph.heads, graph.input_shape
        assert isinstance(head, SelectionHead)
        rows = table[0] if head.image_column is None else table[table[:, head.image_column] == 0]
        if np.isnan(rows).any():
            raise NotFiniteError
        rows = rows[rows[:, head.score_column] > max(threshold, 0)]  # rows of zeros are padding
        corners = rows[:, head.box_column : head.box_column + 4] / (width, height, width, height)
        candidates = np.zeros((len(rows), FIRST_SCORE_COLUMN + head.class_count), np.float32)
        candidates[:, BOX_COLUMNS] = convert_xyxy_to_cxcywh(corners)
        candidates[:, OBJECTNESS_COLUMN] = scores = rows[:, head.score_column]
        score_columns = FIRST_SCORE_COLUMN + rows[:, head.class_column].astype(np.intp)
        candidates[np.arange(len(rows)), score_columns] = scores
        return candidates


class SelectedFinalBoxes(SelectedBoxes):
    """Returns the final box arrays of a `SelectionHead`, whose few boxes are on the host."""

    def read_results(self, inputs: Any, options: RequestOptions) -> list[NDArray[np.float32]]:
        return _run_host_nms(super().read_results(inputs, options), inputs, options)


def _run_host_nms(
    results: list[NDArray[np.float32]], images: Any, options: RequestOptions
) -> list[NDArray[np.float32]]:
    return [
        select_final_boxes(candidates, options.threshold, options.nms, _get_image_size(image))[0]
        for image, candidates in zip(images, results, strict=True)
    ]


def _get_image_size(image: Any) -> tuple[int, int]:
    height, width = get_display_shape(image)[:2]
    return width, height


def _make_relative_to_images(
    results: list[NDArray[np.float32]], images: Any, graph: Graph, options: RequestOptions
) -> None:
    """Undo the letterbox in each image's boxes, in place."""
    if options.resize_mode != "letterbox":
        return
    _, height, width = graph.input_shape
    for image, candidates in zip(images, results, strict=True):
        remove_letterbox(candidates, get_display_shape(image), width, height, graph.input_format)
