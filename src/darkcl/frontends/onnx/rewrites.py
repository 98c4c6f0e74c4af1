"""Rewrite convolutions and their weights into forms that do less work."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darkcl.frontends.onnx.builder import MAX_CHANNEL_ALIGNMENT
from darkcl.ir import ops
from darkcl.ir.analysis import Consumers, list_consumers, remove_dead_nodes
from darkcl.ir.graph import Graph, Node
from darkcl.ir.weights import Float32Array, MutableWeights


class _GraphRewriter:
    """Collects the nodes of a new graph. `new_indices` maps the old graph's nodes to them."""

    def __init__(self, graph: Graph, weights: MutableWeights) -> None:
        self.graph, self.weights = graph, weights
        self.nodes: list[Node] = []
        self.new_indices: dict[int, int] = {}

    def add_node(self, origin: Node, op: ops.Op, inputs: Sequence[int], channel_count: int) -> int:
        """Add a node with the grid and the layer of `origin`. `inputs` are new indices."""
        shape = origin.shape._replace(channels=channel_count)
        self.nodes.append(replace(origin, op=op, inputs=tuple(inputs), shape=shape))
        return len(self.nodes) - 1

    def add_convolution(
        self, origin: Node, op: ops.Conv, source: int, filters: Float32Array, bias: Float32Array
    ) -> int:
        layer_name = f"{op.layer_name}/{len(self.weights)}"
        self.weights[layer_name] = {"weights": np.ascontiguousarray(filters), "bias": bias}
        return self.add_node(origin, replace(op, layer_name=layer_name), [source], len(filters))

    def copy_node(self, node: Node) -> int:
        return self.add_node(node, node.op, self.map_indices(node.inputs), node.shape.channels)

    def map_indices(self, old_indices: Sequence[int]) -> list[int]:
        return [self.new_indices[index] for index in old_indices]

    def build_graph(self) -> Graph:
        return remove_dead_nodes(self.graph.replace_nodes(self.nodes, self.new_indices))[0]


def rewrite_convolutions(graph: Graph, weights: MutableWeights) -> Graph:
    """Return an equal graph. Changed tensors are added to `weights`."""
    return _convolve_before_upsampling(_merge_siblings(graph, weights), weights)


