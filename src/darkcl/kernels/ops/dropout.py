"""Dropout and DropBlock."""

from dataclasses import dataclass

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.ir.ops import Dropout
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.ops.destination import Destination
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import FLOAT_BYTES, Storage, TensorView
from darkcl.kernels.train.state import STEP_STRUCTS

DROP_BLOCK_RAMP_FRACTION = 0.85  # of the iterations, during which the dropped blocks grow


@dataclass(frozen=True)
class DropoutKernels:
    """One dropout layer. Its mask depends only on `seed` and the index of the mini-batch."""

    capabilities: Capabilities
    op: Dropout
    step_parameters: Storage
    seed: int
    iteration_count: int

    def build_dropout(self, destination: Destination, source: TensorView) -> list[Launch]:
        """Build the launches that mask `source`, which is an activation or its gradient."""
        defines: dict[str, Define] = {
            **STEP_STRUCTS,
            "source": source,
            "PROBABILITY": float(self.op.probability),
            "BLOCK_SIZE": self.op.block_size,
            "RAMP_ITERATIONS": max(DROP_BLOCK_RAMP_FRACTION * self.iteration_count, 1.0),
        }
        block_gains = Storage(FLOAT_BYTES * source.batch) if self.op.block_size else None
        arguments = self.step_parameters, np.uint32(self.seed % 2**32), block_gains
        dropout = destination.build_elementwise_launch(
            "ops/dropout.cl",
            "dropout",
            self.capabilities,
            defines=defines,
            arguments=[source, *arguments],
            scalar=True,
        )
        if block_gains is None:
            return [dropout]
        compute_gains = build_launch(
            "ops/dropout.cl",
            "compute_block_gains",
            self.capabilities,
            Grid.for_items(self.capabilities, source.batch),
            defines={**defines, "COMPUTE_GAINS": True},
            arguments=arguments,
        )
        return [compute_gains, dropout]
