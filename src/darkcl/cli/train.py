"""`darkcl train`."""

import argparse
from collections import deque
from contextlib import closing
from typing import Any

from tqdm import tqdm

from darkcl.cli.dataset_options import add_data_argument, add_network_options
from darkcl.cli.options import add_device_options
from darkcl.console import (
    make_compile_progress_callback,
    open_progress_bar,
    print_message,
    print_result,
)
from darkcl.evaluation.detection_metrics import DetectorScores
from darkcl.training.api import TrainResult, train
from darkcl.training.config import DEFAULT_BATCH_SIZE
from darkcl.training.history import get_metrics
from darkcl.training.loop import Evaluation
from darkcl.training.trainer import StepReport
from darkcl.utils.distributed import get_communicator

_SPEED_WINDOW_STEPS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the run directory")
    add_network_options(parser)
    parser.add_argument(
        "--weights",
        help="start from a .conv.N backbone, or a trained model's file, directory or name",
    )
    for option, help_text in {
        "--iterations": "the number of updates (default: the cfg's, or about 100 epochs)",
        "--batch": f"images per update (default: the cfg's, or {DEFAULT_BATCH_SIZE})",
        "--subdivisions": "mini-batches per update (default: as memory requires)",
        "--eval-every": "iterations between evaluations (default: about a tenth of the run)",
    }.items():
        parser.add_argument(option, type=int, metavar="N", help=help_text)
    parser.add_argument("--lr", type=float, metavar="RATE", help="the peak learning rate")
    parser.add_argument("--resume", action="store_true", help="continue the run in DIR")
    add_device_options(parser)


def run(args: argparse.Namespace) -> int:
    with closing(_ProgressDisplay()) as display:
        result = train(
            args.data,
            args.out,
            args.model,
            args.weights,
            names=args.names,
            size=args.size,
            iterations=args.iterations,
            batch=args.batch,
            subdivisions=args.subdivisions,
            lr=args.lr,
            seed=args.seed,
            eval_every=args.eval_every,
            resume=args.resume,
            device=args.device,
            precision=args.precision,
            on_step=display.print_step,
            on_evaluation=display.print_evaluation,
            progress=make_compile_progress_callback(),
        )
    if not get_communicator().is_root:
        return 0
    print_result(_format_summary(result))
    return 1 if result.skipped_image_count else 0


def _format_summary(result: TrainResult) -> str:
    summary = f"Trained {result.iterations} iterations"
    if result.best is not None:
        summary += f", best {result.metric_name} {result.best:.4f}"
    if result.images_per_second:
        summary += f", {result.images_per_second:.1f} images/s"
    return f"{summary}. Use it with --model {result.directory}"


class _ProgressDisplay:
    """A progress bar with the loss, the score and the speed, and a line for each evaluation."""

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._step_seconds: deque[float] = deque(maxlen=_SPEED_WINDOW_STEPS)
        self._average_loss = 0.0
        self._score_text = ""

    def print_step(self, report: StepReport) -> None:
        if self._bar is None:
            self._bar = open_progress_bar(report.iteration_count, "step", "Training")
            self._bar.bar_format = "{l_bar}{bar}| {n}/{total}, {remaining} left{postfix}"
            self._bar.n = self._bar.initial = self._bar.last_print_n = report.iteration - 1
        self._step_seconds.append(report.seconds)
        self._average_loss = report.average_loss
        speed = report.batch_size * len(self._step_seconds) / (sum(self._step_seconds) or 1)
        self._bar.set_postfix_str(f"{self._format_status()}, {speed:.1f} images/s", refresh=False)
        self._bar.update()

    def print_evaluation(self, evaluation: Evaluation) -> None:
        metric, _ = get_metrics(isinstance(evaluation.scores, DetectorScores))
        self._score_text = f", {metric.title} {evaluation.scores.score:.4f}"
        status = self._format_status()
        print_message(f"Iteration {evaluation.iteration}: {status} (best {evaluation.best:.4f})")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _format_status(self) -> str:
        return f"loss {self._average_loss:.4g}{self._score_text}"
