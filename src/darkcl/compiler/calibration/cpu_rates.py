"""Measure the rates that a CPU's cost model and `--precision auto` depend on."""

import time

import numpy as np

from darkcl.device.calibration import Rates
from darkcl.device.context import Device
from darkcl.kernels.launch import Grid, build_launch
from darkcl.kernels.tensor import FLOAT_BYTES, Storage, create_vector_storage
from darkcl.runtime.program import Program, Workspace

_FLOAT32, _INT16, _READING = range(3)  # the benchmarks of rates.cl
_WORD_COUNT_PER_TASK = 2**15  # about 0.2 ms, so that some runs escape preemption on a busy machine
_DATA_BYTES = 96 * 2**20  # more than the last-level cache of most processors
_TASKS_PER_CORE = 4
_ROUND_COUNT = 16
_READING_ROUND_COUNT = 4


def measure_cpu_rates(device: Device) -> Rates:
    """Take the best of several interleaved runs, which needs about 0.2 s."""
    capabilities, workspace = device.capabilities, Workspace(device)
    vector_size, task_count = capabilities.vector_size, _TASKS_PER_CORE * capabilities.compute_units
    data = Storage(_DATA_BYTES, persistent=True)
    tile_m, tile_n = 6, vector_size // 4

    def build_program(benchmark: int, task_count: int) -> Program:
        launch = build_launch(
            "conv/cpu/rates.cl",
            "measure_rate",
            capabilities,
            Grid.for_tasks(task_count),
            defines={
                "WORD_COUNT_PER_TASK": _WORD_COUNT_PER_TASK,
                "DATA_VECTORS": _DATA_BYTES // FLOAT_BYTES // vector_size,
                "TILE_M": tile_m,
                "TILE_N": tile_n,
            },
            arguments=[data, create_vector_storage(capabilities, task_count), benchmark],
        )
        return Program(workspace, [launch])

    float32_task, int16_task, all_cores = _time_programs(
        [build_program(_FLOAT32, 1), build_program(_INT16, 1), build_program(_FLOAT32, task_count)],
        _ROUND_COUNT,
    )
    [reading] = _time_programs([build_program(_READING, task_count)], _READING_ROUND_COUNT)
    multiply_add_count = task_count * _WORD_COUNT_PER_TASK * tile_m * tile_n * vector_size
    return Rates(
        multiply_adds_per_second=multiply_add_count / all_cores,
        bytes_per_second=_DATA_BYTES / reading,
        seconds_per_launch=0,
        int16_speedup=2 * float32_task / int16_task,  # a word has two channels
    )


def _time_programs(programs: list[Program], round_count: int) -> list[float]:
    """Return the shortest duration of each program, in seconds."""

    def time_program(program: Program) -> float:
        start = time.perf_counter()
        program.run_and_wait()
        return time.perf_counter() - start

    rounds = [[time_program(program) for program in programs] for _ in range(round_count)]
    return [float(seconds) for seconds in np.min(rounds, axis=0)]
