import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin
from support.toy_models import RED, render_patches

from darkcl.errors import FormatError
from darkcl.media import images
from darkcl.media.images import read_image

COLORS = render_patches({(0, 1): RED, (3, 2): (0, 102, 204)}, 64, 32)
GRAYS = np.arange(256, dtype=np.uint8).reshape(8, 32)


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("YCbCr", "JPEG"),
        ("RGB", "WEBP"),
        ("RGB", "BMP"),
        ("P", "GIF"),
    ],
)
def test_mode_and_format_are_read_under_any_suffix(tmp_path, mode, image_format):
    options = {"quality": 100, "subsampling": 0, "lossless": True} if image_format != "TIFF" else {}
    Image.fromarray(COLORS).convert(mode).save(tmp_path / "a.jpg", image_format, **options)
    assert np.abs(read_image(tmp_path / "a.jpg").astype(int) - COLORS).max() <= 3


@pytest.mark.parametrize(
    ("values", "image_format"),
    [
        (GRAYS, "PNG"),
        (np.dstack([GRAYS, 255 - GRAYS]), "PNG"),
        (GRAYS * np.uint16(257), "PNG"),
        (GRAYS * np.uint16(257), "PPM"),
        ((GRAYS * np.uint16(257)).astype(">u2"), "TIFF"),
        (GRAYS * np.int32(257), "TIFF"),
        (GRAYS / np.float32(255), "TIFF"),
        (GRAYS.astype(np.float32), "TIFF"),
    ],
)
def test_grayscale_of_any_depth_keeps_its_range(tmp_path, values, image_format):
    Image.fromarray(values).save(tmp_path / "a", image_format)
    np.testing.assert_array_equal(read_image(tmp_path / "a"), np.dstack([GRAYS] * 3))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, image_format, orientation):
    stored = Image.fromarray(COLORS)
    stored.getexif()[0x0112] = orientation
    options = {"quality": 100, "subsampling": 0, "lossless": True} if image_format != "TIFF" else {}
    stored.save(tmp_path / "a", image_format, exif=stored.getexif(), **options)
    upright = np.asarray(ImageOps.exif_transpose(stored), int)
    assert np.abs(read_image(tmp_path / "a") - upright).max() <= 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        ("JPEG", {"quality": 100, "subsampling": 0}),
        ("PNG", {}),
        ("GIF", {}),
        ("BMP", {}),
        ("JPEG2000", {}),
        ("WEBP", {"lossless": True}),
        ("AVIF", {"quality": 100, "subsampling": "4:4:4"}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_image_over_host_pixel_limit_is_read(tmp_path, monkeypatch, image_format, options):
    Image.fromarray(COLORS).save(tmp_path / "a", image_format, **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(images, "STRIP_PIXEL_COUNT", 64 * 5)
    assert np.abs(read_image(tmp_path / "a").astype(int) - COLORS).max() <= 3
    with pytest.raises(Image.DecompressionBombError):
        Image.open(tmp_path / "a")


def test_host_pixel_limit_holds_in_other_threads_during_read(tmp_path, monkeypatch):
    path = tmp_path / "a.png"
    Image.fromarray(COLORS).save(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    observations, load_end = [], PngImagePlugin.PngImageFile.load_end

    def open_in_host_thread(image):
        with ThreadPoolExecutor(1) as executor:
            error = executor.submit(Image.open, path).exception()
        observations.append((Image.MAX_IMAGE_PIXELS, type(error)))
        load_end(image)

    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_end", open_in_host_thread)
    np.testing.assert_array_equal(read_image(path), COLORS)
    assert observations == [(10, Image.DecompressionBombError)]


def test_image_over_pixel_limit_is_rejected_from_its_header(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(COLORS).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(FormatError, match="100000 x 100000 pixels; the limit is 1,000,000,000"):
        read_image(path)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP", "WEBP", "GIF"])
def test_truncated_image_is_an_error(tmp_path, image_format):
    path = tmp_path / "a"
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(path, image_format)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(FormatError, match="a is"):
        read_image(path)
