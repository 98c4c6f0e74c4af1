"""Running the detector only on the frames of a file that a count needs.

A file is cut into spans by its timestamps, and the last frame of a span is its key frame. The
other frames are used only where the key frames' tracks ask for them. A key frame in which nothing
has moved keeps the previous boxes. Every decision depends only on the file's own key frames so
far, so none depends on the batch size or on the decoders.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from darkcl.media.frame import Frame
from darkcl.media.sources import Source
from darkcl.model.detector import Detector
from darkcl.model.streaming import DetectionStream
from darkcl.pipeline.tasks.base import ReadContext
from darkcl.tracking.monitor import MotionMonitor
from darkcl.utils.concurrency import MAX_BUFFERED_PIXELS
from darkcl.utils.timing import Stage
from darkcl.vision.change_detection import Signature, compute_signature, has_changed
from darkcl.vision.detections import Detections

# Well below the interval at which the tracker may take a vehicle for its follower. Neither time is
# a multiple of a common frame interval, so rounded timestamps change no decision.
MAX_SPAN_SECONDS = 0.13
_MAX_REUSE_SECONDS = 0.95  # after which the detector runs even on an unchanged frame
_MAX_SPAN_FRAME_COUNT = 8  # bounds the memory at a high frame rate
_MIN_BLOCK_SIZE = 8  # key frames; the device's pipeline drains twice for each block
_SAMPLE_STEP = 2  # in pixels of the network's input, where the smallest objects have about 8


@dataclass(eq=False)
class _FileState:
    monitor: MotionMonitor
    key_time: float = -math.inf
    frames: list[Frame] = field(default_factory=list)  # of the open span
    # These describe the last key frame on which the detector runs.
    inference_time: float = -math.inf
    signature: Signature = field(default_factory=list)
    detections: Detections = field(init=False)


@dataclass(eq=False)
class _Span:
    """Consecutive frames of one source. A camera's frame is a span without a `file`."""

    frames: list[Frame]
    file: _FileState | None = None
    is_static: bool = False
    are_all_needed: bool = False
    key_detections: Detections = field(init=False)


class SkippingStream(DetectionStream):
    """Yields a file's first and last frame, and the needed ones, with their `skipped_count`."""

    def __init__(self, detector: Detector, context: ReadContext) -> None:
        super().__init__(detector, context.timer, context.cancellation)
        self._threshold = context.detect_options.threshold

    def detect_file_frames(self, frames: Iterator[Frame]) -> Iterator[tuple[Frame, Detections]]:
        block: list[_Span] = []
        inference_count = pixel_count = 0
        max_inference_count = max(self._detector.session.default_batch_size, _MIN_BLOCK_SIZE)
        for span in self._split_into_spans(frames):
            block.append(span)
            inference_count += not span.is_static
            pixel_count += sum(frame.width * frame.height for frame in span.frames)
            is_full = inference_count >= max_inference_count
            is_full |= pixel_count >= MAX_BUFFERED_PIXELS
            if is_full or not inference_count or not span.file:  # A camera must not lag.
                yield from self._detect_block(block)
                block, inference_count, pixel_count = [], 0, 0
        yield from self._detect_block(block)

    def _split_into_spans(self, frames: Iterable[Frame]) -> Iterator[_Span]:
        files: dict[Source, _FileState] = {}
        for frame in frames:
            if frame.source.source_type == "live":
                yield _Span([frame])
                continue
            if is_first := frame.source not in files:
                if not frame.is_interleaved:  # The previous file has ended.
                    yield from self._close_spans(files.values())
                    files.clear()
                files[frame.source] = _FileState(MotionMonitor(self._threshold))
            file = files[frame.source]
            is_late = (frame.time or 0) - file.key_time > MAX_SPAN_SECONDS
            if is_late or len(file.frames) == _MAX_SPAN_FRAME_COUNT:
                yield from self._close_spans([file])
            file.frames.append(frame)
            if is_first or frame.is_last:
                yield from self._close_spans([file])
            if frame.is_last:
                del files[frame.source]
        yield from self._close_spans(files.values())

    def _close_spans(self, files: Iterable[_FileState]) -> Iterator[_Span]:
        """Yield the open span of each of `files` that has one."""
        for file in files:
            if file.frames:
                frames, file.frames = file.frames, []
                file.key_time = frames[-1].time or 0
                yield _Span(frames, file, self._check_static(file, frames[-1]))

    def _check_static(self, file: _FileState, key_frame: Frame) -> bool:
        """Return whether `key_frame` can reuse the boxes of `file`. If not, it replaces them."""
        _, height, width = self._detector.session.graph.input_shape
        tile_width, tile_height = self._detector.tile_size or (key_frame.width, key_frame.height)
        step = max(int(_SAMPLE_STEP * min(tile_width / width, tile_height / height)), 1)
        signature = compute_signature(key_frame.pixels, step)
        is_recent = file.key_time - file.inference_time <= _MAX_REUSE_SECONDS
        if is_recent and not has_changed(file.signature, signature):
            return True
        file.inference_time, file.signature = file.key_time, signature
        return False

    def _detect_block(self, spans: list[_Span]) -> Iterator[tuple[Frame, Detections]]:
        """Run the detector on the key frames of `spans`, and then on the other needed frames."""
        key_frames = (span.frames[-1] for span in spans if not span.is_static)
        key_results = super().detect_file_frames(key_frames)
        outer_stage = self._timer.switch_stage(Stage.RESULTS)
        for span in spans:
            if not (file := span.file):
                _, span.key_detections = next(key_results)
                continue
            if not span.is_static:
                _, file.detections = next(key_results)
            frame, span.key_detections = span.frames[-1], file.detections
            size = frame.width, frame.height
            is_eventful = file.monitor.check_key_frame(file.detections, frame.time or 0, size)
            span.are_all_needed = is_eventful and not span.is_static
        self._timer.switch_stage(outer_stage)

        other_frames = (f for span in spans if span.are_all_needed for f in span.frames[:-1])
        other_results = super().detect_file_frames(other_frames)
        for span in spans:
            *others, key_frame = span.frames
            if span.are_all_needed:
                yield from (next(other_results) for _ in others)
            else:
                key_frame = replace(key_frame, skipped_count=len(others))
            yield key_frame, span.key_detections
