"""Recovering a video file after a write error, such as a full disk."""

import struct
from pathlib import Path

from darkcl.errors import FormatError
from darkcl.media.sources import Source
from darkcl.media.video.decoder import read_frame_size

_BOX_HEADER = struct.Struct(">I4s")  # of an MP4 box: its size in bytes, and its type
_FRAGMENT_END_BOXES = b"mdat", b"moov"


def recover_partial_video(path: Path) -> None:
    """Truncate `path` to its complete fragments, and delete it if no frame can be decoded."""
    if not path.exists():
        return
    _truncate_incomplete_fragment(path)
    try:
        read_frame_size(Source("", "video", path, ""))
    except FormatError:
        path.unlink()


def _truncate_incomplete_fragment(path: Path) -> None:
    """End a fragmented MP4 after its last complete fragment. Other formats stay unchanged."""
    file_size, position, valid_size = path.stat().st_size, 0, 0
    with path.open("r+b") as file:
        while len(header := file.read(_BOX_HEADER.size)) == _BOX_HEADER.size:
            box_size, box_type = _BOX_HEADER.unpack(header)
            if box_size < _BOX_HEADER.size or position + box_size > file_size:
                break
            position = file.seek(position + box_size)
            if box_type in _FRAGMENT_END_BOXES:
                valid_size = position
        if valid_size:
            file.truncate(valid_size)
