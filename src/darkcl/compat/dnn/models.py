"""`cv2.dnn.Model` and its subclasses, which combine a network with its preprocessing."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from darkcl.compat.dnn.blobs import Scalar, blobFromImage
from darkcl.compat.dnn.net import Net
from darkcl.compat.dnn.nms import NMSBoxesBatched
from darkcl.compat.dnn.readers import readNet
from darkcl.errors import UsageError
from darkcl.utils.text import StrPath
from darkcl.vision.candidates import BOX_COLUMNS, SCORE_COLUMNS
from darkcl.vision.nms import Float32Array

_MAX_COORDINATE_PIXELS = 1e9  # prevents an overflow of int32


class Model:
    """A `Net`, or the two paths that `readNet` takes, with the options of `blobFromImage`.

    The input size defaults to the cfg's.
    """

    def __init__(
        self, model: Net | StrPath = "", config: StrPath = "", *, network: Net | None = None
    ) -> None:
        self._net = network or (model if isinstance(model, Net) else readNet(model, config))
        self._graph = self._net.executor.model.graph
        _, height, width = self._graph.input_shape
        self._blob_options: dict[str, Any] = {"size": (width, height)}

    def setInputParams(
        self,
        scale: Scalar = 1.0,
        size: Sequence[int] | None = None,
        mean: Scalar | None = None,
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        """Set all options of `blobFromImage`. If `size` is None, the size is unchanged."""
        self._update_blob_options(scalefactor=scale, mean=mean, swapRB=swapRB, crop=crop)
        if size is not None:
            self._update_blob_options(size=size)

    def setInputSize(
        self,
        size: Sequence[int] | int | None = None,
        height: int | None = None,
        *,
        width: int | None = None,
    ) -> Self:
        """Set the input size in pixels: `size` as (width, height), or `width` and `height`."""
        size_or_width = size if width is None else width
        if size_or_width is None or (height is None and np.ndim(size_or_width) == 0):
            raise UsageError("setInputSize needs size=(width, height), or both width and height")
        if height is None:
            return self._update_blob_options(size=size_or_width)
        return self._update_blob_options(size=(size_or_width, height))

    def setInputScale(self, scale: Scalar) -> Self:
        """Set the `scalefactor` of `blobFromImage`."""
        return self._update_blob_options(scalefactor=scale)

    def setInputMean(self, mean: Scalar) -> Self:
        """Set the `mean` of `blobFromImage`."""
        return self._update_blob_options(mean=mean)

    def setInputSwapRB(self, swapRB: bool) -> Self:
        """Set the `swapRB` of `blobFromImage`."""
        return self._update_blob_options(swapRB=swapRB)

    def setInputCrop(self, crop: bool) -> Self:
        """Set the `crop` of `blobFromImage`."""
        return self._update_blob_options(crop=crop)

    def setPreferableBackend(self, backendId: int) -> Self:
        """Do nothing: the backend is always OpenCL."""
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        """Call `Net.setPreferableTarget`."""
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        """Do nothing: darkcl selects each layer's algorithm."""
        return self

    def predict(
        self, frame: NDArray[Any], outs: Sequence[NDArray[Any]] | None = None
    ) -> tuple[Float32Array, ...]:
        """Return the network's outputs for the HWC image `frame`. `outs` is not written to."""
        self._net.setInput(blobFromImage(frame, **self._blob_options))
        return self._net.forward(self._net.getUnconnectedOutLayersNames())

    def _update_blob_options(self, **options: object) -> Self:
        self._blob_options |= options
        return self


class ClassificationModel(Model):
    """A `Model` of a classifier."""

    def classify(self, frame: NDArray[Any]) -> tuple[int, float]:
        """Return the id and score of the highest-scoring class for the HWC image `frame`."""
        scores = self.predict(frame)[0]
        return int(scores.argmax()), float(scores.max())


class DetectionModel(Model):
    """A `Model` of a detector. As in OpenCV, it disables the NMS in the heads of its `Net`."""

    def __init__(
        self, model: Net | StrPath = "", config: StrPath = "", *, network: Net | None = None
    ) -> None:
        super().__init__(model, config, network=network)
        self._net.executor.disable_head_nms()
        self._is_nms_class_agnostic = False

    def setNmsAcrossClasses(self, value: bool) -> Self:
        """Set whether a box may suppress boxes of other classes."""
        self._is_nms_class_agnostic = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        """Return whether a box may suppress boxes of other classes."""
        return self._is_nms_class_agnostic

    def detect(
        self, frame: NDArray[Any], confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> tuple[Any, Any, Any]:
        """Detect the objects in the HWC image `frame`.

        Args:
            confThreshold: The minimum score.
            nmsThreshold: The IoU threshold; 0 disables NMS.

        Returns:
            Class ids (n,), scores (n,), and int32 boxes (n, 4) of left, top, width and height in
            pixels of `frame`. Without any detection, three empty tuples.
        """
        if not self._graph.is_detector:
            raise UsageError("this model is a classifier, not a detector; use ClassificationModel")
        blob = blobFromImage(frame, **self._blob_options)
        candidates = self._net.executor.compute_candidates(blob, confThreshold)
        scores = candidates[:, SCORE_COLUMNS].max(axis=1)
        keep_mask = scores >= np.float32(confThreshold)
        candidates, scores = candidates[keep_mask], scores[keep_mask]
        class_ids = candidates[:, SCORE_COLUMNS].argmax(axis=1).astype(np.int32)
        boxes = _convert_to_pixel_boxes(candidates[:, BOX_COLUMNS], np.shape(frame))

        if nmsThreshold:
            group_ids = np.zeros_like(class_ids) if self._is_nms_class_agnostic else class_ids
            keep_indices = NMSBoxesBatched(boxes, scores, group_ids, confThreshold, nmsThreshold)
            order = np.array(keep_indices, np.intp)
            order = order[group_ids[order].argsort(kind="stable")]  # OpenCV lists them by class.
            class_ids, scores, boxes = class_ids[order], scores[order], boxes[order]
        return (class_ids, scores, boxes) if len(boxes) else ((), (), ())


def _convert_to_pixel_boxes(
    cxcywh: Float32Array, frame_shape: tuple[int, ...]
) -> NDArray[np.int32]:
    """Convert relative boxes to (left, top, width, height), truncated and clipped as in OpenCV."""
    height, width = frame_shape[:2]
    frame_size = np.array([width, height], np.int32)
    scaled_boxes = cxcywh * np.array([width, height, width, height], np.float32)
    scaled_boxes = scaled_boxes.clip(-_MAX_COORDINATE_PIXELS, _MAX_COORDINATE_PIXELS)
    centers, sizes = np.hsplit(scaled_boxes.astype(np.int32), 2)
    top_left = (centers - sizes // 2).clip(0, frame_size - 1)
    return np.hstack([top_left, sizes.clip(1, frame_size - top_left)])
