"""The video decoder for files, web addresses and cameras.

packets (demuxing) -> frames (decoding) -> times and gaps (timeline) -> filters -> `Frame`
"""

import logging
import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain

import av
from av.container import InputContainer

from darkcl.errors import DamagedVideoError, FormatError
from darkcl.media.decoder_budget import DecoderBudget
from darkcl.media.frame import Frame, FrameRange, VideoInfo
from darkcl.media.sources import Source
from darkcl.media.video import containers
from darkcl.media.video.containers import to_fraction
from darkcl.media.video.conversion import convert_to_pixels, has_subsampled_chroma
from darkcl.media.video.demuxing import Demuxer, skip_to_start
from darkcl.media.video.filters import FrameNormalizer
from darkcl.media.video.gaps import GapDetector
from darkcl.media.video.packet_decoder import DecodedFrame, PacketDecoder
from darkcl.media.video.segments import SegmentDecoder, supports_segments
from darkcl.media.video.timeline import MAX_HOLD_SECONDS, FileClock, Gap, LiveClock

log = logging.getLogger("darkcl")

_ASSUMED_FRAME_RATE = Fraction(25)
_ASSUMED_FRAME_COUNT = 10_000  # of a raw stream, which is usually a long recording
_MAX_FRAME_RATE = 240  # of a camera or a raw stream; a higher value is a time base
_TOLERANCE_SECONDS = 1e-6
_MAX_LISTED_GAPS = 5
_REPORTED_HOLD_SECONDS = 10.0
_SEEK_MARGIN_SECONDS = 1.0  # for frames that are stored out of order


class VideoDecoder:
    """Upright, progressive frames of one size from an open container.

    A camera passes the same `normalizer` and `gap_detector` for each of its connections.
    """

    def __init__(
        self,
        container: InputContainer,
        source: Source,
        normalizer: FrameNormalizer,
        gap_detector: GapDetector,
        *,
        is_live: bool,
    ) -> None:
        self._source, self._normalizer, self._gap_detector = source, normalizer, gap_detector
        self._is_live, self.has_seeked = is_live, False
        self.stream = containers.select_video_stream(container, source)
        self.has_timestamps = containers.has_timestamps(container)
        self.stated_rate = self._find_stated_rate()
        rate = self.stated_rate or _ASSUMED_FRAME_RATE
        if source.fps and not self.has_timestamps:
            rate = Fraction(source.fps).limit_denominator(1001)
        self.rate, self.interval = rate, float(1 / rate)
        self.demuxer = Demuxer(container, self.stream, self.interval, is_live=is_live)
        self.packet_decoder = PacketDecoder(
            self.stream.codec_context,
            self.interval,
            is_numbered=self.demuxer.is_numbered,
            is_live=is_live,
        )

    def decode_frames(
        self,
        clock: LiveClock | None = None,
        start: float = 0.0,
        segment_decoder: SegmentDecoder | None = None,
    ) -> Iterator[DecodedFrame]:
        """Yield the usable frames. Those of a file may begin shortly before `start` seconds."""
        packets, first_index = self.demuxer.read_packets(), 0
        if start and not (self.demuxer.is_numbered and self.stream.codec_context.has_b_frames):
            first_index, group = skip_to_start(packets, start)
            packets = chain(group, packets)
        is_at_start = not (first_index or self.has_seeked)
        timeline = clock or FileClock(self.interval, starts_at_zero=is_at_start)
        frames = self.packet_decoder.decode_packets(packets, segment_decoder)
        usable_frames = self._select_usable_frames(timeline.assign_times(frames), first_index)
        display_matrix = self.stream.codec_context.coded_side_data.get("display_matrix")
        return self._normalizer.normalize_frames(usable_frames, display_matrix)

    def make_video_info(
        self, first: DecodedFrame, frame_range: FrameRange, frame_count: int | None = None
    ) -> VideoInfo:
        """Return the properties that all frames from `first` on share."""
        image = first.image
        tags = {"color_trc": image.color_trc, "color_primaries": image.color_primaries}
        if has_subsampled_chroma(image):
            tags["colorspace"] = image.colorspace
        aspect = to_fraction(self.stream.sample_aspect_ratio or 1)
        return VideoInfo(
            time_base=VideoInfo.time_base if self._is_live else self.demuxer.time_base,
            frame_rate=self.rate / frame_range.stride,
            frame_count=frame_count,
            start=first.time if frame_range.start and not self._is_live else 0.0,
            pixel_aspect=1 / aspect if self._normalizer.is_transposed else aspect,
            color_tags=tags,
            gaps=self._gap_detector.gaps,
            has_audio=bool(self.stream.container.streams.audio),
            is_live=self._is_live,
            decoder_names=self.packet_decoder.decoder_names,
        )

    def _find_stated_rate(self) -> Fraction | None:
        stream = self.stream
        if self.has_timestamps:
            rate = stream.guessed_rate or stream.average_rate
        else:  # The stream's rates are FFmpeg's default, or a time base.
            rate = stream.codec_context.framerate
        if not rate or ((self._is_live or not self.has_timestamps) and rate > _MAX_FRAME_RATE):
            return None
        return to_fraction(rate)

    def _select_usable_frames(
        self, frames: Iterable[DecodedFrame], first_index: int
    ) -> Iterator[DecodedFrame]:
        for index, frame in enumerate(frames, first_index):
            containers.validate_frame_size(frame.image.width, frame.image.height, self._source)
            frame.index = index
            if not 0 < frame.duration <= MAX_HOLD_SECONDS:
                frame.duration = frame.interval
            self._gap_detector.add_frame(frame)
            if frame.is_usable:
                yield frame


