"""`darkcl demo`: `detect` on a synthetic video that needs no download."""

import argparse
from pathlib import Path

from darkcl.cli.options import add_model_options, make_model_config
from darkcl.console import print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="PATH", help="a directory or a video file (default: darkcl-out)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="the boxes; - is stdout")
    parser.add_argument("--show", action="store_true", help="also watch it in a window")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from darkcl.cli.job import run_with_summary
    from darkcl.demo.scene import RoadScene
    from darkcl.media.sources import DEFAULT_OUTPUT_DIRECTORY, MEDIA_SUFFIXES, find_sources
    from darkcl.outputs.single import save_result_file
    from darkcl.pipeline.config import JobConfig, OutputConfig, ResumeConfig

    output_path = args.out or DEFAULT_OUTPUT_DIRECTORY
    is_video_path = output_path.suffix.lower() in MEDIA_SUFFIXES
    output_directory = output_path.parent if is_video_path else output_path
    video_path = output_directory / "drawn-road.mp4"
    with save_result_file("demo", video_path, "the drawn road") as video_file:
        print_message(
            "Drawing a road clip. It is drawn, not filmed, so it says nothing of accuracy."
        )
        RoadScene().write_video(video_file.path)
    print_message(f"Saved {video_file.path}")
    config = JobConfig(
        sources=find_sources([video_file.path]),
        model=make_model_config(args),
        outputs=OutputConfig(path=output_path, json_path=args.json),
        resume=ResumeConfig(skip_finished=False),
        use_mpi=True,
    )
    status = run_with_summary(config, show_window=args.show)
    if not status:
        print_message("Now try your own footage: darkcl detect VIDEO")
    return status
