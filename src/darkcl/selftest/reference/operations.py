"""Every operation of a graph."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from darkcl.ir import ops, rearrange, tensor_ops
from darkcl.ir.graph import Graph
from darkcl.ir.ops import Weights
from darkcl.selftest.reference.functions import (
    ACTIVATIONS,
    ARITHMETIC_FUNCTIONS,
    Array,
    compute_grouped_softmax,
    compute_softmax,
)

_Shape: TypeAlias = tuple[int, ...]  # NCHW


def compute_node_results(
    graph: Graph, weights: Weights, x: Array, training: bool = False
) -> list[Array]:
    """Return every node's result. With `training`, batch norm uses the batch's statistics."""
    results = [np.asarray(x, np.float64)]
    for node in graph.nodes[1:]:
        inputs = [results[source] for source in node.inputs]
        tensors = weights[node.op.layer_name] if hasattr(node.op, "layer_name") else {}
        result = _apply_op(node.op, inputs, (len(x), *node.shape), tensors, training)
        assert result.shape == (len(x), *node.shape), node
        results.append(result)
    return results


def compute_outputs(graph: Graph, weights: Weights, x: Array) -> list[Array]:
    """Return the graph's outputs."""
    results = compute_node_results(graph, weights, x)
    return [results[output] for output in graph.outputs]


def compute_results(graph: Graph, weights: Weights, x: Array) -> list[Array]:
    """Return what `InferenceSession.compute_outputs` does: the arrays, after any host stage."""
    outputs, arrays = compute_outputs(graph, weights, x), []
    for shape, parts in graph.list_output_arrays():
        array = np.full((len(x), math.prod(shape)), np.nan, np.float32)
        for part in parts:
            channels = outputs[part.output_index][:, part.first_channel :][:, : part.channel_count]
            channels = channels.reshape(len(x), part.channel_count, -1)
            channel, pixel = np.indices(channels.shape[1:])
            array[:, part.offset + channel * part.channel_stride + pixel * part.pixel_stride] = (
                channels
            )
        arrays.append(array.reshape(-1, *shape[1:]))
    return graph.host_stage.compute_results(arrays, len(x)) if graph.host_stage else arrays


def _apply_op(
    op: ops.Op, inputs: Sequence[Array], shape: _Shape, tensors: Mapping[str, Array], training: bool
) -> Array:
    """Compute one operation. `shape` is the NCHW shape of its result."""
    tensors = {name: np.asarray(tensor, np.float64) for name, tensor in tensors.items()}
    x = inputs[0] if inputs else np.empty(0)
    match op:
        case ops.Conv():
            y = _apply_convolution(op, x, tensors["weights"], shape)
            y = _apply_batch_norm(y, tensors, training) if op.normalize else y
            y = y + tensors["bias"][:, None, None]
        case ops.Local():
            y = _apply_locally_connected(op, x, tensors["weights"], shape) + tensors["bias"]
        case ops.Activate() | ops.Dropout():
            y = x
        case ops.Pool():
            y = _apply_pool(op, x, shape)
        case ops.GlobalMean():
            y = x.mean((2, 3), keepdims=True)
        case ops.Concat():
            y = np.concatenate(inputs, 1)
        case ops.Slice():
            y = x[:, op.start : op.start + shape[1]]
        case ops.Add():
            y = sum(inputs)
        case ops.Mix():
            factors = _compute_mix_factors(op.normalization, tensors["weights"])
            y = sum(f[:, None, None] * term for f, term in zip(factors, inputs, strict=True))
        case ops.Multiply():
            y = x * inputs[1]
        case ops.Upsample():
            y = op.scale * x.repeat(op.stride, 2).repeat(op.stride, 3)
        case ops.Softmax():
            logits = x.reshape(len(x), -1) / op.temperature
            y = compute_grouped_softmax(logits, op.group_sizes).reshape(shape)
        case ops.Constant():
            y = np.broadcast_to(tensors["weights"], shape)
        case ops.ChannelMax():
            y = np.stack([x[:, first :: shape[1]].max(1) for first in range(shape[1])], 1)
        case ops.NormalizeChannels():
            y = _normalize_channels(op.method, x)
        case ops.LocalResponse():
            y = _apply_local_response(op, x)
        case rearrange.StridedCopy():
            y = _apply_strided_copy(op, x, shape)
        case rearrange.Reorg():
            y = _apply_reorg(op, x, shape)
        case rearrange.Reshape():
            flat = (x.transpose(0, 2, 3, 1) if op.channels_last else x).reshape(len(x), -1)
            y = np.pad(flat, [(0, 0), (0, math.prod(shape[1:]) - flat.shape[1])]).reshape(shape)
        case _:
            y = _apply_tensor_op(op, inputs, shape)
    return ACTIVATIONS[getattr(op, "activation", "linear")](y)


def _apply_tensor_op(op: ops.Op, inputs: Sequence[Array], shape: _Shape) -> Array:
    x = inputs[0]
    match op:
        case tensor_ops.Arithmetic(function):
            result = (ARITHMETIC_FUNCTIONS.get(function) or getattr(np, function))(*inputs)
            return np.broadcast_to(result, shape)
        case tensor_ops.GatherChannels(runs):
            return np.concatenate(
                [inputs[i][:, start:][:, :length] for i, start, length in runs], 1
            )
        case tensor_ops.SoftmaxChannels(group_size, scale):
            groups = x.reshape(len(x), -1, group_size, *shape[2:])
            return compute_softmax(scale * groups, 2).reshape(shape)
        case tensor_ops.ReduceChannels(reduction):
            return getattr(np, reduction)(x.reshape(*shape[:2], -1, *shape[2:]), 2)
        case tensor_ops.MatMul():
            return np.einsum("bkym,bnyk->bnym", *inputs)
        case tensor_ops.Interpolate(rows, columns):
            row_weights, column_weights = (
                np.maximum(1 - abs(np.subtract.outer(coordinates, np.arange(size))), 0)
                for coordinates, size in zip((rows, columns), x.shape[2:], strict=True)
            )
            return row_weights @ x @ column_weights.T
        case tensor_ops.Gather():
            return np.pad(x.reshape(len(x), -1), [(0, 0), (0, 1)])[:, op.indices]
    raise NotImplementedError(op)


