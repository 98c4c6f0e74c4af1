"""Ground coordinates from pixels, and speeds along the ground track."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.analytics.geometry import Point
from darkcl.analytics.trajectories import Trajectories, TrajectorySource
from darkcl.errors import UsageError
from darkcl.tracking.table import Float64Array, Indices, Mask

SPEED_WINDOW_SECONDS = 2.0  # before and after a crossing

_MIN_POINT_COUNT = 4
_MIN_SINGULAR_RATIO = 1e-3  # Below it, the points do not determine a homography.
_MAX_SAMPLE_COUNT, _MIN_SAMPLE_COUNT = 24, 5
_MIN_SPAN_SECONDS = 0.4
_EDGE_MARGIN_RATIO, _MIN_EDGE_MARGIN_PIXELS = 0.05, 2.0  # A box at the frame's edge is clipped.
_MAX_METERS_PER_PIXEL = 1.0
_MAX_RELATIVE_ERROR, _MAX_ABSOLUTE_ERROR_KMH = 0.04, 1.0  # of the fit's standard error
_BOX_ERROR_METERS, _FIT_ITERATION_COUNT = 0.4, 4
_RIDGE = 1e-9  # keeps the fit of a track without usable samples finite
_MAX_SPEED_KMH = 300.0
_KMH_PER_METER_PER_SECOND = 3.6


@dataclass(frozen=True)
class GroundPoint:
    """A point on the road surface: `pixel` is (x, y), and `ground` is (east, north) in meters."""

    pixel: Point
    ground: Point


GroundPointLike: TypeAlias = GroundPoint | str | Sequence[float] | Sequence[Sequence[float]]


def parse_ground_points(values: Iterable[GroundPointLike]) -> list[GroundPoint]:
    """Return points from `GroundPoint` objects, four numbers, or text like `310,420=0,12.5`."""
    points = []
    for value in values:
        numbers: object = value
        if isinstance(value, GroundPoint):
            numbers = value.pixel, value.ground
        elif isinstance(value, str):
            numbers = [pair.split(",") for pair in value.split("=")]
        try:
            x, y, east, north = np.asarray_chkfinite(numbers, np.float64).reshape(4).tolist()
        except (TypeError, ValueError):
            message = f"the ground point {value!r} is not of the form X,Y=EAST,NORTH"
            raise UsageError(message) from None
        points.append(GroundPoint((x, y), (east, north)))
    return points


class Calibration:
    """The homography from pixels to the ground that fits `points` best.

    Attributes:
        homography: The 3x3 matrix from (x, y, 1) to a positive multiple of (east, north, 1).
        residual: The RMS distance, in meters, of the projected pixels from their ground points.
            It is 0 for four points, which always fit.
    """

    def __init__(self, points: Sequence[GroundPoint]) -> None:
        if len(points) < _MIN_POINT_COUNT:
            raise UsageError(
                f"speeds need at least {_MIN_POINT_COUNT} ground points, got {len(points)}"
            )
        for first, second in combinations(points, 2):
            if first.pixel == second.pixel or first.ground == second.ground:
                x, y = second.pixel
                raise UsageError(f"the ground point at {x:g},{y:g} repeats another's coordinates")
        self.points = list(points)
        pixels = np.array([point.pixel for point in points])
        ground = np.array([point.ground for point in points])
        self.homography = _fit_homography(pixels, ground)
        east, north, _ = self.project_pixels(*pixels.T)
        errors = np.hypot(east - ground[:, 0], north - ground[:, 1])
        self.residual = float(np.sqrt(np.mean(errors**2)))

    def project_pixels(
        self, x: Float64Array, y: Float64Array
    ) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Return east, north and the meters per pixel, which is infinite above the horizon."""
        (a, b, c), (d, e, f), (g, h, i) = self.homography
        scale = 1 / np.maximum(g * x + h * y + i, 1e-12)
        east, north = (a * x + b * y + c) * scale, (d * x + e * y + f) * scale
        squares = (a - g * east) ** 2 + (b - h * east) ** 2
        squares += (d - g * north) ** 2 + (e - h * north) ** 2
        return east, north, np.sqrt(squares) * scale


