"""Train on one device. The host enqueues mini-batches and updates without waiting for them."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.compiler.calibration.ranking import is_half_faster_for_training
from darkcl.compiler.precision import format_precision, is_half_precision
from darkcl.compiler.selection import KernelSelector
from darkcl.device.capabilities import Capabilities
from darkcl.errors import DeviceMemoryError, UsageError
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Weights
from darkcl.ir.weights import MutableWeights
from darkcl.kernels.tensor import TensorView
from darkcl.kernels.train.state import STEP_PARAMETERS_DTYPE, STEP_STATUS_DTYPE
from darkcl.runtime.memory_plan import list_storages, plan_memory
from darkcl.runtime.program import Workspace
from darkcl.runtime.staging import StagedUploader
from darkcl.train_step.checkpoint import BUFFER_NAMES, StepState, parse_state, serialize_state
from darkcl.train_step.losses import Targets, pack_targets
from darkcl.train_step.parameters import MOVING_AVERAGES, VALUES, find_stop_layer
from darkcl.train_step.plan import StepPlan
from darkcl.train_step.programs import FORWARD_BACKWARD_STAGE, PACK_WEIGHTS_STAGE, ProgramCache
from darkcl.train_step.reports import PendingReport, ReportDownloader
from darkcl.train_step.selection import DefaultKernelSelector
from darkcl.train_step.settings import StepSettings

AllReduce: TypeAlias = Callable[[NDArray[np.float32]], None]  # sums over the ranks, in place

# Darknet's loss gives gradients near 1; the modern loss's are a few hundred times smaller.
_INITIAL_LOSS_SCALES = {"darknet": 2.0**4, "modern": 2.0**11}


def estimate_memory_bytes(graph: Graph, settings: StepSettings, capabilities: Capabilities) -> int:
    """Estimate a step's device memory in bytes, without allocating or compiling anything."""
    half = uses_half_precision(settings.precision, capabilities)
    plan = StepPlan(graph, settings, DefaultKernelSelector(capabilities), half)
    # Late in a run, when no layer is temporarily frozen, the backward pass is longest.
    tape = plan.record_mini_batch(graph, find_stop_layer(graph, iteration=sys.maxsize))
    launches = [*tape.setup_launches, *tape.run_launches, *plan.build_update_launches()]
    largest_size = max(storage.size for storage in list_storages(launches))
    if largest_size > capabilities.max_allocation:
        raise DeviceMemoryError(
            f"a tensor needs {largest_size >> 20} MiB, but the device allows "
            f"{capabilities.max_allocation >> 20} MiB in one piece"
        )
    return plan_memory(launches).total_bytes


