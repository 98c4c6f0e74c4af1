"""Reading consecutive video files as one recording."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

from darkcl.errors import DamagedVideoError, DarkclError
from darkcl.media.decoder_budget import DecoderBudget
from darkcl.media.frame import Frame, FrameRange, VideoInfo
from darkcl.media.sources import Source
from darkcl.media.video import containers
from darkcl.media.video.decoder import make_file_decoder, read_video_frames
from darkcl.media.video.timeline import GapList

log = logging.getLogger("darkcl")

# Names and metadata have whole seconds, so a smaller difference is no evidence of a gap.
_MAX_CLOCK_ERROR_SECONDS = 1.0
_TOLERANCE_SECONDS = 1e-6
_MIN_YEAR = 1990  # A recorder without a clock writes its epoch.


class FileMetadata(NamedTuple):
    creation_time: datetime | None
    duration: float | None  # in seconds


def read_file_metadata(source: Source) -> FileMetadata:
    """Return what the container of a local file states. Raises FormatError if it is unreadable."""
    with containers.open_file(source) as container:
        decoder, creation_time = make_file_decoder(container, source), None
        tags = {**decoder.stream.metadata, **container.metadata}
        with suppress(KeyError, ValueError):
            stated = datetime.fromisoformat(tags["creation_time"])
            if stated.year >= _MIN_YEAR:
                creation_time = stated if stated.tzinfo else stated.replace(tzinfo=UTC)
        return FileMetadata(creation_time, decoder.demuxer.get_length())


def read_joined_frames(
    source: Source, frame_range: FrameRange, budget: DecoderBudget | None = None
) -> Generator[Frame, None, None]:
    """Yield the selected frames of `source.parts`, on one timeline.

    Raises DamagedVideoError after the last frame if a file was damaged or unreadable.
    """
    joiner, selected_count = _Joiner(source, frame_range), 0
    with closing(joiner.read_frames(budget)) as frames:
        for frame in frames:
            assert frame.time is not None
            if frame.time >= (frame_range.end or math.inf) - _TOLERANCE_SECONDS:
                break
            if frame.time >= frame_range.start - _TOLERANCE_SECONDS:
                if selected_count % frame_range.stride == 0:
                    yield replace(frame, duration=frame.duration * frame_range.stride)
                selected_count += 1
    if joiner.errors:
        raise DamagedVideoError("; ".join(joiner.errors))
    if not selected_count:
        raise DamagedVideoError(f"{source.name} has no frames from {frame_range.start:g} s on")


class _Joiner:
    def __init__(self, source: Source, frame_range: FrameRange) -> None:
        self._source, self._frame_range = source, frame_range
        self._gaps = GapList(frame_range.start, frame_range.end)
        self._video_info: VideoInfo | None = None
        self._frame_count, self._end = 0, 0.0  # of the frames so far
        self._covered_until = 0.0  # by the files before the current one
        self.errors: list[str] = []

    def read_frames(self, budget: DecoderBudget | None) -> Generator[Frame, None, None]:
        for part in self._source.parts:
            try:
                with closing(read_video_frames(part.source, FrameRange(), budget)) as frames:
                    yield from self._shift_frames(frames, part.start)
            except DarkclError as error:
                self.errors.append(str(error))

    def _shift_frames(self, frames: Iterator[Frame], start: float | None) -> Iterator[Frame]:
        """Yield one file's frames, which begin at `start`, or at the end of the previous file."""
        first = next(frames)
        self._video_info = info = self._video_info or self._make_video_info(first)
        self._covered_until = self._end
        offset = self._find_file_offset(first, start)
        span_index, own_gaps, checked_until = len(info.files), first.video_info.gaps, 0.0
        span = first.source.name, offset
        info.files.append((*span, self._end))
        time_base = first.video_info.time_base
        try:
            for frame in chain([first], frames):
                assert frame.time is not None
                self._copy_gaps(own_gaps, checked_until, frame.time, offset)
                checked_until = frame.time
                # On the time base, the sum has the same rounding as in an uncut file.
                time = float(round((offset + frame.time) / time_base) * time_base)
                if time + frame.duration / 2 < self._covered_until:
                    continue  # The previous file had it.
                self._end = time + frame.duration
                info.files[span_index] = *span, self._end
                yield Frame(
                    frame.pixels, self._source, self._frame_count, time, frame.duration, info
                )
                self._frame_count += 1
        finally:
            self._copy_gaps(own_gaps, checked_until, math.inf, offset)

    def _find_file_offset(self, first: Frame, start: float | None) -> float:
        """Return the recording's time at the file's second 0, and record a gap or an overlap."""
        assert self._video_info
        name, first_time = first.source.name, first.time or 0.0
        if not self._video_info.files and not start:
            return 0.0
        if start is None or abs(start - self._end) <= _MAX_CLOCK_ERROR_SECONDS:
            # Lost frames at a damaged end are time that has passed.
            missing_tail = self._gaps.get_between(self._end, math.inf)
            return (missing_tail[-1][1] if missing_tail else self._end) - first_time
        if start > self._end:
            self._gaps.add_gap(self._end, start)
            log.warning("There is a gap of %.1f s before %s.", start - self._end, name)
        else:
            self._video_info.overlaps.append((start, self._end))
            log.warning(
                "%s overlaps the previous file by %.1f s, which are counted once.",
                name,
                self._end - start,
            )
        return start - first_time

    def _copy_gaps(self, gaps: GapList, start: float, end: float, offset: float) -> None:
        for low, high in gaps.get_between(start, end):
            if high + offset > self._covered_until:
                self._gaps.add_gap(max(low + offset, self._covered_until), high + offset)

    def _make_video_info(self, first: Frame) -> VideoInfo:
        info, frame_range = first.video_info, self._frame_range
        seconds = sum(part.duration or 0 for part in self._source.parts)
        seconds = min(seconds, frame_range.end or seconds) - frame_range.start
        frame_rate = info.frame_rate / frame_range.stride
        return replace(
            info,
            frame_rate=frame_rate,
            frame_count=max(round(seconds * frame_rate), 0) or None,
            start=frame_range.start,
            gaps=self._gaps,
            has_audio=False,
            files=[],
            overlaps=[],
        )
