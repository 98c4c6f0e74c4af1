"""The training loop and its callback interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from darkcl.evaluation.scoring import Scores
from darkcl.ir.ops import Weights
from darkcl.training.trainer import DivergedError, StepReport, Trainer
from darkcl.utils.cancellation import SignalGuard


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One evaluation on the validation images, as `darkcl.train` passes it to `on_evaluation`.

    Attributes:
        iteration: The number of updates so far.
        scores: As `darkcl.evaluate` returns them.
        best: The run's highest mAP@0.5 or top-1 accuracy, including this evaluation.
    """

    iteration: int
    scores: Scores
    best: float

    @property
    def is_best(self) -> bool:
        """Whether no earlier evaluation of the run scored higher."""
        return self.scores.score >= self.best


class Update:
    """The update that was just queued. Callbacks receive the same object, in their order.

    Attributes:
        is_last: It completes the schedule.
        is_final: The loop ends after it, because it is the last or a stop was requested.
        evaluation: Set by `Evaluator` for the callbacks after it, if this update is evaluated.
    """

    def __init__(self, trainer: Trainer, is_stop_requested: bool) -> None:
        self.trainer = trainer
        self.iteration = trainer.iteration
        self.is_last = trainer.iteration >= trainer.iteration_count
        self.is_final = self.is_last or is_stop_requested
        self.evaluation: Evaluation | None = None
        self._weights: dict[bool, Weights] = {}

    def read_weights(self, *, averaged: bool) -> Weights:
        """Return `Trainer.read_weights`, which waits for the device. The result is cached."""
        if averaged not in self._weights:
            self._weights[averaged] = self.trainer.read_weights(averaged=averaged)
        return self._weights[averaged]


class TrainingCallback:
    """The hooks of `run_training_loop`. Set `is_stop_requested` to end the run as Ctrl-C does."""

    is_stop_requested = False

    def on_step(self, report: StepReport) -> None:
        """Handle an update's loss, which arrives a few updates after `on_update`."""

    def on_update(self, update: Update) -> None:
        """Handle a queued update. This must not wait for the device unless it has work to do."""

    def on_divergence(self, trainer: Trainer) -> str | None:
        """Handle a NaN loss, and return a sentence to add to the error message."""
        return None


class OptionSpelling(NamedTuple):
    """How a command's user sets the options that the message about a NaN loss suggests."""

    learning_rate_prefix: str
    fp32: str


def run_training_loop(
    trainer: Trainer, callbacks: Sequence[TrainingCallback], spelling: OptionSpelling
) -> bool:
    """Train to the end of the schedule, and return False if a stop was requested before that.

    Every rank calls this, and a signal or a callback on any rank stops all of them. Only the root
    should have callbacks that write.
    """
    trainer.step_listeners += [callback.on_step for callback in callbacks]
    try:
        with SignalGuard() as signal_guard:
            # A signal takes effect after an update, which can then be saved.
            signal_guard.defer_signals()
            while trainer.iteration < trainer.iteration_count:
                trainer.queue_update()
                is_stop_requested = bool(signal_guard.is_cancelled) or any(
                    callback.is_stop_requested for callback in callbacks
                )
                update = Update(trainer, any(trainer.communicator.all_gather(is_stop_requested)))
                for callback in callbacks:
                    callback.on_update(update)
                if update.is_final:
                    break
            trainer.drain_pending_updates()
    except DivergedError as error:
        sentences = [str(error), _format_divergence_advice(trainer, spelling)]
        sentences += filter(None, [callback.on_divergence(trainer) for callback in callbacks])
        raise DivergedError(". ".join(sentences)) from None
    return trainer.iteration >= trainer.iteration_count


def _format_divergence_advice(trainer: Trainer, spelling: OptionSpelling) -> str:
    rate_option = f"{spelling.learning_rate_prefix}{trainer.setup.net.learning_rate / 10:g}"
    precision_option = f", {spelling.fp32}" if trainer.precision == "fp16" else ""
    return (
        f"Try a lower learning rate ({rate_option}){precision_option} or a longer burn_in, "
        "and look at `darkcl check`"
    )
