"""From packets to frames in presentation order, each with the evidence of damage around it."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import av
from av.codec.context import Flags

from darkcl.media.video.demuxing import VideoPacket
from darkcl.media.video.frame_threads import configure_frame_threads
from darkcl.media.video.hardware import DecoderType
from darkcl.media.video.segments import SegmentDecoder
from darkcl.media.video.timeline import Sample
from darkcl.utils.concurrency import get_worker_count

# Because of reordering and frame threads, the frames that an error concerns may come this many
# packets after it.
_MAX_ERROR_DISTANCE = 32
# In other codecs, an intact packet may give no frame: it is a repeat or is invisible.
_CODECS_WITH_A_FRAME_PER_PACKET = {"hevc", "h264"}
_MAX_PENDING_PACKETS = 1024


@dataclass(eq=False, slots=True, kw_only=True)
class DecodedFrame(Sample):
    """A frame with its `index` in the source, and the `duration` that the container gives it.

    `is_corrupt`: this frame, or one that it refers to, is known to be damaged.
    `may_follow_loss`: data was skipped or rejected nearby. It is damage only if time is missing.
    `is_usable`: false if the references of `image` are missing, so that it shows nothing.
    """

    image: av.VideoFrame
    index: int = 0
    duration: float
    is_corrupt: bool
    may_follow_loss: bool
    is_usable: bool


class PacketDecoder:
    """Decodes past any error. Frames are nominally `interval` seconds apart.

    With `is_numbered`, the packets' timestamps are in decoding order and not their frames' own.
    """

    def __init__(
        self, codec: av.VideoCodecContext, interval: float, *, is_numbered: bool, is_live: bool
    ) -> None:
        codec.flags |= Flags.output_corrupt  # Otherwise such frames vanish without an error.
        self._codec, self._interval, self._is_live = codec, interval, is_live
        self._reorder_depth = codec.reorder_depth  # of the stream, without a delay for threads
        self._is_reordered = is_numbered and codec.has_b_frames
        self._pending: dict[int, VideoPacket] = {}  # sent and not yet output, by sequence number
        self._numbers: deque[float] = deque(maxlen=_MAX_PENDING_PACKETS)
        self._unexamined: deque[tuple[int, VideoPacket]] = deque()  # those with evidence of damage
        # The sequence numbers of the first and the last packet of the latest run of errors.
        self._error_range: tuple[int, int] | None = None
        self._last_output = -1  # the highest sequence number that the serial decoder has output
        self._unregistered: deque[VideoPacket] = deque()  # read ahead for segments
        self._packet_count = self._frame_count = 0  # of the registered packets
        self._starts_with_key_frame = False
        self.trailing_packet_count = 0  # after the last frame
        self.decoder_names: set[str] = set()

    def decode_packets(
        self, packets: Iterable[VideoPacket], segment_decoder: SegmentDecoder | None = None
    ) -> Iterator[DecodedFrame]:
        """Yield the frames. A `segment_decoder` changes only the pixels of concealed errors."""
        last_output = -1
        for image in self._decode_images(self._number_packets(packets), segment_decoder):
            self._register_packets(until=image.pts or 0)
            last_output = max(last_output, image.pts or 0)
            if frame := self._make_frame(image, last_output):
                self._frame_count += 1
                yield frame
        if self._is_after_recent_error(last_output, math.inf):
            self.trailing_packet_count = sum(number > last_output for number in self._pending)

    def _number_packets(self, packets: Iterable[VideoPacket]) -> Iterator[VideoPacket]:
        for sequence_number, packet in enumerate(packets):
            # The decoder copies `pts` to the packet's frame.
            packet.data.pts = packet.sequence_number = sequence_number
            self._unregistered.append(packet)
            yield packet

    def _decode_images(
        self, packets: Iterator[VideoPacket], segment_decoder: SegmentDecoder | None
    ) -> Iterator[av.VideoFrame]:
        remainder: Iterable[VideoPacket] | None = packets
        if segment_decoder:
            remainder = yield from segment_decoder.decode_images(packets)
        if remainder is None:
            return
        self.decoder_names.add(DecoderType(self._codec.name).name)
        first_new_number = self._packet_count
        for image in self._decode_serially(remainder):
            sequence_number = image.pts or 0
            self._last_output = max(self._last_output, sequence_number)
            is_new = sequence_number >= first_new_number or sequence_number in self._pending
            if is_new:  # The segments gave the others.
                yield image

    def _decode_serially(self, packets: Iterable[VideoPacket]) -> Iterator[av.VideoFrame]:
        if self._is_live:  # Frame threads would each hold a frame back.
            self._codec.thread_type = "SLICE"
        else:
            configure_frame_threads(self._codec, get_worker_count() + 1)
        # An error while draining discards the frames that wait for reordering. So a corrupt packet
        # is sent only once another follows it.
        delayed: VideoPacket | None = None
        for packet in packets:
            if delayed:
                yield from self._send_packet(delayed)
            delayed = packet if packet.is_corrupt and self._codec.has_b_frames else None
            if not delayed:
                yield from self._send_packet(packet)
        if delayed:
            self._register_packets(until=delayed.sequence_number)
        yield from self._send_packet(None)

    def _send_packet(self, packet: VideoPacket | None) -> list[av.VideoFrame]:
        """Return the frames that `packet` completes. `None` drains the decoder."""
        if packet:
            self._register_packets(until=packet.sequence_number)
        try:
            return self._codec.decode(packet.data if packet else None)
        except av.FFmpegError:
            # Frame threads report an error late, but in order with the frames.
            self._record_error(self._last_output + self._codec.reorder_depth, self._packet_count)
            return []

    def _register_packets(self, until: int) -> None:
        """Register the packets up to and including the sequence number `until`."""
        while self._unregistered and self._unregistered[0].sequence_number <= until:
            self._register_packet(self._unregistered.popleft())

    def _register_packet(self, packet: VideoPacket) -> None:
        sequence_number = packet.sequence_number
        self._packet_count = sequence_number + 1
        if sequence_number == 0:
            self._starts_with_key_frame = packet.data.is_keyframe
        if packet.is_corrupt or packet.has_adjacent_skip:
            self._record_error(sequence_number, sequence_number)
        if packet.is_corrupt or packet.lost_seconds:
            self._unexamined.append((sequence_number, packet))
        if packet.data.is_discard:  # outside an edit list
            return
        self._pending[sequence_number] = packet
        if len(self._pending) > _MAX_PENDING_PACKETS:
            del self._pending[next(iter(self._pending))]
        if self._is_reordered and packet.timestamp is not None:
            self._numbers.append(packet.timestamp)

    def _make_frame(self, image: av.VideoFrame, last_output: int) -> DecodedFrame | None:
        sequence_number = image.pts or 0
        packet = self._pending.pop(sequence_number, None)
        is_usable = not image.is_corrupt or bool(image.decode_error_flags)
        # Cutting a file at an open group leaves frames before the first key frame. That is normal.
        is_leading = self._starts_with_key_frame and sequence_number > 0 and not self._frame_count
        if is_leading and not is_usable:
            return None
        # An error that only reading ahead has found does not concern this frame.
        horizon = last_output + self._reorder_depth + 1
        is_after_error = self._is_after_recent_error(sequence_number, horizon)
        frame = DecodedFrame(
            timestamp=self._take_timestamp(packet, image),
            image=image,
            duration=packet.duration if packet else 0.0,
            is_corrupt=image.is_corrupt,
            may_follow_loss=is_after_error,
            is_usable=is_usable,
        )
        while self._unexamined and self._unexamined[0][0] <= sequence_number:
            number, earlier = self._unexamined.popleft()
            frame.is_corrupt |= earlier.is_corrupt and (
                number == sequence_number or not image.key_frame
            )
            frame.lost_seconds += earlier.lost_seconds
        if image.key_frame and (lost_count := self._drop_pending_before(sequence_number)):
            is_expected = self._codec.name not in _CODECS_WITH_A_FRAME_PER_PACKET
            frame.may_follow_loss |= not is_expected or not self._frame_count
            # An intact stream has such packets too: second fields, and a cut group's frames.
            if is_after_error or not self._frame_count:
                frame.lost_seconds += lost_count * self._interval
        return frame

    def _take_timestamp(self, packet: VideoPacket | None, image: av.VideoFrame) -> float | None:
        timestamp = packet.timestamp if packet else None
        if not self._is_reordered:
            return timestamp
        if image.key_frame and timestamp is not None:  # Drop the numbers of frames that were lost.
            while self._numbers and self._numbers[0] < timestamp:
                self._numbers.popleft()
        return self._numbers.popleft() if self._numbers else None

    def _record_error(self, first: int, last: int) -> None:
        """Record an error in one of the packets with the sequence numbers `first` to `last`."""
        if self._error_range and first - self._error_range[1] <= 2 * _MAX_ERROR_DISTANCE:
            first = min(first, self._error_range[0])
        self._error_range = first, last

    def _is_after_recent_error(self, sequence_number: int, horizon: float) -> bool:
        if not self._error_range:
            return False
        first, last = self._error_range
        return first <= horizon and sequence_number - last <= _MAX_ERROR_DISTANCE

    def _drop_pending_before(self, sequence_number: int) -> int:
        """Forget the packets before a key frame that gave no frame, and return their number."""
        lost = [number for number in self._pending if number < sequence_number]
        for number in lost:
            del self._pending[number]
        return len(lost)
