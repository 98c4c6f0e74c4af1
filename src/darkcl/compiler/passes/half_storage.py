"""Find the tensors that a CPU may store in fp16 between layers, at precision int16."""

import numpy as np

from darkcl.ir.analysis import list_consumers
from darkcl.ir.graph import Graph, Node
from darkcl.ir.ops import (
    Activate,
    Add,
    Concat,
    Conv,
    GlobalMean,
    Multiply,
    Pool,
    Slice,
    Upsample,
    Weights,
)
from darkcl.ir.weights import fold_bias
from darkcl.kernels.conv.cpu.winograd_transforms import (
    MAX_WINOGRAD_KERNEL_SIZE,
    MAX_WINOGRAD_STRIDE,
)

_VECTOR_OPS = Activate, Add, Concat, GlobalMean, Multiply, Pool, Slice, Upsample
_MIN_BIAS = 2**-6


def list_half_storage_nodes(graph: Graph, weights: Weights) -> set[int]:
    """Return the nodes of ordinary magnitude whose consumers all convert fp16 as vectors."""
    tiny_indices = _find_possibly_tiny_nodes(graph, weights)
    return {
        index
        for index, consumers in enumerate(list_consumers(graph))
        if index not in tiny_indices
        and all(i is not None and _reads_vectors(graph, graph.nodes[i]) for i in consumers)
    }


def _find_possibly_tiny_nodes(graph: Graph, weights: Weights) -> set[int]:
    """An overflow of fp16 is detected, but an underflow is not. A layer's bias shows its scale."""
    tiny_indices: set[int] = set()
    for index, node in enumerate(graph.nodes):
        if isinstance(node.op, Conv):
            is_tiny = np.abs(fold_bias(weights[node.op.layer_name])).max() < _MIN_BIAS
        else:
            is_tiny = not node.inputs or not tiny_indices.isdisjoint(node.inputs)
        if is_tiny:
            tiny_indices.add(index)
    return tiny_indices


def _reads_vectors(graph: Graph, node: Node) -> bool:
    op = node.op
    if not isinstance(op, Conv):
        return isinstance(op, _VECTOR_OPS)
    is_depthwise = op.groups == graph.nodes[node.inputs[0]].shape.channels == node.shape.channels
    is_small = max(op.kernel) <= MAX_WINOGRAD_KERNEL_SIZE and max(op.stride) <= MAX_WINOGRAD_STRIDE
    return (op.groups == 1 or is_depthwise) and op.dilation == 1 and is_small
