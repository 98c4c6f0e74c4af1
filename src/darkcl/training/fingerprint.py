"""Identify a file's content without reading all of a large file."""

import hashlib
import os
from pathlib import Path

_SAMPLE_BYTES = 1 << 20


def compute_fingerprint(path: Path) -> str | None:
    """Return a hash of the size, first MiB and last MiB of a file, or None if it is unreadable."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(f"{size}:".encode() + file.read(_SAMPLE_BYTES))
            file.seek(max(size - _SAMPLE_BYTES, _SAMPLE_BYTES))
            digest.update(file.read())
    except OSError:
        return None
    return digest.hexdigest()[:16]
