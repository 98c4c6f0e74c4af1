"""Softmax over consecutive segments of each image's values."""

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.ir.ops import Softmax
from darkcl.kernels.launch import (
    DEFAULT_WORK_GROUP_SIZE,
    Grid,
    Launch,
    build_launch,
    get_reduction_size,
)
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.tensor import Storage, TensorView


def build_softmax(
    capabilities: Capabilities, target: TensorView, source: TensorView, op: Softmax
) -> Launch:
    segment_count = len(op.group_sizes)
    max_size = min(DEFAULT_WORK_GROUP_SIZE, sum(op.group_sizes) // segment_count)
    work_group_size = get_reduction_size(capabilities, max_size)
    return build_launch(
        "ops/softmax.cl",
        "softmax",
        capabilities,
        Grid.for_work_groups(source.batch * segment_count, work_group_size),
        defines={
            "source": source,
            "target": target,
            "SEGMENT_COUNT": segment_count,
            "TEMPERATURE": float(op.temperature),
        },
        arguments=[
            source,
            Storage.from_array(np.cumsum([0, *op.group_sizes], dtype=np.int32)),
            target,
        ],
    )


def build_softmax_backward(
    capabilities: Capabilities,
    destination: Destination,
    op: Softmax,
    result: TensorView,
    gradient: TensorView,
) -> Launch:
    ends = np.cumsum(op.group_sizes)
    bounds = np.repeat(
        np.stack([ends - op.group_sizes, ends], axis=1), op.group_sizes, axis=0
    ).astype(np.int32)
    return destination.build_elementwise_launch(
        "ops/softmax_backward.cl",
        "softmax_backward",
        capabilities,
        defines={"result": result, "gradient": gradient, "TEMPERATURE": float(op.temperature)},
        arguments=[result, gradient, Storage.from_array(bounds)],
        scalar=True,
    )
