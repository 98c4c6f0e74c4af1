"""Plot the precision-recall curves and the confusion matrix of an evaluation."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from darkcl.evaluation.classification_metrics import ClassifierScores
from darkcl.evaluation.detection_metrics import DetectorScores
from darkcl.outputs.single import save_result_file
from darkcl.utils.files import write_atomically

_MAX_LEGEND_CLASSES = 10  # as many as matplotlib has default colors
_MAX_ANNOTATED_CLASSES = 20
_MAX_NAMED_CLASSES = 100


def save_plots(
    scores: DetectorScores | ClassifierScores, directory: Path, data_path: Path
) -> list[Path]:
    """Write the confusion matrix and, for a detector, its precision-recall curves.

    They replace only the plots of the same `data_path`. Returns their paths.
    """
    if isinstance(scores, ClassifierScores):
        figures = {"confusion.png": _plot_confusion(scores.confusion, scores.names)}
    else:
        names = [*(c.name for c in scores.classes), "background"]
        figures = {
            "precision_recall.png": _plot_curves(scores),
            "confusion.png": _plot_confusion(scores.confusion, names),
        }
    paths = []
    for name, figure in figures.items():
        with save_result_file("eval", directory / name, data_path) as file:
            save_figure(figure, file.path)
        paths.append(file.path)
    return paths


def save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path, durable=False) as temporary_path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(temporary_path, format="png")


def _plot_curves(scores: DetectorScores) -> Figure:
    figure = Figure((8, 5.5), layout="constrained")
    axes = figure.subplots()
    recalls = np.linspace(0, 1, len(scores.classes[0].curve))
    present = sorted((c for c in scores.classes if c.truths), key=lambda c: -c.truths)
    legend_classes = present[:_MAX_LEGEND_CLASSES]
    for c in present[_MAX_LEGEND_CLASSES:]:
        axes.plot(recalls, c.curve, color="0.85", linewidth=0.8)
    lines = [axes.plot(recalls, c.curve, linewidth=1.2)[0] for c in legend_classes]
    mean = np.mean([c.curve for c in scores.classes], axis=0)
    lines += axes.plot(recalls, mean, color="black", linewidth=2.5)
    labels = [
        *(f"{c.name} {c.ap50:.3f}" for c in legend_classes),
        f"all classes {scores.map50:.3f}",
    ]
    title = f"AP at IoU {scores.iou:g}"
    for text in figure.legend(lines, labels, title=title, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    return figure


def _plot_confusion(counts: NDArray[np.int64], names: Sequence[str]) -> Figure:
    side = min(5 + 0.13 * len(names), 16)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure.colorbar(
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1), label="Fraction of the row"
    )
    axes.set(xlabel="Predicted", ylabel="True")
    if len(names) <= _MAX_NAMED_CLASSES:
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
        axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    if len(names) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color)
    return figure
