"""The threads, the memory and the decoders that the video files of one job share."""

import os
import threading
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from darkcl.errors import UsageError
from darkcl.utils.concurrency import get_worker_count

_BUFFERED_PIXELS_PER_THREAD = 2**26  # 100 MB of YUV


@dataclass
class DecoderBudget:
    """A file's share grows as the other files end.

    Attributes:
        thread_count: The cores to decode on.
        file_count: The number of files that are being decoded.
        buffers_segments: Whether several segments of a file may be decoded at once. If the consumer
            needs the cores too, that only costs memory.
    """

    thread_count: int
    file_count: int = 1
    buffers_segments: bool = True

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._idle_decoders: deque[tuple[Hashable, Any]] = deque(maxlen=self.thread_count + 1)

    @property
    def threads_per_file(self) -> int:
        return max(self.thread_count // max(self.file_count, 1), 1)

    @property
    def pixels_per_file(self) -> int:
        """The limit of the decoded frames that wait for earlier segments of their file."""
        return self.threads_per_file * _BUFFERED_PIXELS_PER_THREAD

    def release_decoder(self, key: Hashable, decoder: object) -> None:
        """Keep a flushed decoder. Reusing it reuses its pool of frames, also for another file."""
        with self._lock:
            self._idle_decoders.append((key, decoder))

    def acquire_decoder(self, key: Hashable) -> Any:
        """Return a decoder that was released with `key`, or None."""
        with self._lock:
            for index, (idle_key, decoder) in enumerate(self._idle_decoders):
                if idle_key == key:
                    del self._idle_decoders[index]
                    return decoder
        return None


def get_decoder_count() -> int:
    """Return `DARKCL_DECODERS`, or else the number of cores."""
    if not (text := os.environ.get("DARKCL_DECODERS")):
        return get_worker_count()
    if not text.isdecimal() or not int(text):
        raise UsageError(f"DARKCL_DECODERS must be a positive integer, got {text!r}")
    return int(text)