def _iterate_taps(
    x: Array,
    shape: _Shape,
    kernel: tuple[int, int],
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: int = 1,
    padding_value: float = 0.0,
) -> Iterator[tuple[int, int, Array]]:
    """Yield each tap's row, column, and the input value that it reads at each output pixel."""
    for row, column in np.ndindex(*kernel):
        ys = np.arange(shape[2]) * stride[0] + row * dilation - padding[0]
        xs = np.arange(shape[3]) * stride[1] + column * dilation - padding[1]
        in_bounds = ((ys >= 0) & (ys < x.shape[2]))[:, None] & (xs >= 0) & (xs < x.shape[3])
        tap_values = x.take(ys, 2, mode="clip").take(xs, 3, mode="clip")
        yield row, column, np.where(in_bounds, tap_values, padding_value)


def _apply_convolution(op: ops.Conv, x: Array, weights: Array, shape: _Shape) -> Array:
    weights = weights.reshape(op.groups, shape[1] // op.groups, -1, *op.kernel)
    result: Array = sum(
        np.ascontiguousarray(weights[..., row, column])
        @ tap_values.reshape(len(x), op.groups, weights.shape[2], -1)
        for row, column, tap_values in _iterate_taps(
            x, shape, op.kernel, op.stride, op.padding, op.dilation
        )
    )
    return result.reshape(shape)


def _apply_batch_norm(x: Array, tensors: Mapping[str, Array], training: bool) -> Array:
    mean = x.mean((0, 2, 3)) if training else tensors["mean"]
    variance = x.var((0, 2, 3)) if training else tensors["variance"]
    return (x - mean[:, None, None]) * (tensors["scale"] / np.sqrt(variance + 1e-5))[:, None, None]


def _apply_locally_connected(op: ops.Local, x: Array, weights: Array, shape: _Shape) -> Array:
    weights = weights.reshape(*shape[2:], *weights.shape[1:])
    taps = _iterate_taps(x, shape, (op.size,) * 2, (op.stride,) * 2, (op.padding,) * 2)
    return sum(
        np.einsum("hwfc,nchw->nfhw", weights[..., r, c], tap_values) for r, c, tap_values in taps
    )


def _apply_pool(op: ops.Pool, x: Array, shape: _Shape) -> Array:
    def iterate_values(values: Array, padding_value: float) -> Iterator[Array]:
        taps = _iterate_taps(
            values, shape, (op.size,) * 2, op.stride, (op.padding,) * 2, padding_value=padding_value
        )
        return (tap_values for _, _, tap_values in taps)

    if op.reduction == "max":
        return reduce(np.maximum, iterate_values(x, -np.inf))
    return sum(iterate_values(x, 0.0)) / sum(iterate_values(np.ones_like(x), 0.0))


def _compute_mix_factors(normalization: str, weights: Array) -> Array:
    if normalization == "none":
        return weights
    relu = normalization == "relu"
    unnormalized = np.maximum(weights, 0.001) if relu else np.exp(weights - weights.max(0))
    return unnormalized / (1e-4 + unnormalized.sum(0))


def _normalize_channels(method: str, x: Array) -> Array:
    if method == "softmax":
        return compute_softmax(x, 1)
    if method == "l2":
        return x / np.sqrt(np.maximum((x * x).sum(1, keepdims=True), 1e-30))
    if method == "shifted_exp":
        x = x - x.max(1, keepdims=True)
    unnormalized = np.maximum(x, 0) if method == "relu" else np.exp(x)
    return unnormalized / (1e-4 + unnormalized.sum(1, keepdims=True))


def _apply_local_response(op: ops.LocalResponse, x: Array) -> Array:
    squares = op.alpha * x * x
    norms = [op.kappa + squares[:, : op.size // 2].sum(1)]
    for channel in range(1, x.shape[1]):
        leaving, entering = channel - (op.size - 1) // 2 - 1, channel + op.size // 2
        norm = norms[-1] - (squares[:, leaving] if leaving >= 0 else 0)
        norms.append(norm + (squares[:, entering] if entering < x.shape[1] else 0))
    return x * np.stack(norms, 1) ** -op.beta


def _apply_strided_copy(op: rearrange.StridedCopy, x: Array, shape: _Shape) -> Array:
    y, channels = np.zeros(shape), min(shape[1], x.shape[1])
    for row, column in np.ndindex(
        -(-shape[2] // op.output_stride), -(-shape[3] // op.output_stride)
    ):
        v, u = op.start[0] + row * op.input_stride, op.start[1] + column * op.input_stride
        if v < x.shape[2] and u < x.shape[3]:
            y[:, :channels, row * op.output_stride, column * op.output_stride] = x[
                :, :channels, v, u
            ]
    return y


def _apply_reorg(op: rearrange.Reorg, x: Array, shape: _Shape) -> Array:
    s = op.stride
    depth, height, width = x.shape[1:] if op.reverse or op.legacy else shape[1:]
    k, j, i = np.indices((depth, height, width)).reshape(3, -1)
    offset, channel = np.divmod(k, depth // s**2)
    spatial = (channel * height * s + j * s + offset // s) * width * s + i * s + offset % s
    return x.reshape(len(x), -1)[:, np.argsort(spatial) if op.reverse else spatial].reshape(shape)
