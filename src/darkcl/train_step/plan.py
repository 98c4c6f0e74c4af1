"""Generate the launches of a training step, without allocating device memory."""

from darkcl.ir.graph import Graph
from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import Storage
from darkcl.kernels.train.optimizer import build_optimizer_step
from darkcl.kernels.train.state import StepBuffers
from darkcl.train_step.backward_rules import record_op
from darkcl.train_step.losses import allocate_target_storage, prepare_training_graph, record_losses
from darkcl.train_step.parameters import ParameterStore
from darkcl.train_step.selection import TrainingKernelSelector
from darkcl.train_step.settings import StepSettings
from darkcl.train_step.tape import Tape


class StepPlan:
    """The storages that last for a full run, and the launches that use them."""

    def __init__(
        self, graph: Graph, settings: StepSettings, selector: TrainingKernelSelector, half: bool
    ) -> None:
        self._settings, self._selector, self.half = settings, selector, half
        self.parameters = ParameterStore(graph, settings, selector.capabilities)
        self.step_buffers = StepBuffers()
        self.target_storage = allocate_target_storage(graph, settings)

    @property
    def accumulators(self) -> list[Storage]:
        """The gradients and the loss: mini-batches add to them, and an update resets them."""
        gradients = [group.gradients for group in self.parameters.updated_groups]
        return [*gradients, self.step_buffers.loss]

    def record_mini_batch(self, graph: Graph, stop_layer_index: int) -> Tape:
        """Record the forward pass, the loss and the backward pass at `graph`'s input size."""
        graph = prepare_training_graph(graph, self._settings)
        tape = Tape(
            graph,
            settings=self._settings,
            parameters=self.parameters,
            step_buffers=self.step_buffers,
            selector=self._selector,
            half=self.half,
            stop_layer_index=stop_layer_index,
        )
        backward_rules = {}
        for index, node in enumerate(graph.nodes[1:], 1):
            tape.label = f"{node.layer_index} forward"
            backward_rules[index] = record_op(node.op, tape, index)
        tape.label = "loss"
        record_losses(tape, self.target_storage)
        for index, record_backward in reversed(backward_rules.items()):
            tape.label = f"{graph.nodes[index].layer_index} backward"
            if tape.requires_grad[index] and (gradient := tape.gradients.resolve_sum(index)):
                record_backward(gradient)
        return tape

    def build_update_launches(self) -> list[Launch]:
        """Build the launches that apply and reset the accumulated gradients."""
        settings = self._settings
        return build_optimizer_step(
            self._selector.capabilities,
            self.parameters.updated_groups,
            settings.optimizer,
            self.step_buffers,
            batch_size=settings.batch_size,
            running_stat_decay=(1.0 - settings.norm_momentum) ** settings.mini_batch_count,
            scale_loss=self.half,
        )
