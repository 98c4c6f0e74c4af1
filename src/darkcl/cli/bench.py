"""`darkcl bench`: measure latency, throughput, video speed, memory and each kernel's time."""

import argparse
import json
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darkcl.cli.options import add_model_options, list_model_inputs
from darkcl.console import make_compile_progress_callback, print_message, print_result
from darkcl.inference.benchmark import BatchTiming, KernelProfile, profile_kernels, time_batch
from darkcl.inference.timing import PeakRates, Timing, measure_peak_rates
from darkcl.model.model import Model, create_model
from darkcl.outputs.single import save_named_file
from darkcl.outputs.validation import validate_output_paths
from darkcl.zoo.loading import load_model_definition

_MAX_BATCH_SIZE = 4096


@dataclass(frozen=True, kw_only=True)
class _VideoTiming:
    path: str
    frame_count: int
    frames_per_second: float


@dataclass(frozen=True, kw_only=True)
class _BenchmarkReport:
    """`kernels` is measured at the first batch size."""

    device_name: str
    precision: str
    input_size: tuple[int, int]
    batches: list[BatchTiming]
    video: _VideoTiming | None
    peak_memory_bytes: int
    peak_rates: PeakRates
    kernels: list[KernelProfile]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--video", metavar="FILE", help="also time detection on this video")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the measurements")
    add_timing_options(parser, default_seconds=1, seconds_help="time for each measurement")


def run(args: argparse.Namespace) -> None:
    model = load_timing_model(args)
    input_paths = list_model_inputs(args, model)
    if args.video:
        input_paths.append(Path(args.video))
    validate_output_paths([args.json] if args.json else [], input_paths)

    session, batch_sizes = model.session, list_batch_sizes(args, model)
    batches = [time_batch(session, batch_size, args.seconds) for batch_size in batch_sizes]
    video = _time_video(model, args.video) if args.video else None
    peak_rates = measure_peak_rates(model.device)
    report = _BenchmarkReport(
        device_name=str(model.device),
        precision=model.precision,
        input_size=model.size,
        batches=batches,
        video=video,
        peak_memory_bytes=session.peak_memory_bytes,
        peak_rates=peak_rates,
        kernels=profile_kernels(session, batch_sizes[0], peak_rates),
    )
    print_result(_format_report(report))
    if args.json:
        with save_named_file("bench", args.json) as file:
            file.path.write_text(json.dumps(_serialize_report(report), indent=1) + "\n", "utf-8")


def _time_video(model: Model, path: str) -> _VideoTiming:
    for _ in range(2):  # the first pass may compile kernels
        start_time = time.perf_counter()
        frame_count = sum(1 for _ in model.stream(path))
        seconds = time.perf_counter() - start_time
    return _VideoTiming(path=path, frame_count=frame_count, frames_per_second=frame_count / seconds)


# Options that `darkcl tune` also uses


def add_timing_options(
    parser: argparse.ArgumentParser, *, default_seconds: float, seconds_help: str
) -> None:
    parser.add_argument(
        "--batch",
        type=_parse_batch_sizes,
        metavar="N,N...",
        help="batch sizes (default: 1, and the size used for files and directories)",
    )
    parser.add_argument(
        "--seconds",
        type=_parse_seconds,
        default=default_seconds,
        help=f"{seconds_help} (default: {default_seconds:g})",
    )
    add_model_options(parser)


def load_timing_model(args: argparse.Namespace) -> Model:
    """Load the model, with random weights if it has none on disk, and print its device."""
    definition = load_model_definition(
        args.model, args.weights, args.names, args.size, require_weights=False
    )
    model = create_model(
        definition,
        device=args.device,
        precision=args.precision,
        progress=make_compile_progress_callback(),
    )
    suffix = ", on generated weights" if definition.has_generated_weights else ""
    print_message(f"Device: {model.device}, {model.precision}{suffix}")
    return model


def list_batch_sizes(args: argparse.Namespace, model: Model) -> list[int]:
    return args.batch or sorted({1, model.session.default_batch_size})


def _parse_batch_sizes(text: str) -> list[int]:
    items = [item.strip() for item in text.split(",")]
    if not all(item.isdecimal() and 0 < int(item) <= _MAX_BATCH_SIZE for item in items):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of sizes from 1 to {_MAX_BATCH_SIZE}, such as 1,8"
        )
    return [int(item) for item in items]


def _parse_seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number of seconds above 0")
    return float(text)


