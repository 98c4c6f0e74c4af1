"""The report's figures. Each function returns a matplotlib `Figure`."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from darkcl.analytics.aggregation import Flow
from darkcl.analytics.geometry import Line
from darkcl.analytics.statistics import FlowStatistics
from darkcl.reports.study.summary import CameraSummary, FlowCounts

# Okabe and Ito's colors, which readers with color blindness can tell apart.
COLORS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"
_STYLE = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 8.5,
    "text.parse_math": False,  # A name may have dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.axisbelow": True,
    "legend.frameon": False,
}

_WIDTH_INCHES = 7.2
_MAX_TIME_TICKS = 12
_LINE_COLOR, _ARM_COLOR, _ZONE_COLOR, _IGNORED_COLOR = "#ffdc00", "#ff8c42", "#4de1ff", "#dddddd"
_PEAK_COLOR = "#fff1c2"
_MAX_ARROW_WIDTH, _LANE_SPACING, _ROAD_LENGTH = 6.0, 0.16, 1.44


@contextmanager
def use_style() -> Iterator[None]:
    """Apply the report's style to the figures that the block draws and saves."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # An SVG holds text, for which the browser finds a font.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def format_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
    return file.getvalue()


def draw_site(summary: CameraSummary) -> Figure:
    """Draw the geometry on the first frame."""
    layout, (width, height) = summary.camera.settings.layout, summary.camera.recordings[-1].size
    scale = min(_WIDTH_INCHES / width, 4.2 / height)
    figure = Figure((width * scale, height * scale))
    axes = figure.add_axes((0, 0, 1, 1))
    if summary.site_image:
        axes.imshow(Image.open(io.BytesIO(summary.site_image)), extent=(0, width, height, 0))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()

    def draw_label(text: str, point: NDArray[np.float64], color: str) -> None:
        box = {"boxstyle": "round,pad=0.25", "facecolor": color, "linewidth": 0}
        x, y = np.clip(point / (width, height), 0.03, 0.97)
        alignment = "left" if x < 0.12 else "right" if x > 0.88 else "center"
        axes.text(x * width, y * height, text, ha=alignment, va="center", bbox=box, weight="bold")

    for zones, color in (layout.zones, _ZONE_COLOR), (layout.ignored_regions, _IGNORED_COLOR):
        for zone in zones:
            is_ignored = color == _IGNORED_COLOR
            hatch = "///" if is_ignored else None
            axes.add_patch(
                Polygon(zone.points, facecolor=(color, 0.25), edgecolor=color, hatch=hatch)
            )
            draw_label("ignored" if is_ignored else zone.name, np.mean(zone.points, axis=0), color)
    for lines, color, fraction in (layout.arms, _ARM_COLOR, 0.8), (layout.lines, _LINE_COLOR, 0.12):
        for line in lines:
            axes.plot(*np.transpose(line.points), color=color, linewidth=2.2)
            draw_label(line.name, line.start + fraction * np.subtract(line.end, line.start), color)
    for line in layout.lines:
        middle, step = np.mean(line.points, axis=0), np.multiply(line.normal, 0.3 / scale)
        arrow = FancyArrowPatch(middle - step, middle + step, arrowstyle="<|-|>", mutation_scale=12)
        arrow.set(color=_LINE_COLOR, linewidth=1.4)
        axes.add_patch(arrow)
        for name, side in zip(line.directions, (-1, 1), strict=True):
            # Above and below the arrow's ends, so that a long name does not cover it.
            shift = math.copysign(0.13 / scale, side * (step[1] or 1))
            draw_label(name, middle + side * step + (0, shift), "#ffffff")
    for point in layout.ground_points:
        axes.plot(*point.pixel, "P", color="white", markeredgecolor="black", markersize=8)
    return figure


def draw_volumes(summary: CameraSummary, flows: FlowCounts) -> Figure:
    """Draw a bar for each quarter hour, stacked by direction, or by origin for movements."""
    figure = Figure((_WIDTH_INCHES, 2.3), layout="constrained")
    axes = figure.add_subplot()
    is_movements = flows is summary.movements
    series: dict[str, NDArray[np.int_]] = {}
    for (first, second), values in zip(flows.flows, flows.counts.sum(axis=2).T, strict=True):
        label = f"from {first}" if is_movements else str(second)
        series[label] = series.get(label, 0) + values
    count = len(summary.periods)
    # One patch for each series, since a week has too many bars for one each.
    edges = (np.arange(count)[:, None] + (0.06, 0.94)).ravel()
    bottom, handles = np.zeros(len(edges) - 1), []
    for values, color in zip(series.values(), cycle(COLORS), strict=False):
        top = bottom + np.c_[values, np.zeros(count)].ravel()[:-1]
        handles.append(
            axes.stairs(top, edges, baseline=bottom, fill=True, color=color, linewidth=0)
        )
        bottom = top
    labels, spans = list(series), []
    if peak := flows.peak_periods:
        spans.append(axes.axvspan(peak.start, peak.stop, color=_PEAK_COLOR, zorder=0, linewidth=0))
        labels.append("peak hour")
    marks = []
    if partial := [index + 0.5 for index, each in enumerate(summary.periods) if each.is_partial]:
        marks = axes.plot(
            partial, [0] * len(partial), "x", color="black", markersize=5, clip_on=False
        )
        labels.append("not fully observed")
    figure.legend([*handles, *spans, *marks], labels, loc="outside upper right", ncols=6)
    step = next((n for n in (1, 2, 4, 8, 12, 24, 48) if count / n <= _MAX_TIME_TICKS), 96)
    times = [*(period.start for period in summary.periods), summary.periods[-1].end]
    ticks = _select_ticks(summary, times, step)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlim=(0, max(count, 4)), ylabel="Per 15 minutes")
    _add_value_grid(axes)
    return figure


