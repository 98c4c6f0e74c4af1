"""Wall-clock timing, and the measurement of a device's peak rates."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from darkcl.device.context import Device
from darkcl.inference.executable import Executable
from darkcl.kernels.launch import Launch
from darkcl.kernels.roofline import (
    build_copy_benchmark,
    build_matrix_benchmark,
    build_multiply_add_benchmark,
)
from darkcl.runtime.program import Program, Workspace

_ROUND_COUNT = 4
_PEAK_RATE_SECONDS = 0.1
_DEVICE_TIMER_REPEAT_COUNT = 3
# Apple's profiling timer does not count nanoseconds. A larger discrepancy than this reveals that.
_MAX_WALL_TO_DEVICE_TIME_RATIO = 4


class Timing(NamedTuple):
    """The distribution of the duration of one call."""

    median_seconds: float
    p99_seconds: float


class PeakRates(NamedTuple):
    """A device's measured roofline.

    Attributes:
        matrix_flops_per_second: With matrix instructions; None if the device has none.
        timer_scale: The factor from the device's profiling timer to seconds.
    """

    flops_per_second: float
    matrix_flops_per_second: float | None
    bytes_per_second: float
    timer_scale: float


def time_interleaved(calls: Sequence[Callable[[], object]], seconds: float) -> list[Timing]:
    """Time each call for about `seconds`, in alternating rounds so that all see the same noise."""
    durations_by_call: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUND_COUNT):
        for call, durations in zip(calls, durations_by_call, strict=True):
            durations += measure_durations(call, seconds / _ROUND_COUNT)
    return [
        Timing(float(np.median(durations)), float(np.percentile(durations, 99)))
        for durations in durations_by_call
    ]


def measure_durations(call: Callable[[], object], seconds: float) -> list[float]:
    """After a warm-up call, return the durations of the calls made in `seconds` (at least one)."""
    call()
    timestamps = [time.perf_counter()]
    while len(timestamps) < 2 or timestamps[-1] - timestamps[0] < seconds:
        call()
        timestamps.append(time.perf_counter())
    return [float(duration) for duration in np.diff(timestamps)]


def write_random_input(executable: Executable) -> None:
    shape = executable.batch_size, *executable.graph.input_shape
    executable.array_input.write_input(np.random.default_rng(0).random(shape, np.float32))


def measure_peak_rates(device: Device) -> PeakRates:
    """Time kernels that only compute or only copy."""
    workspace, capabilities = Workspace(device), device.capabilities

    def time_program(program: Program) -> float:
        return min(measure_durations(program.run_and_wait, _PEAK_RATE_SECONDS))

    def time_launch(launch: Launch) -> float:
        return time_program(Program(workspace, [launch]))

    arithmetic_launch = build_multiply_add_benchmark(capabilities)
    arithmetic_program = Program(workspace, [arithmetic_launch])
    wall_seconds = time_program(arithmetic_program)
    [device_seconds] = device.time_kernels(arithmetic_program.kernels, _DEVICE_TIMER_REPEAT_COUNT)
    is_timer_scaled = wall_seconds > _MAX_WALL_TO_DEVICE_TIME_RATIO * device_seconds

    matrix_launch, copy_launch = (
        build_matrix_benchmark(capabilities),
        build_copy_benchmark(capabilities),
    )
    matrix_rate = matrix_launch.flops / time_launch(matrix_launch) if matrix_launch else None
    return PeakRates(
        flops_per_second=arithmetic_launch.flops / wall_seconds,
        matrix_flops_per_second=matrix_rate,
        bytes_per_second=copy_launch.bytes_accessed / time_launch(copy_launch),
        timer_scale=wall_seconds / device_seconds if is_timer_scaled else 1.0,
    )
