"""The JSON forms of layouts, clocks and coverage. Their keys are stored formats."""

from datetime import datetime
from typing import Any

from darkcl.analytics.clock import Clock, apply_timezone, parse_timezone
from darkcl.analytics.counts import Counts, FileSpan
from darkcl.analytics.geometry import Line, Zone
from darkcl.analytics.layout import Layout
from darkcl.analytics.speeds import parse_ground_points


def serialize_line(line: Line) -> dict[str, Any]:
    directions = {"directions": line.direction_names} if line.direction_names else {}
    return {"name": line.name, "points": line.points, **directions}


def parse_line(record: dict[str, Any]) -> Line:
    (start, end), names = record["points"], record.get("directions")
    return Line(start, end, record["name"], (names[0], names[1]) if names else None)


def serialize_layout(layout: Layout) -> dict[str, Any]:
    return {
        "lines": list(map(serialize_line, layout.lines)),
        "arms": list(map(serialize_line, layout.arms)),
        "zones": [{"name": zone.name, "points": zone.points} for zone in layout.zones],
        "ignored_regions": [{"name": z.name, "points": z.points} for z in layout.ignored_regions],
        "ground_points": [(point.pixel, point.ground) for point in layout.ground_points],
        "class_groups": dict(layout.class_groups),
    }


def parse_layout(record: dict[str, Any]) -> Layout:
    return Layout(
        lines=list(map(parse_line, record["lines"])),
        arms=list(map(parse_line, record["arms"])),
        zones=[Zone(zone["points"], zone["name"]) for zone in record["zones"]],
        ignored_regions=[Zone(z["points"], z["name"]) for z in record["ignored_regions"]],
        ground_points=parse_ground_points(record["ground_points"]),
        class_groups=record["class_groups"],
    )


def serialize_clock(clock: Clock) -> dict[str, Any]:
    return {
        "start_time": clock.format_time(0),
        "timezone": clock.timezone_name,
        "basis": clock.basis,
        "aligns_intervals": clock.aligns_intervals,
    }


def parse_clock(record: dict[str, Any] | None) -> Clock | None:
    if not record:
        return None
    zone = parse_timezone(record["timezone"]) if record["timezone"] else None
    origin = apply_timezone(datetime.fromisoformat(record["start_time"]), zone)
    return Clock(origin, record["basis"], record["aligns_intervals"])


def serialize_coverage(counts: Counts) -> dict[str, Any]:
    return {
        "start": counts.start,
        "end": counts.end,
        "frames": counts.frames,
        "observed_end": counts.observed_end,
        "began": counts.began,
        "gaps": counts.gaps,
        "unreliable": counts.unreliable,
        "files": counts.files,
        "overlaps": counts.overlaps,
    }


def restore_coverage(counts: Counts, record: dict[str, Any]) -> None:
    counts.start, counts.end, counts.frames = record["start"], record["end"], record["frames"]
    counts.observed_end, counts.began = record["observed_end"], record["began"]
    counts.gaps = [(start, end) for start, end in record["gaps"]]
    counts.unreliable = record["unreliable"]
    counts.files = [FileSpan(*span) for span in record["files"]]
    counts.overlaps = [(start, end) for start, end in record["overlaps"]]
