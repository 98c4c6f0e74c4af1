"""Detecting whether anything has moved between two frames, from a sparse sample of each."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.vision.image import Pixels, YuvPlanes

Signature: TypeAlias = list[NDArray[np.int16]]

# Of the mean of a cell's four samples, in gray levels. It exceeds the noise of a compressed video.
_MIN_CHANGE = 8
_SAMPLES_PER_CELL = 4


def compute_signature(pixels: Pixels, step: int) -> Signature:
    """Return each plane's sums over cells of 2x2 samples, which are `step` pixels apart."""
    planes = [pixels.y, pixels.u, pixels.v] if isinstance(pixels, YuvPlanes) else [pixels]
    signature = []
    for plane in planes:
        samples = plane[::step, ::step]
        height, width = (side // 2 * 2 for side in samples.shape[:2])
        rows = np.add(samples[:height:2], samples[1:height:2], dtype=np.int16)
        signature.append(rows[:, :width:2] + rows[:, 1:width:2])
    return signature


def has_changed(first: Signature, second: Signature) -> bool:
    """Return whether any cell differs by more than noise."""
    return first[0].shape != second[0].shape or any(
        np.abs(first_plane - second_plane).max(initial=0) > _MIN_CHANGE * _SAMPLES_PER_CELL
        for first_plane, second_plane in zip(first, second, strict=True)
    )
