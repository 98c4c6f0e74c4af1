"""The kernel that renders a mini-batch of augmented images from a cache on the device."""

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.tensor import FLOAT_BYTES, Storage, TensorView
from darkcl.utils.integers import ceil_div

SOURCE_PATCH_DTYPE = np.dtype(
    [
        # The affine map from an output pixel to the source image, as fractions of its sides.
        ("to_source", np.float32, (2, 3)),
        ("rectangle", np.float32, 4),  # left, top, right, bottom in output pixels
        ("opacity", np.float32),
        ("hue", np.float32),  # a shift, as a fraction of the hue circle
        ("saturation", np.float32),
        ("exposure", np.float32),
        ("contrast", np.float32),
        ("blur", np.float32),  # a standard deviation in output pixels
        ("noise", np.float32),  # a standard deviation, for values in [0, 1]
        ("sharp_boxes", np.uint32),  # how many of the image's boxes are not blurred
        ("seed", np.uint32),
        ("slot", np.uint32),  # the source image's index in the cache
        ("size", np.uint32, 2),  # the source image's width and height
    ]
)

_BOX_BYTES = 4 * FLOAT_BYTES


def build_augment(
    cache: Storage,
    patches: Storage,
    boxes: Storage,
    target: TensorView,
    capabilities: Capabilities,
    *,
    slot_words: int,
    mean_border: bool,
    blur: bool,
    noise: bool,
) -> Launch:
    """Build the launch. `patches` and `boxes` have the same number of entries for each image."""
    item_pixels = 1 if capabilities.is_gpu else capabilities.vector_size
    item_count = target.batch * target.height * ceil_div(target.width, item_pixels)
    return build_launch(
        "preprocess/augment.cl",
        "augment",
        capabilities,
        Grid.for_items(capabilities, item_count),
        defines={
            "SourcePatch": SOURCE_PATCH_DTYPE,
            "target": target,
            "ITEM_PIXELS": item_pixels,
            "PATCH_COUNT": patches.size // (SOURCE_PATCH_DTYPE.itemsize * target.batch),
            "BOX_COUNT": boxes.size // (_BOX_BYTES * target.batch),
            "SLOT_WORDS": slot_words,
            "MEAN_BORDER": mean_border,
            "BLUR": blur,
            "NOISE": noise,
        },
        arguments=[cache, patches, boxes, target],
    )
