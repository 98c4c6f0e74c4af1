"""Sample the augmentation of many training images at once, and transform their labels.

The host only draws random numbers; `loader` renders the pixels on the device. An output image is
one or two layers (mixup, cutmix) of one or four tiles (mosaic). Each tile of each layer is a patch:
an affine transform of one source image, with a color change. Arrays have the shape
(image_count, patches_per_image, ...), and coordinates are fractions of a side.

The order of the calls to `rng` is fixed, because a seed must reproduce a run.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from darkcl.datasets.samples import Samples
from darkcl.kernels.preprocess.augment import SOURCE_PATCH_DTYPE
from darkcl.vision.boxes import compute_areas

Array: TypeAlias = NDArray[Any]

_BACKGROUND_BLUR_KERNEL_SIZE = 17  # Darknet's
_MIN_VISIBLE_AREA_FRACTION = 0.2  # the modern recipe drops a box that is cropped further
_MIN_WINDOW_SIDE = 0.05
_MOSAIC_CUT_RANGE = (0.2, 0.8)
_CUTMIX_SIDE_RANGE = (0.3, 0.8)
_BLUR_MODE_COUNT, _BLUR_BACKGROUND, _BLUR_IMAGE = 3, 1, 2  # mode 0 is no blur


@dataclass(frozen=True)
class AugmentationConfig:
    """The fields are the cfg keys of the same name, except for these.

    Attributes:
        style: How a source image is positioned: by Darknet's jittered window, by the modern
            recipe's zoom, or by a classifier's random crop.
        zoom: The range of the scale. For `crop`, that is the shorter side over the input's width.
        grayscale, right_angle_rotation, mosaic, mixup, cutmix: Probabilities.
    """

    style: Literal["jitter", "zoom", "crop"]
    _: KW_ONLY
    flip: bool = True
    hue: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    contrast: float = 1.0
    grayscale: float = 0.0
    blur: int = 0
    gaussian_noise: float = 0.0
    jitter: float = 0.2
    resize: float = 1.0
    letter_box: bool = False
    zoom: tuple[float, float] = (1.0, 1.0)
    aspect: float = 1.0
    angle: float = 0.0
    right_angle_rotation: float = 0.0
    mosaic: float = 0.0
    mosaic_bound: bool = False
    mixup: float = 0.0
    cutmix: float = 0.0
    label_smooth_eps: float = 0.0

    @property
    def tile_count(self) -> int:
        return 4 if self.mosaic else 1

    @property
    def layer_count(self) -> int:
        return 2 if self.mixup or self.cutmix else 1

    @property
    def patches_per_image(self) -> int:
        """The number of patches in one image."""
        return self.tile_count * self.layer_count

    @property
    def max_zoom(self) -> float:
        """How much larger than the network's input a source image is drawn, at most."""
        return 1 + 2 * self.jitter if self.style == "jitter" else self.zoom[1]


@dataclass(frozen=True)
class AugmentationPlan:
    """The sampled augmentation of a sequence of images.

    Attributes:
        sample_indices: Each patch's index into the samples, or -1 if the patch is unused.
        patches: Each patch's parameters for the augmentation kernel.
        targets: For each image, a detector's rows of class id, cx, cy, w, h, or a classifier's
            class probabilities.
    """

    sample_indices: NDArray[np.int64]
    patches: Array
    targets: list[NDArray[np.float32]]

    def __getitem__(self, images: slice) -> "AugmentationPlan":
        return AugmentationPlan(
            self.sample_indices[images], self.patches[images], self.targets[images]
        )


class _PatchLayout(NamedTuple):
    rectangles: Array  # xyxy in the output image
    opacity: Array
    is_mosaic: Array


class _PatchTransform(NamedTuple):
    """Maps a source image's point p to `matrix @ (p - 0.5) + center`."""

    matrix: Array
    center: Array
    box_bounds: Array  # the xyxy rectangle that boxes are clipped to


