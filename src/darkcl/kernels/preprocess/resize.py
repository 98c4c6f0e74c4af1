"""The kernel that resizes uploaded images into a network's input, and the upload's layout."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.tensor import Storage, TensorView
from darkcl.vision.image import (
    LUMA_COEFFICIENTS,
    InputFormat,
    Pixels,
    ResizeMode,
    YuvPlanes,
    get_display_shape,
)
from darkcl.vision.letterbox import compute_letterbox

IMAGE_RECORD_DTYPE = np.dtype(
    [
        # The fields of `ComponentLayout`.
        ("starts", np.uint32, 3),
        ("row_strides", np.uint32, 2),
        ("column_strides", np.int32, 2),
        ("is_yuv", np.int32),
        ("width", np.int32),
        ("height", np.int32),
        # The rectangle of the resized image in the input.
        ("left", np.int32),
        ("top", np.int32),
        ("resized_width", np.int32),
        ("resized_height", np.int32),
        ("letterbox", np.int32),  # fill outside the rectangle with gray, not with the edge
        # Source pixels per resized pixel.
        ("scale_x", np.float32),
        ("scale_y", np.float32),
        # The conversion from YUV to RGB.
        ("luma_offset", np.float32),
        ("luma_gain", np.float32),
        ("red_v", np.float32),
        ("green_u", np.float32),
        ("green_v", np.float32),
        ("blue_u", np.float32),
        ("threshold", np.float32),  # copied to the header of the candidate buffer
    ]
)

MAX_COLUMN_STRIDE = 3  # Two neighboring samples are loaded as one word,
READ_AHEAD_BYTES = 3  # which may end this far after the last sample.
_CPU_LANES = 16
_NO_YUV_COEFFICIENTS: tuple[float, ...] = (0.0,) * 6


class ComponentLayout(NamedTuple):
    """Where an image's three components are, in bytes.

    Attributes:
        starts: The offset of each component's first sample in its buffer.
        row_strides, column_strides: For the first component, and for the other two.
    """

    starts: tuple[int, ...]
    row_strides: tuple[int, int]
    column_strides: tuple[int, int]


def build_load_images(
    capabilities: Capabilities,
    target: TensorView,
    upload: Storage,
    component_storages: Sequence[Storage],
    candidate_buffer: Storage,
    input_format: InputFormat,
) -> Launch:
    """Build the launch that fills `target` and resets `candidate_buffer`.

    `upload` holds the records, and each of the three `component_storages` one component.
    """
    item_pixels = 1 if capabilities.is_gpu else target.width
    is_vectorized = item_pixels % _CPU_LANES == 0 and target.is_nhwc4
    return build_launch(
        "preprocess/resize.cl",
        "load_images",
        capabilities,
        Grid.for_items(capabilities, target.pixel_count // item_pixels),
        defines={
            "ImageRecord": IMAGE_RECORD_DTYPE,
            "target": target,
            "ITEM_PIXELS": item_pixels,
            "LANES": _CPU_LANES if is_vectorized else 1,
            "ALIGNS_CORNERS": input_format.geometry == "darknet",
            "BGR": input_format.is_bgr,
            "PADDING": input_format.padding,
            "GAINS": [1 / (255 * std) for std in input_format.std],
            "OFFSETS": (-np.divide(input_format.mean, input_format.std)).tolist(),
        },
        arguments=[upload, *component_storages, target, candidate_buffer],
    )


def write_records(
    upload: NDArray[np.uint8],
    images: Sequence[Pixels],
    layouts: Sequence[ComponentLayout],
    target: TensorView,
    resize_mode: ResizeMode,
    threshold: float,
    input_format: InputFormat,
) -> None:
    """Write the records at the start of `upload`. A partial batch repeats its last image."""
    records = np.ndarray(target.batch, IMAGE_RECORD_DTYPE, upload.data)
    target_size = target.width, target.height
    for index, (image, layout) in enumerate(zip(images, layouts, strict=True)):
        geometry = _compute_geometry(
            image.shape[:2], get_display_shape(image), target_size, resize_mode, input_format
        )
        is_yuv, coefficients = False, _NO_YUV_COEFFICIENTS
        if isinstance(image, YuvPlanes):
            is_yuv, coefficients = True, _compute_yuv_coefficients(image.matrix, image.full_range)
        records[index] = *layout, is_yuv, *geometry, *coefficients, threshold
    if len(images) < target.batch:
        records[len(images) :] = records[len(images) - 1]


@lru_cache(maxsize=256)
def _compute_geometry(
    shape: tuple[int, int],
    display_shape: tuple[int, int],
    target_size: tuple[int, int],
    resize_mode: ResizeMode,
    input_format: InputFormat,
) -> tuple[float, ...]:
    """Return the fields of IMAGE_RECORD_DTYPE from `width` to `scale_y`."""
    height, width = shape
    placement = compute_letterbox(display_shape, *target_size, resize_mode, input_format)
    inset = 1 if input_format.geometry == "darknet" else 0
    scale_x = (width - inset) / max(placement.width - inset, 1)
    scale_y = (height - inset) / max(placement.height - inset, 1)
    return width, height, *placement, resize_mode == "letterbox", scale_x, scale_y


@lru_cache
def _compute_yuv_coefficients(matrix: str, full_range: bool) -> tuple[float, ...]:
    red, blue = LUMA_COEFFICIENTS[matrix]
    green = 1 - red - blue
    luma_offset, luma_gain, chroma_gain = (0, 1, 1) if full_range else (16, 255 / 219, 255 / 224)
    red_v, blue_u = 2 * (1 - red) * chroma_gain, 2 * (1 - blue) * chroma_gain
    return luma_offset, luma_gain, red_v, -blue_u * blue / green, -red_v * red / green, blue_u
