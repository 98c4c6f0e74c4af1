"""The options of a training run."""

import math
from dataclasses import dataclass

from darkcl.errors import UsageError
from darkcl.frontends.darknet.options import MAX_BATCH

DEFAULT_ARCHITECTURE = "yolov4-tiny"
DEFAULT_BATCH_SIZE = 16
DEFAULT_DETECTOR_SIZE = (416, 416)

_MAX_INT32 = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """`darkcl.train` documents each field. None selects the cfg's value, or a default."""

    model: str | None = None
    weights: str | None = None
    names: str | None = None
    size: tuple[int, int] | None = None
    iterations: int | None = None
    batch: int | None = None
    subdivisions: int | None = None
    lr: float | None = None
    seed: int | None = None
    eval_every: int | None = None

    def __post_init__(self) -> None:
        _validate_integer("iterations", self.iterations, 1, _MAX_INT32)
        _validate_integer("batch", self.batch, 1, MAX_BATCH)
        _validate_integer("subdivisions", self.subdivisions, 1, MAX_BATCH)
        _validate_integer("eval_every", self.eval_every, 1, _MAX_INT32)
        _validate_integer("seed", self.seed, 0, _MAX_INT32)
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise UsageError(f"lr must be positive and finite, got {self.lr}")


def _validate_integer(name: str, value: int | None, minimum: int, maximum: int) -> None:
    if value is not None and not (minimum <= value <= maximum and value == int(value)):
        raise UsageError(f"{name} must be an integer in [{minimum}, {maximum}], got {value}")
