"""Translate a command's arguments into its model, devices, data set and directories."""

import logging
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from darkcl.compat.command.lines import format_kernel_times
from darkcl.console import make_compile_progress_callback, print_message
from darkcl.errors import UsageError
from darkcl.frontends.darknet.cfg import Section
from darkcl.frontends.darknet.data_file import read_data_file
from darkcl.ir.graph import Graph
from darkcl.model.model import Model, load
from darkcl.utils.text import find_referenced_path
from darkcl.zoo.locate import locate_model_files

if TYPE_CHECKING:
    from darkcl.datasets.sources import DatasetSource

log = logging.getLogger("darkcl")

# What Darknet has built in for the commands that take no .data file.
_IMPLIED_DATA = {"detect": Path("cfg/coco.data"), "classify": Path("cfg/imagenet1k.data")}
_VOC_LISTS = {"train": Path("data/voc/train.txt"), "valid": Path("data/voc/2007_test.txt")}
_VOC_NAMES = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)


def get_device_selectors(args: Namespace) -> list[str | None]:
    return ["cpu"] if args.nogpu else args.gpus or [args.i]


def read_data_keys(args: Namespace) -> Section:
    """Read the .data file. The result is empty if DATA is of another type, or is omitted."""
    path = args.data or _IMPLIED_DATA.get(args.command)
    if (
        not path
        or not (args.data or path.exists())
        or _is_directory_or_yaml(path)
        or _is_names_file(path)
    ):
        return Section("data", 1, path or Path())
    return read_data_file(path)


def open_dataset_argument(args: Namespace) -> "DatasetSource":
    # Deferred, so that detection does not import YAML and the data set readers.
    from darkcl.datasets.sources import DatasetSource, open_dataset_source

    if args.data:
        return open_dataset_source(args.data, darknet_order=True)
    lists = {split: [path] for split, path in _VOC_LISTS.items()}
    return DatasetSource(args.cfg, _VOC_NAMES.split(), lambda split: lists.get(split, []))


def find_output_directory(keys: Section, key: str) -> Path:
    """Return the directory that `key` names. The default is the key itself."""
    name = (keys.entries[key].path if key in keys else key).replace("\\", "/")
    return find_referenced_path(name, keys.origin.parent) or Path(name)


def load_model(args: Namespace, keys: Section, name_keys: str = "names labels") -> Model:
    """Load the model, with the class names of the first of `name_keys` in the .data file."""
    if not locate_model_files(args.cfg, args.weights).weights:
        raise UsageError(f"name the weights for {args.cfg} after it")
    names_path = next(filter(None, map(keys.find_file, name_keys.split())), None)
    if args.data and _is_names_file(args.data):
        names_path = args.data
    device = get_device_selectors(args)[0]
    model = load(
        args.cfg,
        args.weights,
        names_path,
        device,
        args.precision,
        progress=make_compile_progress_callback(),
    )
    session, class_names = model.session, model.names
    if args.command.startswith("yolo") or (args.data and _is_directory_or_yaml(args.data)):
        dataset_names = open_dataset_argument(args).names or ()
        if len(dataset_names) == len(class_names):
            class_names = list(dataset_names)
    if class_names == list(map(str, range(len(class_names)))) and not names_path:
        log.warning("No class names were found in %s, so classes are numbered.", keys.origin)
    table = model.definition.format_layers()
    print_message(f"{table}\nDevice: {model.device}, {model.precision}")
    if args.benchmark_layers:
        print_message(format_kernel_times(session))
    model = Model(session, replace(model.definition, class_names=class_names))
    model.input_paths.append(keys.origin)
    return model


def validate_model_type(args: Namespace, graph: Graph) -> None:
    """Raise UsageError for a classifier in a detector's command, and for the reverse."""
    if graph.is_detector == args.command.startswith("classifier"):
        model_type = "detector" if graph.is_detector else "classifier"
        raise UsageError(f"{args.cfg} is a {model_type}; use `darknet {model_type}`")


def _is_directory_or_yaml(data: Path) -> bool:
    return data.is_dir() or data.suffix.lower() in (".yaml", ".yml")


def _is_names_file(data: Path) -> bool:
    return data.suffix.lower() == ".names"
