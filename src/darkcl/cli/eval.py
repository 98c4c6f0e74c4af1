"""`darkcl eval`."""

import argparse
import json
from itertools import chain
from pathlib import Path

from darkcl.cli.dataset_options import add_data_argument
from darkcl.cli.options import add_model_options, list_model_inputs, load_model
from darkcl.console import open_progress_bar, print_message, print_result
from darkcl.datasets.dataset import Dataset
from darkcl.evaluation.api import evaluate
from darkcl.evaluation.detection_metrics import DetectorScores
from darkcl.evaluation.options import DEFAULT_TOP_K, ScoringOptions
from darkcl.outputs.single import save_named_file
from darkcl.outputs.validation import validate_output_paths

_MAX_NAME_COLUMN_WIDTH = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every metric to FILE")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("darkcl-out"),
        metavar="DIR",
        help="for the precision-recall plot and the confusion matrix (default: %(default)s)",
    )
    parser.add_argument("--no-plots", action="store_true", help="save no plots")
    parser.add_argument(
        "--threshold",
        type=float,
        default=ScoringOptions.threshold,
        metavar="T",
        help="the confidence for precision, recall and the confusion matrix (default: %(default)s)",
    )
    parser.add_argument(
        "--iou",
        type=float,
        default=ScoringOptions.iou,
        help="the IoU threshold of a match (default: %(default)s)",
    )
    parser.add_argument(
        "--points",
        type=int,
        default=ScoringOptions.points,
        metavar="N",
        help="recalls at which AP is sampled: 11 for VOC2007, 101 for COCO (default: all)",
    )
    parser.add_argument(
        "--top", type=int, metavar="K", help=f"k of a classifier's top-k (default: {DEFAULT_TOP_K})"
    )
    parser.add_argument("--letterbox", action="store_true", help="keep each image's aspect ratio")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    model = load_model(args)

    def validate_json_path(dataset: Dataset) -> None:
        input_paths = chain(list_model_inputs(args, model), dataset.iterate_files())
        validate_output_paths([args.json] if args.json else [], input_paths)

    with open_progress_bar(None, "image", "Evaluating") as bar:

        def update_progress(done_count: int, image_count: int) -> None:
            bar.total = image_count
            bar.update(done_count - bar.n)

        scores = evaluate(
            args.data,
            model,
            threshold=args.threshold,
            iou=args.iou,
            points=args.points,
            top=args.top,
            letterbox=args.letterbox,
            on_dataset=validate_json_path,
            on_image=update_progress,
        )
    if isinstance(scores, DetectorScores):
        _print_detector_table(scores)
    else:
        print_result(
            f"{scores.images} images: top-1 {scores.top1:.4f}, top-{scores.top} {scores.top_k:.4f}"
        )
    if args.json:
        with save_named_file("eval", args.json) as file:
            file.path.write_text(json.dumps(scores.to_json(), indent=1) + "\n", "utf-8")
    if not args.no_plots:
        from darkcl.evaluation.plots import save_plots  # deferred: matplotlib is slow to import

        print_message(
            f"Saved {' and '.join(map(str, save_plots(scores, args.out, Path(args.data))))}"
        )
    return 1 if scores.skipped_image_count else 0


def _print_detector_table(scores: DetectorScores) -> None:
    width = min(max(len("class"), *(len(c.name) for c in scores.classes)), _MAX_NAME_COLUMN_WIDTH)
    rows = [(c.name, c, c.ap50, c.ap50_95) for c in scores.classes]
    print_result(
        f"{'class':{width}}   boxes  precision  recall  {f'AP@{scores.iou:g}':>7}  AP@0.5:0.95"
    )
    for name, counts, ap, coco_ap in [*rows, ("all", scores, scores.map50, scores.map50_95)]:
        metrics = f"{counts.precision:10.3f} {counts.recall:7.3f} {ap:8.4f} {coco_ap:12.4f}"
        print_result(f"{name:{width}} {counts.truths:7} {metrics}")
    print_result(
        f"{scores.images} images: mAP@{scores.iou:g} {scores.map50:.4f}, "
        f"mAP@0.5:0.95 {scores.map50_95:.4f}. At confidence {scores.threshold:g}: "
        f"TP {scores.true_positives}, FP {scores.false_positives}, FN {scores.false_negatives}, "
        f"F1 {scores.f1:.3f}, average IoU {scores.average_iou:.3f}"
    )
