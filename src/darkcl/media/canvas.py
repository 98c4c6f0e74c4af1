"""Drawing boxes, lines and labels on RGB images, or directly on a video frame's YUV planes."""

import colorsys
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.media.frame import convert_to_rgb
from darkcl.media.text import render_text
from darkcl.utils.integers import concatenate_ranges
from darkcl.vision.detections import Detections
from darkcl.vision.image import LUMA_COEFFICIENTS, Pixels, YuvPlanes

Color: TypeAlias = tuple[int, int, int]
_Encoding: TypeAlias = tuple[str, bool]  # the color matrix or "rgb", and whether it is full range

# Lines and text scale with the image's extent, the geometric mean of its width and height.
_EXTENT_PER_LINE_PIXEL, _MIN_LINE_THICKNESS = 340, 2
_EXTENT_PER_TEXT_PIXEL, _MIN_TEXT_SIZE = 48, 12
_MAX_FITTED_SIDE = 8192  # A larger image is viewed zoomed in, so it gets a fixed extent.
_ZOOMED_EXTENT = 720
_BOX_SIDE_PER_LINE_PIXEL = 8  # Small boxes get thinner outlines.
_AREA_PER_LABEL = 20  # in square text sizes; denser labels only hide the image
_MIN_LABEL_LIMIT = 20
_MAX_LINE_SAMPLES = 1e6
_MAX_DARK_LUMA = 120  # Text is white on a darker background, and otherwise black.
_FIRST_HUE, _GOLDEN_ANGLE = 0.33, 0.381966  # as fractions of the hue circle


@lru_cache(maxsize=1024)
def get_class_color(class_id: int) -> Color:
    """Return a bright RGB color. Consecutive ids get very different hues."""
    hue = (_FIRST_HUE + class_id * _GOLDEN_ANGLE) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.85, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


class _Plane(NamedTuple):
    pixels: NDArray[np.uint8]
    shift: int  # log2 of the factor by which it is smaller than the image


