"""The two records that control a training step on the device."""

from dataclasses import dataclass, field

import numpy as np

from darkcl.kernels.tensor import FLOAT_BYTES, Storage

FLOAT_MAX = 3.4e38  # stands for no limit

# Written by the host.
STEP_PARAMETERS_DTYPE = np.dtype(
    [
        ("index", np.uint32),  # of the mini-batch in the run
        ("iteration", np.uint32),
        ("running_stat_weight", np.float32),  # of this mini-batch in the next running statistics
        ("rate", np.float32),  # the learning rate
        ("ema_weight", np.float32),
    ]
)
# Written by the device. resume.npz stores this record.
STEP_STATUS_DTYPE = np.dtype(
    [
        ("loss_scale", np.float32),
        ("clean_steps", np.uint32),  # updates since the loss scale changed
        ("updates", np.uint32),  # updates that were not skipped
        ("skipped", np.uint32),  # whether the last update was
        ("loss", np.float32),
        ("to_mean", np.float32),  # turns summed, scaled gradients into those of the mean loss
    ]
)
STEP_STRUCTS = {"StepParameters": STEP_PARAMETERS_DTYPE, "StepStatus": STEP_STATUS_DTYPE}


@dataclass(frozen=True)
class StepBuffers:
    """The storages of the two records. `loss` is one float, accumulated between updates."""

    step_parameters: Storage = field(
        default_factory=lambda: Storage(STEP_PARAMETERS_DTYPE.itemsize, persistent=True)
    )
    status: Storage = field(
        default_factory=lambda: Storage(STEP_STATUS_DTYPE.itemsize, persistent=True)
    )
    loss: Storage = field(default_factory=lambda: Storage(FLOAT_BYTES, persistent=True))
