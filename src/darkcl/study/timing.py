"""Finding the clock of a recording, and the order and the start of each of its files."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from itertools import pairwise

from darkcl.analytics.clock import Clock, add_seconds, apply_timezone, get_seconds_between
from darkcl.errors import FormatError, UsageError
from darkcl.media.sources import Source, SourcePart
from darkcl.media.video.decoder import read_frame_size
from darkcl.media.video.joining import FileMetadata, read_file_metadata

log = logging.getLogger("darkcl")

# Year first, as in 2024-05-14_07-14-00, 20240514T071400Z and 2024_0514_071400.
_NAME_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_. T]{0,3}| at )"
    r"(\d\d)[-_.:h]?(\d\d)(?:[-_.:m]?(\d\d)(?:\d{3})?)?(Z(?![a-zA-Z]))?(?!\d)"
)
_DAYLIGHT_SAVING_SECONDS = 3600


def join_sources(sources: Sequence[Source], zone: tzinfo | None) -> Source:
    """Return one source for the video files `sources`, ordered by their times if all have one."""
    for source in sources:
        if not (source.path and source.path.is_file()):
            raise UsageError(f"only local video files can be joined, and {source.name} is not one")
    if len(sources) == 1:
        return sources[0]
    _validate_frame_sizes(sources)
    metadata = list(map(_read_metadata, sources))
    times = _find_name_times(sources, metadata, zone) or _find_metadata_times(metadata)
    parts = [SourcePart(s, None, each.duration) for s, each in zip(sources, metadata, strict=True)]
    if times:
        starts = [get_seconds_between(times[0], time) for time in times]
        parts = [p._replace(start=s - min(starts)) for p, s in zip(parts, starts, strict=True)]
        parts.sort(key=lambda part: part.start or 0)
    else:
        log.info(
            "The files have no distinct start times, so they are joined as given, without gaps."
        )
    return replace(parts[0].source, parts=tuple(parts))


def find_clock(source: Source, start_time: datetime | None, zone: tzinfo | None) -> Clock | None:
    """Return the clock of a video from `start_time`, else its name, else its metadata."""
    if start_time:
        return Clock(start_time, "the given start time")
    if time := _parse_name_time(source):
        return Clock(apply_timezone(time, zone), "the file name")
    if source.path and source.path.is_file() and (time := _read_metadata(source).creation_time):
        return Clock(time.astimezone(zone), "the file's metadata")
    return None


def _parse_name_time(source: Source) -> datetime | None:
    for match in _NAME_TIME.finditer(source.path.stem if source.path else ""):
        year, month, day, hour, minute, second = (int(text or 0) for text in match.groups()[:6])
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, 0, UTC if match[7] else None)
    return None


def _find_name_times(
    sources: Sequence[Source], metadata: Sequence[FileMetadata], zone: tzinfo | None
) -> list[datetime] | None:
    times: list[datetime] = []
    for index, source in enumerate(sources):
        if not (time := _parse_name_time(source)):
            return None
        time = apply_timezone(time, zone)
        if times and bool(time.tzinfo) != bool(times[0].tzinfo):
            return None
        if times and zone:
            # In the hour that daylight saving repeats, the previous file's end decides.
            expected = add_seconds(times[-1], metadata[index - 1].duration or 0)
            if get_seconds_between(time, expected) > _DAYLIGHT_SAVING_SECONDS / 2:
                time = time.replace(fold=1)
        times.append(time)
    # Chapters of one recording may all carry its start time.
    is_distinct = len({get_seconds_between(times[0], time) for time in times}) == len(times)
    return times if is_distinct else None


def _find_metadata_times(metadata: Sequence[FileMetadata]) -> list[datetime] | None:
    spans = sorted((time, duration or 0) for time, duration in metadata if time)
    if len(spans) < len(metadata):
        return None
    # An editor gives each file the time of the original, or of the export.
    for (time, duration), (next_time, _) in pairwise(spans):
        if get_seconds_between(time, next_time) <= duration / 2:
            return None
    return [time for time, _ in metadata if time]


def _read_metadata(source: Source) -> FileMetadata:
    with suppress(FormatError):  # The job reports it when it reads the file.
        return read_file_metadata(source)
    return FileMetadata(None, None)


def _validate_frame_sizes(sources: Sequence[Source]) -> None:
    names_by_size: dict[tuple[int, int], str] = {}
    for source in sources:
        with suppress(FormatError):
            names_by_size.setdefault(read_frame_size(source), source.name)
    if len(names_by_size) > 1:
        sizes = ", ".join(f"{name} is {w}x{h}" for (w, h), name in names_by_size.items())
        raise UsageError(f"joined files must have one frame size, but {sizes}")
