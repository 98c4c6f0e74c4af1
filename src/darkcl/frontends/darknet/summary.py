"""The table of a cfg's layers, as `darkcl info` and the `darknet` command print it."""

from collections import Counter
from collections.abc import Sequence

from darkcl.frontends.darknet.metadata import CfgLayer, DarknetModel
from darkcl.frontends.darknet.weights_file import FLOAT_BYTES, LONG_HEADER_BYTES
from darkcl.ir import ops
from darkcl.ir.analysis import count_node_flops
from darkcl.utils.text import align_columns

_COLUMN_TITLES = ("layer", "section", "", "output", "weights", "GFLOPs")
_COLUMN_ALIGNMENTS = "><<>>>"


def format_layer_table(model: DarknetModel) -> str:
    """Format one row per cfg layer, then the totals. Shapes are width x height x channels."""
    graph, layers = model.graph, model.metadata.layers
    flop_counts: Counter[int] = Counter()
    first_ops: dict[int, ops.Op] = {}
    for node in graph.nodes:
        flop_counts[node.layer_index] += count_node_flops(graph, node)
        first_ops.setdefault(node.layer_index, node.op)
    weight_counts: Counter[int] = Counter()
    for parameter in graph.parameters:
        weight_counts[parameter.layer_index] += parameter.size
    box_counts = {
        head.layer_index: head.count_candidates(graph.nodes[head.source].shape)
        for head in graph.heads
    }

    rows: list[Sequence[str]] = [_COLUMN_TITLES]
    for index, layer in enumerate(layers):
        if layer.node is None:
            details = f"{box_counts[index]:,} boxes" if index in box_counts else "unused"
        else:
            details = _format_details(index, layer, first_ops.get(index))
        weights = f"{weight_counts[index]:,}" if weight_counts[index] else ""
        gigaflops = f"{flop_counts[index] / 1e9:.3f}" if flop_counts[index] else ""
        rows.append((str(index), layer.section_type, details, str(layer.shape), weights, gigaflops))

    outputs = f"{graph.class_count:,} {'classes' if graph.is_detector else 'outputs'}"
    file_size = LONG_HEADER_BYTES + FLOAT_BYTES * weight_counts.total()
    return (
        f"{align_columns(rows, _COLUMN_ALIGNMENTS)}\n\n"
        f"Input {graph.input_shape}, {len(layers)} layers, {outputs}, "
        f"{flop_counts.total() / 1e9:.3f} GFLOPs an image\n"
        f"{weight_counts.total():,} weights, in a file of {file_size:,} bytes"
    )


def _format_details(index: int, layer: CfgLayer, op: ops.Op | None) -> str:
    words = []
    if layer.sources not in ((), (index - 1,)) or layer.section_type == "route":
        words.append(",".join(map(str, layer.sources)))
    match op:
        case ops.Conv() if layer.section_type == "convolutional":
            words.append(_format_window(op.kernel[0], op.stride))
            if op.groups > 1:
                words.append(f"groups {op.groups}")
            if op.dilation > 1:
                words.append(f"dilation {op.dilation}")
            if op.normalize:
                words.append("norm")
        case ops.Pool():
            words.append(_format_window(op.size, op.stride))
    activation = getattr(op, "activation", "linear")
    if activation != "linear":
        words.append(activation)
    return " ".join(words)


def _format_window(size: int, stride: tuple[int, int]) -> str:
    stride_y, stride_x = stride
    stride_text = str(stride_x) if stride_x == stride_y else f"{stride_x}x{stride_y}"
    return f"{size}x{size}/{stride_text}"
