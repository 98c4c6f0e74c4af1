"""Record each operation's forward pass for training, and return the rule of its backward pass."""

from functools import singledispatch

import numpy as np

from darkcl.compiler.passes.fusion import ResidualAdd, find_residual_add
from darkcl.compiler.passes.layout import list_concat_offsets
from darkcl.errors import UsageError
from darkcl.ir import ops
from darkcl.ir.rearrange import Rearrange
from darkcl.kernels.ops.channels import (
    build_channel_max,
    build_channels_backward,
    build_local_response,
    build_normalize_channels,
)
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.ops.dropout import DropoutKernels
from darkcl.kernels.ops.elementwise import (
    build_copy_channels,
    build_copy_channels_backward,
    build_elementwise,
    build_elementwise_backward,
)
from darkcl.kernels.ops.layout import build_broadcast_over_batch, build_gather, build_sum_over_batch
from darkcl.kernels.ops.local import LocalKernels
from darkcl.kernels.ops.mix import MixKernels
from darkcl.kernels.ops.pooling import (
    build_global_mean,
    build_max_pool_with_argmax,
    build_pool,
    build_pool_backward,
)
from darkcl.kernels.ops.softmax import build_softmax, build_softmax_backward
from darkcl.kernels.tensor import FLOAT_BYTES, BufferSlice, Storage, TensorView
from darkcl.kernels.train.batch_norm import ChannelwiseKernels
from darkcl.train_step.convolution import record_convolution
from darkcl.train_step.tape import BackwardRule, Tape


@singledispatch
def record_op(op: ops.Op, tape: Tape, index: int) -> BackwardRule:
    """Emit the forward launches of node `index`.

    The returned rule is called only if the node requires a gradient and has received one.
    """
    location = tape.graph.nodes[index].source_location
    raise UsageError(f"{location}: darkcl cannot train the operation {type(op).__name__}")


class _ActivationRecorder:
    """A node's final activation. The preceding launches write `pre_activation`."""

    def __init__(self, tape: Tape, index: int, name: str) -> None:
        self._tape, self._name, self._target = tape, name, tape.values[index]
        self.pre_activation = self._target if name == "linear" else tape.allocate_like(self._target)
        self._kernels = ChannelwiseKernels(self.pre_activation, tape.capabilities)

    def emit_forward(self) -> None:
        if self._name != "linear":
            self._tape.emit_launches(self._kernels.build_activation(self._target, self._name))

    def emit_backward(self, gradient: TensorView) -> TensorView:
        """Return the gradient of `pre_activation`."""
        if self._name == "linear":
            return gradient
        self._tape.emit_launches(
            *self._kernels.build_activation_backward(gradient, self.pre_activation, self._name)
        )
        return self.pre_activation


# Layers with filters


def _find_fused_add(tape: Tape, index: int) -> ResidualAdd | None:
    """Find the shortcut that convolution `index` computes. Training fuses only linear ones."""
    if not isinstance(tape.graph.nodes[index].op, ops.Conv):
        return None
    residual_add = find_residual_add(tape.graph, tape.consumers, index)
    return residual_add if residual_add and residual_add.activation == "linear" else None


@record_op.register
def _record_conv(op: ops.Conv, tape: Tape, index: int) -> BackwardRule:
    target, residual = tape.values[index], None
    if fused_add := _find_fused_add(tape, index):
        target, residual = tape.values[fused_add.add_index], tape.values[fused_add.residual_index]
    return record_convolution(op, tape, index, target=target, residual=residual)


