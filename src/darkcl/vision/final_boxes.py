"""The boxes that remain after the class filter and NMS, and how the host computes them.

A final box array has one row per box and class, by descending score: center x, center y, width,
height, score and class id. `kernels/postprocess/nms.cl` computes the same array on a device.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.vision.candidates import BOX_COLUMNS, SCORE_COLUMNS, keep_best_classes
from darkcl.vision.nms import Float32Array, Indices, NmsKind, run_nms

SCORE_COLUMN = 4
CLASS_ID_COLUMN = 5
FINAL_BOX_COLUMN_COUNT = 6


class NmsSettings(NamedTuple):
    """How candidates become final boxes. The first five attributes are as for `run_nms`.

    Attributes:
        class_ids: The classes to keep, or None for all.
        is_single_label: Whether a box has only its best class, which `class_ids` may then exclude.
        in_pixels: Whether DIoU measures distances in pixels instead of fractions of the image.
    """

    iou_threshold: float = 0.45
    nms_kind: NmsKind = "default"
    beta: float = 0.6
    agnostic: bool = False
    max_count: int | None = None
    class_ids: tuple[int, ...] | None = None
    is_single_label: bool = False
    in_pixels: bool = False

    def get_class_mask(self, class_count: int) -> NDArray[np.bool_]:
        if self.class_ids is None:
            return np.ones(class_count, np.bool_)
        return np.isin(np.arange(class_count), self.class_ids)


def select_final_boxes(
    candidates: Float32Array,
    threshold: float,
    settings: NmsSettings,
    image_size: tuple[int, int] = (1, 1),
) -> tuple[Float32Array, Indices]:
    """Return the final box array, and the index in `candidates` of each of its rows.

    `threshold` must not be negative. `image_size` is the (width, height) for `settings.in_pixels`.
    """
    rows = keep_best_classes(candidates) if settings.is_single_label else candidates.copy()
    scores = rows[:, SCORE_COLUMNS]
    scores[:, ~settings.get_class_mask(scores.shape[1])] = 0
    if settings.in_pixels:
        rows[:, BOX_COLUMNS] *= np.tile(np.array(image_size, np.float32), 2)
    indices, class_ids, confidences = run_nms(
        rows,
        threshold,
        settings.iou_threshold,
        settings.nms_kind,
        settings.beta,
        settings.agnostic,
        settings.max_count,
    )
    boxes = np.column_stack([candidates[indices, BOX_COLUMNS], confidences, class_ids])
    return boxes.astype(np.float32), indices
