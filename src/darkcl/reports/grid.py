"""Drawing pixel coordinates on a frame, to help in defining lines and zones."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from darkcl.analytics.geometry import Line, Zone
from darkcl.media.canvas import Canvas
from darkcl.media.frame import Frame, convert_to_rgb
from darkcl.reports.overlay import draw_shapes

_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_MAX_CELL_COUNT = 20  # along the longer side
_MIN_BRIGHT_LEVEL = 160  # Grid lines are black on brighter pixels, and otherwise white.


def round_up_tick_step(min_step: float) -> int:
    """Return the first of 1, 2, 5, 10, 20 and so on that is at least `min_step`."""
    power: int = 10 ** math.floor(math.log10(max(min_step, 1)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)


def render_grid(frame: Frame, shapes: Sequence[Line | Zone] = ()) -> NDArray[np.uint8]:
    """Return an RGB copy of `frame` with a labeled grid and `shapes`."""
    step = round_up_tick_step(max(frame.width, frame.height) / _MAX_CELL_COUNT)
    pixels = frame.rgb.copy()
    for grid_lines in pixels[::step], pixels[:, ::step]:
        is_bright = grid_lines.mean(axis=2, keepdims=True) > _MIN_BRIGHT_LEVEL
        grid_lines[:] = np.where(is_bright, _BLACK, _WHITE)
    canvas = Canvas(pixels)
    for x in range(step, frame.width - step // 2, step):
        canvas.draw_label(str(x), x, 0, _BLACK)
    for y in range(step, frame.height, step):
        canvas.draw_label(str(y), 0, y, _BLACK)
    canvas.draw_label(f"{frame.width}x{frame.height}", frame.width, frame.height, _BLACK)
    draw_shapes(canvas, shapes)
    return convert_to_rgb(canvas.pixels)
