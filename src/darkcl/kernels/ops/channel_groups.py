"""A softmax or a reduction over each group of consecutive channels."""

from darkcl.device.capabilities import Capabilities
from darkcl.ir.tensor_ops import ReduceChannels, SoftmaxChannels
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.tensor import TensorView


def build_channel_groups(
    capabilities: Capabilities,
    target: TensorView,
    source: TensorView,
    op: SoftmaxChannels | ReduceChannels,
) -> Launch:
    if isinstance(op, SoftmaxChannels):
        entry, group_size, scale, is_maximum = "softmax_channels", op.group_size, op.scale, False
    else:
        entry, group_size = "reduce_channels", source.channels // target.channels
        scale, is_maximum = 1 / group_size if op.reduction == "mean" else 1, op.reduction == "max"
    return build_launch(
        "ops/channel_groups.cl",
        entry,
        capabilities,
        Grid.for_items(capabilities, source.pixel_count),
        defines={
            "source": source,
            "target": target,
            "GROUP_SIZE": group_size,
            "SCALE": float(scale),
            "SOFTMAX": isinstance(op, SoftmaxChannels),
            "MAXIMUM": is_maximum,
        },
        arguments=[source, target],
    )
