"""Counting recordings in the background, one at a time."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Literal, NamedTuple, TypeAlias

from darkcl.media.frame import Frame
from darkcl.pipeline.config import JobConfig
from darkcl.pipeline.job import Job
from darkcl.pipeline.status import JobCallbacks
from darkcl.server.workspace.errors import ConflictError, describe_error

log = logging.getLogger("darkcl")

CountState: TypeAlias = Literal["queued", "running", "finished", "cancelled", "failed"]

_MIN_ESTIMATE_SECONDS = 1.0


class CountProgress(NamedTuple):
    """`fraction` and `remaining_seconds` are None while they are unknown."""

    state: CountState
    frame_count: int
    fraction: float | None
    remaining_seconds: float | None
    error: str | None


class _Count(JobCallbacks):
    def __init__(self, config: JobConfig) -> None:
        self.job: Job | None = Job(config, self)  # None at its end, which frees the events
        self._state: CountState = "queued"
        self._error: str | None = None
        self._frame_count, self._first_frame_time = 0, 0.0
        self._total_frame_count: int | None = None

    def on_frame(self, frame: Frame) -> None:
        if not self._frame_count:
            self._first_frame_time = monotonic()
        self._total_frame_count = frame.video_info.frame_count
        self._frame_count += 1 + frame.skipped_count

    def run_job(self) -> None:
        if not (job := self.job):
            return
        self._state = "running"
        try:
            result = job.run()
            self._error = "; ".join(map(describe_error, result.failures)) or None
            state: CountState = "failed" if self._error else "finished"
            self._state = "cancelled" if result.is_cancelled else state
        except Exception as error:  # The server outlives a count.
            self._error, self._state = describe_error(error), "failed"
            log.error("%s: %s", job.config.sources[0].name, self._error)
        finally:
            self.job = None

    def cancel_job(self) -> None:
        if job := self.job:
            job.cancel()
            if self._state == "queued":
                self._state, self.job = "cancelled", None

    def get_progress(self) -> CountProgress:
        fraction = remaining_seconds = None
        if self._total_frame_count and self._frame_count:
            fraction = min(self._frame_count / self._total_frame_count, 1.0)
            elapsed_seconds = monotonic() - self._first_frame_time
            if self._state == "running" and elapsed_seconds >= _MIN_ESTIMATE_SECONDS:
                remaining_seconds = elapsed_seconds * (1 - fraction) / fraction
        return CountProgress(
            self._state, self._frame_count, fraction, remaining_seconds, self._error
        )


class CountQueue:
    """Holds at most one count for each camera, and the outcome of its last."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "darkcl-count")
        self._counts: dict[str, _Count] = {}  # by camera name
        self._lock = threading.Lock()

    def submit_count(self, name: str, config: JobConfig) -> None:
        with self._lock:
            if (progress := self.get_progress(name)) and progress.state in ("queued", "running"):
                raise ConflictError(f"{name} is already being counted")
            self._counts[name] = _Count(config)
            self._executor.submit(self._counts[name].run_job)

    def cancel_count(self, name: str) -> None:
        """Stop the count, which keeps the results so far."""
        if count := self._counts.get(name):
            count.cancel_job()

    def remove_count(self, name: str) -> None:
        if count := self._counts.pop(name, None):
            count.cancel_job()

    def get_progress(self, name: str) -> CountProgress | None:
        count = self._counts.get(name)
        return count.get_progress() if count else None

    def close(self) -> None:
        """Cancel all counts, and wait until the running one has saved its results."""
        for name in list(self._counts):
            self.cancel_count(name)
        self._executor.shutdown()
