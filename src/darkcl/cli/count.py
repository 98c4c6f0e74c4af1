"""`darkcl count`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from darkcl.cli.job_options import add_job_options, parse_time
from darkcl.console import format_count, print_result
from darkcl.errors import FormatError, UsageError

if TYPE_CHECKING:
    from darkcl.analytics.counts import Counts
    from darkcl.analytics.geometry import Line, Zone
    from darkcl.media.sources import Source
    from darkcl.pipeline.counting_config import CountingConfig
    from darkcl.pipeline.status import JobResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to count, in pixels from the top left")
    group.add_argument(
        "--line",
        action="append",
        default=[],
        metavar="[NAME=]X1,Y1,X2,Y2",
        help="count crossings of this line; may be repeated",
    )
    group.add_argument(
        "--zone",
        action="append",
        default=[],
        metavar="[NAME=]X1,Y1,X2,Y2,X3,Y3,...",
        help="measure occupancy and dwell time in this polygon; may be repeated",
    )
    for option, metavar, description in (
        ("--arm", "NAME=X1,Y1,X2,Y2", "a line across an arm of an intersection; once for each arm"),
        (
            "--ground-point",
            "X,Y=EAST,NORTH",
            "a pixel's position in meters; four or more give speeds",
        ),
        ("--ignore", "X1,Y1,X2,Y2,X3,Y3,...", "track nothing in this polygon; may be repeated"),
    ):
        group.add_argument(option, action="append", default=[], metavar=metavar, help=description)
    group.add_argument(
        "--site",
        type=Path,
        metavar="FILE",
        help="a YAML file of cameras with their sources and geometry, instead of SOURCE",
    )
    group.add_argument(
        "--interval",
        type=parse_time,
        default=60.0,
        metavar="TIME",
        help="of a row of totals, in seconds or MM:SS (default: 60)",
    )
    group.add_argument(
        "--grid",
        action="store_true",
        help="only save the first frame, with coordinates and any lines and zones drawn in",
    )
    _add_recording_options(parser.add_argument_group("recordings and clock time"))
    add_job_options(parser, needs_source=False)


def _add_recording_options(group: argparse._ActionsContainer) -> None:
    group.add_argument("--join", action="store_true", help="count the files as one recording")
    group.add_argument(
        "--start-time",
        metavar="DATETIME",
        help="such as 2024-05-14T07:14:00 (default: from the file's name, else its metadata)",
    )
    group.add_argument("--timezone", metavar="NAME", help="of the clock, such as Europe/Oslo")


def run(args: argparse.Namespace) -> int:
    if not (args.sources or args.site):
        raise UsageError("count needs a SOURCE, or --site FILE")
    return _save_grids(args) if args.grid else _count_sources(args)


def _count_sources(args: argparse.Namespace) -> int:
    from darkcl.cli.job import make_config_for_sources, may_print_results, run_with_summary
    from darkcl.pipeline.tasks.counting import CountingTask, log_unreliable_counts

    source_configs, missing_count = (
        (_configure_site(args), 0) if args.site else _configure_sources(args)
    )
    # A drawn count never skips, so there the option must not change the resume digest.
    may_skip_frames = not (args.stride == 1 and args.no_draw)
    task = CountingTask(None, source_configs, args.blur, may_skip_frames)
    config = make_config_for_sources(args, task, list(source_configs))

    def report_counts(result: "JobResult") -> bool:
        all_counts = [each.counts for each in result.available_results if each.counts]
        if may_print_results(config):
            _print_totals(all_counts)
        return not log_unreliable_counts(all_counts)

    return run_with_summary(
        config,
        missing_count=missing_count,
        show_window=args.show,
        address=args.serve,
        report_results=report_counts,
    )


def _configure_sources(args: argparse.Namespace) -> "tuple[dict[Source, CountingConfig], int]":
    """Return each source's config, and the number of missing sources."""
    from darkcl.analytics.clock import parse_timezone
    from darkcl.cli.job import resolve_sources
    from darkcl.pipeline.counting_config import CountingConfig, configure_sources

    config = CountingConfig(
        args.line,
        args.zone,
        args.interval,
        arm_specs=args.arm,
        ignored_region_specs=args.ignore,
        ground_point_specs=args.ground_point,
        timezone=parse_timezone(args.timezone) if args.timezone else None,
    )
    sources, missing_count = resolve_sources(args.sources, fps=args.fps, insecure=args.insecure)
    if args.join and missing_count:  # The later files would get wrong times.
        raise FormatError(f"--join needs all of its files, and {missing_count} cannot be found")
    source_configs = configure_sources(sources, config, join=args.join, start_time=args.start_time)
    return source_configs, missing_count


