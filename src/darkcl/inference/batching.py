"""Choose batch sizes, and split a stream of images into batches."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from darkcl.device.capabilities import Capabilities
from darkcl.inference.executable import ExecutableCache
from darkcl.ir.shape import Shape
from darkcl.vision.image import Pixels

# The inputs (a list of images or an NCHW array), and the batch size of the executable to run.
Batch: TypeAlias = tuple[Any, int]

_INPUT_PIXELS_PER_COMPUTE_UNIT = 2**15
_MAX_DEFAULT_BATCH_SIZE = 32
_MAX_SOURCE_PIXELS_PER_BATCH = 2**26  # limits the upload, unless the caller sets the batch size


def compute_default_batch_size(capabilities: Capabilities, input_shape: Shape) -> int:
    """Return a batch size that saturates a GPU without triggering its watchdog.

    One image saturates a CPU, and its tensors then stay in cache.
    """
    if not capabilities.is_gpu:
        return 1
    pixel_count = capabilities.compute_units * _INPUT_PIXELS_PER_COMPUTE_UNIT
    image_count = pixel_count // (input_shape.height * input_shape.width)
    return min(_round_down_to_power_of_two(image_count), _MAX_DEFAULT_BATCH_SIZE)


def split_into_batches(
    images: Iterator[Pixels], executables: ExecutableCache, max_size: int, *, is_size_fixed: bool
) -> Iterator[Batch]:
    """Group images into batches of up to `max_size`.

    Unless `is_size_fixed`, a batch of large images has fewer of them, and too few images to fill a
    batch run one at a time. Once the executable for `max_size` exists, partial batches are padded:
    another one would round differently, and a result would depend on its neighbors.

    If `images` raises, the images before the error are yielded first.
    """
    max_pixel_count = math.inf if is_size_fixed else _MAX_SOURCE_PIXELS_PER_BATCH
    while True:
        group, pixel_count, is_full, source_error = [], 0, False, None
        try:
            for image in images:
                group.append(image)
                pixel_count += image.shape[0] * image.shape[1]
                if is_full := len(group) == max_size or pixel_count >= max_pixel_count:
                    break
        except Exception as error:
            source_error = error

        # A partial batch does not justify compiling another executable.
        is_padded = is_size_fixed or is_full or executables.is_compiled(max_size)
        batch_size = max_size if is_padded else 1
        while group:
            # A switch to fp32 can lower the batch size between two batches.
            batch_size = executables.get_executable(batch_size).batch_size
            yield group[:batch_size], batch_size
            group = group[batch_size:]
        if source_error:
            raise source_error
        if not is_full:
            return


def _round_down_to_power_of_two(value: int) -> int:
    """Return at least 1."""
    return 1 << (max(value, 1).bit_length() - 1)
