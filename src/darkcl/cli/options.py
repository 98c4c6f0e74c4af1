"""The options of every command that runs a network."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from darkcl.console import make_compile_progress_callback, print_message
from darkcl.zoo.catalog import DEFAULT_MODEL, MODEL_NAMES

if TYPE_CHECKING:
    from darkcl.model.model import Model
    from darkcl.pipeline.model_config import ModelConfig


def parse_size(text: str) -> tuple[int, int]:
    """Parse `WxH`, or one number for a square, as (width, height)."""
    match = re.fullmatch(r"([1-9]\d*)(?:[x,]([1-9]\d*))?", text.strip(), re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 608x352 or 416")
    return int(match[1]), int(match[2] or match[1])


def add_device_options(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--device", help="gpu, cpu, an index or part of a name (default: the best available)"
    )
    parser.add_argument(
        "--precision",
        type=str.lower,
        choices=("auto", "fp32", "fp16", "int16"),
        default="auto",
        help="auto is fp16 on a GPU and int16 on a CPU, where that is faster (default: auto)",
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        help=f"an .onnx or .cfg file, a training directory, or one of {', '.join(MODEL_NAMES)} "
        f"(default: {DEFAULT_MODEL}, which is built in)",
    )
    group.add_argument("--weights", metavar="FILE", help="default: the .weights beside the cfg")
    group.add_argument(
        "--names",
        metavar="FILE",
        help="a .names or .data file (default: the .names beside the model)",
    )
    group.add_argument(
        "--size", type=parse_size, metavar="WxH", help="the network's input (default: the model's)"
    )
    add_device_options(group)


def load_model(args: argparse.Namespace) -> "Model":
    """Load the model that the options name, and print its device."""
    model = make_model_config(args).load_model(make_compile_progress_callback())
    print_device(model)
    return model


def make_model_config(args: argparse.Namespace) -> "ModelConfig":
    from darkcl.pipeline.model_config import ModelConfig

    return ModelConfig(
        model=args.model,
        weights=args.weights,
        names=args.names,
        device=args.device,
        precision=args.precision,
        size=args.size,
    )


def print_device(model: "Model") -> None:
    print_message(f"Device: {model.device}, {model.precision}")


def list_model_inputs(args: argparse.Namespace, model: "Model") -> list[Path]:
    """Return the files that `load_model` read, including a .data file given as `--names`."""
    return [*model.input_paths, *([Path(args.names)] if args.names else [])]
