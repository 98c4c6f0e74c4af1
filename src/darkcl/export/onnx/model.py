"""Assemble and save an ONNX model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import helper

from darkcl.errors import DarkclError, FormatError, UsageError
from darkcl.export.onnx.activations import export_activation
from darkcl.export.onnx.heads import export_head
from darkcl.export.onnx.operations import INPUT_NAME, ExportContext, export_op
from darkcl.export.onnx.writer import NodeWriter
from darkcl.ir.graph import Graph
from darkcl.ir.head_records import serialize_head
from darkcl.ir.heads import BOX_FIELD_COUNT
from darkcl.ir.ops import Weights
from darkcl.utils.files import write_atomically
from darkcl.utils.text import StrPath
from darkcl.version import __version__

OPSET = 17
_IR_VERSION = 8  # the one that came with this opset, so that older runtimes read the file
_MAX_WEIGHT_BYTES = 2**31 - (16 << 20)  # protobuf's limit, minus a margin for the nodes


class _Output(NamedTuple):
    name: str
    value: str
    shape: Sequence[int]  # without the batch axis


def convert_to_onnx(
    graph: Graph,
    weights: Weights,
    *,
    decode_boxes: bool = False,
    batch_size: int | None = None,
    class_names: Sequence[str] = (),
    letterbox: bool = False,
) -> onnx.ModelProto:
    """Convert a graph to an fp32 ONNX model with batch norm folded in.

    Args:
        decode_boxes: Output one (batch, candidates, 5 + classes) tensor, not the heads' inputs.
        batch_size: A fixed batch size; by default the batch axis is dynamic.
        class_names: Stored in the model's metadata.
        letterbox: Stored in the model's metadata.
    """
    if decode_boxes and not graph.is_detector:
        raise UsageError("this model has no detection layer, so it has no boxes to decode")
    if batch_size is not None and not 0 < batch_size < 2**31:
        raise UsageError(
            f"the batch size must be from 1 to {2**31 - 1}, got {batch_size}; omit it to allow any"
        )
    writer = NodeWriter()
    values = _export_nodes(writer, graph, weights)
    outputs = (
        [_export_boxes(writer, graph, values)] if decode_boxes else _list_outputs(graph, values)
    )
    for output in outputs:
        writer.nodes.append(
            helper.make_node("Identity", [output.value], [output.name], output.name)
        )
    if sum(constant.ByteSize() for constant in writer.constants) > _MAX_WEIGHT_BYTES:
        raise DarkclError("this model's weights are over the 2 GB that one ONNX file can hold")

    def make_value_info(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
        sizes: list[int | str] = [batch_size or "batch", *shape]
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)

    onnx_graph = helper.make_graph(
        writer.nodes,
        "darknet",
        inputs=[make_value_info(INPUT_NAME, graph.input_shape)],
        outputs=[make_value_info(output.name, output.shape) for output in outputs],
    )
    model = helper.make_model(
        onnx_graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="darkcl",
        producer_version=__version__,
    )
    model.graph.initializer.extend(writer.constants)  # added last, because each step above copies
    properties = {"names": json.dumps(list(class_names)), "letter_box": json.dumps(letterbox)}
    properties["heads"] = json.dumps([serialize_head(head) for head in graph.heads])
    helper.set_model_props(model, properties)
    return model


def save_onnx(path: StrPath, model: onnx.ModelProto) -> None:
    try:
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_bytes(model.SerializeToString())
    except OSError as error:
        raise FormatError(f"cannot write {path}: {error.strerror}") from error


def _export_nodes(writer: NodeWriter, graph: Graph, weights: Weights) -> list[str]:
    """Return the name of the ONNX value that holds each node's result."""
    values = [INPUT_NAME]
    for node in graph.nodes[1:]:
        writer.scope = f"layer{node.layer_index}"
        context = ExportContext(
            inputs=[values[index] for index in node.inputs],
            input_shape=graph.nodes[node.inputs[0]].shape if node.inputs else node.shape,
            output_shape=node.shape,
            weights=weights,
        )
        result = export_op(node.op, writer, context)
        values.append(export_activation(writer, getattr(node.op, "activation", "linear"), result))
    return values


def _list_outputs(graph: Graph, values: Sequence[str]) -> list[_Output]:
    names = [f"head{index}" for index in range(len(graph.heads))] or ["output"]
    return [
        _Output(name, values[node], graph.nodes[node].shape)
        for name, node in zip(names, graph.outputs, strict=True)
    ]


def _export_boxes(writer: NodeWriter, graph: Graph, values: Sequence[str]) -> _Output:
    head_values, candidate_count = [], 0
    for head in graph.heads:
        writer.scope = f"layer{head.layer_index}"
        value, shape = values[head.source], graph.nodes[head.source].shape
        head_values.append(export_head(writer, head, value, shape, graph.input_shape))
        candidate_count += head.count_candidates(shape)
    boxes = writer.add_node("Concat", *head_values, axis=1)
    return _Output("boxes", boxes, (candidate_count, BOX_FIELD_COUNT + graph.class_count))
