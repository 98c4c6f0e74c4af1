"""Darknet's .weights files: a short header, then floats with no names or shapes."""

import os
import struct
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import FormatError
from darkcl.utils.files import write_atomically
from darkcl.utils.text import StrPath

# A header is three int32 version numbers, then the count of training images in 64 or 32 bits.
LONG_HEADER_BYTES = 20
SHORT_HEADER_BYTES = 16
FLOAT_BYTES = 4

_LONG_HEADER_FORMAT = "<3iQ"
_WRITTEN_VERSION = (0, 2, 5)
_FOREIGN_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    b"<": "a web page (download the file itself, not the page that links to it)",
    b"PK\x03\x04": "a zip archive or a PyTorch checkpoint",
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "a Keras (HDF5) model",
    b"[net": "a cfg file",
}


@dataclass(frozen=True)
class WeightsFile:
    """A file whose header has been read. Sizes are in bytes."""

    path: Path
    size: int
    header_size: int
    seen_image_count: int
    has_transposed_connected: bool  # connected layers are stored as (inputs, outputs)

    @property
    def data_size(self) -> int:
        return self.size - self.header_size


class WeightsReader:
    """Keeps a file open, so that it stays readable after it is deleted or replaced by another."""

    def __init__(self, file: WeightsFile) -> None:
        self.file, self._lock = file, threading.Lock()
        try:
            self._stream = file.path.open("rb")
        except OSError as error:
            raise FormatError(f"{file.path}: {error.strerror}") from error
        weakref.finalize(self, self._stream.close)

    def read_floats(self, offset: int, count: int) -> NDArray[np.float32]:
        """Read `count` floats, from the float at index `offset` after the header."""
        values = np.empty(count, "<f4")
        try:
            with self._lock:
                self._stream.seek(self.file.header_size + FLOAT_BYTES * offset)
                byte_count = self._stream.readinto(values.data)
        except OSError as error:
            raise FormatError(f"{self.file.path}: {error.strerror}") from error
        if byte_count != values.nbytes:
            raise FormatError(f"{self.file.path}: the file shrank while it was being read")
        return values


def open_weights(path: StrPath, float_count: int | None = None) -> WeightsFile:
    """Read the header. `float_count` is the expected number of floats, if it is known."""
    try:
        with Path(path).open("rb") as file:
            first_bytes, size = file.read(64), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from error
    padded_header = first_bytes.ljust(LONG_HEADER_BYTES, b"\0")
    major, minor, _, seen_image_count = struct.unpack_from(_LONG_HEADER_FORMAT, padded_header)
    data_size = None if float_count is None else FLOAT_BYTES * float_count
    if size < SHORT_HEADER_BYTES or not (0 <= major < 10_000 and 0 <= minor < 10_000):
        message = f"{path} ({size:,} bytes) is {_describe_foreign_file(first_bytes)}"
        if data_size is not None:
            message += f"; expected {LONG_HEADER_BYTES + data_size:,} bytes"
        raise FormatError(message)
    header_size = LONG_HEADER_BYTES if major * 10 + minor >= 2 else SHORT_HEADER_BYTES
    fits_long_header = bool(data_size) and data_size == size - LONG_HEADER_BYTES
    # 32-bit builds of the original Darknet write a short counter whatever the version. Then the
    # long counter's upper half is really the first bias, and so is implausible.
    if seen_image_count >> 48 and data_size in (None, size - SHORT_HEADER_BYTES):
        header_size = SHORT_HEADER_BYTES
    # PyTorch ports write the long header with version 0.0, which leaves a zero where that bias is.
    elif major == minor == seen_image_count >> 32 == 0 and fits_long_header:
        header_size = LONG_HEADER_BYTES
    if header_size == SHORT_HEADER_BYTES:
        seen_image_count &= 0xFFFFFFFF
    has_transposed_connected = major > 1000 or minor > 1000
    return WeightsFile(Path(path), size, header_size, seen_image_count, has_transposed_connected)


def _describe_foreign_file(first_bytes: bytes) -> str:
    text = first_bytes.removeprefix(b"\xef\xbb\xbf").lstrip()
    for signature, description in _FOREIGN_SIGNATURES.items():
        if text.startswith(signature):
            return f"{description}, not Darknet weights"
    return "not a Darknet weights file" if first_bytes else "empty"


def write_weights(
    path: StrPath, tensors: Iterable[NDArray[np.float32]], seen_image_count: int = 0
) -> None:
    try:
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            file.write(struct.pack(_LONG_HEADER_FORMAT, *_WRITTEN_VERSION, seen_image_count))
            for tensor in tensors:
                file.write(np.ascontiguousarray(tensor, "<f4").data)
    except OSError as error:
        raise FormatError(f"cannot write {path}: {error.strerror}") from error