@record_op.register
def _record_locally_connected(op: ops.Local, tape: Tape, index: int) -> BackwardRule:
    capabilities, parameters, layer_name = tape.capabilities, tape.parameters, op.layer_name
    [source_index] = tape.graph.nodes[index].inputs
    weights = parameters.get_values(layer_name, "weights")
    pre_activation = tape.allocate_like(tape.values[index])
    layer_kernels = LocalKernels(capabilities, op, tape.values[source_index], pre_activation)
    activation_kernels = ChannelwiseKernels(pre_activation, capabilities)
    tape.emit_launches(
        build_broadcast_over_batch(
            capabilities, pre_activation, parameters.get_values(layer_name, "bias")
        ),
        layer_kernels.build_forward(weights),
        activation_kernels.build_activation(tape.values[index], op.activation),
    )

    def record_backward(gradient: TensorView) -> None:
        bias_gradient = parameters.get_gradient(layer_name, "bias")
        tape.emit_launches(
            *activation_kernels.build_activation_backward(gradient, pre_activation, op.activation),
            build_sum_over_batch(capabilities, bias_gradient, pre_activation),
            layer_kernels.build_weight_gradient(parameters.get_gradient(layer_name, "weights")),
        )
        if tape.requires_grad[source_index]:
            destination = tape.gradients.acquire_destination(source_index)
            tape.emit_launches(layer_kernels.build_data_gradient(destination, weights))

    return record_backward


# Elementwise operations


@record_op.register
def _record_activate(op: ops.Activate, tape: Tape, index: int) -> BackwardRule:
    [source_index] = tape.graph.nodes[index].inputs
    kernels = ChannelwiseKernels(tape.values[source_index], tape.capabilities)
    tape.emit_launches(kernels.build_activation(tape.values[index], op.activation))

    def record_backward(gradient: TensorView) -> None:
        input_gradient = tape.allocate_like(gradient)
        tape.emit_launches(
            *kernels.build_activation_backward(gradient, input_gradient, op.activation)
        )
        tape.gradients.add_contribution(source_index, input_gradient)

    return record_backward


@record_op.register
def _record_add(op: ops.Add, tape: Tape, index: int) -> BackwardRule:
    source_indices = tape.graph.nodes[index].inputs
    activation = _ActivationRecorder(tape, index, op.activation)
    if not any(_find_fused_add(tape, source_index) for source_index in source_indices):
        partial_sum, *addends = tape.get_inputs(index)
        for addend in addends:
            kernels = ChannelwiseKernels(partial_sum, tape.capabilities)
            tape.emit_launches(kernels.build_activation(activation.pre_activation, residual=addend))
            partial_sum = activation.pre_activation
        activation.emit_forward()

    def record_backward(gradient: TensorView) -> None:
        gradient = activation.emit_backward(gradient)
        for source_index in source_indices:
            if tape.requires_grad[source_index]:
                tape.gradients.add_contribution(source_index, gradient)

    return record_backward


@record_op.register
def _record_mix(op: ops.Mix, tape: Tape, index: int) -> BackwardRule:
    """Treat each input's factors as the scale of a per-channel affine transform."""
    capabilities, parameters, node = tape.capabilities, tape.parameters, tape.graph.nodes[index]
    key = op.layer_name, "weights"
    activation = _ActivationRecorder(tape, index, op.activation)
    weights, weight_shape = parameters.get_values(*key), parameters.slices[key].shape
    factors = MixKernels(capabilities, op, weights, weight_shape, node.shape.channels)
    input_kernels = [ChannelwiseKernels(source, capabilities) for source in tape.get_inputs(index)]
    coefficients = [kernels.allocate_coefficients() for kernels in input_kernels]
    total = activation.pre_activation
    for position, kernels in enumerate(input_kernels):
        partial_sum = total if position > 0 else None
        tape.emit_launches(
            factors.build_forward(position, coefficients[position]),
            kernels.build_activation(total, "linear", partial_sum, coefficients[position]),
        )
    activation.emit_forward()

    def record_backward(gradient: TensorView) -> None:
        gradient = activation.emit_backward(gradient)
        # One row per input, and a last row that receives the unused gradient of the affine bias.
        input_count, row_length = len(node.inputs), factors.padded_channel_count
        factor_gradients = Storage(FLOAT_BYTES * row_length * (input_count + 1), persistent=True)
        for position, source_index in enumerate(node.inputs):
            kernels, scale = input_kernels[position], coefficients[position]
            rows = [
                BufferSlice(factor_gradients, row * row_length) for row in (position, input_count)
            ]
            tape.emit_launches(*kernels.build_affine_gradient(gradient, "linear", scale, rows))
            if tape.requires_grad[source_index]:
                target, partial_sum = tape.gradients.acquire_destination(source_index)
                tape.emit_launches(
                    ChannelwiseKernels(gradient, capabilities).build_activation(
                        target, "linear", partial_sum, scale
                    )
                )
        tape.emit_launches(factors.build_backward(factor_gradients, parameters.get_gradient(*key)))

    return record_backward


