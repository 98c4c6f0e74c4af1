"""`darkcl tune`: search for the fastest kernels for a model on a device."""

import argparse

from darkcl.cli.bench import add_timing_options, list_batch_sizes, load_timing_model
from darkcl.console import make_progress_callback, print_result
from darkcl.inference.tuning import TuningResult, tune_session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_timing_options(parser, default_seconds=120, seconds_help="total search time")


def run(args: argparse.Namespace) -> None:
    model = load_timing_model(args)
    batch_sizes = list_batch_sizes(args, model)
    for batch_size in batch_sizes:
        on_progress = make_progress_callback("layer", f"Tuning batch {batch_size}")
        seconds = args.seconds / len(batch_sizes)
        result = tune_session(model.session, batch_size, seconds, on_progress)
        print_result(f"Batch {batch_size}: {_format_result(result)}")
    print_result(f"Choices for this device and driver are kept in {model.device.cache.directory}")


def _format_result(result: TuningResult) -> str:
    statistics = result.statistics
    search = (
        f"{statistics.candidate_count} kernels tried, "
        f"{statistics.rejected_count} of them refused or wrong"
    )
    if not statistics.changed_count:
        return f"{search}; nothing faster"
    speedup = f"{result.seconds_before * 1e3:.3f} ms -> {result.seconds_after * 1e3:.3f} ms"
    return f"{search}; {statistics.changed_count} layers changed, {speedup}"
