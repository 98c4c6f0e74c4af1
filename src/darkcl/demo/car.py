"""A car as a signed distance field, rendered by ray marching.

Its coordinates are in meters: x to the side, y forward from its center, z up from the road.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

HALF_WIDTH, HALF_LENGTH, HEIGHT = 0.9, 2.2, 1.75

_MAX_MARCH_STEPS = 36
_HIT_DISTANCE, _NORMAL_STEP = 0.003, 0.01
_AXLE_Y, _WHEEL_RADIUS = 1.35, 0.34
_RUBBER, _GLASS, _CHROME = (0.02, 0.02, 0.02), (0.015, 0.022, 0.03), (0.6, 0.6, 0.62)


class BodyStyle(NamedTuple):
    """The heights of the window sills and the roof, and where the rear window starts and leans."""

    sill: float
    roof: float
    rear: float
    rear_slope: float


SEDAN = BodyStyle(0.95, 1.45, -1.65, 1.4)
HATCHBACK = BodyStyle(0.98, 1.52, -2.1, 0.9)
WAGON = BodyStyle(1.08, 1.68, -2.15, 0.5)


def render_car(
    style: BodyStyle, body_color: tuple[float, float, float], eye: Array, rays: Array, sun: Array
) -> tuple[Array, Array, Array]:
    """Trace unit `rays` of the shape (3, n) from `eye`.

    Return the mask of the rays that hit, the hit points (3, hits) and their linear RGB (hits, 3).
    """
    with np.errstate(divide="ignore"):
        low = (np.array([-1.1, -HALF_LENGTH - 0.1, 0]) - eye)[:, None] / rays
        high = (np.array([1.1, HALF_LENGTH + 0.1, HEIGHT]) - eye)[:, None] / rays
    entry_depth, exit_depth = np.minimum(low, high).max(axis=0), np.maximum(low, high).min(axis=0)
    points = (eye[:, None] + rays * entry_depth).astype(np.float32)
    remaining_depth = (exit_depth - entry_depth).astype(np.float32)
    active = (remaining_depth > 0).nonzero()[0]
    for _ in range(_MAX_MARCH_STEPS):
        step = _compute_signed_distance(style, *points.take(active, axis=1))
        points[:, active] += rays.take(active, axis=1) * step
        remaining_depth[active] -= step
        active = active[(step > _HIT_DISTANCE) & (remaining_depth[active] > 0)]
    hit = remaining_depth > 0
    points, rays = points[:, hit], rays[:, hit]
    center_distance = _compute_signed_distance(style, *points)
    offsets = np.eye(3, dtype=np.float32)[:, :, None] * _NORMAL_STEP
    distances = np.array([_compute_signed_distance(style, *(points + step)) for step in offsets])
    normals = distances - center_distance
    normals /= np.linalg.norm(normals, axis=0) + 1e-9
    color, gloss = _compute_material(style, body_color, points, normals)
    shaded = _shade_points(color, gloss, heights=points[2], normals=normals, rays=rays, sun=sun)
    return hit, points, shaded


def _smooth_max(a: Array, b: Array, radius: float) -> Array:
    blend = np.maximum(radius - np.abs(a - b), 0)
    result: Array = np.maximum(a, b) + blend * blend / (4 * radius)
    return result


def _compute_cabin_distances(style: BodyStyle, x: Array, y: Array, z: Array) -> tuple[Array, Array]:
    """Return the distances to the cabin's sides, and to its front or back."""
    rise, bow = z - style.sill, 0.25 * x * x
    front = (y - 1.15 + 1.6 * rise + bow) * 0.5
    back = (style.rear - y + style.rear_slope * rise + bow) / (1 + style.rear_slope**2) ** 0.5
    return (x - 0.82 + 0.42 * rise) * 0.92, np.maximum(front, back)


def _compute_signed_distance(style: BodyStyle, x: Array, y: Array, z: Array) -> Array:
    x = np.abs(x)
    hood = np.maximum(y - 0.9, 0)
    top = z - style.sill + 0.1 * hood * hood + 0.06 * x * x
    sides = x - HALF_WIDTH + 0.3 * (z - 0.6) ** 2
    ends = (np.abs(y) - HALF_LENGTH + 0.28 * x * x + 0.35 * (z - 0.5) ** 2) * 0.85
    from_axle = np.sqrt((np.abs(y) - _AXLE_Y) ** 2 + (z - _WHEEL_RADIUS) ** 2)
    body = _smooth_max(_smooth_max(sides, ends, 0.3), top, 0.18)
    wheel_arches = np.minimum(_WHEEL_RADIUS + 0.06 - from_axle, x - 0.55)
    body = np.maximum(body, np.maximum(0.22 - z, wheel_arches))
    roof = z - style.roof + 0.1 * x * x + 0.04 * (y + 0.35) ** 2
    cabin = _smooth_max(_smooth_max(*_compute_cabin_distances(style, x, y, z), 0.12), roof, 0.1)
    cabin = np.maximum(cabin, style.sill - 0.15 - z)
    wheels = _smooth_max(from_axle - _WHEEL_RADIUS, np.abs(x - 0.77) - 0.12, 0.06)
    mirrors = np.sqrt(0.4 * (x - 0.95) ** 2 + (y - 0.7) ** 2 + (z - style.sill - 0.07) ** 2) - 0.075
    nearest: Array = np.minimum(np.minimum(body, cabin), np.minimum(wheels, mirrors))
    return nearest


