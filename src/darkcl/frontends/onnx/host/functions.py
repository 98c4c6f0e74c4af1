"""Evaluate one ONNX node on NumPy arrays."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from darkcl.frontends.onnx.file import get_numpy_type
from darkcl.frontends.onnx.host import selection
from darkcl.frontends.onnx.host.movement import MOVEMENTS
from darkcl.frontends.onnx.node import Array, OnnxNode

HostFunction: TypeAlias = Callable[..., Any]  # takes the node, and then its inputs

compute_erf = np.vectorize(math.erf, otypes=[np.float64])


def compute_sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def get_reduced_axes(node: OnnxNode, axes: Array | None, rank: int) -> tuple[int, ...]:
    axis_list = node.get_integers("axes", axes)
    if not axis_list and not node.get_attribute("noop_with_empty_axes"):
        return tuple(range(rank))
    return tuple(sorted(axis % rank for axis in axis_list or ()))


def get_softmax_axes(node: OnnxNode, rank: int) -> tuple[int, ...]:
    """Before opset 13, a softmax covers all axes from `axis` on."""
    if node.opset >= 13:
        return (node.get_attribute("axis", -1) % rank,)
    return tuple(range(node.get_attribute("axis", 1) % rank, rank))


def _apply_constant(node: OnnxNode) -> Array:
    [(name, value)] = node.attributes.items()
    if name not in ("value", "value_float", "value_floats", "value_int", "value_ints"):
        raise NotImplementedError(f"with the attribute {name}")
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


def _apply_constant_of_shape(node: OnnxNode, shape: Array) -> Array:
    value = node.get_attribute("value", np.zeros(1, np.float32))
    return np.broadcast_to(value.reshape(()), tuple(shape))


def _apply_shape(node: OnnxNode, data: Array) -> Array:
    return np.array(data.shape[node.get_attribute("start") : node.get_attribute("end")], np.int64)


def _apply_range(node: OnnxNode, start: Array, limit: Array, delta: Array) -> Array:
    return np.arange(start.item(), limit.item(), delta.item()).astype(start.dtype)


def _apply_div(node: OnnxNode, a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # integers truncate


def _apply_clip(
    node: OnnxNode, x: Array, low: Array | None = None, high: Array | None = None
) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _apply_hard_sigmoid(node: OnnxNode, x: Array) -> Any:
    return np.clip(node.get_attribute("alpha", 0.2) * x + node.get_attribute("beta", 0.5), 0, 1)


def _apply_softmax(node: OnnxNode, x: Array) -> Any:
    axes = get_softmax_axes(node, x.ndim)
    terms = np.exp(x - x.max(axes, keepdims=True))
    return terms / terms.sum(axes, keepdims=True)


def _apply_pointwise_conv(
    node: OnnxNode, x: Array, weights: Array, bias: Array | None = None
) -> Any:
    """Only the form in which a distribution focal loss (DFL) head takes its expected value."""
    if weights.shape[1:] != (x.shape[1], 1, 1) or any(node.get_attribute("pads", ())):
        raise NotImplementedError("after an operator that selects by value")
    stride_y, stride_x = node.get_attribute("strides", (1, 1))
    result = np.einsum("nchw,fc->nfhw", x[..., ::stride_y, ::stride_x], weights[..., 0, 0])
    return result if bias is None else result + bias[:, None, None]


def _wrap_reduction(function: Callable[..., Any]) -> HostFunction:
    def apply_reduction(node: OnnxNode, x: Array, axes: Array | None = None) -> Any:
        keepdims = bool(node.get_attribute("keepdims", 1))
        return function(x, get_reduced_axes(node, axes, x.ndim), keepdims=keepdims).astype(x.dtype)

    return apply_reduction


def _wrap_elementwise(function: Callable[..., Any]) -> HostFunction:
    return lambda node, *arrays: function(*arrays)


def _wrap_variadic(function: Callable[..., Any]) -> HostFunction:
    return lambda node, *arrays: reduce(function, arrays)


# fmt: off
_ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs, "Add": np.add, "And": np.logical_and, "Ceil": np.ceil, "Cos": np.cos,
    "Equal": np.equal, "Exp": np.exp, "Floor": np.floor, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal, "Less": np.less, "LessOrEqual": np.less_equal,
    "Log": np.log, "MatMul": np.matmul, "Mul": np.multiply, "Neg": np.negative,
    "Not": np.logical_not, "Or": np.logical_or, "Reciprocal": np.reciprocal, "Round": np.round,
    "Sigmoid": compute_sigmoid, "Sign": np.sign, "Sin": np.sin, "Sqrt": np.sqrt,
    "Sub": np.subtract, "Tanh": np.tanh, "Xor": np.logical_xor,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceMax": np.max, "ReduceMean": np.mean, "ReduceMin": np.min, "ReduceProd": np.prod,
    "ReduceSum": np.sum,
}
# fmt: on

HOST_FUNCTIONS: dict[str, HostFunction] = {
    **{name: movement.function for name, movement in MOVEMENTS.items()},
    **{name: _wrap_elementwise(function) for name, function in _ELEMENTWISE_FUNCTIONS.items()},
    **{name: _wrap_reduction(function) for name, function in _REDUCTIONS.items()},
    "ArgMax": selection.apply_arg_extremum,
    "ArgMin": selection.apply_arg_extremum,
    "Cast": lambda node, x: x.astype(get_numpy_type(node.attributes["to"]), copy=False),
    "CastLike": lambda node, x, like: x.astype(like.dtype, copy=False),
    "Clip": _apply_clip,
    "Constant": _apply_constant,
    "ConstantOfShape": _apply_constant_of_shape,
    "Conv": _apply_pointwise_conv,
    "Div": _apply_div,
    "Erf": lambda node, x: compute_erf(x).astype(x.dtype),
    "HardSigmoid": _apply_hard_sigmoid,
    "LeakyRelu": lambda node, x: np.where(x < 0, node.get_attribute("alpha", 0.01) * x, x),
    "Max": _wrap_variadic(np.maximum),
    "Min": _wrap_variadic(np.minimum),
    "Mod": lambda node, a, b: np.fmod(a, b) if node.get_attribute("fmod") else np.mod(a, b),
    "NonMaxSuppression": selection.apply_non_max_suppression,
    "NonZero": lambda node, x: np.array(np.nonzero(x), np.int64),
    "Pow": lambda node, a, b: np.power(a, b).astype(a.dtype, copy=False),
    "PRelu": lambda node, x, slope: np.where(x < 0, slope * x, x),
    "Range": _apply_range,
    "Relu": lambda node, x: np.maximum(x, 0),
    "Shape": _apply_shape,
    "Size": lambda node, x: np.int64(x.size),
    "Softmax": _apply_softmax,
    "Softplus": lambda node, x: np.logaddexp(x, 0),
    "Sum": _wrap_variadic(np.add),
    "TopK": selection.apply_top_k,
}


@np.errstate(all="ignore")
def evaluate_node(node: OnnxNode, inputs: Sequence[Array | None]) -> list[Array]:
    """Return a node's outputs. Raises NotImplementedError for an unsupported operator or form."""
    if node.op_type not in HOST_FUNCTIONS:
        raise NotImplementedError
    result = HOST_FUNCTIONS[node.op_type](node, *inputs)
    return [np.asarray(output) for output in (result if isinstance(result, list) else [result])]
