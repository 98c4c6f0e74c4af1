"""Read a cfg's optimizer, loss and augmentation: Darknet's, or darkcl's modern recipe.

darkcl's extension keys are comments, `#darkcl key=value`, because some Darknet forks reject
unknown keys.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from darkcl.frontends.darknet.cfg import Cfg, Section, add_entry
from darkcl.frontends.darknet.extension_keys import find_misplaced_extension_keys
from darkcl.frontends.darknet.metadata import DarknetModel
from darkcl.ir.heads import YoloHead
from darkcl.kernels.train.optimizer import OptimizerOptions
from darkcl.training.data.augmentation import AugmentationConfig
from darkcl.training.schedule import validate_schedule
from darkcl.utils.text import enumerate_nonblank_lines

EXTENSION_KEY_PREFIX = "#darkcl "

_EXTENSION_LINE = re.compile(r"#\s*darkcl\s+(\w+\s*=.*)", re.IGNORECASE)
_ADAMW_EPSILON = 1e-8
_MAX_GRADIENT_NORM = 10.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`mixing_until` is the fraction of the run during which mosaic, mixup and cutmix apply."""

    is_modern: bool
    optimizer: OptimizerOptions
    augmentation: AugmentationConfig
    loss: Literal["darknet", "modern"] = "darknet"
    mixing_until: float = 1.0


def read_recipe(cfg: Cfg, model: DarknetModel) -> Recipe:
    net = model.metadata.options
    validate_schedule(cfg.net, net)
    for key in ("adversarial_lr", "attention", "contrastive"):
        if getattr(net, key):
            raise cfg.net.make_error(f"darkcl does not train with {key}; remove the key", key)
    extension_section = _read_extension_section(cfg)
    if extension_section.get_choice("recipe", "darknet", ["darknet", "modern"]) == "modern":
        recipe = _read_modern_recipe(extension_section, model)
    else:
        recipe = _read_darknet_recipe(model)
    extension_section.warn_of_unknown_keys()
    return recipe


def _read_extension_section(cfg: Cfg) -> Section:
    for section, key, message in find_misplaced_extension_keys(cfg):
        raise section.make_error(message, key)
    extension_section = Section("darkcl", cfg.net.line, cfg.path)
    for line_number, line in enumerate_nonblank_lines(cfg.text):
        if match := _EXTENSION_LINE.fullmatch(line):
            add_entry(extension_section, line_number, match[1])
    return extension_section


def _read_darknet_recipe(model: DarknetModel) -> Recipe:
    net = model.metadata.options
    if net.adam:
        optimizer = OptimizerOptions("adam", net.b1, net.decay, net.b2, net.eps)
    else:
        optimizer = OptimizerOptions("sgd", net.momentum, net.decay)
    augmentation = _read_darknet_augmentation(model)
    return Recipe(is_modern=False, optimizer=optimizer, augmentation=augmentation)


def _read_darknet_augmentation(model: DarknetModel) -> AugmentationConfig:
    net = model.metadata.options
    config = AugmentationConfig(
        "jitter",
        flip=net.flip,
        hue=net.hue,
        saturation=net.saturation or 1.0,
        exposure=net.exposure or 1.0,
        blur=net.blur,
        gaussian_noise=net.gaussian_noise,
        letter_box=net.letter_box,
        mosaic=0.5 if net.mosaic else 0.0,
        mosaic_bound=net.mosaic_bound,
        mixup=0.5 if net.mixup and not net.mosaic else 0.0,
    )
    if model.graph.is_detector:
        head_keys = model.metadata.head_augmentation
        return replace(config, jitter=head_keys.jitter, resize=head_keys.resize or 1.0)
    if crop := model.metadata.crop:
        config = replace(
            config,
            flip=config.flip or crop.flip,
            saturation=max(config.saturation, crop.saturation),
            exposure=max(config.exposure, crop.exposure),
        )
    width = model.graph.input_shape.width
    min_zoom, max_zoom = sorted([net.min_crop / width, net.max_crop / width])
    mixing_probability = 0.25 if net.mosaic and net.cutmix else 0.5
    return replace(
        config,
        style="crop",
        zoom=(min_zoom, max_zoom),
        aspect=net.aspect or 1.0,
        angle=abs(max(net.angle, crop.angle if crop else 0)),
        mosaic=mixing_probability if net.mosaic else 0.0,
        cutmix=mixing_probability if net.cutmix else 0.0,
        label_smooth_eps=net.label_smooth_eps,
    )


def _read_modern_recipe(section: Section, model: DarknetModel) -> Recipe:
    net = model.metadata.options
    for head in model.graph.heads:
        if not (isinstance(head, YoloHead) and head.new_coords and head.scale_x_y == 2):
            raise section.make_error(
                "recipe=modern needs [yolo] heads with new_coords=1 and scale_x_y=2", "recipe"
            )
    config = replace(
        _read_darknet_augmentation(model),
        contrast=max(section.get_float("contrast", 1.0), 1.0),
        grayscale=_get_fraction(section, "grey", 0.0),
        right_angle_rotation=_get_fraction(section, "turn", 0.0),
    )
    if model.graph.is_detector:
        zoom = section.get_floats("zoom") or (0.5, 1.5)
        if len(zoom) != 2 or not 0 < zoom[0] <= zoom[1]:
            raise section.make_error("zoom takes a minimum and a maximum, such as 0.5,1.5", "zoom")
        mosaic_probability = _get_fraction(section, "mosaic_share", 1.0)
        mixup_probability = _get_fraction(section, "mixup_share", 0.15)
        config = replace(
            config,
            style="zoom",
            zoom=(zoom[0], zoom[1]),
            aspect=net.aspect or 1.0,
            angle=abs(net.angle),
            mosaic=mosaic_probability if net.mosaic else 0.0,
            mixup=mixup_probability if net.mixup else 0.0,
        )
    return Recipe(
        is_modern=True,
        optimizer=OptimizerOptions(
            "adamw", net.momentum, net.decay, net.b2, _ADAMW_EPSILON, _MAX_GRADIENT_NORM
        ),
        augmentation=config,
        loss="modern" if model.graph.is_detector else "darknet",
        mixing_until=_get_fraction(section, "mixing_until", 1.0),
    )


def _get_fraction(section: Section, key: str, default: float) -> float:
    if not 0 <= (value := section.get_float(key, default)) <= 1:
        raise section.make_error(f"{key} must be in [0, 1], got {value:g}", key)
    return value
