"""The newest annotated frames, for viewers that fetch them at their own rate."""

import io
import threading
from collections import Counter
from collections.abc import Sequence
from time import sleep

from PIL import Image

from darkcl.media.sources import Source
from darkcl.pipeline.sinks.base import FrameResult, Sink

_MAX_SIZE = 1280, 800
_JPEG_QUALITY = 80
_MIN_FRAME_INTERVAL_SECONDS = 0.03
_WAIT_TIMEOUT_SECONDS = 1.0


class Preview:
    """One annotated frame. `serial` increases with each frame of a `PreviewSink`."""

    def __init__(self, result: FrameResult, serial: int = 0) -> None:
        self.frame, self.serial = result.frame, serial
        self._result = result
        self._encoded_images: dict[str, bytes] = {}

    def get_counters(self) -> Sequence[tuple[str, int]]:
        if self._result.counters is None:
            return sorted(Counter(self._result.detections.labels).items())
        return self._result.counters

    def encode_image(self, file_format: str) -> bytes:
        """Return the frame at a size that fits a screen, encoded once for all viewers."""
        if file_format not in self._encoded_images:
            image, file = Image.fromarray(self.frame.rgb), io.BytesIO()
            image.thumbnail(_MAX_SIZE, Image.Resampling.BILINEAR)
            image.save(file, file_format, quality=_JPEG_QUALITY)
            self._encoded_images[file_format] = file.getvalue()
        return self._encoded_images[file_format]


class PreviewSink(Sink):
    """Keeps a slot for each live source, and one that files share. It never waits for a viewer."""

    def __init__(self) -> None:
        self._slots: dict[Source | None, Preview] = {}
        self._serial = 0
        self._frame_available = threading.Condition()

    def write_frame(self, result: FrameResult) -> None:
        source = result.frame.source
        slot_key = source if source.source_type == "live" else None
        with self._frame_available:
            self._serial += 1
            self._slots[slot_key] = Preview(result, self._serial)
            self._frame_available.notify_all()

    def get_previews(self) -> list[Preview]:
        with self._frame_available:
            return list(self._slots.values())

    def wait_for_previews(self, after_serial: int) -> list[Preview]:
        """Return all slots once one has a serial above `after_serial`, or after a second."""
        sleep(_MIN_FRAME_INTERVAL_SECONDS)
        with self._frame_available:
            self._frame_available.wait_for(
                lambda: self._serial > after_serial, _WAIT_TIMEOUT_SECONDS
            )
            return self.get_previews()
