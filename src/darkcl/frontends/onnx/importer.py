"""Visit an ONNX graph's nodes: fold each, add it to the device's graph, or leave it to the host."""

from collections.abc import Sequence

import numpy as np

from darkcl.errors import FormatError
from darkcl.frontends.onnx import batching
from darkcl.frontends.onnx.activations import SampledFunctions, find_activation, sample_node
from darkcl.frontends.onnx.blocks import is_feature_map
from darkcl.frontends.onnx.builder import TensorBuilder
from darkcl.frontends.onnx.file import OnnxFile
from darkcl.frontends.onnx.host.functions import HOST_FUNCTIONS, evaluate_node
from darkcl.frontends.onnx.host.program import INVALID_NODE_ERRORS, HostProgram, extract_subgraph
from darkcl.frontends.onnx.node import Array, OnnxNode, UnsupportedNodeError
from darkcl.frontends.onnx.operators import DEVICE_OPERATORS
from darkcl.frontends.onnx.operators.elementwise import apply_function
from darkcl.frontends.onnx.tensor import MappedTensor, Value
from darkcl.ir.shape import Shape

_SHAPE_OPERATORS = "Shape", "Size"


class GraphImporter:
    """Imports a file at one input size.

    Attributes:
        nodes: The file's nodes that its outputs depend on. Node i is the graph's layer i.
        values: The constants and the device's tensors, by name. The host computes the others.
        layer_outputs: The names of the results of convolutions over feature maps.
    """

    def __init__(self, file: OnnxFile, input_shape: Shape) -> None:
        self.file = file
        self.batch_size = file.input_shape[0]
        self.builder = TensorBuilder(input_shape, str(file.path))
        self.values: dict[str, Value] = {
            **file.constants,
            file.input_name: self.builder.get_tensor(0)[None],
        }
        self.nodes, _ = extract_subgraph(file.nodes, file.output_names, self.values.__contains__)
        self.layer_outputs: set[str] = set()
        self._host_names: set[str] = set()
        self._shape_dependent_names: set[str] = set()  # folded for a batch of one
        self._functions: dict[str, SampledFunctions] = {}
        convolution_outputs = [node.outputs[0] for node in self.nodes if node.op_type == "Conv"]
        self._backbone_nodes = set(
            extract_subgraph(self.nodes, convolution_outputs, lambda name: False)[0]
        )
        for node in self.nodes:
            self._import_node(node)
        self._require_defined(file.output_names, "the graph")

    def build_host_program(self) -> HostProgram | None:
        """Return what computes the outputs from the device's tensors, unless they are those."""
        if all(isinstance(self.values.get(name), MappedTensor) for name in self.file.output_names):
            return None

        def is_boundary(name: str) -> bool:
            return name in self.values and name not in self._shape_dependent_names

        nodes, names = extract_subgraph(self.nodes, self.file.output_names, is_boundary)
        read_names = {*self.file.output_names}
        read_names.update(*(node.inputs for node in nodes if node.op_type not in _SHAPE_OPERATORS))
        values = {name: self.values[name] for name in names}
        tensors = {name: v for name, v in values.items() if isinstance(v, MappedTensor)}
        if read_names.isdisjoint(tensors):
            raise FormatError(f"{self.file.path}: no output depends on the input's values")
        return HostProgram(
            nodes=nodes,
            constants={n: v for n, v in values.items() if not isinstance(v, MappedTensor)},
            array_names=[name for name in tensors if name in read_names],
            measured_shapes={n: v.shape for n, v in tensors.items() if n not in read_names},
            output_names=self.file.output_names,
            batch_size=self.batch_size,
        )

    def make_placeholder(self, tensor: MappedTensor, fill: float = 0.0) -> Array:
        """Return a constant array with the shape that `tensor` has in the file's batch."""
        shape = [size * (self.batch_size or 1) for size in tensor.shape[:1]] + [*tensor.shape[1:]]
        return np.broadcast_to(np.float32(fill), shape)

    def _import_node(self, node: OnnxNode) -> None:
        location = f"{self.file.path}: {node}"
        self.builder.begin_layer(location)
        self._require_defined(node.inputs, str(node))
        try:
            if self._host_names.isdisjoint(node.inputs):
                outputs = self._compute_outputs(node, [self.values.get(n) for n in node.inputs])
                self.values |= zip(filter(None, node.outputs), outputs, strict=False)
                return
            reason = "after an operator that selects by value"
        except (UnsupportedNodeError, NotImplementedError) as error:
            reason = str(error)
        except INVALID_NODE_ERRORS as error:
            raise FormatError(f"{location} is invalid at this input size: {error}") from error

        # The host runs only the few operators that select boxes, after the last convolution.
        if node.op_type not in HOST_FUNCTIONS or node in self._backbone_nodes:
            reason = reason if node.op_type in DEVICE_OPERATORS else ""
            message = f"{location}: the operator {node.op_type} is not supported {reason}"
            raise FormatError(message.rstrip())
        self._host_names.update(filter(None, node.outputs))

    def _require_defined(self, names: Sequence[str], reader: str) -> None:
        for name in filter(None, names):
            if name not in self.values and name not in self._host_names:
                raise FormatError(
                    f"{self.file.path} is damaged: nothing computes {name!r}, which {reader} needs"
                )

    def _compute_outputs(self, node: OnnxNode, inputs: list[Value | None]) -> Sequence[Value]:
        is_constant = not any(isinstance(value, MappedTensor) for value in inputs)
        if is_constant and node.op_type in DEVICE_OPERATORS and not _is_foldable(node):
            inputs[0] = self.builder.convert_to_tensor(np.asarray(inputs[0]))
        elif is_constant or node.op_type in _SHAPE_OPERATORS:
            return self._fold_node(node, inputs)
        if node.op_type not in DEVICE_OPERATORS:
            raise UnsupportedNodeError
        inputs = self._reduce_to_one_image(node, inputs)

        functions = sample_node(node, inputs, [self._functions.get(n, {}) for n in node.inputs])
        self._functions[node.outputs[0]] = functions
        if match := find_activation(functions):
            return [apply_function(self.builder, *match)]
        if node.op_type == "Conv" and self._is_layer_input(inputs[0]):
            self.layer_outputs.add(node.outputs[0])
        result = DEVICE_OPERATORS[node.op_type](self.builder, node, *inputs)
        return result if isinstance(result, list) else [result]

    def _is_layer_input(self, value: Value | None) -> bool:
        return isinstance(value, MappedTensor) and is_feature_map(self.builder, value)

    def _fold_node(self, node: OnnxNode, inputs: list[Value | None]) -> Sequence[Value]:
        reads_shape = node.op_type in _SHAPE_OPERATORS and isinstance(inputs[0], MappedTensor)
        if self.batch_size is None and (
            reads_shape or not self._shape_dependent_names.isdisjoint(node.inputs)
        ):
            self._shape_dependent_names.update(filter(None, node.outputs))
        arrays = [self.make_placeholder(v) if isinstance(v, MappedTensor) else v for v in inputs]
        return evaluate_node(node, arrays)

    def _reduce_to_one_image(
        self, node: OnnxNode, inputs: list[Value | None]
    ) -> list[Value | None]:
        if self.batch_size == 1:
            return inputs
        # A dynamic graph is traced with one image, where a backbone may move the batch axis freely.
        may_move_images = self.batch_size is None and node in self._backbone_nodes
        if batching.combines_images(node, inputs) or (
            batching.moves_images(node, inputs) and not may_move_images
        ):
            raise UnsupportedNodeError("across the images of a batch")
        return (
            batching.remove_batch_size(node, inputs, self.batch_size) if self.batch_size else inputs
        )


def _is_foldable(node: OnnxNode) -> bool:
    return node.op_type in HOST_FUNCTIONS and node.op_type != "Conv"
