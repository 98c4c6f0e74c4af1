import colorsys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.shapes import write_images

from darkcl.datasets.dataset import load_dataset
from darkcl.kernels.tensor import TensorView
from darkcl.runtime.program import Workspace
from darkcl.training.data.augmentation import AugmentationConfig, plan_augmentation
from darkcl.training.data.image_cache import ImageCache
from darkcl.training.data.loader import DeviceDataLoader

SIZE, IMAGE_COUNT = (96, 64), 8
NO_AUGMENTATION = AugmentationConfig("jitter", flip=False, jitter=0)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("boxes")
    write_images(directory, 24)
    return load_dataset(directory).splits["train"]


def render_images(device, samples, config, batch_count=3, slot_count=24, size=SIZE):
    """Return (pixels, targets, patches) for each image. The pixels are (height, width, 3)."""
    workspace, rng = Workspace(device), np.random.default_rng(0)
    cache = ImageCache(workspace, samples, samples.sizes, slot_count)
    loader = DeviceDataLoader(workspace, cache, config, IMAGE_COUNT, 8)
    output = TensorView.create_dense(
        IMAGE_COUNT, size[1], size[0], 3, vector_size=4, persistent=True
    )
    rendered = []
    for _ in range(batch_count):
        plan = plan_augmentation(
            samples, config, rng, input_size=size, image_count=IMAGE_COUNT, class_count=2
        )
        targets = loader.render_batch(plan, output)
        images = workspace.read_tensor(output).transpose(0, 2, 3, 1)
        rendered += zip(images, targets, plan.patches, strict=True)
    cache.close()
    return rendered


def make_box_mask(targets, margin):
    y, x = np.mgrid[: SIZE[1], : SIZE[0]] + 0.5
    mask = np.zeros(x.shape, bool)
    for cx, cy, width, height in targets[:, 1:] * np.tile(SIZE, 2):
        mask |= (abs(x - cx) < width / 2 + margin) & (abs(y - cy) < height / 2 + margin)
    return mask


@pytest.mark.parametrize(
    "config",
    [
        AugmentationConfig("jitter", jitter=0.3, resize=1.5),
        AugmentationConfig("jitter", letter_box=True, mosaic=0.7, mosaic_bound=True),
        AugmentationConfig(
            "zoom", zoom=(0.5, 1.4), aspect=1.5, right_angle_rotation=0.5, mosaic=0.7
        ),
        AugmentationConfig("zoom", zoom=(0.5, 1.0), letter_box=True),
    ],
)
def test_boxes_are_transformed_with_the_pixels(device, samples, config):
    labeled_pixel_count = unlabeled_pixel_count = 0
    for image, targets, _ in render_images(device, samples, config):
        for class_id, channel in ((0, 0), (1, 2)):
            is_colored, class_targets = (
                image[..., channel] > 0.6,
                targets[targets[:, 0] == class_id],
            )
            assert is_colored[make_box_mask(class_targets, -1.5)].all()
            labeled_pixel_count += is_colored[make_box_mask(class_targets, 1)].sum()
            unlabeled_pixel_count += is_colored[~make_box_mask(class_targets, 1)].sum()
    assert labeled_pixel_count > 5000
    assert (
        unlabeled_pixel_count < (0.08 if config.style == "zoom" else 0.002) * labeled_pixel_count
    )  # mostly cropped boxes are dropped


def test_color_change_matches_hsv(device, samples):
    config = replace(NO_AUGMENTATION, hue=0.4, saturation=2, exposure=2)
    for image, targets, [patch] in render_images(device, samples, config):
        class_id, x, y = targets[0, :3] * [1, *SIZE]
        hue, saturation, value = colorsys.rgb_to_hsv(
            *np.roll([230, 20, 20], 2 * int(class_id)) / 255
        )
        scaled = min(saturation * patch["saturation"], 1), min(value * patch["exposure"], 1)
        expected = colorsys.hsv_to_rgb((hue + patch["hue"]) % 1, *scaled)
        assert image[int(y), int(x)] == pytest.approx(expected, abs=1e-4)


def test_class_targets_are_the_area_fractions(device, tmp_path):
    for name in ("black", "white"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (90, 60), name).save(tmp_path / name / "a.png")
    samples = load_dataset(tmp_path).splits["train"]
    config = AugmentationConfig("crop", zoom=(1.0, 2.0), mosaic=0.3, cutmix=0.3, mixup=0.3)
    rendered = render_images(device, samples, config)
    assert sum(0.05 < targets[1] < 0.95 for _, targets, _ in rendered) > 5
    for image, targets, _ in rendered:
        assert targets == pytest.approx([1 - image.mean(), image.mean()], abs=0.02)


def test_blur_excludes_boxes_and_noise_has_the_requested_sigma(device, samples):
    plain = render_images(device, samples, NO_AUGMENTATION)
    changed = render_images(
        device, samples, replace(NO_AUGMENTATION, blur=1, gaussian_noise=5), batch_count=1
    )
    assert len({(bool(p["blur"]), bool(p["noise"])) for _, _, [p] in changed}) > 2
    for (before, targets, _), (after, _, [patch]) in zip(plain, changed, strict=False):
        inside, border = (
            make_box_mask(targets, -0.1),
            make_box_mask(targets, 3) & ~make_box_mask(targets, 1),
        )
        assert (after - before)[inside].std() == pytest.approx(patch["noise"], rel=0.1, abs=1e-6)
        assert ((after - before)[border].max(axis=1).mean() > 0.07) == bool(patch["blur"])


def test_cache_size_does_not_change_the_images(device, samples):
    large, small = (
        render_images(device, samples, NO_AUGMENTATION, batch_count=12, slot_count=n)
        for n in (24, IMAGE_COUNT)
    )
    assert all(np.array_equal(a[0], b[0]) for a, b in zip(large, small, strict=True))


def test_truncated_image_is_blank_and_has_no_targets(device, tmp_path, caplog):
    good, bad = write_images(tmp_path, 2)
    bad.write_bytes(bad.read_bytes()[:70])
    samples = load_dataset(tmp_path).splits["train"]
    rendered = render_images(device, samples, NO_AUGMENTATION)
    assert {(bool(image.any()), len(targets)) for image, targets, _ in rendered} == {(1, 1), (0, 0)}
    assert caplog.text.count(bad.name) == 1
    assert good.name not in caplog.text
