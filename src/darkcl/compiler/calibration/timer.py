"""Time short programs by the host's clock, since Apple's device timer does not count seconds."""

import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

from darkcl.runtime.program import Program

# Returns the seconds of one run of each program.
Timer: TypeAlias = Callable[[Sequence[Program]], list[float]]

_WARM_UP_SECONDS = 0.05  # a GPU lowers its clock while the host compiles
_ROUND_COUNT = 3
_SAMPLE_SECONDS = 0.004  # much longer than the wait at its end
_MAX_REPEAT_COUNT = 200


def time_programs(programs: Sequence[Program]) -> list[float]:
    """Return each program's minimum over alternating rounds, so that all see the same noise."""
    deadline = time.perf_counter() + _WARM_UP_SECONDS
    seconds: list[float] = []
    while programs and (not seconds or time.perf_counter() < deadline):
        seconds = [_time_repetitions(program, 1) for program in programs]
    for _ in range(_ROUND_COUNT):
        for index, program in enumerate(programs):
            repeat_count = min(int(_SAMPLE_SECONDS / seconds[index]) + 1, _MAX_REPEAT_COUNT)
            seconds[index] = min(seconds[index], _time_repetitions(program, repeat_count))
    return seconds


def _time_repetitions(program: Program, repeat_count: int) -> float:
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        program.enqueue_kernels()
    program.workspace.queue.finish()
    return (time.perf_counter() - start_time) / repeat_count
