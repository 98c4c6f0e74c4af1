"""Where a resized image lies in the network's input."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.vision.image import DARKNET_INPUT_FORMAT, InputFormat, ResizeMode


class Placement(NamedTuple):
    """The rectangle of a resized image in the network's input, in pixels."""

    left: int
    top: int
    width: int
    height: int

    def compute_scale(self, input_width: int, input_height: int) -> NDArray[np.float32]:
        """Return the size of the input relative to that of the image, as (x, y)."""
        return np.array([input_width / self.width, input_height / self.height], np.float32)


def compute_letterbox(
    shape: Sequence[int],
    input_width: int,
    input_height: int,
    resize_mode: ResizeMode,
    input_format: InputFormat = DARKNET_INPUT_FORMAT,
) -> Placement:
    """Return the rectangle for an image of `shape` (height, width, ...).

    With the `resize_mode` "crop", the rectangle may exceed the input, and its offsets be negative.
    """
    height, width = shape[:2]
    if resize_mode == "stretch":
        return Placement(0, 0, input_width, input_height)
    if resize_mode == "crop":
        shorter_side = min(width, height)
        width, height = width * input_width // shorter_side, height * input_width // shorter_side
    elif input_format.geometry != "darknet":
        scale = min(input_width / width, input_height / height)
        round_size = round if input_format.geometry == "centered" else math.floor
        width, height = max(round_size(width * scale), 1), max(round_size(height * scale), 1)
    elif input_width * height < input_height * width:
        width, height = input_width, max(height * input_width // width, 1)
    else:
        width, height = max(width * input_height // height, 1), input_height
    if input_format.geometry == "top_left":
        return Placement(0, 0, width, height)
    left, top = int((input_width - width) / 2), int((input_height - height) / 2)
    return Placement(left, top, width, height)


def scale_boxes_about_center(boxes: NDArray[np.float32], scale: NDArray[np.float32]) -> None:
    """Scale rows that start with a relative (center x, center y, width, height), in place."""
    boxes[:, :2] = (boxes[:, :2] - 0.5) * scale + 0.5
    boxes[:, 2:4] *= scale


def remove_letterbox(
    boxes: NDArray[np.float32],
    shape: Sequence[int],
    input_width: int,
    input_height: int,
    input_format: InputFormat,
) -> None:
    """Convert boxes from fractions of the input to fractions of an image of `shape`, in place.

    Each geometry rounds as the code that trained its models does.
    """
    placement = compute_letterbox(shape, input_width, input_height, "letterbox", input_format)
    if input_format.geometry == "darknet":
        scale_boxes_about_center(boxes, placement.compute_scale(input_width, input_height))
        return
    image_size, input_size = np.array(shape[1::-1]), np.array([input_width, input_height])
    resized_size = image_size * (input_size / image_size).min()
    boxes[:, :2] = (boxes[:, :2] * input_size - (placement.left, placement.top)) / resized_size
    boxes[:, 2:4] *= input_size / resized_size
