"""Validation of output paths, before any work is done."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from darkcl.errors import DarkclError, UsageError
from darkcl.utils.files import fold_name, is_stream


def validate_output_paths(output_paths: Sequence[Path], input_paths: Iterable[Path]) -> None:
    """Raise DarkclError if an output path is an input, a directory, or another output."""
    files = [path for path in output_paths if not is_stream(path)]
    existing = {file_id: path for path in files if (file_id := get_file_id(path))}
    if existing:  # Otherwise no input needs a stat call.
        for input_id in filter(None, map(get_file_id, input_paths)):
            if output := existing.get(input_id):
                raise DarkclError(
                    f"{output} is an input, so it cannot be an output; nothing was written"
                )
    seen = set()
    for path in output_paths:
        if path.is_dir():
            raise UsageError(f"{path} is a directory; name a file")
        if (key := fold_name(path.resolve())) in seen and path != Path(os.devnull):
            raise UsageError(f"{path} is named for two different outputs")
        seen.add(key)


def get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode, which are equal for all paths to one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
