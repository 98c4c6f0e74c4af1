"""The disk cache of one device and driver: binaries, verification results and tuning."""

import hashlib
from contextlib import suppress

from darkcl.utils.files import get_cache_directory, write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache:
    """Named entries with checksums, since a damaged binary can crash a driver.

    A damaged entry reads as missing, and a directory that cannot be written only costs time.
    """

    def __init__(self, device_key: str) -> None:
        self.directory = get_cache_directory() / "devices" / device_key

    def read_entry(self, name: str) -> bytes | None:
        try:
            entry = (self.directory / name).read_bytes()
        except OSError:
            return None
        checksum, data = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return data if hashlib.sha256(data).digest() == checksum else None

    def write_entry(self, name: str, data: bytes) -> None:
        with (
            suppress(OSError),
            write_atomically(self.directory / name, durable=False) as temporary_path,
        ):
            temporary_path.write_bytes(hashlib.sha256(data).digest() + data)
