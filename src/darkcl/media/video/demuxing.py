"""The packets of a container's video stream, each with the evidence of damage before or in it."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import av
from av.container import InputContainer

from darkcl.media.video.containers import get_origin, has_timestamps, to_fraction
from darkcl.media.video.timeline import MAX_HOLD_SECONDS

# FFmpeg skips damaged bytes without an error. More than these between two packets are not framing.
# Transport streams have continuity counters instead, and may be padded to a constant bit rate.
_MAX_FRAMING_BYTES = {"matroska": 128, "flv": 128, "avi": 128, "mpegts": math.inf}
_MAX_HEADER_BYTES = 8192
_INDEX_BYTES_PER_PACKET = 32
_MAX_CONSECUTIVE_ERRORS = 100
_MAX_REORDER_SECONDS = 1.0
_LENGTH_TOLERANCE_INTERVALS, _INEXACT_LENGTH_TOLERANCE_SECONDS = 2.5, 0.4
_AVI_CHUNK_HEADER_BYTES = 8
_ASF_POSITION_DELAY = 16  # packets
_JOINT_DISTANCE = 2  # packets, from the flagged one to the key frame

# These codecs escape zeros, so a disk sector of them can only be padding before a start code.
_CODECS_WITHOUT_ZERO_RUNS = {"h264", "hevc", "mpeg4", "mpeg2video", "mpeg1video"}
_ZERO_RUN = bytes(512)
_MAX_PADDING_BYTES = {"h264": 16384, "hevc": 16384}  # The others pad to a constant bit rate.


@dataclass(eq=False, slots=True)
class VideoPacket:
    """`timestamp` and `duration` are in seconds, from the origin of the container.

    `has_adjacent_skip` says that the demuxer skipped bytes close to the packet. `lost_seconds`
    estimates the video that was overwritten just before it. `PacketDecoder` sets the
    `sequence_number`.
    """

    data: "av.Packet[Any]"
    timestamp: float | None
    duration: float
    is_corrupt: bool
    has_adjacent_skip: bool
    lost_seconds: float
    sequence_number: int = 0


class Demuxer:
    """Reads `stream`, whose frames are nominally `interval` seconds apart.

    A file is read past errors. A live stream ends at the first. `error` holds the final one.
    """

    def __init__(
        self, container: InputContainer, stream: av.VideoStream, interval: float, *, is_live: bool
    ) -> None:
        self._container, self._stream, self._interval = container, stream, interval
        self._is_live = is_live
        self._format_name = container.format.name.partition(",")[0]
        self._is_timed = has_timestamps(container)
        # AVI numbers its packets in decoding order, and has no presentation timestamps.
        self.is_numbered = self._format_name == "avi"
        self.time_base = to_fraction(stream.time_base or 1)
        self._origin = round(get_origin(container) / self.time_base)
        self._tick_ratio = self.time_base.as_integer_ratio()  # Fractions are slow.
        self._codec_name = stream.codec_context.name
        self.error: av.FFmpegError | None = None
        self.packet_count = 0
        self._byte_count = 0  # of the packets of all streams
        self._end_position = 0
        self._end_timestamp = 0.0
        self._number_offset = 0
        self._lost_seconds = 0.0  # in the latest packet

    def read_packets(self) -> Iterator[VideoPacket]:
        packets = self._read_video_packets()
        if self._format_name == "asf" and not self._is_live:
            return _backdate_skips(packets)
        return _clear_joint_flags(packets) if self._format_name in ("mpegts", "hls") else packets

    def _read_video_packets(self) -> Iterator[VideoPacket]:
        skipped_bytes = 0
        for packet in self._read_all_streams():
            skipped_bytes += self._advance_position(packet)
            if packet.stream_index != self._stream.index:
                if not self._stream.frames:
                    self._advance_end_timestamp(packet)
                continue
            if self.is_numbered:
                self._correct_number(packet, skipped_bytes)
            self._advance_end_timestamp(packet)
            zeroed_bytes = self._count_zeroed_bytes(packet)
            self.packet_count += 1
            self._byte_count -= zeroed_bytes
            pts = packet.dts if self.is_numbered else packet.pts
            yield VideoPacket(
                data=packet,
                timestamp=self._to_seconds(pts) if self._is_timed and pts is not None else None,
                duration=self._convert_ticks(packet.duration or 0) if self._is_timed else 0.0,
                is_corrupt=packet.is_corrupt or zeroed_bytes > 0,
                has_adjacent_skip=skipped_bytes > 0,
                lost_seconds=self._lost_seconds,
            )
            skipped_bytes, self._lost_seconds = 0, self._estimate_seconds(zeroed_bytes)

    def get_length(self) -> float | None:
        """Return the time at which the container says that the video ends."""
        stream, container = self._stream, self._container
        if self.is_numbered and stream.frames:
            return float(stream.frames * self.time_base)
        if stream.duration:
            return self._to_seconds((stream.start_time or 0) + stream.duration)
        if container.duration:
            return container.duration / av.time_base - float(self._origin * self.time_base)
        return None

    def estimate_unread_seconds(self) -> float:
        """After the last packet, return how much video the file lacks at its end."""
        frame_count, length = self._stream.frames, self.get_length()
        if 0 < frame_count <= self.packet_count:
            return 0.0
        unread_bytes = (self._container.size or 0) - self._end_position
        trailer_bytes = _MAX_HEADER_BYTES + _INDEX_BYTES_PER_PACKET * self.packet_count
        has_unread_data = self._end_position and (unread_bytes > trailer_bytes or self.error)
        if length and self._container.duration_estimation_method == "stream":
            # Without a frame count, the length may be that of another stream, or be rounded.
            tolerance = _LENGTH_TOLERANCE_INTERVALS * self._interval
            if not frame_count and not has_unread_data:
                tolerance += _INEXACT_LENGTH_TOLERANCE_SECONDS
            if length - self._end_timestamp > tolerance:
                return length - self._end_timestamp
            # Only a fragmented MP4 has a length that grows with what has been read.
            if frame_count or self._format_name != "mov":
                return 0.0
        if has_unread_data:
            return max(self._estimate_seconds(unread_bytes), self._interval)
        return self._lost_seconds

    def _read_all_streams(self) -> Iterator["av.Packet[Any]"]:
        error_count = 0
        while error_count < _MAX_CONSECUTIVE_ERRORS:
            try:
                for packet in self._container.demux():
                    if packet.size:
                        error_count, self.error = 0, None
                        yield packet
                return
            except av.FFmpegError as error:
                error_count, self.error = error_count + 1, error
                if self._is_live or isinstance(error, av.ExitError):  # a timeout
                    return

    def _advance_position(self, packet: "av.Packet[Any]") -> int:
        """Return the number of bytes before `packet` that neither it nor its framing explains."""
        self._byte_count += packet.size
        if packet.pos is None:
            return 0
        max_bytes = _MAX_FRAMING_BYTES.get(self._format_name, _MAX_HEADER_BYTES)
        if self._format_name == "mov" and self._stream.frames:
            max_bytes = math.inf  # It has an index of every packet, so nothing is skipped.
        elif not self._end_position:
            max_bytes = _MAX_HEADER_BYTES
        skipped_bytes = packet.pos - self._end_position
        self._end_position = max(self._end_position, packet.pos + packet.size)
        return skipped_bytes if skipped_bytes > max_bytes else 0

    def _advance_end_timestamp(self, packet: "av.Packet[Any]") -> None:
        pts = packet.dts if packet.pts is None else packet.pts
        if pts is not None and packet.time_base:
            end = (pts + (packet.duration or 0)) * float(packet.time_base)
            origin = self._convert_ticks(self._origin)
            self._end_timestamp = max(self._end_timestamp, end - origin)

    def _correct_number(self, packet: "av.Packet[Any]", skipped_bytes: int) -> None:
        """FFmpeg numbers an AVI's packets as it finds them. The index also has the lost ones."""
        if packet.dts is None:
            return
        if skipped_bytes and packet.pos:
            entries = self._stream.index_entries
            index = bisect_right(entries, packet.pos, key=lambda entry: entry.pos) - 1
            if index >= 0 and packet.pos - entries[index].pos <= _AVI_CHUNK_HEADER_BYTES:
                self._number_offset = max(entries[index].timestamp - packet.dts, 0)
        packet.pts = packet.dts = packet.dts + self._number_offset

    def _count_zeroed_bytes(self, packet: "av.Packet[Any]") -> int:
        """Return the length of the runs of zeros in `packet` that are not image data or padding."""
        escapes_zeros = self._codec_name in _CODECS_WITHOUT_ZERO_RUNS
        if escapes_zeros:
            max_run_length = _MAX_PADDING_BYTES.get(self._codec_name, math.inf)
        elif not self._is_timed and self.packet_count:  # No JPEG holds more zeros than a frame.
            max_run_length = (self._byte_count - packet.size) / self.packet_count
        else:
            return 0
        data, zeroed_bytes = bytes(packet), 0
        while (run_start := data.find(_ZERO_RUN)) >= 0:
            remainder = data[run_start:].lstrip(b"\0")
            run_length = len(data) - run_start - len(remainder)
            ends_inside_unit = escapes_zeros and remainder[:1] not in (b"", b"\1")
            if ends_inside_unit or run_length > max_run_length:
                zeroed_bytes += run_length
            data = remainder
        return zeroed_bytes

    def _to_seconds(self, pts: int) -> float:
        return self._convert_ticks(pts - self._origin)

    def _convert_ticks(self, tick_count: int) -> float:
        numerator, denominator = self._tick_ratio
        return tick_count * numerator / denominator

    def _estimate_seconds(self, byte_count: int) -> float:
        """Return the duration of `byte_count` bytes at the mean bit rate so far."""
        return byte_count / max(self._byte_count, 1) * self.packet_count * self._interval


