"""What to count in each source, from options or from a site file."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from darkcl.analytics.clock import Clock, parse_start_time
from darkcl.analytics.geometry import Line, Zone, parse_lines, parse_zones
from darkcl.analytics.layout import Layout
from darkcl.analytics.speeds import GroundPointLike, parse_ground_points
from darkcl.errors import UsageError
from darkcl.media.sources import Source
from darkcl.study.timing import find_clock, join_sources

if TYPE_CHECKING:
    from darkcl.study.site import Site

log = logging.getLogger("darkcl")

DEFAULT_INTERVAL_SECONDS = 60.0
_MIN_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class CountingConfig:
    """What to count in a source. A spec is an object, or its text as on the command line.

    Attributes:
        interval: The seconds that each row of the totals CSV covers.
        class_groups: By class name, the name of its group.
        class_locations: By the name of a grouped class, the file and line that name it.
        clock: The clock of a recording. A camera has the system's, in `timezone`.
        aligns_intervals: Whether a camera's intervals start at round clock times.
        site_name: The name of the site, if the source is a camera of a site file.
    """

    line_specs: Sequence[Line | str] = ()
    zone_specs: Sequence[Zone | str] = ()
    interval: float = DEFAULT_INTERVAL_SECONDS
    _: KW_ONLY
    arm_specs: Sequence[Line | str] = ()
    ignored_region_specs: Sequence[Zone | str] = ()
    ground_point_specs: Sequence[GroundPointLike] = ()
    class_groups: Mapping[str, str] = field(default_factory=dict)
    class_locations: Mapping[str, str] = field(default_factory=dict)
    clock: Clock | None = None
    timezone: ZoneInfo | None = None
    aligns_intervals: bool = False
    site_name: str | None = None

    def __post_init__(self) -> None:
        self.layout.validate_contents()
        if not self.interval >= _MIN_INTERVAL_SECONDS:
            raise UsageError(
                f"interval must be {_MIN_INTERVAL_SECONDS} s or more, got {self.interval}"
            )

    @cached_property
    def layout(self) -> Layout:
        return Layout(
            lines=parse_lines(self.line_specs),
            zones=parse_zones(self.zone_specs),
            arms=parse_lines(self.arm_specs, "arm"),
            ignored_regions=parse_zones(self.ignored_region_specs, "ignored_region"),
            ground_points=parse_ground_points(self.ground_point_specs),
            class_groups=self.class_groups,
        )


def configure_sources(
    sources: Sequence[Source],
    config: CountingConfig,
    *,
    join: bool = False,
    start_time: str | datetime | None = None,
) -> dict[Source, CountingConfig]:
    """Return the sources to count, which are one with `join`, each with `config` and its clock."""
    sources = select_video_sources(sources)
    origin = None if start_time is None else parse_start_time(start_time, config.timezone)
    if join:
        sources = [join_sources(sources, config.timezone)]
    elif origin and len(sources) > 1:
        raise UsageError(
            f"a start time is for one recording, but there are {len(sources)} sources; "
            "add --join if they are consecutive files"
        )
    # Without any such option, intervals keep starting at second 0.
    is_aligned = bool(join or origin or config.timezone or config.aligns_intervals)
    source_configs = {}
    for source in sources:
        clock = find_clock(source, origin, config.timezone)
        if is_aligned and source.path and not clock:
            log.warning(
                "%s has no date and time in its name or metadata; --start-time gives them.",
                source.name,
            )
        clock = clock and replace(clock, aligns_intervals=is_aligned)
        source_configs[source] = replace(config, clock=clock, aligns_intervals=is_aligned)
    return source_configs


def configure_site(site: "Site", interval: float) -> dict[Source, CountingConfig]:
    """Return one source for each camera of `site`, under the camera's name, with its config."""
    source_configs = {}
    for camera in site.cameras:
        layout = camera.layout
        config = CountingConfig(
            layout.lines,
            layout.zones,
            interval,
            arm_specs=layout.arms,
            ignored_region_specs=layout.ignored_regions,
            ground_point_specs=layout.ground_points,
            class_groups=layout.class_groups,
            class_locations=camera.class_locations,
            timezone=site.timezone,
            aligns_intervals=True,
            site_name=site.name,
        )
        [(source, config)] = configure_sources(
            camera.sources, config, join=len(camera.sources) > 1, start_time=camera.start_time
        ).items()
        stem = re.sub(r"[^\w-]+", "-", camera.name).strip("-") or "camera"
        source_configs[replace(source, name=camera.name, stem=stem)] = config
    return source_configs


def reject_site_conflicts(**options: object) -> None:
    """Raise UsageError if any of `options`, which a site file replaces, is set."""
    if names := [name.replace("_", " ") for name, value in options.items() if value]:
        raise UsageError(f"with a site file, give its {' and '.join(names)} in that file")


def select_video_sources(sources: Sequence[Source]) -> list[Source]:
    """Return the videos and live sources, or raise UsageError if there is none."""
    video_sources = [source for source in sources if source.source_type != "image"]
    if not video_sources:
        raise UsageError("counting needs a video, camera or stream, but all sources are images")
    return video_sources
