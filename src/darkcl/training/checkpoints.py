"""Callbacks that save weights and checkpoints."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from darkcl.errors import DarkclError
from darkcl.frontends.darknet.metadata import DarknetModel
from darkcl.frontends.darknet.weights import save_weights
from darkcl.ir.ops import Weights
from darkcl.training.callbacks import ChartUpdater
from darkcl.training.chart import write_chart
from darkcl.training.history import History
from darkcl.training.loop import TrainingCallback, Update
from darkcl.training.output_files import ResultWriter
from darkcl.training.run_directory import Checkpoint, RunDirectory
from darkcl.training.trainer import DivergedError, Trainer

_MIN_CHECKPOINT_INTERVAL_SECONDS = 30.0
_MAX_CHECKPOINT_TIME_FRACTION = 0.02


@dataclass(frozen=True, kw_only=True)
class WeightsWriter:
    """Writes .weights files, whose header counts `batch_size` images per iteration."""

    file_writer: ResultWriter
    model: DarknetModel
    batch_size: int
    on_saved: Callable[[Path], None] | None = None

    def write_weights(self, path: Path, weights: Weights, iteration: int) -> None:
        seen_image_count = iteration * self.batch_size
        actual_path = self.file_writer.write_file(
            path,
            lambda temporary_path: save_weights(
                temporary_path, self.model, weights, seen_image_count
            ),
        )
        if self.on_saved:
            self.on_saved(actual_path)


class BestWeightsSaver(TrainingCallback):
    """Saves the evaluated weights whenever they have the run's best score."""

    def __init__(self, writer: WeightsWriter, path: Path) -> None:
        self._writer = writer
        self._path = path

    def on_update(self, update: Update) -> None:
        if update.evaluation and update.evaluation.is_best:
            weights = update.read_weights(averaged=True)
            self._writer.write_weights(self._path, weights, update.iteration)


class LastWeightsFile:
    """The file of a run's latest weights. `is_saved` says whether it already has them."""

    def __init__(
        self, writer: WeightsWriter, path: Path, *, averaged: bool, is_saved: bool
    ) -> None:
        self._writer = writer
        self._path = path
        self._averaged = averaged
        self._is_saved = is_saved

    def save_update(self, update: Update) -> None:
        weights = update.read_weights(averaged=self._averaged)
        self._writer.write_weights(self._path, weights, update.iteration)
        self._is_saved = True

    def save_last_finite_weights(self, trainer: Trainer) -> str:
        """After a NaN loss, keep or write the file, and return a sentence about it.

        The device skips an update that is not finite, so it may still have usable weights.
        """
        if not self._is_saved:
            try:
                weights = trainer.read_weights(averaged=self._averaged)
            except DivergedError:
                return "There are no finite weights to save"
            self._writer.write_weights(self._path, weights, trainer.reported_iteration)
        actual_path = self._writer.file_writer.get_actual_path(self._path)
        return f"{actual_path} holds the last finite weights"


class BackupSaver(TrainingCallback):
    """Saves Darknet's backups. `get_path` maps `last`, `ema`, `final` or an iteration to a file."""

    def __init__(
        self,
        writer: WeightsWriter,
        get_path: Callable[[str], Path],
        *,
        last_interval: int,
        numbered_interval: int,
        has_last_weights: bool,
    ) -> None:
        self._writer = writer
        self._get_path = get_path
        self._last_interval = last_interval
        self._numbered_interval = numbered_interval
        self._last_file = LastWeightsFile(
            writer, get_path("last"), averaged=False, is_saved=has_last_weights
        )

    def on_update(self, update: Update) -> None:
        is_numbered = update.iteration % self._numbered_interval == 0
        if not (update.is_final or is_numbered or update.iteration % self._last_interval == 0):
            return
        self._last_file.save_update(update)
        if is_numbered:
            self._save_backup(str(update.iteration), update, averaged=False)
        net = update.trainer.setup.net
        has_average = bool(net.ema_alpha) and update.iteration > net.max_batches // 2
        if has_average:
            self._save_backup("ema", update, averaged=True)
        if update.is_last:
            self._save_backup("final", update, averaged=has_average)

    def on_divergence(self, trainer: Trainer) -> str:
        return self._last_file.save_last_finite_weights(trainer)

    def _save_backup(self, name: str, update: Update, *, averaged: bool) -> None:
        weights = update.read_weights(averaged=averaged)
        self._writer.write_weights(self._get_path(name), weights, update.iteration)


class CheckpointSaver(TrainingCallback):
    """Updates a run directory after each evaluation, periodically, and at the final update."""

    def __init__(self, directory: RunDirectory, history: History, trainer: Trainer) -> None:
        self._directory = directory
        self._history = history
        self._iteration_count = trainer.iteration_count
        self._saved_iteration = trainer.iteration
        self._due_time = time.monotonic() + _MIN_CHECKPOINT_INTERVAL_SECONDS
        writer = WeightsWriter(
            file_writer=directory.writer,
            model=trainer.setup.darknet_model,
            batch_size=trainer.settings.batch_size,
        )
        self._best_saver = BestWeightsSaver(writer, directory.best_weights_path)
        self._last_file = LastWeightsFile(
            writer, directory.last_weights_path, averaged=True, is_saved=trainer.iteration > 0
        )
        self._chart_updater = ChartUpdater(
            self._write_chart,
            interval_seconds=_MIN_CHECKPOINT_INTERVAL_SECONDS,
            initial_delay_seconds=_MIN_CHECKPOINT_INTERVAL_SECONDS,
        )

    def on_update(self, update: Update) -> None:
        if not (update.evaluation or update.is_final or time.monotonic() > self._due_time):
            return
        update.read_weights(averaged=True)  # waits for the device, which is not saving time
        start_time = time.monotonic()
        try:
            self._save_checkpoint(update)
        except OSError as error:
            reason = f"cannot write to {self._directory.path}: {error.strerror}"
            raise self._make_save_error(reason) from error
        except DarkclError as error:
            raise self._make_save_error(str(error)) from error
        self._saved_iteration = update.iteration
        end_time = time.monotonic()
        interval_seconds = (end_time - start_time) / _MAX_CHECKPOINT_TIME_FRACTION
        self._due_time = end_time + max(interval_seconds, _MIN_CHECKPOINT_INTERVAL_SECONDS)

    def on_divergence(self, trainer: Trainer) -> str:
        self._write_log()
        self._write_chart()
        message = self._last_file.save_last_finite_weights(trainer)
        if self._saved_iteration:
            return f"{message}, those of iteration {self._saved_iteration}"
        return message

    def _save_checkpoint(self, update: Update) -> None:
        """Write the resume state last, so that it is never newer than the other files."""
        self._best_saver.on_update(update)
        self._last_file.save_update(update)
        self._write_log()
        self._chart_updater.on_update(update)
        self._directory.save_checkpoint(Checkpoint(self._history.rows, update.trainer.read_state()))

    def _write_log(self) -> None:
        self._directory.writer.write_file(self._directory.log_path, self._history.write_log)

    def _write_chart(self) -> None:
        self._directory.writer.write_file(
            self._directory.chart_path,
            lambda path: write_chart(path, self._history, self._iteration_count),
        )

    def _make_save_error(self, reason: str) -> DarkclError:
        if self._saved_iteration:
            reason += f"; --resume continues from iteration {self._saved_iteration}"
        return DarkclError(reason)
