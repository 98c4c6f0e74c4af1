"""Which errors end a source, and which end the job."""

import errno
import logging

from darkcl.errors import DamagedVideoError, DarkclError
from darkcl.media.sources import Source
from darkcl.outputs.manifest import Status
from darkcl.outputs.staging import unstage_paths
from darkcl.pipeline.status import JobCallbacks

log = logging.getLogger("darkcl")

# After one of these, every later write would fail too.
_FATAL_WRITE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES}


class ErrorPolicy:
    """Logs and collects a job's errors.

    A source that cannot be read or saved fails alone. A write error is fatal if it concerns the
    whole disk, or a live source, whose frames would be lost for as long as the job runs.
    """

    def __init__(self, callbacks: JobCallbacks) -> None:
        self._callbacks = callbacks
        self.failures: list[DarkclError] = []
        self.unwritable_sources: set[Source] = set()
        self.has_fatal_error = False
        self._read_statuses: dict[Source, Status] = {}

    def handle_read_error(self, source: Source, error: DarkclError) -> None:
        is_damaged = isinstance(error, DamagedVideoError)
        self._read_statuses[source] = Status.DAMAGED if is_damaged else Status.PARTIAL
        self._report_error(source, error)

    def handle_write_error(self, source: Source, error: DarkclError) -> None:
        """Report only the first write error of `source`, and none after a fatal one."""
        if source not in self.unwritable_sources and not self.has_fatal_error:
            self._report_error(source, error)
        self.unwritable_sources.add(source)
        if (
            getattr(error.__cause__, "errno", None) in _FATAL_WRITE_ERRNOS
            or source.source_type == "live"
        ):
            self.has_fatal_error = True

    def get_status(self, source: Source) -> Status:
        """Return the status of a source whose frames have ended."""
        if source in self.unwritable_sources:
            return Status.PARTIAL
        return self._read_statuses.get(source, Status.COMPLETE)

    def _report_error(self, source: Source, error: DarkclError) -> None:
        message = unstage_paths(str(error))
        log.error("%s", message)
        # A copy, since the traceback would keep frames in memory.
        self.failures.append(type(error)(message))
        self._callbacks.on_source_error(source, self.failures[-1])
