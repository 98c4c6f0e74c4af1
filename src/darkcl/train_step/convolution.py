"""Record a convolution with its batch norm and activation, and the gradients of all three."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from darkcl.errors import UsageError
from darkcl.ir.ops import Conv
from darkcl.kernels.conv.problem import ConvProblem, Filters
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.kernels.train.batch_norm import ChannelwiseKernels
from darkcl.train_step.tape import BackwardRule, Tape
from darkcl.utils.integers import round_up


def record_convolution(
    op: Conv, tape: Tape, index: int, *, target: TensorView, residual: TensorView | None
) -> BackwardRule:
    """Record `target = activation(batch_norm(convolution)) + residual` for node `index`."""
    parameters, layer_name = tape.parameters, op.layer_name
    source_index = tape.graph.nodes[index].inputs[0]
    has_epilogue = op.normalize or op.activation != "linear" or residual is not None
    keeps_pre_activation = tape.requires_grad[index] and has_epilogue
    pre_activation = tape.allocate_like(target) if keeps_pre_activation else target
    kernels = ChannelwiseKernels(pre_activation, tape.capabilities)
    convolution = _ConvolutionRecorder(tape, index, op, pre_activation)

    convolution.emit_forward(None if op.normalize else parameters.get_values(layer_name, "bias"))
    coefficients = _emit_batch_norm(tape, layer_name, kernels) if op.normalize else None
    if has_epilogue:
        tape.emit_launches(kernels.build_activation(target, op.activation, residual, coefficients))

    def record_backward(gradient: TensorView) -> None:
        # Both branches overwrite `pre_activation` with its gradient.
        if coefficients:
            affine_gradients = [parameters.get_gradient(layer_name, n) for n in ("scale", "bias")]
            tape.emit_launches(
                *kernels.build_affine_gradient(
                    gradient, op.activation, coefficients, affine_gradients
                ),
                kernels.build_norm_backward(gradient, op.activation, coefficients),
            )
        else:
            bias_gradient = None
            if parameters.is_updated(layer_name, "bias"):
                bias_gradient = parameters.get_gradient(layer_name, "bias")
            tape.emit_launches(
                *kernels.build_activation_backward(
                    gradient, pre_activation, op.activation, bias_gradient
                )
            )
        if parameters.is_updated(layer_name, "weights"):
            convolution.emit_weight_gradient()
        if tape.requires_grad[source_index]:
            convolution.emit_input_gradient(tape.gradients.acquire_destination(source_index))

    return record_backward


def _emit_batch_norm(tape: Tape, layer_name: str, kernels: ChannelwiseKernels) -> Storage:
    """Compute the per-channel coefficients. A frozen layer uses its running statistics."""
    parameters, coefficients = tape.parameters, kernels.allocate_coefficients()
    affine = [parameters.get_values(layer_name, name) for name in ("scale", "bias")]
    statistic_names = "mean", "variance"
    if parameters.is_updated(layer_name, "mean"):
        updates = [parameters.get_gradient(layer_name, name) for name in statistic_names]
        # Nodes that use the same weights contribute equally to the running statistics.
        node_count = sum(getattr(n.op, "layer_name", None) == layer_name for n in tape.graph.nodes)
        step_parameters = tape.step_buffers.step_parameters
        tape.emit_launches(
            *kernels.build_batch_statistics(
                coefficients, affine, updates, 1 / node_count, step_parameters
            )
        )
    else:
        statistics = [parameters.get_values(layer_name, name) for name in statistic_names]
        tape.emit_launches(kernels.build_running_statistics(coefficients, affine, statistics))
    return coefficients


class _PhaseTaps(NamedTuple):
    """Along one axis, the filter taps that read one phase of the input, in reverse order.

    Attributes:
        tap_stride: The distance between these taps in the filter.
        dilation: Their distance in the output gradient.
        padding: The padding of the output gradient; negative to crop it.
    """

    tap_count: int
    last_tap: int
    tap_stride: int
    dilation: int
    padding: int


def _find_phase_taps(op: Conv, axis: int, phase: int) -> _PhaseTaps | None:
    stride, padding, dilation = op.stride[axis], op.padding[axis], op.dilation
    taps = [t for t in range(op.kernel[axis]) if (phase + padding - t * dilation) % stride == 0]
    if not taps:
        return None
    divisor = math.gcd(stride, dilation)
    return _PhaseTaps(
        tap_count=len(taps),
        last_tap=taps[-1],
        tap_stride=stride // divisor,
        dilation=dilation // divisor,
        padding=(taps[-1] * dilation - phase - padding) // stride,
    )


class _ConvolutionRecorder:
    """The linear part of a layer. In the backward pass, `output` holds its gradient."""

    def __init__(self, tape: Tape, index: int, op: Conv, output: TensorView) -> None:
        source = tape.get_inputs(index)[0]
        # As a 1x1 convolution of one long pixel, a fully connected layer's input gradient
        # multiplies no padding.
        covers_input = op.kernel == (source.height, source.width) and op.kernel != (1, 1)
        is_plain = op.padding == (0, 0) and op.dilation == 1 and op.groups == 1
        is_contiguous = (
            source.pixel_stride == source.channels
            and source.channels % tape.capabilities.vector_size == 0
        )
        self._is_flattened = covers_input and is_plain and is_contiguous
        if self._is_flattened:
            op, source = replace(op, kernel=(1, 1), stride=(1, 1)), _flatten_to_pixel(source)
        self._tape, self._op, self._source, self._output = tape, op, source, output
        self._source_location = tape.graph.nodes[index].source_location

    def emit_forward(self, bias: BufferSlice | None) -> None:
        op = self._op
        problem = ConvProblem(
            source=self._source,
            target=self._output,
            filters=self._get_filters(),
            kernel=op.kernel,
            stride=op.stride,
            padding=op.padding,
            dilation=op.dilation,
            groups=op.groups,
            bias=bias,
        )
        self._tape.emit_convolution(problem)

    def emit_weight_gradient(self) -> None:
        tape, op = self._tape, self._op
        problem = WeightGradientProblem(
            source=self._source,
            output_gradient=self._output,
            gradient=tape.parameters.get_gradient(op.layer_name, "weights"),
            kernel=op.kernel,
            stride=op.stride,
            padding=op.padding,
            dilation=op.dilation,
            groups=op.groups,
        )
        tape.emit_launches(*tape.selector.build_weight_gradient_launches(problem))

    def emit_input_gradient(self, destination: Destination) -> None:
        """Compute each stride phase of the input gradient as a convolution with some taps."""
        tape, stride = self._tape, self._op.stride
        target, partial_sum = destination
        if self._is_flattened:
            if partial_sum and partial_sum.pixel_stride != target.pixel_stride:
                # Only a contiguous tensor can be flattened, so copy it first.
                tape.emit_launches(
                    ChannelwiseKernels(partial_sum, tape.capabilities).build_activation(target)
                )
                partial_sum = target
            target = _flatten_to_pixel(target)
            partial_sum = partial_sum and _flatten_to_pixel(partial_sum)

        phases = product(range(min(stride[0], target.height)), range(min(stride[1], target.width)))
        problems = {phase: self._make_phase_problem(target, *phase) for phase in phases}
        if None in problems.values() and partial_sum != target:
            # No convolution writes the input pixels that the forward pass never read.
            kernels = ChannelwiseKernels(partial_sum or target, tape.capabilities)
            tape.emit_launches(
                kernels.build_activation(target) if partial_sum else kernels.build_clear()
            )
            partial_sum = target
        for phase, problem in problems.items():
            if problem:
                residual = partial_sum and partial_sum.subsample_pixels(*phase, stride)
                tape.emit_convolution(replace(problem, residual=residual))

    def _get_filters(self) -> Filters:
        """Describe the stored layout: row, column, channel, padded filter."""
        op, filter_count = self._op, self._output.channels
        channel_stride = round_up(filter_count, self._tape.capabilities.vector_size)
        column_stride = channel_stride * self._source.channels // op.groups
        row_stride = column_stride * op.kernel[1]
        strides = filter_count // op.groups, 1, channel_stride, row_stride, column_stride
        return Filters(self._tape.parameters.get_values(op.layer_name, "weights"), strides)

    def _make_phase_problem(
        self, target: TensorView, phase_y: int, phase_x: int
    ) -> ConvProblem | None:
        """Return None if the forward pass reads no pixel of this phase."""
        op, output = self._op, self._output
        taps_y, taps_x = _find_phase_taps(op, 0, phase_y), _find_phase_taps(op, 1, phase_x)
        if taps_y is None or taps_x is None:
            return None
        top, left = max(-taps_y.padding, 0), max(-taps_x.padding, 0)
        if top >= output.height or left >= output.width:
            return None
        dilations = {taps.dilation for taps in (taps_y, taps_x) if taps.tap_count > 1} or {1}
        if len(dilations) > 1:
            raise UsageError(
                f"{self._source_location}: dilation={op.dilation} cannot train with unequal "
                "stride_x and stride_y"
            )
        return ConvProblem(
            source=output.crop_window(top, left, output.height - top, output.width - left),
            target=target.subsample_pixels(phase_y, phase_x, op.stride),
            filters=self._get_transposed_filters(taps_y, taps_x),
            kernel=(taps_y.tap_count, taps_x.tap_count),
            padding=(max(taps_y.padding, 0), max(taps_x.padding, 0)),
            dilation=dilations.pop(),
            groups=op.groups,
        )

    def _get_transposed_filters(self, taps_y: _PhaseTaps, taps_x: _PhaseTaps) -> Filters:
        """Swap filters with channels, and traverse one phase's taps backward."""
        filters = self._get_filters()
        group_stride, filter_stride, channel_stride, row_stride, column_stride = filters.strides
        last_tap_offset = taps_y.last_tap * row_stride + taps_x.last_tap * column_stride
        strides = (
            group_stride,
            channel_stride,
            filter_stride,
            -taps_y.tap_stride * row_stride,
            -taps_x.tap_stride * column_stride,
        )
        values = filters.values._replace(offset=filters.values.offset + last_tap_offset)
        return Filters(values, strides)


def _flatten_to_pixel(view: TensorView) -> TensorView:
    length = view.batch_stride
    return replace(view, height=1, width=1, channels=length, pixel_stride=length, row_stride=length)
