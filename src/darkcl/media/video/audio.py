"""Copying a video's audio to its annotated output."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer, OutputContainer

from darkcl.media.frame import Frame
from darkcl.media.video.containers import get_origin, open_address, open_file, to_fraction
from darkcl.media.video.timeline import FileClock, Sample

log = logging.getLogger("darkcl")

_MIN_MP3_SAMPLE_RATE = 16000  # that an MP4 may hold
_AAC_SAMPLE_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_DEFAULT_FRAME_SAMPLES = 1024


@dataclass(eq=False, slots=True, kw_only=True)
class _AudioPacket(Sample):
    data: Any


class AudioTrack:
    """A source's first audio track, read separately. AAC and MP3 are copied; others become AAC."""

    def __init__(
        self, source: InputContainer, name: str, output: OutputContainer, start: float
    ) -> None:
        self._source, self._name, self._output = source, name, output
        stream = source.streams.audio[0]
        self._start = start
        codec = stream.codec_context
        # AAC from a transport stream lacks the header that an MP4 must have at its start.
        codec_name = codec.codec.canonical_name
        is_supported_mp3 = codec_name == "mp3" and codec.sample_rate >= _MIN_MP3_SAMPLE_RATE
        self._is_copied = is_supported_mp3 or (codec_name == "aac" and bool(codec.extradata))
        if self._is_copied:
            self._stream = output.add_stream_from_template(stream, opaque=True)
        else:
            rate = codec.sample_rate
            if rate not in _AAC_SAMPLE_RATES:
                rate = max(_AAC_SAMPLE_RATES)
            layout = "mono" if codec.channels == 1 else "stereo"
            self._stream = output.add_stream("aac", rate, layout=layout)
        self._last_dts = -math.inf
        self._has_gaps = False
        self._packets = self._read_packets(stream)
        self._next_packet = next(self._packets, None)

    @classmethod
    def open_for_frame(cls, first: Frame, output: OutputContainer) -> "AudioTrack | None":
        """Open the audio of the source of the frame `first`, or return None if it has none."""
        source = first.source
        if source.path and source.path.is_file():
            container = open_file(source)
        elif source.address and first.video_info.has_audio and not first.video_info.is_live:
            try:
                container = open_address(source)
            except (av.FFmpegError, OSError):
                log.warning("%s cannot be opened again, so the output has no audio.", source.name)
                return None
        else:
            return None
        if container.streams.audio:
            codec = container.streams.audio[0].codec_context
            if codec is not None and codec.sample_rate:
                return cls(container, source.name, output, first.video_info.start)
            log.warning("The audio of %s cannot be read, so the output has none.", source.name)
        container.close()
        return None

    def copy_until(self, time: float) -> None:
        """Write the audio up to a time of the output."""
        while self._next_packet and self._next_packet[0] < time:
            packet = self._next_packet[1]
            if self._is_copied:
                self._mux_packets([packet])
            else:
                self._mux_packets(self._transcode_packet(packet))
            self._next_packet = next(self._packets, None)

    def write_remainder(self, end: float | None) -> None:
        """Write the audio up to `end` seconds of the output, or all of it, and flush."""
        self.copy_until(math.inf if end is None else end)
        if not self._is_copied:
            self._mux_packets(self._stream.encode(None))

    def close(self) -> None:
        self._source.close()

    def _transcode_packet(self, packet: Any) -> list[Any]:
        try:
            return [encoded for frame in packet.decode() for encoded in self._stream.encode(frame)]
        except (av.FFmpegError, ValueError):  # damaged, or in another layout than before
            self._warn_about_gaps()
            return []

    def _warn_about_gaps(self) -> None:
        if not self._has_gaps:
            log.warning("Parts of the audio of %s cannot be kept.", self._name)
        self._has_gaps = True

    def _mux_packets(self, packets: list[Any]) -> None:
        for packet in packets:
            if packet.dts > self._last_dts:  # A muxer rejects a decreasing timestamp.
                self._last_dts = packet.dts
                packet.stream = self._stream
                self._output.mux(packet)
            else:
                self._warn_about_gaps()

    def _read_packets(self, stream: av.AudioStream) -> Iterator[tuple[float, Any]]:
        """Yield the packets with their output times, on a timeline repaired as the video's is."""
        codec = stream.codec_context
        time_base = to_fraction(stream.time_base or Fraction(1, codec.sample_rate))
        packet_seconds = (codec.frame_size or _DEFAULT_FRAME_SAMPLES) / codec.sample_rate
        clock = FileClock(packet_seconds, starts_at_zero=False)
        for packet in clock.assign_times(self._demux_packets(stream, time_base)):
            pts = round((packet.time - self._start) / time_base)
            packet.data.pts = packet.data.dts = pts
            if pts >= 0 or not self._start:
                yield float(pts * time_base), packet.data

    def _demux_packets(self, stream: av.AudioStream, time_base: Fraction) -> Iterator[_AudioPacket]:
        origin = get_origin(self._source)
        with suppress(av.FFmpegError):  # the video's reader reports a damaged file
            for packet in self._source.demux(stream):
                if packet.size and packet.pts is not None and not packet.is_corrupt:
                    yield _AudioPacket(
                        timestamp=float(packet.pts * time_base - origin), data=packet
                    )
