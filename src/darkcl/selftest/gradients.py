"""Compute gradients on a device, and compare them with finite differences of the reference."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.device.context import Device
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Weights
from darkcl.ir.weights import generate_weights
from darkcl.kernels.tensor import TensorView
from darkcl.kernels.train.optimizer import OptimizerOptions
from darkcl.runtime.program import Workspace
from darkcl.selftest import reference
from darkcl.train_step.losses import Targets
from darkcl.train_step.reports import UpdateReport
from darkcl.train_step.settings import StepSettings
from darkcl.train_step.step import AllReduce, TrainingStep

Gradient: TypeAlias = Mapping[tuple[str, str], NDArray[np.float64]]  # by parameter key

PLAIN_SGD = OptimizerOptions(momentum=0.0, decay=0.0)
_DIFFERENCE_STEP = 1e-7
# An error is relative to its tensor's norm plus this fraction of the largest norm.
_MAX_NORM_FRACTION = 0.02
_NEGLIGIBLE_ERROR = 1e-6


def create_step(
    device: Device,
    graph: Graph,
    weights: Weights | None = None,
    *,
    optimizer: OptimizerOptions = PLAIN_SGD,
    all_reduce: AllReduce | None = None,
    precision: str = "fp32",
    **settings: Any,
) -> TrainingStep:
    """Create a step for mini-batches of two images. `settings` are fields of `StepSettings`."""
    step_settings = StepSettings(optimizer, mini_batch_size=2, precision=precision, **settings)
    weights = weights or generate_weights(graph)
    return TrainingStep(Workspace(device), graph, weights, step_settings, all_reduce)


def write_tensor(workspace: Workspace, view: TensorView, values: NDArray[Any]) -> None:
    host_buffer = np.zeros(view.storage.size, np.uint8)
    view.view_as_array(host_buffer)[...] = values
    workspace.write_storage(view.storage, host_buffer)


def run_mini_batch(
    step: TrainingStep, x: NDArray[Any], targets: Targets, mini_batch_index: int = 0
) -> None:
    write_tensor(step.workspace, step.input, x)
    step.accumulate_gradients(targets, mini_batch_index)


def compute_device_gradient(
    step: TrainingStep, x: NDArray[Any], targets: Targets, mini_batch_index: int = 0
) -> tuple[UpdateReport, Gradient]:
    """Return the report, and the derivative of the batch's summed loss.

    With `PLAIN_SGD`, the first moments are the negative derivative of the mean loss.
    """
    run_mini_batch(step, x, targets, mini_batch_index)
    report = step.apply_update(1, 0.0).wait_for_report()
    gradient = {}
    for key, tensor in step.read_state().items():
        if key.startswith("momenta."):
            _, layer_name, name = key.split(".")
            gradient[layer_name, name] = -len(x) * tensor.astype(np.float64)
    return report, gradient


def compute_gradient_errors(
    gradient: Gradient, weights: Weights, compute_loss: Callable[[Weights], float]
) -> dict[str, float]:
    """Return the relative error of each tensor's derivative along a random direction.

    That error is about the error of the tensor's norm.
    """
    random, errors = np.random.default_rng(0), {}
    max_norm = max(float(np.linalg.norm(tensor)) for tensor in gradient.values())
    for (layer_name, name), tensor in gradient.items():
        direction: NDArray[Any] = random.standard_normal(tensor.shape)
        layer = weights[layer_name]
        upper_loss, lower_loss = (
            compute_loss({**weights, layer_name: {**layer, name: layer[name] + h * direction}})
            for h in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP)
        )
        expected = (upper_loss - lower_loss) / (2 * _DIFFERENCE_STEP)
        error = abs((tensor * direction).sum() - expected)
        scale = np.linalg.norm(tensor) + _MAX_NORM_FRACTION * max_norm
        errors[f"{name} of layer {layer_name}"] = (
            0.0 if error <= _NEGLIGIBLE_ERROR else float(error / scale)
        )
    return errors


def compute_network_errors(device: Device, graph: Graph, **settings: Any) -> dict[str, float]:
    """Return the relative errors of the loss and of each parameter's gradient.

    The network must end in [cost], whose gradient is that of half the squared error.
    """
    assert graph.cost
    weights, random = generate_weights(graph), np.random.default_rng(1)
    step = create_step(device, graph, weights, **settings)
    x = random.random((step.input.batch, *graph.input_shape), np.float32)
    targets = random.standard_normal((len(x), graph.class_count), np.float32)

    def compute_loss(weights: Weights) -> float:
        result = reference.compute_node_results(graph, weights, x, training=True)[graph.outputs[0]]
        return float(0.5 * ((result.reshape(targets.shape) - targets) ** 2).sum())

    compute_device_gradient(step, 1 - x, -targets)  # leaves stale values in every reused buffer
    report, gradient = compute_device_gradient(step, x, targets)
    trained_keys = {p.key for p in graph.parameters if p.name not in ("mean", "variance")}
    assert set(gradient) == trained_keys
    gradient = {key: tensor / graph.cost.scale for key, tensor in gradient.items()}
    loss_error = abs(report.loss * len(x) / (2 * compute_loss(weights)) - 1)
    return {"loss": loss_error, **compute_gradient_errors(gradient, weights, compute_loss)}
