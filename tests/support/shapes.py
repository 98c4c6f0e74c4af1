"""A tiny generated data set, and a tiny detector that can learn it in seconds."""

import numpy as np
from PIL import Image

NAMES = ("red", "blue")
COLORS = ((230, 20, 20), (20, 20, 230))

DETECTOR = """\
[net]
width=32
height=32
channels=3
batch=8
subdivisions=2
max_batches=150
learning_rate=0.02
policy=sgdr
burn_in=10
power=1
ema_alpha=0.99
mosaic=1
#darkcl recipe=modern
#darkcl zoom=0.8,1.2
#darkcl mosaic_share=0.3

[convolutional]
batch_normalize=1
filters=16
size=5
stride=4
pad=1
activation=leaky

[convolutional]
batch_normalize=1
filters=16
size=3
pad=1
activation=leaky

[convolutional]
filters=7
size=1
activation=logistic

[yolo]
anchors=11,11
classes=2
num=1
new_coords=1
scale_x_y=2
iou_normalizer=0.05
"""


def draw_box(rng, size=(48, 40)):
    """Return a dark image with one colored box, and its label line."""
    width, height = size
    class_id = int(rng.integers(2))
    w, h = (rng.uniform(0.25, 0.45, 2) * size).astype(int)
    left, top = rng.integers(width - w), rng.integers(height - h)
    pixels = np.full((height, width, 3), 40, np.uint8)
    pixels[top : top + h, left : left + w] = COLORS[class_id]
    box = (left + w / 2) / width, (top + h / 2) / height, w / width, h / height
    return Image.fromarray(pixels), f"{class_id} {' '.join(f'{v:.6f}' for v in box)}\n"


def write_images(directory, image_count, seed=0, label_directory=None):
    """Write labeled images, and return their paths. By default the labels are beside them."""
    rng, label_directory = np.random.default_rng(seed), label_directory or directory
    directory.mkdir(parents=True, exist_ok=True)
    label_directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{seed}-{index}.png" for index in range(image_count)]
    for path in paths:
        image, label = draw_box(rng)
        image.save(path)
        (label_directory / f"{path.stem}.txt").write_text(label)
    return paths


def write_dataset(directory, train_count=40, valid_count=12):
    """Write a Darknet data set, and return its .data file."""
    for seed, (split, image_count) in enumerate(
        {"train": train_count, "valid": valid_count}.items()
    ):
        paths = write_images(directory / "obj", image_count, seed)
        (directory / f"{split}.txt").write_text("".join(f"obj/{path.name}\n" for path in paths))
    (directory / "obj.names").write_text("\n".join(NAMES))
    (directory / "obj.data").write_text(
        "classes=2\ntrain=train.txt\nvalid=valid.txt\nnames=obj.names"
    )
    return directory / "obj.data"
