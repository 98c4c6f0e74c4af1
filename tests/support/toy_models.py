"""Tiny models that compile quickly, and whose results can be computed by hand."""

import numpy as np
from support.networks import format_cfg

from darkcl.frontends.darknet.weights_file import write_weights

GRID_SIZE = 4
RED, GREEN, WHITE = (255, 0, 0), (0, 255, 0), (255, 255, 255)


def save_patch_detector(directory, names=("red", "green")):
    """Save a detector of the red, green or white (both classes) cells of a 4x4 grid.

    Return the cfg's path.
    """
    layers = (
        "[convolutional] filters=7 size=8 stride=8 activation=linear "
        "[yolo] classes=2 num=1 mask=0 anchors=8,8"
    )
    weights = np.zeros((7, 3, 8, 8), np.float32)
    weights[4, :2] = weights[5, 0] = weights[6, 1] = 16 / 64
    bias = np.array([0, 0, 0, 0, -10, -10, -10], np.float32)
    return save_model(directory / "patches", format_cfg(layers, 32, 32), [bias, weights], names)


def save_color_classifier(directory):
    layers = "[avgpool] [softmax]"
    return save_model(directory / "colours", format_cfg(layers, 8, 8), [], ("red", "green", "blue"))


def save_model(stem, cfg, tensors, names):
    write_weights(stem.with_suffix(".weights"), tensors)
    stem.with_suffix(".names").write_text("\n".join(names) + "\n", encoding="utf-8")
    stem.with_suffix(".cfg").write_text(cfg)
    return stem.with_suffix(".cfg")


def render_patches(cells, width=160, height=96):
    """Render a black image with the grid cells in `cells`, {(column, row): color}, filled."""
    pixels = np.zeros((height, width, 3), np.uint8)
    for (column, row), color in cells.items():
        rows = slice(row * height // GRID_SIZE, (row + 1) * height // GRID_SIZE)
        pixels[rows, column * width // GRID_SIZE : (column + 1) * width // GRID_SIZE] = color
    return pixels


def list_detected_cells(objects):
    """List the (column, row, name) of each object in one frame of a JSON result."""
    boxes = [(item["relative_coordinates"], item["name"]) for item in objects]
    return sorted(
        (int(b["center_x"] * GRID_SIZE), int(b["center_y"] * GRID_SIZE), n) for b, n in boxes
    )
