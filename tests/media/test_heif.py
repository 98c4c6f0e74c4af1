"""HEIC files, laid out as phones write them, through the commands and the Python API."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from support.toy_models import GREEN, RED, list_detected_cells, render_patches

import darkcl
from darkcl.cli.main import main

PIXELS = render_patches({(3, 0): GREEN, (1, 2): RED}, 256, 128)
EXPECTED_CELLS = [(1, 2, "red"), (3, 0, "green")]
ORIENTATION_TAG = 0x0112


def write_heic(path, pixels=PIXELS, **options):
    mode = "RGB;16" if pixels.dtype == np.uint16 else "RGB"
    heif_file = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    heif_file.save(path, quality=90, enc_params={"preset": "ultrafast"}, **options)
    return Path(path)


def decode_image(model, path):
    [(frame, _)] = model.stream(path)
    return frame.rgb


def assert_similar(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() < 2


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "a.heif", "a.hif", "mislabelled.jpg"])
def test_detect_reads_heic_in_a_directory(detect, name):
    Path("images").mkdir()
    write_heic(Path("images", name))
    assert detect("images", "--no-draw", "--json", "result.json") == 0
    [frame] = json.loads(Path("result.json").read_text())
    assert list_detected_cells(frame["objects"]) == EXPECTED_CELLS


def test_model_detect_reads_heic(patch_model, tmp_path):
    path = write_heic(tmp_path / "a.heic")
    for detections in patch_model.detect(path), *patch_model.detect([path, path]):
        assert sorted(detections.labels) == ["green", "red"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiled_heic_is_oriented_once(patch_model, tmp_path, orientation):
    stored = Image.fromarray(PIXELS)
    stored.getexif()[ORIENTATION_TAG] = orientation
    path = write_heic(tmp_path / "a.heic", exif=stored.getexif().tobytes(), tile_size=128)
    data = path.read_bytes()
    assert b"grid" in data
    assert b"Exif" in data
    assert orientation == 1 or b"irot" in data or b"imir" in data
    assert_similar(decode_image(patch_model, path), np.asarray(ImageOps.exif_transpose(stored)))


def test_10_bit_heic_keeps_its_range(patch_model, tmp_path):
    pixels = PIXELS // 2
    path = write_heic(tmp_path / "a.heic", pixels * np.uint16(257))
    assert pillow_heif.open_heif(path).info["bit_depth"] == 10
    assert_similar(decode_image(patch_model, path), pixels)


def test_multi_image_heic_gives_its_primary_image(patch_model, tmp_path):
    heif_file = pillow_heif.from_pillow(Image.new("RGB", (64, 64)))
    heif_file.add_from_pillow(Image.fromarray(PIXELS))
    heif_file.save(tmp_path / "burst", primary_index=1, quality=90)
    assert_similar(decode_image(patch_model, tmp_path / "burst"), PIXELS)


@pytest.mark.parametrize("byte_count", [100, -40])
def test_truncated_heic_is_reported(patch_model, tmp_path, byte_count):
    path = write_heic(tmp_path / "a.heic")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(darkcl.DarkclError, match=r"a\.heic is damaged or cut off"):
        patch_model.detect(path)


def test_heic_over_pixel_limit_is_rejected(patch_model, tmp_path):
    path = write_heic(tmp_path / "a.heic")
    size, oversize = (struct.pack(">4s3I", b"ispe", 0, *s) for s in ((256, 128), (32000, 32000)))
    path.write_bytes(path.read_bytes().replace(size, oversize))
    with pytest.raises(darkcl.DarkclError, match="32000 x 32000 pixels; the limit"):
        patch_model.detect(path)


def test_eval_scores_heic_data_set(patch_cfg, tmp_path):
    for index in range(3):
        write_heic(tmp_path / f"{index}.HEIC")
        (tmp_path / f"{index}.txt").write_text("0 .375 .625 .25 .25\n1 .875 .125 .25 .25\n")
    (tmp_path / "classes.txt").write_text("red\ngreen\n")
    report = tmp_path / "scores.json"
    assert main(["eval", str(tmp_path), "--model", str(patch_cfg), "--json", str(report)]) == 0
    scores = json.loads(report.read_text())
    assert (scores["images"], scores["map50"]) == (3, 1)


def test_heif_library_is_imported_on_demand_and_not_registered(patch_cfg, tmp_path):
    write_heic(tmp_path / "a.heic")
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    script = """if True:
        import sys, darkcl, PIL.Image
        model = darkcl.load(sys.argv[1], precision="fp32")
        for name in "a.png", "a.heic":
            print(len(model.detect(name)), "pillow_heif" in sys.modules, "HEIF" in PIL.Image.OPEN)
    """
    output = subprocess.check_output([sys.executable, "-c", script, patch_cfg], cwd=tmp_path)
    assert output.decode().splitlines() == ["2 False False", "2 True False"]
