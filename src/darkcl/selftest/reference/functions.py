"""Activations and other element-wise functions."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

# An ndarray. NumPy's stubs lose the type in most expressions.
Array: TypeAlias = Any


def compute_sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def compute_softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def compute_grouped_softmax(x: Array, group_sizes: Sequence[int]) -> Array:
    groups = np.split(x, np.cumsum(group_sizes)[:-1], -1)
    return np.concatenate([compute_softmax(group) for group in groups], -1)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "logistic": compute_sigmoid,
    "loggy": lambda x: 2 * compute_sigmoid(x) - 1,
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "revleaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relie": lambda x: np.where(x > 0, x, 0.01 * x),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "ramp": lambda x: np.maximum(x, 0) + 0.1 * x,
    "swish": lambda x: x * compute_sigmoid(x),
    "tanh": np.tanh,
    "hardtan": lambda x: np.clip(x, -1, 1),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x], 0),
    "elu": lambda x: np.where(x >= 0, x, np.expm1(np.minimum(x, 0))),
    "selu": lambda x: 1.0507 * np.where(x >= 0, x, 1.6732 * np.expm1(np.minimum(x, 0))),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 0.001 * (x - 1) + 1], x),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 0.01 * (x - 4) + 1], x / 8 + 0.5),
    "stair": lambda x: np.floor(x / 2) + np.floor(x) % 2 * (x - np.floor(x)),
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}

# The other functions of `tensor_ops.Arithmetic` have NumPy's names.
ARITHMETIC_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "prelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "erf": np.vectorize(math.erf),
    "exact_gelu": np.vectorize(lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
    "softplus": lambda x: np.logaddexp(x, 0),
}