class SpeedMeter:
    """Measures the speeds of the tracks in `source`, in km/h. An unreliable one is None."""

    def __init__(self, source: TrajectorySource, calibration: Calibration) -> None:
        self._source, self._calibration = source, calibration
        self._keys: list[NDArray[np.complex128]] = [np.empty(0, np.complex128)]
        self._speeds: list[Float64Array] = [np.empty(0)]

    def measure_batch(self, batch: Trajectories, rows: Indices, times: Float64Array) -> None:
        """Measure the tracks at `rows` around `times`, so that they need not be read again."""
        assert self._source.frame.size
        if len(rows):
            speeds = _fit_speeds(batch, rows, times, self._calibration, self._source.frame.size)
            self._keys.append(_make_keys(batch.ids[rows], times))
            self._speeds.append(speeds.round(1))

    def measure_speeds(self, ids: Indices, times: Float64Array) -> list[float | None]:
        """Return the speed of each track in `ids`, around its time in `times`."""
        keys = _make_keys(ids, times)
        missing = np.sort(keys[self._find_measurements(keys) < 0])
        missing_ids = missing.real.astype(np.intp)
        for batch in self._source.read_trajectories(missing_ids.tolist()):
            selection = slice(*missing_ids.searchsorted([batch.ids[0], batch.ids[-1] + 1]))
            rows = batch.ids.searchsorted(missing_ids[selection])
            self.measure_batch(batch, rows, missing.imag[selection])
        speeds = np.concatenate([*self._speeds, [np.nan]])[self._find_measurements(keys)]
        return [None if math.isnan(speed) else speed for speed in speeds.tolist()]

    def _find_measurements(self, keys: NDArray[np.complex128]) -> Indices:
        """Return the index of each of `keys` among all measurements, or -1."""
        measured = np.concatenate([*self._keys, [np.inf]])  # Every search ends at or before it.
        order = measured.argsort(kind="stable")
        indices = order[measured[order].searchsorted(keys)]
        return np.where(measured[indices] == keys, indices, -1)


def _make_keys(ids: Indices, times: Float64Array) -> NDArray[np.complex128]:
    """Return pairs that NumPy sorts by id and then by time, much faster than records."""
    return ids + 1j * times


def _fit_speeds(
    batch: Trajectories,
    rows: Indices,
    times: Float64Array,
    calibration: Calibration,
    size: tuple[int, int],
) -> Float64Array:
    """Fit a constant speed along the ground track of the boxes' bottom centers."""
    first = batch.find_samples(rows, times - SPEED_WINDOW_SECONDS)[:, None]
    last = batch.find_samples(rows, times + SPEED_WINDOW_SECONDS)[:, None]
    indices = first + (last - first) * np.arange(_MAX_SAMPLE_COUNT) // (_MAX_SAMPLE_COUNT - 1)
    samples = batch.samples.take(indices)
    x, y, width, height = (samples[field] for field in ("x", "y", "width", "height"))
    # Predicted boxes and repeated samples are no measurements.
    is_usable = batch.is_visible[indices] & (np.diff(indices, prepend=-1) > 0)
    for center, side, limit in (x, width, size[0]), (y, height, size[1]):
        margin = side / 2 + np.maximum(_EDGE_MARGIN_RATIO * side, _MIN_EDGE_MARGIN_PIXELS)
        is_usable &= (center > margin) & (center < limit - margin)
    east, north, resolution = calibration.project_pixels(x.astype(np.float64), y + height / 2)
    is_usable &= resolution < _MAX_METERS_PER_PIXEL
    elapsed = samples["time"] - times[:, None]
    distances = _measure_path(elapsed, np.where(is_usable, [east, north], 0), is_usable)
    return _fit_slopes(elapsed, distances, is_usable)


