"""The settings of a training step."""

from dataclasses import dataclass
from typing import Literal

from darkcl.kernels.train.optimizer import OptimizerOptions


@dataclass(frozen=True)
class StepSettings:
    """Each of `rank_count` processes contributes `subdivisions` mini-batches to an update.

    Attributes:
        mini_batch_size: The number of images in one forward and backward pass.
        max_boxes: The maximum number of target boxes per image.
        ema: Whether to keep an exponential moving average of the weights.
        norm_momentum: The weight of one mini-batch in batch norm's running statistics.
        burn_in: The number of warm-up iterations, which is the unit of the cfg's `burnin_update`.
        iteration_count: The length of the run, over which `dropblock` ramps up.
    """

    optimizer: OptimizerOptions
    mini_batch_size: int
    subdivisions: int = 1
    rank_count: int = 1
    precision: str = "auto"
    loss: Literal["darknet", "modern"] = "darknet"
    max_boxes: int = 200
    ema: bool = False
    norm_momentum: float = 0.01
    burn_in: int = 0
    iteration_count: int = 0
    seed: int = 0

    @property
    def mini_batch_count(self) -> int:
        """The number of mini-batches in one update, over all ranks."""
        return self.subdivisions * self.rank_count

    @property
    def batch_size(self) -> int:
        """The number of images in one update, over all ranks."""
        return self.mini_batch_size * self.mini_batch_count
