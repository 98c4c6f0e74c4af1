"""Recognize transposed convolutions, so that their inserted zeros are never multiplied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from darkcl.ir.graph import Node
from darkcl.ir.ops import Conv, Op
from darkcl.ir.rearrange import StridedCopy


@dataclass(frozen=True)
class Deconvolve(Op):
    """`conv` applied to the input with `stride - 1` zeros inserted between its pixels."""

    conv: Conv
    stride: int


def match_deconvolution(node: Node, nodes: Sequence[Node]) -> Node:
    """Replace a convolution of a zero-inserted tensor by a `Deconvolve`; else return `node`."""
    if not isinstance(node.op, Conv):
        return node
    source = nodes[node.inputs[0]]
    if (
        not isinstance(source.op, StridedCopy)
        or source.op.output_stride == 1
        or source.layer_index != node.layer_index
    ):
        return node
    stride = source.op.output_stride
    _, input_height, input_width = nodes[source.inputs[0]].shape
    if min(*node.op.kernel, input_height, input_width) < stride:
        return node  # some phase of the output would have no tap, or no input pixel
    return replace(node, op=Deconvolve(node.op, stride), inputs=source.inputs)