class Canvas:
    """A copy of an image to draw on. Shapes are clipped to it, and coordinates are in its pixels.

    Lines and text are scaled to be legible when the entire image is displayed.

    Args:
        pixels: A uint8 array of the shape (height, width, 3) or (height, width), or the
            `pixels` of a `Frame`.
        reuse: If true, draw on `pixels` itself if it is a contiguous, writable RGB array.

    Attributes:
        pixels: The result: YUV planes if the input was, and otherwise an RGB array.
    """

    def __init__(self, pixels: Pixels, *, reuse: bool = False) -> None:
        self.height: int = pixels.shape[0]
        self.width: int = pixels.shape[1]
        self.pixels: Pixels
        self._encoding: _Encoding
        if isinstance(pixels, YuvPlanes):
            y, u, v = pixels.y.copy(), pixels.u.copy(), pixels.v.copy()
            self.pixels = replace(pixels, y=y, u=u, v=v)
            self._planes = [_Plane(y, 0), _Plane(u, 1), _Plane(v, 1)]
            self._encoding = pixels.matrix, pixels.full_range
        else:
            rgb = convert_to_rgb(pixels)
            self.pixels = rgb if reuse and rgb.flags.carray else rgb.copy()
            self._planes = [_Plane(self.pixels[:, :, channel], 0) for channel in range(3)]
            self._encoding = "rgb", True
        is_zoomed = max(self.width, self.height) > _MAX_FITTED_SIDE
        extent = _ZOOMED_EXTENT if is_zoomed else math.sqrt(self.width * self.height)
        self.thickness = max(_MIN_LINE_THICKNESS, round(extent / _EXTENT_PER_LINE_PIXEL))
        self.text_size = max(_MIN_TEXT_SIZE, round(extent / _EXTENT_PER_TEXT_PIXEL))

    def boxes(self, detections: Detections) -> None:
        """Draw each detection's outline, and a label with its track id, class name and score.

        In a crowded image, only the highest-scoring detections get a label. They are drawn on top.

        Args:
            detections: Boxes in the pixels of this canvas.
        """
        detections = detections[detections.confidence.argsort()]
        xyxy = self.clip_boxes(detections.xyxy)
        self.draw_outlines(xyxy, list(map(get_class_color, detections.class_id.tolist())))
        label_capacity = self.width * self.height // (_AREA_PER_LABEL * self.text_size**2)
        labeled = slice(-max(_MIN_LABEL_LIMIT, label_capacity), None)
        top_lefts = xyxy[labeled, :2].tolist()
        for (left, top), detection in zip(top_lefts, detections[labeled], strict=True):
            prefix = "" if detection.track_id is None else f"#{detection.track_id} "
            text = f"{prefix}{detection.name} {detection.confidence:.0%}"
            self.draw_label(text, left, top, get_class_color(detection.class_id))

    def clip_boxes(self, xyxy: NDArray[np.floating[Any]]) -> NDArray[np.intp]:
        """Return `xyxy` in whole pixels inside the image, as `draw_outlines` needs it."""
        limits = (self.width, self.height) * 2
        return np.asarray(np.nan_to_num(xyxy).clip(0, limits).round(), np.intp)

    def draw_label(self, text: str, x: float, y: float, color: Color) -> tuple[int, int]:
        """Draw `text` on a rectangle of `color`, and return the rectangle's width and height.

        Its bottom left corner is (x, y), moved as needed to keep it inside the image.
        """
        image_shape = self.height, self.width
        patches = _render_label(text, self.text_size, color, self._encoding, image_shape)
        height, width = patches[0].shape
        # Even coordinates keep the chroma planes aligned.
        left = max(0, min(round(x), self.width - width)) & ~1
        top = max(0, min(round(y) - height + 1, self.height - height)) & ~1
        for (plane, shift), patch in zip(self._planes, patches, strict=True):
            row, column = top >> shift, left >> shift
            plane[row : row + patch.shape[0], column : column + patch.shape[1]] = patch
        return width, height

    def draw_polyline(
        self,
        points: Sequence[Sequence[float]] | NDArray[Any],
        color: Color,
        closed: bool = False,
    ) -> None:
        """Join (x, y) `points` with straight lines. If `closed`, join the last to the first."""
        vertices = np.asarray(points, np.float64).reshape(-1, 2)
        if closed:
            vertices = np.vstack([vertices, vertices[:1]])
        self.draw_polylines(vertices[None], [color])

    def draw_polylines(self, vertices: NDArray[np.float64], colors: Sequence[Color]) -> None:
        """Draw one polyline in each color. `vertices` has the shape (colors, points, 2)."""
        if not colors or vertices.shape[1] < 2:
            return
        x, y, polyline_indices = _sample_polylines(vertices)
        is_inside = (x >= 0) & (x <= self.width) & (y >= 0) & (y <= self.height)
        x, y = x[is_inside], y[is_inside]
        values = self._encode_colors(colors)[:, polyline_indices[is_inside]]
        offsets = np.arange(self.thickness) - self.thickness // 2
        # Planes of one size share their pixel indices. Every second offset reaches all chroma.
        indices_by_shift = {}
        for (plane, shift), plane_values in zip(self._planes, values, strict=True):
            if shift not in indices_by_shift:
                steps = np.append(offsets[: -1 : 1 << shift], offsets[-1])[:, None]
                rows = np.minimum(np.maximum(y + steps, 0), self.height - 1) >> shift
                columns = np.minimum(np.maximum(x + steps, 0), self.width - 1) >> shift
                indices_by_shift[shift] = rows[:, None] * plane.shape[1] + columns
            plane.reshape(-1)[indices_by_shift[shift]] = plane_values

    def draw_outlines(self, xyxy: NDArray[np.intp], colors: Sequence[Color]) -> None:
        """Draw the outline of each box of `xyxy`, which must lie inside the image."""
        if not len(xyxy):
            return
        values = self._encode_colors(colors)
        shorter_sides = (xyxy[:, 2:] - xyxy[:, :2]).min(axis=1)
        thickness = np.minimum(shorter_sides // _BOX_SIDE_PER_LINE_PIXEL, self.thickness)
        thickness = np.maximum(thickness, _MIN_LINE_THICKNESS)
        # Planes of one size share their pixel indices.
        for shift in {plane.shift for plane in self._planes}:
            indices = [index for index, plane in enumerate(self._planes) if plane.shift == shift]
            _fill_outlines(
                [self._planes[index].pixels for index in indices],
                xyxy=np.add(xyxy, (0, 0, shift, shift)) >> shift,
                thicknesses=(thickness + shift) >> shift,
                values=values[indices],
            )

    def _encode_colors(self, colors: Sequence[Color]) -> NDArray[np.uint8]:
        """Return the value of each color in each plane, with the shape (planes, colors)."""
        color_indices = {color: index for index, color in enumerate(set(colors))}
        palette = np.array(
            [
                [ramp[0] for ramp in _compute_color_ramps(color, self._encoding)]
                for color in color_indices
            ]
        )
        return palette[[color_indices[color] for color in colors]].T


def _sample_polylines(vertices: NDArray[np.float64]) -> tuple[NDArray[np.intp], ...]:
    """Return the x, y and polyline index of one point per pixel of Chebyshev distance."""
    starts, deltas = vertices[:, :-1].reshape(-1, 2), np.diff(vertices, axis=1).reshape(-1, 2)
    lengths = np.abs(deltas).max(axis=1)
    lengths *= _MAX_LINE_SAMPLES / max(lengths.sum(), _MAX_LINE_SAMPLES)
    counts = lengths.astype(np.intp) + 2
    segments = np.arange(len(counts)).repeat(counts)
    fractions = concatenate_ranges(np.zeros_like(counts), counts) / (counts - 1)[segments]
    x, y = (starts.T[:, segments] + deltas.T[:, segments] * fractions).round().astype(np.intp)
    return x, y, segments // (vertices.shape[1] - 1)


def _fill_outlines(
    planes: Sequence[NDArray[np.uint8]],
    xyxy: NDArray[np.intp],
    thicknesses: NDArray[np.intp],
    values: NDArray[np.uint8],
) -> None:
    """Set the outlines to `values`, with one assignment per line for all boxes of a thickness."""
    row_stride, sizes = planes[0].shape[1], xyxy[:, 2:] - xyxy[:, :2]
    thicknesses = np.minimum(thicknesses, sizes.min(axis=1))
    for thickness in set(thicknesses[thicknesses > 0].tolist()):
        is_selected = thicknesses == thickness
        widths, heights = sizes[is_selected].T
        starts = xyxy[is_selected, 1] * row_stride + xyxy[is_selected, 0]
        horizontal_sides = widths, 1, heights, row_stride
        vertical_sides = heights, row_stride, widths, 1
        for lengths, pixel_step, spacings, line_step in horizontal_sides, vertical_sides:
            first_side = concatenate_ranges(starts, lengths, pixel_step)
            opposite_side = first_side + ((spacings - thickness) * line_step).repeat(lengths)
            pixel_values = values[:, is_selected].repeat(lengths, axis=1)
            for plane, plane_values in zip(planes, pixel_values, strict=True):
                for line_index in range(thickness):
                    shifted = plane.reshape(-1)[line_index * line_step :]
                    shifted[first_side] = shifted[opposite_side] = plane_values


@lru_cache(maxsize=1024)
def _render_label(
    text: str, size: int, color: Color, encoding: _Encoding, max_shape: tuple[int, int]
) -> list[NDArray[np.uint8]]:
    """Return a label's pixels for each plane, cropped to the height and width `max_shape`."""
    mask = render_text(text, size)[: max_shape[0], : max_shape[1]]
    chroma_mask = mask if encoding[0] == "rgb" else mask[::2, ::2]
    masks, ramps = (mask, chroma_mask, chroma_mask), _compute_color_ramps(color, encoding)
    return [ramp.take(plane_mask) for ramp, plane_mask in zip(ramps, masks, strict=True)]


@lru_cache(maxsize=1024)
def _compute_color_ramps(color: Color, encoding: _Encoding) -> tuple[NDArray[np.uint8], ...]:
    """Return for each plane 256 values, from `color` to the color of text on it."""
    matrix, full_range = encoding
    text_level = 0 if np.dot(color, (0.299, 0.587, 0.114)) > _MAX_DARK_LUMA else 255
    red, green, blue = np.linspace(color, (text_level,) * 3, 256).T
    ramps = red, green, blue
    if matrix != "rgb":
        kr, kb = LUMA_COEFFICIENTS[matrix]
        luma = kr * red + (1 - kr - kb) * green + kb * blue
        black, luma_gain, chroma_gain = (0, 1.0, 0.5) if full_range else (16, 219 / 255, 112 / 255)
        ramps = (
            black + luma_gain * luma,
            128 + chroma_gain * (blue - luma) / (1 - kb),
            128 + chroma_gain * (red - luma) / (1 - kr),
        )
    return tuple(ramp.round().clip(0, 255).astype(np.uint8) for ramp in ramps)
