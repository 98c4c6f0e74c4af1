"""Callbacks that evaluate a run and report its progress. `checkpoints` has those that save it."""

import time
from collections.abc import Callable

from darkcl.datasets.samples import Samples
from darkcl.evaluation.options import ScoringOptions
from darkcl.evaluation.scoring import Scores, score_session
from darkcl.ir.ops import Weights
from darkcl.training.history import History
from darkcl.training.loop import Evaluation, TrainingCallback, Update
from darkcl.training.trainer import StepReport, Trainer


class Evaluator(TrainingCallback):
    """Sets `Update.evaluation` at `first_iteration`, every `interval` after it, and at the end.

    A resumed run passes its earlier best: either `best_score`, or `load_best_weights`, whose
    result is scored before the first evaluation.
    """

    def __init__(
        self,
        options: ScoringOptions,
        *,
        first_iteration: int,
        interval: int,
        difficult: Samples | None = None,
        best_score: float | None = None,
        load_best_weights: Callable[[], Weights | None] = lambda: None,
    ) -> None:
        self.next_iteration = first_iteration
        self.options = options
        self._interval = interval
        self._difficult = difficult
        self._best_score = best_score
        self._load_best_weights = load_best_weights

    def on_update(self, update: Update) -> None:
        if update.iteration < self.next_iteration and not update.is_last:
            return
        if self._best_score is None and (best_weights := self._load_best_weights()):
            self._best_score = self._score_weights(update.trainer, best_weights).score
        scores = self._score_weights(update.trainer, update.read_weights(averaged=True))
        self._best_score = max(scores.score, self._best_score or 0.0)
        self.next_iteration = update.iteration + self._interval
        update.evaluation = Evaluation(
            iteration=update.iteration, scores=scores, best=self._best_score
        )

    def _score_weights(self, trainer: Trainer, weights: Weights) -> Scores:
        setup = trainer.setup
        return score_session(
            trainer.create_inference_session(weights),
            setup.validation_samples,
            setup.dataset.names,
            self.options.with_defaults(
                top=setup.dataset.source.top, letterbox=setup.net.letter_box
            ),
            difficult=self._difficult,
        )


class HistoryRecorder(TrainingCallback):
    """Adds each step and each evaluation to `history`."""

    def __init__(self, history: History) -> None:
        self._history = history

    def on_step(self, report: StepReport) -> None:
        self._history.record_step(report.iteration, report.loss, report.rate)

    def on_update(self, update: Update) -> None:
        if update.evaluation:
            self._history.record_scores(update.evaluation.scores)


class ChartUpdater(TrainingCallback):
    """Calls `write_chart` at the final update, and at a limited rate before it.

    The limit is needed because one chart takes as long as many steps on a GPU.
    """

    def __init__(
        self,
        write_chart: Callable[[], None],
        *,
        interval_seconds: float,
        initial_delay_seconds: float = 0.0,
        iteration_multiple: int = 1,
    ) -> None:
        self._write_chart = write_chart
        self._interval_seconds = interval_seconds
        self._iteration_multiple = iteration_multiple
        self._due_time = time.monotonic() + initial_delay_seconds

    def on_update(self, update: Update) -> None:
        is_eligible = update.iteration % self._iteration_multiple == 0
        if update.is_final or (is_eligible and time.monotonic() >= self._due_time):
            update.trainer.drain_pending_updates()
            self._write_chart()
            self._due_time = time.monotonic() + self._interval_seconds


class ThroughputMeter(TrainingCallback):
    """Measures the training speed, without the first tenth of the steps, which fill the caches."""

    def __init__(self) -> None:
        self._step_seconds: list[float] = []

    def on_step(self, report: StepReport) -> None:
        self._step_seconds.append(report.seconds)

    def compute_steps_per_second(self) -> float:
        warm_up_count = len(self._step_seconds) // 10 + 1
        step_seconds = self._step_seconds[warm_up_count:] or self._step_seconds
        return len(step_seconds) / (sum(step_seconds) or 1)


class ProgressReporter(TrainingCallback):
    """Calls the functions that were passed to `darkcl.train`."""

    def __init__(
        self,
        on_step: Callable[[StepReport], None] | None,
        on_evaluation: Callable[[Evaluation], None] | None,
    ) -> None:
        self._on_step = on_step
        self._on_evaluation = on_evaluation

    def on_step(self, report: StepReport) -> None:
        if self._on_step:
            self._on_step(report)

    def on_update(self, update: Update) -> None:
        if self._on_evaluation and update.evaluation:
            self._on_evaluation(update.evaluation)
