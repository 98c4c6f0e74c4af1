"""The values of a graph's tensors: batch-norm folding and random weights."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.ir import ops
from darkcl.ir.graph import Graph, Parameter
from darkcl.ir.heads import BOX_FIELD_COUNT, OBJECTNESS_INDEX

Float32Array: TypeAlias = NDArray[np.float32]
MutableWeights: TypeAlias = dict[str, dict[str, Float32Array]]  # keyed like `ops.Weights`

_VECTOR_RANGES = {
    "weights": (0.2, 1.0),
    "bias": (-0.2, 0.2),
    "mean": (-0.2, 0.2),
    "scale": (0.8, 1.2),
    "variance": (0.8, 1.2),
}
_OBJECTNESS_LOGIT_OFFSET = -4
# Estimates of the mean square of a tensor's values.
_INPUT_POWER = 1 / 3  # uniform in [0, 1]
_ACTIVATED_POWER = 0.55  # a rectifier halves it
_MAX_POOL_POWER_GAIN = 1.3


def count_parameter_elements(parameters: Iterable[Parameter]) -> int:
    return sum(parameter.size for parameter in parameters)


def fold_batch_norm(tensors: Mapping[str, Float32Array]) -> tuple[Float32Array, Float32Array]:
    """Return a convolution's weights and bias with its batch norm, if it has one, folded in."""
    return fold_filters(tensors), fold_bias(tensors)


def fold_filters(tensors: Mapping[str, Float32Array]) -> Float32Array:
    if "variance" not in tensors:
        return tensors["weights"]
    return tensors["weights"] * _compute_gain(tensors).astype(np.float32)[:, None, None, None]


def fold_bias(tensors: Mapping[str, Float32Array]) -> Float32Array:
    if "variance" not in tensors:
        return tensors["bias"]
    return (tensors["bias"] - _compute_gain(tensors) * tensors["mean"]).astype(np.float32)


def _compute_gain(tensors: Mapping[str, Float32Array]) -> NDArray[np.float64]:
    return tensors["scale"] / np.sqrt(tensors["variance"].astype(np.float64) + ops.NORM_EPSILON)


def add_constants(graph: Graph, weights: MutableWeights) -> None:
    """Copy the graph's constants into `weights`."""
    for layer_name, constants in graph.constants.items():
        for name, value in constants.items():
            weights.setdefault(layer_name, {})[name] = value.copy()


def sample_uniform_weights(
    graph: Graph, seed: int, get_range: Callable[[Parameter], tuple[float, float]]
) -> MutableWeights:
    """Sample each parameter uniformly from `get_range(parameter)`, and add the constants."""
    generator = np.random.default_rng(seed)
    weights: MutableWeights = {}
    for parameter in graph.parameters:
        low, high = get_range(parameter)
        values = generator.random(parameter.shape, np.float32)
        values *= high - low
        values += low
        weights.setdefault(parameter.layer_name, {})[parameter.name] = values
    add_constants(graph, weights)
    return weights


def generate_weights(graph: Graph, seed: int = 0) -> MutableWeights:
    """Generate random weights that keep activations near 1 at any depth, for tests and timings.

    As in a trained detector, few boxes pass the default thresholds.
    """
    trainable_layers = {parameter.layer_name for parameter in graph.parameters}
    gains = _estimate_gains(graph, trainable_layers)

    def get_range(parameter: Parameter) -> tuple[float, float]:
        if len(parameter.shape) <= 3:
            return _VECTOR_RANGES[parameter.name]
        fan_in = math.prod(parameter.shape[-3:])
        limit = gains.get(parameter.layer_name, 1.0) * math.sqrt(3 / fan_in)
        return -limit, limit

    weights = sample_uniform_weights(graph, seed, get_range)
    for head in graph.heads:
        op = graph.nodes[head.source].op
        if isinstance(op, ops.Conv) and op.layer_name in trainable_layers:
            bias, anchor_stride = weights[op.layer_name]["bias"], BOX_FIELD_COUNT + head.class_count
            if bias.size % anchor_stride == 0:
                bias[OBJECTNESS_INDEX::anchor_stride] += _OBJECTNESS_LOGIT_OFFSET
    return weights


def _estimate_gains(graph: Graph, trainable_layers: Collection[str]) -> dict[str, float]:
    """Return the factor that gives each convolution's output a mean square of about 1."""
    gains: dict[str, float] = {}
    powers: list[float] = []
    for node in graph.nodes:
        op = node.op
        input_powers = [powers[source] for source in node.inputs] or [_INPUT_POWER]
        power = sum(input_powers) / (1 if isinstance(op, ops.Add) else len(input_powers))
        if isinstance(op, ops.Conv | ops.Local) and op.layer_name in trainable_layers:
            gains.setdefault(op.layer_name, power**-0.5)
            power = 1.0 if op.activation == "linear" else _ACTIVATED_POWER
        elif isinstance(op, ops.Pool) and op.reduction == "max":
            power *= _MAX_POOL_POWER_GAIN
        powers.append(power)
    return gains
