import numpy as np
import pytest
from support.media import write_video
from support.toy_models import GREEN, RED, render_patches

from darkcl.model import detector
from darkcl.vision.detections import Detections
from darkcl.vision.tiling import compute_tiles, merge_tile_detections


def detect_in_tile(tile, objects):
    """Return the clipped box of every object that has a few pixels in `tile`."""
    corner = np.array([tile.left, tile.top] * 2)
    boxes = objects.clip(corner, [tile.right, tile.bottom] * 2) - corner
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) > 3 << tile.level].astype(np.float32)
    return Detections(boxes, np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), np.intp))


@pytest.mark.parametrize("size", [(100, 80), (417, 470), (1921, 1081), (5000, 300)])
def test_finest_tiles_cover_the_image_and_the_last_tile_equals_it(size):
    tiles, covered = compute_tiles(*size, (416, 416)), np.zeros(size[::-1], bool)
    for tile in tiles:
        covered[tile.top : tile.bottom, tile.left : tile.right] |= tile.level == 0
        assert tile.left % 2 == tile.top % 2 == 0
    assert covered.all()
    assert tiles[-1][:4] == (0, 0, *size)


@pytest.mark.parametrize("cell", [45, 130, 700])
def test_merge_gives_one_complete_box_per_object(cell):
    rng = np.random.default_rng(cell)
    corners = np.mgrid[0 : 1500 - cell : cell, 0 : 900 - cell : cell].reshape(2, -1).T
    objects = np.c_[corners, corners + rng.uniform(0.5, 0.98, corners.shape) * cell]
    tiles = compute_tiles(1500, 900, (200, 200))
    merged = merge_tile_detections(
        tiles, [detect_in_tile(tile, objects) for tile in tiles], 0.45, False
    )
    assert len(merged) == len(objects)
    assert np.abs(objects[:, None] - merged.xyxy).max(axis=2).min(axis=1).max() < 1


def test_merge_joins_truncated_boxes():
    truck, tiles = np.array([[60, 40, 260, 70]]), compute_tiles(300, 200, (200, 200))
    detections = [detect_in_tile(tile, truck[: tile.level == 0]) for tile in tiles]
    assert merge_tile_detections(tiles, detections, 0.45, False).xyxy.tolist() == truck.tolist()


def test_tiling_detects_objects_too_small_for_the_full_image(patch_model, tmp_path):
    image = np.zeros((128, 256, 3), np.uint8)
    image[24:32, 32:40], image[104:112, 200:208] = RED, GREEN
    assert not patch_model.detect(image)
    video = write_video(tmp_path / "a.mp4", [image] * 2)
    results = [detections for _, detections in patch_model.stream(video, tile=True)]
    for detections in patch_model.detect(image, tile=True), *results:
        assert sorted(detections.xyxy.round().tolist()) == [[32, 24, 40, 32], [200, 104, 208, 112]]
    assert not patch_model.detect(image * 0, tile=(64, 32))


def test_huge_image_is_downsampled_with_a_tiling_hint(patch_model, monkeypatch, caplog):
    monkeypatch.setattr(detector, "MAX_UPLOAD_PIXELS", 10_000)
    detections = patch_model.detect(render_patches({(1, 2): RED}, 800, 400))
    assert detections.xyxy.round().tolist() == [[200, 200, 400, 300]]
    assert "--tile" in caplog.text
