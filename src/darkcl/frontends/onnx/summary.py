"""What `darkcl info` prints about an ONNX file. Importing this does not import onnx."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darkcl.ir import ops
from darkcl.ir.analysis import count_node_flops
from darkcl.ir.graph import Graph
from darkcl.utils.text import align_columns

_COLUMN_TITLES = ("layer", "operator", "name", "output", "weights", "GFLOPs")
_COLUMN_ALIGNMENTS = "><<>>>"


@dataclass(frozen=True, kw_only=True)
class OnnxMetadata:
    """The parts of an ONNX model that the IR does not represent.

    Attributes:
        layers: The operator and the name of each ONNX node, by layer index.
        data_paths: The files of external data.
    """

    description: str
    opset: int
    output_shapes: str
    layers: Sequence[tuple[str, str]]
    data_paths: Sequence[Path]


def format_node_table(graph: Graph, weights: ops.Weights, metadata: OnnxMetadata) -> str:
    """Format a row for each operation that remains after folding, and then the totals."""
    rows: list[Sequence[str]] = [_COLUMN_TITLES]
    total_flops = total_weights = 0
    for node in graph.nodes[1:]:
        if isinstance(node.op, ops.Constant | ops.Slice):
            continue
        tensors = weights[node.op.layer_name].values() if isinstance(node.op, ops.Conv) else ()
        weight_count, flop_count = sum(t.size for t in tensors), count_node_flops(graph, node)
        total_flops, total_weights = total_flops + flop_count, total_weights + weight_count
        operator = getattr(node.op, "function", type(node.op).__name__)
        activation = getattr(node.op, "activation", "linear")
        rows.append(
            (
                str(node.layer_index),
                operator if activation == "linear" else f"{operator} {activation}",
                metadata.layers[node.layer_index][1],
                str(node.shape),
                f"{weight_count:,}" if weight_count else "",
                f"{flop_count / 1e9:.3f}" if flop_count else "",
            )
        )
    classes = "" if graph.image_refusal else f", {graph.class_count:,} classes"
    return (
        f"{align_columns(rows, _COLUMN_ALIGNMENTS)}\n\n"
        f"ONNX opset {metadata.opset}: {metadata.description}{classes}\n"
        f"Input {graph.input_shape}, {total_flops / 1e9:.3f} GFLOPs an image, "
        f"{total_weights:,} weights\n"
        f"Outputs: {metadata.output_shapes}"
    )
