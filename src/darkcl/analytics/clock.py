"""Converting source time to clock time, and dividing it into intervals."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
from numpy.typing import ArrayLike

from darkcl.analytics.events import TIME_DECIMALS
from darkcl.errors import UsageError
from darkcl.utils.text import find_closest_match, quote_text

_BOUNDARY_TOLERANCE = 1e-9  # in intervals; 0.3 / 0.1 is just under 3
_MIN_SUGGESTION_SIMILARITY = 0.5
_SECONDS = np.array([f"{second:02}" for second in range(60)], object)
_FRACTIONS = np.array([f".{millisecond:03}" for millisecond in range(1000)], object)


@dataclass(frozen=True)
class Clock:
    """The date and time of a source's second 0.

    Attributes:
        origin: That moment. It is naive if the time zone is unknown.
        basis: Where `origin` came from, such as "the file name".
        aligns_intervals: Whether intervals start at round clock times, and not at second 0.
    """

    origin: datetime
    basis: str
    aligns_intervals: bool = True

    @property
    def timezone_name(self) -> str | None:
        zone = self.origin.tzinfo
        return zone.key if isinstance(zone, ZoneInfo) else None

    def get_datetime(self, time: float) -> datetime:
        """Return the clock time at `time` seconds of the source."""
        return add_seconds(self.origin, time)

    def format_time(self, time: float) -> str:
        """Return the clock time at `time` as ISO 8601 text, with milliseconds."""
        return self.get_datetime(time).isoformat(timespec="milliseconds")

    def format_times(self, times: ArrayLike) -> list[str]:
        """Do `format_time` for many times, with one time zone lookup per minute."""
        first_minute = self.origin.replace(second=0, microsecond=0)
        origin_milliseconds = 1000 * self.origin.second + self.origin.microsecond // 1000

        milliseconds = np.rint(np.multiply(times, 1000)).astype(np.int64) + origin_milliseconds
        minutes, indices = np.unique(milliseconds // 60_000, return_inverse=True)
        minute_texts = [
            add_seconds(first_minute, 60 * each).isoformat() for each in minutes.tolist()
        ]
        prefixes = np.array([text[: len("2024-05-14T07:14:")] for text in minute_texts], object)
        offsets = np.array([text[len("2024-05-14T07:14:00") :] for text in minute_texts], object)
        seconds, fractions = _SECONDS[milliseconds // 1000 % 60], _FRACTIONS[milliseconds % 1000]
        texts: list[str] = (prefixes[indices] + seconds + fractions + offsets[indices]).tolist()
        return texts

    def get_offset_change(self, time: float) -> float:
        """Return the seconds by which daylight saving has moved the clock since second 0."""
        offset, first_offset = self.get_datetime(time).utcoffset(), self.origin.utcoffset()
        if offset is None or first_offset is None:
            return 0.0
        return (offset - first_offset).total_seconds()


class Intervals:
    """Consecutive intervals of `length` seconds that cover `first_time` to `last_time`.

    With a `clock` that aligns them, they are counted from midnight, and otherwise from second 0.

    Attributes:
        bounds: The (start, end) of each interval, in seconds of the source.
    """

    def __init__(
        self, first_time: float, last_time: float, length: float, clock: Clock | None
    ) -> None:
        self._length, self._clock = length, clock if clock and clock.aligns_intervals else None
        self._seconds_since_midnight = 0.0
        if self._clock:
            origin = self._clock.origin.replace(tzinfo=None)
            midnight = origin.replace(hour=0, minute=0, second=0, microsecond=0)
            self._seconds_since_midnight = (origin - midnight).total_seconds()
        self._starts = [self._find_boundary(round(first_time, TIME_DECIMALS), 0)]
        while (end := self._find_boundary(self._starts[-1], 1)) <= round(last_time, TIME_DECIMALS):
            self._starts.append(end)
        self._inner_boundaries = np.array(self._starts[1:])
        self.bounds = list(zip(self._starts, [*self._starts[1:], end], strict=True))

    def find_indices(self, times: ArrayLike) -> list[int]:
        """Return the index in `bounds` of the interval that contains each of `times`."""
        indices: list[int] = self._inner_boundaries.searchsorted(times, "right").tolist()
        return indices

    def _find_boundary(self, time: float, step: int) -> float:
        """Return the start (`step` 0) or the end (`step` 1) of the interval around `time`."""
        offset = self._get_offset(time)
        tolerance = _BOUNDARY_TOLERANCE + 0.5 * 10**-TIME_DECIMALS / self._length
        index = math.floor((time + offset) / self._length + tolerance) + step
        boundary: float = index * self._length - offset
        # An interval that is longer than a daylight saving step absorbs it.
        change = self._get_offset(boundary) - offset
        if abs(change) < self._length and self._get_offset(boundary - change) == offset + change:
            boundary -= change
        return round(boundary, TIME_DECIMALS) + 0  # never -0.0

    def _get_offset(self, time: float) -> float:
        if not self._clock:
            return 0
        return self._seconds_since_midnight + self._clock.get_offset_change(time)


def add_seconds(moment: datetime, seconds: float) -> datetime:
    """Return `moment` plus elapsed time. Python's own addition ignores daylight saving."""
    step = timedelta(milliseconds=round(seconds * 1000))
    if moment.tzinfo is None:
        return moment + step
    return (moment.astimezone(UTC) + step).astimezone(moment.tzinfo)


def get_seconds_between(first: datetime, second: datetime) -> float:
    """Return the elapsed seconds from `first` to `second`. Both are naive, or both aware."""
    if first.tzinfo is None:
        return (second - first).total_seconds()
    return second.timestamp() - first.timestamp()


@cache
def parse_timezone(name: str) -> ZoneInfo:
    """Return the IANA time zone `name`, or raise UsageError."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        match = find_closest_match(name, available_timezones(), _MIN_SUGGESTION_SIMILARITY)
        hint = f"did you mean {match!r}?" if match else "use an IANA name such as 'Europe/Oslo'"
        raise UsageError(f"unknown timezone {quote_text(name)}; {hint}") from None


def parse_start_time(value: str | datetime, zone: tzinfo | None) -> datetime:
    """Return an ISO 8601 date and time in `zone`. Raise UsageError unless it is one moment."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value.strip())
    except ValueError:
        raise UsageError(
            f"the start time {quote_text(str(value))} is not of the form 2024-05-14T07:14:00"
        ) from None
    if moment.tzinfo is None and zone:
        first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
        if first.timestamp() > second.timestamp():
            raise UsageError(
                f"the start time {moment.isoformat()} does not exist in {zone}, "
                "because daylight saving time skips it"
            )
        if first.timestamp() < second.timestamp():
            raise UsageError(
                f"the start time {moment.isoformat()} occurs twice in {zone}; "
                f"give {first.isoformat()} or {second.isoformat()}"
            )
    return apply_timezone(moment, zone)


def apply_timezone(moment: datetime, zone: tzinfo | None) -> datetime:
    """Return `moment` in `zone`. A naive `moment` is a reading of that zone's clock."""
    if zone is None:
        return moment
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
