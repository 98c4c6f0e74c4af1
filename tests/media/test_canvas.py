import numpy as np
import pytest

from darkcl.media.canvas import Canvas
from darkcl.media.frame import convert_to_rgb
from darkcl.vision.detections import Detections
from darkcl.vision.image import YuvPlanes


def make_detections(*xyxy):
    count = len(xyxy)
    return Detections(np.float32(xyxy), np.full(count, 0.9), np.zeros(count, int), ["car"])


def make_gray_planes(width, height, *encoding):
    chroma = np.full(((height + 1) // 2, (width + 1) // 2), 128, np.uint8)
    return YuvPlanes(np.full((height, width), 128, np.uint8), chroma, chroma, *encoding)


@pytest.mark.parametrize("encoding", [("bt601", False), ("bt709", False), ("bt709", True)])
def test_drawing_on_planes_matches_rgb_and_preserves_the_input(encoding):
    planes = make_gray_planes(200, 120, *encoding)
    canvases = Canvas(planes), Canvas(convert_to_rgb(planes))
    for canvas in canvases:
        canvas.boxes(make_detections((20, 40, 120, 100)))
        canvas.draw_polyline([(141, 11), (141, 111), (191, 111)], (200, 30, 90))
    on_planes, on_rgb = (convert_to_rgb(canvas.pixels).astype(int) for canvas in canvases)
    for y, x in (70, 20), (99, 60), (50, 141), (111, 170):
        assert on_planes[y, x] == pytest.approx(on_rgb[y, x], abs=4)
        assert np.ptp(on_rgb[y, x]) > 100
    assert np.abs(on_planes - on_rgb).mean() < 1.5
    assert (planes.y == 128).all()


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (161, 97)])
def test_shapes_on_and_beyond_the_edges_are_clipped(size):
    canvas = Canvas(make_gray_planes(*size))
    canvas.boxes(make_detections((-50, -50, 1e9, 1e9), (900, 900, 999, 999), (3, 3, 3, 3)))
    canvas.draw_polyline([(-500, -500), (500, 500)], (255, 0, 0), closed=True)
    assert canvas.pixels.y[0, 0] != 128


@pytest.mark.parametrize("height", [240, 1080, 2160])
def test_labels_stay_legible_at_any_resolution(height):
    canvas = Canvas(make_gray_planes(height * 16 // 9, height))
    width, label_height = canvas.draw_label("car 90%", 0, 0, (255, 255, 255))
    assert max(14, height / 40) <= label_height <= max(16, height / 20)
    assert canvas.pixels.y[:label_height, :width].min() < 60


def test_outlines_cover_only_the_box_borders():
    corners = np.array([[0, 0, 9, 7], [20, 3, 21, 30], [30, 30, 30, 40], [40, 50, 1400, 1000]])
    canvas = Canvas(np.zeros((1000, 1400, 3), np.uint8))
    colors = [(9, 8, 7), (1, 2, 3), (4, 5, 6), (70, 80, 90)]
    canvas.draw_outlines(corners, colors)
    expected = np.zeros_like(canvas.pixels)
    for (left, top, right, bottom), color, thickness in zip(
        corners, colors, (2, 2, 2, 3), strict=True
    ):
        expected[top:bottom, left:right] = color
        expected[top + thickness : bottom - thickness, left + thickness : right - thickness] = 0
    assert (canvas.pixels == expected).all()


def test_polylines_are_separate_and_have_their_own_colors():
    canvas = Canvas(np.zeros((40, 40, 3), np.uint8))
    vertices = np.array([[(5, 5), (30, 5)], [(5, 30), (30, 30)]], np.float64)
    canvas.draw_polylines(vertices, [(255, 0, 0), (0, 255, 0)])
    assert (canvas.pixels[5, 5:31] == (255, 0, 0)).all()
    assert (canvas.pixels[30, 5:31] == (0, 255, 0)).all()
    assert not canvas.pixels[8:28].any()
