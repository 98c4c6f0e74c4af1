"""Weight packing, prefetching and problem reshaping, shared by the CPU algorithms."""

from dataclasses import replace

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.problem import ConvProblem, Filters, create_packed_storage
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import Storage, TensorView
from darkcl.utils.integers import ceil_div


def get_prefetch_defines(
    problem: ConvProblem, cpu: CpuModel, weights: Storage
) -> dict[str, Define]:
    """Return the defines that say what to prefetch, and when to bypass the cache."""
    target = problem.target
    stores_full_lines = cpu.has_avx512 and not problem.pooled and problem.residual != target
    return {
        "PREFETCH_WEIGHTS": weights.size > cpu.l2_bytes // 4,
        "PREFETCH_SOURCE": problem.source.nbytes > 2.5 * cpu.l2_bytes,
        "PREFETCH_TARGET": target.nbytes > cpu.l2_bytes // 8,
        "STREAM_STORES": target.nbytes > cpu.last_level_cache_bytes and stores_full_lines,
    }


def build_block_packing(
    problem: ConvProblem, tile_n: int, capabilities: Capabilities
) -> tuple[Launch, Storage]:
    """Return the launch that packs weights in blocks of `tile_n` vectors of filters, and where."""
    block_filters = tile_n * capabilities.vector_size
    block_count = ceil_div(problem.target.channels, block_filters)
    channel_span = compute_channel_span(problem, block_filters)
    weights = create_packed_storage(block_count * problem.tap_count * channel_span * block_filters)
    groups = problem.groups, problem.group_filters, problem.group_channels
    launch = build_launch(
        "conv/cpu/pack.cl",
        "pack",
        capabilities,
        Grid.for_tasks(block_count * tile_n),
        defines={},
        arguments=[
            *problem.filters.arguments,
            weights,
            *groups,
            *problem.kernel,
            tile_n,
            channel_span,
        ],
    )
    return launch, weights


def compute_channel_span(problem: ConvProblem, block_filters: int) -> int:
    """Return the maximum number of input channels that a block of filters reads."""
    filter_count, group_filters = problem.target.channels, problem.group_filters
    max_group_count = max(
        (min(start + block_filters, filter_count) - 1) // group_filters - start // group_filters + 1
        for start in range(0, filter_count, block_filters)
    )
    return max_group_count * problem.group_channels


def merge_depthwise_groups(problem: ConvProblem) -> ConvProblem:
    """Return a depthwise layer as one with a single input channel, whose packing has no zeros."""
    if problem.groups == 1:
        return problem
    group_stride, _, channel_stride, row_stride, column_stride = problem.filters.strides
    strides = 0, group_stride, channel_stride, row_stride, column_stride
    filters = Filters(problem.filters.values, strides)
    return replace(problem, source=problem.source.slice_channels(0, 1), filters=filters, groups=1)


def flatten_pointwise(problem: ConvProblem) -> ConvProblem:
    """Return a pointwise layer of evenly spaced pixels as one row, which saves the divisions."""
    source, target, residual = problem.source, problem.target, problem.residual
    if not problem.is_pointwise or problem.pooled or problem.upsample > 1:
        return problem
    if not all(_is_evenly_spaced(view) for view in (source, target, residual) if view):
        return problem
    return replace(
        problem,
        source=_flatten_view(source),
        target=_flatten_view(target),
        residual=residual and _flatten_view(residual),
    )


def _is_evenly_spaced(view: TensorView) -> bool:
    dense_batch_stride = view.height * view.width * view.pixel_stride
    return view.batch_stride == view.height * view.row_stride == dense_batch_stride


def _flatten_view(view: TensorView) -> TensorView:
    return replace(view, batch=1, height=1, width=view.pixel_count)
