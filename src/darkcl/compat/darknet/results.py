"""Format, print and draw darknet.py's lists of (name, score, box)."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkcl.compat.darknet.boxes import DetectionTuple
from darkcl.console import escape_control_characters
from darkcl.media.canvas import Canvas, Color
from darkcl.vision.boxes import convert_cxcywh_to_xyxy

__all__ = ["bbox2points", "class_colors", "decode_detection", "draw_boxes", "print_detections"]

_BOX_FORMAT = "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})"


def class_colors(names: Iterable[str]) -> dict[str, Color]:
    """Return a random color for each of `names`. `random.seed` makes the colors repeatable."""
    return {
        name: (random.randint(0, 255), random.randint(0, 255), random.randint(0, 255))
        for name in names
    }


def bbox2points(bbox: Sequence[float]) -> tuple[int, int, int, int]:
    """Convert (center x, center y, width, height) to (left, top, right, bottom), rounded."""
    left, top, right, bottom = convert_cxcywh_to_xyxy(np.array([*bbox])).tolist()
    return round(left), round(top), round(right), round(bottom)


def decode_detection(detections: Iterable[DetectionTuple]) -> list[DetectionTuple]:
    """Return `detections` with each score as a percentage string, such as "99.51"."""
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in detections]


def print_detections(detections: Iterable[DetectionTuple], coordinates: bool = False) -> None:
    """Print the result of `detect_image`, including the boxes if `coordinates` is true.

    As in darknet.py, the values labeled `left_x` and `top_y` are the box's center.
    """
    lines = ["", "Objects:"]
    for name, percentage, box in detections:
        box_text = _BOX_FORMAT.format(*box) if coordinates else ""
        lines.append(f"{name}: {percentage}%{box_text}")
    print(escape_control_characters("\n".join(lines)))


def draw_boxes(
    detections: Iterable[DetectionTuple], image: NDArray[np.uint8], colors: Mapping[Any, Color]
) -> NDArray[np.uint8]:
    """Draw the result of `detect_image` on `image` in place, and return `image`.

    `image` has the shape (h, w) or (h, w, c). `colors` maps each name to a color in its channel
    order.
    """
    detections = list(detections)
    color_channels = np.atleast_3d(image)[:, :, :3]
    channel_count = color_channels.shape[2]
    canvas = Canvas(color_channels if channel_count == 3 else color_channels[:, :, 0])

    xyxy = np.array([bbox2points(box) for _, _, box in detections]).reshape(-1, 4)
    xyxy = xyxy.clip(0, (canvas.width, canvas.height, canvas.width, canvas.height))
    box_colors: list[Any] = [tuple(map(int, colors[name])) for name, _, _ in detections]
    labels = [f"{name} [{float(percentage):.2f}]" for name, percentage, _ in detections]
    canvas.draw_outlines(xyxy.astype(np.intp), box_colors)
    for label, (left, top, _, _), color in zip(labels, xyxy, box_colors, strict=True):
        canvas.draw_label(label, left, top, color)
    color_channels[...] = np.asarray(canvas.pixels)[:, :, :channel_count]
    return image