def _backdate_skips(packets: Iterable[VideoPacket]) -> Iterator[VideoPacket]:
    """Also mark the packets before a skip: in ASF, the first ones after it have old positions."""
    delayed: deque[VideoPacket] = deque()
    for packet in packets:
        if packet.has_adjacent_skip:
            for earlier in delayed:
                earlier.has_adjacent_skip = True
        delayed.append(packet)
        if len(delayed) > _ASF_POSITION_DELAY:
            yield delayed.popleft()
    yield from delayed


def _clear_joint_flags(packets: Iterable[VideoPacket]) -> Iterator[VideoPacket]:
    """Clear `is_corrupt` before a key frame, where two intact transport streams may be joined.

    FFmpeg sets it for the jump of the continuity counter. A real loss there also leaves time out.
    """
    delayed: deque[VideoPacket] = deque()
    for packet in packets:
        if packet.data.is_keyframe and not packet.lost_seconds:
            for earlier in delayed:
                earlier.has_adjacent_skip, earlier.is_corrupt = True, False
        delayed.append(packet)
        while delayed and (not delayed[0].is_corrupt or len(delayed) > _JOINT_DISTANCE):
            yield delayed.popleft()
    yield from delayed


def skip_to_start(packets: Iterator[VideoPacket], start: float) -> tuple[int, list[VideoPacket]]:
    """Consume `packets` up to `start` seconds, or up to the first irregular timestamp.

    Returns the number of frames that need no decoding, and the packets from the last key frame on.
    Unlike a seek, this counts the frames and leaves every discontinuity for the clock to see.
    """
    skipped_count, group = 0, list[VideoPacket]()
    previous_dts, key_timestamp = None, -math.inf
    for packet in packets:
        dts, is_regular = packet.data.dts, True
        if dts is not None and previous_dts is not None and packet.data.time_base:
            step = (dts - previous_dts) * float(packet.data.time_base)
            is_regular = 0 < step <= MAX_HOLD_SECONDS
        previous_dts = dts
        if packet.timestamp is None or packet.timestamp > start or not is_regular:
            group.append(packet)
            break
        if packet.data.is_keyframe:
            skipped_count += _count_frames(group)
            group, key_timestamp = [], packet.timestamp
        if len(group) == 1 and 0 < key_timestamp - packet.timestamp < _MAX_REORDER_SECONDS:
            skipped_count += _count_frames([packet])  # It refers to the previous group.
        else:
            group.append(packet)
    return skipped_count, group


def _count_frames(packets: Iterable[VideoPacket]) -> int:
    return sum(not packet.data.is_discard for packet in packets)
