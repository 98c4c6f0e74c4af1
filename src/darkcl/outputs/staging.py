"""Hidden directories in which results grow until they take their names."""

import os
import re
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

_LOCK_NAME, _READY_NAME = "lock", "ready"
_STAGED_PATH = re.compile(r"\.darkcl-[0-9a-f]{12}\.part[/\\]\d+[/\\]")
# An area is unlocked for a moment before it is ready.
_UNLOCKED_GRACE_SECONDS = 60


class StagingArea:
    """A locked `.darkcl-*.part` directory in `directory`, so that moving a file out is a rename.

    The system releases the lock of a process that is killed, which shows that its area is stale.

    Attributes:
        user_count: The number of open outputs that have a subdirectory in this area.
    """

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._path = directory / f".darkcl-{os.urandom(6).hex()}.part"
        self._path.mkdir()
        self._lock = FileLock(self._path / _LOCK_NAME)
        self._lock.acquire()
        (self._path / _READY_NAME).touch()
        self._subdirectory_indices = count()
        self._empty_subdirectories: list[Path] = []
        self.user_count = 0

    def release_subdirectory(self, path: Path) -> None:
        """Take back an empty subdirectory. Reusing it is cheaper than creating one per image."""
        self._empty_subdirectories.append(path)

    def create_subdirectory(self) -> Path:
        if self._empty_subdirectories:
            return self._empty_subdirectories.pop()
        path = self._path / str(next(self._subdirectory_indices))
        path.mkdir()
        return path

    def remove_directory(self) -> None:
        self._lock.release()
        shutil.rmtree(self._path, ignore_errors=True)


def remove_stale_areas(directory: Path) -> None:
    """Remove the staging areas in `directory` whose processes have been killed."""
    for path in directory.glob(".darkcl-*.part"):
        with suppress(OSError):  # which includes the lock's Timeout
            is_old = time.time() - path.stat().st_mtime > _UNLOCKED_GRACE_SECONDS
            if path.is_dir() and (is_old or (path / _READY_NAME).exists()):
                with FileLock(path / _LOCK_NAME, blocking=False):
                    pass
                shutil.rmtree(path)


def unstage_paths(message: str) -> str:
    """Return `message` with each staged path replaced by the path that the user knows."""
    return _STAGED_PATH.sub("", message)
