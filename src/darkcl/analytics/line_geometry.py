"""The positions of boxes relative to counting lines. Results have the shape (boxes, lines)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.analytics.geometry import Line
from darkcl.tracking.table import Float64Array, Indices, Mask
from darkcl.tracking.tracks import FrameInfo

# The first or last box of a vehicle may end short of the frame's edge: by the detector's error,
# plus the distance driven in one frame interval. In box sizes, and box sizes per second.
_EDGE_TOLERANCE, _EDGE_SPEED, _MAX_EDGE_TRAVEL = 0.12, 4.0, 1.0
# A vehicle can leave the frame beside an oblique line without crossing it.
_MIN_PARALLEL_COSINE = 0.95


class LineGeometry:
    """Projects boxes onto the normals and the tangents of `lines`."""

    def __init__(self, lines: Sequence[Line]) -> None:
        ends = np.array([line.points for line in lines], np.float64).reshape(-1, 2, 2)
        tangent = ends[:, 1] - ends[:, 0]
        tangent /= np.square(tangent).sum(axis=1, keepdims=True)
        normal = np.array([line.normal for line in lines]).reshape(-1, 2)
        self._axes = np.array([normal.T, tangent.T])
        self._origins = (self._axes * ends[:, 0].T).sum(axis=1, keepdims=True)
        self._half_normals = np.abs(normal.T) / 2
        # The image axis that is closest to each normal, and the normal's positive component on it.
        self._main_axis = np.array([line.image_directions[0] == "up" for line in lines], np.intp)
        self._main_component = normal[np.arange(len(lines)), self._main_axis]

    def project_centers(self, boxes: Float64Array) -> Float64Array:
        """Return the signed distances from the lines, and the positions along them in [0, 1]."""
        projections: Float64Array = boxes[:, :2] @ self._axes - self._origins
        return projections

    def get_half_extents(self, boxes: Float64Array) -> Float64Array:
        """Return half of each box's extent along each line's normal."""
        half_extents: Float64Array = boxes[:, 2:] @ self._half_normals
        return half_extents

    def is_at_frame_edge(
        self, frame: FrameInfo, boxes: Float64Array, side: Float64Array, distance: Float64Array
    ) -> Mask:
        """Return whether each box reaches the frame's edge behind a line along that edge.

        `side` is -1 or 1: the side of the line that faces away from the edge.
        """
        if not frame.size:
            return np.zeros(distance.shape, np.bool_)
        centers, sides, axis = boxes[:, :2], boxes[:, 2:], self._main_axis
        to_edges = np.array([centers, np.subtract(frame.size, centers)])
        center_to_edge = np.where(side < 0, to_edges[1][:, axis], to_edges[0][:, axis])
        line_to_edge = center_to_edge - side * distance / self._main_component
        # One side of a box at the edge is clipped, so the longer side estimates the size.
        size = sides.max(axis=1, keepdims=True)
        is_at_edge: Mask = (line_to_edge < size / 2) & (self._main_component > _MIN_PARALLEL_COSINE)
        if not is_at_edge.any():
            return is_at_edge
        # In a corner, the vehicle uses the edge that its box is closest to.
        min_clearance = np.maximum((to_edges - sides / 2).min(axis=(0, 2)), 0)[:, None]
        travel = min(_EDGE_SPEED * frame.interval, _MAX_EDGE_TRAVEL) * sides[:, axis]
        clearance = center_to_edge - sides[:, axis] / 2
        is_at_edge &= clearance < _EDGE_TOLERANCE * size + np.minimum(travel, min_clearance)
        return is_at_edge


class Passes(NamedTuple):
    """Where the centers of whole tracks pass one line, extended beyond its ends."""

    distances: NDArray[np.float32]  # signed, for every sample
    indices: Indices  # of the first sample after each pass
    positions: Float64Array  # of each pass: 0 at the line's start and 1 at its end


def find_passes(line: Line, box_columns: NDArray[np.float32], first_indices: Indices) -> Passes:
    """Scan boxes of the shape (4, samples), in which tracks begin at `first_indices`."""
    (normal_x, normal_y), (start_x, start_y) = line.normal, line.start
    distances = box_columns[0] * normal_x
    distances += box_columns[1] * normal_y
    distances -= start_x * normal_x + start_y * normal_y
    is_negative = distances < 0
    has_passed = np.r_[False, is_negative[1:] != is_negative[:-1]]
    has_passed[first_indices] = False
    indices = np.flatnonzero(has_passed)
    geometry = LineGeometry([line])
    before, after = (
        geometry.project_centers(box_columns[:, at].T.astype(np.float64))[1, :, 0]
        for at in (indices - 1, indices)
    )
    step_fractions = distances[indices - 1] / (distances[indices - 1] - distances[indices])
    return Passes(distances, indices, before + step_fractions * (after - before))