@record_op.register
def _record_multiply(op: ops.Multiply, tape: Tape, index: int) -> BackwardRule:
    capabilities, nodes = tape.capabilities, tape.graph.nodes
    activation = _ActivationRecorder(tape, index, op.activation)
    full_index, broadcast_index = sorted(nodes[index].inputs, key=lambda i: -nodes[i].shape.size)
    full_size, broadcast = tape.values[full_index], tape.values[broadcast_index]
    tape.emit_launches(
        build_elementwise(
            capabilities, activation.pre_activation, full_size, broadcast, multiply=True
        )
    )
    activation.emit_forward()

    def record_backward(gradient: TensorView) -> None:
        gradient = activation.emit_backward(gradient)
        for source_index, other_factor in (broadcast_index, full_size), (full_index, broadcast):
            if tape.requires_grad[source_index]:
                destination = tape.gradients.acquire_destination(source_index)
                tape.emit_launches(
                    build_elementwise_backward(capabilities, destination, gradient, other_factor)
                )

    return record_backward


@record_op.register
def _record_dropout(op: ops.Dropout, tape: Tape, index: int) -> BackwardRule:
    settings, [source] = tape.settings, tape.get_inputs(index)
    seed = settings.seed * len(tape.graph.nodes) + index
    mask = DropoutKernels(
        tape.capabilities, op, tape.step_buffers.step_parameters, seed, settings.iteration_count
    )
    tape.emit_launches(*mask.build_dropout(Destination(tape.values[index]), source))

    def record_backward(gradient: TensorView) -> None:
        tape.emit_launches(*mask.build_dropout(tape.acquire_input_destination(index), gradient))

    return record_backward


# Data movement


@record_op.register
def _record_concat(op: ops.Concat, tape: Tape, index: int) -> BackwardRule:
    capabilities = tape.capabilities
    tape.emit_launches(*(build_copy_channels(capabilities, *copy) for copy in tape.copies[index]))

    def record_backward(gradient: TensorView) -> None:
        for source_index, start in list_concat_offsets(tape.graph, index):
            source = tape.values[source_index]
            is_alias = source == tape.values[index].slice_channels(start, source.channels)
            if is_alias or not tape.requires_grad[source_index]:
                continue
            if start % capabilities.vector_size == 0:
                input_gradient = gradient.slice_channels(start, source.channels)
                tape.gradients.add_contribution(source_index, input_gradient)
            else:
                destination = tape.gradients.acquire_destination(source_index)
                tape.emit_launches(
                    build_copy_channels_backward(capabilities, destination, gradient, start)
                )

    return record_backward


@record_op.register
def _record_slice(op: ops.Slice, tape: Tape, index: int) -> BackwardRule:
    capabilities, [source] = tape.capabilities, tape.get_inputs(index)
    tape.emit_launches(*(build_copy_channels(capabilities, *copy) for copy in tape.copies[index]))

    def record_backward(gradient: TensorView) -> None:
        is_alias = tape.values[index].storage == source.storage
        if not is_alias:
            destination = tape.acquire_input_destination(index)
            tape.emit_launches(
                build_copy_channels_backward(capabilities, destination, gradient, -op.start)
            )

    return record_backward


@record_op.register
def _record_upsample(op: ops.Upsample, tape: Tape, index: int) -> BackwardRule:
    target, [source] = tape.values[index], tape.get_inputs(index)
    tape.emit_launches(
        build_elementwise(tape.capabilities, target, source, scale=op.scale, upsample=op.stride)
    )
    return _make_resampling_rule(tape, index, op.scale)


def _make_resampling_rule(tape: Tape, index: int, scale: float) -> BackwardRule:
    """Make the rule that sums or broadcasts the gradient to the input's size, and scales it."""

    def record_backward(gradient: TensorView) -> None:
        destination = tape.acquire_input_destination(index)
        tape.emit_launches(
            build_elementwise_backward(tape.capabilities, destination, gradient, scale=scale)
        )

    return record_backward


