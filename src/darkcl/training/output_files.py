"""Write training's results without losing a file: locking, ownership and alternate names."""

import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from darkcl.errors import DarkclError, FormatError
from darkcl.training.fingerprint import compute_fingerprint
from darkcl.utils.files import generate_candidate_paths, write_atomically

log = logging.getLogger("darkcl")

_REGISTRY_FILE_NAME = ".darkcl-files.json"


@contextmanager
def lock_directory(directory: Path, lock_name: str, conflict_message: str) -> Iterator[None]:
    """Create `directory` and hold the lock `lock_name` in it, or raise DarkclError at once.

    The operating system releases the lock when the process dies.
    """
    lock_path = directory / f".darkcl-{lock_name}.lock"
    lock = FileLock(lock_path, timeout=0)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise DarkclError(conflict_message) from None
    except OSError as error:
        raise _make_write_error(directory, error) from error
    try:
        yield
    finally:
        with suppress(OSError):  # on Windows, the file is open and `release` removes it
            lock_path.unlink()
        lock.release()


def check_writable(directory: Path, required_bytes: int = 0) -> None:
    """Raise DarkclError unless `directory` is writable and has `required_bytes` free."""
    try:
        with tempfile.TemporaryFile(dir=directory, prefix=".darkcl-", buffering=0) as file:
            file.write(b"darkcl")
    except OSError as error:
        raise _make_write_error(directory, error) from error
    if (free_bytes := shutil.disk_usage(directory).free) < required_bytes:
        raise DarkclError(
            f"{directory} has {free_bytes >> 20} MiB free, "
            f"and checkpoints need {(required_bytes >> 20) + 1}"
        )


def make_open_file_error(path: Path) -> DarkclError:
    return DarkclError(f"cannot replace {path}: it is open in another program or is read-only")


def _make_write_error(directory: Path, error: OSError) -> DarkclError:
    return DarkclError(f"cannot write to {directory}: {error.strerror}")


