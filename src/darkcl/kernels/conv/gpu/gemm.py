"""What the matrix products without matrix instructions share: split-K, ranking and launches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import ClassVar, NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.gpu.arithmetic import Arithmetic
from darkcl.kernels.conv.gpu.common import (
    QUAD_CHANNELS,
    WINOGRAD_POINT_COUNT,
    PackedWeights,
    WeightLayout,
    list_source_variants,
    pack_weight_matrix,
)
from darkcl.kernels.conv.gpu.cost import estimate_launch_cycles, estimate_transfer_cycles
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelConfig
from darkcl.kernels.launch import ArgumentLike, Grid, Launch, build_launch
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import FLOAT_BYTES, Storage, get_element_size
from darkcl.utils.integers import ceil_div, round_up

_SPLIT_COUNTS = 2, 3, 4, 6, 8, 12, 16, 24, 32
_MAX_SPLIT_ITEMS_PER_UNIT = 1024
_MAX_SPLIT_CONFIGS_PER_TILE = 2


class GemmPlan(NamedTuple):
    """How one tile divides one problem. See `gemm.cl` for M, N and K.

    Attributes:
        block_n: Filters of a work-group.
        block_k: Quads of K per iteration.
        local_bytes: Local memory of a work-group.
        iteration_cost: The work of one work-item in one iteration, in multiply-adds.
        half_weights: Whether the packed weights are fp16.
        defines: Those that the template needs besides the config and the defines of `gemm.cl`.
    """

    m_block_count: int
    block_n: int
    block_k: int
    k_quad_count: int
    work_group_size: int
    local_bytes: int
    iteration_cost: float
    weight_layout: WeightLayout
    half_weights: bool
    defines: Mapping[str, Define]

    def count_iterations(self, split_count: int) -> int:
        return ceil_div(self.k_quad_count, self.block_k * split_count)

    def count_work_groups(self, problem: ConvProblem, split_count: int) -> int:
        return self.m_block_count * ceil_div(problem.target.channels, self.block_n) * split_count


class GemmAlgorithm(ABC):
    """A convolution algorithm whose template includes `gemm.cl`. A config is a tile and SPLIT_K."""

    template: ClassVar[str]
    entry: ClassVar[str]

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic

    @abstractmethod
    def list_tiles(
        self, problem: ConvProblem, capabilities: Capabilities
    ) -> Iterable[KernelConfig]:
        """Return the tiles that support `problem` and fit the device's registers."""

    @abstractmethod
    def plan_kernel(self, problem: ConvProblem, config: KernelConfig) -> GemmPlan: ...

    def list_configs(
        self, problem: ConvProblem, capabilities: Capabilities
    ) -> Sequence[KernelConfig]:
        if problem.groups > 1 or not self.arithmetic.is_supported(problem, capabilities):
            return []
        candidates = []
        for tile in self.list_tiles(problem, capabilities):
            plan = self.plan_kernel(problem, tile)
            if (
                plan.work_group_size > capabilities.max_group_size
                or plan.local_bytes > capabilities.local_memory
            ):
                continue
            unsplit, *splits = (
                (_estimate_cycles(problem, plan, split_count, capabilities), split_count)
                for split_count in _iterate_split_counts(problem, plan, capabilities)
            )
            for cycles, split_count in (unsplit, *sorted(splits)[:_MAX_SPLIT_CONFIGS_PER_TILE]):
                candidates.append((cycles, {**tile, "SPLIT_K": split_count}))
        return [config for _, config in sorted(candidates, key=itemgetter(0))]

    def list_variants(self, problem: ConvProblem, config: KernelConfig) -> Sequence[str]:
        variants = list_source_variants(problem)
        if config["SPLIT_K"] > 1:
            variants.append("split")
        return variants

    def estimate_cycles(
        self, problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
    ) -> float:
        plan = self.plan_kernel(problem, config)
        return _estimate_cycles(problem, plan, config["SPLIT_K"], capabilities)

    def build_launches(
        self, problem: ConvProblem, config: KernelConfig, capabilities: Capabilities
    ) -> ConvKernels:
        plan, split_count = self.plan_kernel(problem, config), config["SPLIT_K"]
        weights = _pack_weights(problem, plan, split_count, capabilities)
        outputs: Sequence[ArgumentLike] = problem.epilogue_arguments
        reductions = []
        if split_count > 1:
            partials = Storage(_count_partial_bytes(problem, split_count, capabilities))
            outputs = [partials]
            reductions = [_build_split_reduction(problem, partials, split_count, capabilities)]
        work_group_count = plan.count_work_groups(problem, split_count)
        convolution = build_launch(
            self.template,
            self.entry,
            capabilities,
            Grid.for_work_groups(work_group_count, plan.work_group_size),
            defines={
                **problem.get_defines(),
                **config,
                **plan.defines,
                **weights.defines,
                **self.arithmetic.get_defines(capabilities),
                "BLOCK_N": plan.block_n,
                "ITERATION_COUNT": plan.count_iterations(split_count),
            },
            arguments=[problem.source, weights.storage, *outputs],
            flops=problem.flops,
            bytes_accessed=problem.min_bytes_accessed,
        )
        return ConvKernels([weights.launch], [convolution, *reductions])