@record_op.register
def _record_rearrange(op: Rearrange, tape: Tape, index: int) -> BackwardRule:
    capabilities, node = tape.capabilities, tape.graph.nodes[index]
    [source_index] = node.inputs
    source, source_shape = tape.values[source_index], tape.graph.nodes[source_index].shape
    gather_indices = op.compute_source_indices(source_shape, node.shape)
    tape.emit_launches(build_gather(capabilities, tape.values[index], source, gather_indices))

    def record_backward(gradient: TensorView) -> None:
        is_copied = gather_indices >= 0  # -1 produces a zero
        inverse_indices = np.full(source_shape.size, -1, np.int32)
        inverse_indices[gather_indices[is_copied]] = np.flatnonzero(is_copied)
        input_gradient = tape.allocate_like(source)
        tape.emit_launches(
            build_gather(
                capabilities, input_gradient, gradient, inverse_indices.reshape(source_shape)
            )
        )
        tape.gradients.add_contribution(source_index, input_gradient)

    return record_backward


@record_op.register
def _record_constant(op: ops.Constant, tape: Tape, index: int) -> BackwardRule:
    values = tape.parameters.get_values(op.layer_name, "weights")
    tape.emit_launches(build_broadcast_over_batch(tape.capabilities, tape.values[index], values))

    def record_backward(gradient: TensorView) -> None:
        weight_gradient = tape.parameters.get_gradient(op.layer_name, "weights")
        tape.emit_launches(build_sum_over_batch(tape.capabilities, weight_gradient, gradient))

    return record_backward


# Reductions over pixels or channels


@record_op.register
def _record_pool(op: ops.Pool, tape: Tape, index: int) -> BackwardRule:
    capabilities, target, [source] = tape.capabilities, tape.values[index], tape.get_inputs(index)
    if op.reduction == "max" and tape.requires_grad[index]:
        launch, argmax = build_max_pool_with_argmax(capabilities, target, source, op)
    else:
        launch, argmax = build_pool(capabilities, target, source, op), None
    tape.emit_launches(launch)

    def record_backward(gradient: TensorView) -> None:
        destination = tape.acquire_input_destination(index)
        tape.emit_launches(build_pool_backward(capabilities, destination, gradient, op, argmax))

    return record_backward


@record_op.register
def _record_global_mean(op: ops.GlobalMean, tape: Tape, index: int) -> BackwardRule:
    [source] = tape.get_inputs(index)
    tape.emit_launches(build_global_mean(tape.capabilities, tape.values[index], source))
    return _make_resampling_rule(tape, index, 1 / (source.height * source.width))


@record_op.register
def _record_softmax(op: ops.Softmax, tape: Tape, index: int) -> BackwardRule:
    target, [source] = tape.values[index], tape.get_inputs(index)
    tape.emit_launches(build_softmax(tape.capabilities, target, source, op))

    def record_backward(gradient: TensorView) -> None:
        destination = tape.acquire_input_destination(index)
        tape.emit_launches(
            build_softmax_backward(tape.capabilities, destination, op, target, gradient)
        )

    return record_backward


@record_op.register
def _record_channel_op(
    op: ops.ChannelMax | ops.NormalizeChannels | ops.LocalResponse, tape: Tape, index: int
) -> BackwardRule:
    capabilities, target, [source] = tape.capabilities, tape.values[index], tape.get_inputs(index)
    if isinstance(op, ops.NormalizeChannels):
        tape.emit_launches(build_normalize_channels(capabilities, target, source, op))
    elif isinstance(op, ops.LocalResponse):
        tape.emit_launches(build_local_response(capabilities, target, source, op))
    else:
        tape.emit_launches(build_channel_max(capabilities, target, source))

    def record_backward(gradient: TensorView) -> None:
        destination = tape.acquire_input_destination(index)
        tape.emit_launches(
            build_channels_backward(capabilities, destination, op, source, target, gradient)
        )

    return record_backward
