"""`partial`, `average`, `denormalize`, `ops` and `speed`, which need no images."""

import logging
from argparse import Namespace
from pathlib import Path
from timeit import timeit

from darkcl.console import make_compile_progress_callback, print_message, print_result
from darkcl.errors import FormatError, UsageError
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.importer import build_graph, import_cfg
from darkcl.frontends.darknet.metadata import get_layer_name
from darkcl.frontends.darknet.weights import (
    count_stored_bytes,
    load_partial_weights,
    load_weights,
    save_weights,
)
from darkcl.frontends.darknet.weights_file import open_weights
from darkcl.ir.analysis import count_node_flops
from darkcl.ir.weights import fold_batch_norm, generate_weights
from darkcl.outputs.validation import validate_output_paths

log = logging.getLogger("darkcl")

_DEFAULT_RUN_COUNT = 1000


def run_partial(args: Namespace) -> None:
    """Save the first layers of a weights file as a backbone."""
    model, output_path = import_cfg(read_cfg(args.cfg)), Path(args.rest[0])
    layer_count = _parse_positive_integer(args.rest[1], "LAYERS")
    validate_output_paths([output_path], [args.cfg, args.weights])
    loaded = load_partial_weights(args.weights, model, layer_count)
    if any(
        p.layer_index < layer_count and p.name not in loaded.weights.get(p.layer_name, ())
        for p in model.graph.parameters
    ):
        raise FormatError(
            f"{args.weights} holds only {loaded.layer_count} layers, not {layer_count}"
        )
    file = open_weights(args.weights)
    if file.data_size != count_stored_bytes(model.graph.parameters):
        log.warning(
            "%s is not the size that %s needs; the result is right only if their first %d layers "
            "are the same.",
            args.weights,
            args.cfg,
            layer_count,
        )
    save_weights(output_path, model, loaded.weights, layer_count=layer_count)
    print_message(f"Saving weights to {output_path}")


def run_average(args: Namespace) -> None:
    """Save the mean of several weights files."""
    model = import_cfg(read_cfg(args.cfg))
    output_path, *input_paths = map(Path, args.rest)
    validate_output_paths([output_path], [args.cfg, *input_paths])
    mean = load_weights(input_paths[0], model)
    for file_count, path in enumerate(input_paths[1:], 2):
        weights = load_weights(path, model)
        for parameter in model.graph.parameters:
            tensor = mean[parameter.layer_name][parameter.name]
            tensor += (weights[parameter.layer_name][parameter.name] - tensor) / file_count
    save_weights(output_path, model, mean)
    print_message(f"Saving weights to {output_path}")


def run_denormalize(args: Namespace) -> None:
    """Fold batch norm into the weights, which then fit the cfg with `batch_normalize=0`."""
    cfg, output_path = read_cfg(args.cfg), Path(args.rest[0])
    validate_output_paths([output_path], [args.cfg, args.weights])
    weights = load_weights(args.weights, import_cfg(cfg))
    for index, section in enumerate(cfg.layers):
        tensors = weights.get(get_layer_name(index))
        if section.entries.pop("batch_normalize", None) and tensors:
            tensors["weights"], tensors["bias"] = fold_batch_norm(tensors)
    save_weights(output_path, import_cfg(cfg), weights)
    print_message(f"Saving weights to {output_path}")


def run_ops(args: Namespace) -> None:
    graph = build_graph(read_cfg(args.cfg))
    total = sum(count_node_flops(graph, node) for node in graph.nodes)
    print_result(
        f"Floating Point Operations: {total}\nFloating Point Operations: {total / 1e9:.2f} Bn"
    )


def run_speed(args: Namespace) -> None:
    """Time the forward pass with random weights."""
    # Deferred, so that the other commands do not load OpenCL.
    from darkcl.compat.command.inputs import get_device_selectors
    from darkcl.device.discovery import open_device
    from darkcl.inference.benchmark import time_forward_pass
    from darkcl.inference.session import InferenceSession

    run_count = _parse_positive_integer(args.rest[0], "RUNS") if args.rest else _DEFAULT_RUN_COUNT
    graph, device = build_graph(read_cfg(args.cfg)), open_device(get_device_selectors(args)[0])
    session = InferenceSession(
        graph, generate_weights(graph), device, args.precision, make_compile_progress_callback()
    )
    print_message(f"Device: {device}, {session.precision}")
    time_forward_pass(session, 1, 0)
    forward = session.get_executable(1).body.run_and_wait
    seconds = timeit(forward, number=run_count)
    print_result(f"\n{run_count} evals, {seconds:f} Seconds")
    print_result(f"Speed: {seconds / run_count:f} sec/eval\nSpeed: {run_count / seconds:f} Hz")


def _parse_positive_integer(text: str, name: str) -> int:
    if not text.isascii() or not text.isdecimal() or not 0 < len(text.lstrip("0")) < 10:
        raise UsageError(f"{name} must be a positive integer, got {text!r}")
    return int(text)
