"""`template % row` for many rows at once. In a crowded frame, `%` costs as much as the network.

Each field becomes a matrix of bytes with one row per record, padded with a byte that UTF-8 never
uses. The text is the concatenated matrices without the padding.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

_MIN_VECTORIZED_ROWS = 300
_MAX_SCALED_VALUE = 2**32 - 1
_PADDING = b"\xff"
_FIELD = re.compile(r"%(%|d|s|\.[1-9]f)")

_Bytes: TypeAlias = NDArray[np.uint8]


class TextColumn(NamedTuple):
    """The column whose row i is `texts[indices[i]]`."""

    texts: Sequence[str]
    indices: NDArray[np.intp]

    def tolist(self) -> list[str]:
        return [self.texts[index] for index in self.indices.tolist()]


RowColumn: TypeAlias = NDArray[Any] | TextColumn


def format_rows(template: str, columns: Sequence[RowColumn], row_count: int) -> str:
    """Return `template % row` for each row, concatenated. Its fields are %d, %s and %.Nf."""
    if row_count >= _MIN_VECTORIZED_ROWS and (matrices := _encode_fields(template, columns)):
        # One strided copy per matrix: with a byte dtype, NumPy would start a loop for each row.
        matrices = [m.view(f"V{m.shape[1]}")[:, 0] for m in matrices if m.shape[1]]
        records = np.empty(row_count, [(str(i), m.dtype) for i, m in enumerate(matrices)])
        for index, matrix in enumerate(matrices):
            records[str(index)] = matrix
        data = records.view(np.uint8)
        return str(data[data != _PADDING[0]].data, "utf-8", "surrogatepass")
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return "".join([template % row for row in rows])


def _encode_fields(template: str, columns: Sequence[RowColumn]) -> list[_Bytes]:
    """Return the matrices of the literals and the fields, or none if a number needs `%`."""
    first_literal, *pieces = _FIELD.split(template)
    matrices, remaining_columns = [_encode_texts([first_literal])], iter(columns)
    for field, literal in zip(pieces[::2], pieces[1::2], strict=True):
        column = "%" if field == "%" else next(remaining_columns)
        if isinstance(column, str):
            matrices.append(_encode_texts([column]))
        elif isinstance(column, TextColumn):
            matrices.append(_encode_texts(column.texts).take(column.indices, axis=0))
        elif digits := _encode_numbers(column, 0 if field == "d" else int(field[1])):
            matrices += digits
        else:
            return []
        matrices.append(_encode_texts([literal]))
    return matrices


def _encode_texts(texts: Sequence[str]) -> _Bytes:
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    width = max(map(len, encoded))
    data = b"".join(text.ljust(width, _PADDING) for text in encoded)
    return np.frombuffer(data, np.uint8).reshape(len(texts), width)


def _encode_numbers(values: NDArray[Any], decimal_count: int) -> list[_Bytes]:
    """Return no matrices if a value is too large, or if `%` could round it differently."""
    scaled = np.abs(values, dtype=np.float64) * 10**decimal_count
    rounded = np.rint(scaled)
    largest = rounded.max()
    # The product is exact for float32. For float64, it may have been rounded to a tie.
    if not largest <= _MAX_SCALED_VALUE or (
        values.dtype == np.float64 and (np.abs(rounded - scaled) == 0.5).any()
    ):
        return []
    integers = rounded.astype(np.uint32)
    digit_count = max(len(str(int(largest))), decimal_count + 1)
    digits, remainder = [], integers  # from right to left
    for _ in range(0, digit_count, 4):
        quotient = remainder // 10_000
        digits.append(_get_digit_table().take(remainder - 10_000 * quotient))
        remainder = quotient
    characters = np.stack(digits[::-1], axis=1).view(np.uint8)[:, -digit_count:]
    integer_width = digit_count - decimal_count
    for index in range(integer_width - 1):  # leading zeros
        characters[integers < 10 ** (digit_count - 1 - index), index] = _PADDING[0]
    matrices = [characters[:, :integer_width]]
    if decimal_count:
        matrices += _encode_texts(["."]), characters[:, integer_width:]
    if (is_negative := np.signbit(values)).any():
        matrices.insert(0, _encode_texts(["", "-"]).take(is_negative, axis=0))
    return matrices


@cache
def _get_digit_table() -> NDArray[np.uint32]:
    """Return the four characters of each number below 10,000, as one word."""
    return np.frombuffer(b"".join(b"%04d" % number for number in range(10_000)), np.uint32)
