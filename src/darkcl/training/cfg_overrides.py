"""Adapt an existing cfg to the caller's options and to the data set's classes."""

import logging

import numpy as np

from darkcl.datasets.samples import Samples
from darkcl.frontends.darknet.cfg import Cfg, Section
from darkcl.frontends.darknet.class_layers import find_class_layers
from darkcl.frontends.darknet.metadata import DarknetModel
from darkcl.frontends.darknet.options import NetOptions
from darkcl.training.cfg_editing import set_key
from darkcl.training.config import DEFAULT_BATCH_SIZE, TrainOptions
from darkcl.utils.integers import list_divisors

log = logging.getLogger("darkcl")


def apply_options(cfg: Cfg, model: DarknetModel, options: TrainOptions) -> None:
    """Replace the keys of `cfg`, which `model` was imported from, with `options`."""
    net, section = model.metadata.options, cfg.net
    _set_batch(section, net, options)
    if options.lr is not None:
        set_key(section, "learning_rate", options.lr)
    if options.size:
        width, height = options.size
        set_key(section, "width", width)
        set_key(section, "height", height)
        for key, side in ("min_crop", net.min_crop), ("max_crop", net.max_crop):
            if key in section:
                set_key(section, key, round(side * width / model.graph.input_shape.width))
    if options.iterations and options.iterations != net.max_batches:
        _scale_schedule(section, net, options.iterations)


def set_class_count(cfg: Cfg, model: DarknetModel, samples: Samples, class_count: int) -> None:
    """Change the class count of the heads, and the output size of the layers before them."""
    added_class_count = class_count - model.graph.class_count
    for layer_index, outputs_per_class in find_class_layers(model).items():
        section = cfg.layers[layer_index]
        is_connected = model.metadata.layers[layer_index].section_type == "connected"
        key = "output" if is_connected else "filters"
        set_key(section, key, section.get_integer(key, 1) + outputs_per_class * added_class_count)
    for head in model.graph.heads:
        section = cfg.layers[head.layer_index]
        set_key(section, "classes", class_count)
        if "counters_per_class" in section:
            box_counts = np.maximum(samples.count_boxes_per_class(class_count), 1)
            set_key(section, "counters_per_class", box_counts.tolist())
    log.warning(
        "%s has %d classes and the data has %d, so its copy gets other classes and filters.",
        cfg.path,
        model.graph.class_count,
        class_count,
    )


def _set_batch(section: Section, net: NetOptions, options: TrainOptions) -> None:
    batch_size = options.batch or net.batch
    if batch_size == 1 and not options.batch:
        batch_size = DEFAULT_BATCH_SIZE
        section.warn_once(f"batch=1 is for detection, so training uses batch={batch_size}", "batch")
    subdivisions = options.subdivisions or net.subdivisions
    if not options.subdivisions and batch_size != net.batch and net.subdivisions > 1:
        max_mini_batch_size = max(net.batch // net.subdivisions, 1)
        subdivisions = next(
            count
            for count in list_divisors(batch_size)
            if batch_size // count <= max_mini_batch_size
        )
    set_key(section, "batch", batch_size)
    set_key(section, "subdivisions", subdivisions)


def _scale_schedule(section: Section, net: NetOptions, iteration_count: int) -> None:
    set_key(section, "max_batches", iteration_count)
    max_burn_in = iteration_count // 10
    if net.burn_in > max_burn_in:
        set_key(section, "burn_in", max_burn_in)
    if net.max_batches <= 0:
        return
    for key in ("steps", "step", "sgdr_cycle"):
        if steps := section.get_integers(key):
            scaled_steps = [max(step * iteration_count // net.max_batches, 1) for step in steps]
            set_key(section, key, scaled_steps)
    if "gamma" in section and net.gamma > 0:
        ratio = net.max_batches / iteration_count
        gamma = min(net.gamma, 1) ** ratio if net.policy == "exp" else net.gamma * ratio
        set_key(section, "gamma", gamma)
    log.info("The schedule is scaled from %d to %d iterations.", net.max_batches, iteration_count)
