"""The image input stage, observed through an identity network."""

from functools import partial

import numpy as np
import pytest
from PIL import Image
from support.networks import build_test_graph, simulate_gpu

from darkcl.inference.session import InferenceSession
from darkcl.vision.image import YuvPlanes

WIDTH, HEIGHT = 32, 12  # a multiple of 16, so that the CPU kernel is vectorized


@pytest.fixture(scope="module", params=["cpu kernels", "gpu kernels"])
def target(request, device):
    return simulate_gpu(device) if request.param == "gpu kernels" else device


def preprocess_images(target, images, resize_mode, channels=3, batch_size=2):
    session = InferenceSession(
        build_test_graph("[empty]", WIDTH, HEIGHT, channels), {}, target, "fp32"
    )
    inputs = session.compute_scores(images, resize_mode, batch_size)
    return [flat.reshape(channels, HEIGHT, WIDTH).transpose(1, 2, 0) for flat in inputs]


def make_random_image(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def resize_bilinear(pixels, width, height):
    """Resize as Darknet does: bilinear, with aligned corners."""
    values = np.atleast_3d(pixels) / 255
    for axis, size in enumerate((height, width)):
        source_positions = np.arange(values.shape[axis])
        target_positions = np.linspace(0, source_positions[-1], size)
        interpolate = partial(np.interp, target_positions, source_positions)
        values = np.apply_along_axis(interpolate, axis, values)
    return values


def test_stretch_accepts_any_size_and_memory_layout(target):
    images = [
        make_random_image(1, 1, 3),
        make_random_image(31, 7),
        make_random_image(HEIGHT, WIDTH, 3),
        make_random_image(90, 140, 3)[::-2, 3:],
    ]
    images.append(make_random_image(5, 200, 3))
    for image, result in zip(images, preprocess_images(target, images, "stretch"), strict=True):
        expected = np.broadcast_to(resize_bilinear(image, WIDTH, HEIGHT), result.shape)
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_letterbox_pads_with_gray(target):
    image, expected = make_random_image(20, 80, 3), np.full((HEIGHT, WIDTH, 3), 0.5)
    expected[2:10] = resize_bilinear(image, 32, 8)
    np.testing.assert_allclose(
        preprocess_images(target, [image], "letterbox")[0], expected, atol=1e-4
    )


def test_crop_keeps_center(target):
    image = make_random_image(30, 45, 3)
    expected = resize_bilinear(image, 48, 32)[10:22, 8:40]
    np.testing.assert_allclose(preprocess_images(target, [image], "crop")[0], expected, atol=1e-4)


def test_grayscale_conversion_matches_pillow(target):
    image = make_random_image(HEIGHT, WIDTH, 3)
    expected = np.atleast_3d(Image.fromarray(image).convert("L")) / 255
    np.testing.assert_allclose(
        preprocess_images(target, [image], "stretch", 1)[0], expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("yuv", "matrix", "full_range", "rgb"),
    [
        ((81, 90, 240), "bt601", False, (1, 0, 0)),
        ((173, 42, 26), "bt709", False, (0, 1, 0)),
        ((29, 255, 107), "bt601", True, (0, 0, 1)),
    ],
)
def test_yuv_converts_to_rgb(target, yuv, matrix, full_range, rgb):
    shapes = (9, 15), (5, 8), (5, 8)
    planes = [np.full(shape, value, np.uint8) for shape, value in zip(shapes, yuv, strict=True)]
    [result] = preprocess_images(target, [YuvPlanes(*planes, matrix, full_range)], "stretch")
    np.testing.assert_allclose(result, np.broadcast_to(rgb, result.shape), atol=0.01)


def test_result_is_independent_of_memory_layout_and_batch(target):
    height, width = 721, 961  # so large that a CPU reads it in place, and threads copy a batch
    chroma = make_random_image(height // 2 + 1, width // 2 + 9, 2)[:, : width // 2 + 1]
    nv12 = YuvPlanes(make_random_image(height, width + 7)[:, :width], *chroma.transpose(2, 0, 1))
    planar = YuvPlanes(nv12.y.copy(), nv12.u.copy(), nv12.v.copy())
    rgb = make_random_image(height, width + 3, 3)[:, 3:]
    images = [nv12, planar, rgb, rgb[:, :, 1], rgb[::-1], rgb[:, :, ::-1], rgb[:, ::2]]
    batched = preprocess_images(target, [planar, *images, planar] * 3, "letterbox", batch_size=27)
    singles = preprocess_images(target, images, "letterbox", batch_size=1)
    np.testing.assert_array_equal(singles, batched[-8:-1])
    np.testing.assert_array_equal(singles[0], singles[1])
    np.testing.assert_array_equal(batched[1], batched[2])
