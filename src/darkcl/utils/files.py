"""The cache directory, atomic writes, and rules for file names."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import platformdirs

from darkcl.errors import DarkclError

STDOUT = Path("-")
OUTPUT_MARK = ".darkcl"  # ends the stem of an output that lies among the user's own files


def get_cache_directory() -> Path:
    return Path(os.environ.get("DARKCL_CACHE") or platformdirs.user_cache_dir("darkcl"))


class AtomicFile:
    """A `temporary_path` beside `path`, which replaces `path` at `commit`.

    With `durable`, the bytes reach the disk first, so that a power cut cannot leave an empty file.
    """

    def __init__(self, path: Path, *, durable: bool = True) -> None:
        self._path, self._is_durable = path, durable
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        self.temporary_path = path.parent / f".darkcl-{os.urandom(6).hex()}.part"

    def commit(self) -> None:
        """Rename the temporary file to `path`, or remove it if that fails."""
        try:
            if self._is_durable:
                with self.temporary_path.open("rb+") as file:
                    os.fsync(file.fileno())
            self.temporary_path.replace(self._path)
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        """Remove the temporary file, and leave `path` as it is."""
        self.temporary_path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield the temporary path of an `AtomicFile`, and commit it unless the block raises."""
    file = AtomicFile(path, durable=durable)
    try:
        yield file.temporary_path
    except BaseException:
        file.abort()
        raise
    file.commit()


def write_text_file(path: Path, text: str) -> None:
    """Write a result file atomically, as UTF-8. Raises DarkclError on failure."""
    with report_write_errors(path), write_atomically(path, durable=False) as temporary_path:
        temporary_path.write_bytes(text.encode(errors="backslashreplace"))


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Raise an OSError, such as a full disk, as a DarkclError that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DarkclError(f"cannot write {path}: {error.strerror or error}") from error


def generate_candidate_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, then `NAME-2.SUFFIX`, `NAME-3.SUFFIX` and so on."""
    yield path
    for serial in count(2):
        yield path.with_name(f"{path.stem}-{serial}{path.suffix}")


def find_free_path(path: Path) -> Path:
    """Return the first of `generate_candidate_paths(path)` that does not exist."""
    return next(free for free in generate_candidate_paths(path) if not os.path.lexists(free))


def fold_name(path: str | Path) -> str:
    """Return a key that is equal for names that Windows or macOS takes for the same."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def is_stream(path: Path) -> bool:
    """Return whether `path` is stdout, a pipe or a device: written in order, and never replaced."""
    if path == STDOUT or path.parent.as_posix() in ("/dev", "/dev/fd"):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()
