"""`.darkcl-outputs`: which command wrote which files of a directory, and for which source.

The file has one JSON object per line. The last line for a stem applies. A lost or damaged line only
makes its files count as the user's, which are never replaced.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock

from darkcl.utils.files import fold_name, write_atomically

MANIFEST_NAME = ".darkcl-outputs"
_LOCK_NAME = ".darkcl-lock"
_MAX_OUTDATED_LINES = 1000
_RESERVATION_SECONDS = 10

Fingerprint: TypeAlias = tuple[int, int]  # size, and modification time in nanoseconds


class Status(IntEnum):
    """How a result ended. It replaces none of a higher status, and nothing replaces a camera's."""

    PARTIAL = 0  # interrupted, or not written in full
    DAMAGED = 1  # read to the end, with gaps
    COMPLETE = 2
    CAMERA = 3


_STATUS_NAMES = {
    Status.PARTIAL: "partial",
    Status.DAMAGED: "damaged",
    Status.COMPLETE: "complete",
    Status.CAMERA: "camera",
}
_STATUSES_BY_NAME = {name: status for status, name in _STATUS_NAMES.items()}


@dataclass(frozen=True, kw_only=True)
class Record:
    """One result. The keys of `files` are what follows `stem` in each path, such as ".json".

    `requested_stem` is the stem that the result would have had without a conflict. `source` is
    None if the source cannot be identified again. `created_at` is in seconds since the epoch.
    """

    stem: str
    requested_stem: str
    command: str
    source: str | None
    status: Status
    created_at: float
    files: dict[str, Fingerprint]

    @property
    def request(self) -> tuple[str, str, str | None]:
        """The key that is equal for results that may replace each other."""
        return self.requested_stem, self.command, self.source

    @property
    def is_reservation(self) -> bool:
        """Whether a camera has just taken `stem`, and may not have written a file yet."""
        return self.status == Status.CAMERA and time.time() - self.created_at < _RESERVATION_SECONDS


def get_fingerprint(path: str | Path) -> Fingerprint | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class Manifest:
    """The records of one directory. Several processes may share it."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / MANIFEST_NAME
        self._lock = FileLock(directory / _LOCK_NAME, mode=0o666)  # Users may share a directory.
        self._records: dict[str, Record] = {}
        self._stems_by_request: dict[tuple[str, str, str | None], dict[str, None]] = {}
        self._inode = self._offset = self._line_count = 0
        self._read_new_lines()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other processes, and read what they have added."""
        with self._lock:
            self._read_new_lines()
            yield

    def get_record(self, stem: str) -> Record | None:
        return self._records.get(fold_name(stem))

    def list_records(self, requested_stem: str, command: str, source: str | None) -> list[Record]:
        """Return the earlier results of the same request, those of the highest status first."""
        request = requested_stem, command, source
        records = [self._records[key] for key in self._stems_by_request.get(request, ())]
        matches = [record for record in records if record.request == request]
        return sorted(matches, key=lambda record: (record.status, record.created_at), reverse=True)

    def add_record(self, record: Record) -> None:
        """Append `record`. The caller must be inside `acquire_lock`."""
        self._index_record(record)
        with suppress(OSError):  # On a full disk, the result matters more than its record.
            if self._line_count > 2 * len(self._records) + _MAX_OUTDATED_LINES:
                with write_atomically(self._path) as temporary_path:
                    temporary_path.write_bytes(
                        b"".join(map(_encode_record, self._records.values()))
                    )
                return
            with self._path.open("ab") as file:
                file.write(_encode_record(record))
                self._offset, self._inode = file.tell(), os.fstat(file.fileno()).st_ino

    def _read_new_lines(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self._path.stat()
            if status.st_ino != self._inode or status.st_size < self._offset:  # It was rewritten.
                self._inode, self._offset, self._line_count = status.st_ino, 0, 0
            if status.st_size == self._offset:
                return
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    with suppress(ValueError, KeyError, TypeError, AttributeError):
                        self._index_record(_decode_record(line))
                self._offset = file.tell()

    def _index_record(self, record: Record) -> None:
        key = fold_name(record.stem)
        self._records[key] = record
        self._stems_by_request.setdefault(record.request, {})[key] = None
        self._line_count += 1


def _encode_record(record: Record) -> bytes:
    fields = {
        "stem": record.stem,
        "requested_stem": record.requested_stem,
        "command": record.command,
        "source": record.source,
        "status": _STATUS_NAMES[record.status],
        "created_at": record.created_at,
        "files": record.files,
    }
    # The newline comes first, so that a truncated line does not corrupt the next.
    return b"\n" + json.dumps(fields).encode()


def _decode_record(line: bytes) -> Record:
    fields = json.loads(line)
    files = {suffix: (size, mtime) for suffix, (size, mtime) in fields["files"].items()}
    paths = [Path(fields["stem"] + suffix) for suffix in ("", *files)]
    if any(path.anchor or ".." in path.parts for path in paths):
        raise ValueError(f"the record of {fields['stem']} names a file outside its directory")
    return Record(
        stem=fields["stem"],
        requested_stem=fields["requested_stem"],
        command=fields["command"],
        source=fields["source"],
        status=_STATUSES_BY_NAME[fields["status"]],
        created_at=fields["created_at"],
        files=files,
    )
