"""The blocking of the weight gradients that work through local memory; see `gpu_common.cl`."""

from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.launch import Grid
from darkcl.utils.integers import ceil_div, round_up

_MIN_SPLIT_PIXELS = 256  # a smaller split costs more to reduce than it saves
_SPLIT_OVERHEAD_PIXELS = 2 * _MIN_SPLIT_PIXELS
_MAX_WAVE_COUNT = 4


class GradientBlocking(NamedTuple):
    """The fields are defines of `gpu_common.cl`."""

    TAP_CHANNELS: int
    BLOCK_M: int
    BLOCK_N: int
    BLOCK_K: int
    WORK_GROUP_SIZE: int

    def count_blocks(self, problem: WeightGradientProblem, capabilities: Capabilities) -> int:
        size_m = problem.tap_count * self.TAP_CHANNELS
        size_n = round_up(problem.filter_count, capabilities.vector_size) // problem.groups
        return problem.groups * ceil_div(size_m, self.BLOCK_M) * ceil_div(size_n, self.BLOCK_N)

    def estimate_cost(
        self, problem: WeightGradientProblem, capabilities: Capabilities, load_cost: int
    ) -> int:
        """Multiplication grows with a block's area, and loading, at `load_cost`, with its sides."""
        block_cost = self.BLOCK_M * self.BLOCK_N + load_cost * (self.BLOCK_M + self.BLOCK_N)
        return self.count_blocks(problem, capabilities) * block_cost

    def select_split_count(
        self, problem: WeightGradientProblem, capabilities: Capabilities, resident_count: int
    ) -> int:
        """Return the splits of K, if a compute unit holds `resident_count` work-groups."""
        wave_size = resident_count * capabilities.compute_units
        block_count = self.count_blocks(problem, capabilities)
        pixel_count = problem.output_gradient.pixel_count
        max_split_count = min(
            pixel_count // _MIN_SPLIT_PIXELS, ceil_div(_MAX_WAVE_COUNT * wave_size, block_count)
        )

        def estimate_time(split_count: int) -> float:
            wave_count = ceil_div(block_count * split_count, wave_size)
            return wave_count * (pixel_count / split_count + _SPLIT_OVERHEAD_PIXELS)

        split_count = min(range(1, max(max_split_count, 1) + 1), key=estimate_time)
        # Drop the splits that rounding to whole steps would leave empty.
        step_count = ceil_div(pixel_count, self.BLOCK_K)
        return ceil_div(step_count, ceil_div(step_count, split_count))

    def make_grid(
        self, problem: WeightGradientProblem, capabilities: Capabilities, split_count: int
    ) -> Grid:
        work_group_count = self.count_blocks(problem, capabilities) * split_count
        return Grid.for_work_groups(work_group_count, self.WORK_GROUP_SIZE)
