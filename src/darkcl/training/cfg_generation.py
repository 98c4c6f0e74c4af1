"""Generate the cfg of a named architecture, with darkcl's recipe and defaults from the data."""

import numpy as np

from darkcl.datasets.samples import Samples
from darkcl.evaluation.anchors import fit_anchors
from darkcl.frontends.darknet.cfg import Cfg, parse_cfg
from darkcl.training.config import DEFAULT_BATCH_SIZE, DEFAULT_DETECTOR_SIZE, TrainOptions
from darkcl.training.recipe import EXTENSION_KEY_PREFIX
from darkcl.zoo.architectures import ANCHORS_PER_HEAD, ARCHITECTURES, CfgValue

_DEFAULT_EPOCH_COUNT = 100
_DEFAULT_ITERATION_RANGE = (1000, 100_000)
_DEFAULT_CLASSIFIER_BATCH_SIZE = 2 * DEFAULT_BATCH_SIZE
_CLASSIFIER_SIDE_RANGE = (8, 128)
_LEARNING_RATE = 0.002
_FINE_TUNING_LEARNING_RATE = 0.001
_WARM_UP_FRACTION = 0.07
_MAX_WARM_UP_ITERATIONS = 1000


def generate_cfg(name: str, samples: Samples, class_count: int, options: TrainOptions) -> Cfg:
    architecture = ARCHITECTURES[name]
    if architecture.head_count:
        size = options.size or DEFAULT_DETECTOR_SIZE
        anchor_count = ANCHORS_PER_HEAD * architecture.head_count
        anchors = fit_anchors(samples.compute_box_sizes(size), anchor_count).round_to_pixels()
        net_keys = _make_common_keys(len(samples), options.batch or DEFAULT_BATCH_SIZE, options)
        net_keys |= {
            "flip": 1,
            "aspect": 1.15,
            "mosaic": 1,
            f"{EXTENSION_KEY_PREFIX}zoom": (0.5, 1.4),
            f"{EXTENSION_KEY_PREFIX}mixing_until": 0.9,
        }
    else:
        side = int(np.clip(np.median(samples.sizes.min(axis=1)), *_CLASSIFIER_SIDE_RANGE))
        size, anchors = options.size or (side, side), []
        batch_size = options.batch or _DEFAULT_CLASSIFIER_BATCH_SIZE
        net_keys = _make_common_keys(len(samples), batch_size, options)
        # Flipping would change the class of digits and letters.
        net_keys |= {"flip": 0, "min_crop": size[0], "max_crop": round(1.2 * size[0]), "angle": 7}
    return parse_cfg(architecture.generate_cfg_text(class_count, anchors, size, net_keys), name)


def _make_common_keys(
    image_count: int, batch_size: int, options: TrainOptions
) -> dict[str, CfgValue]:
    iterations = options.iterations or int(
        np.clip(_DEFAULT_EPOCH_COUNT * image_count // batch_size, *_DEFAULT_ITERATION_RANGE)
    )
    default_rate = _FINE_TUNING_LEARNING_RATE if options.weights else _LEARNING_RATE
    return {
        "batch": batch_size,
        "subdivisions": options.subdivisions or 1,
        "max_batches": iterations,
        "learning_rate": options.lr or default_rate,
        "policy": "sgdr",
        "burn_in": min(round(_WARM_UP_FRACTION * iterations), _MAX_WARM_UP_ITERATIONS),
        "power": 1,
        "momentum": 0.9,
        "decay": 0.05,
        "ema_alpha": 0.999,
        "hue": 0.015,
        "saturation": 1.5,
        "exposure": 1.4,
        f"{EXTENSION_KEY_PREFIX}recipe": "modern",
    }
