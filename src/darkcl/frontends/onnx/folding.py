"""Fold activations, batch norms, biases and scales into the operations next to them."""

from dataclasses import replace

import numpy as np

from darkcl.ir import ops
from darkcl.ir.analysis import list_consumers, remove_dead_nodes
from darkcl.ir.graph import Graph, Node
from darkcl.ir.tensor_ops import Arithmetic, SoftmaxChannels
from darkcl.ir.weights import Float32Array, MutableWeights


def fold_graph(graph: Graph, weights: MutableWeights) -> Graph:
    """Return the graph without dead nodes. Changed tensors are added to `weights`."""
    graph = remove_dead_nodes(graph)[0]
    consumers = list_consumers(graph)
    nodes: list[Node] = []
    new_indices: list[int] = []
    for node in graph.nodes:
        # A constant is often shared, but can be folded into each of its consumers.
        exclusive_inputs = [new_indices[i] for i in node.inputs if len(consumers[i]) == 1]
        node = replace(node, inputs=tuple(new_indices[index] for index in node.inputs))
        for producer_index in exclusive_inputs:
            if op := _fold_into_producer(node, producer_index, nodes, weights):
                nodes[producer_index] = replace(nodes[producer_index], op=op)
                new_indices.append(producer_index)
                break
        else:
            nodes.append(_fold_softmax_scale(node, nodes, weights))
            new_indices.append(len(nodes) - 1)
    return remove_dead_nodes(graph.replace_nodes(nodes, new_indices))[0]


def _fold_into_producer(
    node: Node, producer_index: int, nodes: list[Node], weights: MutableWeights
) -> ops.Op | None:
    """Return the operation that computes both a producer and its only consumer `node`."""
    producer = nodes[producer_index]
    op = producer.op
    if not isinstance(op, ops.Conv | ops.Add) or op.activation != "linear":
        return None
    if isinstance(node.op, ops.Activate):
        return replace(op, activation=node.op.activation)
    affine = _match_channel_affine(node, producer_index, nodes, weights)
    if not isinstance(op, ops.Conv) or affine is None:
        return None
    (scale, offset), tensors = affine, weights[op.layer_name]
    layer_name = f"{op.layer_name}+{node.layer_index}.{len(weights)}"
    weights[layer_name] = {
        "weights": tensors["weights"] * scale[:, None, None, None],
        "bias": tensors["bias"] * scale + offset,
    }
    return replace(op, layer_name=layer_name)


def _match_channel_affine(
    node: Node, source: int, nodes: list[Node], weights: MutableWeights
) -> tuple[Float32Array, Float32Array] | None:
    """If `node` is `source * scale + offset` for each channel, return those two vectors."""
    if not isinstance(node.op, Arithmetic) or len(node.inputs) != 2:
        return None
    is_first = node.inputs[0] == source
    other = nodes[node.inputs[1 if is_first else 0]]
    is_vector = isinstance(other.op, ops.Constant) and other.shape[1:] == (1, 1)
    if not is_vector or node.shape != nodes[source].shape:
        return None
    assert isinstance(other.op, ops.Constant)
    constant = weights[other.op.layer_name]["weights"].ravel()
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    match node.op.function:
        case "add":
            return ones, constant
        case "subtract":
            return (ones, -constant) if is_first else (-ones, constant)
        case "multiply":
            return constant, zeros
        case "divide" if is_first and constant.all():
            return np.reciprocal(constant), zeros
    return None


def _fold_softmax_scale(node: Node, nodes: list[Node], weights: MutableWeights) -> Node:
    if isinstance(node.op, SoftmaxChannels):
        scaled = nodes[node.inputs[0]]
        for source in scaled.inputs:
            affine = _match_channel_affine(scaled, source, nodes, weights)
            if affine and affine[0].size == 1 and affine[0] > 0:  # an offset has no effect
                op = replace(node.op, scale=float(affine[0][0]))
                return replace(node, op=op, inputs=(source,))
    return node
