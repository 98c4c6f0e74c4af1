"""Read .names files, which hold one class name per line."""

import logging

from darkcl.errors import FormatError
from darkcl.ir.heads import MAX_CLASSES
from darkcl.utils.text import StrPath, read_lines

MAX_NAMES_BYTES = 16 << 20

log = logging.getLogger("darkcl")


def read_names(path: StrPath, class_count: int | None = None) -> list[str]:
    """Return the file's names, or the first `class_count` of them."""
    names_by_line = dict(read_lines(path, MAX_NAMES_BYTES))
    if not names_by_line:
        raise FormatError(f"{path}: the file is empty; it needs one class name on each line")
    names = _resolve_blank_lines(path, names_by_line, class_count)
    if class_count is None and len(names) > MAX_CLASSES:
        raise FormatError(f"{path}: {len(names)} names are over the limit of {MAX_CLASSES} classes")
    if class_count is None or class_count == len(names):
        return names
    mismatch = f"{path} has {len(names)} names, but the model has {class_count} classes"
    if len(names) < class_count:
        raise FormatError(
            f"{mismatch}. Give the model's own names, add {class_count - len(names)} more lines, "
            f"or to train on these set classes={len(names)} in the cfg"
        )
    log.warning("%s: the first %d are used", mismatch, class_count)
    return names[:class_count]


def _resolve_blank_lines(
    path: StrPath, names_by_line: dict[int, str], class_count: int | None
) -> list[str]:
    """Return the names by class id.

    Darknet gives a blank line a class id, but the file's author may not have meant one.
    `class_count` selects the reading that fits.
    """
    names, line_count = list(names_by_line.values()), max(names_by_line)
    used_lines = range(1, min(line_count, class_count or line_count) + 1)
    blank_line = next((line for line in used_lines if line not in names_by_line), None)
    if blank_line is None:
        return names
    location = f"{path}:{blank_line}"
    advice = "Remove the line, or write a name on it"
    if class_count == line_count:
        log.warning(
            "%s: this blank line is class %d, as in Darknet. Write a name on it",
            location,
            blank_line - 1,
        )
        return [names_by_line.get(line, str(line - 1)) for line in used_lines]
    if class_count in (None, len(names)):
        log.warning(
            "%s: this blank line is skipped, so %r is class %d; Darknet would count the line. %s",
            location,
            names[blank_line - 1],
            blank_line - 1,
            advice,
        )
        return names
    raise FormatError(
        f"{location}: this blank line makes the class ids ambiguous: the file has {len(names)} "
        f"names on {line_count} lines, and the model has {class_count} classes. {advice}"
    )
