"""Run a large strided first layer on 2x2 blocks of pixels, where Winograd's algorithm applies.

YOLOv5 and YOLOX start with a 6x6 convolution at stride 2. On the blocks, it is a 3x3 convolution of
16 channels at stride 1, which takes a CPU a quarter of the multiplications.
"""

from dataclasses import dataclass, replace

import numpy as np

from darkcl.ir.analysis import list_consumers
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Conv, Op, Weights
from darkcl.ir.shape import Shape
from darkcl.ir.weights import fold_batch_norm

NHWC4_CHANNEL_COUNT = 4


@dataclass(frozen=True)
class JoinPixelBlocks(Op):
    """Each output pixel is a 2x2 block of NHWC4 input pixels, in row-major order."""


def rewrite_stem(graph: Graph, weights: Weights) -> tuple[Graph, Weights]:
    """Return the rewritten graph and its weights, or both unchanged if it has no such layer."""
    channel_count, height, width = graph.input_shape
    if list_consumers(graph)[0] != [1] or channel_count > NHWC4_CHANNEL_COUNT:
        return graph, weights
    stem = graph.nodes[1]
    op = stem.op
    if not isinstance(op, Conv) or height % 2 or width % 2:
        return graph, weights
    if op != replace(op, kernel=(6, 6), stride=(2, 2), padding=(2, 2), dilation=1, groups=1):
        return graph, weights

    filters, bias = fold_batch_norm(weights[op.layer_name])
    filters = np.pad(filters, [(0, 0), (0, NHWC4_CHANNEL_COUNT - channel_count), (0, 0), (0, 0)])
    # The axes are filter, channel, block row, row in the block, block column, column in the block.
    filters = filters.reshape(len(filters), -1, 3, 2, 3, 2).transpose(0, 3, 5, 1, 2, 4)
    layer_name = f"{op.layer_name}/blocks"
    tensors = {"weights": filters.reshape(len(filters), -1, 3, 3).copy(), "bias": bias}

    block_shape = Shape(4 * NHWC4_CHANNEL_COUNT, height // 2, width // 2)
    block_op = Conv(layer_name, (3, 3), padding=(1, 1), activation=op.activation)
    nodes = [
        graph.nodes[0],
        replace(stem, op=JoinPixelBlocks(), shape=block_shape),
        replace(stem, op=block_op, inputs=(1,)),
        *(replace(node, inputs=tuple(i + 1 for i in node.inputs)) for node in graph.nodes[2:]),
    ]
    new_indices = [0, *range(2, len(nodes))]
    return graph.replace_nodes(nodes, new_indices), {**weights, layer_name: tensors}
