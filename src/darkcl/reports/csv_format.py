"""CSV text whose cells a spreadsheet neither evaluates nor splits."""

import csv
from collections.abc import Iterable
from types import SimpleNamespace

# Spreadsheets also split at semicolons and tabs. The `csv` module quotes every cell that contains
# a character of its line terminator, so this terminator has them quoted.
_QUOTING_TERMINATOR = ";\t\r\n"


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Return one line per row, each ending in a line feed. None is an empty cell."""
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator=_QUOTING_TERMINATOR)
    writer.writerows(map(_escape_formula, row) for row in rows)
    return "".join(line.removesuffix(_QUOTING_TERMINATOR) + "\n" for line in lines)


def _escape_formula(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return "'" + cell if is_formula else cell
