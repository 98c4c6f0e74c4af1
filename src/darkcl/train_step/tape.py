"""The state of a mini-batch's launches while they are being recorded."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from darkcl.compiler.passes.layout import assign_layout
from darkcl.errors import DeviceMemoryError
from darkcl.ir.analysis import list_consumers
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Softmax
from darkcl.kernels.conv.problem import ConvProblem
from darkcl.kernels.launch import Launch
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.tensor import TensorView
from darkcl.kernels.train.state import StepBuffers
from darkcl.train_step.gradients import NodeGradients
from darkcl.train_step.parameters import ParameterStore
from darkcl.train_step.selection import TrainingKernelSelector
from darkcl.train_step.settings import StepSettings

# Given the gradient of a node's result, records the launches that propagate it to the inputs.
BackwardRule: TypeAlias = Callable[[TensorView], None]

_MAX_TENSOR_ELEMENT_COUNT = 2**31 - 1  # kernels index with 32-bit integers


class Tape:
    """Collects launches in execution order.

    Attributes:
        setup_launches: Pack the weights, after each update.
        run_launches: The forward pass, the loss and the backward pass.
        label: The profile label of the launches that are emitted next.
        values: The result tensor of each node.
        copies: For each `Concat` and `Slice` node, the channel copies that it needs.
        gradients: The gradient tensor of each node.
        requires_grad: For each node, whether its gradient reaches a trainable parameter in a layer
            after `stop_layer_index`.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        settings: StepSettings,
        parameters: ParameterStore,
        step_buffers: StepBuffers,
        selector: TrainingKernelSelector,
        half: bool,
        stop_layer_index: int,
    ) -> None:
        self.graph, self.settings, self.parameters = graph, settings, parameters
        self.step_buffers, self.selector = step_buffers, selector
        self.capabilities = selector.capabilities
        self.setup_launches: list[Launch] = []
        self.run_launches: list[Launch] = []
        self.label = ""

        # A persistent softmax is stored in fp32.
        softmax_outputs = [i for i in graph.outputs if isinstance(graph.nodes[i].op, Softmax)]
        layout = assign_layout(
            graph,
            settings.mini_batch_size,
            self.capabilities.vector_size,
            half=half,
            persistent_indices=softmax_outputs,
        )
        self.values, self.copies = layout.views, layout.copies
        element_count = max(view.batch * view.batch_stride for view in self.values)
        if element_count > _MAX_TENSOR_ELEMENT_COUNT:
            raise DeviceMemoryError(
                f"a tensor has {element_count} elements, but kernels index fewer than 2^31"
            )
        self.gradients = NodeGradients(self.values, self.capabilities, self.emit_launches)
        self.consumers = list_consumers(graph)
        self.requires_grad = _compute_requires_grad(graph, parameters, stop_layer_index)

    def emit_launches(self, *launches: Launch) -> None:
        self.run_launches += [replace(launch, label=self.label) for launch in launches]

    def emit_convolution(self, problem: ConvProblem) -> None:
        kernels = self.selector.build_conv_kernels(problem)
        self.setup_launches += [replace(launch, label=self.label) for launch in kernels.setup]
        self.emit_launches(*kernels.run)

    def get_inputs(self, node_index: int) -> list[TensorView]:
        return [self.values[source] for source in self.graph.nodes[node_index].inputs]

    def acquire_input_destination(self, node_index: int) -> Destination:
        """Call `NodeGradients.acquire_destination` for a node's only input."""
        [source] = self.graph.nodes[node_index].inputs
        return self.gradients.acquire_destination(source)

    def allocate_like(self, view: TensorView) -> TensorView:
        """Allocate a temporary tensor of the same shape and precision."""
        shape = view.batch, view.height, view.width, view.channels
        return TensorView.create_dense(
            *shape, vector_size=self.capabilities.vector_size, half=view.half
        )


def _compute_requires_grad(
    graph: Graph, parameters: ParameterStore, stop_layer_index: int
) -> list[bool]:
    requires_grad = [False]
    for node in graph.nodes[1:]:
        layer_name = getattr(node.op, "layer_name", None)
        is_trainable = layer_name is not None and (
            parameters.is_updated(layer_name, "weights")
            or parameters.is_updated(layer_name, "bias")
        )
        has_backward_pass = (
            node.layer_index > stop_layer_index
            and not graph.layer_training[node.layer_index].forward_only
        )
        has_trainable_ancestor = any(requires_grad[source] for source in node.inputs)
        requires_grad.append(has_backward_pass and (is_trainable or has_trainable_ancestor))
    return requires_grad