def _is_dense_convolution(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups == 1


# Siblings


def _merge_siblings(graph: Graph, weights: MutableWeights) -> Graph:
    """Merge equal convolutions of one input, which is then read and transformed once."""
    rewriter, consumers = _GraphRewriter(graph, weights), list_consumers(graph)
    pairs = {min(pair): pair for pair in _list_sibling_pairs(graph, consumers)}
    for index, node in enumerate(graph.nodes):
        if index in pairs:
            _add_merged_pair(rewriter, pairs[index])
        elif isinstance(node.op, ops.Concat):
            rewriter.new_indices[index] = _add_widened_concat(rewriter, node)
        elif index not in rewriter.new_indices:
            rewriter.new_indices[index] = rewriter.copy_node(node)
    return rewriter.build_graph()


def _list_sibling_pairs(graph: Graph, consumers: Consumers) -> list[tuple[int, int]]:
    """Return pairs in the order in which no concatenation has to copy either of them."""
    siblings = defaultdict(list)
    for index, node in enumerate(graph.nodes):
        if isinstance(node.op, ops.Conv) and node.op.groups == 1:
            readers = [graph.nodes[i].op for i in consumers[index] if i is not None]
            # A layer that fuses with its reader gains more from that.
            if node.shape.channels % MAX_CHANNEL_ALIGNMENT == 0 and not any(
                map(_can_fuse, readers)
            ):
                siblings[node.inputs, node.shape[1:], replace(node.op, layer_name="")].append(index)
    return [
        pair
        for indices in siblings.values()
        for first, second in zip(indices[::2], indices[1::2], strict=False)
        for pair in _list_free_orders(graph, consumers, first, second)[:1]
    ]


def _can_fuse(op: ops.Op) -> bool:
    return isinstance(op, ops.Pool | ops.Upsample) or (isinstance(op, ops.Conv) and op.groups > 1)


def _list_free_orders(
    graph: Graph, consumers: Consumers, first: int, second: int
) -> list[tuple[int, int]]:
    readers = {i for i in consumers[first] + consumers[second] if i is not None}
    concats = [graph.nodes[i].inputs for i in readers if isinstance(graph.nodes[i].op, ops.Concat)]

    def is_free(left: int, right: int) -> bool:
        if len(concats) != 1:
            return not concats
        [inputs] = concats
        if len(set(inputs)) < len(inputs):
            return False
        if left in inputs and right in inputs:
            return inputs.index(right) == inputs.index(left) + 1
        return inputs[0] == right or inputs[-1] == left

    return [pair for pair in ((first, second), (second, first)) if is_free(*pair)]


def _add_merged_pair(rewriter: _GraphRewriter, pair: tuple[int, int]) -> None:
    nodes = [rewriter.graph.nodes[index] for index in pair]
    conv_ops = [node.op for node in nodes if isinstance(node.op, ops.Conv)]
    filters, bias = (
        np.concatenate([rewriter.weights[op.layer_name][name] for op in conv_ops])
        for name in ("weights", "bias")
    )
    [source] = rewriter.map_indices(nodes[0].inputs)
    merged = rewriter.add_convolution(nodes[0], conv_ops[0], source, filters, bias)
    for index, node, start in zip(pair, nodes, (0, nodes[0].shape.channels), strict=True):
        channel_count = node.shape.channels
        rewriter.new_indices[index] = rewriter.add_node(
            node, ops.Slice(start), [merged], channel_count
        )


def _add_widened_concat(rewriter: _GraphRewriter, concat: Node) -> int:
    """Concatenate merged convolutions whole and slice the result, to avoid copying slices."""
    inputs: list[int] = []
    start = 0
    for position, old_index in enumerate(concat.inputs):
        index = rewriter.new_indices[old_index]
        node = rewriter.nodes[index]
        if isinstance(node.op, ops.Slice) and _is_dense_convolution(
            rewriter.graph.nodes[old_index]
        ):
            [index] = node.inputs
            if position == 0:
                start = node.op.start
            elif node.op.start:
                continue  # its sibling, just before it, has added both
        inputs.append(index)
    channel_count = sum(rewriter.nodes[index].shape.channels for index in inputs)
    widened = (
        inputs[0]
        if len(inputs) == 1
        else rewriter.add_node(concat, concat.op, inputs, channel_count)
    )
    if channel_count == concat.shape.channels:
        return widened
    return rewriter.add_node(concat, ops.Slice(start), [widened], concat.shape.channels)


# Upsampling


def _convolve_before_upsampling(graph: Graph, weights: MutableWeights) -> Graph:
    """Split a pointwise layer over an upsampled and another input, as in a feature pyramid.

    The part for the upsampled channels then runs on a quarter of the pixels.
    """
    rewriter, consumers = _GraphRewriter(graph, weights), list_consumers(graph)
    for index, node in enumerate(graph.nodes):
        if _reads_upsampled_concat(graph, consumers, index):
            rewriter.new_indices[index] = _add_split_convolution(rewriter, node)
        else:
            rewriter.new_indices[index] = rewriter.copy_node(node)
    return rewriter.build_graph()


def _reads_upsampled_concat(graph: Graph, consumers: Consumers, index: int) -> bool:
    node = graph.nodes[index]
    if not isinstance(node.op, ops.Conv) or consumers[node.inputs[0]] != [index]:
        return False
    concat = graph.nodes[node.inputs[0]]
    is_pointwise = node.op == ops.Conv(node.op.layer_name, (1, 1), activation=node.op.activation)
    if not (
        is_pointwise and isinstance(concat.op, ops.Concat) and node.shape[1:] == concat.shape[1:]
    ):
        return False
    is_upsampled = [isinstance(graph.nodes[i].op, ops.Upsample) for i in concat.inputs]
    return sorted(is_upsampled) == [False, True]


def _add_split_convolution(rewriter: _GraphRewriter, node: Node) -> int:
    assert isinstance(node.op, ops.Conv)
    old_nodes, tensors = rewriter.graph.nodes, rewriter.weights[node.op.layer_name]
    inputs = old_nodes[node.inputs[0]].inputs
    filter_parts = np.split(tensors["weights"], [old_nodes[inputs[0]].shape.channels], axis=1)
    (upsampled, coarse_filters), (lateral, lateral_filters) = sorted(
        zip(inputs, filter_parts, strict=True),
        key=lambda part: not isinstance(old_nodes[part[0]].op, ops.Upsample),
    )
    upsample, linear_op = old_nodes[upsampled], replace(node.op, activation="linear")
    [coarse_source] = upsample.inputs
    bias, filter_count = tensors["bias"], node.shape.channels

    coarse = rewriter.add_convolution(
        replace(node, shape=old_nodes[coarse_source].shape),
        linear_op,
        rewriter.new_indices[coarse_source],
        coarse_filters,
        np.zeros_like(bias),
    )
    # The upsampling and the sum both become epilogues.
    coarse = rewriter.add_node(node, upsample.op, [coarse], filter_count)
    fine = rewriter.add_convolution(
        node, linear_op, rewriter.new_indices[lateral], lateral_filters, bias
    )
    return rewriter.add_node(node, ops.Add(node.op.activation), [fine, coarse], filter_count)
