"""Running a detector over many sources: their order, their batch sizes, and the warm-up."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import cycle, islice
from typing import TYPE_CHECKING

import numpy as np

from darkcl.media.frame import Frame, FrameRange
from darkcl.media.multiplexer import ErrorHandler, partition_sources, read_frames, read_live_batches
from darkcl.media.sources import Source
from darkcl.utils.cancellation import CancellationToken
from darkcl.utils.concurrency import zip_with_results
from darkcl.utils.timing import Stage, StageTimer
from darkcl.vision.detections import Detections
from darkcl.vision.image import Pixels, YuvPlanes

if TYPE_CHECKING:
    from darkcl.model.detector import Detector


class DetectionStream:
    """Feeds the frames of many sources to one `detector`, and records the stages in `timer`."""

    def __init__(
        self, detector: "Detector", timer: StageTimer, cancellation: CancellationToken | None = None
    ) -> None:
        self._detector, self._timer = detector, timer
        self._cancellation = cancellation or CancellationToken()

    def read_detections(
        self,
        sources: Sequence[Source],
        frame_range: FrameRange,
        on_error: ErrorHandler,
        *,
        may_interleave: bool = False,
    ) -> Generator[tuple[Frame, Detections], None, None]:
        """Yield the frames of the files in order, then those of all live sources as they come.

        With `may_interleave` on a GPU, several files and the live sources share each batch.
        """
        files, live_sources = partition_sources(sources)
        session, is_reading_files = self._detector.session, True
        may_interleave &= not session.is_on_cpu
        frames = read_frames(
            files,
            frame_range,
            on_error,
            buffers_segments=not session.is_on_cpu,
            may_interleave=may_interleave,
            batch_size=session.default_batch_size,
            cancellation=self._cancellation,
        )
        batches = self._read_live_batches(
            live_sources, frame_range, on_error, should_wait=lambda: not is_reading_files
        )
        with closing(frames), closing(batches):
            warm_frames = self._warm_up_on_first_frame(frames, len(files))
            if may_interleave and live_sources:
                warm_frames = _insert_live_frames(warm_frames, batches)
            timed_frames = self._timer.time_iteration(Stage.DECODING, warm_frames)
            yield from self.detect_file_frames(timed_frames)
            is_reading_files = False
            for batch in self._timer.time_iteration(Stage.DECODING, batches):
                yield from self._detect_frames(batch, self._get_live_batch_size(live_sources))

    def detect_file_frames(self, frames: Iterator[Frame]) -> Iterator[tuple[Frame, Detections]]:
        """Yield each frame of the files with its detections. A subclass may skip frames."""
        return self._detect_frames(frames)

    def _read_live_batches(
        self,
        sources: Sequence[Source],
        frame_range: FrameRange,
        on_error: ErrorHandler,
        should_wait: Callable[[], bool],
    ) -> Generator[list[Frame], None, None]:
        if not sources:
            return
        # Compile before connecting, since a camera's frames would be lost meanwhile.
        black = np.zeros((2, 2), np.uint8)
        self._warm_up(
            [YuvPlanes(black, black[:1, :1], black[:1, :1])], self._get_live_batch_size(sources)
        )
        yield from read_live_batches(
            sources, frame_range, on_error, self._cancellation, should_wait
        )

    def _get_live_batch_size(self, sources: Sequence[Source]) -> int | None:
        """A CPU would compute the padding of a partial batch, so it runs its default streams."""
        return None if self._detector.session.is_on_cpu else len(sources)

    def _detect_frames(
        self, frames: Iterable[Frame], batch_size: int | None = None
    ) -> Iterator[tuple[Frame, Detections]]:
        def detect_pixels(frames: Iterator[Frame]) -> Iterator[Detections]:
            images = (frame.pixels for frame in frames)
            return self._detector.detect_images(images, batch_size, self._timer)

        return zip_with_results(frames, detect_pixels)

    def _warm_up_on_first_frame(self, frames: Iterator[Frame], file_count: int) -> Iterator[Frame]:
        for index, frame in enumerate(frames):
            if index == 0:
                self._warm_up(self._make_warm_up_batch(frame, file_count))
            yield frame

    def _make_warm_up_batch(self, frame: Frame, file_count: int) -> Iterator[Pixels]:
        """Yield a full batch if the sources are expected to fill one, and else one tile."""
        tiles = self._detector.split_into_tiles(frame.pixels)
        batch_size = self._detector.session.default_batch_size
        expected_tile_count = max(file_count, frame.video_info.frame_count or 1) * len(tiles)
        yield from islice(cycle(tiles), batch_size if expected_tile_count >= batch_size else 1)

    def _warm_up(self, images: Iterable[Pixels], batch_size: int | None = None) -> None:
        """Compile and load the kernels now, so that the other stages' times exclude that."""
        outer_stage = self._timer.switch_stage(Stage.STARTUP)
        deque(self._detector.find_boxes(images, batch_size), maxlen=0)
        self._timer.switch_stage(outer_stage)


def _insert_live_frames(frames: Iterator[Frame], batches: Iterator[list[Frame]]) -> Iterator[Frame]:
    for frame in frames:
        yield frame
        yield from next(batches, ())
