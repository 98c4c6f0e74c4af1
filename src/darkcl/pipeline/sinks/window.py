"""Showing frames in windows, one for each camera and one for all files.

The windows belong to a child process, `window_process`: Tk needs the main thread on macOS, and
this way no fault of the display can stall detection.
"""

import logging
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from darkcl.pipeline.sinks import window_process
from darkcl.pipeline.sinks.preview import PreviewSink

log = logging.getLogger("darkcl")


class WindowSink(PreviewSink):
    """Opens the windows. Without a display, it logs a warning and `is_open` is false."""

    def __init__(self) -> None:
        super().__init__()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", window_process.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self._process.stdout
        reply = self._process.stdout.readline()
        self.is_open = reply == window_process.READY_MESSAGE
        if self.is_open:
            threading.Thread(target=self._send_frames, name="darkcl-window", daemon=True).start()
        else:
            reason = reply.decode(errors="replace").strip() or "the window system failed"
            log.warning("No window: %s. Carrying on without one.", reason)

    @property
    def is_showing_image(self) -> bool:
        """Whether a window shows a still image, which would vanish as soon as the job ends."""
        return any(preview.frame.time is None for preview in self.get_previews())

    def wait_until_closed(self) -> None:
        """Block until the user closes the windows."""
        self._process.wait()

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:  # Leaving closes the pipes, which may be broken.
            pass

    def _send_frames(self) -> None:
        assert self._process.stdin
        sent_serial = 0
        with suppress(OSError, ValueError):  # The user or `close` has closed the windows.
            while self._process.poll() is None:
                previews = self.wait_for_previews(sent_serial)
                for slot_index, preview in enumerate(previews):
                    if preview.serial > sent_serial:
                        message = slot_index, preview.frame.source.name, preview.encode_image("PPM")
                        pickle.dump(message, self._process.stdin)
                        self._process.stdin.flush()
                sent_serial = max((preview.serial for preview in previews), default=0)
