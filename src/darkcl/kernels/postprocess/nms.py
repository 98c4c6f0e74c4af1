"""The launches and buffers of the class filter and NMS on the device; see `nms.cl`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import (
    DEFAULT_WORK_GROUP_SIZE,
    Grid,
    Launch,
    build_launch,
    get_reduction_size,
)
from darkcl.kernels.postprocess.candidates import CANDIDATE_HEADER_DTYPE, CandidateLayout
from darkcl.kernels.tensor import FLOAT_BYTES, Storage
from darkcl.vision.final_boxes import FINAL_BOX_COLUMN_COUNT, SCORE_COLUMN, NmsSettings
from darkcl.vision.nms import get_penalty_exponent, is_suppression_enabled

SETTINGS_DTYPE = np.dtype(
    [
        ("iou_threshold", np.float32),  # infinite if nothing is suppressed
        ("has_penalty", np.int32),
        ("penalty_exponent", np.float32),
        ("is_agnostic", np.int32),
        ("is_single_label", np.int32),
        ("image_count", np.uint32),  # the other images of a partial batch are stale
    ]
)
FINAL_BOX_DTYPE = np.dtype(
    [
        ("columns", np.float32, (FINAL_BOX_COLUMN_COUNT,)),
        ("image", np.uint32),
        ("tie_breaker", np.uint32),  # orders equal scores by candidate, and then by class
    ]
)
_ENTRY_BYTES = 8
_EDGE_COUNT = 4


class ResultHeader(NamedTuple):
    """If a count exceeds its capacity, the boxes are incomplete."""

    box_count: int
    candidate_count: int
    entry_count: int
    not_finite: int


_RESULT_HEADER_DTYPE = np.dtype([(name, np.uint32) for name in ResultHeader._fields])


@dataclass(frozen=True)
class NmsLayout:
    """The sizes of the NMS buffers. `capacity` limits a batch's (candidate, class) pairs."""

    candidates: CandidateLayout
    batch_size: int
    capacity: int

    @property
    def settings_size(self) -> int:
        word_count = self.candidates.class_count + 2 * self.batch_size
        return SETTINGS_DTYPE.itemsize + FLOAT_BYTES * word_count

    def compute_size(self, box_count: int) -> int:
        """Return the bytes of the result's header and its first `box_count` boxes."""
        box_count = min(box_count, self.capacity)
        return _RESULT_HEADER_DTYPE.itemsize + box_count * FINAL_BOX_DTYPE.itemsize

    def pack_settings(
        self, settings: NmsSettings, scales: Sequence[Sequence[float]]
    ) -> NDArray[np.uint8]:
        """Return the settings buffer. `scales` has each image's (x, y) factor for its boxes."""
        exponent = get_penalty_exponent(settings.nms_kind, settings.beta)
        iou_threshold = settings.iou_threshold
        if not is_suppression_enabled(iou_threshold, settings.nms_kind, settings.agnostic):
            iou_threshold = np.inf
        fields = (
            iou_threshold,
            exponent is not None,
            exponent or 0,
            settings.agnostic,
            settings.is_single_label,
            len(scales),
        )
        class_flags = settings.get_class_mask(self.candidates.class_count).astype(np.int32)
        parts = (
            np.array([fields], SETTINGS_DTYPE),
            class_flags,
            np.array(scales, np.float32).ravel(),
        )
        return np.concatenate([part.view(np.uint8) for part in parts])

    @staticmethod
    def read_header(host_buffer: NDArray[np.uint8]) -> ResultHeader:
        return ResultHeader(*np.ndarray((), _RESULT_HEADER_DTYPE, host_buffer.data).item())

    @staticmethod
    def read_boxes(
        host_buffer: NDArray[np.uint8], box_count: int, image_count: int
    ) -> list[NDArray[np.float32]]:
        """Return each image's final box array (see `vision.final_boxes`)."""
        offset = _RESULT_HEADER_DTYPE.itemsize
        boxes = np.ndarray(box_count, FINAL_BOX_DTYPE, host_buffer.data, offset)
        columns, images = boxes["columns"], boxes["image"]
        # Two integer sorts take a fifth of the time of `np.lexsort`. Scores are positive.
        score_bits = columns[:, SCORE_COLUMN].view(np.uint32)
        order = ((~score_bits).astype(np.uint64) << np.uint64(32) | boxes["tie_breaker"]).argsort()
        order = order[images[order].astype(np.uint16).argsort(kind="stable")]
        rows = boxes.take(order)["columns"]
        bounds = images[order].searchsorted(np.arange(image_count + 1)).tolist()
        return [rows[bounds[index] : bounds[index + 1]] for index in range(image_count)]


def build_nms(
    capabilities: Capabilities,
    layout: NmsLayout,
    candidate_buffer: Storage,
    settings_buffer: Storage,
    result_buffer: Storage,
) -> list[Launch]:
    """Build the launches that fill `result_buffer` from a filled `candidate_buffer`."""
    candidates, batch_size, capacity = layout.candidates, layout.batch_size, layout.capacity
    class_count = candidates.class_count
    row_indices = Storage(FLOAT_BYTES * batch_size * candidates.candidates_per_image)
    bounds = Storage(FLOAT_BYTES * batch_size * (class_count + 1))
    entries, spare_entries = Storage(_ENTRY_BYTES * capacity), Storage(_ENTRY_BYTES * capacity)
    # A CPU's last vector load may pass the end of the last plane.
    kept_edges = Storage(FLOAT_BYTES * (_EDGE_COUNT * capacity + capabilities.vector_size))
    storages = candidate_buffer, settings_buffer, row_indices, bounds, entries, result_buffer
    sizes = class_count, candidates.candidates_per_image, capacity
    work_group_size = get_reduction_size(capabilities, DEFAULT_WORK_GROUP_SIZE)

    def build_kernel(entry: str, work_group_count: int, *arguments: Storage | int) -> Launch:
        return build_launch(
            "postprocess/nms.cl",
            entry,
            capabilities,
            Grid.for_work_groups(work_group_count, work_group_size),
            defines={
                "CandidateHeader": CANDIDATE_HEADER_DTYPE,
                "Settings": SETTINGS_DTYPE,
                "ResultHeader": _RESULT_HEADER_DTYPE,
                "FinalBox": FINAL_BOX_DTYPE,
            },
            arguments=[*storages, *sizes, *arguments],
        )

    return [
        build_kernel("group_entries", batch_size, candidates.capacity),
        build_kernel("suppress_entries", batch_size * class_count, spare_entries, kept_edges),
    ]