def _measure_path(elapsed: Float64Array, positions: Float64Array, is_usable: Mask) -> Float64Array:
    """Return the distances of `positions` (2, tracks, samples) along a fitted parabola."""
    powers = np.stack([np.ones_like(elapsed), elapsed, elapsed**2], axis=1)
    usable_powers = powers * is_usable[:, None]
    normal_matrices = usable_powers @ powers.swapaxes(1, 2) + _RIDGE * np.eye(3)
    coefficients = np.linalg.solve(normal_matrices, usable_powers @ positions.transpose(1, 2, 0))
    # The copy gives the arrays below a contiguous last axis.
    constant, linear, quadratic = coefficients.transpose(1, 2, 0).copy()[..., None]
    path = constant + (linear + quadratic * elapsed) * elapsed
    tangents = linear + 2 * quadratic * elapsed
    tangents /= np.sqrt(np.square(tangents).sum(axis=0)) + _RIDGE
    steps = np.sqrt(np.square(np.diff(path, prepend=path[..., :1])).sum(axis=0))
    distances: Float64Array = steps.cumsum(axis=1) + ((positions - path) * tangents).sum(axis=0)
    return distances


def _fit_slopes(elapsed: Float64Array, distances: Float64Array, is_usable: Mask) -> Float64Array:
    """Return each row's speed in km/h, or NaN. Reweighting discounts occluded and merged boxes."""
    sample_counts, weights = is_usable.sum(axis=1), is_usable.astype(np.float64)

    def average_rows(values: Float64Array) -> Float64Array:
        means: Float64Array = np.einsum("ij,ij->i", weights, values)[:, None]
        return means

    with np.errstate(divide="ignore", invalid="ignore"):
        for iteration in range(_FIT_ITERATION_COUNT):
            weights /= weights.sum(axis=1, keepdims=True)
            times, offsets = elapsed - average_rows(elapsed), distances - average_rows(distances)
            time_variances = average_rows(times**2)
            slopes = average_rows(offsets * times) / time_variances
            squared_residuals = (offsets - slopes * times) ** 2
            if iteration < _FIT_ITERATION_COUNT - 1:
                weights = is_usable / (1 + squared_residuals / _BOX_ERROR_METERS**2)
        variances = (average_rows(squared_residuals) / time_variances)[:, 0] / (sample_counts - 2)
        errors = np.sqrt(variances) * _KMH_PER_METER_PER_SECOND
    speeds = np.abs(slopes[:, 0]) * _KMH_PER_METER_PER_SECOND
    spans = np.sqrt(12 * time_variances[:, 0])  # of evenly spread samples with that variance
    is_reliable = (sample_counts >= _MIN_SAMPLE_COUNT) & (spans >= _MIN_SPAN_SECONDS)
    is_reliable &= errors <= np.maximum(_MAX_RELATIVE_ERROR * speeds, _MAX_ABSOLUTE_ERROR_KMH)
    return np.where(is_reliable & (speeds <= _MAX_SPEED_KMH), speeds, np.nan)


def _fit_homography(pixels: Float64Array, ground: Float64Array) -> Float64Array:
    """Solve the normalized direct linear transform, or raise UsageError."""
    to_source, source = _normalize_points(pixels)
    to_target, target = _normalize_points(ground)
    zeros = np.zeros_like(source)
    equations = np.block(
        [[source, zeros, -target[:, :1] * source], [zeros, source, -target[:, 1:2] * source]]
    )
    _, singular_values, vectors = np.linalg.svd(equations)
    normalized = vectors[-1].reshape(3, 3)
    if min(singular_values[7] / singular_values[0], 1 / np.linalg.cond(normalized)) < (
        _MIN_SINGULAR_RATIO
    ):
        raise UsageError(
            "the ground points do not determine a homography: "
            "four of them must have no three on one line, in the image and on the ground"
        )
    depths = source @ normalized[2]
    if depths.min() * depths.max() <= 0:
        raise UsageError(
            "the ground points are in another order in the image than on the ground; "
            "check that each pixel has its own EAST,NORTH"
        )
    homography: Float64Array = np.linalg.inv(to_target) @ normalized @ to_source
    return homography / float(depths.mean())


def _normalize_points(points: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the matrix that centers and scales `points`, and the homogeneous results."""
    center = points.mean(axis=0)
    scale = 1 / np.hypot(*(points - center).T).mean()
    matrix = np.array([[scale, 0, -scale * center[0]], [0, scale, -scale * center[1]], [0, 0, 1]])
    return matrix, np.c_[(points - center) * scale, np.ones(len(points))]