def draw_movements(summary: CameraSummary, totals: Mapping[Flow, int]) -> Figure:
    """Draw an arrow for each movement. The arms are in the order that the camera sees."""
    figure = Figure((3.9, 3.9))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1.85, 1.85), ylim=(-1.85, 1.85), aspect="equal")
    axes.set_axis_off()
    arms = _sort_arms(summary.counts.arms)
    count, max_total = len(arms), max(*totals.values(), 1)
    angles = 90 + 360 * np.arange(count) / count
    outward = np.c_[np.cos(np.radians(angles)), np.sin(np.radians(angles))]
    across = np.c_[-outward[:, 1], outward[:, 0]]  # counterclockwise
    spacing = min(_LANE_SPACING, 2.6 / count**2)

    def draw_text(point: NDArray[np.float64], text: str, angle: float, **style: Any) -> None:
        upright_angle = (angle + 89.5) % 180 - 89.5
        axes.text(
            point[0], point[1], text, ha="center", va="center", rotation=upright_angle, **style
        )

    for index, arm in enumerate(arms):
        side, end = spacing * (count + 0.2) * across[index], _ROAD_LENGTH * outward[index]
        axes.add_patch(Polygon([-side, end - side, end + side, side], color="#eef0f3", zorder=0))
        entering = sum(total for (origin, _), total in totals.items() if origin == arm.name)
        leaving = sum(total for (_, other), total in totals.items() if other == arm.name)
        style = {"color": COLORS[summary.counts.arms.index(arm) % len(COLORS)], "weight": "bold"}
        draw_text(1.74 * outward[index], arm.name, angles[index] + 90, size=11, **style)
        draw_text(1.56 * outward[index], f"in {entering:,}, out {leaving:,}", angles[index] + 90)
        for turn in range(1, count + 1):
            other = (index + turn) % count
            if total := totals[arm.name, arms[other].name]:
                # Nested lanes keep one arm's arrows from crossing each other.
                shift = spacing * (count + 0.6 - turn)
                start = outward[index] + shift * across[index]
                end = 1.3 * outward[other] - shift * across[other]
                reach = 0.6 * (1 - shift)
                controls = start - reach * outward[index], end - (reach + 0.3) * outward[other]
                width = 0.8 + _MAX_ARROW_WIDTH * total / max_total
                _draw_arrow(axes, [start, *controls, end], width, style["color"])
                draw_text(start + 0.22 * outward[index], f"{total:,}", angles[index], **style)
    return figure


def _draw_arrow(axes: Axes, points: list[NDArray[np.float64]], width: float, color: str) -> None:
    """Draw a cubic Bezier curve with a head. `width` is in points."""
    path = Path(points, [Path.MOVETO, *[Path.CURVE4] * 3])
    axes.add_patch(PathPatch(path, fill=False, color=color, linewidth=width, alpha=0.85))
    end, direction = points[3], points[3] - points[2]
    direction /= np.hypot(*direction)
    side = (0.03 + 0.007 * width) * np.array([-direction[1], direction[0]])
    axes.add_patch(
        Polygon([end - side, end + 0.11 * direction, end + side], color=color, linewidth=0)
    )


def draw_speeds(flow: FlowStatistics, color: str) -> Figure:
    figure = Figure((_WIDTH_INCHES / 2, 2.1), layout="constrained")
    axes = figure.add_subplot()
    speeds, frequencies = flow.speeds.values, flow.speeds.frequencies
    width = 2 if np.ptp(speeds) < 40 else 5
    low, high = speeds.min() // width - 1, speeds.max() // width + 3
    bins = (np.arange(max(low, 0), high) * width).tolist()
    axes.hist(speeds, bins, weights=frequencies, color=color, rwidth=0.9)
    for label, speed, style in ("mean", flow.mean_speed, "-"), ("85th", flow.p85_speed, "--"):
        axes.axvline(
            speed or 0, color="black", linestyle=style, linewidth=1, label=f"{label} {speed}"
        )
    axes.set(xlabel="Speed (km/h)", ylabel="Crossings")
    axes.set_title(f"{flow.line}, {flow.direction}", loc="left", weight="bold", size=9, pad=16)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderpad=0, borderaxespad=0.2)
    _add_value_grid(axes)
    return figure


def _add_value_grid(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", color="#e3e3e3")


def _select_ticks(summary: CameraSummary, times: list[float], step: int) -> dict[int, str]:
    """Return the labels of every `step`th quarter hour since midnight, by index."""
    ticks: dict[int, str] = {}
    for index, time in enumerate(times):
        moment = summary.get_datetime(time)
        quarter = 4 * moment.hour + moment.minute // 15 if moment else index
        if quarter % step == 0:
            has_date = moment and (quarter == 0 or not ticks)
            ticks[index] = summary.format_time(time) + (f"\n{moment:%d %b}" if has_date else "")
    return dict(list(ticks.items())[:: 1 + len(ticks) // (_MAX_TIME_TICKS + 2)])


def _get_angle(arm: Line, arms: list[Line]) -> float:
    x, y = np.mean(arm.points, axis=0) - np.mean([each.points for each in arms], axis=(0, 1))
    return math.atan2(-y, x)


def _sort_arms(arms: list[Line]) -> list[Line]:
    """Return the arms counterclockwise, from one named north, or else from the topmost."""
    ordered = sorted(arms, key=lambda arm: _get_angle(arm, arms))
    top = max(
        ordered, key=lambda a: (a.name.lower() in ("n", "north"), math.sin(_get_angle(a, arms)))
    )
    index = ordered.index(top)
    return ordered[index:] + ordered[:index]
