"""The initial weights of a run: random, a backbone's, or a trained model's."""

import logging
import math
from collections.abc import Collection
from itertools import groupby
from pathlib import Path

import numpy as np

from darkcl.errors import FormatError
from darkcl.frontends.darknet.class_layers import (
    find_class_layers,
    infer_class_count,
    resize_class_parameters,
)
from darkcl.frontends.darknet.metadata import DarknetModel, get_layer_name
from darkcl.frontends.darknet.weights import (
    count_stored_bytes,
    load_partial_weights,
    sample_initial_weights,
)
from darkcl.frontends.darknet.weights_file import open_weights
from darkcl.ir.weights import Float32Array, MutableWeights
from darkcl.training.setup import TrainingSetup
from darkcl.vision.candidates import OBJECTNESS_COLUMN, SCORE_COLUMNS
from darkcl.zoo.catalog import MODEL_NAMES
from darkcl.zoo.loading import load_model_definition

log = logging.getLogger("darkcl")

_OBJECTNESS_BIAS = -4.5  # the prior is that almost every cell is empty
_HEAD_WEIGHT_SCALE = np.float32(0.3)


def load_initial_weights(setup: TrainingSetup, source: str | None) -> MutableWeights:
    """Return random weights, overwritten by the matching layers of `source`.

    `source` is a weights file, a model's name or a run directory.
    """
    weights = create_random_weights(setup)
    layer_indices = {parameter.layer_index for parameter in setup.graph.parameters}
    if source is None:
        log.warning(
            "Training starts from scratch. Fine-tuning needs fewer images and steps: add "
            "`--weights %s`, which takes a finished model or a .conv.N backbone.",
            setup.cfg.path.stem if setup.cfg.path.stem in MODEL_NAMES else "FILE",
        )
        _warn_of_frozen_layers(setup, layer_indices)
        return weights
    model = setup.darknet_model
    loaded_layers = _select_matching_layers(model, _read_weights(model, source))
    if not loaded_layers:
        raise FormatError(f"{source} has no layer that fits {setup.cfg.path}")
    for layer_index, tensors in loaded_layers.items():
        weights[get_layer_name(layer_index)].update(tensors)
    random_layers = layer_indices - set(loaded_layers)
    random_ranges = _format_layer_ranges(random_layers, layer_indices)
    log.info(
        "Loaded %d of the %d layers with weights from %s: layers %s.%s",
        len(loaded_layers),
        len(layer_indices),
        source,
        _format_layer_ranges(loaded_layers, layer_indices),
        f" Starting at random: {random_ranges}." if random_layers else "",
    )
    _warn_of_frozen_layers(setup, random_layers)
    return weights


def create_random_weights(setup: TrainingSetup) -> MutableWeights:
    graph = setup.graph
    weights = sample_initial_weights(graph, setup.seed)
    for parameter in graph.parameters:
        if parameter.name == "variance":
            weights[parameter.layer_name]["variance"][...] = 1
    if setup.recipe.loss == "modern":
        for layer_index, anchor_count in find_class_layers(setup.darknet_model).items():
            tensors = weights[get_layer_name(layer_index)]
            tensors["weights"] *= _HEAD_WEIGHT_SCALE
            bias = tensors["bias"].reshape(anchor_count, -1)
            bias[:, OBJECTNESS_COLUMN] = _OBJECTNESS_BIAS
            bias[:, SCORE_COLUMNS] = -math.log(max(graph.class_count - 1, 0.1))  # a uniform prior
    return weights


def _warn_of_frozen_layers(setup: TrainingSetup, random_layers: Collection[int]) -> None:
    layers = setup.metadata.layers
    first_random_layer = min(random_layers, default=len(layers))
    for layer_index in range(first_random_layer + 1, len(layers)):
        if layers[layer_index].options.stopbackward == 1:
            setup.cfg.layers[layer_index].warn_once(
                f"this freezes layer {first_random_layer}, whose weights are random; "
                "load it with --weights, or remove the key",
                "stopbackward",
            )


def _read_weights(model: DarknetModel, source: str) -> MutableWeights:
    if Path(source).is_dir() or (source.lower() in MODEL_NAMES and not Path(source).is_file()):
        return {name: dict(layer) for name, layer in load_model_definition(source).weights.items()}
    surplus_bytes = open_weights(source).data_size - count_stored_bytes(model.graph.parameters)
    if class_count := infer_class_count(model, surplus_bytes):
        model = resize_class_parameters(model, class_count)
    return load_partial_weights(source, model).weights


def _select_matching_layers(
    model: DarknetModel, weights: MutableWeights
) -> dict[int, dict[str, Float32Array]]:
    """Return the layers before the first mismatch. Class-dependent layers are only skipped."""
    matching_layers, class_layers = {}, find_class_layers(model)
    for index, parameters in groupby(model.graph.parameters, lambda p: p.layer_index):
        tensors = weights.get(get_layer_name(index), {})
        if tensors and all(
            tensors[p.name].shape == p.shape for p in parameters if p.name in tensors
        ):
            matching_layers[index] = tensors
        elif index not in class_layers and not model.metadata.layers[index].options.dontload:
            break
    return matching_layers


def _format_layer_ranges(layers: Collection[int], all_layers: Collection[int]) -> str:
    """Format `layers` as `0-28, 32-35`. Only another of `all_layers` ends a range."""
    groups = groupby(sorted(all_layers), lambda index: index in layers)
    ranges = [list(indices) for is_included, indices in groups if is_included]
    return ", ".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in ranges)
