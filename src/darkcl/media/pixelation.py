"""Pixelating the objects of some classes."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from darkcl.vision.detections import Detections
from darkcl.vision.image import Pixels, YuvPlanes

HOLD_SECONDS = 0.3  # A box outlasts its frame, since the detector misses an object at times.

_BLOCK_COUNT = 5  # along a box's shorter side
_MIN_BLOCK_PIXELS = 4
_MARGIN_RATIO = 0.08


class Pixelator:
    """Pixelates the boxes of `class_ids` in the frames of one source, which come in order."""

    def __init__(self, class_ids: Sequence[int]) -> None:
        self._class_ids = class_ids
        self._recent: deque[tuple[float, NDArray[np.float32]]] = deque()

    def pixelate_frame(self, pixels: Pixels, detections: Detections, time: float) -> Pixels:
        """Return a pixelated copy of `pixels`, or `pixels` itself if it has no such box."""
        self._recent.append((time, detections.xyxy[np.isin(detections.class_id, self._class_ids)]))
        while self._recent[0][0] < time - HOLD_SECONDS:
            self._recent.popleft()
        boxes = np.concatenate([boxes for _, boxes in self._recent])
        if not len(boxes):
            return pixels
        margins = _MARGIN_RATIO * (boxes[:, 2:] - boxes[:, :2])
        boxes = np.nan_to_num(boxes + np.c_[-margins, margins])
        if not isinstance(pixels, YuvPlanes):
            return _pixelate_plane(pixels, boxes)
        u, v = (_pixelate_plane(plane, boxes / 2) for plane in (pixels.u, pixels.v))
        return replace(pixels, y=_pixelate_plane(pixels.y, boxes), u=u, v=v)


def _pixelate_plane(plane: NDArray[np.uint8], boxes: NDArray[np.float32]) -> NDArray[np.uint8]:
    result = plane.copy()
    limits = (plane.shape[1], plane.shape[0]) * 2
    corners = np.c_[np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])].clip(0, limits).astype(int)
    for left, top, right, bottom in corners.tolist():
        width, height = right - left, bottom - top
        if width > 0 and height > 0:
            block = max(min(width, height) / _BLOCK_COUNT, _MIN_BLOCK_PIXELS)
            image = Image.fromarray(plane[top:bottom, left:right])
            size = math.ceil(width / block), math.ceil(height / block)
            image = image.resize(size, Image.Resampling.BOX)
            image = image.resize((width, height), Image.Resampling.NEAREST)
            result[top:bottom, left:right] = np.asarray(image)
    return result
