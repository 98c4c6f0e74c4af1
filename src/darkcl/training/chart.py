"""Plot a run's training loss and validation metrics."""

from pathlib import Path

import numpy as np

from darkcl.errors import FormatError
from darkcl.media.images import open_image
from darkcl.training.history import FIRST_METRIC_COLUMN, ITERATION_COLUMN, LOSS_COLUMN, History

_MAX_LOSS_POINTS = 500
_SIZE_INCHES = (8, 6)
_DPI = 100


def is_training_chart(path: Path) -> bool:
    """Return True if `path` has the size and the metadata that `write_chart` gives it."""
    try:
        with open_image(path) as image:
            has_size = image.size == tuple(_DPI * side for side in _SIZE_INCHES)
            return has_size and "Matplotlib" in image.info.get("Software", "")
    except FormatError:
        return False


def write_chart(path: Path, history: History, iteration_count: int) -> None:
    # Deferred, so that matplotlib's slow import does not delay the first step.
    from matplotlib.figure import Figure

    from darkcl.evaluation.plots import save_figure

    rows = history.to_array()
    figure = Figure(_SIZE_INCHES, _DPI, layout="constrained")
    loss_axes, metric_axes = figure.subplots(2, sharex=True)

    losses = rows[:, LOSS_COLUMN]
    points = rows[np.isfinite(losses) & (losses > 0), : LOSS_COLUMN + 1]
    if len(points):
        chunks = np.array_split(points, min(len(points), _MAX_LOSS_POINTS))
        loss_axes.semilogy(*np.transpose([chunk.mean(axis=0) for chunk in chunks]), linewidth=1)
    loss_axes.set(ylabel="Training loss")

    evaluated_rows = rows[~np.isnan(rows[:, FIRST_METRIC_COLUMN])]
    iterations = evaluated_rows[:, ITERATION_COLUMN]
    for column, metric in enumerate(history.metrics, FIRST_METRIC_COLUMN):
        metric_axes.plot(iterations, evaluated_rows[:, column], "o-", label=metric.title)
    metric_axes.legend(loc="best")
    metric_axes.set(xlabel="Iteration", ylabel="Validation", xlim=(0, iteration_count), ylim=(0, 1))

    for axes in (loss_axes, metric_axes):
        axes.grid(alpha=0.3)
    save_figure(figure, path)
