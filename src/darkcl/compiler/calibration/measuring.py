"""Measure a GPU's rates, and check and time candidate kernels on the representative layers.

Compilation takes most of the time, and is serial on some drivers. So the comparisons are ordered by
importance, and those that do not fit in the time budget are left out.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from darkcl.compiler.calibration.layers import (
    DENSE,
    DEPTHWISE,
    FIRST,
    POINTWISE,
    REPRESENTATIVE_LAYERS,
    LayerShape,
    scale_layers,
)
from darkcl.compiler.calibration.ranking import (
    is_half_faster_for_inference,
    is_half_faster_for_training,
)
from darkcl.compiler.calibration.timer import Timer, time_programs
from darkcl.compiler.candidates import (
    Problem,
    build_kernels,
    estimate_cycles,
    format_tile,
    get_candidate,
    iterate_algorithms,
)
from darkcl.compiler.verification import (
    check_choice,
    make_test_problem,
    query_private_bytes,
    warn_of_fallback,
)
from darkcl.device.calibration import Calibration, Measurement, Operation, Outcome, Rates
from darkcl.device.capabilities import Capabilities
from darkcl.device.context import CompileProgressCallback, Device
from darkcl.errors import DeviceError, DeviceMemoryError, WorkGroupSizeError
from darkcl.kernels.conv.problem import ConvKernels, KernelChoice
from darkcl.kernels.conv.registry import FALLBACK_ALGORITHM
from darkcl.kernels.roofline import build_copy_benchmark, build_multiply_add_benchmark
from darkcl.runtime.program import Program, Workspace
from darkcl.runtime.work_groups import retry_with_smaller_work_groups

_EXTRA_TILE_COUNT = 3
# An algorithm that is this many times slower on the dense layer is not tried on the others.
_MAX_CONTENDER_TIME_RATIO = 2.0
# Drivers report some private memory for kernels that do not spill. The least of any is the base.
_PRIVATE_BYTES_MARGIN = 128


@dataclass(frozen=True, kw_only=True)
class CalibrationOptions:
    """`budget_seconds` includes compilation. No optional comparison starts after it."""

    budget_seconds: float = 9.0
    layers: Mapping[str, LayerShape] = field(default_factory=REPRESENTATIVE_LAYERS.copy)
    timer: Timer = time_programs


def measure_gpu(
    device: Device, options: CalibrationOptions, progress: CompileProgressCallback
) -> Calibration:
    """Calibrate `device`. `progress` gets the number of finished comparisons and their total."""
    deadline = time.monotonic() + options.budget_seconds
    rates = retry_with_smaller_work_groups(device, lambda: _measure_rates(device, options.timer))
    run = _CalibrationRun(device, rates, options)
    required_steps: list[Callable[[], None]] = [
        lambda: run.compare_algorithms("convolution", DENSE, [True, False]),
        lambda: run.compare_algorithms("weight gradient", DENSE, [True, False]),
    ]
    optional_steps: list[Callable[[], None]] = [
        lambda: run.compare_tiles("convolution", half=run.prefers_half),
        lambda: run.compare_algorithms("convolution", POINTWISE, [True, False]),
        lambda: run.compare_algorithms("convolution", FIRST, [run.prefers_half]),
        lambda: run.compare_algorithms("convolution", DEPTHWISE, [run.prefers_half]),
        lambda: run.compare_tiles("convolution", half=not run.prefers_half),
        lambda: run.compare_tiles("weight gradient", half=run.trains_in_half),
        lambda: run.compare_algorithms("weight gradient", DEPTHWISE, [run.trains_in_half]),
        lambda: run.compare_algorithms("convolution", FIRST, [not run.prefers_half]),
    ]
    steps = [*required_steps, *optional_steps]
    try:
        for index, run_step in enumerate(steps):
            if index >= len(required_steps) and time.monotonic() > deadline:
                break
            progress(index, len(steps))
            run_step()
    finally:
        progress(len(steps), len(steps))
    return run.calibration


def _measure_rates(device: Device, timer: Timer) -> Rates:
    workspace = Workspace(device)
    arithmetic = build_multiply_add_benchmark(device.capabilities)
    copy = build_copy_benchmark(device.capabilities)
    assert copy.local_size
    launches = arithmetic, copy, replace(copy, global_size=copy.local_size)
    device.compile_programs(launch.source for launch in launches)
    seconds = timer([Program(workspace, [launch]) for launch in launches])
    return Rates(
        multiply_adds_per_second=arithmetic.flops / 2 / seconds[0],
        bytes_per_second=copy.bytes_accessed / seconds[1],
        seconds_per_launch=seconds[2],
    )


class _Trial(NamedTuple):
    """A choice on a representative layer, whose `problem` has random data."""

    problem: Problem
    choice: KernelChoice


class _CalibrationRun:
    def __init__(self, device: Device, rates: Rates, options: CalibrationOptions) -> None:
        self.calibration = Calibration(rates)
        self._device, self._timer = device, options.timer
        self._layers = scale_layers(options.layers, rates.multiply_adds_per_second)
        # Without the measurements, so that the list of candidates stays the same.
        self._capabilities = replace(device.capabilities, calibration=self.calibration)

    @property
    def prefers_half(self) -> bool:
        return is_half_faster_for_inference(self._measured_capabilities)

    @property
    def trains_in_half(self) -> bool:
        return is_half_faster_for_training(self._measured_capabilities)

    @property
    def _measured_capabilities(self) -> Capabilities:
        return replace(self._capabilities, calibration=self.calibration)

    def compare_algorithms(
        self, operation: Operation, layer_type: str, half_values: Sequence[bool]
    ) -> None:
        """Time each algorithm's default tile. If that drops out, try up to two others."""
        attempts: list[list[_Trial]] = []
        for half in half_values:
            problem = self._make_problem(operation, layer_type, half=half)
            contenders = [
                trials
                for trials in self._list_trials(problem)
                if layer_type in (DENSE, DEPTHWISE) or self._is_contender(trials[0])
            ]
            for trials in contenders:
                # The tiles that rank next have much the same size, so they would spill too.
                indices = sorted({0, len(trials) // 4, len(trials) // 2})
                attempts.append([trials[index] for index in indices])
        while attempts:
            outcomes = self._measure_trials([trials.pop(0) for trials in attempts], layer_type)
            attempts = [
                trials
                for trials, outcome in zip(attempts, outcomes, strict=True)
                if trials and outcome in ("spills", "fails")
            ]

    def compare_tiles(self, operation: Operation, *, half: bool) -> None:
        """Time more tiles of the algorithm that is fastest on the dense layer."""
        fastest = self.calibration.find_fastest(operation, DENSE, half=half)
        measured_candidates = {m.candidate for m in self.calibration.measurements}
        new_trials = [
            trial
            for trials in self._list_trials(self._make_problem(operation, DENSE, half=half))
            for trial in trials
            if fastest and trial.choice[0] == fastest.candidate.algorithm
            if get_candidate(*trial) not in measured_candidates
        ]
        self._measure_trials(new_trials[:_EXTRA_TILE_COUNT], DENSE)

    def _make_problem(self, operation: Operation, layer_type: str, *, half: bool) -> Problem:
        problem = self._layers[layer_type].make_problem(operation, self._capabilities, half=half)
        return make_test_problem(problem, self._capabilities)

    def _list_trials(self, problem: Problem) -> Iterator[list[_Trial]]:
        """For each algorithm, yield the best config of each of its tiles, best first."""
        for name, configs in iterate_algorithms(problem, self._capabilities):
            trials_by_tile: dict[str, _Trial] = {}
            for config in configs:
                trials_by_tile.setdefault(format_tile(config), _Trial(problem, (name, config)))
            yield list(trials_by_tile.values())

    def _is_contender(self, trial: _Trial) -> bool:
        operation, half, name, _ = get_candidate(*trial)
        dense_measurements = self.calibration.list_measurements(operation, DENSE, half=half)
        fastest = self.calibration.find_fastest(operation, DENSE, half=half)
        own = [m for m in dense_measurements if m.candidate.algorithm == name]
        if name == FALLBACK_ALGORITHM or not own or not fastest:
            return True
        max_seconds = _MAX_CONTENDER_TIME_RATIO * fastest.seconds
        return any(m.outcome == "timed" and m.seconds < max_seconds for m in own)

    def _measure_trials(self, trials: Sequence[_Trial], layer_type: str) -> list[Outcome]:
        """Compile, check and time the trials together, and record their measurements."""
        device, workspace = self._device, Workspace(self._device)
        all_kernels = [build_kernels(*trial, self._capabilities) for trial in trials]
        with suppress(DeviceError):  # `_check_trial` identifies the trial that failed
            device.compile_programs(
                launch.source for setup, run in all_kernels for launch in (*setup, *run)
            )
        outcomes = self._check_trials(trials, all_kernels)

        programs = []
        for kernels, outcome in zip(all_kernels, outcomes, strict=True):
            if outcome == "timed":
                Program(workspace, kernels.setup).run_and_wait()
                programs.append(Program(workspace, kernels.run))
        seconds = iter(self._timer(programs))
        measurements = [
            Measurement(
                get_candidate(*trial),
                layer_type,
                outcome,
                seconds=next(seconds) if outcome == "timed" else 0.0,
                estimated_cycles=estimate_cycles(*trial, self._capabilities),
                uses_matrix_instruction=any(k.uses_matrix_instruction for k in kernels.run),
            )
            for trial, kernels, outcome in zip(trials, all_kernels, outcomes, strict=True)
        ]
        self.calibration = self.calibration.add_measurements(measurements)
        return outcomes

    def _check_trials(
        self, trials: Sequence[_Trial], all_kernels: Sequence[ConvKernels]
    ) -> list[Outcome]:
        outcomes = [self._check_trial(trial) for trial in trials]
        private_sizes = {
            index: max(query_private_bytes(self._device, k.source, k.entry) for k in kernels.run)
            for index, kernels in enumerate(all_kernels)
            if outcomes[index] == "timed"
        }
        if private_sizes and not self.calibration.max_private_bytes:
            limit = min(private_sizes.values()) + _PRIVATE_BYTES_MARGIN
            self.calibration = self.calibration._replace(max_private_bytes=limit)
        for index, byte_count in private_sizes.items():
            if byte_count > self.calibration.max_private_bytes:
                outcomes[index] = "spills"
        return outcomes

    def _check_trial(self, trial: _Trial) -> Outcome:
        name = f"kernels of the {get_candidate(*trial)}"
        try:
            if check_choice(self._device, *trial, self._capabilities):
                return "timed"
        except DeviceMemoryError:
            raise  # another program may be the cause, so it must not be stored
        except WorkGroupSizeError:
            return "fails"  # a limit of the device, not a fault
        except DeviceError as error:
            warn_of_fallback(self._device, name, error)
            return "fails"
        warn_of_fallback(self._device, name)
        return "wrong"