def count_k_quads(problem: ConvProblem) -> int:
    return problem.tap_count * ceil_div(problem.source.channels, QUAD_CHANNELS)


def _iterate_split_counts(
    problem: ConvProblem, plan: GemmPlan, capabilities: Capabilities
) -> Iterator[int]:
    yield 1
    max_item_count = _MAX_SPLIT_ITEMS_PER_UNIT * capabilities.compute_units
    for split_count in _SPLIT_COUNTS:
        item_count = plan.count_work_groups(problem, split_count) * plan.work_group_size
        if plan.count_iterations(split_count) < 2 or item_count > max_item_count:
            return
        yield split_count


def _estimate_cycles(
    problem: ConvProblem, plan: GemmPlan, split_count: int, capabilities: Capabilities
) -> float:
    byte_count = problem.min_bytes_accessed
    if plan.weight_layout.WINOGRAD:  # Its weights have more points than taps.
        weight_bytes = problem.weight_count * get_element_size(half=plan.half_weights)
        byte_count += weight_bytes * WINOGRAD_POINT_COUNT // problem.tap_count - weight_bytes
    cycles = estimate_launch_cycles(
        capabilities,
        work_group_count=plan.count_work_groups(problem, split_count),
        work_group_size=plan.work_group_size,
        iteration_count=plan.count_iterations(split_count),
        iteration_cost=plan.iteration_cost,
        byte_count=byte_count,
    )
    if split_count > 1:  # The partial sums are written, and read again.
        partial_bytes = _count_partial_bytes(problem, split_count, capabilities)
        cycles += estimate_transfer_cycles(capabilities, 2 * partial_bytes)
    return cycles


def _pack_weights(
    problem: ConvProblem, plan: GemmPlan, split_count: int, capabilities: Capabilities
) -> PackedWeights:
    padded_k = plan.count_iterations(split_count) * split_count * plan.block_k * QUAD_CHANNELS
    if plan.weight_layout.WINOGRAD:  # Each point has its own K.
        row_count, rows_per_tap = WINOGRAD_POINT_COUNT * padded_k, padded_k
    else:
        row_count, rows_per_tap = padded_k, round_up(problem.source.channels, QUAD_CHANNELS)
    return pack_weight_matrix(
        problem,
        capabilities,
        row_count=row_count,
        column_count=round_up(problem.target.channels, plan.block_n),
        rows_per_tap=rows_per_tap,
        half=plan.half_weights,
        layout=plan.weight_layout,
    )


def _count_partial_bytes(problem: ConvProblem, split_count: int, capabilities: Capabilities) -> int:
    padded_filter_count = round_up(problem.target.channels, capabilities.vector_size)
    return FLOAT_BYTES * split_count * problem.target.pixel_count * padded_filter_count


def _build_split_reduction(
    problem: ConvProblem, partials: Storage, split_count: int, capabilities: Capabilities
) -> Launch:
    window_count = problem.target.pixel_count // (4 if problem.pooled else 1)
    quad_count = round_up(problem.target.channels, capabilities.vector_size) // QUAD_CHANNELS
    return build_launch(
        "conv/gpu/finish_splits.cl",
        "finish_splits",
        capabilities,
        Grid.for_items(capabilities, window_count * quad_count),
        defines={**problem.get_defines(), "SPLIT_K": split_count},
        arguments=[partials, *problem.epilogue_arguments],
    )
