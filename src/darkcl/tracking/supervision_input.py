"""Convert supervision's `Detections` to darkcl's, without importing supervision."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import UsageError
from darkcl.ir.heads import MAX_CLASSES
from darkcl.vision.detections import Detections


class SupervisionDetections(Protocol):
    """The attributes of `supervision.Detections` that darkcl reads."""

    @property
    def xyxy(self) -> NDArray[Any]: ...
    @property
    def confidence(self) -> NDArray[Any] | None: ...
    @property
    def class_id(self) -> NDArray[Any] | None: ...
    @property
    def data(self) -> Mapping[str, Any]: ...


class SupervisionConverter:
    """Converts the frames of one source.

    supervision names only the classes in each frame. The names are accumulated, because a track
    is also reported in frames that have no box of its class.
    """

    def __init__(self) -> None:
        self._names: list[str] = []

    def convert_detections(self, detections: SupervisionDetections) -> Detections:
        """Return `detections` with a confidence of 1 and a class id wherever they have none."""
        if not all(hasattr(detections, key) for key in ("xyxy", "confidence", "class_id", "data")):
            raise UsageError(
                "detections must be darkcl.Detections or supervision.Detections, "
                f"got {type(detections).__name__}"
            )
        xyxy, confidence = np.asarray(detections.xyxy, np.float32), detections.confidence
        labels = [str(label) for label in detections.data.get("class_name", ())]
        if detections.class_id is not None:
            class_ids = np.asarray(detections.class_id, np.intp)
        elif labels:
            self._names += [name for name in dict.fromkeys(labels) if name not in self._names]
            class_ids = np.array([self._names.index(label) for label in labels], np.intp)
        else:
            class_ids = np.zeros(len(xyxy), np.intp)
        self._record_names(class_ids.tolist(), labels)
        scores = np.asarray(np.ones(len(xyxy)) if confidence is None else confidence, np.float32)
        return Detections(xyxy, scores, class_ids, tuple(self._names))

    def _record_names(self, class_ids: list[int], labels: list[str]) -> None:
        for class_id in class_ids:
            if not 0 <= class_id < MAX_CLASSES:
                raise UsageError(f"class_id must be in [0, {MAX_CLASSES}), got {class_id}")
        self._names += map(str, range(len(self._names), max(class_ids, default=-1) + 1))
        for class_id, label in zip(class_ids, labels, strict=False):
            self._names[class_id] = label
