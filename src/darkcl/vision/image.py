"""Images as the device reads them: RGB or grayscale arrays, or a video frame's YUV planes."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

# By color matrix: the weights of red and blue in luma, Kr and Kb.
LUMA_COEFFICIENTS = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
}


@dataclass(frozen=True)
class YuvPlanes:
    """An 8-bit 4:2:0 frame. The device converts it to RGB, so the host does not.

    Planes are 2-D and may be views with padded rows; `u` and `v` are half the size, rounded up.
    For NV12, they are views of the even and the odd bytes of one plane.
    """

    y: NDArray[np.uint8]
    u: NDArray[np.uint8]
    v: NDArray[np.uint8]
    matrix: Literal["bt601", "bt709", "bt2020"] = "bt601"
    full_range: bool = False
    pixel_aspect: float = 1.0  # the displayed width of a pixel, over its height

    @property
    def shape(self) -> tuple[int, ...]:
        """The height and width, at the same indices as in the shape of an array."""
        return self.y.shape


# An array is (height, width, 3) RGB or (height, width) grayscale. Any model accepts both.
Pixels: TypeAlias = NDArray[np.uint8] | YuvPlanes

# The resize mode of a network's input. "crop" scales the shorter side and keeps the center.
ResizeMode: TypeAlias = Literal["stretch", "letterbox", "crop"]


@dataclass(frozen=True, kw_only=True)
class InputFormat:
    """How an image becomes a network's input. The defaults are Darknet's.

    Attributes:
        geometry: "darknet" aligns the corner pixels of the image and of its resized copy. The
            others align their outer edges, as OpenCV does, and name a letterbox's position.
        padding: The gray level around a letterboxed image, from 0 to 255.
        mean: Subtracted from each channel's value, which is from 0 to 1, in the network's order.
        std: Divides the difference.
    """

    geometry: Literal["darknet", "centered", "top_left"] = "darknet"
    is_bgr: bool = False
    padding: float = 127.5
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)


DARKNET_INPUT_FORMAT = InputFormat()


def get_display_shape(pixels: Pixels) -> tuple[int, int]:
    """Return the height and width of `pixels` in square pixels."""
    height, width = pixels.shape[:2]
    if isinstance(pixels, YuvPlanes):
        width = max(round(width * pixels.pixel_aspect), 1)
    return height, width
