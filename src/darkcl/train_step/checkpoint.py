"""The training step's arrays in resume.npz. This is a stored format: do not change the keys.

    values.LAYER.NAME      float32, each parameter and constant in its logical shape
    averages.LAYER.NAME    its exponential moving average, if the run keeps one
    momenta.LAYER.NAME     the optimizer's first moment, for trainable parameters
    squares.LAYER.NAME     Adam's second moment
    status                 one `STORED_STATUS_DTYPE` record
    half                   an integer scalar: 1 if the run trained in fp16

LAYER and NAME are a parameter's `layer_name` and `name`, as in `values.3.bias`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import FormatError
from darkcl.kernels.train.state import STEP_STATUS_DTYPE
from darkcl.train_step.parameters import (
    FIRST_MOMENTS,
    MOVING_AVERAGES,
    SECOND_MOMENTS,
    VALUES,
    ParameterKey,
    ParameterTensors,
)

# NumPy converts records by position, so these are in the order of the device's status fields.
STORED_STATUS_DTYPE = np.dtype(
    [
        ("loss_scale", "<f4"),
        ("clean_steps", "<u4"),
        ("updates", "<u4"),
        ("skipped", "<u4"),
        ("loss", "<f4"),
        ("to_mean", "<f4"),
    ]
)
_STATUS_KEY = "status"
_HALF_KEY = "half"
_KEY_PREFIXES = {
    VALUES: "values",
    MOVING_AVERAGES: "averages",
    FIRST_MOMENTS: "momenta",
    SECOND_MOMENTS: "squares",
}
BUFFER_NAMES = tuple(_KEY_PREFIXES)


@dataclass(frozen=True, kw_only=True)
class StepState:
    """Everything that the next update depends on, independent of the device.

    Attributes:
        tensors: For each of `BUFFER_NAMES`, the tensor of each parameter that has that buffer.
        status: The device's status record, as an array of length 1.
    """

    tensors: dict[str, ParameterTensors]
    status: NDArray[np.void]
    half: bool


def serialize_state(state: StepState) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {
        _format_key(buffer_name, parameter_key): tensor
        for buffer_name, tensors in state.tensors.items()
        for parameter_key, tensor in tensors.items()
    }
    arrays[_STATUS_KEY] = state.status.astype(STORED_STATUS_DTYPE)
    arrays[_HALF_KEY] = np.array(int(state.half))
    return arrays


def parse_state(
    arrays: Mapping[str, NDArray[Any]], shapes: Mapping[ParameterKey, tuple[int, ...]]
) -> StepState:
    """Read the parameters in `shapes`. Absent moments are zero; absent averages are the values."""
    tensors: dict[str, ParameterTensors] = {buffer_name: {} for buffer_name in BUFFER_NAMES}
    for key, shape in shapes.items():
        values = arrays.get(_format_key(VALUES, key))
        if values is None or values.shape != shape:
            layer_name, _ = key
            raise FormatError(f"the checkpoint is of another cfg: layer {layer_name} differs")
        zeros = np.broadcast_to(np.float32(0), shape)
        for buffer_name in BUFFER_NAMES:
            default = values if buffer_name == MOVING_AVERAGES else zeros
            tensors[buffer_name][key] = arrays.get(_format_key(buffer_name, key), default)
    return StepState(
        tensors=tensors,
        status=arrays[_STATUS_KEY].astype(STEP_STATUS_DTYPE),
        half=bool(arrays.get(_HALF_KEY, 0)),
    )


def _format_key(buffer_name: str, parameter_key: ParameterKey) -> str:
    layer_name, name = parameter_key
    return f"{_KEY_PREFIXES[buffer_name]}.{layer_name}.{name}"
