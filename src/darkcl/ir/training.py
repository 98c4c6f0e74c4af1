"""Per-layer training settings."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LayerTraining:
    """How one layer departs from ordinary training. The first iteration is 1.

    Attributes:
        learning_rate_factor: Multiplies the network's learning rate.
        stop_gradient_until: Before this iteration, the backward pass reaches only later layers.
            Infinity also freezes the batch-norm statistics of all earlier layers.
        forward_only: The layer propagates no gradient.
        frozen_iterations: Number of initial iterations without an update of this layer.
        frozen_warmup_periods: The same, in multiples of the learning-rate warm-up.
        statistics_only: This layer and all earlier ones update only their batch-norm statistics.
        weight_limit: If above 0, each update clips the weights to this magnitude.
    """

    learning_rate_factor: float = 1.0
    stop_gradient_until: float = 0
    forward_only: bool = False
    frozen_iterations: int = 0
    frozen_warmup_periods: int = 0
    statistics_only: bool = False
    weight_limit: float = 0.0
