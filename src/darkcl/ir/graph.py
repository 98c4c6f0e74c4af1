"""The graph of a network: nodes in execution order, named weight tensors, outputs and heads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from darkcl.ir.heads import Head
from darkcl.ir.losses import Cost
from darkcl.ir.ops import Op, Weights
from darkcl.ir.outputs import HostStage, OutputArray
from darkcl.ir.shape import Shape
from darkcl.ir.training import LayerTraining
from darkcl.ir.tree import Tree
from darkcl.vision.image import DARKNET_INPUT_FORMAT, InputFormat


@dataclass(frozen=True)
class Node:
    """One operation and the shape of its result.

    Attributes:
        inputs: Indices of earlier nodes.
        layer_index: Index of the source model's layer that produced the node, or -1 for the input.
            One layer may produce any number of nodes.
        source_location: Where that layer is defined, such as "my.cfg:12". For messages only.
    """

    op: Op
    inputs: tuple[int, ...]
    shape: Shape
    layer_index: int
    source_location: str = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """A stored, trainable tensor, whose value is `weights[layer_name][name]`.

    Attributes:
        layer_name: The key by which operations refer to this layer's tensors.
        name: "weights", "bias", or batch norm's "scale", "mean" or "variance".
        layer_index: Index of the layer that declares the tensor.
        initial_range: Bounds of the uniform distribution that training starts from.
        is_mix_weight: Whether it holds the factors of a `Mix`, which have their own update rule.
    """

    layer_name: str
    name: str
    shape: tuple[int, ...]
    layer_index: int
    initial_range: tuple[float, float] = (0.0, 0.0)
    is_mix_weight: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.layer_name, self.name

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class Graph:
    """An immutable network. Node 0 is the input.

    Attributes:
        outputs: The nodes that feed the heads or, without heads, hold the network's result.
        output_arrays: How those nodes form the returned arrays. If empty, each is one NCHW array.
        host_stage: What computes the network's results from those arrays, if anything does.
        input_format: How an image becomes the input.
        image_refusal: Why the network runs only on arrays, if its input or its results are unknown.
        parameters: The stored tensors, in declaration order.
        constants: Tensors that operations read like parameters but that are neither stored nor
            trained, such as a blur's taps. A model's `Weights` include them.
        layer_training: The training settings of each layer, by layer index.
        cost: The regression loss on the output of a network without heads.
        tree: The class hierarchy of a classifier's softmax.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    heads: tuple[Head, ...] = ()
    output_arrays: tuple[OutputArray, ...] = ()
    host_stage: HostStage | None = None
    input_format: InputFormat = DARKNET_INPUT_FORMAT
    image_refusal: str | None = None
    parameters: tuple[Parameter, ...] = ()
    constants: Weights = field(default_factory=dict, compare=False, repr=False)
    layer_training: tuple[LayerTraining, ...] = ()
    cost: Cost | None = None
    tree: Tree | None = None

    @property
    def input_shape(self) -> Shape:
        return self.nodes[0].shape

    @property
    def is_detector(self) -> bool:
        return bool(self.heads)

    @property
    def class_count(self) -> int:
        """The number of classes of a detector, or of output values of any other network."""
        if self.is_detector:
            return self.heads[-1].class_count
        return self.list_output_arrays()[0].size

    def list_output_arrays(self) -> Sequence[OutputArray]:
        return self.output_arrays or [
            OutputArray.from_node_shape(output_index, self.nodes[node_index].shape)
            for output_index, node_index in enumerate(self.outputs)
        ]

    def replace_nodes(
        self, nodes: Sequence[Node], new_indices: Sequence[int] | Mapping[int, int]
    ) -> "Graph":
        """Return a graph of `nodes`, in which this graph's node i is at `new_indices[i]`."""
        return replace(
            self,
            nodes=tuple(nodes),
            outputs=tuple(new_indices[output] for output in self.outputs),
            heads=tuple(head.remap_sources(new_indices) for head in self.heads),
        )