def make_frame(
    decoded: DecodedFrame, source: Source, video_info: VideoInfo, duration: float
) -> Frame:
    pixels = convert_to_pixels(decoded.image, float(video_info.pixel_aspect or 1))
    return Frame(pixels, source, decoded.index, decoded.time, duration, video_info)


def make_file_decoder(container: InputContainer, source: Source) -> VideoDecoder:
    """Return a decoder for inspecting a local file."""
    gap_detector = GapDetector(FrameRange())
    return VideoDecoder(container, source, FrameNormalizer(), gap_detector, is_live=False)


def read_frame_size(source: Source) -> tuple[int, int]:
    """Return the upright width and height of a local file's frames."""
    with containers.open_file(source) as container:
        decoder = make_file_decoder(container, source)
        frames = decoder.packet_decoder.decode_packets(decoder.demuxer.read_packets())
        for frame in FrameNormalizer().normalize_frames(frames):  # A clock would read ahead.
            return frame.image.width, frame.image.height
    raise FormatError(f"{source.name} has no frames")


def read_video_frames(
    source: Source, frame_range: FrameRange, budget: DecoderBudget | None = None
) -> Generator[Frame, None, None]:
    """Yield the selected frames of a local file. See `read_recording`."""
    if not (source.path and source.path.is_file()):
        budget = None  # Reading segments ahead would delay the frames of a pipe.
    with containers.open_file(source) as container:
        yield from read_recording(container, source, frame_range, budget=budget)


def seek_video_frames(source: Source, frame_range: FrameRange) -> Generator[Frame, None, None]:
    """Do `read_video_frames`, but seek if the file has an index. `Frame.index` is then not valid.

    This is for showing a few frames, since it does not read the packets before them.
    """
    with containers.open_file(source) as container:
        stream = containers.select_video_stream(container, source)
        has_index = container.format.name.startswith("mov") and stream.frames
        has_seeked = bool(has_index) and frame_range.start > _SEEK_MARGIN_SECONDS
        if has_seeked:
            seconds = containers.get_origin(container) + frame_range.start - _SEEK_MARGIN_SECONDS
            container.seek(round(seconds * av.time_base))
        yield from read_recording(container, source, frame_range, has_seeked=has_seeked)


