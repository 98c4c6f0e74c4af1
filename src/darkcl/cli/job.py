"""What the commands that run a `pipeline.Job` share: building its config, and running it."""

import argparse
import logging
from collections.abc import Callable, Sequence
from contextlib import closing

from darkcl.cli.job_options import make_detect_options
from darkcl.cli.job_output import ProgressCallbacks, print_summary
from darkcl.cli.options import make_model_config
from darkcl.console import EXIT_FAILURE, print_message, report_interruption
from darkcl.errors import DarkclError
from darkcl.media.frame import FrameRange
from darkcl.media.sources import DEFAULT_OUTPUT_DIRECTORY, Source, find_sources
from darkcl.pipeline.config import JobConfig, OutputConfig, ResumeConfig
from darkcl.pipeline.job import Job
from darkcl.pipeline.sinks.base import Sink
from darkcl.pipeline.status import JobResult
from darkcl.pipeline.tasks.base import Task
from darkcl.server.address import Address
from darkcl.server.viewers import open_preview_sinks
from darkcl.utils.cancellation import cancel_on_signals
from darkcl.utils.files import is_stream

log = logging.getLogger("darkcl")


def resolve_sources(
    source_specs: Sequence[str], *, fps: float | None = None, insecure: bool = False
) -> tuple[list[Source], int]:
    """Return the sources, and the number that are missing. Those are logged, unless all are."""
    errors: list[DarkclError] = []
    sources = find_sources(source_specs, errors.append, fps=fps, insecure=insecure)
    fatal_error = None if sources else errors.pop()
    for error in errors:
        log.error("%s", error)
    if fatal_error:
        raise fatal_error
    return sources, len(errors)


def make_job_config(args: argparse.Namespace, task: Task) -> tuple[JobConfig, int]:
    """Return the config for the options of `add_job_options`, and the number of missing sources."""
    sources, missing_count = resolve_sources(args.sources, fps=args.fps, insecure=args.insecure)
    return make_config_for_sources(args, task, sources), missing_count


def make_config_for_sources(
    args: argparse.Namespace, task: Task, sources: Sequence[Source]
) -> JobConfig:
    """Return the config for the options of `add_job_options`, with `sources` as the sources."""
    detect_options = make_detect_options(args)
    frame_range = FrameRange(args.start, args.end, 1 if args.stride is None else args.stride)
    return JobConfig(
        sources=sources,
        model=make_model_config(args),
        task=task,
        detect_options=detect_options,
        frame_range=frame_range,
        outputs=OutputConfig(
            path=args.out or DEFAULT_OUTPUT_DIRECTORY,
            json_path=args.json,
            csv_path=args.csv,
            save_annotated=not args.no_draw,
        ),
        resume=ResumeConfig(skip_finished=args.resume, has_tile_flag=args.tile),
        use_mpi=True,
    )


def may_print_results(config: JobConfig) -> bool:
    """Return whether stdout is free, which it may not be if the JSON or CSV goes to a stream."""
    return not (config.outputs and any(map(is_stream, config.outputs.named_paths)))


def run_with_summary(
    config: JobConfig,
    *,
    missing_count: int = 0,
    sinks: Sequence[Sink] = (),
    show_window: bool = False,
    address: Address | None = None,
    report_results: Callable[[JobResult], bool] = lambda result: True,
) -> int:
    """Run a job with a progress bar and previews, print its summary, and return the exit status.

    `report_results` prints the command's results, and returns whether they are valid.
    """
    callbacks = ProgressCallbacks()
    job = Job(config, callbacks)
    plan = job.get_plan()
    is_root = plan.sharding.is_root
    previews = open_preview_sinks(
        show_window=show_window and is_root, address=address if is_root else None
    )
    with previews as preview_sinks, cancel_on_signals(job.cancellation), closing(callbacks):
        callbacks.open_progress_bar(plan.pending_sources)
        result = job.run(sinks, preview_sinks)
    if not is_root:
        return 0
    is_valid = report_results(result)
    print_summary(plan, result)
    failure_count = missing_count + len(result.failures)
    source_count = missing_count + plan.source_count
    if failure_count and source_count > 1:
        print_message(f"{failure_count} of {source_count} sources failed; see above.")
    return get_exit_status(result, missing_count) or (0 if is_valid else EXIT_FAILURE)


def run_without_summary(job: Job, missing_count: int, sinks: Sequence[Sink] = ()) -> int:
    """Run a job whose sinks or callbacks print everything, and return the exit status."""
    job.get_plan()
    with cancel_on_signals(job.cancellation):
        result = job.run(sinks)
    return get_exit_status(result, missing_count)


def get_exit_status(result: JobResult, missing_count: int) -> int:
    if result.is_cancelled:
        return report_interruption()
    return EXIT_FAILURE if result.failures or missing_count else 0
