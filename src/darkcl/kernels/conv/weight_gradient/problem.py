"""The weight gradient that an algorithm is asked to compute, and the reduction of its splits."""

from collections.abc import Mapping
from dataclasses import dataclass

from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import MatrixInstruction
from darkcl.kernels.conv.gpu.cost import estimate_transfer_cycles
from darkcl.kernels.conv.problem import get_window_defines
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import FLOAT_BYTES, BufferSlice, Storage, TensorView
from darkcl.utils.integers import ceil_div, round_up

_MAX_REDUCTION_WORK_GROUP_SIZE = 256


@dataclass(frozen=True)
class WeightGradientProblem:
    """gradient[row, column, channel, filter] += the sum over pixels of source * output_gradient

    `source` is the convolution's input, and is zero outside its bounds. `output_gradient` is the
    gradient before the activation. `channel` is relative to the filter's group. `gradient` is dense
    in that order, except that filters are padded to the device's vector size; the padding only has
    to stay finite. The order of the additions must be the same in every run.
    """

    source: TensorView
    output_gradient: TensorView
    gradient: BufferSlice
    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1
    groups: int = 1

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.source.channels == self.filter_count

    @property
    def tap_count(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def filter_count(self) -> int:
        return self.output_gradient.channels

    @property
    def gradient_row_count(self) -> int:
        """The rows of `gradient`, as a matrix with a column for each filter."""
        return self.tap_count * self.source.channels // self.groups

    @property
    def flops(self) -> int:
        return 2 * self.output_gradient.pixel_count * self.filter_count * self.gradient_row_count

    @property
    def min_bytes_accessed(self) -> int:
        gradient_bytes = FLOAT_BYTES * self.gradient_row_count * self.filter_count
        return self.source.nbytes + self.output_gradient.nbytes + 2 * gradient_bytes

    def has_aligned_groups(self, alignment: int) -> bool:
        """Return whether each group's channels and filters are multiples of `alignment`."""
        step = self.groups * alignment
        return self.source.channels % step == 0 and self.filter_count % step == 0

    def count_gradient_elements(self, capabilities: Capabilities) -> int:
        return self.gradient_row_count * round_up(self.filter_count, capabilities.vector_size)

    def get_defines(self) -> dict[str, Define]:
        return {
            "source": self.source,
            "output_gradient": self.output_gradient,
            **get_window_defines(self.kernel, self.stride, self.padding),
            "DILATION": self.dilation,
            "GROUP_COUNT": self.groups,
        }


def build_split_launches(
    template: str,
    entry: str,
    capabilities: Capabilities,
    grid: Grid,
    *,
    problem: WeightGradientProblem,
    split_count: int,
    defines: Mapping[str, Define],
    matrix_instruction: MatrixInstruction | None = None,
) -> list[Launch]:
    """Build a kernel that adds to the gradient, or that writes splits, and then their reduction."""
    result = problem.gradient
    if split_count > 1:
        result = BufferSlice(create_partials_storage(problem, split_count, capabilities))
    product = build_launch(
        template,
        entry,
        capabilities,
        grid,
        defines={**problem.get_defines(), **defines, "SPLIT_K": split_count},
        arguments=[problem.source, problem.output_gradient, result],
        flops=problem.flops,
        bytes_accessed=problem.min_bytes_accessed,
        matrix_instruction=matrix_instruction,
    )
    if split_count == 1:
        return [product]
    return [product, build_split_reduction(problem, result.storage, split_count, capabilities)]


def create_partials_storage(
    problem: WeightGradientProblem, split_count: int, capabilities: Capabilities
) -> Storage:
    return Storage(FLOAT_BYTES * split_count * problem.count_gradient_elements(capabilities))


def build_split_reduction(
    problem: WeightGradientProblem, partials: Storage, split_count: int, capabilities: Capabilities
) -> Launch:
    """Build the launch that adds the splits, each in the gradient's layout, to the gradient."""
    element_count = problem.count_gradient_elements(capabilities)
    quad_count = element_count // 4
    if capabilities.is_gpu:
        work_group_size = min(_MAX_REDUCTION_WORK_GROUP_SIZE, capabilities.max_group_size)
        slice_count = min(_select_slice_count(split_count), work_group_size)
        block_quads = work_group_size // slice_count
        grid = Grid.for_work_groups(ceil_div(quad_count, block_quads), block_quads * slice_count)
    else:
        slice_count = block_quads = 1
        grid = Grid.for_tasks(4 * capabilities.compute_units)
    return build_launch(
        "conv/weight_gradient/reduce_partials.cl",
        "reduce_partials",
        capabilities,
        grid,
        defines={"BLOCK_QUADS": block_quads, "SLICE_COUNT": slice_count},
        arguments=[partials, split_count, quad_count, problem.gradient],
        bytes_accessed=FLOAT_BYTES * element_count * (split_count + 2),
    )


def estimate_reduction_cycles(
    problem: WeightGradientProblem, split_count: int, capabilities: Capabilities
) -> float:
    """Estimate a GPU's time to write the splits and to add them, which one split does not need."""
    if split_count == 1:
        return 0
    partial_bytes = FLOAT_BYTES * split_count * problem.count_gradient_elements(capabilities)
    return estimate_transfer_cycles(capabilities, 2 * partial_bytes)


def _select_slice_count(split_count: int) -> int:
    """Return how many work-items divide the splits of one quad."""
    if split_count < 8:
        return 1
    return 8 if split_count < 128 else 32
