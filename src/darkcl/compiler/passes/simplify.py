"""Rewrite a graph for inference, so that it is cheaper or easier to fuse."""

from dataclasses import replace

from darkcl.compiler.passes.deconvolution import match_deconvolution
from darkcl.ir.analysis import remove_dead_nodes
from darkcl.ir.graph import Graph, Node
from darkcl.ir.ops import Concat, Conv, Dropout, Pool

MAX_POOL_2X2 = Pool("max", size=2, stride=(2, 2), padding=0)


def simplify_graph(graph: Graph) -> Graph:
    """Remove dropout, move pools before routes, chain SPP pools and recognize deconvolutions."""
    nodes: list[Node] = []
    new_indices: list[int] = []
    for node in graph.nodes:
        inputs = tuple(new_indices[index] for index in node.inputs)
        new_indices.append(_append_rewritten_node(replace(node, inputs=inputs), nodes))
    return remove_dead_nodes(graph.replace_nodes(nodes, new_indices))[0]


def _append_rewritten_node(node: Node, nodes: list[Node]) -> int:
    """Append the nodes that compute `node`, and return the index of its result."""
    if isinstance(node.op, Dropout):
        return node.inputs[0]
    if node.op == MAX_POOL_2X2 and _is_concat_of_convolutions(nodes[node.inputs[0]], nodes):
        node = _move_pool_before_concat(node, nodes)
    elif _get_spp_window_size(node):
        node = _reuse_smaller_spp_pool(node, nodes)
    nodes.append(match_deconvolution(node, nodes))
    return len(nodes) - 1


def _is_concat_of_convolutions(node: Node, nodes: list[Node]) -> bool:
    return isinstance(node.op, Concat) and all(isinstance(nodes[i].op, Conv) for i in node.inputs)


def _move_pool_before_concat(pool: Node, nodes: list[Node]) -> Node:
    """Append a pool for each concatenated convolution, whose epilogue can then compute it."""
    pool_indices = []
    for conv_index in nodes[pool.inputs[0]].inputs:
        shape = pool.shape._replace(channels=nodes[conv_index].shape.channels)
        nodes.append(replace(pool, inputs=(conv_index,), shape=shape))
        pool_indices.append(len(nodes) - 1)
    return replace(pool, op=Concat(), inputs=tuple(pool_indices))


def _make_spp_pool(window_size: int) -> Pool:
    """Make a centered max-pool of stride 1, as in spatial pyramid pooling (SPP) blocks."""
    return Pool("max", window_size, stride=(1, 1), padding=window_size // 2)


def _get_spp_window_size(node: Node) -> int:
    """Return the window size of an SPP pool, or 0 for any other node."""
    op = node.op
    if isinstance(op, Pool) and op.size % 2 == 1 and op == _make_spp_pool(op.size):
        return op.size
    return 0


def _reuse_smaller_spp_pool(node: Node, nodes: list[Node]) -> Node:
    """Pool an earlier pool's result: a 9x9 maximum is the 5x5 maximum of 5x5 maxima."""
    window_size = _get_spp_window_size(node)
    receptive_fields = {node.inputs[0]: 1}  # by node index, in pixels of the pool's input
    for index in range(node.inputs[0] + 1, len(nodes)):
        other = nodes[index]
        other_size = _get_spp_window_size(other)
        if other_size and other.inputs[0] in receptive_fields and other.shape == node.shape:
            receptive_fields[index] = receptive_fields[other.inputs[0]] + other_size - 1
    smaller_indices = [index for index, size in receptive_fields.items() if size < window_size]
    best_index = max(smaller_indices, key=lambda index: receptive_fields[index], default=None)
    if best_index is None or nodes[best_index].shape != node.shape:
        return node
    remaining_size = window_size - receptive_fields[best_index] + 1
    return replace(node, op=_make_spp_pool(remaining_size), inputs=(best_index,))
