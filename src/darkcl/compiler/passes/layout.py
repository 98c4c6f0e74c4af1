"""Assign a tensor view to each node. Most routes become aliases, and need no kernel."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from darkcl.compiler.passes.deconvolution import Deconvolve
from darkcl.compiler.passes.stem import NHWC4_CHANNEL_COUNT, JoinPixelBlocks
from darkcl.ir.analysis import list_consumers
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Concat, Constant, Conv, Local, Slice, Softmax
from darkcl.ir.tensor_ops import Arithmetic
from darkcl.kernels.tensor import TensorView

_MIN_HALF_ELEMENT_COUNT = 2**18


class ChannelCopy(NamedTuple):
    target: TensorView
    source: TensorView


@dataclass(frozen=True)
class TensorLayout:
    """The result of `assign_layout`.

    Attributes:
        views: The tensor of each node.
        copies: For each `Concat` and `Slice` node, the copies that it still needs, in order.
    """

    views: list[TensorView]
    copies: dict[int, list[ChannelCopy]]


class _ChannelPosition(NamedTuple):
    node_index: int
    first_channel: int


def assign_layout(
    graph: Graph,
    batch_size: int,
    channel_alignment: int,
    *,
    half: bool,
    half_indices: Collection[int] = (),
    persistent_indices: Collection[int] = (),
) -> TensorLayout:
    """Lay out all tensors. The input and the nodes in `persistent_indices` outlive a run.

    `half` stores the tensors in fp16. Without it, that applies only to a storage whose nodes are
    all in `half_indices`, and which is too large for a CPU core's cache.
    """
    alias_parents = _find_alias_parents(graph, channel_alignment)
    roots = [_find_alias_root(alias_parents, index) for index in range(len(graph.nodes))]
    persistent_roots = {roots[index].node_index for index in (0, *persistent_indices)}
    has_nhwc4_input = 0 not in persistent_indices and _supports_nhwc4_input(graph)
    fp32_roots = _find_fp32_roots(graph, roots)

    fp32_only_roots = persistent_roots | {
        root.node_index for index, root in enumerate(roots) if index not in half_indices
    }

    def allocate_view(index: int) -> TensorView:
        node = graph.nodes[index]
        channel_count, height, width = node.shape
        # Small probabilities would underflow in fp16.
        is_final_softmax = index in persistent_indices and isinstance(node.op, Softmax)
        requires_fp32 = is_final_softmax or index in fp32_roots
        is_large = batch_size * channel_count * height * width >= _MIN_HALF_ELEMENT_COUNT
        return TensorView.create_dense(
            batch_size,
            height,
            width,
            channel_count,
            vector_size=NHWC4_CHANNEL_COUNT
            if index == 0 and has_nhwc4_input
            else channel_alignment,
            half=(half or (is_large and index not in fp32_only_roots)) and not requires_fp32,
            persistent=index in persistent_roots,
        )

    root_views = {index: allocate_view(index) for index in {root.node_index for root in roots}}
    views = [
        root_views[root.node_index].slice_channels(root.first_channel, node.shape.channels)
        for root, node in zip(roots, graph.nodes, strict=True)
    ]
    return TensorLayout(views, _list_copies(graph, views))


def _find_fp32_roots(graph: Graph, roots: list[_ChannelPosition]) -> set[int]:
    """Find the storages of the arithmetic after the last convolutions.

    It decodes boxes, and fp16 would round coordinates above 1024 to whole pixels.
    """
    nodes = graph.nodes
    half_indices = {0}  # convolutions read and write one element type
    for index in reversed(range(len(nodes))):
        if index in half_indices or isinstance(nodes[index].op, Conv | Deconvolve | Local):
            half_indices |= {index, *nodes[index].inputs}
    fp32_indices: set[int] = set()
    for index, node in enumerate(nodes):
        if isinstance(node.op, Arithmetic) or not fp32_indices.isdisjoint(node.inputs):
            constants = (i for i in node.inputs if isinstance(nodes[i].op, Constant))
            fp32_indices |= {index, *constants}
    half_roots = {roots[index].node_index for index in half_indices}
    return {roots[index].node_index for index in fp32_indices} - half_roots


def _supports_nhwc4_input(graph: Graph) -> bool:
    """Return whether the input can be padded to 4 channels, which only first layers read."""
    ops = [graph.nodes[index].op for index in list_consumers(graph)[0] if index is not None]
    reads_nhwc4 = (
        op == JoinPixelBlocks() or (isinstance(op, Conv) and op.groups == 1) for op in ops
    )
    return graph.input_shape.channels <= NHWC4_CHANNEL_COUNT and all(reads_nhwc4)


def _find_alias_parents(graph: Graph, alignment: int) -> dict[int, _ChannelPosition]:
    """Map each node that is stored inside another node to its position there."""
    alias_parents: dict[int, _ChannelPosition] = {}
    for index, node in enumerate(graph.nodes):
        if isinstance(node.op, Slice) and node.op.start % alignment == 0:
            alias_parents[index] = _ChannelPosition(node.inputs[0], node.op.start)
        elif isinstance(node.op, Concat):
            for input_index, start in list_concat_offsets(graph, index):
                # A producer writes full vectors, which must not overlap the next input's channels.
                end = start + graph.nodes[input_index].shape.channels
                has_aligned_end = end % alignment == 0 or end == node.shape.channels
                is_aligned = start % alignment == 0 and has_aligned_end
                if is_aligned and input_index != 0 and input_index not in alias_parents:
                    alias_parents[input_index] = _ChannelPosition(index, start)
    return alias_parents


def _find_alias_root(alias_parents: dict[int, _ChannelPosition], index: int) -> _ChannelPosition:
    first_channel = 0
    while index in alias_parents:
        index, offset = alias_parents[index]
        first_channel += offset
    return _ChannelPosition(index, first_channel)


def _list_copies(graph: Graph, views: list[TensorView]) -> dict[int, list[ChannelCopy]]:
    copies: dict[int, list[ChannelCopy]] = {}
    for index, node in enumerate(graph.nodes):
        if isinstance(node.op, Concat):
            node_copies = [
                ChannelCopy(
                    views[index].slice_channels(start, views[source].channels), views[source]
                )
                for source, start in list_concat_offsets(graph, index)
            ]
        elif isinstance(node.op, Slice):
            source_view = views[node.inputs[0]].slice_channels(node.op.start, node.shape.channels)
            node_copies = [ChannelCopy(views[index], source_view)]
        else:
            continue
        copies[index] = [copy for copy in node_copies if copy.target != copy.source]
    return copies


def list_concat_offsets(graph: Graph, concat_index: int) -> list[tuple[int, int]]:
    """List each input of a `Concat` node with its first channel in the result."""
    inputs = graph.nodes[concat_index].inputs
    starts = accumulate((graph.nodes[index].shape.channels for index in inputs), initial=0)
    return list(zip(inputs, starts, strict=False))
