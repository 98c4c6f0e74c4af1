"""Generate the launches of each operation other than convolutions and routes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch

import numpy as np
from numpy.typing import NDArray

from darkcl.compiler.passes.deconvolution import Deconvolve
from darkcl.compiler.passes.stem import JoinPixelBlocks
from darkcl.compiler.selection import KernelSelector
from darkcl.device.capabilities import Capabilities
from darkcl.ir import ops, tensor_ops
from darkcl.ir.rearrange import Rearrange
from darkcl.ir.shape import Shape
from darkcl.ir.weights import fold_batch_norm
from darkcl.kernels.conv.problem import ConvProblem, Filters
from darkcl.kernels.launch import Launch
from darkcl.kernels.ops.channel_groups import build_channel_groups
from darkcl.kernels.ops.channels import (
    build_channel_max,
    build_local_response,
    build_normalize_channels,
)
from darkcl.kernels.ops.elementwise import (
    build_arithmetic,
    build_elementwise,
    build_gather_channels,
)
from darkcl.kernels.ops.interpolate import build_interpolate
from darkcl.kernels.ops.layout import build_from_planar, build_gather, build_join_pixel_blocks
from darkcl.kernels.ops.local import build_local
from darkcl.kernels.ops.matmul import build_matmul
from darkcl.kernels.ops.mix import build_mix
from darkcl.kernels.ops.pooling import build_global_mean, build_pool
from darkcl.kernels.ops.softmax import build_softmax
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.utils.integers import round_up


@dataclass(frozen=True, kw_only=True)
class LoweringContext:
    """The tensors of one node, and the state of the graph's lowering.

    Attributes:
        target: The node's result.
        sources: Its inputs.
        setup_stages: The weight-packing launches so far, to which a convolution appends.
    """

    selector: KernelSelector
    weights: ops.Weights
    target: TensorView
    sources: Sequence[TensorView]
    setup_stages: list[Sequence[Launch]]

    @property
    def capabilities(self) -> Capabilities:
        return self.selector.capabilities

    @property
    def source(self) -> TensorView:
        """The first input."""
        return self.sources[0]

    def lower_convolution(self, problem: ConvProblem) -> Sequence[Launch]:
        kernels = self.selector.build_conv_kernels(problem)
        self.setup_stages.append(kernels.setup)
        return kernels.run


def make_padded_bias(bias: NDArray[np.float32], capabilities: Capabilities) -> BufferSlice:
    """Pad a bias to the channel alignment, as convolution epilogues require."""
    padding = round_up(bias.size, capabilities.vector_size) - bias.size
    return BufferSlice(Storage.from_array(np.pad(bias, (0, padding))))


@singledispatch
def lower_op(op: ops.Op, context: LoweringContext) -> Sequence[Launch]:
    """Return the launches that compute `context.target` from `context.sources`."""
    raise NotImplementedError(f"no lowering is registered for {op}")


# Elementwise operations


@lower_op.register
def _lower_activate(op: ops.Activate, context: LoweringContext) -> Sequence[Launch]:
    capabilities = context.capabilities
    return [
        build_elementwise(capabilities, context.target, context.source, activation=op.activation)
    ]


@lower_op.register
def _lower_add(op: ops.Add, context: LoweringContext) -> Sequence[Launch]:
    capabilities, target = context.capabilities, context.target
    partial_sum, *addends = context.sources
    launches = []
    for position, addend in enumerate(addends, 1):
        activation = op.activation if position == len(addends) else "linear"
        launches.append(
            build_elementwise(capabilities, target, partial_sum, addend, activation=activation)
        )
        partial_sum = target
    return launches


@lower_op.register
def _lower_mix(op: ops.Mix, context: LoweringContext) -> Sequence[Launch]:
    capabilities, target = context.capabilities, context.target
    factors = op.compute_factors(context.weights[op.layer_name]["weights"])
    partial_sum, *addends = context.sources
    partial_sum_factor = factors[0]
    launches = []
    for position, addend in enumerate(addends, 1):
        activation = op.activation if position == len(addends) else "linear"
        factor_pair = np.stack([partial_sum_factor, factors[position]])
        launches.append(
            build_mix(capabilities, target, partial_sum, addend, factor_pair, activation)
        )
        partial_sum, partial_sum_factor = target, np.ones_like(partial_sum_factor)
    return launches


@lower_op.register
def _lower_multiply(op: ops.Multiply, context: LoweringContext) -> Sequence[Launch]:
    full_size, broadcast = sorted(
        context.sources, key=lambda view: -view.pixel_count * view.channels
    )
    launch = build_elementwise(
        context.capabilities,
        context.target,
        full_size,
        broadcast,
        multiply=True,
        activation=op.activation,
    )
    return [launch]


@lower_op.register
def _lower_arithmetic(op: tensor_ops.Arithmetic, context: LoweringContext) -> Sequence[Launch]:
    return [build_arithmetic(context.capabilities, context.target, op.function, *context.sources)]


# Data movement


@lower_op.register
def _lower_gather_channels(
    op: tensor_ops.GatherChannels, context: LoweringContext
) -> Sequence[Launch]:
    return [build_gather_channels(context.capabilities, context.target, context.sources, op.runs)]


@lower_op.register
def _lower_join_pixel_blocks(op: JoinPixelBlocks, context: LoweringContext) -> Sequence[Launch]:
    return [build_join_pixel_blocks(context.capabilities, context.target, context.source)]


@lower_op.register
def _lower_interpolate(op: tensor_ops.Interpolate, context: LoweringContext) -> Sequence[Launch]:
    return [build_interpolate(context.capabilities, context.target, context.source, op)]


@lower_op.register
def _lower_upsample(op: ops.Upsample, context: LoweringContext) -> Sequence[Launch]:
    capabilities, target, source = context.capabilities, context.target, context.source
    return [build_elementwise(capabilities, target, source, scale=op.scale, upsample=op.stride)]


@lower_op.register
def _lower_rearrange(op: Rearrange, context: LoweringContext) -> Sequence[Launch]:
    source, target = context.source, context.target
    source_indices = op.compute_source_indices(_get_shape(source), _get_shape(target))
    return [build_gather(context.capabilities, target, source, source_indices)]


@lower_op.register
def _lower_constant(op: ops.Constant, context: LoweringContext) -> Sequence[Launch]:
    """Fill the tensor once, before the first run. It is persistent."""
    values = np.stack([context.weights[op.layer_name]["weights"]] * context.target.batch)
    fill = build_from_planar(context.capabilities, context.target, Storage.from_array(values))
    context.setup_stages.append([fill])
    return []


def _get_shape(view: TensorView) -> Shape:
    return Shape(view.channels, view.height, view.width)


# Reductions over pixels or channels


@lower_op.register
def _lower_pool(op: ops.Pool, context: LoweringContext) -> Sequence[Launch]:
    return [build_pool(context.capabilities, context.target, context.source, op)]


@lower_op.register
def _lower_global_mean(op: ops.GlobalMean, context: LoweringContext) -> Sequence[Launch]:
    return [build_global_mean(context.capabilities, context.target, context.source)]


@lower_op.register
def _lower_softmax(op: ops.Softmax, context: LoweringContext) -> Sequence[Launch]:
    return [build_softmax(context.capabilities, context.target, context.source, op)]


@lower_op.register
def _lower_channel_max(op: ops.ChannelMax, context: LoweringContext) -> Sequence[Launch]:
    return [build_channel_max(context.capabilities, context.target, context.source)]


@lower_op.register
def _lower_normalize_channels(
    op: ops.NormalizeChannels, context: LoweringContext
) -> Sequence[Launch]:
    return [build_normalize_channels(context.capabilities, context.target, context.source, op)]


@lower_op.register
def _lower_local_response(op: ops.LocalResponse, context: LoweringContext) -> Sequence[Launch]:
    return [build_local_response(context.capabilities, context.target, context.source, op)]


@lower_op.register
def _lower_channel_groups(
    op: tensor_ops.SoftmaxChannels | tensor_ops.ReduceChannels, context: LoweringContext
) -> Sequence[Launch]:
    return [build_channel_groups(context.capabilities, context.target, context.source, op)]


# Variants of convolution


@lower_op.register
def _lower_matmul(op: tensor_ops.MatMul, context: LoweringContext) -> Sequence[Launch]:
    return [build_matmul(context.capabilities, context.target, *context.sources)]


@lower_op.register
def _lower_locally_connected(op: ops.Local, context: LoweringContext) -> Sequence[Launch]:
    tensors = context.weights[op.layer_name]
    weights, bias = tensors["weights"], tensors["bias"]
    return [build_local(context.capabilities, context.target, context.source, op, weights, bias)]


@lower_op.register
def _lower_deconvolve(op: Deconvolve, context: LoweringContext) -> Sequence[Launch]:
    """Compute each phase of the output by convolving the input with every stride-th tap."""
    source, target, stride = context.source, context.target, op.stride
    weights, bias = fold_batch_norm(context.weights[op.conv.layer_name])
    padded_bias = make_padded_bias(bias, context.capabilities)
    launches: list[Launch] = []
    for phase_y, phase_x in np.ndindex(min(stride, target.height), min(stride, target.width)):
        padding_y, first_tap_y = divmod(op.conv.padding[0] - phase_y, stride)
        padding_x, first_tap_x = divmod(op.conv.padding[1] - phase_x, stride)
        taps = np.ascontiguousarray(weights[:, :, first_tap_y::stride, first_tap_x::stride])
        # Negative padding crops the input.
        top, left = max(-padding_y, 0), max(-padding_x, 0)
        problem = ConvProblem(
            source=source.crop_window(top, left, source.height - top, source.width - left),
            target=target.subsample_pixels(phase_y, phase_x, (stride, stride)),
            filters=Filters.from_dense(BufferSlice(Storage.from_array(taps)), taps.shape),
            kernel=(taps.shape[2], taps.shape[3]),
            padding=(padding_y + top, padding_x + left),
            bias=padded_bias,
            activation=op.conv.activation,
        )
        launches += context.lower_convolution(problem)
    return launches
