"""Read text files, and quote or correct their words in messages."""

import difflib
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from darkcl.errors import FormatError

StrPath: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 256 << 20  # a list of three million images
_MAX_QUOTED_LENGTH = 60


def read_text(path: StrPath, max_bytes: int = MAX_TEXT_BYTES, errors: str = "strict") -> str:
    """Read a UTF-8 file of at most `max_bytes`, without its BOM and with LF line endings.

    `errors` is the decoding error handler, as for `open`.
    """
    try:
        with Path(path).open(encoding="utf-8-sig", errors=errors) as file:
            status = os.fstat(file.fileno())
            is_too_large = status.st_size > max_bytes
            # A pipe has no size, so the read itself must be bounded.
            read_length = -1 if stat.S_ISREG(status.st_mode) else max_bytes + 1
            text = "" if is_too_large else file.read(read_length)
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError:
        text, is_too_large = "\0", False
    if is_too_large or len(text) > max_bytes:
        raise FormatError(
            f"{path}: over the limit of {max_bytes >> 20} MB for this type of text file"
        )
    if "\0" in text:  # UTF-16 without a BOM decodes, with NULs between the letters
        raise make_encoding_error(path)
    return text


def make_encoding_error(location: StrPath) -> FormatError:
    return FormatError(f"{location}: not UTF-8 text. If it is the right file, save it as UTF-8")


def enumerate_nonblank_lines(text: str) -> list[tuple[int, str]]:
    """Return (line number, stripped text) for each non-blank line. The first line is 1."""
    lines = (line.strip() for line in text.split("\n"))
    return [(line_number, line) for line_number, line in enumerate(lines, 1) if line]


def read_lines(path: StrPath, max_bytes: int = MAX_TEXT_BYTES) -> list[tuple[int, str]]:
    """Read a text file, and return its lines as `enumerate_nonblank_lines` does."""
    return enumerate_nonblank_lines(read_text(path, max_bytes))


def find_referenced_path(name: str, *directories: Path) -> Path | None:
    """Find a path written in a file: from the working directory, then from `directories`.

    Backslashes count as separators unless the name exists as it is written.
    """
    for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
        for directory in (Path(), *directories):
            # Unlike Path.exists, this is simply false for a name that is too long or unreadable.
            if os.path.exists(directory / spelling):  # noqa: PTH110
                return directory / spelling
    return None


def quote_text(text: str) -> str:
    """Shorten and escape text from a file, for use in a message."""
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[: _MAX_QUOTED_LENGTH - 3] + "..."
    return repr(text)


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Format a table. `alignments` has a "<" or a ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{align}{width}" for align, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, specs)).rstrip() for row in rows)


def find_closest_match(
    word: str, candidates: Iterable[str], min_similarity: float = 0.0
) -> str | None:
    """Return the candidate that is most similar to `word`, for a "did you mean" hint.

    Return None if no candidate reaches `min_similarity`, which is difflib's ratio in [0, 1].
    """
    matches = difflib.get_close_matches(
        word[:_MAX_QUOTED_LENGTH], list(candidates), n=1, cutoff=min_similarity
    )
    return matches[0] if matches else None