class TrainingStep:
    """A network's trainable state on a device.

    For each subdivision, fill `input` and call `accumulate_gradients`. Then call `apply_update`.
    """

    def __init__(
        self,
        workspace: Workspace,
        graph: Graph,
        weights: Weights,
        settings: StepSettings,
        all_reduce: AllReduce | None = None,
    ) -> None:
        self.workspace, self.settings, self._all_reduce = workspace, settings, all_reduce
        half = uses_half_precision(settings.precision, workspace.device.capabilities)
        self.precision = format_precision(half=half)
        selector = KernelSelector(workspace.device)
        self._plan = plan = StepPlan(graph, settings, selector, half)
        self._graph = graph
        self._stop_layer_index = find_stop_layer(graph, iteration=1)
        self._are_weights_packed = False
        self._programs = ProgramCache(workspace, plan, selector)
        self._programs.get_mini_batch_program(graph, self._stop_layer_index)
        self._update_program = self._programs.build_update_program()

        self._target_uploader = StagedUploader(workspace, plan.target_storage, np.float32)
        self._step_parameter_uploader = StagedUploader(
            workspace, plan.step_buffers.step_parameters, STEP_PARAMETERS_DTYPE
        )
        self._reports = ReportDownloader(
            workspace, plan.step_buffers.status, uses_loss_scaling=half
        )
        self._write_status(np.zeros(1, STEP_STATUS_DTYPE), reset_loss_scale=True)
        tensors = {
            (layer_name, name): tensor
            for source in (weights, graph.constants)
            for layer_name, layer_tensors in source.items()
            for name, tensor in layer_tensors.items()
        }
        for buffer_name in (VALUES, MOVING_AVERAGES):
            plan.parameters.write_tensors(workspace, buffer_name, tensors)

    @property
    def input(self) -> TensorView:
        """The tensor that holds the next mini-batch's images."""
        return self._programs.get_mini_batch_program(self._graph, self._stop_layer_index).input

    def resize_input(self, graph: Graph) -> None:
        """Continue with the same network at `graph`'s input size. Call this between updates."""
        if graph.parameters != self._graph.parameters:
            raise UsageError("this network's weights depend on its input size, so that cannot vary")
        if graph.input_shape != self._graph.input_shape:
            self._graph, self._are_weights_packed = graph, False

    def accumulate_gradients(self, targets: Targets, mini_batch_index: int) -> None:
        """Enqueue the forward and backward pass of `input`, which adds to the gradients.

        `mini_batch_index` counts from 0 over the full run and over all ranks.
        """
        settings = self.settings
        completed_iterations, index_in_batch = divmod(mini_batch_index, settings.mini_batch_count)
        iteration = completed_iterations + 1
        stop_layer_index = find_stop_layer(self._graph, iteration)
        if stop_layer_index != self._stop_layer_index:
            self._stop_layer_index, self._are_weights_packed = stop_layer_index, False
        with self._target_uploader.stage_upload() as floats:
            pack_targets(self._graph, targets, floats.reshape(settings.mini_batch_size, -1))
        # The weight that this mini-batch would have if each one updated the statistics in order.
        later_count = settings.mini_batch_count - 1 - index_in_batch
        statistics_weight = settings.norm_momentum * (1 - settings.norm_momentum) ** later_count
        self._upload_step_parameters(
            iteration, mini_batch_index=mini_batch_index, statistics_weight=statistics_weight
        )
        program, _ = self._programs.get_mini_batch_program(self._graph, stop_layer_index)
        if not self._are_weights_packed:
            program.enqueue_kernels(PACK_WEIGHTS_STAGE)
            self._are_weights_packed = True
        program.enqueue_kernels(FORWARD_BACKWARD_STAGE)
        self.workspace.queue.flush()

    def apply_update(
        self, iteration: int, learning_rate: float, ema_weight: float = 0.0
    ) -> PendingReport:
        """Enqueue the optimizer's step.

        Args:
            iteration: Counts from 1.
            ema_weight: The fraction by which the moving averages move toward the new weights.
        """
        if self._all_reduce:
            for storage in self._plan.accumulators:
                values = self.workspace.read_storage(storage).view(np.float32)
                self._all_reduce(values)
                self.workspace.write_storage(storage, values)
        self._upload_step_parameters(iteration, learning_rate=learning_rate, ema_weight=ema_weight)
        self._update_program.enqueue_kernels()
        self._are_weights_packed = False
        return self._reports.request_report()

    def read_weights(self, *, ema: bool = False) -> Weights:
        """Download the weights or, with `ema`, their moving averages."""
        tensors = self._plan.parameters.read_tensors(self.workspace, VALUES)
        if ema:
            tensors |= self._plan.parameters.read_tensors(self.workspace, MOVING_AVERAGES)
        weights: MutableWeights = {}
        for (layer_name, name), tensor in tensors.items():
            weights.setdefault(layer_name, {})[name] = tensor
        return weights

    def read_state(self) -> dict[str, NDArray[Any]]:
        """Download the arrays that `checkpoint` defines. Any device can restore them."""
        plan, workspace = self._plan, self.workspace
        tensors = {name: plan.parameters.read_tensors(workspace, name) for name in BUFFER_NAMES}
        status = workspace.read_storage(plan.step_buffers.status).view(STEP_STATUS_DTYPE)
        return serialize_state(StepState(tensors=tensors, status=status, half=plan.half))

    def restore_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Upload the result of `read_state`, which may come from other settings."""
        parameters = self._plan.parameters
        step_state = parse_state(state, {key: s.shape for key, s in parameters.slices.items()})
        for buffer_name, tensors in step_state.tensors.items():
            parameters.write_tensors(self.workspace, buffer_name, tensors)
        self._write_status(step_state.status, reset_loss_scale=step_state.half != self._plan.half)
        self._are_weights_packed = False

    def _write_status(self, status: NDArray[np.void], *, reset_loss_scale: bool) -> None:
        if reset_loss_scale:
            half = self._plan.half
            status["loss_scale"] = _INITIAL_LOSS_SCALES[self.settings.loss] if half else 1
        self.workspace.write_storage(self._plan.step_buffers.status, status)

    def _upload_step_parameters(
        self,
        iteration: int,
        *,
        mini_batch_index: int = 0,
        statistics_weight: float = 0.0,
        learning_rate: float = 0.0,
        ema_weight: float = 0.0,
    ) -> None:
        with self._step_parameter_uploader.stage_upload() as records:
            # In the order of the record's fields.
            records[0] = mini_batch_index, iteration, statistics_weight, learning_rate, ema_weight


def uses_half_precision(precision: str, capabilities: Capabilities) -> bool:
    """Resolve the option `precision` for training."""
    return is_half_precision(precision, is_half_faster=is_half_faster_for_training(capabilities))
