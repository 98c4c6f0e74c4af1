"""`darkcl selftest`: check a device against NumPy, time it, and write a report."""

import argparse
from pathlib import Path

from darkcl.console import open_progress_bar, print_message, print_result
from darkcl.device.discovery import open_device
from darkcl.outputs.single import save_named_file
from darkcl.outputs.validation import validate_output_paths
from darkcl.selftest.checks import iterate_checks
from darkcl.selftest.report import Report
from darkcl.selftest.run import iterate_timings, run_selftest
from darkcl.utils.files import STDOUT, find_free_path, is_stream

_DEFAULT_REPORT_PATH = Path("darkcl-selftest.md")
_DEFAULT_TIMEOUT_SECONDS = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help=f"the report (default: {_DEFAULT_REPORT_PATH}, with a number if that exists)",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=_DEFAULT_TIMEOUT_SECONDS,
        help="start timing no further model after this long; the checks always run "
        f"(default: {_DEFAULT_TIMEOUT_SECONDS})",
    )
    parser.add_argument("--device", help="the device to test (default: the best available)")
    parser.epilog = "The exit status is 1 if a step fails. The report names no path, user or host."


def run(args: argparse.Namespace) -> int:
    path = args.out or find_free_path(_DEFAULT_REPORT_PATH)
    validate_output_paths([path], [])
    device = open_device(args.device)
    print_message(f"Device: {device}")

    with open_progress_bar(None, "step", "Testing") as bar:

        def report_step(report: Report, step_count: int) -> None:
            bar.total = step_count
            bar.update(len(report.checks) + len(report.timings) - bar.n)
            if not is_stream(path):  # a driver's bug can crash the process in any step
                _save_report(report, path)

        report = run_selftest(
            device,
            iterate_checks(device),
            iterate_timings(device),
            timeout_seconds=args.seconds,
            on_step=report_step,
        )
    if path == STDOUT:
        print_result(report.format_markdown())
    else:
        path = _save_report(report, path)
    for result in report.timings:
        print_message(f"{result.name}: {result.detail}")
    for result in report.failures:
        print_message(f"failed: {result.name}")
    print_message(report.format_summary())
    if not is_stream(path):
        print_message(f"Wrote {path}")
    return 1 if report.failures else 0


def _save_report(report: Report, path: Path) -> Path:
    with save_named_file("selftest", path) as file:
        file.path.write_text(report.format_markdown(), "utf-8")
    return file.path
