"""Finding the packets of H.264 and HEVC at which a new decoder has the state of a running one."""

from collections.abc import Iterator
from typing import NamedTuple

_START_CODE = b"\0\0\1"
_NO_OUTPUT_OF_PRIOR_PICTURES = 0x40  # in the first byte of an HEVC slice header


class _Syntax(NamedTuple):
    type_shift: int  # of the type, in a unit's first byte
    type_mask: int
    idr_types: set[int]
    parameter_set_types: set[int]
    length_size_offset: int  # in the extradata of a stream with length prefixes


_SYNTAX_BY_CODEC = {
    "h264": _Syntax(0, 0x1F, {5}, {7, 8}, 4),
    "hevc": _Syntax(1, 0x3F, {19, 20}, {32, 33, 34}, 21),
}
SUPPORTED_CODECS = frozenset(_SYNTAX_BY_CODEC)


class PacketProperties(NamedTuple):
    """What a packet means for a decoder's state.

    Attributes:
        is_idr: No later frame refers to an earlier one, and all earlier ones are output first.
        changes_parameters: It has a parameter set that a new decoder would lack.
    """

    is_idr: bool
    changes_parameters: bool


class NalScanner:
    """Inspects the packets of a stream in one of `SUPPORTED_CODECS`, with its `extradata`."""

    def __init__(self, codec_name: str, extradata: bytes) -> None:
        self._syntax, self._extradata = _SYNTAX_BY_CODEC[codec_name], extradata
        self._is_hevc = codec_name == "hevc"
        offset = self._syntax.length_size_offset
        has_length_prefixes = len(extradata) > offset and _START_CODE not in extradata[:4]
        self._length_size = (extradata[offset] & 3) + 1 if has_length_prefixes else 0

    def inspect_packet(self, data: bytes) -> PacketProperties:
        syntax, is_idr, changes_parameters = self._syntax, False, False
        for unit in filter(None, self._split_units(data)):
            unit_type = unit[0] >> syntax.type_shift & syntax.type_mask
            if unit_type in syntax.parameter_set_types:
                changes_parameters |= unit.rstrip(b"\0") not in self._extradata
            elif unit_type in syntax.idr_types and len(unit) > 2:
                is_idr = not (self._is_hevc and unit[2] & _NO_OUTPUT_OF_PRIOR_PICTURES)
        return PacketProperties(is_idr, changes_parameters)

    def _split_units(self, data: bytes) -> Iterator[bytes]:
        if not self._length_size:
            yield from data.split(_START_CODE)[1:]
            return
        end = 0
        while (start := end + self._length_size) < len(data):
            end = start + int.from_bytes(data[end:start])
            yield data[start:end]
