"""`darkcl report`."""

import argparse
from pathlib import Path

from darkcl.cli.job_options import parse_time
from darkcl.console import print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="the --out of darkcl count")
    parser.add_argument("--title", metavar="TEXT", help="default: the site's name")
    group = parser.add_argument_group("slit-scans and thumbnails")
    group.add_argument(
        "--review-start",
        type=parse_time,
        metavar="TIME",
        help="seconds or MM:SS of the recording (default: its busiest period)",
    )
    group.add_argument(
        "--review-duration",
        type=parse_time,
        default=300.0,
        metavar="TIME",
        help="seconds or MM:SS; 0 omits them (default: 5:00)",
    )


def run(args: argparse.Namespace) -> None:
    from darkcl.reports.study.api import report

    files = report(
        args.directory,
        title=args.title,
        review_start=args.review_start,
        review_duration=args.review_duration,
    )
    print_message(f"Saved {files.html}, {files.xlsx}")
