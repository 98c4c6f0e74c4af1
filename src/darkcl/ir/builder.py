"""Incremental construction of a graph, with the size limits that the kernels rely on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from darkcl.errors import FormatError
from darkcl.ir import ops
from darkcl.ir.graph import Graph, Node, Parameter
from darkcl.ir.heads import Head
from darkcl.ir.losses import Cost
from darkcl.ir.shape import Shape
from darkcl.ir.training import LayerTraining
from darkcl.ir.tree import Tree
from darkcl.ir.weights import MutableWeights

MAX_TENSOR_ELEMENTS = 2**31 - 1  # kernels index with 32-bit integers
MAX_PARAMETER_ELEMENTS = 2**31 - 1
MAX_NODES = 50_000


class InputSizeError(FormatError):
    """The layer shapes are inconsistent at this input size, but may be valid at another."""


class GraphBuilder:
    """Collects a graph. Call `begin_layer` for each source layer, then add its nodes and tensors.

    An error's message starts with the source location of the current layer.
    """

    def __init__(self, input_shape: Shape, source_location: str) -> None:
        self.nodes: list[Node] = []
        self.heads: list[Head] = []
        self.parameters: list[Parameter] = []
        self.cost: Cost | None = None
        self.tree: Tree | None = None
        self.source_location = source_location
        self._constants: MutableWeights = {}
        self._layer_training: list[LayerTraining] = []
        self._parameter_element_count = 0
        self.add_node(ops.Input(), [], input_shape)

    @property
    def layer_index(self) -> int:
        """The index of the current layer, or -1 before the first."""
        return len(self._layer_training) - 1

    def begin_layer(self, source_location: str, training: LayerTraining | None = None) -> None:
        self.source_location = source_location
        self._layer_training.append(training or LayerTraining())

    def get_shape(self, node: int) -> Shape:
        return self.nodes[node].shape

    def add_node(self, op: ops.Op, inputs: Sequence[int], shape: Shape) -> int:
        """Append a node whose result has `shape`, and return its index."""
        if min(shape) < 1:
            origin = f" for its {self.get_shape(inputs[0])} input" if inputs else ""
            raise InputSizeError(f"{self.source_location}: this layer's output is empty{origin}")
        if shape.size > MAX_TENSOR_ELEMENTS:
            raise self._make_error(f"{shape} is over the limit of {MAX_TENSOR_ELEMENTS:,} values")
        if len(self.nodes) == MAX_NODES:
            raise self._make_error(f"over the limit of {MAX_NODES:,} operations")
        self.nodes.append(Node(op, tuple(inputs), shape, self.layer_index, self.source_location))
        return len(self.nodes) - 1

    def add_parameter(
        self,
        layer_name: str,
        name: str,
        shape: tuple[int, ...],
        initial_range: tuple[float, float] = (0.0, 0.0),
        *,
        is_mix_weight: bool = False,
    ) -> None:
        """Declare a stored tensor of the current layer. `Parameter` describes the arguments."""
        parameter = Parameter(
            layer_name=layer_name,
            name=name,
            shape=shape,
            layer_index=self.layer_index,
            initial_range=initial_range,
            is_mix_weight=is_mix_weight,
        )
        self._parameter_element_count += parameter.size
        if self._parameter_element_count > MAX_PARAMETER_ELEMENTS:
            raise self._make_error(f"over the limit of {MAX_PARAMETER_ELEMENTS:,} weights in all")
        self.parameters.append(parameter)

    def add_constant(
        self, layer_name: str, name: str, value: ArrayLike, shape: tuple[int, ...]
    ) -> None:
        """Define a fixed tensor as `value` broadcast to `shape`."""
        tensor = np.broadcast_to(np.asarray(value, np.float32), shape)
        self._constants.setdefault(layer_name, {})[name] = tensor

    def build_graph(self, output: int) -> Graph:
        """Return the graph, dead nodes included. `output` is its result if it has no heads."""
        return Graph(
            nodes=tuple(self.nodes),
            outputs=tuple(head.source for head in self.heads) or (output,),
            heads=tuple(self.heads),
            parameters=tuple(self.parameters),
            constants=self._constants,
            layer_training=tuple(self._layer_training),
            cost=self.cost,
            tree=self.tree,
        )

    def _make_error(self, message: str) -> FormatError:
        return FormatError(f"{self.source_location}: {message}")
