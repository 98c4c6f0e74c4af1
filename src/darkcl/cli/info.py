"""`darkcl info`: print a model's layers, and the kernels that a device will run for it."""

import argparse

from darkcl.cli.options import add_model_options
from darkcl.compiler.summary import format_launch_table
from darkcl.console import print_result
from darkcl.device.discovery import open_device
from darkcl.inference.session import InferenceSession
from darkcl.zoo.loading import load_model_definition


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    # The launches do not depend on the weights' values, so a cfg is sufficient.
    definition = load_model_definition(
        args.model, args.weights, args.names, args.size, require_weights=False
    )
    print_result(definition.format_layers())
    device = open_device(args.device)
    session = InferenceSession(definition.graph, definition.weights, device, args.precision)
    print_result(f"\nFused plan on {device}:\n{format_launch_table(session.lower_for_batch(1))}")
