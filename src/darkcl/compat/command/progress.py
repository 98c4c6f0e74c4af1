"""Darknet's output during training: the stdout lines and the chart files."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from darkcl.compat.command.lines import write_stdout
from darkcl.compat.command.scores import format_map_report
from darkcl.errors import FormatError
from darkcl.evaluation.detection_metrics import DetectorScores
from darkcl.media.frame import Frame
from darkcl.media.images import read_image
from darkcl.media.sources import Source
from darkcl.pipeline.sinks.annotated import Viewer
from darkcl.training.callbacks import Evaluator
from darkcl.training.chart import write_chart
from darkcl.training.history import History
from darkcl.training.loop import TrainingCallback, Update
from darkcl.training.output_files import ResultWriter
from darkcl.training.setup import TrainingSetup
from darkcl.training.trainer import StepReport

log = logging.getLogger("darkcl")

_LATEST_CHART_PATH = Path("chart.png")
_STEP_TIME_WINDOW = 100  # steps


class ProgressPrinter(TrainingCallback):
    """Prints each step and each evaluation in the format of `command`.

    If a step cannot be printed, as after a terminal hangs up, it sets `output_error` and stops the
    run, so that the weights are saved before the caller raises that error.
    """

    def __init__(self, command: str, setup: TrainingSetup, evaluator: Evaluator | None) -> None:
        self.output_error: OSError | None = None
        self._command = command
        self._image_count = len(setup.train_samples)
        self._evaluator = evaluator
        self._step_count = 0
        self._average_seconds = 0.0

    def on_step(self, report: StepReport) -> None:
        self._step_count += 1
        window = min(self._step_count, _STEP_TIME_WINDOW)
        self._average_seconds += (report.seconds - self._average_seconds) / window
        try:
            write_stdout(self._format_step(report))
        except OSError as error:
            self.output_error = error
            self.is_stop_requested = True

    def on_update(self, update: Update) -> None:
        if not (update.evaluation and self._evaluator):
            return
        scores = update.evaluation.scores
        if isinstance(scores, DetectorScores):
            write_stdout(format_map_report(scores, self._evaluator.options.points))
            write_stdout(f"\n mean_average_precision (mAP@{scores.iou:.2f}) = {scores.map50:f} \n")
            if update.evaluation.is_best:
                write_stdout("New best mAP!\n")
        else:
            write_stdout(f"\n accuracy top{scores.top} = {scores.top_k:f} \n")

    def _format_step(self, report: StepReport) -> str:
        losses = f"{report.loss:f}, {report.average_loss:f} avg"
        statistics = f"{report.rate:f} rate, {report.seconds:f} seconds, {report.images} images"
        remaining_seconds = self._average_seconds * (report.iteration_count - report.iteration)
        remaining = f"{remaining_seconds / 3600:f} hours left"
        if self._command == "classifier train":
            epoch = report.images / self._image_count
            return f"{report.iteration}, {epoch:.3f}: {losses}, {statistics}, {remaining}\n"
        if self._command == "yolo train":
            return f"{report.iteration}: {losses}, {statistics}\n"
        prefix = ""
        if self._evaluator:
            next_iteration = min(self._evaluator.next_iteration, report.iteration_count)
            prefix = f"\n (next mAP calculation at {next_iteration} iterations) "
        return f"{prefix}\n {report.iteration}: {losses} loss, {statistics}, {remaining}\n"


class ChartFiles:
    """chart.png, chart_MODEL.png and the log that they are drawn from, chart_MODEL.csv."""

    def __init__(
        self, setup: TrainingSetup, model_name: str, writer: ResultWriter, viewers: Sequence[Viewer]
    ) -> None:
        self.history = History(setup.graph.is_detector)
        self._iteration_count = setup.net.max_batches
        self._chart_path = Path(f"chart_{model_name}.png")
        self._writer = writer
        self._viewers = viewers

    def read_earlier_log(self, chart_path: Path | None, start_iteration: int) -> None:
        """Continue the chart at `chart_path` or, if the run is resumed, the model's."""
        log_path = (chart_path or self._chart_path).with_suffix(".csv")
        if chart_path or (start_iteration > 0 and log_path.exists()):
            try:
                self.history.read_log(log_path, start_iteration)
            except FormatError as error:
                log.warning("%s, so the chart starts empty.", error)

    def write_files(self) -> None:
        """Write the three files, and pass the chart to the viewers."""
        write_file = self._writer.write_file
        try:
            write_file(self._chart_path.with_suffix(".csv"), self.history.write_log)
            chart_path = write_file(
                self._chart_path,
                lambda path: write_chart(path, self.history, self._iteration_count),
            )
            copy_path = write_file(
                _LATEST_CHART_PATH, lambda path: shutil.copyfile(chart_path, path)
            )
        except OSError as error:  # the run continues, because its weights may still be writable
            log.warning("The chart cannot be saved in the working directory: %s", error.strerror)
            return
        for viewer in self._viewers:
            source = Source(str(_LATEST_CHART_PATH), "video", None, "")
            viewer(Frame(read_image(copy_path), source, time=0.0))
