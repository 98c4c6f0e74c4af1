"""Reductions along the channels of each pixel: maximum, normalization and LRN."""

from collections.abc import Mapping

from darkcl.device.capabilities import Capabilities
from darkcl.ir.ops import SUM_EPSILON, ChannelMax, LocalResponse, NormalizeChannels
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import TensorView


def build_channel_max(capabilities: Capabilities, target: TensorView, source: TensorView) -> Launch:
    return _build_per_pixel(capabilities, "channel_max", target, source, {"CHANNEL_MAX": True})


def build_normalize_channels(
    capabilities: Capabilities, target: TensorView, source: TensorView, op: NormalizeChannels
) -> Launch:
    defines: dict[str, Define] = {
        "NORMALIZE_CHANNELS": True,
        "L2": op.method == "l2",
        "RELU": op.method == "relu",
        "SUBTRACT_MAX": op.method in ("shifted_exp", "softmax"),
        "EPSILON": 0.0 if op.method == "softmax" else SUM_EPSILON,
    }
    return _build_per_pixel(capabilities, "normalize_channels", target, source, defines)


def build_local_response(
    capabilities: Capabilities, target: TensorView, source: TensorView, op: LocalResponse
) -> Launch:
    defines = {"LOCAL_RESPONSE": True, **get_local_response_defines(op)}
    return _build_per_pixel(capabilities, "local_response", target, source, defines)


def build_channels_backward(
    capabilities: Capabilities,
    destination: Destination,
    op: ChannelMax | NormalizeChannels | LocalResponse,
    source: TensorView,
    result: TensorView,
    gradient: TensorView,
) -> Launch:
    """Build the backward pass of the operation that computed `result` from `source`."""
    defines: dict[str, Define] = {"source": source, "result": result, "gradient": gradient}
    if isinstance(op, NormalizeChannels):
        defines["OPERATION"] = op.method if op.method in ("relu", "l2") else "exponential"
    elif isinstance(op, LocalResponse):
        defines |= {"OPERATION": "local_response", **get_local_response_defines(op)}
    else:
        defines["OPERATION"] = "channel_max"
    return build_launch(
        "ops/channels_backward.cl",
        "channels_backward",
        capabilities,
        Grid.for_items(capabilities, source.pixel_count),
        defines={**defines, **destination.get_defines(), "EPSILON": SUM_EPSILON},
        arguments=[source, result, gradient, *destination],
    )


def get_local_response_defines(op: LocalResponse) -> dict[str, Define]:
    return {"SIZE": op.size, "ALPHA": op.alpha, "BETA": op.beta, "KAPPA": op.kappa}


def _build_per_pixel(
    capabilities: Capabilities,
    entry: str,
    target: TensorView,
    source: TensorView,
    defines: Mapping[str, Define],
) -> Launch:
    return build_launch(
        "ops/channels.cl",
        entry,
        capabilities,
        Grid.for_items(capabilities, target.pixel_count),
        defines={**defines, "source": source, "target": target},
        arguments=[source, target],
    )
