"""Graph algorithms that the front ends, the compiler and the training step share."""

from dataclasses import replace
from typing import TypeAlias

from darkcl.ir import ops
from darkcl.ir.graph import Graph, Node
from darkcl.ir.tensor_ops import MatMul

# For each node, the indices of the nodes that read it. None stands for a graph output.
Consumers: TypeAlias = list[list[int | None]]


def list_consumers(graph: Graph) -> Consumers:
    """List each node's consumers in execution order, with one entry per use."""
    consumers: Consumers = [[] for _ in graph.nodes]
    for index, node in enumerate(graph.nodes):
        for source in node.inputs:
            consumers[source].append(index)
    for output in graph.outputs:
        consumers[output].append(None)
    return consumers


def remove_dead_nodes(graph: Graph) -> tuple[Graph, dict[int, int]]:
    """Remove the nodes that no output depends on. Also return the new index of each live node."""
    live_indices = {0, *graph.outputs}
    for index in reversed(range(len(graph.nodes))):
        if index in live_indices:
            live_indices.update(graph.nodes[index].inputs)
    new_indices = {old: new for new, old in enumerate(sorted(live_indices))}
    live_nodes = (graph.nodes[index] for index in new_indices)
    nodes = [
        replace(node, inputs=tuple(new_indices[source] for source in node.inputs))
        for node in live_nodes
    ]
    return graph.replace_nodes(nodes, new_indices), new_indices


def count_node_flops(graph: Graph, node: Node) -> int:
    """Count the operations of convolutions and matrix products, for one image."""
    match node.op:
        case ops.Conv(kernel=(height, width), groups=groups):
            fan_in = height * width * graph.nodes[node.inputs[0]].shape.channels // groups
        case ops.Local(size=size):
            fan_in = size * size * graph.nodes[node.inputs[0]].shape.channels
        case MatMul():
            fan_in = graph.nodes[node.inputs[0]].shape.channels
        case _:
            fan_in = 0
    return 2 * fan_in * node.shape.size
