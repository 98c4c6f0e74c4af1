"""The cfg keys that are not operations. Each field has its key's name and Darknet's default."""

import dataclasses
import math
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from darkcl.frontends.darknet.cfg import Section
from darkcl.ir.training import LayerTraining

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MAX_BATCH = 65_536

Policy: TypeAlias = Literal["constant", "random", "steps", "step", "exp", "poly", "sigmoid", "sgdr"]
Options = TypeVar("Options", bound="DataclassInstance")


@dataclass(frozen=True, kw_only=True)
class NetOptions:
    """`[net]`. The importer fills in the defaults that depend on other keys."""

    letter_box: bool = False
    batch: int = 1
    subdivisions: int = 1
    max_batches: int = 0
    learning_rate: float = 0.001
    momentum: float = 0.9
    decay: float = 0.0001
    adam: bool = False
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-6
    ema_alpha: float = 0.0
    label_smooth_eps: float = 0.0

    policy: Policy = "constant"
    burn_in: int = 0
    power: float = 4.0
    step: int = 1
    scale: float = 1.0
    steps: tuple[int, ...] = ()
    scales: tuple[float, ...] = ()
    gamma: float = 1.0
    learning_rate_min: float = 1e-5
    sgdr_cycle: int = 0  # max_batches
    sgdr_mult: int = 2

    flip: bool = True
    hue: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    angle: float = 0.0
    aspect: float = 1.0
    min_crop: int = 0  # the width
    max_crop: int = 0  # twice the width
    blur: int = 0
    gaussian_noise: int = 0
    mixup: bool = False
    cutmix: bool = False
    mosaic: bool = False
    mosaic_bound: bool = False
    resize_step: int = 32

    contrastive: bool = False
    adversarial_lr: float = 0.0
    attention: bool = False


@dataclass(frozen=True, kw_only=True)
class LayerOptions:
    """The keys that every layer accepts."""

    learning_rate: float = 1.0
    stopbackward: int = 0
    onlyforward: bool = False
    dont_update: int = 0
    burnin_update: int = 0
    train_only_bn: bool = False
    clip: float = 0.0
    dontload: bool = False
    dontloadscales: bool = False

    def to_layer_training(self) -> LayerTraining:
        return LayerTraining(
            learning_rate_factor=self.learning_rate,
            stop_gradient_until=math.inf if self.stopbackward == 1 else self.stopbackward,
            forward_only=self.onlyforward,
            frozen_iterations=self.dont_update,
            frozen_warmup_periods=self.burnin_update,
            statistics_only=self.train_only_bn,
            weight_limit=self.clip,
        )


@dataclass(frozen=True, kw_only=True)
class CropOptions:
    """The augmentation keys of `[crop]`."""

    flip: bool = False
    angle: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True, kw_only=True)
class HeadAugmentation:
    """The augmentation keys of a head. Training uses those of the last head."""

    jitter: float = 0.2
    resize: float = 1.0
    random: float = 0.0


def warn_of_experimental_keys(section: Section, *keys: str) -> None:
    """Warn if one of `keys` enables an experimental feature of Darknet's training."""
    for key in keys:
        if section.get_float(key, 0):
            section.warn_once(f"darkcl trains without {key}; inference does not depend on it", key)


def read_options(section: Section, options_type: type[Options], **defaults: Any) -> Options:
    """Read each field from the key of the same name. `defaults` override the class's defaults."""
    values: dict[str, Any] = dict(defaults)
    for field in dataclasses.fields(options_type):
        key = field.name
        if key not in section:
            continue
        if field.type is bool:
            values[key] = section.get_flag(key)
        elif field.type is int:
            values[key] = section.get_integer(key, 0)
        elif field.type is float:
            values[key] = section.get_float(key, 0.0)
        elif field.type == tuple[int, ...]:
            values[key] = section.get_integers(key)
        elif field.type == tuple[float, ...]:
            values[key] = section.get_floats(key)
        else:
            values[key] = section.get_choice(key, "", typing.get_args(field.type))
    return options_type(**values)
