"""Read and cross-check the data set and the cfg of a run. This needs no device."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from darkcl.datasets.dataset import Dataset, load_dataset, make_numbered_names
from darkcl.datasets.samples import Samples
from darkcl.datasets.sources import DatasetSource, open_dataset_source
from darkcl.errors import FormatError, UsageError
from darkcl.frontends.darknet.cfg import Cfg, read_cfg
from darkcl.frontends.darknet.importer import build_graph, import_cfg
from darkcl.frontends.darknet.metadata import DarknetMetadata, DarknetModel
from darkcl.frontends.darknet.names import read_names
from darkcl.frontends.darknet.options import NetOptions
from darkcl.ir.graph import Graph
from darkcl.ir.tree import Tree
from darkcl.training.cfg_generation import generate_cfg
from darkcl.training.cfg_overrides import apply_options, set_class_count
from darkcl.training.config import DEFAULT_ARCHITECTURE, TrainOptions
from darkcl.training.held_out import (
    HeldOutImage,
    find_held_out_paths,
    hold_out_images,
    split_samples,
)
from darkcl.training.recipe import Recipe, read_recipe
from darkcl.utils.text import StrPath
from darkcl.zoo.architectures import ARCHITECTURES
from darkcl.zoo.locate import locate_model_files

log = logging.getLogger("darkcl")


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """What to train, on what. With `has_held_out_images`, the training split supplies both sets."""

    cfg: Cfg
    graph: Graph
    metadata: DarknetMetadata
    recipe: Recipe
    dataset: Dataset
    train_samples: Samples
    validation_samples: Samples
    has_held_out_images: bool
    seed: int

    @property
    def darknet_model(self) -> DarknetModel:
        return DarknetModel(self.graph, self.metadata)

    @property
    def net(self) -> NetOptions:
        """The keys of the cfg's [net] section."""
        return self.metadata.options

    @property
    def parameter_count(self) -> int:
        return sum(parameter.size for parameter in self.graph.parameters)

    @property
    def class_names(self) -> tuple[str, ...]:
        """One name for each of the network's classes."""
        tree, names = _get_class_tree(self.graph), self.dataset.names
        return tree.names if tree and len(names) != self.graph.class_count else names


def load_setup(
    data: StrPath, options: TrainOptions, *, held_out_images: Sequence[HeldOutImage] = ()
) -> TrainingSetup:
    """Read a run's inputs, and raise if the data set has errors."""
    dataset, cfg = load_dataset_and_cfg(data, options)
    dataset.validation.log_and_raise()
    return build_setup(dataset, cfg, options, held_out_images=held_out_images)


def load_dataset_and_cfg(data: StrPath, options: TrainOptions) -> tuple[Dataset, Cfg | None]:
    """Read the data set and the cfg. The cfg is None for a named architecture."""
    source, model_name = open_dataset_source(data), (options.model or "").lower()
    if options.names:
        source = source.with_names_file(options.names)
    read_model_names = partial(_read_trained_names, options)
    if not model_name or model_name in ARCHITECTURES:
        is_detection = ARCHITECTURES[model_name].head_count > 0 if model_name else None
        dataset = load_dataset(source, is_detection=is_detection, read_model_names=read_model_names)
        return dataset, None
    cfg = read_cfg(locate_model_files(options.model, download_weights=False).cfg)
    return load_dataset_for_graph(source, build_graph(cfg), read_model_names=read_model_names), cfg


def _read_trained_names(options: TrainOptions) -> Sequence[str]:
    """Return the class names of the initial weights, or else of the cfg, if either has any."""
    for model in filter(None, (options.weights, options.model)):
        with suppress(FormatError):  # a backbone has no cfg, and other errors are reported later
            if names_path := locate_model_files(model, download_weights=False).names:
                return read_names(names_path)
    return ()


def load_dataset_for_graph(
    source: DatasetSource,
    graph: Graph,
    splits: Sequence[str] = ("train", "valid"),
    *,
    read_model_names: Callable[[], Sequence[str]] = tuple,
) -> Dataset:
    """Read the type of labels that `graph` is trained on."""
    default_names = make_numbered_names(graph.class_count) if graph.is_detector else None
    return load_dataset(
        source,
        splits,
        is_detection=graph.is_detector,
        default_names=default_names,
        read_model_names=read_model_names,
    )


def build_setup(
    dataset: Dataset,
    cfg: Cfg | None,
    options: TrainOptions,
    *,
    darknet_mode: bool = False,
    held_out_images: Sequence[HeldOutImage] = (),
) -> TrainingSetup:
    """Split the data set, and generate or adapt the cfg.

    Args:
        darknet_mode: Use the cfg unchanged and hold out no images, as Darknet does.
        held_out_images: Those of a resumed checkpoint, which are held out again.
    """
    seed, class_count = options.seed or 0, len(dataset.names)
    train, validation = dataset.splits.get("train"), dataset.splits.get("valid")
    if not train:
        raise FormatError("the data set has no training images that can be read")
    has_held_out_images = bool(held_out_images) or not (validation or darknet_mode)
    if held_out_images:
        if validation:
            log.warning("This run keeps its held-out images, and ignores the validation images.")
        train, validation = split_samples(train, find_held_out_paths(train, held_out_images, seed))
    elif has_held_out_images:
        train, validation = hold_out_images(train, seed)
    else:
        validation = validation or train
    if not len(train.ground_truth):
        raise FormatError("the training images have no boxes: every label file is empty")

    if cfg is None:
        name = options.model or (DEFAULT_ARCHITECTURE if dataset.is_detection else "classifier")
        cfg = generate_cfg(name.lower(), train, class_count, options)
    elif not darknet_mode:
        original = import_cfg(cfg)
        apply_options(cfg, original, options)
        if class_count != original.graph.class_count and not _get_class_tree(original.graph):
            set_class_count(cfg, original, train, class_count)
    model = import_cfg(cfg)
    _validate_graph(cfg, model.graph, class_count)
    return TrainingSetup(
        cfg=cfg,
        graph=model.graph,
        metadata=model.metadata,
        recipe=read_recipe(cfg, model),
        dataset=dataset,
        train_samples=train,
        validation_samples=validation,
        has_held_out_images=has_held_out_images,
        seed=seed,
    )


def _validate_graph(cfg: Cfg, graph: Graph, class_count: int) -> None:
    if class_count != graph.class_count and not (graph.is_detector and _get_class_tree(graph)):
        raise FormatError(
            f"{cfg.path} has {graph.class_count} classes, but the data has {class_count}"
        )
    if (channel_count := graph.input_shape.channels) not in (1, 3):
        raise UsageError(f"{cfg.path} has channels={channel_count}, but images have 1 or 3")


def _get_class_tree(graph: Graph) -> Tree | None:
    """Return the tree whose nodes are the classes. A detector's data may use only some."""
    return getattr(graph.heads[-1], "tree", None) if graph.is_detector else graph.tree
