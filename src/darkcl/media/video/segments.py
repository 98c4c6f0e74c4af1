"""Decoding one file on several decoders, in segments that begin at IDR frames.

An intact segment of H.264 or HEVC decodes to the same bits on any decoder. Error concealment and
changed parameters depend on a decoder's history, so at the first sign of either, the rest of the
file is left to a new serial decoder. It starts at the same packet for any number of decoders.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeAlias

import av

from darkcl.media.decoder_budget import DecoderBudget
from darkcl.media.video.demuxing import VideoPacket
from darkcl.media.video.hardware import STREAM_PROPERTIES, DecoderType, select_decoder
from darkcl.media.video.nal_units import SUPPORTED_CODECS, NalScanner
from darkcl.utils.concurrency import BackgroundIterator
from darkcl.utils.integers import ceil_div

_Segment: TypeAlias = list[VideoPacket]
_Images: TypeAlias = Generator[av.VideoFrame, None, None]

# Short groups are merged, since starting and draining a decoder has a cost.
_MIN_SEGMENT_PACKETS, _MAX_SEGMENT_PACKETS = 32, 640
# For 4:4:4, FFmpeg works around a bug of old encoders, which only the first packet identifies.
_PIXEL_FORMATS = {"yuv420p", "yuvj420p", "yuv420p10le"}


class _IrregularSegmentError(Exception):
    """A segment's frames may differ from those of a serial decoder."""


class _RunningSegment(NamedTuple):
    packets: _Segment
    images: _Images | BackgroundIterator[av.VideoFrame]


def supports_segments(codec: av.VideoCodecContext) -> bool:
    has_format = codec.pix_fmt in _PIXEL_FORMATS and codec.width * codec.height > 0
    return codec.name in SUPPORTED_CODECS and has_format and bool(codec.extradata)


class SegmentDecoder:
    """Decodes the stream of `template`, which has about `frame_count` frames, within `budget`.

    It adds the name of the decoder that it uses to `decoder_names`.
    """

    def __init__(
        self,
        template: av.VideoCodecContext,
        frame_count: int,
        budget: DecoderBudget,
        decoder_names: set[str],
    ) -> None:
        self._template, self._frame_count = template, frame_count
        self._budget, self._decoder_names = budget, decoder_names
        self._decoder_type = DecoderType(template.name)
        self._stream_properties = tuple(getattr(template, name) for name in STREAM_PROPERTIES)
        self._scanner = NalScanner(template.name, template.extradata or b"")
        # Every packet that has been read is in one of these, until a later segment is finished.
        self._finished: _Segment = []
        self._running: deque[_RunningSegment] = deque()
        self._waiting: _Segment = []
        self._unsplit: _Segment = []

    def decode_images(
        self, packets: Iterator[VideoPacket]
    ) -> Generator[av.VideoFrame, None, Iterable[VideoPacket] | None]:
        """Yield the leading frames of `packets`, and return any packets for a serial decoder.

        Those begin a segment early, so that it has the references to conceal an error with.
        """
        # An error also concerns the frames that are reordered around it, so those must wait.
        delayed_count = 2 * self._template.reorder_depth + 2
        delayed: deque[av.VideoFrame] = deque()
        try:
            for image in self._decode_segments(self._split_segments(packets)):
                delayed.append(image)
                if len(delayed) > delayed_count:
                    yield delayed.popleft()
        except (_IrregularSegmentError, av.FFmpegError):
            pass
        finally:
            for segment in self._running:
                segment.images.close()
        running = [packet for segment in self._running for packet in segment.packets]
        self._running.clear()
        if remainder := running + self._waiting + self._unsplit:
            return chain(self._finished, remainder, packets)
        yield from delayed
        return None

    def _split_segments(self, packets: Iterator[VideoPacket]) -> Iterator[_Segment]:
        """Yield segments up to the first irregular packet, and keep the rest in `_unsplit`."""
        for packet in packets:
            self._unsplit.append(packet)
            index = len(self._unsplit) - 1
            is_idr, changes_parameters = self._scanner.inspect_packet(bytes(packet.data))
            if (
                packet.is_corrupt
                or packet.has_adjacent_skip
                or packet.lost_seconds
                or changes_parameters
                or packet.data.has_sidedata("new_extradata")
                or (not is_idr and index in (0, _MAX_SEGMENT_PACKETS))
            ):
                return
            if is_idr and index >= _MIN_SEGMENT_PACKETS:
                segment, self._unsplit = self._unsplit[:index], [packet]
                yield segment
        segment, self._unsplit = self._unsplit, []
        yield segment

    def _decode_segments(self, segments: Iterator[_Segment]) -> Iterator[av.VideoFrame]:
        self._waiting = next(segments, [])
        if not self._waiting:
            return
        sample = [packet.data for packet in self._waiting]
        self._decoder_type = select_decoder(self._template, sample, self._frame_count, self._budget)
        while self._waiting or self._running:
            while self._waiting and self._can_start_segment(self._waiting):
                self._start_segment(self._waiting)
                self._waiting = next(segments, [])
            yield from self._running[0].images
            self._finished, images = self._running.popleft()
            images.close()

    def _count_decoders(self, segment: _Segment) -> int:
        """Return how many segments of this length can be decoded at once."""
        thread_count = self._budget.threads_per_file
        if thread_count == 1 or not self._budget.buffers_segments:
            return 1
        frame_count = min(self._get_max_buffered_count(), self._frame_count)
        # The extra one keeps the cores busy while a finished segment waits for an earlier one.
        return max(min(frame_count // len(segment), thread_count + 1), 1)

    def _get_max_buffered_count(self) -> int:
        return self._budget.pixels_per_file // (self._template.width * self._template.height)

    def _can_start_segment(self, segment: _Segment) -> bool:
        frame_count = len(segment) + sum(len(running.packets) for running in self._running)
        return not self._running or (
            len(self._running) < self._count_decoders(segment)
            and frame_count <= self._get_max_buffered_count()
        )

    def _start_segment(self, segment: _Segment) -> None:
        decoder_count = self._count_decoders(segment)
        thread_count = ceil_div(self._budget.threads_per_file, decoder_count)
        if self._decoder_type.is_hardware:
            thread_count = 1
        elif thread_count > 1:
            thread_count += 1  # Frame threads wait for each other's references.
        images = self._decode_segment(segment, thread_count)
        is_lazy = decoder_count == 1  # The consumer's thread decodes it, and nothing is buffered.
        self._running.append(
            _RunningSegment(
                segment, images if is_lazy else BackgroundIterator([images], len(segment))
            )
        )

    def _decode_segment(self, segment: _Segment, thread_count: int) -> _Images:
        decoder_type, template = self._decoder_type, self._template
        key = decoder_type, thread_count, self._stream_properties
        context = self._budget.acquire_decoder(key) or decoder_type.create_context(
            template, thread_count
        )
        missing_count = sum(not packet.data.is_discard for packet in segment)
        for data in *(packet.data for packet in segment), None:
            images = context.decode(data)
            missing_count -= len(images)
            # Whether a frame counts as interlaced can depend on the frames before it.
            is_irregular = any(image.is_corrupt or image.interlaced_frame for image in images)
            if is_irregular or (data is None and missing_count):
                raise _IrregularSegmentError
            yield from images
        self._decoder_names.add(decoder_type.name)
        context.flush_buffers()
        self._budget.release_decoder(key, context)
