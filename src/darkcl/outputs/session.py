"""The manifests and staging areas that one run of a command uses."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from darkcl.outputs.manifest import Manifest
from darkcl.outputs.staging import StagingArea, remove_stale_areas
from darkcl.utils.files import find_free_path

log = logging.getLogger("darkcl")

_MAX_NOTICES = 10


class OutputSession:
    """The outputs of one run of `command`. Leaving it discards those that were not committed.

    With `is_resuming`, a result keeps its name even if the user has edited one of its files. That
    file is renamed instead.
    """

    def __init__(self, command: str, *, is_resuming: bool = False) -> None:
        self.command, self.is_resuming = command, is_resuming
        self._manifests: dict[Path, Manifest] = {}
        self._areas: dict[Path, StagingArea] = {}
        self._notice_count = 0
        self._lock_stack = ExitStack()
        self._locked_manifest: Manifest | None = None
        self._is_batching = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._areas:
            self._areas.popitem()[1].remove_directory()
        if (unreported := self._notice_count - _MAX_NOTICES) > 0:
            log.warning("%d more results were saved under other names.", unreported)

    def get_manifest(self, directory: Path) -> Manifest:
        if directory not in self._manifests:
            remove_stale_areas(directory)
            self._manifests[directory] = Manifest(directory)
        return self._manifests[directory]

    @contextmanager
    def batch_commits(self) -> Iterator[None]:
        """Keep a manifest locked between commits. Locking costs as much as committing an image."""
        self._is_batching = True
        try:
            yield
        finally:
            self._is_batching = False
            self._unlock_manifest()

    @contextmanager
    def lock_manifest(self, manifest: Manifest) -> Iterator[None]:
        if manifest is not self._locked_manifest:
            self._unlock_manifest()  # Holding two could deadlock with another process.
            self._lock_stack.enter_context(manifest.acquire_lock())
            self._locked_manifest = manifest
        try:
            yield
        finally:
            if not self._is_batching:
                self._unlock_manifest()

    def acquire_area(self, directory: Path) -> StagingArea:
        """Return the staging area of `directory`. The caller decrements `user_count` when done."""
        if directory not in self._areas:
            for idle in [key for key, area in self._areas.items() if not area.user_count]:
                self._areas.pop(idle).remove_directory()  # Each holds a file descriptor.
            self.get_manifest(directory)
            self._areas[directory] = StagingArea(directory)
        self._areas[directory].user_count += 1
        return self._areas[directory]

    def report_renaming(self, conflict: str, saved_as: Path) -> None:
        self._notice_count += 1
        if self._notice_count <= _MAX_NOTICES:
            log.warning("%s, so the result is saved as %s.", conflict, saved_as)

    def move_file(self, staged_path: Path, path: Path) -> Path:
        """Move `staged_path` to `path`, or to a free path if that is locked. Return the path."""
        try:
            return staged_path.replace(path)
        except PermissionError:  # Windows cannot replace a file that another program has open.
            free_path = staged_path.replace(find_free_path(path))
            self.report_renaming(f"{path} is in use or protected", free_path)
            return free_path

    def _unlock_manifest(self) -> None:
        self._locked_manifest = None
        self._lock_stack.close()
