"""The transforms of Winograd's algorithm along one axis, by Toom-Cook, at any stride."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.kernels.template import Define
from darkcl.utils.integers import ceil_div

MAX_WINOGRAD_KERNEL_SIZE = 7
MAX_WINOGRAD_STRIDE = 2
MAX_WINOGRAD_TILE_SIZE = 7

# Interpolation points, besides infinity. Rounding errors grow quickly with their number, and least
# for these values. The longer set is accurate enough only for three taps.
_INTERPOLATION_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_EXTENDED_INTERPOLATION_POINTS = np.array([1, -1, 2, -2, 0.625, -0.625, 0.25, -0.25])

# By their number, the points that amplify rounding errors least. They cost a few more operations.
_INT16_INTERPOLATION_POINTS = {
    4: np.array([0.375, -0.375, 1.25, -1.25]),
    5: np.array([0, 0.625, -0.625, 1.5, -1.5]),
    6: np.array([0.3125, -0.3125, 0.875, -0.875, 1.75, -1.75]),
}

_Matrix: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class WinogradTransform:
    """outputs = output.T @ ((filter @ taps) * (input @ inputs)). Each row is one point."""

    input: _Matrix
    filter: _Matrix
    output: _Matrix

    def normalize_filter_rows(self, *, to_integers: bool) -> "WinogradTransform":
        """Scale each filter row to a leading one, which saves a multiplication, or to integers."""
        rows = [row[row != 0] for row in self.filter]
        units = np.array([[row[np.abs(row).argmin() if to_integers else 0]] for row in rows])
        return WinogradTransform(self.input * units, self.filter / units, self.output)

    @property
    def error_amplification(self) -> float:
        """The relative RMS error of the outputs for a relative error of one in each point."""
        variances = (self.input**2).sum(axis=1) * (self.filter**2).sum(axis=1)
        return float(np.sqrt(np.mean(variances @ self.output**2) / self.filter.shape[1]))

    def deduplicate_filter_rows(self) -> tuple["WinogradTransform", NDArray[np.int_]]:
        """Return the points whose filter row differs from the previous, and each point's index."""
        is_new = np.append(True, (self.filter[1:] != self.filter[:-1]).any(axis=1))
        distinct = WinogradTransform(self.input[is_new], self.filter[is_new], self.output[is_new])
        return distinct, is_new.cumsum() - 1

    def get_defines(self, axis: str, *, for_gradient: bool = False) -> dict[str, Define]:
        """Return the defines of `winograd_transforms.cl` for the axis "Y" or "X".

        A weight gradient transforms outputs to points, and points to taps.
        """
        defines: dict[str, Define] = {
            f"{axis}_POINTS": len(self.input),
            f"{axis}_INPUTS": self.input.shape[1],
            f"{axis}_OUTPUTS": self.output.shape[1],
            f"{axis}_TAP_FACTORS": self.filter.ravel().tolist(),
            **_get_matrix_defines(f"{axis}_INPUT", self.input, transposed=False),
            **_get_matrix_defines(f"{axis}_OUTPUT", self.output, transposed=not for_gradient),
        }
        if for_gradient:
            defines |= _get_matrix_defines(f"{axis}_FILTER", self.filter, transposed=True)
        return defines


def is_transform_accurate(output_count: int, tap_count: int, stride: int) -> bool:
    needed_count = output_count + ceil_div(tap_count, stride) - 2
    points = _EXTENDED_INTERPOLATION_POINTS if tap_count == 3 else _INTERPOLATION_POINTS
    return needed_count <= len(points)


def count_points(output_count: int, tap_count: int, stride: int) -> int:
    return tap_count + (output_count - 1) * min(stride, tap_count)


def count_max_points(tap_count: int) -> int:
    return count_points(MAX_WINOGRAD_TILE_SIZE, tap_count, MAX_WINOGRAD_STRIDE)


def count_distinct_filter_rows(output_count: Any, tap_count: int, stride: int) -> Any:
    """`output_count` may be an array. A phase with one tap has one row for all of its points."""
    phase_tap_counts = _count_phase_taps(tap_count, stride)
    return sum(1 if count == 1 else output_count + count - 1 for count in phase_tap_counts)


@cache
def make_transform(
    output_count: int, tap_count: int, stride: int, *, minimize_error: bool = False
) -> WinogradTransform:
    """A strided convolution is a sum of phases, each of every `stride`-th tap and input."""
    input_identity, tap_identity = (
        np.eye((output_count - 1) * stride + tap_count),
        np.eye(tap_count),
    )
    inputs, filters, outputs = [], [], []
    for phase, phase_tap_count in enumerate(_count_phase_taps(tap_count, stride)):
        transform = _make_unit_stride_transform(output_count, phase_tap_count, minimize_error)
        inputs.append(transform.input @ input_identity[phase::stride][: len(transform.input)])
        filters.append(transform.filter @ tap_identity[phase::stride])
        outputs.append(transform.output)
    return WinogradTransform(np.vstack(inputs), np.vstack(filters), np.vstack(outputs))