class FileRegistry:
    """Records which files of a directory darkcl wrote, so that a user's files are never replaced.

    It maps a file name to the fingerprints of its previous and its newest content. A fingerprint is
    saved before its file is replaced, so a crash between the two leaves the file recognizable. A
    file that the user has edited matches neither.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._fingerprints: dict[str, list[str]] = {}

    def read_file(self) -> None:
        """Read the registry. If it is missing or damaged, no file is recognized."""
        try:
            entries = json.loads((self._directory / _REGISTRY_FILE_NAME).read_bytes())
            self._fingerprints = {name: list(values) for name, values in entries.items()}
        except (FileNotFoundError, ValueError, AttributeError, TypeError):
            self._fingerprints = {}

    def was_written(self, path: Path) -> bool:
        """Return True if darkcl has written `path`, even if it is now changed or missing."""
        return path.name in self._fingerprints

    def is_owned(self, path: Path) -> bool:
        """Return True if `path` exists with content that darkcl wrote."""
        return self.was_written(path) and compute_fingerprint(path) in self._fingerprints[path.name]

    def list_owned_paths(self) -> list[Path]:
        return [p for p in map(self._directory.joinpath, self._fingerprints) if self.is_owned(p)]

    def adopt_files(self, paths: Iterable[Path]) -> None:
        """Treat the existing ones of `paths` as written by darkcl."""
        for path in paths:
            if fingerprint := compute_fingerprint(path):
                self._fingerprints[path.name] = [fingerprint]

    def record_replacement(self, path: Path, temporary_path: Path) -> None:
        """Save that `temporary_path` is about to replace `path`."""
        versions = [path, temporary_path] if self.is_owned(path) else [temporary_path]
        self._fingerprints[path.name] = list(filter(None, map(compute_fingerprint, versions)))
        self.write_file()

    def forget_file(self, path: Path) -> None:
        self._fingerprints.pop(path.name, None)
        self.write_file()

    def retain_files(self, paths: Iterable[Path]) -> None:
        """Forget every file but `paths`."""
        self._fingerprints = {path.name: self._fingerprints[path.name] for path in paths}
        self.write_file()

    def write_file(self) -> None:
        with write_atomically(self._directory / _REGISTRY_FILE_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(self._fingerprints), "utf-8")


class ResultWriter:
    """Saves a result as NAME-2, NAME-3 and so on while NAME cannot be replaced.

    That is the case on Windows while another program has the file open, and for a file that
    `registry` does not own. Without a registry, NAME is replaced whoever wrote it, as in Darknet.
    """

    def __init__(self, registry: FileRegistry | None = None) -> None:
        self._registry = registry
        self._alternate_paths: dict[Path, Path] = {}

    def get_actual_path(self, path: Path) -> Path:
        """Return the file that holds the newest content of `path`."""
        return self._alternate_paths.get(path, path)

    def find_alternates(self, paths: Iterable[Path]) -> None:
        """Continue with the alternate names under which an earlier process saved `paths`."""
        owned_paths = self._registry.list_owned_paths() if self._registry else []
        for path in paths:
            pattern = re.compile(rf"{re.escape(path.stem)}-\d+{re.escape(path.suffix)}")
            if alternates := [p for p in owned_paths if pattern.fullmatch(p.name)]:
                self._alternate_paths[path] = alternates[-1]

    def write_file(self, path: Path, write_content: Callable[[Path], object]) -> Path:
        """Call `write_content` on a temporary path, publish it, and return its actual path."""
        temporary_path = path.with_name(f".darkcl-{os.urandom(6).hex()}.part")
        try:
            write_content(temporary_path)
            return self._publish_file(temporary_path, path)
        except FormatError as error:
            # The message of `error` names `temporary_path`, which the user never sees.
            if isinstance(os_error := error.__cause__, OSError):
                raise FormatError(f"cannot write {path}: {os_error.strerror}") from os_error
            raise
        finally:
            temporary_path.unlink(missing_ok=True)

    def restore_names(self) -> None:
        """Move each result back to its original name, if that can be replaced by now."""
        for path, alternate_path in list(self._alternate_paths.items()):
            if self._is_replaceable(path, path) and self._is_replaceable(alternate_path, path):
                with suppress(PermissionError, FileNotFoundError):
                    self._move_file(alternate_path, path)
                    self._update_location(path, path, "")

    def _publish_file(self, temporary_path: Path, path: Path) -> Path:
        reason = "was not written by darkcl train or has been changed"
        for candidate in generate_candidate_paths(path):
            if not self._is_replaceable(candidate, path):
                continue
            try:
                self._move_file(temporary_path, candidate)
                break
            except PermissionError:
                if candidate != path and not candidate.exists():
                    raise  # the directory is the cause, so no other name will work
                reason = "is open in another program or is read-only"
        self._update_location(path, candidate, reason)
        return candidate

    def _is_replaceable(self, candidate: Path, path: Path) -> bool:
        """Return whether the result that is requested as `path` may be saved as `candidate`."""
        if not os.path.lexists(candidate):
            return True
        if self._registry:
            return self._registry.is_owned(candidate)
        return candidate in (path, self.get_actual_path(path))

    def _move_file(self, source_path: Path, path: Path) -> None:
        if self._registry:
            self._registry.record_replacement(path, source_path)
        source_path.replace(path)

    def _update_location(self, path: Path, actual_path: Path, reason: str) -> None:
        """Record and log that `actual_path` holds `path`, and remove its previous alternate."""
        previous_path = self.get_actual_path(path)
        if actual_path == previous_path:
            return
        if previous_path != path and self._is_replaceable(previous_path, path):
            with suppress(OSError):  # an outdated copy, which may itself be open
                previous_path.unlink()
            if self._registry:
                self._registry.forget_file(previous_path)
        if actual_path == path:
            del self._alternate_paths[path]
            log.info("%s is up to date again.", path)
        else:
            self._alternate_paths[path] = actual_path
            log.warning("%s %s, so the new one is saved as %s.", path, reason, actual_path)
