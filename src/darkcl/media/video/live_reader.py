"""Cameras and network streams: always the newest frame, and reconnection after an outage."""

import logging
import threading
from collections.abc import Callable, Generator, Sequence
from functools import partial
from time import monotonic
from typing import TypeAlias

import av
from av.container import InputContainer

from darkcl.errors import DarkclError, FormatError
from darkcl.media.frame import Frame, FrameRange
from darkcl.media.sources import Source
from darkcl.media.video import containers
from darkcl.media.video.decoder import VideoDecoder, make_frame, read_recording
from darkcl.media.video.filters import FrameNormalizer
from darkcl.media.video.gaps import GapDetector
from darkcl.media.video.timeline import LiveClock
from darkcl.utils.cancellation import CancellationToken
from darkcl.utils.urls import is_url

log = logging.getLogger("darkcl")

STARTUP_TIMEOUT_SECONDS = 5.0
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 4.0
_MAX_HOLD_SECONDS = 2.0
_FRAME_POLL_SECONDS, _STOP_POLL_SECONDS, _JOIN_TIMEOUT_SECONDS = 0.5, 0.1, 0.5
_PERMANENT_ERRORS = av.HTTPClientError, av.ProtocolNotFoundError, av.InvalidDataError

# Most frames of a fast camera are dropped, so their pixels are converted only when they are taken.
_FrameFactory: TypeAlias = Callable[[], Frame]


def read_stream_batches(
    sources: Sequence[Source],
    frame_range: FrameRange,
    on_error: Callable[[Source, DarkclError], None],
    cancellation: CancellationToken | None = None,
    should_wait: Callable[[], bool] = lambda: True,
) -> Generator[list[Frame], None, None]:
    """Yield the newest frame of each source that has a new one, while any source runs.

    A camera's times count from its first frame, and run on through outages. An address that
    serves a recording gives every frame, as the local file would. While `should_wait()` is false,
    an empty batch is yielded instead of waiting.

    Raises CancelledError once `cancellation` is cancelled, also while no source delivers.
    """
    frame_available = threading.Condition()
    stream_readers: list[_StreamReader] = []
    for source in sources:
        stream_readers.append(_StreamReader(source, frame_range, frame_available, stream_readers))
    running = list(stream_readers)
    for reader in stream_readers:
        reader.start()
    try:
        while running:
            if cancellation:
                cancellation.raise_if_cancelled()
            is_waiting = should_wait()
            with frame_available:
                # Without a timeout, Windows would not deliver Ctrl-C.
                frame_available.wait_for(
                    lambda: any(reader.newest or reader.has_ended for reader in running),
                    _FRAME_POLL_SECONDS if is_waiting else 0,
                )
                factories = [reader.take_newest() for reader in running]
                ended = [reader for reader in running if reader.has_ended]
                frame_available.notify_all()
            batch = [factory() for factory in factories if factory]
            if batch or not is_waiting:
                yield batch
            for reader in ended:
                running.remove(reader)
                if reader.error:
                    on_error(reader.source, reader.error)
    finally:
        for reader in stream_readers:
            reader.stop_event.set()
        # A thread that is waiting for the network ends by itself, later.
        deadline = monotonic() + _JOIN_TIMEOUT_SECONDS
        for reader in stream_readers:
            reader.join(max(deadline - monotonic(), 0))