def make_tile_transforms(
    tile: tuple[int, int],
    kernel: tuple[int, int],
    stride: tuple[int, int],
    *,
    defer_x_transform: bool,
    is_int16: bool,
) -> tuple[WinogradTransform, WinogradTransform]:
    """Return the transforms along (y, x). A deferred int16 transform needs integer factors."""
    y_transform = make_transform(tile[0], kernel[0], stride[0], minimize_error=is_int16)
    x_transform = make_transform(
        tile[1], kernel[1], stride[1], minimize_error=is_int16 and not defer_x_transform
    )
    if defer_x_transform:
        x_transform = x_transform.normalize_filter_rows(to_integers=is_int16)
    return y_transform, x_transform


@cache
def estimate_int16_error(
    tile: tuple[int, int], kernel: tuple[int, int], stride: tuple[int, int], defer_x_transform: bool
) -> float:
    """Return the outputs' relative RMS error, divided by the root of a K block's channel count."""
    y_transform, x_transform = make_tile_transforms(
        tile, kernel, stride, defer_x_transform=defer_x_transform, is_int16=True
    )
    input_error = weight_error = x_transform.error_amplification
    if defer_x_transform:
        # The transform is exact, but the stored weights need headroom for its largest row.
        if not np.allclose(x_transform.filter, x_transform.filter.round()):
            return math.inf
        weight_error = np.linalg.norm(x_transform.filter, axis=1).max()
    # Rounding has an RMS error of 12**-0.5. Rows of inputs have norm 2**15, and of weights 2**16.
    error = math.hypot(input_error / 2**15, weight_error / 2**16) / math.sqrt(12)
    return y_transform.error_amplification * error


def _count_phase_taps(tap_count: int, stride: int) -> list[int]:
    return [len(range(phase, tap_count, stride)) for phase in range(min(stride, tap_count))]


def _make_unit_stride_transform(
    output_count: int, tap_count: int, minimize_error: bool
) -> WinogradTransform:
    if tap_count == 1:
        identity = np.eye(output_count)
        return WinogradTransform(identity, np.ones((output_count, 1)), identity)
    point_count = output_count + tap_count - 2
    points = _INTERPOLATION_POINTS[:point_count]
    if point_count > len(points):
        points = _EXTENDED_INTERPOLATION_POINTS
    if minimize_error:
        points = _INT16_INTERPOLATION_POINTS.get(point_count, points)

    # The numerator and denominator of each point's Lagrange polynomial.
    numerators, denominators = [], []
    for index, point in enumerate(points):
        other_points = np.delete(points, index)
        numerators.append(np.append(np.atleast_1d(np.poly(other_points))[::-1], 0))
        denominators.append(np.prod(point - other_points))

    def make_vandermonde(size: int) -> _Matrix:
        return np.vstack([points[:, None] ** np.arange(size), np.eye(size)[-1]])

    return WinogradTransform(
        input=np.vstack([*numerators, np.poly(points)[::-1]]),
        filter=make_vandermonde(tap_count) / np.array([*denominators, 1])[:, None],
        output=make_vandermonde(output_count),
    )


def _factor_matrix(matrix: _Matrix) -> tuple[_Matrix, _Matrix]:
    """Return (first, second), such that second @ first is `matrix`.

    The rows of the points p and -p differ only in signs, so they are the sum and the difference
    of two rows with half as many terms.
    """
    first, second = matrix.copy(), np.eye(len(matrix))
    for i in range(len(matrix) - 1):
        pair = slice(i, i + 2)
        if second[i, i] == 1 and (np.abs(first[i]) == np.abs(first[i + 1])).all():
            second[pair, pair] = [[1, 1], [1, -1]]
            first[pair] = second[pair, pair] @ first[pair] / 2
    return first, second


def _get_matrix_defines(name: str, matrix: _Matrix, *, transposed: bool) -> dict[str, Define]:
    first, second = _factor_matrix(matrix)
    if transposed:
        first, second = second.T, first.T
    return {
        f"{name}_FROM": first.shape[1],
        f"{name}_BETWEEN": len(first),
        f"{name}_TO": len(second),
        f"{name}_FIRST": first.ravel().tolist(),
        f"{name}_SECOND": second.ravel().tolist(),
    }
