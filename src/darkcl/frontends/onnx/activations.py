"""Recognize activations by their values, however many nodes a file spells them with.

A hard-swish may be `HardSwish`, `x * HardSigmoid(x)` or `x * Clip(x + 3, 0, 6) / 6`. Each value
that is an elementwise function of one tensor carries that function's values at some sample points.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from darkcl.frontends.onnx.host.functions import compute_erf, compute_sigmoid, evaluate_node
from darkcl.frontends.onnx.node import Array, OnnxNode
from darkcl.frontends.onnx.tensor import MappedTensor, Value

# One value as an elementwise function of each of several tensors, the earliest first.
SampledFunctions: TypeAlias = Mapping[MappedTensor, Array]

_MAX_CHAIN_LENGTH = 10  # the tanh form of GELU takes 8 nodes
_MAGNITUDES = np.r_[0.03:8:0.17, 10.0 ** np.arange(1, 13)]
_SAMPLES = np.r_[-_MAGNITUDES, 0, _MAGNITUDES]
_RELATIVE_TOLERANCE = 2e-6  # admits constants that were rounded to float32
_ABSOLUTE_TOLERANCE = 2e-6

# fmt: off
_SAMPLED_OPERATORS = {
    "Add", "Clip", "Div", "Erf", "Exp", "HardSigmoid", "LeakyRelu", "Max", "Min",
    "Mul", "Neg", "Pow", "PRelu", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sub", "Tanh",
}
# fmt: on


@np.errstate(over="ignore")
def _sample_activations(x: Array) -> dict[str, Array]:
    hard_gate = np.clip(x / 6 + 0.5, 0, 1)
    return {
        "relu": np.maximum(x, 0),
        "relu6": np.clip(x, 0, 6),
        "leaky": np.maximum(x, 0.1 * x),
        "relie": np.maximum(x, 0.01 * x),
        "hardtan": np.clip(x, -1, 1),
        "swish": x * compute_sigmoid(x),
        "mish": x * np.tanh(np.logaddexp(x, 0)),
        "hard_mish": x * np.clip(x / 2 + 1, 0, 1),
        "hard_sigmoid": hard_gate,
        "hard_swish": x * hard_gate,
        "gelu": x * compute_sigmoid(x * (1.59577 + 0.071354 * x * x)),
        "exact_gelu": x * (1 + compute_erf(x / np.sqrt(2))) / 2,
    }


_ACTIVATION_SAMPLES = _sample_activations(_SAMPLES)


def find_activation(functions: SampledFunctions) -> tuple[str, MappedTensor] | None:
    """Return the name and the argument of a known activation among equal functions."""
    for argument, samples in functions.items():
        for name, expected in _ACTIVATION_SAMPLES.items():
            tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * abs(expected)
            if (abs(samples - expected) <= tolerance).all():
                return name, argument
    return None


def sample_node(
    node: OnnxNode, inputs: Sequence[Value | None], input_functions: Sequence[SampledFunctions]
) -> SampledFunctions:
    """Describe a node's result as a function of each recent tensor that alone determines it."""
    if node.op_type not in _SAMPLED_OPERATORS:
        return {}
    functions = [
        {**known, value: _SAMPLES} if isinstance(value, MappedTensor) else {}
        for value, known in zip(inputs, input_functions, strict=True)
    ]
    results = {}
    for argument in list(next(filter(None, functions)))[-_MAX_CHAIN_LENGTH:]:
        arrays: list[Array | None] = []
        for value, known in zip(inputs, functions, strict=True):
            if value is None or argument in known:
                arrays.append(known.get(argument))
            elif isinstance(value, np.ndarray) and value.size == 1 and value.ndim <= argument.ndim:
                arrays.append(value.reshape(()))
        if len(arrays) == len(inputs):
            results[argument] = evaluate_node(node, arrays)[0]
    return results
