"""The optimizer step: an overflow check of the gradient, then an update of each parameter group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import (
    ArgumentLike,
    Grid,
    Launch,
    build_launch,
    get_reduction_count,
    get_reduction_size,
)
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import FLOAT_BYTES, Storage, create_vector_storage
from darkcl.kernels.train.state import FLOAT_MAX, STEP_STRUCTS, StepBuffers

MIN_LOSS_SCALE = 2.0**-8
_MAX_LOSS_SCALE = 2.0**16
_GROWTH_INTERVAL = 500  # updates without overflow, after which the loss scale doubles


@dataclass(frozen=True)
class OptimizerOptions:
    """`sgd` and `adam` are Darknet's rules; `adamw` decouples the weight decay from the gradient.

    `momentum` is also Adam's first beta. A `clip_norm` above 0 limits the norm of the gradient of
    the mean loss.
    """

    optimizer_type: Literal["sgd", "adam", "adamw"] = "sgd"
    momentum: float = 0.9
    decay: float = 0.0001
    beta2: float = 0.999
    epsilon: float = 1e-6
    clip_norm: float = 0.0


@dataclass(frozen=True)
class UpdateOptions:
    """How a tensor is updated. The type `rolling` is for batch-norm running statistics."""

    update_type: Literal["learned", "rolling", "fixed"]
    has_weight_decay: bool = False
    rate_factor: float = 1.0
    first_iteration: int = 0
    value_limit: float = FLOAT_MAX
    momentum_limit: float = FLOAT_MAX


@dataclass(frozen=True)
class ParameterGroup:
    """The tensors with equal update options, concatenated so that one launch updates them all.

    `state_buffers` is what a checkpoint needs: "values" and, where they exist, "averages",
    "momenta" and "squares". The `gradients` of running statistics are the weighted sum of the new
    mini-batches' statistics.
    """

    update_options: UpdateOptions
    gradients: Storage
    state_buffers: dict[str, Storage]

    @staticmethod
    def create_zeroed(
        update_options: UpdateOptions, element_count: int, optimizer: OptimizerOptions, *, ema: bool
    ) -> "ParameterGroup":
        # The order is that of the kernels' arguments.
        names = ["values"]
        if ema and update_options.update_type != "fixed":
            names.append("averages")
        if update_options.update_type == "learned":
            names.append("momenta")
            if optimizer.optimizer_type != "sgd":
                names.append("squares")
        size = FLOAT_BYTES * element_count
        state_buffers = {name: Storage(size, persistent=True) for name in names}
        return ParameterGroup(update_options, Storage(size, persistent=True), state_buffers)


def build_optimizer_step(
    capabilities: Capabilities,
    groups: Sequence[ParameterGroup],
    optimizer: OptimizerOptions,
    step_buffers: StepBuffers,
    *,
    batch_size: int,
    running_stat_decay: float,
    scale_loss: bool,
) -> list[Launch]:
    """Build the launches of one update. No group may have the update type `fixed`.

    `running_stat_decay` is the factor of the old running statistics.
    """
    defines: dict[str, Define] = {
        **STEP_STRUCTS,
        "ADAM": optimizer.optimizer_type != "sgd",
        "DECOUPLED_DECAY": optimizer.optimizer_type == "adamw",
        "MOMENTUM": float(optimizer.momentum),
        "BETA2": float(optimizer.beta2),
        "EPSILON": float(optimizer.epsilon),
        "CLIP_NORM": float(optimizer.clip_norm),
        "EMA": any("averages" in group.state_buffers for group in groups),
        "SCALE_LOSS": scale_loss,
        "GROWTH_INTERVAL": _GROWTH_INTERVAL,
        "MIN_LOSS_SCALE": MIN_LOSS_SCALE,
        "MAX_LOSS_SCALE": _MAX_LOSS_SCALE,
    }

    def build_kernel(entry: str, work_group_count: int, arguments: list[ArgumentLike]) -> Launch:
        grid = Grid.for_work_groups(work_group_count, get_reduction_size(capabilities))
        return build_launch(
            "train/optimizer.cl", entry, capabilities, grid, defines=defines, arguments=arguments
        )

    vector_bytes = FLOAT_BYTES * capabilities.vector_size
    vector_counts = [group.gradients.size // vector_bytes for group in groups]
    work_group_counts = [get_reduction_count(capabilities, count) for count in vector_counts]
    partial_sums = create_vector_storage(capabilities, max(sum(work_group_counts), 1))
    norm_launches, update_launches = [], []
    for index, group in enumerate(groups):
        vector_count, work_group_count = vector_counts[index], work_group_counts[index]
        is_learned = group.update_options.update_type == "learned"
        # Statistics get the weight 0 in the gradient's norm, which still propagates a NaN.
        first_sum, norm_weight = sum(work_group_counts[:index]), float(is_learned)
        arguments: list[ArgumentLike] = [vector_count, group.gradients, partial_sums]
        arguments += [first_sum, norm_weight]
        norm_launches.append(build_kernel("sum_squares", work_group_count, arguments))

        arguments = [vector_count, step_buffers.step_parameters, step_buffers.status]
        arguments += [group.gradients, *group.state_buffers.values()]
        if is_learned:
            entry = "update_parameters"
            arguments += _get_update_arguments(group.update_options, optimizer, batch_size)
        else:
            entry = "update_running_statistics"
            arguments.append(running_stat_decay)
        update_launches.append(build_kernel(entry, work_group_count, arguments))

    arguments = [sum(work_group_counts), partial_sums, step_buffers.loss, step_buffers.status]
    check_launch = build_kernel("check_gradient", 1, [*arguments, float(batch_size)])
    return [*norm_launches, check_launch, *update_launches]


def _get_update_arguments(
    options: UpdateOptions, optimizer: OptimizerOptions, batch_size: int
) -> list[ArgumentLike]:
    # Darknet's Adam decays biases and scales too.
    has_decay = options.has_weight_decay or optimizer.optimizer_type == "adam"
    return [
        np.uint32(min(options.first_iteration, 2**32 - 1)),
        float(options.rate_factor),
        float(optimizer.decay if has_decay else 0),
        float(batch_size),
        float(options.value_limit),
        float(options.momentum_limit),
    ]
