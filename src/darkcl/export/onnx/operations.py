"""Each IR operation as ONNX operators, without its activation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce, singledispatch

import numpy as np
from numpy.typing import NDArray

from darkcl.export.onnx.writer import NodeWriter
from darkcl.ir import ops
from darkcl.ir.rearrange import Rearrange, Reorg, StridedCopy
from darkcl.ir.shape import Shape
from darkcl.ir.weights import fold_batch_norm

INPUT_NAME = "images"


@dataclass(frozen=True, kw_only=True)
class ExportContext:
    """The node being exported. `inputs` are value names, and `input_shape` is the first one's."""

    inputs: Sequence[str]
    input_shape: Shape
    output_shape: Shape
    weights: ops.Weights

    @property
    def input(self) -> str:
        return self.inputs[0]

    def compute_pads(
        self, window: Sequence[int], stride: Sequence[int], before: Sequence[int]
    ) -> list[int]:
        """Return ONNX pads that give the output shape. Runtimes prefer symmetric ones."""
        after = []
        for axis in (0, 1):
            extent = (self.output_shape[axis + 1] - 1) * stride[axis] + window[axis]
            required = extent - self.input_shape[axis + 1] - before[axis]
            can_be_symmetric = required <= before[axis] < required + stride[axis]
            after.append(before[axis] if can_be_symmetric else max(required, 0))
        return [*before, *after]


@singledispatch
def export_op(op: ops.Op, writer: NodeWriter, context: ExportContext) -> str:
    """Add the nodes that compute `op`, and return the name of their result."""
    raise NotImplementedError(f"no ONNX form of {op}")


@export_op.register
def _export_conv(op: ops.Conv, writer: NodeWriter, context: ExportContext) -> str:
    window = [(size - 1) * op.dilation + 1 for size in op.kernel]
    return writer.add_node(
        "Conv",
        context.input,
        *fold_batch_norm(context.weights[op.layer_name]),
        kernel_shape=op.kernel,
        strides=op.stride,
        pads=context.compute_pads(window, op.stride, op.padding),
        dilations=[op.dilation] * 2,
        group=op.groups,
    )


@export_op.register
def _export_identity(
    op: ops.Activate | ops.Dropout, writer: NodeWriter, context: ExportContext
) -> str:
    return context.input


@export_op.register
def _export_pool(op: ops.Pool, writer: NodeWriter, context: ExportContext) -> str:
    window = [op.size] * 2
    pads = context.compute_pads(window, op.stride, [op.padding] * 2)
    op_type = "MaxPool" if op.reduction == "max" else "AveragePool"
    return writer.add_node(
        op_type, context.input, kernel_shape=window, strides=op.stride, pads=pads
    )


@export_op.register
def _export_global_mean(op: ops.GlobalMean, writer: NodeWriter, context: ExportContext) -> str:
    return writer.add_node("GlobalAveragePool", context.input)


@export_op.register
def _export_concat(op: ops.Concat, writer: NodeWriter, context: ExportContext) -> str:
    return writer.add_node("Concat", *context.inputs, axis=1)


@export_op.register
def _export_slice(op: ops.Slice, writer: NodeWriter, context: ExportContext) -> str:
    return writer.add_slice(
        context.input, op.start, op.start + context.output_shape.channels, axis=1
    )


@export_op.register
def _export_add(op: ops.Add, writer: NodeWriter, context: ExportContext) -> str:
    return reduce(lambda total, x: writer.add_node("Add", total, x), context.inputs)


@export_op.register
def _export_mix(op: ops.Mix, writer: NodeWriter, context: ExportContext) -> str:
    factors = op.compute_factors(context.weights[op.layer_name]["weights"])[..., None, None]
    terms = [
        writer.add_node("Mul", x, factor) for x, factor in zip(context.inputs, factors, strict=True)
    ]
    return reduce(lambda total, x: writer.add_node("Add", total, x), terms)


@export_op.register
def _export_multiply(op: ops.Multiply, writer: NodeWriter, context: ExportContext) -> str:
    return writer.add_node("Mul", *context.inputs)