def plan_augmentation(
    samples: Samples,
    config: AugmentationConfig,
    rng: Generator,
    *,
    input_size: tuple[int, int],
    image_count: int,
    class_count: int,
    allow_mixing: bool = True,
) -> AugmentationPlan:
    """Plan `image_count` images of `input_size`, drawing from `samples` with replacement.

    Without `allow_mixing`, each image has a single source image.
    """
    layout = _sample_layout(config, image_count, rng, allow_mixing)
    sample_indices = rng.integers(len(samples), size=layout.opacity.shape)
    output_size = np.array(input_size, np.float64)
    sample_transform = _sample_jitter if config.style == "jitter" else _sample_zoom
    transform = sample_transform(config, samples.sizes[sample_indices], output_size, layout, rng)
    is_visible = layout.opacity > 0

    patches = _sample_colors(config, layout.opacity.shape, rng)
    inverse = _invert_matrices(transform.matrix)
    patches["to_source"][..., :2] = inverse / output_size
    patches["to_source"][..., 2] = 0.5 - (inverse * transform.center[..., None, :]).sum(axis=-1)
    patches["rectangle"] = layout.rectangles * np.tile(output_size, 2) * is_visible[..., None]
    patches["opacity"] = layout.opacity

    if config.style == "crop":
        class_ids = samples.ground_truth[sample_indices, 0].astype(np.int64)
        targets = _compute_class_targets(config, class_ids, layout, class_count)
    else:
        boxes, patch_indices = samples.gather_ground_truth(sample_indices[is_visible])
        box_transform = _PatchTransform(*(array[is_visible][patch_indices] for array in transform))
        boxes, keep_mask = _transform_boxes(config, boxes, box_transform, output_size)
        image_indices = np.nonzero(is_visible)[0][patch_indices][keep_mask]
        # The random fraction shuffles the boxes of each image.
        boxes = boxes[keep_mask][np.argsort(image_indices + rng.random(len(image_indices)))]
        box_counts = np.bincount(image_indices, minlength=image_count)
        targets = np.split(boxes, np.cumsum(box_counts)[:-1])
    if config.blur:
        _sample_blur(config, patches, targets, output_size, rng)
    return AugmentationPlan(np.where(is_visible, sample_indices, -1), patches, targets)


def _sample_layout(
    config: AugmentationConfig, image_count: int, rng: Generator, allow_mixing: bool
) -> _PatchLayout:
    mosaic, mixup, cutmix = config.mosaic, config.mixup, config.cutmix
    if not allow_mixing:
        mosaic = mixup = cutmix = 0.0
    is_mosaic = rng.random((image_count, config.layer_count)) < mosaic
    # Without a mosaic the cut is at (1, 1), so the first tile covers the image.
    x, y = np.where(is_mosaic, rng.uniform(*_MOSAIC_CUT_RANGE, (2, *is_mosaic.shape)), 1.0)
    zero, one = np.zeros_like(x), np.ones_like(x)
    quadrants = [[zero, zero, x, y], [x, zero, one, y], [zero, y, x, one], [x, y, one, one]]
    rectangles = np.array(quadrants[: config.tile_count]).transpose(2, 3, 0, 1).copy()
    opacity = (compute_areas(rectangles) > 0).astype(np.float64)
    if config.layer_count == 2:
        is_cutmix = (rng.random(image_count) * (1 - config.mosaic) < cutmix) & ~is_mosaic[:, 0]
        opacity[:, 1] *= np.where(rng.random((image_count, 1)) < mixup, 0.5, 0.0)
        extent = rng.uniform(*_CUTMIX_SIDE_RANGE, (image_count, 2))
        top_left = rng.random((image_count, 2)) * (1 - extent)
        rectangles[is_cutmix, 1] = np.hstack([top_left, top_left + extent])[is_cutmix, None]
        opacity[is_cutmix, 1] = np.eye(1, config.tile_count)
    return _PatchLayout(
        rectangles.reshape(image_count, -1, 4),
        opacity.reshape(image_count, -1),
        is_mosaic.repeat(config.tile_count, 1),
    )


