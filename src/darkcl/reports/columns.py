"""JSON objects and CSV rows from columns of values.

A day has hundreds of thousands of events but few distinct names. Encoding each name once, and
joining the cells of many records at once, is several times as fast as encoding every record.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from darkcl.reports.csv_format import format_csv_rows


class Column(NamedTuple):
    """`values` are names, or else finite numbers or ISO 8601 times. Any may be None."""

    values: Sequence[Any]
    is_name: bool = False


def format_json_objects(columns: Mapping[str, Column], separator: str) -> str:
    """Return one JSON object for each row, joined by `separator`. There must be a row."""
    cells = [
        _encode_names(values, json.dumps) if is_name else _encode_scalars(values)
        for values, is_name in columns.values()
    ]
    first_key, *other_keys = columns
    opening = f'{{"{first_key}": '
    suffixes = [*(f', "{key}": ' for key in other_keys), "}" + separator + opening]
    return opening + _join_cells(cells, suffixes).removesuffix(separator + opening)


def format_csv_lines(columns: Sequence[Column]) -> str:
    """Return the text of the rows, as `format_csv_rows` gives it."""

    def encode_name(value: str | None) -> str:
        return format_csv_rows([[value]])[:-1] if value else ""

    cells = [
        _encode_names(values, encode_name)
        if is_name
        else ["" if value is None else f"{value}" for value in values]
        for values, is_name in columns
    ]
    return _join_cells(cells, [*"," * (len(columns) - 1), "\n"])


def _encode_names(names: Sequence[Any], encode: Callable[[Any], str]) -> list[str]:
    texts = {name: encode(name) for name in set(names)}
    return [texts[name] for name in names]


def _encode_scalars(values: Sequence[Any]) -> list[str]:
    return json.dumps(values, separators=("\n", ""))[1:-1].split("\n")


def _join_cells(columns: Sequence[Sequence[str]], suffixes: Sequence[str]) -> str:
    """Return the cells row by row, each followed by the suffix of its column."""
    pieces = [piece for suffix in suffixes for piece in ("", suffix)] * len(columns[0])
    for index, cells in enumerate(columns):
        pieces[2 * index :: 2 * len(columns)] = cells
    return "".join(pieces)