def _configure_site(args: argparse.Namespace) -> "dict[Source, CountingConfig]":
    from darkcl.analytics.clock import parse_timezone
    from darkcl.pipeline.counting_config import configure_site, reject_site_conflicts
    from darkcl.study.site import read_site

    reject_site_conflicts(
        sources=args.sources,
        lines=args.line,
        zones=args.zone,
        arms=args.arm,
        ground_points=args.ground_point,
        ignored_regions=args.ignore,
        start_time=args.start_time,
    )
    zone = parse_timezone(args.timezone) if args.timezone else None
    site = read_site(args.site, timezone=zone, fps=args.fps, insecure=args.insecure)
    return configure_site(site, args.interval)


def _save_grids(args: argparse.Namespace) -> int:
    from darkcl.analytics.geometry import parse_lines, parse_zones
    from darkcl.cli.job import resolve_sources, run_without_summary
    from darkcl.cli.job_output import GridCallbacks
    from darkcl.cli.options import make_model_config
    from darkcl.media.frame import FrameRange
    from darkcl.media.sources import DEFAULT_OUTPUT_DIRECTORY
    from darkcl.pipeline.config import JobConfig, OutputConfig
    from darkcl.pipeline.job import Job
    from darkcl.pipeline.tasks.grid import BlurredGridTask, GridTask

    shapes: list[Line | Zone] = [*parse_lines(args.line), *parse_lines(args.arm, "arm")]
    shapes += *parse_zones(args.zone), *parse_zones(args.ignore, "ignored_region")
    configs = _configure_site(args) if args.site else {}
    source_shapes = {source: config.layout.shapes for source, config in configs.items()}
    sources, missing_count = list(configs), 0
    if not args.site:
        sources, missing_count = resolve_sources(args.sources, fps=args.fps, insecure=args.insecure)
    task = GridTask(shapes, source_shapes)
    if args.blur is not None:
        task = BlurredGridTask(shapes, source_shapes, args.blur)
    config = JobConfig(
        sources=sources[:1] if args.join and not args.site else sources,
        model=make_model_config(args),
        task=task,
        frame_range=FrameRange(args.start),
        outputs=OutputConfig(path=args.out or DEFAULT_OUTPUT_DIRECTORY),
    )
    return run_without_summary(Job(config, GridCallbacks()), missing_count)


def _print_totals(all_counts: "Sequence[Counts]") -> None:
    for counts in all_counts:
        _print_source_totals(counts)
    valid_counts = [counts for counts in all_counts if not counts.unreliable]
    if any(counts.lines for counts in valid_counts):
        qualifier = " (of the valid counts)" if len(valid_counts) < len(all_counts) else ""
        print_result(f"Total: {sum(counts.total for counts in valid_counts)}{qualifier}")
    elif any(counts.arms for counts in valid_counts):
        print_result(f"Total: {sum(len(counts.movements) for counts in valid_counts)} movements")


def _print_source_totals(counts: "Counts") -> None:
    print_result(counts.source)
    if counts.gaps:
        first_time, end_time = counts.get_time_range()
        print_result(f"  observed {counts.observed_seconds:.1f} of {end_time - first_time:.1f} s")
    if counts.unreliable:
        print_result("  no valid count; see the error below")
        return
    for line, directions in counts.totals().items():
        for direction, class_counts in directions.items():
            print_result(f"  {line} {direction}: {_format_class_counts(class_counts)}")
    for zone, totals in counts.zone_totals().items():
        print_result(
            f"  {zone}: {format_count(totals['visits'], 'visit')}, "
            f"mean dwell {totals['mean_dwell']:.1f} s, at most {totals['peak_occupancy']} at once"
        )
    _print_movements(counts)
    if counts.calibration:
        _print_speeds(counts)


def _print_movements(counts: "Counts") -> None:
    for origin, destinations in counts.movement_totals().items():
        for destination, class_counts in destinations.items():
            if class_counts:
                print_result(f"  {origin} to {destination}: {_format_class_counts(class_counts)}")
    if counts.arms:
        print_result(
            f"  {format_count(len(counts.movements), 'movement')}, and "
            f"{format_count(len(counts.incomplete_movements), 'track')} seen at only one arm"
        )


def _print_speeds(counts: "Counts") -> None:
    from darkcl.analytics.statistics import summarize_flows

    for flow in summarize_flows(counts):
        if len(flow.speeds):
            headway = "" if flow.mean_headway is None else f", mean headway {flow.mean_headway} s"
            print_result(
                f"  {flow.line} {flow.direction} speed: mean {flow.mean_speed} km/h, 85th "
                f"percentile {flow.p85_speed} km/h ({len(flow.speeds)} of {flow.crossing_count} "
                f"measured){headway}"
            )


def _format_class_counts(class_counts: dict[str, int]) -> str:
    classes = ", ".join(f"{count} {name}" for name, count in sorted(class_counts.items()))
    return f"{sum(class_counts.values())} ({classes})" if classes else "0"