@export_op.register
def _export_upsample(op: ops.Upsample, writer: NodeWriter, context: ExportContext) -> str:
    scales = np.array([1, 1, op.stride, op.stride], np.float32)
    resized = writer.add_node(
        "Resize",
        context.input,
        "",
        scales,
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    return writer.add_affine(resized, op.scale)


@export_op.register
def _export_softmax(op: ops.Softmax, writer: NodeWriter, context: ExportContext) -> str:
    logits = writer.add_affine(writer.add_node("Flatten", context.input), 1 / op.temperature)
    return writer.add_reshape(
        writer.add_grouped_softmax(logits, op.group_sizes), *context.output_shape
    )


@export_op.register
def _export_constant(op: ops.Constant, writer: NodeWriter, context: ExportContext) -> str:
    shape = writer.add_node(
        "Concat", writer.add_node("Shape", INPUT_NAME, end=1), list(context.output_shape), axis=0
    )
    return writer.add_node("Expand", context.weights[op.layer_name]["weights"], shape)


@export_op.register
def _export_channel_max(op: ops.ChannelMax, writer: NodeWriter, context: ExportContext) -> str:
    input_count, output_count = context.input_shape.channels, context.output_shape.channels
    channels = np.arange(0, input_count, output_count)[:, None] + np.arange(output_count)
    # Repeating a channel does not change a maximum.
    channels = np.where(channels < input_count, channels, channels[0])
    groups = writer.add_node("Gather", context.input, channels, axis=1)
    return writer.add_node("ReduceMax", groups, axes=[1], keepdims=0)


@export_op.register
def _export_normalize_channels(
    op: ops.NormalizeChannels, writer: NodeWriter, context: ExportContext
) -> str:
    x = context.input
    if op.method == "softmax":
        return writer.add_node("Softmax", x, axis=1)
    if op.method == "l2":
        norm = writer.add_node("ReduceL2", x, axes=[1])
        return writer.add_node("Div", x, writer.add_node("Max", norm, 1e-15))
    if op.method == "shifted_exp":
        x = writer.add_node("Sub", x, writer.add_node("ReduceMax", x, axes=[1]))
    terms = writer.add_node("Relu" if op.method == "relu" else "Exp", x)
    total = writer.add_node("Add", writer.add_node("ReduceSum", terms, [1]), ops.SUM_EPSILON)
    return writer.add_node("Div", terms, total)


@export_op.register
def _export_local_response(
    op: ops.LocalResponse, writer: NodeWriter, context: ExportContext
) -> str:
    x, channels = context.input, context.output_shape.channels
    window = op.alpha * op.compute_window_matrix(channels)[..., None, None]
    norms = writer.add_node(
        "Conv", writer.add_node("Mul", x, x), window, np.full(channels, op.kappa)
    )
    return writer.add_node("Mul", x, writer.add_node("Pow", norms, -op.beta))


def _add_gather(writer: NodeWriter, context: ExportContext, indices: NDArray[np.int32]) -> str:
    """Gather from each flattened input image. Index -1 selects an appended zero."""
    flat = writer.add_node("Pad", writer.add_node("Flatten", context.input), [0, 0, 0, 1])
    indices = np.where(indices < 0, context.input_shape.size, indices)
    return writer.add_node("Gather", flat, indices, axis=1)


@export_op.register
def _export_local(op: ops.Local, writer: NodeWriter, context: ExportContext) -> str:
    channels, height, width = context.input_shape
    tensors = context.weights[op.layer_name]
    y, x, channel, row, column = np.indices(
        (*context.output_shape[1:], channels, op.size, op.size), np.int32
    )
    y, x = y * op.stride + row - op.padding, x * op.stride + column - op.padding
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    position_count, filters = tensors["weights"].shape[:2]
    indices = np.where(inside, (channel * height + y) * width + x, -1).reshape(position_count, -1)
    patches = writer.add_node("Transpose", _add_gather(writer, context, indices), perm=[1, 2, 0])
    products = writer.add_node(
        "MatMul", tensors["weights"].reshape(position_count, filters, -1), patches
    )
    products = writer.add_node("Transpose", products, perm=[2, 1, 0])
    return writer.add_node(
        "Add", writer.add_reshape(products, *context.output_shape), tensors["bias"]
    )


@export_op.register
def _export_rearrange(op: Rearrange, writer: NodeWriter, context: ExportContext) -> str:
    indices = op.compute_source_indices(context.input_shape, context.output_shape)
    return _add_gather(writer, context, indices)


@export_op.register
def _export_reorg(op: Reorg, writer: NodeWriter, context: ExportContext) -> str:
    shape, axis_order = op.compute_transposition(context.input_shape)
    permutation = [0, *(axis + 1 for axis in axis_order)]
    transposed = writer.add_node(
        "Transpose", writer.add_reshape(context.input, *shape), perm=permutation
    )
    return writer.add_reshape(transposed, *context.output_shape)


@export_op.register
def _export_strided_copy(op: StridedCopy, writer: NodeWriter, context: ExportContext) -> str:
    if op.output_stride > 1:
        return _export_rearrange(op, writer, context)
    starts, steps = [0, *op.start], [1, op.input_stride, op.input_stride]
    ends = [
        start + step * n for start, step, n in zip(starts, steps, context.output_shape, strict=True)
    ]
    x = writer.add_node("Slice", context.input, starts, ends, [1, 2, 3], steps)
    missing_count = context.output_shape.channels - context.input_shape.channels
    return (
        writer.add_node("Pad", x, [0, 0, 0, 0, 0, missing_count, 0, 0]) if missing_count > 0 else x
    )
