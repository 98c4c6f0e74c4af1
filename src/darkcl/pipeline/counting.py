"""`darkcl.count`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from darkcl.analytics.clock import parse_timezone
from darkcl.analytics.counts import Counts
from darkcl.analytics.geometry import Coordinates, Line, Zone, parse_lines, parse_zones
from darkcl.analytics.speeds import GroundPointLike
from darkcl.errors import UsageError
from darkcl.media.frame import FrameRange
from darkcl.media.sources import Source, SourceLike, find_sources
from darkcl.model.detector import ClassSpec, DetectKeywords, DetectOptions
from darkcl.model.model import Model
from darkcl.pipeline.config import JobConfig, OutputConfig
from darkcl.pipeline.counting_config import (
    DEFAULT_INTERVAL_SECONDS,
    CountingConfig,
    configure_site,
    configure_sources,
    reject_site_conflicts,
)
from darkcl.pipeline.job import Job
from darkcl.pipeline.model_config import ModelConfig
from darkcl.pipeline.status import JobResult
from darkcl.pipeline.tasks.counting import CountingTask, log_unreliable_counts
from darkcl.utils.cancellation import cancel_on_signals
from darkcl.utils.text import StrPath
from darkcl.vision.detections import DEFAULT_THRESHOLD


class _CountKeywords(DetectKeywords, total=False):
    """The keyword arguments of `count`, for its overloads."""

    model: Model | StrPath | None
    threshold: float
    out: StrPath | None
    interval: float
    start: float
    end: float | None
    stride: int | None
    fps: float | None
    insecure: bool
    arms: Iterable[Line | Coordinates]
    ground_points: Iterable[GroundPointLike]
    ignored_regions: Iterable[Zone | Coordinates]
    start_time: str | datetime | None
    timezone: str | None
    blur: ClassSpec | None
    draw: bool


@overload
def count(*, site: StrPath, **options: Unpack[_CountKeywords]) -> list[Counts]: ...
@overload
def count(
    source: SourceLike | list[Any],
    lines: Iterable[Line | Coordinates] = ...,
    zones: Iterable[Zone | Coordinates] = ...,
    *,
    join: Literal[True],
    **options: Unpack[_CountKeywords],
) -> Counts: ...
@overload
def count(
    source: SourceLike,
    lines: Iterable[Line | Coordinates] = ...,
    zones: Iterable[Zone | Coordinates] = ...,
    **options: Unpack[_CountKeywords],
) -> Counts: ...
@overload
def count(
    source: list[Any],
    lines: Iterable[Line | Coordinates] = ...,
    zones: Iterable[Zone | Coordinates] = ...,
    **options: Unpack[_CountKeywords],
) -> list[Counts]: ...
def count(
    source: SourceLike | list[Any] | None = None,
    lines: Iterable[Line | Coordinates] = (),
    zones: Iterable[Zone | Coordinates] = (),
    *,
    model: Model | StrPath | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    out: StrPath | None = None,
    interval: float = DEFAULT_INTERVAL_SECONDS,
    start: float = 0.0,
    end: float | None = None,
    stride: int | None = None,
    fps: float | None = None,
    insecure: bool = False,
    arms: Iterable[Line | Coordinates] = (),
    ground_points: Iterable[GroundPointLike] = (),
    ignored_regions: Iterable[Zone | Coordinates] = (),
    join: bool = False,
    start_time: str | datetime | None = None,
    timezone: str | None = None,
    site: StrPath | None = None,
    blur: ClassSpec | None = None,
    draw: bool = True,
    **options: Unpack[DetectKeywords],
) -> Counts | list[Counts]:
    """Count the objects that cross lines, turn between arms and visit zones.

    Cameras run until `end` or Ctrl-C, and then return their counts. For a file, Ctrl-C saves the
    outputs so far and raises KeyboardInterrupt.

    Args:
        source: A video, camera index or URL; or a list, which may also hold directories and globs.
        lines: `Line` objects, (x1, y1, x2, y2) in pixels from the top left, or "NAME=X1,Y1,X2,Y2".
        zones: `Zone` objects, or a polygon's corners in the same forms.
        model: A loaded model, or the first argument of `darkcl.load`.
        threshold: The score, from 0 to 1, that an object must reach at least once to be counted.
        out: The directory for the files of `darkcl count`. None writes nothing.
        interval: The seconds that each row of the totals CSV covers.
        start: The time of the first frame to use, in seconds.
        end: The time at which to stop, in seconds, exclusive.
        stride: Use every `stride`th frame. None uses every frame if the video is drawn, and
            otherwise skips those of a file that the count does not need.
        fps: The frame rate of a raw stream, which has no timestamps.
        insecure: Whether to skip TLS certificate verification.
        arms: A named line across each arm of an intersection, in the forms of `lines`.
        ground_points: Four or more of ((x, y), (east, north)) or "X,Y=EAST,NORTH", in meters.
        ignored_regions: Polygons, in the forms of `zones`, in which boxes are not tracked.
        join: Whether the files of `source` are one recording.
        start_time: The clock time of the recording's second 0, as a datetime or ISO 8601 text.
        timezone: The IANA name of the clock's time zone.
        site: A site file, which replaces `source`, the geometry and `start_time`.
        blur: The classes to pixelate in every saved image and video.
        draw: Whether to save the annotated video in `out`.
        **options: The keywords of `Model.detect`.

    Returns:
        The `Counts` of the source or of the joined files. For a list or a site, those
        of each source that gave a frame.

    Raises:
        DarkclError: If a single source fails, or all sources of a list. Otherwise it is logged.
    """
    detect_options = DetectOptions(threshold, **options)
    zone = parse_timezone(timezone) if timezone else None
    if site is not None:
        from darkcl.study.site import read_site  # deferred, as it loads PyYAML

        reject_site_conflicts(
            sources=source is not None,
            lines=lines,
            zones=zones,
            arms=arms,
            ground_points=ground_points,
            ignored_regions=ignored_regions,
            start_time=start_time,
        )
        site_file = read_site(site, timezone=zone, fps=fps, insecure=insecure)
        source_configs = configure_site(site_file, interval)
    elif source is None:
        raise UsageError("count needs a source or a site")
    else:
        counting_config = CountingConfig(
            parse_lines(lines),
            parse_zones(zones),
            interval,
            arm_specs=parse_lines(arms, "arm"),
            ignored_region_specs=parse_zones(ignored_regions, "ignored_region"),
            ground_point_specs=list(ground_points),
            timezone=zone,
        )
        source_specs = source if isinstance(source, list | tuple) else [source]
        sources = find_sources(source_specs, fps=fps, insecure=insecure)
        source_configs = configure_sources(
            sources, counting_config, join=join, start_time=start_time
        )
    sources = list(source_configs)
    task = CountingTask(None, source_configs, blur, may_skip_frames=stride is None)
    is_list = site is not None or (isinstance(source, list | tuple) and not join)
    if len(sources) > 1 and not is_list:
        raise UsageError(
            f"{source} means {len(sources)} videos; put it in a list to count them all"
        )
    config = JobConfig(
        sources=sources,
        model=model if isinstance(model, Model) else ModelConfig(model=model),
        task=task,
        detect_options=detect_options,
        frame_range=FrameRange(start, end, 1 if stride is None else stride),
        outputs=None if out is None else OutputConfig(path=Path(out), save_annotated=draw),
    )
    job = Job(config)
    with cancel_on_signals(job.cancellation, can_defer=job.has_started):
        result = job.run()
    all_counts = [each.counts for each in result.source_results if each.counts]
    if result.is_cancelled and not (all_counts and _are_cameras(sources, result)):
        raise KeyboardInterrupt
    if result.failures and not (is_list and all_counts):
        raise result.failures[0]
    for counts in all_counts:
        counts.load_events()
    log_unreliable_counts(all_counts)
    return all_counts if is_list else all_counts[0]


def _are_cameras(sources: Sequence[Source], result: JobResult) -> bool:
    """Return whether Ctrl-C is the normal end of all `sources`."""
    are_addresses = all(source.source_type == "live" for source in sources)
    return are_addresses and all(each.is_camera for each in result.available_results)
