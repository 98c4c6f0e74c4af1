"""Writing H.264 that browsers play, with the source's timestamps, colors and audio."""

from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer
from av.video.reformatter import ColorRange

from darkcl.errors import DarkclError
from darkcl.media.frame import Frame
from darkcl.media.sources import VIDEO_CONTAINERS
from darkcl.media.video.audio import AudioTrack
from darkcl.media.video.conversion import (
    MATRIX_TAGS,
    convert_to_av_frame,
    get_reformatter,
    wrap_planes,
)
from darkcl.media.video.encoders import SOFTWARE_ENCODER, select_encoder
from darkcl.media.video.recovery import recover_partial_video
from darkcl.utils.files import report_write_errors
from darkcl.vision.image import YuvPlanes

# An MP4 is written in fragments that play as they are, and becomes an ordinary one at the end.
# A full disk or a kill then costs only the last second.
_MP4_OPTIONS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"}

_MAX_TICKS_PER_SECOND, _MPEG_TIME_BASE = 10**6, Fraction(1, 90000)
_MAX_RATE_DENOMINATOR = 65535


class VideoWriter:
    """Writes directly to `path`. The video has the size and color encoding of its first frame."""

    def __init__(self, path: Path, first: Frame) -> None:
        self.path = path
        self._video_info = first.video_info
        self._durations_by_pts: dict[int, int] = {}
        self._last_pts = -1
        self._end_time = 0.0
        self._has_failed = True  # until the file is open
        format_name = VIDEO_CONTAINERS[path.suffix.lower()]
        self._time_base = self._video_info.time_base
        if format_name == "avi":  # It numbers its frames.
            self._time_base = 1 / self._video_info.frame_rate
        elif self._time_base.denominator > _MAX_TICKS_PER_SECOND:
            self._time_base = _MPEG_TIME_BASE
        self._size = first.width + first.width % 2, first.height + first.height % 2
        try:
            self.encoder = select_encoder(
                self._convert_pixels(first), self._video_info.frame_count or 0
            )
            with ExitStack() as stack:
                stack.callback(self._recover_after_failure)
                path.touch()
                self._open_container(format_name, first)
                stack.callback(self._close_container)
                self._audio = AudioTrack.open_for_frame(first, self._container)
                if self._audio:
                    stack.callback(self._audio.close)
                self._exit_stack, self._has_failed = stack.pop_all(), False
        except (OSError, av.FFmpegError) as error:
            raise self._record_failure(error) from error

    def write_frame(self, frame: Frame) -> None:
        if self._has_failed:
            return
        time = (frame.time or 0) - self._video_info.start
        self._last_pts = pts = max(round(time / self._time_base), self._last_pts + 1)
        duration = frame.duration or float(1 / self._video_info.frame_rate)
        self._durations_by_pts[pts] = max(1, round(duration / self._time_base))
        self._end_time = time + duration
        try:
            image = self._convert_pixels(frame)
            image.pts, image.time_base = pts, self._time_base
            self._encode_image(image)
        except (OSError, av.FFmpegError) as error:
            raise self._record_failure(error) from error

    def close(self, *, keep_trailing_audio: bool = False) -> None:
        """Finish the file. With `keep_trailing_audio`, write the audio after the last frame too.

        After a failure, what was written is kept if it can be decoded.
        """
        try:
            if not self._has_failed:
                self._encode_image(None)
                if self._audio:
                    self._audio.write_remainder(None if keep_trailing_audio else self._end_time)
                self._container.close()
        except (OSError, av.FFmpegError) as error:
            raise self._record_failure(error) from error
        finally:
            self._close_container()
            with report_write_errors(self.path):
                self._exit_stack.close()

    def _recover_after_failure(self) -> None:
        if self._has_failed:
            recover_partial_video(self.path)

    def _close_container(self) -> None:
        with suppress(OSError, av.FFmpegError):
            self._container.close()

    def _open_container(self, format_name: str, first: Frame) -> None:
        options = _MP4_OPTIONS if format_name in ("mp4", "mov") else {}
        self._container = av.open(f"file:{self.path}", "w", format_name, options=dict(options))
        try:
            self._stream = self._add_stream(self._container, first)
            self._stream.codec_context.open()
        except av.FFmpegError:
            self._close_container()
            if self.encoder is SOFTWARE_ENCODER:
                raise
            self.encoder = SOFTWARE_ENCODER  # A GPU limits its sessions, across all processes.
            self._open_container(format_name, first)

    def _add_stream(self, container: OutputContainer, first: Frame) -> av.VideoStream:
        rate = self._video_info.frame_rate.limit_denominator(_MAX_RATE_DENOMINATOR)
        stream = container.add_stream(self.encoder.name, rate)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        self.encoder.configure_context(codec, *self._size)
        stream.time_base = codec.time_base = self._time_base
        planes = first.pixels if isinstance(first.pixels, YuvPlanes) else None
        codec.colorspace = MATRIX_TAGS[planes.matrix if planes else "bt709"]
        codec.color_range = ColorRange.JPEG if planes and planes.full_range else ColorRange.MPEG
        for name, tag in self._video_info.color_tags.items():
            setattr(codec, name, tag)
        if self._video_info.pixel_aspect not in (None, 1):
            codec.sample_aspect_ratio = self._video_info.pixel_aspect
        return stream

    def _convert_pixels(self, frame: Frame) -> av.VideoFrame:
        """Return yuv420p in the size of the video."""
        if isinstance(frame.pixels, YuvPlanes) and (frame.width, frame.height) == self._size:
            return wrap_planes(frame.pixels)
        image = convert_to_av_frame(frame.pixels)
        if image.format.is_rgb:
            return get_reformatter().reformat(
                image,
                *self._size,
                "yuv420p",
                dst_colorspace="ITU709",
                dst_color_range=ColorRange.MPEG,
            )
        return get_reformatter().reformat(image, *self._size)

    def _encode_image(self, image: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(image):
            pts = packet.pts or 0
            packet.duration = self._durations_by_pts.pop(pts, 0)
            if self._audio:
                self._audio.copy_until(float(pts * self._time_base))
            self._container.mux(packet)

    def _record_failure(self, error: OSError | av.FFmpegError) -> DarkclError:
        self._has_failed = True
        return DarkclError(f"cannot write {self.path}: {error.strerror or error}")