def _compute_material(
    style: BodyStyle, body_color: tuple[float, float, float], points: Array, normals: Array
) -> tuple[Array, Array]:
    """Return each point's color (n, 3) and gloss."""
    x, y, z = np.abs(points[0]), points[1], points[2]
    side, end = _compute_cabin_distances(style, x, y, z)
    from_axle = np.hypot(np.abs(y) - _AXLE_Y, z - _WHEEL_RADIUS)
    spokes = np.cos(5 * np.arctan2(np.abs(y) - _AXLE_Y, z - _WHEEL_RADIUS)) > -0.3
    is_glass = (z > style.sill + 0.03) & (z < style.roof - 0.13 - 0.03 * x) & (x < 0.84)
    is_glass &= (np.abs(side - end) > 0.07) & ((end > side) | (np.abs(y + 0.25) > 0.04))
    nose, tail = (y > 1.75) & (normals[2] < 0.8), (y < -1.85) & (normals[2] < 0.85)
    face = nose | tail

    def is_between(values: Array, low: float, high: float) -> Array:
        return (values > low) & (values < high)

    lamp_z = style.sill - 0.3
    is_door_gap = (x > 0.7) & (z < style.sill) & (np.abs(np.abs(y + 0.2) % 1.05 - 1.04) < 0.012)
    # Each entry is a mask, a color and a gloss. Later entries cover earlier ones.
    materials: list[tuple[Array, tuple[float, float, float], float]] = [
        (is_glass, _GLASS, 1.6),
        (is_door_gap, _RUBBER, 0),
        # Underbody
        (z < np.where(face, 0.35, 0.27), _RUBBER, 0),
        # Grille
        (nose & (x < 0.42) & is_between(z, lamp_z - 0.06, lamp_z + 0.11), _RUBBER, 0.2),
        (nose & (x < 0.4) & (np.abs(z - lamp_z - 0.03) < 0.012), _CHROME, 1),
        # Headlights
        (
            nose & is_between(x, 0.46, 0.86) & is_between(z, lamp_z - 0.02, lamp_z + 0.15),
            _RUBBER,
            1,
        ),
        (
            nose & is_between(x, 0.5, 0.8) & is_between(z, lamp_z + 0.01, lamp_z + 0.13),
            (1.1, 1.1, 1.05),
            1,
        ),
        # Air intakes
        (nose & (np.abs(x - 0.54) > 0.04) & (x < 0.78) & (z < 0.47), _RUBBER, 0),
        # Taillights and bumper
        (tail & (x > 0.46) & is_between(z, lamp_z + 0.05, lamp_z + 0.21), (0.5, 0.01, 0.01), 0.6),
        (tail & (np.abs(z - 0.55) < 0.012), _RUBBER, 0),
        # License plates
        (tail & (x < 0.3) & is_between(z, 0.6, 0.78), _RUBBER, 0),
        (tail & (x < 0.26) & is_between(z, 0.62, 0.74), (0.9, 0.9, 0.85), 0),
        (nose & (x < 0.26) & is_between(z, 0.42, 0.54), (0.9, 0.9, 0.85), 0),
        # Wheels
        (from_axle < _WHEEL_RADIUS + 0.075, _RUBBER, 0),
        ((from_axle < 0.22) & (x > 0.86) & (spokes | (from_axle > 0.19)), _CHROME, 0.5),
    ]
    color = np.tile(np.array(body_color, np.float32), (len(x), 1))
    gloss = np.ones(len(x), np.float32)
    for mask, material_color, material_gloss in materials:
        color[mask], gloss[mask] = material_color, material_gloss
    return color, gloss


def _shade_points(
    color: Array, gloss: Array, *, heights: Array, normals: Array, rays: Array, sun: Array
) -> Array:
    cos_incidence = (rays * normals).sum(axis=0)
    reflected_rays = rays - 2 * cos_incidence * normals
    light = (0.36 + 0.2 * normals[2]) * (0.3 + heights).clip(0, 1) + 0.5 * (sun @ normals).clip(0)
    sky = (reflected_rays[2] * 6).clip(0.08, 1) * (1.15 - 0.7 * reflected_rays[2].clip(0))
    reflected = gloss * sky * (0.05 + 0.6 * (1 + cos_incidence).clip(0, 1) ** 4)
    specular = gloss * 0.6 * (sun @ reflected_rays).clip(0) ** 60
    shaded: Array = (
        color * light[:, None] + np.outer(reflected, (0.75, 0.85, 1)) + specular[:, None]
    )
    return shaded
