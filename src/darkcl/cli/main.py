"""The `darkcl` command: finds the subcommand, parses its arguments and runs it."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from darkcl.utils.urls import redact_arguments, reject_urls
from darkcl.version import __version__

# Each is a module of this package with `add_arguments(parser)` and `run(args) -> int | None`.
# Only the requested one is imported.
COMMANDS = {
    "detect": "find objects in images and video",
    "demo": "find the cars in a road clip that darkcl draws itself",
    "count": "count vehicles across lines and in zones",
    "report": "write a counted study as a web page and a workbook",
    "serve": "draw lines and check counts in a browser, and detect over HTTP",
    "classify": "classify images and video frames",
    "train": "train a detector or a classifier on your own images",
    "eval": "measure a model's accuracy on labelled images",
    "check": "look for errors in a data set, and preview its augmentation",
    "anchors": "fit anchors to a data set's boxes",
    "info": "show a model's layers, shapes, FLOPs, memory and fused plan",
    "export": "write a model as ONNX",
    "bench": "time a model on a device, in total and kernel by kernel",
    "tune": "search for the fastest kernels for a model on a device",
    "devices": "list the usable devices, and say why any other GPU is not",
    "selftest": "check a device against NumPy, time it, and write a report",
}

_INFERENCE_COMMANDS = {"detect", "demo", "count", "classify", "eval"}
_NON_PATH_OPTIONS = {"classes", "device"}


class _RedactingParser(argparse.ArgumentParser):
    """Keeps the passwords of the URLs among `arguments` out of its error messages."""

    arguments: Sequence[str] = ()

    def error(self, message: str) -> NoReturn:
        super().error(redact_arguments(message, self.arguments))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = _RedactingParser(
        prog="darkcl", description="Darknet/YOLO on any GPU or the CPU, through OpenCL."
    )
    parser.add_argument("--version", action="version", version=f"darkcl {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            module = import_module(f"darkcl.cli.{name}")
            module.add_arguments(command)
            command.arguments = arguments
            args = command.parse_intermixed_args(arguments[1:])
            return _run_subcommand(name, module.run, args)
    parser.arguments = arguments
    parser.parse_args(arguments)
    parser.print_help(sys.stderr)
    return 2


def _run_subcommand(
    name: str, run: Callable[[argparse.Namespace], int | None], args: argparse.Namespace
) -> int:
    # Deferred, so that `darkcl --help` does not load tqdm.
    from darkcl.console import import_model_runtime, run_command

    def validate_and_run() -> int | None:
        reject_urls(*(value for key, value in vars(args).items() if key not in _NON_PATH_OPTIONS))
        if name in _INFERENCE_COMMANDS:
            import_model_runtime()
        return run(args)

    return run_command(validate_and_run)