def _sample_jitter(
    config: AugmentationConfig,
    source_sizes: Array,
    output_size: Array,
    layout: _PatchLayout,
    rng: Generator,
) -> _PatchTransform:
    """Sample Darknet's transform: a window with randomly moved edges fills the output image."""
    shape, rectangles = source_sizes.shape[:2], layout.rectangles
    start_inset, end_inset = rng.uniform(-config.jitter, config.jitter, (2, *source_sizes.shape))
    if config.resize != 1:
        max_factor = max(config.resize, 1 / config.resize)
        max_inset = (1 - 1 / max_factor) / 2 if config.resize > 1 else 0.0
        resize_insets = rng.uniform((1 - max_factor) / 2, max_inset, (2, *shape, 1))
        start_inset, end_inset = start_inset + resize_insets[0], end_inset + resize_insets[1]
    if config.letter_box:
        ratio = source_sizes / output_size
        margin = (ratio.max(axis=-1, keepdims=True) / ratio - 1) / 2
        start_inset, end_inset = start_inset - margin, end_inset - margin
    # These two are the source image's size and position in the output image.
    extent = 1 / np.maximum(1 - start_inset - end_inset, _MIN_WINDOW_SIDE)
    origin = -start_inset * extent
    is_flipped = config.flip & (rng.random(shape) < 0.5)
    origin[..., 0] = np.where(is_flipped, 1 - origin[..., 0] - extent[..., 0], origin[..., 0])

    # A mosaic tile shows the corner of its window that faces the cut, without the padding there.
    is_before_cut, is_mosaic = rectangles[..., :2] == 0, layout.is_mosaic[..., None]
    is_corner_aligned = is_mosaic & (rng.random((*shape, 1)) < 0.5)
    origin = np.where(is_corner_aligned, np.where(is_before_cut, 1 - extent, 0), origin)
    shift = is_mosaic * np.where(
        is_before_cut,
        np.minimum(rectangles[..., 2:] - np.minimum(origin + extent, 1), 0),
        np.maximum(rectangles[..., :2] - np.maximum(origin, 0), 0),
    )
    if config.mosaic_bound:
        box_bounds = rectangles
    else:
        box_bounds = np.concatenate([shift, shift + 1], -1).clip(0, 1)
    matrix = extent[..., None] * np.eye(2)
    matrix[..., 0, 0] *= np.where(is_flipped, -1, 1)
    return _PatchTransform(matrix, origin + shift + extent / 2, box_bounds)


def _sample_zoom(
    config: AugmentationConfig,
    source_sizes: Array,
    output_size: Array,
    layout: _PatchLayout,
    rng: Generator,
) -> _PatchTransform:
    """Sample a scale, a rotation, and a position that covers the tile or else is inside it."""
    shape = source_sizes.shape[:2]
    if config.style == "crop":
        zoom = rng.uniform(*config.zoom, (*shape, 1))
        shorter_sides = source_sizes.min(axis=-1, keepdims=True)
        scaled_sizes = source_sizes * output_size[0] / shorter_sides * zoom
        rectangles = np.array([0.0, 0.0, 1.0, 1.0])
    else:
        zoom = np.exp(rng.uniform(np.log(config.zoom[0]), np.log(config.zoom[1]), (*shape, 1)))
        letterbox_sizes = source_sizes * (output_size / source_sizes).min(axis=-1, keepdims=True)
        scaled_sizes = (letterbox_sizes if config.letter_box else output_size) * zoom
        rectangles = layout.rectangles
    aspect = _sample_factors(config.aspect, (*shape, 1), rng)
    scaled_sizes = scaled_sizes * aspect ** np.array([0.5, -0.5])

    angle = np.radians(rng.uniform(-config.angle, config.angle, shape))
    right_angles = np.pi / 2 * rng.integers(1, 4, shape)
    angle += right_angles * (rng.random(shape) < config.right_angle_rotation)
    cos, sin = np.cos(angle), np.sin(angle)
    rotation = np.stack([cos, -sin, sin, cos], -1).reshape(*shape, 2, 2)
    matrix = rotation * scaled_sizes[..., None, :] / output_size[:, None]
    matrix[..., 0] *= np.where(config.flip & (rng.random((*shape, 1)) < 0.5), -1, 1)

    extent = scaled_sizes / output_size if config.style == "crop" else np.abs(matrix).max(axis=-1)
    max_offset = rectangles[..., 2:] - rectangles[..., :2] - extent
    center = rectangles[..., :2] + max_offset * rng.random(extent.shape) + extent / 2
    return _PatchTransform(matrix, center, layout.rectangles)


def _sample_colors(config: AugmentationConfig, shape: tuple[int, ...], rng: Generator) -> Array:
    """Create the patches, with their color and noise fields set."""
    patches = np.zeros(shape, SOURCE_PATCH_DTYPE)
    patches["hue"] = rng.uniform(-config.hue, config.hue, shape)
    has_color = rng.random(shape) >= config.grayscale
    patches["saturation"] = _sample_factors(config.saturation, shape, rng) * has_color
    patches["exposure"] = _sample_factors(config.exposure, shape, rng)
    patches["contrast"] = _sample_factors(config.contrast, shape, rng)
    noise_strength = rng.random(shape) if config.style == "zoom" else 1.0
    patches["noise"] = config.gaussian_noise / 255 * noise_strength * (rng.random(shape) < 0.5)
    patches["seed"] = rng.integers(2**32, size=shape)
    return patches


