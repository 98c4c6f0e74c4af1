"""Render a grid of augmented training images with their labels."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from darkcl.device.context import Device
from darkcl.kernels.tensor import TensorView
from darkcl.media.canvas import Canvas, get_class_color
from darkcl.runtime.program import Workspace
from darkcl.training.data.augmentation import plan_augmentation
from darkcl.training.data.image_cache import ImageCache, compute_cached_sizes
from darkcl.training.data.loader import DeviceDataLoader
from darkcl.training.setup import TrainingSetup
from darkcl.vision.boxes import convert_cxcywh_to_xyxy

_COLUMN_COUNT, _ROW_COUNT = 4, 3
_MARGIN_PIXELS = 4
_MIN_SIDE_PIXELS = 200  # smaller images are enlarged, so that their labels fit


def render_preview_grid(setup: TrainingSetup, device: Device) -> NDArray[np.uint8]:
    """Return one RGB image of the grid. It is rendered by the kernel that training uses."""
    channels, height, width = setup.graph.input_shape
    samples, config = setup.train_samples, setup.recipe.augmentation
    image_count = _COLUMN_COUNT * _ROW_COUNT
    plan = plan_augmentation(
        samples,
        config,
        np.random.default_rng(setup.seed),
        input_size=(width, height),
        image_count=image_count,
        class_count=setup.graph.class_count,
    )
    workspace = Workspace(device)
    sizes = compute_cached_sizes(samples, (width, height))
    output = TensorView.create_dense(
        image_count, height, width, channels, vector_size=4, persistent=True
    )
    with closing(
        ImageCache(workspace, samples, sizes, image_count * config.patches_per_image)
    ) as cache:
        loader = DeviceDataLoader(
            workspace, cache, config, image_count, max(map(len, plan.targets)) + 1
        )
        targets = loader.render_batch(plan, output)
        images = np.rint(255 * workspace.read_tensor(output)).astype(np.uint8)

    zoom = math.ceil(_MIN_SIDE_PIXELS / max(width, height))
    images = images.transpose(0, 2, 3, 1).repeat(zoom, 1).repeat(zoom, 2).repeat(3 // channels, 3)
    draw_targets = _draw_boxes if setup.graph.is_detector else _draw_class
    cells = []
    for image, image_targets in zip(images, targets, strict=True):
        canvas = Canvas(image)
        draw_targets(canvas, image_targets, setup.dataset.names)
        cells.append(np.asarray(canvas.pixels))
    margins = _MARGIN_PIXELS, _MARGIN_PIXELS
    padded_cells = np.pad(np.array(cells), [(0, 0), margins, margins, (0, 0)], constant_values=255)
    return np.vstack([np.hstack(list(row)) for row in np.split(padded_cells, _ROW_COUNT)])


def _draw_class(canvas: Canvas, probabilities: NDArray[np.float32], names: Sequence[str]) -> None:
    class_id = int(probabilities.argmax())
    canvas.draw_label(names[class_id], 0, 0, get_class_color(class_id))


def _draw_boxes(canvas: Canvas, rows: NDArray[np.float32], names: Sequence[str]) -> None:
    class_ids = rows[:, 0].astype(int).tolist()
    boxes = convert_cxcywh_to_xyxy(rows[:, 1:] * np.tile([canvas.width, canvas.height], 2))
    labeled_class_ids = set()
    for class_id, (left, top, right, bottom) in zip(class_ids, boxes.tolist(), strict=True):
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        canvas.draw_polyline(corners, get_class_color(class_id), closed=True)
        if class_id not in labeled_class_ids:  # more labels would hide the objects of a dense image
            canvas.draw_label(names[class_id], left, top, get_class_color(class_id))
            labeled_class_ids.add(class_id)