# The schema of `--json`. Scripts read these keys, so do not rename them.


def _serialize_report(report: _BenchmarkReport) -> dict[str, Any]:
    peak_rates = report.peak_rates
    return {
        "device": report.device_name,
        "precision": report.precision,
        "size": report.input_size,
        "batches": [_serialize_batch(batch) for batch in report.batches],
        "video": _serialize_video(report.video) if report.video else None,
        "peak_device_bytes": report.peak_memory_bytes,
        "limits": {
            "flops": peak_rates.flops_per_second,
            "matrix_flops": peak_rates.matrix_flops_per_second,
            "bandwidth": peak_rates.bytes_per_second,
            "clock": peak_rates.timer_scale,
        },
        "kernels": [_serialize_kernel(kernel) for kernel in report.kernels],
    }


def _serialize_batch(batch: BatchTiming) -> dict[str, Any]:
    forward, per_image = batch.forward, batch.per_image
    return {
        "batch": batch.batch_size,
        "forward_median_ms": forward.median_seconds * 1e3,
        "forward_p99_ms": forward.p99_seconds * 1e3,
        "forward_per_second": batch.batch_size / forward.median_seconds,
        "picture_median_ms": per_image.median_seconds * 1e3 if per_image else None,
        "picture_p99_ms": per_image.p99_seconds * 1e3 if per_image else None,
        "pictures_per_second": 1 / per_image.median_seconds if per_image else None,
    }


def _serialize_video(video: _VideoTiming) -> dict[str, Any]:
    return {"path": video.path, "frames": video.frame_count, "fps": video.frames_per_second}


def _serialize_kernel(kernel: KernelProfile) -> dict[str, Any]:
    return {
        "layers": kernel.layer_label,
        "kernel": kernel.kernel_name,
        "seconds": kernel.seconds,
        "flops": kernel.flop_count,
        "traffic": kernel.bytes_accessed,
        "bound": kernel.bottleneck,
        "share": kernel.utilization,
    }


# The printed tables


def _format_report(report: _BenchmarkReport) -> str:
    lines = [
        f"Kernels at batch {report.batches[0].batch_size}:",
        f"{'layers':>14}  {'kernel':<22}{'ms':>9}{'GFLOP/s':>10}{'GB/s':>8}  of limit",
        *map(_format_kernel_row, report.kernels),
        _format_peak_rates(report.peak_rates),
        "Winograd's saved multiplications, and caches, can take a kernel past them.",
        "",
        f"{'':5}{'forward pass, on the device':>32}{'per image, host to host':>32}",
        "batch" + f"{'median ms':>12}{'p99 ms':>10}{'images/s':>10}" * 2,
        *map(_format_batch_row, report.batches),
    ]
    if video := report.video:
        speed = f"{video.frame_count} frames at {video.frames_per_second:.1f} FPS"
        lines.append(f"Video: {speed}, with decoding and NMS")
    lines.append(f"Peak device memory: {report.peak_memory_bytes / 2**20:.1f} MiB")
    return "\n".join(lines)


def _format_kernel_row(kernel: KernelProfile) -> str:
    nanoseconds = kernel.seconds * 1e9
    return (
        f"{kernel.layer_label:>14}  {kernel.kernel_name:<22}{kernel.seconds * 1e3:>9.4f}"
        f"{kernel.flop_count / nanoseconds:>10.0f}{kernel.bytes_accessed / nanoseconds:>8.0f}"
        f"{kernel.utilization:>7.0%} {kernel.bottleneck}"
    )


def _format_peak_rates(rates: PeakRates) -> str:
    compute = f"{rates.flops_per_second / 1e9:.0f} GFLOP/s"
    if rates.matrix_flops_per_second:
        compute += f" ({rates.matrix_flops_per_second / 1e9:.0f} on tensor cores)"
    return f"Limits: {compute}, {rates.bytes_per_second / 1e9:.0f} GB/s"


def _format_batch_row(batch: BatchTiming) -> str:
    row = f"{batch.batch_size:>5}{_format_timing(batch.forward, batch.batch_size)}"
    return row + _format_timing(batch.per_image, 1) if batch.per_image else row


def _format_timing(timing: Timing, image_count: int) -> str:
    median, p99 = timing.median_seconds, timing.p99_seconds
    return f"{median * 1e3:>12.3f}{p99 * 1e3:>10.3f}{image_count / median:>10.1f}"
