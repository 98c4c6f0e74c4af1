"""Reading the frames of many sources: files in order or interleaved, and live sources together."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, pairwise
from typing import TypeAlias

from PIL import Image

from darkcl.errors import DarkclError
from darkcl.media.decoder_budget import DecoderBudget, get_decoder_count
from darkcl.media.frame import Frame, FrameRange
from darkcl.media.images import convert_pillow_image, open_image
from darkcl.media.sources import Source
from darkcl.utils.cancellation import CancellationToken
from darkcl.utils.concurrency import BackgroundIterator, map_in_threads
from darkcl.utils.integers import ceil_div

ErrorHandler: TypeAlias = Callable[[Source, DarkclError], None]

_MIN_PREFETCH_FRAME_COUNT = 8
_PREFETCH_FRAME_PIXELS = 1920 * 1080  # A larger frame counts as several.

_OpenedImage: TypeAlias = tuple[Source, Image.Image | DarkclError]
_ReadResult: TypeAlias = tuple[Source, Frame | DarkclError]


def raise_error(source: Source, error: DarkclError) -> None:
    """Raise `error`. This is the `ErrorHandler` of callers that skip no source."""
    raise error


def partition_sources(sources: Sequence[Source]) -> tuple[list[Source], list[Source]]:
    """Return the sources for `read_frames`, and those for `read_live_batches`."""
    files = [source for source in sources if source.source_type != "live"]
    return files, [source for source in sources if source.source_type == "live"]


def read_frames(
    sources: Iterable[Source],
    frame_range: FrameRange,
    on_error: ErrorHandler,
    *,
    buffers_segments: bool = True,
    may_interleave: bool = False,
    batch_size: int = 1,
    cancellation: CancellationToken | None = None,
) -> Generator[Frame, None, None]:
    """Yield the frames of image and video files in order, decoded ahead.

    `on_error` is called for a bad file, after or just before the last frames that it still gave.

    Args:
        buffers_segments: See `DecoderBudget`.
        may_interleave: Whether several videos may be decoded at once. Each video's frames stay in
            order, and so do the first frames of the videos.
        batch_size: The number of frames that the consumer takes at a time.
    """
    decoder_count = get_decoder_count()
    prefetch_count = max(batch_size, _MIN_PREFETCH_FRAME_COUNT)
    for is_image, group in groupby(sources, lambda source: source.source_type == "image"):
        if is_image:
            opened_images = map(_read_image_header, group)
            results = map_in_threads(_decode_image, opened_images, _get_pixel_count)
        else:
            videos = list(group)
            file_count = min(len(videos), decoder_count) if may_interleave else 1
            budget = DecoderBudget(decoder_count, file_count, buffers_segments)
            reader = _VideoReader(videos, frame_range, budget, is_interleaved=may_interleave)
            results = reader.read_results(prefetch_count, cancellation)
        with closing(results):
            for source, result in results:
                if isinstance(result, Frame):
                    yield result
                else:
                    on_error(source, result)


def read_live_batches(
    sources: Sequence[Source],
    frame_range: FrameRange,
    on_error: ErrorHandler,
    cancellation: CancellationToken,
    should_wait: Callable[[], bool] = lambda: True,
) -> Generator[list[Frame], None, None]:
    """Yield the newest frame of each live source that has a new one.

    While `should_wait()` is false, it does not wait for a frame, and a batch may be empty.

    Raises CancelledError if `cancellation` is cancelled while no source delivers.
    """
    from darkcl.media.video.live_reader import read_stream_batches  # deferred, as it loads PyAV

    return read_stream_batches(sources, frame_range, on_error, cancellation, should_wait)


def read_first_frame(
    source: Source, frame_range: FrameRange, cancellation: CancellationToken
) -> Frame:
    """Return the first frame of `frame_range`, from a source of any type."""
    if source.source_type == "live":
        with closing(
            read_live_batches([source], frame_range, raise_error, cancellation)
        ) as batches:
            return next(batches)[0]
    if source.source_type == "image":
        frames = read_frames([source], frame_range, raise_error)
    else:
        frames = _read_video(source, frame_range, None)
    with closing(BackgroundIterator([frames], 1, cancellation)) as background_frames:
        return next(iter(background_frames))


def _read_video(
    source: Source, frame_range: FrameRange, budget: DecoderBudget | None
) -> Generator[Frame, None, None]:
    # Deferred, as they load PyAV.
    from darkcl.media.video.decoder import read_video_frames
    from darkcl.media.video.joining import read_joined_frames

    return (read_joined_frames if source.parts else read_video_frames)(source, frame_range, budget)


class _VideoReader:
    """Decodes `budget.file_count` of `sources` at a time, each on a thread."""

    def __init__(
        self,
        sources: Sequence[Source],
        frame_range: FrameRange,
        budget: DecoderBudget,
        *,
        is_interleaved: bool,
    ) -> None:
        self._frame_range, self._budget = frame_range, budget
        self._is_interleaved = is_interleaved
        self._lock = threading.Lock()
        # Event i + 1 is set once source i has given a result.
        events = [threading.Event() for _ in range(len(sources) + 1)]
        events[0].set()
        self._unread = deque(zip(sources, pairwise(events), strict=True))

    def read_results(
        self, prefetch_count: int, cancellation: CancellationToken | None
    ) -> Generator[_ReadResult, None, None]:
        workers = [self._read_unread_sources() for _ in range(self._budget.file_count)]
        results = BackgroundIterator(workers, prefetch_count, cancellation, _get_prefetch_size)
        with closing(results):
            yield from results

    def _read_unread_sources(self) -> Generator[_ReadResult, None, None]:
        while True:
            with self._lock:
                if not self._unread:
                    self._budget.file_count -= 1
                    return
                source, (predecessor_started, started) = self._unread.popleft()
            try:
                with closing(self._read_source(source)) as results:
                    for result in results:
                        predecessor_started.wait()
                        yield source, result
                        if isinstance(result, Frame):
                            started.set()
            finally:
                started.set()

    def _read_source(self, source: Source) -> Generator[Frame | DarkclError, None, None]:
        """Yield the frames and any error. The error precedes an interleaved file's last frame."""
        delayed: Frame | None = None
        try:
            with closing(_read_video(source, self._frame_range, self._budget)) as frames:
                if not self._is_interleaved:
                    yield from frames
                    return
                for frame in frames:
                    if delayed:
                        yield replace(delayed, is_interleaved=True)
                    delayed = frame
        except DarkclError as error:
            yield error
        if delayed:
            yield replace(delayed, is_interleaved=True, is_last=True)


def _get_prefetch_size(read_result: _ReadResult) -> int:
    _, result = read_result
    if isinstance(result, Frame):
        return ceil_div(result.width * result.height, _PREFETCH_FRAME_PIXELS)
    return 1


def _read_image_header(source: Source) -> _OpenedImage:
    try:
        return source, open_image(source.path or "")
    except DarkclError as error:
        return source, error


def _get_pixel_count(opened_image: _OpenedImage) -> int:
    _, image = opened_image
    return 0 if isinstance(image, DarkclError) else image.width * image.height


def _decode_image(opened_image: _OpenedImage) -> _ReadResult:
    source, image = opened_image
    if isinstance(image, DarkclError):
        return source, image
    try:
        with closing(image):
            return source, Frame(convert_pillow_image(image), source)
    except DarkclError as error:
        return source, error
