"""Load an ONNX file as graphs and weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from darkcl.errors import FormatError
from darkcl.frontends.onnx.file import read_onnx_file
from darkcl.frontends.onnx.folding import fold_graph
from darkcl.frontends.onnx.importer import GraphImporter
from darkcl.frontends.onnx.metadata import read_class_names, select_input_shape
from darkcl.frontends.onnx.outputs import build_array_graph
from darkcl.frontends.onnx.recognition.recognize import recognize_task
from darkcl.frontends.onnx.recognition.task import Task, UnknownTaskError
from darkcl.frontends.onnx.rewrites import rewrite_convolutions
from darkcl.frontends.onnx.summary import OnnxMetadata
from darkcl.frontends.onnx.tensor import MappedTensor
from darkcl.ir.graph import Graph
from darkcl.ir.heads import PredictionHead, SelectionHead
from darkcl.ir.weights import MutableWeights


@dataclass(frozen=True, kw_only=True)
class OnnxModel:
    """An imported file.

    Attributes:
        graph: What runs on images. It omits what no box depends on, such as masks.
        forward_graph: What computes the file's outputs.
        class_names: Those of the metadata, or empty.
        may_omit_names: Whether the file's exporter wrote no `names` property at all.
    """

    graph: Graph
    forward_graph: Graph
    weights: MutableWeights
    class_names: Sequence[str]
    may_omit_names: bool
    letterbox: bool
    metadata: OnnxMetadata


def load_onnx_model(path: Path, size: tuple[int, int] | None = None) -> OnnxModel:
    """Import a file. `size` is the (width, height) of a dynamic input."""
    file = read_onnx_file(path)
    importer = GraphImporter(file, select_input_shape(file, size))
    builder, program = importer.builder, importer.build_host_program()
    names = program.array_names if program else file.output_names
    tensors = [builder.convert_to_tensor(importer.values[name]) for name in names]
    array_graph = replace(build_array_graph(builder, tensors), host_stage=program)
    forward_graph = _optimize_graph(array_graph, builder.weights)
    output_shapes = _format_output_shapes(importer)

    try:
        task = recognize_task(importer)
    except UnknownTaskError as error:
        sentences = [
            f"{path} has no detection head that darkcl can decode. Its outputs are {output_shapes}",
            *error.args,
            "Model.forward returns the outputs for an array",
        ]
        graph = replace(forward_graph, image_refusal=". ".join(sentences))
        description, letterbox, class_names = "model for forward only", False, []
    else:
        graph = replace(
            _build_task_graph(importer, task, forward_graph), input_format=task.input_format
        )
        description, letterbox, class_names = (
            task.description,
            task.letterbox,
            read_class_names(file),
        )
        if class_names and len(class_names) != graph.class_count:
            raise FormatError(
                f"{path}: the metadata names {len(class_names)} classes, "
                f"but the model has {graph.class_count}"
            )

    layer_names = {getattr(n.op, "layer_name", None) for n in (*graph.nodes, *forward_graph.nodes)}
    return OnnxModel(
        graph=graph,
        forward_graph=graph if graph.nodes is forward_graph.nodes else forward_graph,
        weights={name: value for name, value in builder.weights.items() if name in layer_names},
        class_names=class_names,
        may_omit_names="names" not in file.metadata,
        letterbox=letterbox,
        metadata=OnnxMetadata(
            description=description,
            opset=file.opset,
            output_shapes=output_shapes,
            layers=[(node.op_type, node.name) for node in importer.nodes],
            data_paths=file.data_paths,
        ),
    )


def _build_task_graph(importer: GraphImporter, task: Task, forward_graph: Graph) -> Graph:
    if all(isinstance(head, SelectionHead) for head in task.heads):  # also a classifier
        return replace(forward_graph, heads=task.heads)
    outputs = [head.source for head in task.heads]
    outputs += [head.box_source for head in task.heads if isinstance(head, PredictionHead)]
    builder = importer.builder
    graph = replace(builder.build_graph(0), outputs=tuple(dict.fromkeys(outputs)), heads=task.heads)
    return _optimize_graph(graph, builder.weights)


def _optimize_graph(graph: Graph, weights: MutableWeights) -> Graph:
    return rewrite_convolutions(fold_graph(graph, weights), weights)


def _format_output_shapes(importer: GraphImporter) -> str:
    descriptions = []
    for name, declared_shape in zip(
        importer.file.output_names, importer.file.output_shapes, strict=True
    ):
        value = importer.values.get(name)
        if isinstance(value, MappedTensor):
            value = importer.make_placeholder(value)
        sizes = declared_shape if value is None else value.shape
        descriptions.append(f"{name} ({', '.join('N' if s is None else str(s) for s in sizes)})")
    return ", ".join(descriptions)