def _sample_blur(
    config: AugmentationConfig,
    patches: Array,
    targets: list[Array],
    output_size: Array,
    rng: Generator,
) -> None:
    """Set the blur fields of `patches`."""
    mode = rng.integers(_BLUR_MODE_COUNT, size=patches.shape)
    blurs_image = mode == _BLUR_IMAGE
    if config.style != "jitter":
        patches["blur"] = _compute_blur_sigma(config.blur) * rng.random(patches.shape) * blurs_image
        return
    min_box_sides = np.array([(rows[:, 3:] * output_size).min(initial=np.inf) for rows in targets])
    image_sigma = _compute_blur_sigma(np.minimum(config.blur, min_box_sides / 8))[:, None]
    background_sigma = _compute_blur_sigma(_BACKGROUND_BLUR_KERNEL_SIZE)
    blurs_background = (mode == _BLUR_BACKGROUND) | (blurs_image & (config.blur == 1))
    patches["blur"] = np.where(blurs_background, background_sigma, image_sigma * blurs_image)
    patches["sharp_boxes"] = blurs_background * np.array([len(rows) for rows in targets])[:, None]


def _transform_boxes(
    config: AugmentationConfig, rows: Array, transform: _PatchTransform, output_size: Array
) -> tuple[Array, Array]:
    """Return the label `rows` in the output image, and a mask of those that remain visible."""
    matrix, bounds = transform.matrix, transform.box_bounds
    x, y, width, height = rows[:, 1:].T[..., None]
    center = matrix[..., 0] * (x - 0.5) + matrix[..., 1] * (y - 0.5) + transform.center
    # Objects do not fill their boxes' corners, so average the rotated box and its inner ellipse.
    width_vector, height_vector = np.abs(matrix[..., 0]) * width, np.abs(matrix[..., 1]) * height
    size = (width_vector + height_vector + np.hypot(width_vector, height_vector)) / 2
    top_left = np.maximum(center - size / 2, bounds[:, :2])
    visible_size = np.minimum(center + size / 2, bounds[:, 2:]) - top_left

    (visible_width, visible_height), (full_width, full_height) = visible_size.T, size.T
    shorter_side = np.minimum(visible_width * output_size[0], visible_height * output_size[1])
    keep_mask = shorter_side >= (2 if config.style == "zoom" else 1)  # pixels
    if config.style == "zoom":
        min_area = _MIN_VISIBLE_AREA_FRACTION * full_width * full_height
        keep_mask &= visible_width * visible_height >= min_area
    visible_rows = np.hstack([rows[:, :1], top_left + visible_size / 2, visible_size])
    return visible_rows.astype(np.float32), keep_mask


def _compute_class_targets(
    config: AugmentationConfig, class_ids: Array, layout: _PatchLayout, class_count: int
) -> list[Array]:
    """Return the fraction of each image that each class covers, with label smoothing."""
    fractions = compute_areas(layout.rectangles) * layout.opacity
    top_layer_fraction = fractions[:, config.tile_count :].sum(axis=1, keepdims=True)
    fractions[:, : config.tile_count] *= 1 - top_layer_fraction
    targets = np.zeros((len(class_ids), class_count), np.float32)
    np.add.at(targets, (np.arange(len(class_ids))[:, None], class_ids), fractions)
    off_value = config.label_smooth_eps / max(class_count - 1, 1)
    return list(targets * (1 - config.label_smooth_eps - off_value) + off_value)


def _sample_factors(limit: float, shape: tuple[int, ...], rng: Generator) -> Array:
    """Sample factors between 1 and `limit`, and invert half of them."""
    factors = 1 + (limit - 1) * rng.random(shape)
    return np.where(rng.random(shape) < 0.5, factors, 1 / factors)


def _compute_blur_sigma(kernel_size: Array | int) -> Array:
    """Return the standard deviation that OpenCV uses for a Gaussian kernel of this size."""
    radius = np.asarray(kernel_size) // 2
    return np.where(radius > 0, 0.3 * radius + 0.5, 0.0)


def _invert_matrices(matrices: Array) -> Array:
    """Invert 2x2 matrices."""
    a, b, c, d = np.moveaxis(matrices.reshape(*matrices.shape[:-2], 4), -1, 0)
    return np.stack([d, -b, -c, a] / (a * d - b * c), -1).reshape(matrices.shape)
