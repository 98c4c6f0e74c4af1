"""The camera and the empty road. In meters, x is across the road, y along it and z up."""

import math

import numpy as np
from PIL import Image, ImageDraw

from darkcl.demo.car import Array

WIDTH, HEIGHT = 960, 540
LANE_WIDTH = 3.5
EYE = np.array([4.5, 0.0, 6.0])
SUN = np.array([0.45, -0.4, 0.8])

_FOCAL_LENGTH, _PITCH, _YAW = 1250, math.radians(17), math.radians(10)
_FORWARD = np.array(
    [-math.sin(_YAW) * math.cos(_PITCH), math.cos(_YAW) * math.cos(_PITCH), -math.sin(_PITCH)]
)
_RIGHT = np.array([math.cos(_YAW), math.sin(_YAW), 0])
_AXES = np.array([_RIGHT, np.cross(_FORWARD, _RIGHT), _FORWARD])
_IMAGE_CENTER = np.array([[WIDTH / 2], [HEIGHT / 2]])


def project_points(points: Array) -> Array:
    """Project world points (3, n) to pixel positions (2, n)."""
    camera_points = _AXES @ (points - EYE[:, None])
    pixels: Array = camera_points[:2] / camera_points[2] * _FOCAL_LENGTH + _IMAGE_CENTER
    return pixels


def compute_rays(columns: Array, rows: Array) -> Array:
    """Return the unit directions (3, n) through a grid of pixel positions, row by row."""
    grid = (np.array(np.meshgrid(columns, rows)).reshape(2, -1) - _IMAGE_CENTER) / _FOCAL_LENGTH
    rays: Array = (_AXES[:2].T @ grid + _FORWARD[:, None]).astype(np.float32)
    rays /= np.sqrt((rays * rays).sum(axis=0))
    return rays


def intersect_ground(rays: Array) -> Array:
    """Return the x and y (2, n) at which `rays` intersect the road's plane."""
    points: Array = EYE[:2, None].astype(np.float32) - rays[:2] / rays[2] * np.float32(EYE[2])
    return points


def render_road(rng: np.random.Generator) -> Image.Image:
    """Render two lanes in each direction, between guard rails and grass."""
    rays = compute_rays(np.arange(WIDTH), np.arange(HEIGHT))
    x, y = intersect_ground(rays).reshape(2, HEIGHT, WIDTH)
    pixel_size = y / _FOCAL_LENGTH  # in meters

    def generate_noise(columns: int, rows: int) -> Array:
        coarse = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
        return np.asarray(coarse.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))

    def compute_coverage(offset: Array, half_width: float) -> Array:
        coverage: Array = ((half_width - np.abs(offset)) / pixel_size + 0.5).clip(0, 1)
        return coverage

    grain, blotches = generate_noise(WIDTH // 2, HEIGHT // 2), generate_noise(24, 20)
    ruts = np.cos(np.abs(x) * (4 * np.pi / LANE_WIDTH))
    asphalt = (122 + 2.5 * grain + 1.5 * blotches + 4 * ruts)[:, :, None] * np.array([1, 1, 1.03])
    dashes = compute_coverage(np.abs(x) - LANE_WIDTH, 0.07) * (y % 9 < 3)
    center_lines = compute_coverage(np.abs(x) - 0.14, 0.05)
    solid = center_lines + compute_coverage(np.abs(x) - 2 * LANE_WIDTH, 0.08)
    asphalt += (dashes + solid)[:, :, None] * (226 - asphalt)
    grass_brightness = 1 + 0.07 * (grain + generate_noise(120, 110)) + 0.06 * blotches
    grass = grass_brightness[:, :, None] * np.array([96, 118, 62])
    road_coverage = compute_coverage(x + 0.03 * grain, 2 * LANE_WIDTH + 1)
    ground = grass + road_coverage[:, :, None] * (asphalt - grass)
    return _draw_guard_rails(Image.fromarray(ground.clip(0, 255).astype(np.uint8)))


def _draw_guard_rails(ground: Image.Image) -> Image.Image:
    rails = Image.new("RGBA", (2 * WIDTH, 2 * HEIGHT))
    draw = ImageDraw.Draw(rails)

    def draw_panel(
        x: float, start_y: float, end_y: float, bottom: float, top: float, gray: int
    ) -> None:
        corners = np.array([[x] * 4, [start_y, end_y, end_y, start_y], [bottom, bottom, top, top]])
        draw.polygon((2 * project_points(corners)).T.ravel().tolist(), (gray, gray, gray + 4))

    for side in -2 * LANE_WIDTH - 1.3, 2 * LANE_WIDTH + 1.3:
        for post in range(8, 90, 3):
            draw_panel(side, post, post + 0.25, 0, 0.5, 70)
        for bottom, gray in (0.45, 120), (0.55, 190), (0.65, 150), (0.72, 205):
            draw_panel(side, 6, 120, bottom, bottom + 0.1, gray)
    rails = rails.reduce(2)
    ground.paste(rails, mask=rails)
    return ground