def read_recording(
    container: InputContainer,
    source: Source,
    frame_range: FrameRange,
    *,
    has_seeked: bool = False,
    budget: DecoderBudget | None = None,
) -> Iterator[Frame]:
    """Yield every selected frame that can be decoded. A `budget` allows segments and hardware.

    Raises DamagedVideoError after the last of them if `frame_range` has gaps.
    """
    # Only a broadcast's clock shows that a long pause is missing time, and not a held frame.
    is_broadcast = containers.is_broadcast_format(container)
    gap_detector = GapDetector(frame_range, MAX_HOLD_SECONDS if is_broadcast else math.inf)
    decoder = VideoDecoder(container, source, FrameNormalizer(), gap_detector, is_live=False)
    decoder.has_seeked = has_seeked
    _report_frame_rate(decoder, source)
    try:
        frame_count = yield from _select_frames(decoder, gap_detector, source, frame_range, budget)
    except av.FFmpegError as error:
        raise FormatError(f"{source.name} cannot be decoded: {error.strerror}") from None
    is_remote_mp4 = source.address and container.format.name.startswith("mov")
    if is_remote_mp4 and not decoder.demuxer.packet_count:
        raise FormatError(
            f"{source.name} has its index at the end, and the server does not support Range "
            "requests; download the file first"
        )
    hold_start, hold_end = gap_detector.longest_hold
    if hold_end - hold_start > _REPORTED_HOLD_SECONDS:
        log.warning(
            "%s holds one frame from %.1f to %.1f s. It is intact, so that time is observed.",
            source.name,
            hold_start,
            hold_end,
        )
    if gaps := gap_detector.gaps.get_between(0, math.inf):
        raise DamagedVideoError(f"{source.name} is damaged or cut off: {_format_gaps(gaps)}")
    if not frame_count:
        range_text = f" from {frame_range.start:g} s on" if frame_range.start else ""
        raise FormatError(f"{source.name} has no frames{range_text}")


def _format_gaps(gaps: list[Gap]) -> str:
    total_seconds = sum(end - start for start, end in gaps)
    ranges = [f"{start:.2f} to {end:.2f} s" for start, end in gaps[:_MAX_LISTED_GAPS]]
    if len(gaps) > _MAX_LISTED_GAPS:
        ranges.append("...")
    return f"{total_seconds:.2f} s are missing or corrupt ({', '.join(ranges)})"


def _select_frames(
    decoder: VideoDecoder,
    gap_detector: GapDetector,
    source: Source,
    frame_range: FrameRange,
    budget: DecoderBudget | None,
) -> Generator[Frame, None, int]:
    """Yield the frames of `frame_range`, and return their count before the stride."""
    start = frame_range.start - _TOLERANCE_SECONDS if frame_range.start else -math.inf
    end = (frame_range.end or math.inf) - _TOLERANCE_SECONDS
    length = decoder.demuxer.get_length()
    video_info, frame_count = None, 0
    segment_decoder = _create_segment_decoder(decoder, frame_range, budget)
    for decoded in decoder.decode_frames(start=frame_range.start, segment_decoder=segment_decoder):
        if decoded.time >= end:
            return frame_count
        if decoded.time < start:
            continue
        if frame_count % frame_range.stride == 0:
            if video_info is None:
                estimated_count = _estimate_frame_count(decoder, frame_range)
                video_info = decoder.make_video_info(decoded, frame_range, estimated_count)
            remaining = min(end, length or end) - decoded.time
            duration = min(decoded.duration * frame_range.stride, max(decoded.duration, remaining))
            yield make_frame(decoded, source, video_info, duration)
        frame_count += 1
    undecoded_seconds = decoder.packet_decoder.trailing_packet_count * decoder.interval
    gap_detector.add_missing_tail(undecoded_seconds + decoder.demuxer.estimate_unread_seconds())
    return frame_count


def _create_segment_decoder(
    decoder: VideoDecoder, frame_range: FrameRange, budget: DecoderBudget | None
) -> SegmentDecoder | None:
    codec = decoder.stream.codec_context
    if not (budget and supports_segments(codec)):
        return None
    frame_count = _estimate_frame_count(decoder, replace(frame_range, stride=1))
    return SegmentDecoder(
        codec, frame_count or _ASSUMED_FRAME_COUNT, budget, decoder.packet_decoder.decoder_names
    )


def _estimate_frame_count(decoder: VideoDecoder, frame_range: FrameRange) -> int | None:
    if not (length := decoder.demuxer.get_length()):
        return None
    fraction = (min(frame_range.end or length, length) - frame_range.start) / length
    total = decoder.stream.frames or length * (decoder.stream.average_rate or decoder.rate)
    return max(math.ceil(round(fraction * total) / frame_range.stride), 0) or None


def _report_frame_rate(decoder: VideoDecoder, source: Source) -> None:
    if decoder.has_timestamps and source.fps:
        log.warning("%s has its own timestamps, so --fps does not apply to it.", source.name)
    elif not (decoder.has_timestamps or decoder.stated_rate or source.fps):
        log.warning(
            "%s states no frame rate, so %g fps is assumed; --fps sets it.",
            source.name,
            decoder.rate,
        )
