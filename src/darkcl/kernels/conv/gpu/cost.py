"""A rough model of a launch's duration on a GPU. A calibration scales it for each algorithm."""

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import DEFAULT_WORK_GROUP_SIZE
from darkcl.utils.integers import ceil_div

# In multiply-adds, for one quad.
LOCAL_READ_COST = 4
GLOBAL_LOAD_COST = 16
STAGING_COST = 24  # from global memory to local memory

_ITERATION_LATENCY_CYCLES = 300


def estimate_launch_cycles(
    capabilities: Capabilities,
    *,
    work_group_count: int,
    work_group_size: int,
    iteration_count: int,
    iteration_cost: float,
    byte_count: int,
) -> float:
    """Estimate the time of the busiest compute unit.

    Args:
        iteration_count: The iterations of a work-item's loop. Each waits for global memory once.
        iteration_cost: The work of one work-item in one iteration, in multiply-adds.
        byte_count: The launch's traffic to global memory.
    """
    unit_item_count = ceil_div(work_group_count, capabilities.compute_units) * work_group_size
    throughput_cycles = unit_item_count * iteration_cost / capabilities.lanes_per_unit
    # Few work-items cannot hide latency, however little work they have.
    latency_cycles = 0.5 * throughput_cycles + iteration_cost + _ITERATION_LATENCY_CYCLES
    loop_cycles = iteration_count * max(throughput_cycles, latency_cycles)
    return loop_cycles + estimate_transfer_cycles(capabilities, byte_count)


def estimate_item_cycles(
    capabilities: Capabilities,
    *,
    item_count: int,
    iteration_count: int,
    iteration_cost: float,
    byte_count: int,
) -> float:
    """Apply `estimate_launch_cycles` to the grid of `Grid.for_items`."""
    return estimate_launch_cycles(
        capabilities,
        work_group_count=ceil_div(item_count, DEFAULT_WORK_GROUP_SIZE),
        work_group_size=DEFAULT_WORK_GROUP_SIZE,
        iteration_count=iteration_count,
        iteration_cost=iteration_cost,
        byte_count=byte_count,
    )


def estimate_transfer_cycles(capabilities: Capabilities, byte_count: int) -> float:
    """Estimate the time of a launch that only reads and writes global memory."""
    return capabilities.launch_cycles + byte_count / capabilities.bytes_per_cycle
