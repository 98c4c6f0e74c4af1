"""Result files that can be parsed at every moment while they grow."""

import os
import sys
import time
from pathlib import Path
from typing import Self

from darkcl.utils.files import STDOUT, AtomicFile, is_stream, report_write_errors

_FLUSH_INTERVAL_SECONDS = 0.5


class IncrementalFileWriter:
    """A text file of `header`, records joined by `separator`, and `footer`.

    Each write ends with the footer and the next overwrites it, so the file always parses, even
    after a kill or a full disk. The file appears at `path` on `publish_file` or `close`; until then
    an older file there stays. A stream, such as stdout, gets its footer only on `close`.
    """

    def __init__(self, path: Path, header: str = "", separator: str = "", footer: str = "") -> None:
        self.path = path
        self._separator, self._footer = separator, footer.encode()
        self._pending_texts = [header]
        self._has_records = self._has_failed = False
        self._footer_offset = 0
        self._flushed_at = time.monotonic()
        self._is_stream = is_stream(path)
        self._unpublished_file: AtomicFile | None = None
        with report_write_errors(path):
            if self._is_stream:
                stream = os.dup(sys.stdout.fileno()) if path == STDOUT else path
                self._file = open(stream, "ab", buffering=0)  # noqa: PTH123, SIM115
            else:
                self._unpublished_file = AtomicFile(path, durable=False)
                self._file = self._unpublished_file.temporary_path.open("wb", buffering=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Close the file. If it has no record, an older file at `path` stays."""
        if self._has_records or self._is_stream:
            self.close()
        else:
            self.abort()

    def append_record(self, record: str) -> None:
        """Append `record`. Records are buffered for up to half a second."""
        self._pending_texts += (self._separator, record) if self._has_records else (record,)
        self._has_records = True
        if time.monotonic() - self._flushed_at > _FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        data = "".join(self._pending_texts).encode(errors="backslashreplace")
        self._pending_texts.clear()
        self._flushed_at = time.monotonic()
        if not data or self._has_failed:
            return
        with report_write_errors(self.path):
            if self._is_stream:
                self._write_all(data)
                return
            try:
                self._overwrite_footer(data + self._footer)
            except OSError:
                self._has_failed = True
                self._overwrite_footer(self._footer)  # into space that the file already has
                self._file.truncate()
                raise
            self._footer_offset += len(data)

    def publish_file(self) -> None:
        """Flush the records, and move the file to `path` if it is not there yet."""
        self.flush()
        if self._unpublished_file:
            self._close_and_commit()
            with report_write_errors(self.path):
                self._file = self.path.open("r+b", buffering=0)

    def close(self) -> None:
        if self._file.closed:
            return
        try:
            self.flush()
            if self._is_stream:
                self._write_all(self._footer)
        finally:
            if self._has_failed and not self._footer_offset:
                self.abort()
            self._close_and_commit()

    def abort(self) -> None:
        """Close the file and, unless it was published, remove it."""
        self._file.close()
        if self._unpublished_file:
            self._unpublished_file.abort()
            self._unpublished_file = None

    def _close_and_commit(self) -> None:
        self._file.close()  # Windows cannot rename an open file.
        unpublished_file, self._unpublished_file = self._unpublished_file, None
        if unpublished_file:
            with report_write_errors(self.path):
                unpublished_file.commit()

    def _overwrite_footer(self, data: bytes) -> None:
        self._file.seek(self._footer_offset)
        self._write_all(data)

    def _write_all(self, data: bytes) -> None:
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[self._file.write(remaining) :]
