"""Activations, arithmetic, upsampling and channel copies."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from darkcl.device.capabilities import Capabilities
from darkcl.ir.tensor_ops import ChannelRun
from darkcl.kernels.launch import Grid, Launch, build_launch, count_vector_items
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.tensor import TensorView
from darkcl.utils.integers import round_up


def build_elementwise(
    capabilities: Capabilities,
    target: TensorView,
    first: TensorView,
    second: TensorView | None = None,
    *,
    multiply: bool = False,
    activation: str = "linear",
    scale: float = 1.0,
    upsample: int = 1,
) -> Launch:
    """Build target = activation(scale * upsampled first, plus or times broadcast second)."""
    return build_launch(
        "ops/elementwise.cl",
        "elementwise",
        capabilities,
        Grid.for_items(capabilities, count_vector_items(capabilities, target)),
        defines={
            "first": first,
            "second": second,
            "target": target,
            "MULTIPLY": multiply,
            "SCALE": float(scale),
            "UPSAMPLE": upsample,
            "ACTIVATION": activation,
        },
        arguments=[first, second, target],
    )


def build_arithmetic(
    capabilities: Capabilities,
    target: TensorView,
    function: str,
    first: TensorView,
    second: TensorView | None = None,
) -> Launch:
    """Build target = function(first[, second]), with both inputs broadcast."""
    return build_launch(
        "ops/arithmetic.cl",
        "arithmetic",
        capabilities,
        Grid.for_items(capabilities, count_vector_items(capabilities, target)),
        defines={
            "first": first,
            "second": second,
            "target": target,
            "FUNCTION": f"apply_{function}",
        },
        arguments=[first, second, target],
    )


def build_elementwise_backward(
    capabilities: Capabilities,
    destination: Destination,
    gradient: TensorView,
    factor: TensorView | None = None,
    scale: float = 1.0,
) -> Launch:
    """Build the sum of scale * gradient * factor over what each input value was broadcast to."""
    return destination.build_elementwise_launch(
        "ops/elementwise_backward.cl",
        "elementwise_backward",
        capabilities,
        defines={"gradient": gradient, "factor": factor, "SCALE": float(scale)},
        arguments=[gradient, factor],
    )


def build_copy_channels(
    capabilities: Capabilities, target: TensorView, source: TensorView
) -> Launch:
    """Build a copy between channel slices. If one is unaligned, the target's padding is zeroed."""
    vector_size = capabilities.vector_size
    if source.offset % vector_size == 0 and target.offset % vector_size == 0:
        return build_elementwise(capabilities, target, source)
    return build_gather_channels(
        capabilities, target, [source], [ChannelRun(0, 0, source.channels)]
    )


def build_gather_channels(
    capabilities: Capabilities,
    target: TensorView,
    sources: Sequence[TensorView],
    runs: Sequence[ChannelRun],
) -> Launch:
    """Build the launch that joins `runs` of channels, and zeroes the target's padding."""
    end = round_up(target.offset + target.channels, capabilities.vector_size)
    padded_target = replace(target, channels=end - target.offset)
    item_channels = 1 if capabilities.is_gpu else padded_target.channels
    return build_launch(
        "ops/copy_channels.cl",
        "copy_channels",
        capabilities,
        Grid.for_items(capabilities, target.pixel_count * padded_target.channels // item_channels),
        defines={
            **{f"source{index}": source for index, source in enumerate(sources)},
            "target": padded_target,
            "ITEM_CHANNELS": item_channels,
            "SOURCE_COUNT": len(sources),
            "RUN_COUNT": len(runs),
            "RUN_SOURCES": [run.source for run in runs],
            "RUN_STARTS": [run.start for run in runs],
            "RUN_OFFSETS": list(accumulate((run.length for run in runs), initial=0)),
        },
        arguments=[*sources, padded_target],
        bytes_accessed=2 * target.nbytes,
    )


def build_copy_channels_backward(
    capabilities: Capabilities, destination: Destination, gradient: TensorView, shift: int
) -> Launch:
    """Build the launch that gives each channel c the gradient of channel c + `shift`."""
    return destination.build_elementwise_launch(
        "ops/copy_channels_backward.cl",
        "copy_channels_backward",
        capabilities,
        defines={"gradient": gradient, "CHANNEL_SHIFT": shift},
        arguments=[gradient],
        scalar=True,
    )
