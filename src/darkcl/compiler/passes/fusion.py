"""Fuse shortcuts, pools and upsampling into convolution epilogues, and find convolution chains."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from darkcl.compiler.passes.simplify import MAX_POOL_2X2
from darkcl.ir.analysis import Consumers, list_consumers
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Add, Conv, Upsample


class ResidualAdd(NamedTuple):
    """An `Add` node that sums a convolution and the earlier node `residual_index`."""

    add_index: int
    residual_index: int
    activation: str


@dataclass(kw_only=True)
class FusedConv:
    """A convolution and the nodes that its epilogue computes.

    Attributes:
        stores_result: False if only the fused pool reads the full-size result.
    """

    conv_index: int
    residual_add: ResidualAdd | None = None
    pool_index: int | None = None
    upsample_index: int | None = None
    stores_result: bool = True

    @property
    def result_index(self) -> int:
        """The node that the pool or the upsampling reads."""
        return self.residual_add.add_index if self.residual_add else self.conv_index

    @property
    def node_indices(self) -> set[int]:
        indices = self.conv_index, self.result_index, self.pool_index, self.upsample_index
        return {index for index in indices if index is not None}


@dataclass(frozen=True)
class NodeStep:
    """A node that is lowered on its own."""

    node_index: int


@dataclass(frozen=True)
class ConvChainStep:
    """Consecutive convolutions, each of which is the only consumer of the previous one."""

    convolutions: list[FusedConv]


Step: TypeAlias = NodeStep | ConvChainStep


def fuse_graph(graph: Graph) -> list[Step]:
    """Group a graph's nodes into steps, in execution order."""
    consumers = list_consumers(graph)
    steps: list[Step] = []
    fused_indices: set[int] = set()
    for index, node in enumerate(graph.nodes[1:], 1):
        if index in fused_indices:
            continue
        if not isinstance(node.op, Conv):
            steps.append(NodeStep(index))
            continue
        fused = _fuse_epilogue(graph, consumers, index)
        fused_indices |= fused.node_indices
        match steps[-1:]:
            case [ConvChainStep(chain)] if consumers[chain[-1].result_index] == [index]:
                chain.append(fused)
            case _:
                steps.append(ConvChainStep([fused]))
    return steps


def find_residual_add(graph: Graph, consumers: Consumers, conv_index: int) -> ResidualAdd | None:
    """Find the shortcut that is a node's only consumer, if its other input is computed earlier."""
    add_index = _find_only_consumer(consumers, conv_index)
    if add_index is None:
        return None
    node = graph.nodes[add_index]
    other_inputs = [index for index in node.inputs if index != conv_index]
    if isinstance(node.op, Add) and len(other_inputs) == 1 and other_inputs[0] < conv_index:
        return ResidualAdd(add_index, other_inputs[0], node.op.activation)
    return None


def _fuse_epilogue(graph: Graph, consumers: Consumers, conv_index: int) -> FusedConv:
    nodes = graph.nodes
    residual_add = find_residual_add(graph, consumers, conv_index)
    fused = FusedConv(conv_index=conv_index, residual_add=residual_add)

    only_consumer = _find_only_consumer(consumers, fused.result_index)
    if only_consumer is not None:
        op = nodes[only_consumer].op
        if isinstance(op, Upsample) and op.scale == 1:
            fused.upsample_index = only_consumer

    _, height, width = nodes[conv_index].shape
    for consumer in consumers[fused.result_index]:
        if consumer is None or nodes[consumer].op != MAX_POOL_2X2:
            continue
        _, pooled_height, pooled_width = nodes[consumer].shape
        if (2 * pooled_height, 2 * pooled_width) == (height, width):
            fused.pool_index = consumer
            fused.stores_result = consumer != only_consumer
    return fused


def _find_only_consumer(consumers: Consumers, index: int) -> int | None:
    return consumers[index][0] if len(consumers[index]) == 1 else None
