"""Read and validate an ONNX file. Every floating-point tensor becomes float32."""

import graphlib
import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from darkcl.errors import FormatError
from darkcl.frontends.onnx.node import Array, OnnxNode
from darkcl.frontends.onnx.schema import decode_attribute, decode_tensor, get_stored_type, messages

MIN_OPSET = 11

_STANDARD_DOMAINS = "", "ai.onnx"
_FLOAT_TYPES = (
    messages.TensorProto.FLOAT,
    messages.TensorProto.FLOAT16,
    messages.TensorProto.BFLOAT16,
    messages.TensorProto.DOUBLE,
)
_QUANTIZED_OP_MARKERS = "Quantize", "Dequantize", "QLinear", "QGemm", "Integer", "NBits"


@dataclass(frozen=True, kw_only=True)
class OnnxFile:
    """A graph with one input.

    Attributes:
        input_shape: The batch size, channels, height and width; None where the file leaves it open.
        data_paths: The files of external data.
    """

    path: Path
    nodes: Sequence[OnnxNode]
    constants: Mapping[str, Array]
    input_name: str
    input_shape: tuple[int | None, ...]
    output_names: Sequence[str]
    output_shapes: Sequence[tuple[int | None, ...]]
    metadata: Mapping[str, str]
    producer: str
    opset: int
    data_paths: Sequence[Path]


def read_onnx_file(path: Path) -> OnnxFile:
    try:
        model = messages.ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from error
    except (DecodeError, UnicodeDecodeError) as error:
        raise FormatError(f"{path} is damaged or incomplete, or is not an ONNX file") from error
    opsets = [item.version for item in model.opset_import if item.domain in _STANDARD_DOMAINS]
    if not (opsets and model.graph.node and model.graph.output):
        raise FormatError(f"{path} is damaged or incomplete: it has no graph, or no opset")
    opset, graph = max(opsets), model.graph
    # Protobuf returns bytes for a string that is not UTF-8.
    texts = [node.op_type for node in graph.node] + [item.value for item in model.metadata_props]
    if not all(isinstance(text, str) for text in texts):
        raise FormatError(f"{path} is damaged: an operator's name or its metadata is not UTF-8")
    _reject_quantization(path, graph)
    if opset < MIN_OPSET:
        raise FormatError(f"{path} has opset {opset}; export it with opset {MIN_OPSET} or later")

    data_paths = _load_external_data(path, graph)
    try:
        constants = {tensor.name: _convert_tensor(tensor) for tensor in graph.initializer}
        nodes = [_convert_node(node, opset) for node in graph.node]
    except (ValueError, TypeError, KeyError) as error:
        raise FormatError(f"{path} is damaged: a tensor is unreadable ({error})") from error
    input_info = _find_image_input(
        path, [item for item in graph.input if item.name not in constants]
    )
    return OnnxFile(
        path=path,
        nodes=_sort_nodes(path, nodes),
        constants=constants,
        input_name=input_info.name,
        input_shape=_read_shape(input_info),
        output_shapes=[_read_shape(item) for item in graph.output],
        output_names=[item.name for item in graph.output],
        metadata={item.key: item.value for item in model.metadata_props},
        producer=model.producer_name,
        opset=opset,
        data_paths=data_paths,
    )


def get_numpy_type(element_type: int) -> np.dtype[Any]:
    """Return the dtype in which an ONNX element type is computed."""
    if element_type in _FLOAT_TYPES:
        return np.dtype(np.float32)
    return get_stored_type(element_type)


def _reject_quantization(path: Path, graph: messages.GraphProto) -> None:
    for node in graph.node:
        if any(marker in node.op_type for marker in _QUANTIZED_OP_MARKERS):
            raise FormatError(
                f"{path} is quantized (node {node.name or node.output[0]!r} is a {node.op_type}); "
                "export the model as float32 or float16"
            )


