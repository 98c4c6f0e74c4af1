"""Download published files into the cache, and verify their checksums."""

import hashlib
import logging
import sys
from pathlib import Path

from darkcl.errors import DarkclError
from darkcl.utils.files import get_cache_directory, write_atomically
from darkcl.zoo.catalog import Download

log = logging.getLogger("darkcl")

_TIMEOUT_SECONDS = 20


def get_cached_path(file: Download) -> Path:
    return get_cache_directory() / "models" / file.name


def has_valid_checksum(path: Path, file: Download) -> bool:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() in file.sha256
    except OSError:
        return False


def fetch_file(file: Download) -> Path:
    """Return the cached path of `file`, after downloading it if it is missing or damaged."""
    path = get_cached_path(file)
    if not has_valid_checksum(path, file) and (reason := _try_download(file)):
        option = "--model" if path.suffix == ".onnx" else "--weights"
        raise DarkclError(
            f"cannot download {file.name}: {reason}. To work without a network, give the file "
            f"with {option}, or save\n  {file.url}\n    as {path}"
        )
    return path


def _try_download(file: Download) -> str | None:
    """Download `file` into the cache. Return the reason for a failure, or None."""
    # Imported here because only a download needs them, and they are slow to import.
    import pooch  # type: ignore[import-untyped]
    import requests  # type: ignore[import-untyped,unused-ignore]

    path = get_cached_path(file)
    if path.exists():
        log.warning("%s has the wrong checksum, so it is downloaded again.", path)
    log.info("Downloading %s", file.url)
    # pooch's own checking takes only one digest for a file.
    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS
    )
    try:
        with write_atomically(path) as temporary_path:
            downloader(file.url, str(temporary_path), None)
            if not has_valid_checksum(temporary_path, file):
                raise _ChecksumError
    except _ChecksumError:
        return "the downloaded file has the wrong checksum"
    except requests.HTTPError as error:
        return str(error)
    except (requests.ConnectionError, requests.Timeout):
        return "the server cannot be reached"
    except requests.RequestException:
        return "the transfer was cut off"
    except OSError as error:
        raise DarkclError(
            f"cannot write {path}: {error.strerror}. DARKCL_CACHE can name another directory"
        ) from error
    return None


class _ChecksumError(Exception):
    pass
