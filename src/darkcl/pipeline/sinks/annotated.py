"""Drawing results on frames, and saving the annotated images and videos."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from darkcl.media.canvas import Canvas
from darkcl.media.frame import Frame, convert_to_rgb
from darkcl.media.images import write_image
from darkcl.outputs.manifest import Status
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.status import SourceResult

if TYPE_CHECKING:
    from darkcl.media.video.writer import VideoWriter

# Shows a frame that comes from outside a job, such as a training chart.
Viewer: TypeAlias = Callable[[Frame], None]

MAX_HELD_PIXEL_COUNT = 480_000_000  # 720 MB of YUV: the lookahead of 1080p at 60 fps


class AnnotatingSink(Sink):
    """Draws each result on its frame, and passes the annotated frame to `sinks`.

    With `reuse_pixels`, it draws on the frame's own array where it can, and not on a copy.
    It holds a frame back until its `final_annotator` is set, within `max_held_pixel_count`.
    """

    def __init__(
        self,
        sinks: Sequence[Sink],
        *,
        reuse_pixels: bool,
        max_held_pixel_count: int = MAX_HELD_PIXEL_COUNT,
    ) -> None:
        self._sinks, self._reuse_pixels = sinks, reuse_pixels
        self._max_held_pixel_count = max_held_pixel_count
        self._held_results: deque[FrameResult] = deque()

    def write_frame(self, result: FrameResult) -> None:
        held = self._held_results
        held.append(result)
        pixel_count = len(held) * result.frame.width * result.frame.height
        # One frame at a time keeps a preview smooth, although annotators are set in batches.
        final_annotator = held[0].final_annotator
        if (
            not final_annotator
            or final_annotator.done()
            or pixel_count > self._max_held_pixel_count
        ):
            self._draw_frame(held.popleft())

    def finish_source(self, source_result: SourceResult) -> None:
        with ExitStack() as stack:  # One sink's error must not leave another's file open.
            for sink in self._sinks:
                stack.callback(sink.finish_source, source_result)
            while self._held_results:
                self._draw_frame(self._held_results.popleft())

    def _draw_frame(self, result: FrameResult) -> None:
        canvas = Canvas(result.frame.pixels, reuse=self._reuse_pixels)
        if result.final_annotator and result.final_annotator.done():
            result.final_annotator.result()(canvas)
        elif result.annotator:
            result.annotator(canvas)
        else:
            canvas.boxes(result.detections)
        frame = replace(result.frame, pixels=canvas.pixels)
        annotated = FrameResult(frame, result.detections, counters=result.counters)
        for sink in self._sinks:
            sink.write_frame(annotated)


class AnnotatedImageSink(Sink):
    """Saves a frame at `path`, in the format of its suffix."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write_frame(self, result: FrameResult) -> None:
        write_image(self._path, convert_to_rgb(result.frame.pixels))


class AnnotatedVideoSink(Sink):
    """Encodes one source's frames at `path`, with the source's audio."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer: VideoWriter | None = None

    def write_frame(self, result: FrameResult) -> None:
        if not self._writer:
            from darkcl.media.video.writer import VideoWriter  # deferred, as it loads PyAV

            self._writer = VideoWriter(self._path, result.frame)
        self._writer.write_frame(result.frame)

    def finish_source(self, source_result: SourceResult) -> None:
        if self._writer:
            source_result.encoder_name = self._writer.encoder.name
            is_complete = source_result.status == Status.COMPLETE
            self._writer.close(keep_trailing_audio=is_complete and not source_result.is_truncated)
