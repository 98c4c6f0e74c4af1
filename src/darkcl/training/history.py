"""The loss, learning rate and validation metrics of each iteration, and log.csv."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import FormatError
from darkcl.evaluation.detection_metrics import DetectorScores
from darkcl.evaluation.scoring import Scores
from darkcl.utils.files import write_atomically
from darkcl.utils.text import read_text


class Metric(NamedTuple):
    column_name: str
    title: str


# The columns of log.csv and of resume.npz's history are a stored format: these, then the metrics.
_STEP_COLUMN_NAMES = ("iteration", "loss", "rate")
_DETECTOR_METRICS = (Metric("map50", "mAP@0.5"), Metric("map50_95", "mAP@0.5:0.95"))
_CLASSIFIER_METRICS = (Metric("top1", "top-1"), Metric("top_k", "top-k"))
ITERATION_COLUMN, LOSS_COLUMN, FIRST_METRIC_COLUMN = 0, 1, 3
_COLUMN_COUNT = 5


def get_metrics(is_detector: bool) -> tuple[Metric, Metric]:
    """Return the metrics of a run. The first one selects the best weights."""
    return _DETECTOR_METRICS if is_detector else _CLASSIFIER_METRICS


def is_training_log(path: Path) -> bool:
    """Return True if `path` has the header that `History.write_log` writes."""
    try:
        return read_text(path).startswith(",".join(_STEP_COLUMN_NAMES) + ",")
    except FormatError:
        return False


class History:
    """One row per iteration. Its metrics are NaN unless the iteration was evaluated."""

    def __init__(self, is_detector: bool, rows: Sequence[list[float]] = ()) -> None:
        self.metrics = get_metrics(is_detector)
        self.rows = list(rows)

    @property
    def best_score(self) -> float | None:
        scores = (row[FIRST_METRIC_COLUMN] for row in self.rows)
        return max((score for score in scores if not math.isnan(score)), default=None)

    def record_step(self, iteration: int, loss: float, learning_rate: float) -> None:
        self.rows.append([iteration, loss, learning_rate, math.nan, math.nan])

    def record_scores(self, scores: Scores) -> None:
        """Set the metrics of the latest iteration."""
        if isinstance(scores, DetectorScores):
            self.rows[-1][FIRST_METRIC_COLUMN:] = scores.map50, scores.map50_95
        else:
            self.rows[-1][FIRST_METRIC_COLUMN:] = scores.top1, scores.top_k

    def to_array(self) -> NDArray[np.float64]:
        return np.array(self.rows).reshape(-1, _COLUMN_COUNT)

    def read_log(self, path: Path, last_iteration: int) -> None:
        """Replace the rows with those of an earlier log, up to `last_iteration`."""
        try:
            records = list(csv.reader(read_text(path).splitlines()))[1:]
            table = np.array(
                [[cell or "nan" for cell in cells] for cells in records if cells], float
            )
            rows = table.reshape(len(table), _COLUMN_COUNT).tolist()
        except (ValueError, csv.Error):
            raise FormatError(f"{path} is not a training log") from None
        self.rows = [row for row in rows if row[ITERATION_COLUMN] <= last_iteration]

    def write_log(self, path: Path) -> None:
        with (
            write_atomically(path, durable=False) as temporary_path,
            temporary_path.open("w", newline="") as file,
        ):
            writer = csv.writer(file)
            writer.writerow([*_STEP_COLUMN_NAMES, *(metric.column_name for metric in self.metrics)])
            writer.writerows(
                [int(iteration), *("" if math.isnan(value) else f"{value:.6g}" for value in values)]
                for iteration, *values in self.rows
            )
