"""Register and task budgets, shared by the weight gradients for CPUs."""

from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.utils.integers import ceil_div

MAX_TILE_N = 4
_MAX_TASKS_PER_CORE = 4
_SPLIT_OVERHEAD = 0.1  # relative to one task


def get_max_accumulator_count(cpu: CpuModel) -> int:
    return cpu.register_count * 3 // 4


def select_cpu_split_count(block_count: int, max_split_count: int, cpu: CpuModel) -> int:
    """Return the number of splits of K that balances `block_count` blocks over the cores."""
    max_split_count = min(
        ceil_div(_MAX_TASKS_PER_CORE * cpu.core_count, block_count), max_split_count
    )

    def estimate_time(split_count: int) -> float:
        tasks_per_core = ceil_div(block_count * split_count, cpu.core_count)
        return (tasks_per_core + _SPLIT_OVERHEAD) / split_count

    return min(range(1, max_split_count + 1), key=estimate_time)