def _find_image_input(
    path: Path, inputs: Sequence[messages.ValueInfoProto]
) -> messages.ValueInfoProto:
    if len(inputs) != 1:
        names = ", ".join(repr(item.name) for item in inputs)
        raise FormatError(
            f"{path} has {len(inputs)} inputs ({names}); darkcl needs one image input"
        )
    tensor_type = inputs[0].type.tensor_type
    if len(tensor_type.shape.dim) != 4 or tensor_type.elem_type not in _FLOAT_TYPES:
        from onnx import helper  # slow to import

        raise FormatError(
            f"{path} has the input {helper.printable_value_info(inputs[0])}; "
            "darkcl needs floats of shape (batch, channels, height, width)"
        )
    return inputs[0]


def _sort_nodes(path: Path, nodes: Sequence[OnnxNode]) -> list[OnnxNode]:
    """Sort topologically and stably. Converters to float16 append their casts at the end."""
    positions = {name: i for i, node in enumerate(nodes) for name in node.outputs if name}
    dependencies = {
        i: [positions[name] for name in node.inputs if name in positions]
        for i, node in enumerate(nodes)
    }
    sorter = graphlib.TopologicalSorter(dependencies)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise FormatError(
            f"{path} is damaged: {nodes[error.args[1][0]]} depends on itself"
        ) from error
    ready: list[int] = []
    sorted_nodes = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        index = heapq.heappop(ready)
        sorter.done(index)
        sorted_nodes.append(nodes[index])
    return sorted_nodes


def _read_shape(info: messages.ValueInfoProto) -> tuple[int | None, ...]:
    sizes = (dimension.dim_value for dimension in info.type.tensor_type.shape.dim)
    return tuple(size if size > 0 else None for size in sizes)


def _iterate_tensors(graph: messages.GraphProto) -> Iterator[messages.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (
            item.t for item in node.attribute if item.type == messages.AttributeProto.TENSOR
        )


def _load_external_data(path: Path, graph: messages.GraphProto) -> list[Path]:
    """Read each external tensor into the graph, and return the files that held them."""
    directory = path.parent.resolve()
    data_paths: dict[Path, None] = {}
    for tensor in _iterate_tensors(graph):
        if tensor.data_location != messages.TensorProto.EXTERNAL:
            continue
        from onnx import checker, external_data_helper  # slow to import

        location = {item.key: item.value for item in tensor.external_data}.get("location", "")
        try:
            data_path = (directory / location).resolve()
            if not data_path.is_relative_to(directory):
                raise FormatError(
                    f"{path}: the external data of {tensor.name!r} is {location!r}, "
                    "which is outside the model's directory"
                )
            if not data_path.is_file():
                raise FormatError(f"{path} needs its external data {data_path}, which is missing")
            external_data_helper.load_external_data_for_tensor(tensor, str(directory))
        except (OSError, ValueError, checker.ValidationError) as error:
            raise FormatError(f"{path}: cannot read external data {location!r}: {error}") from error
        tensor.data_location = messages.TensorProto.DEFAULT
        data_paths[data_path] = None
    return list(data_paths)


def _convert_tensor(tensor: messages.TensorProto) -> Array:
    return decode_tensor(tensor).astype(get_numpy_type(tensor.data_type), copy=False)


def _convert_node(node: messages.NodeProto, opset: int) -> OnnxNode:
    attributes = {}
    for attribute in node.attribute:
        value = decode_attribute(attribute)
        if isinstance(value, messages.TensorProto):
            value = _convert_tensor(value)
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        attributes[attribute.name] = value
    is_standard = node.domain in _STANDARD_DOMAINS
    return OnnxNode(
        op_type=node.op_type if is_standard else f"{node.domain}.{node.op_type}",
        name=node.name or next(iter(node.output), ""),
        inputs=tuple(node.input),
        outputs=tuple(node.output),
        attributes=attributes,
        opset=opset,
    )
