"""`darkcl classify`."""

import argparse
from pathlib import Path

from darkcl.cli.options import add_model_options, make_model_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="an image, video, directory or glob"
    )
    parser.add_argument("--top", type=int, default=5, metavar="N", help="classes (default: 5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save JSON; - is stdout")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also save CSV; - is stdout")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from darkcl.cli.job import may_print_results, resolve_sources, run_without_summary
    from darkcl.cli.job_output import ModelCallbacks, PredictionPrinter
    from darkcl.pipeline.config import JobConfig, OutputConfig
    from darkcl.pipeline.job import Job
    from darkcl.pipeline.tasks.classification import ClassificationTask

    sources, missing_count = resolve_sources(args.sources)
    config = JobConfig(
        sources=sources,
        model=make_model_config(args),
        task=ClassificationTask(args.top),
        outputs=OutputConfig(json_path=args.json, csv_path=args.csv, save_annotated=False),
    )
    sinks = [PredictionPrinter()] if may_print_results(config) else []
    return run_without_summary(Job(config, ModelCallbacks()), missing_count, sinks)
