"""`report.html`: one file, with no script and no link to another."""

import base64
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from darkcl.reports.review_images import STRIP_SECONDS
from darkcl.reports.study import figures
from darkcl.reports.study.review import Review
from darkcl.reports.study.summary import CameraSummary, Cell
from darkcl.version import __version__


def render_page(
    title: str, summaries: Sequence[CameraSummary], reviews: Sequence[Review | None]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": _format_cell,
        "jpeg_url": _encode_jpeg,
        "svg_url": _encode_figure,
    }
    with figures.use_style():
        return environment.get_template("report.html.jinja").render(
            title=title,
            cameras=list(zip(summaries, reviews, strict=True)),
            figures=figures,
            strip_seconds=STRIP_SECONDS,
            today=date.today(),
            version=__version__,
        )


def _format_cell(value: Cell, decimals: int | None = None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, str):
        return value
    return f"{value:,}" if decimals is None else f"{value:,.{decimals}f}"


def _encode_jpeg(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def _encode_figure(figure: Figure) -> str:
    """As an image, an SVG can run no script, and its ids cannot collide with another's."""
    return f"data:image/svg+xml;base64,{base64.b64encode(figures.format_svg(figure)).decode()}"
