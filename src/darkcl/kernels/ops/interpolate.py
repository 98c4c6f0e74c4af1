"""Bilinear resampling of a feature map."""

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.ir.tensor_ops import Interpolate
from darkcl.kernels.launch import Grid, Launch, build_launch, count_vector_items
from darkcl.kernels.tensor import Storage, TensorView


def build_interpolate(
    capabilities: Capabilities, target: TensorView, source: TensorView, op: Interpolate
) -> Launch:
    coordinates = np.array([*op.rows, *op.columns], np.float32)
    return build_launch(
        "ops/interpolate.cl",
        "interpolate",
        capabilities,
        Grid.for_items(capabilities, count_vector_items(capabilities, target)),
        defines={"source": source, "target": target},
        arguments=[source, Storage.from_array(coordinates), target],
    )
