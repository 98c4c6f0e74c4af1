"""`darkcl detect`."""

import argparse

from darkcl.cli.job_options import add_job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--track", action="store_true", help="give each object in a video an id")
    parser.add_argument("--crops", action="store_true", help="also save each box as an image")
    add_job_options(parser)


def run(args: argparse.Namespace) -> int:
    from darkcl.cli.job import make_job_config, may_print_results, run_with_summary
    from darkcl.cli.job_output import ImageSummaryPrinter
    from darkcl.pipeline.tasks.detection import DetectionTask

    task = DetectionTask(track=args.track, save_crops=args.crops, blur=args.blur)
    config, missing_count = make_job_config(args, task)
    return run_with_summary(
        config,
        missing_count=missing_count,
        sinks=[ImageSummaryPrinter()] if may_print_results(config) else [],
        show_window=args.show,
        address=args.serve,
    )
