from dataclasses import replace

import numpy as np
import pytest

from darkcl.vision.change_detection import compute_signature, has_changed
from darkcl.vision.image import YuvPlanes

LUMA, CHROMA = np.full((181, 321), 100, np.uint8), np.full((91, 161), 128, np.uint8)
BACKGROUND = YuvPlanes(LUMA, CHROMA, CHROMA)


def differs_from_background(pixels):
    return has_changed(compute_signature(BACKGROUND, 2), compute_signature(pixels, 2))


def test_noise_is_no_change():
    noise = np.random.default_rng(0).normal(0, 3, LUMA.shape)
    assert not differs_from_background(replace(BACKGROUND, y=(LUMA + noise).astype(np.uint8)))


@pytest.mark.parametrize("plane_name", ["y", "u", "v"])
@pytest.mark.parametrize("offset", range(4))
def test_small_faint_object_is_a_change(plane_name, offset):
    plane = getattr(BACKGROUND, plane_name).copy()
    plane[40 + offset : 48 + offset, 40 + offset : 48 + offset] -= 10
    assert differs_from_background(replace(BACKGROUND, **{plane_name: plane}))


def test_other_frame_size_is_a_change():
    assert differs_from_background(YuvPlanes(LUMA[:100], CHROMA[:50], CHROMA[:50]))