class _StreamReader(threading.Thread):
    """Decodes one source as fast as it arrives, so that nothing queues up in the network."""

    def __init__(
        self,
        source: Source,
        frame_range: FrameRange,
        frame_available: threading.Condition,
        peers: list["_StreamReader"],
    ) -> None:
        super().__init__(name="darkcl-live", daemon=True)
        self.source, self._frame_range = source, frame_range
        self._frame_available, self._peers = frame_available, peers
        self.newest: _FrameFactory | None = None
        self.has_ended = False
        self.error: DarkclError | None = None
        self.stop_event = threading.Event()
        self.frame_count = 0
        self._clock: LiveClock | None = None
        self._normalizer = FrameNormalizer()
        self._gap_detector = GapDetector(frame_range, _MAX_HOLD_SECONDS)
        self._is_streaming = False  # as opposed to serving one snapshot for each connection

    def take_newest(self) -> _FrameFactory | None:
        factory, self.newest = self.newest, None
        return factory

    def run(self) -> None:
        # This error remains only if an unexpected exception ends the thread.
        self.error = FormatError(f"{self.source.name}: reading failed")
        try:
            self._read_and_reconnect()
            self.error = None
        except DarkclError as error:
            self.error = error
        finally:
            with self._frame_available:
                self.has_ended = True
                self._frame_available.notify_all()

    def _read_and_reconnect(self) -> None:
        started_at, delay = monotonic(), _MIN_RETRY_SECONDS
        while not self._is_finished():
            previous_count, is_recording = self.frame_count, False
            reason, is_permanent = "the stream ended", False
            try:
                with containers.open_address(self.source) as container:
                    if not self.frame_count and containers.is_recording(self.source, container):
                        is_recording = True
                        return self._read_recording(container)
                    self._read_camera(container, is_reconnection=delay > _MIN_RETRY_SECONDS)
            except (av.FFmpegError, OSError) as error:
                # Not str(error), which holds the address and with it the password.
                reason = "timed out" if isinstance(error, av.ExitError) else str(error.strerror)
                is_webcam = not is_url(self.source.address)
                is_permanent = is_webcam or isinstance(error, _PERMANENT_ERRORS)
                # The demuxer holds the error, so its traceback would keep the decoder in a cycle.
                error.__traceback__ = None
            except FormatError as error:
                if is_recording:
                    raise
                reason, is_permanent = str(error), True
            self._record_outage(has_failed=self.frame_count == previous_count)
            if self._is_finished():
                break
            is_only_source = not any(
                peer.frame_count and not peer.has_ended for peer in self._peers
            )
            has_timed_out = monotonic() - started_at > STARTUP_TIMEOUT_SECONDS
            if not self.frame_count and (is_permanent or (has_timed_out and is_only_source)):
                raise FormatError(f"{self.source.name}: cannot be opened: {reason}")
            if self.frame_count > previous_count or delay == _MIN_RETRY_SECONDS:
                log.warning("%s: %s; trying again", self.source.name, reason)
                delay = _MIN_RETRY_SECONDS
            self._wait_for_retry(delay, has_failed=self.frame_count == previous_count)
            delay = min(2 * delay, _MAX_RETRY_SECONDS)
        return None

    def _wait_for_retry(self, delay: float, *, has_failed: bool) -> None:
        deadline = monotonic() + delay
        while monotonic() < deadline and not self._is_finished():
            self.stop_event.wait(_MIN_RETRY_SECONDS)
            self._record_outage(has_failed=has_failed)

    def _record_outage(self, *, has_failed: bool) -> None:
        if self._clock and self.frame_count and (has_failed or self._is_streaming):
            self._gap_detector.add_outage(self._clock.elapsed_seconds)

    def _is_finished(self) -> bool:
        end, clock = self._frame_range.end, self._clock
        if end is None or not clock or not self.frame_count:
            return self.stop_event.is_set()
        return self.stop_event.is_set() or max(clock.time, clock.elapsed_seconds) >= end

    def _read_recording(self, container: InputContainer) -> None:
        for frame in read_recording(container, self.source, self._frame_range):
            with self._frame_available:
                while self.newest and not self.stop_event.is_set():
                    self._frame_available.wait(_STOP_POLL_SECONDS)
            if self.stop_event.is_set():
                return
            self.frame_count += 1
            self._publish_frame(partial(lambda frame: frame, frame))

    def _read_camera(self, container: InputContainer, *, is_reconnection: bool) -> None:
        source, frame_range = self.source, self._frame_range
        decoder = VideoDecoder(
            container, source, self._normalizer, self._gap_detector, is_live=True
        )
        clock = self._clock = self._clock or LiveClock(decoder.interval)
        # HLS comes in bursts of several seconds, of which the newest frame would be too little.
        is_paced = container.format.name == "hls"
        video_info = None
        for count, decoded in enumerate(decoder.decode_frames(clock)):
            if is_reconnection and count == 0:
                log.info("%s: connected", source.name)
            self._is_streaming |= count > 0
            decoded.index, self.frame_count = self.frame_count, self.frame_count + 1
            if is_paced:
                self.stop_event.wait(decoded.time - clock.elapsed_seconds)
            if self._is_finished():
                return
            if decoded.time >= frame_range.start and decoded.index % frame_range.stride == 0:
                video_info = video_info or decoder.make_video_info(decoded, frame_range)
                duration = decoded.interval * frame_range.stride
                self._publish_frame(partial(make_frame, decoded, source, video_info, duration))
        if decoder.demuxer.error:
            raise decoder.demuxer.error

    def _publish_frame(self, factory: _FrameFactory) -> None:
        with self._frame_available:
            self.newest = factory
            self._frame_available.notify_all()
