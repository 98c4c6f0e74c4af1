"""Saving each box as an image."""

import re
from pathlib import Path

from darkcl.media.images import write_image
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.utils.files import report_write_errors

_MAX_LABEL_LENGTH = 50


class CropSink(Sink):
    """Writes `[FRAME-]BOX-LABEL.jpg` in `directory`. Frames and boxes count from 1."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        with report_write_errors(directory):
            directory.mkdir(exist_ok=True)  # Even if it stays empty, it replaces earlier crops.

    def write_frame(self, result: FrameResult) -> None:
        frame, detections = result.frame, result.detections
        limits = frame.width, frame.height, frame.width, frame.height
        corners = detections.xyxy.clip(0, limits).round().astype(int).tolist()
        prefix = "" if frame.time is None else f"{frame.index + 1:06}-"
        for index, name in enumerate(detections.labels):
            left, top, right, bottom = corners[index]
            if left < right and top < bottom:
                label = re.sub(r"[^\w-]+", "_", name)[:_MAX_LABEL_LENGTH]
                path = self._directory / f"{prefix}{index + 1}-{label}.jpg"
                write_image(path, frame.rgb[top:bottom, left:right])
