"""`--blur`: detecting the classes to pixelate, whether or not the job reports them."""

from dataclasses import replace

import numpy as np

from darkcl.media.pixelation import Pixelator
from darkcl.media.sources import Source
from darkcl.model.detector import ClassSpec, DetectOptions, resolve_class_ids
from darkcl.pipeline.sinks.base import FrameResult

# Pixelating a doubtful box costs little, and missing a person defeats the purpose.
_MAX_THRESHOLD = 0.1


class BlurFilter:
    """Pixelates the `classes` in results, and leaves only the boxes that `options` ask for.

    Attributes:
        detect_options: `options`, widened to find the boxes to pixelate.
    """

    def __init__(self, classes: ClassSpec, options: DetectOptions, names: list[str]) -> None:
        self.class_ids = resolve_class_ids(classes, names)
        self._threshold = options.threshold
        self.detect_options = replace(options, threshold=min(options.threshold, _MAX_THRESHOLD))
        self._reported_ids = list(range(len(names)))
        if options.classes is not None:
            self._reported_ids = resolve_class_ids(options.classes, names)
            detected_ids = sorted({*self._reported_ids, *self.class_ids})
            self.detect_options = replace(self.detect_options, classes=detected_ids)
        self._pixelators: dict[Source, Pixelator] = {}

    def filter_result(self, result: FrameResult) -> FrameResult:
        frame, detections = result.frame, result.detections
        pixelator = self._pixelators.get(frame.source) or Pixelator(self.class_ids)
        if frame.time is not None:
            self._pixelators[frame.source] = pixelator
        pixels = pixelator.pixelate_frame(frame.pixels, detections, frame.time or 0)
        is_reported = np.isin(detections.class_id, self._reported_ids)
        is_reported &= detections.confidence > self._threshold
        return replace(
            result,
            frame=replace(frame, pixels=pixels),
            detections=detections[is_reported],
            unfiltered_detections=detections,
        )
