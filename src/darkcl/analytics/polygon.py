"""The positions of points relative to a zone's polygon. Points have the shape (n, 2)."""

import numpy as np

from darkcl.analytics.geometry import Zone
from darkcl.tracking.table import Float64Array, Mask


class Polygon:
    def __init__(self, zone: Zone) -> None:
        self.vertices = np.array(zone.points, np.float64)
        self._edges = np.roll(self.vertices, -1, axis=0) - self.vertices
        edge_dx, edge_dy = self._edges.T
        self._inverse_slopes = edge_dx / np.where(edge_dy == 0, 1, edge_dy)

    def contains_points(self, points: Float64Array) -> Mask:
        """Apply the even-odd rule: a ray from an inner point intersects an odd number of edges."""
        x, y = points[:, 0] - self.vertices[:, :1], points[:, 1] - self.vertices[:, 1:]
        spans_y = (y < 0) != (y < self._edges[:, 1:])
        intersects = spans_y & (x < y * self._inverse_slopes[:, None])
        is_inside: Mask = np.logical_xor.reduce(intersects, axis=0)
        return is_inside

    def compute_outline_distances(self, points: Float64Array) -> Float64Array:
        offsets = points[:, None] - self.vertices
        positions = (offsets * self._edges).sum(axis=2) / np.square(self._edges).sum(axis=1)
        residuals = offsets - positions.clip(0, 1)[..., None] * self._edges
        distances: Float64Array = np.hypot(residuals[..., 0], residuals[..., 1]).min(axis=1)
        return distances
