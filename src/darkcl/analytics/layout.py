"""Everything that is drawn on one camera's view, and how its classes are grouped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from darkcl.analytics.geometry import Line, Zone
from darkcl.analytics.speeds import Calibration, GroundPoint
from darkcl.errors import UsageError


@dataclass(frozen=True)
class Layout:
    """One camera's geometry, in pixels.

    Attributes:
        arms: A line across each arm of an intersection.
        ignored_regions: Boxes whose center is in one of these are not tracked.
        ground_points: None, or at least four.
        class_groups: By class name, the name of its group.
    """

    lines: Sequence[Line] = ()
    zones: Sequence[Zone] = ()
    arms: Sequence[Line] = ()
    ignored_regions: Sequence[Zone] = ()
    ground_points: Sequence[GroundPoint] = ()
    class_groups: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def calibration(self) -> Calibration | None:
        return Calibration(self.ground_points) if self.ground_points else None

    @property
    def shapes(self) -> list[Line | Zone]:
        return [*self.lines, *self.zones, *self.arms, *self.ignored_regions]

    def validate_contents(self) -> None:
        """Raise UsageError unless there is something to count, and its parts fit together."""
        if not (self.lines or self.zones or self.arms):
            raise UsageError(
                "there is nothing to count: give a line, a zone or arms "
                "(`darkcl count VIDEO --grid` shows the coordinates)"
            )
        if len(self.arms) == 1:
            raise UsageError(f"movements need at least two arms, got only {self.arms[0].name!r}")
        if self.calibration and not self.lines:
            raise UsageError("ground points give speeds at lines, but there is no line")
