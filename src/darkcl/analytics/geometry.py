"""Counting lines and zones, in pixels of the source image."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, TypeAlias, TypeVar

import numpy as np

from darkcl.errors import UsageError

Point: TypeAlias = tuple[float, float]

_MAX_CORNERS = 500
_MAX_QUOTED_POINTS = 12


@dataclass(frozen=True)
class Line:
    """A segment whose crossings are counted.

    Attributes:
        start: One end, as (x, y) in pixels from the top left.
        end: The other end. The order of the ends does not affect the directions.
        name: The name in the results. The default is `line1`, `line2` and so on.
        direction_names: Names that replace `image_directions` in the results, in that order.
    """

    start: Point
    end: Point
    name: str = ""
    direction_names: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        for field, (x, y) in ("start", self.start), ("end", self.end):
            object.__setattr__(self, field, (float(x), float(y)))
        if self.start == self.end:
            raise UsageError(f"the line {_format_points(self.points)} has no length")
        if self.direction_names is not None and len(set(self.direction_names)) != 2:
            raise UsageError(f"a line needs two different directions, got {self.direction_names}")

    @property
    def points(self) -> tuple[Point, ...]:
        return self.start, self.end

    @property
    def directions(self) -> tuple[str, str]:
        """The names of the crossing directions in the results."""
        return self.direction_names or self.image_directions

    @property
    def image_directions(self) -> tuple[str, str]:
        """The names of the crossing directions in the image: against `normal`, and along it."""
        normal_x, normal_y = self.normal
        return ("up", "down") if abs(normal_y) >= abs(normal_x) else ("left", "right")

    @property
    def normal(self) -> Point:
        """The unit normal that points down, or for a steep line, to the right."""
        x, y = self.start[1] - self.end[1], self.end[0] - self.start[0]
        length = math.copysign(math.hypot(x, y), y if abs(y) >= abs(x) else x)
        return x / length, y / length


@dataclass(frozen=True)
class Zone:
    """A polygon whose visits and occupancy are measured. It must not intersect itself.

    Attributes:
        points: 3 to 500 vertices in outline order, as (x, y) in pixels from the top left.
        name: The name in the results. The default is `zone1`, `zone2` and so on.
    """

    points: Sequence[Point]
    name: str = ""

    def __post_init__(self) -> None:
        points = [(float(x), float(y)) for x, y in self.points]
        # Drop repeated points, such as a first one given again to close the outline.
        corners = [a for a, b in zip(points, points[1:] + points[:1], strict=True) if a != b]
        object.__setattr__(self, "points", tuple(corners))
        zone = f"the zone {_format_points(points[:_MAX_QUOTED_POINTS])}"
        if not 3 <= len(corners) <= _MAX_CORNERS:
            raise UsageError(f"{zone} needs 3 to {_MAX_CORNERS} corners, and has {len(corners)}")
        edges = list(zip(corners, corners[1:] + corners[:1], strict=True))
        if any(
            _separates_points(a, b) and _separates_points(b, a) for a, b in combinations(edges, 2)
        ):
            raise UsageError(f"{zone} crosses itself; give its corners in outline order")
        if sum(_compute_cross_product(corners[0], *edge) for edge in edges) == 0:
            raise UsageError(f"{zone} has no area")


ShapeT = TypeVar("ShapeT", Line, Zone)
Coordinates: TypeAlias = str | Sequence[float] | Sequence[Sequence[float]]


def parse_lines(lines: Iterable[Line | Coordinates], type_name: str = "line") -> list[Line]:
    """Return uniquely named lines, from lines, numbers or text like `gate=0,200,640,200`."""
    parsed = []
    for line in [lines] if isinstance(lines, str) else lines:
        if not isinstance(line, Line):
            name, points = _parse_shape(line, type_name, "X1,Y1,X2,Y2")
            if len(points) != 2:
                raise UsageError(f"the {type_name} {line!r} needs four numbers: X1,Y1,X2,Y2")
            line = Line(points[0], points[1], name)
        parsed.append(line)
    return _assign_names(parsed, type_name)


def parse_zones(zones: Iterable[Zone | Coordinates], type_name: str = "zone") -> list[Zone]:
    """Return uniquely named zones, from zones, numbers or text like `bay=0,0,90,0,90,40`."""
    parsed = []
    for zone in [zones] if isinstance(zones, str) else zones:
        if not isinstance(zone, Zone):
            name, points = _parse_shape(zone, type_name, "X1,Y1,X2,Y2,X3,Y3,...")
            zone = Zone(points, name)
        parsed.append(zone)
    return _assign_names(parsed, type_name)


def validate_shapes_in_frame(
    shapes: Iterable[Line | Zone], size: tuple[int, int], source: str
) -> None:
    """Raise UsageError unless `shapes` lie in a frame of `source`, of width and height `size`."""
    width, height = size
    for shape in shapes:
        if all(0 <= value <= 1 for point in shape.points for value in point):
            pixels = _format_points((round(x * width), round(y * height)) for x, y in shape.points)
            raise UsageError(
                f"{shape.name} is {_format_points(shape.points)}, which lies within one pixel: "
                f"coordinates are pixels, not fractions of the frame; {source} is "
                f"{width}x{height}, so these fractions are {pixels}"
            )
        for x, y in shape.points:
            if not (0 <= x <= width and 0 <= y <= height):
                raise UsageError(
                    f"{shape.name} has the point {x:g},{y:g} outside {source}, which is "
                    f"{width}x{height}; `darkcl count --grid` shows its coordinates"
                )


def _parse_shape(value: Any, type_name: str, syntax: str) -> tuple[str, list[Point]]:
    """Return the name, which may be empty, and the points of a shape's text or numbers."""
    name, numbers = "", value
    if isinstance(value, str):
        *prefix, text = re.split(r"[=:](?=[^=:]*$)", value)
        name, numbers = "".join(prefix).strip(), text.replace(",", " ").replace(";", " ").split()
    try:
        points = np.asarray_chkfinite(numbers, np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        message = f"the {type_name} {value!r} is not of the form [NAME=]{syntax}"
        raise UsageError(message) from None
    return name, [(x, y) for x, y in points.tolist()]


def _assign_names(shapes: list[ShapeT], type_name: str) -> list[ShapeT]:
    named = [
        replace(shape, name=shape.name or f"{type_name}{n}") for n, shape in enumerate(shapes, 1)
    ]
    for first, second in combinations(named, 2):
        if first.name == second.name:
            raise UsageError(f"two {type_name}s have the name {first.name!r}")
    return named


def _compute_cross_product(a: Point, b: Point, c: Point) -> float:
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def _separates_points(edge: tuple[Point, Point], ends: tuple[Point, Point]) -> bool:
    """Return whether `ends` are on opposite sides of the line through `edge`."""
    return _compute_cross_product(*edge, ends[0]) * _compute_cross_product(*edge, ends[1]) < 0


def _format_points(points: Iterable[Point]) -> str:
    return ",".join(f"{x:g},{y:g}" for x, y in points)
