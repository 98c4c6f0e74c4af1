"""`detector map`, `detector recall`, `detector calc_anchors` and `classifier valid`."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from darkcl.compat.command.inputs import (
    load_model,
    open_dataset_argument,
    read_data_keys,
    validate_model_type,
)
from darkcl.compat.command.lines import write_stdout
from darkcl.console import make_progress_callback, print_message
from darkcl.datasets.dataset import load_dataset
from darkcl.errors import UsageError
from darkcl.evaluation.anchors import fit_anchors
from darkcl.evaluation.api import evaluate_model, load_validation_set
from darkcl.evaluation.classification_metrics import ClassifierScores
from darkcl.evaluation.detection_metrics import DetectorScores
from darkcl.evaluation.options import ScoringOptions
from darkcl.evaluation.scoring import compute_proposal_coverage
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.importer import build_graph
from darkcl.utils.files import write_atomically

_MAX_GRID_WIDTH = 32  # a width up to this requests [region] anchors, which are in cells
_RECALL_IOU_THRESHOLD = 0.5
# Scripts find the mAP by counting lines from the end, so Darknet's closing hint is printed too.
_POINTS_HINT = """
Set -points flag:
 `-points 101` for MS COCO\x20
 `-points 11` for PascalVOC 2007 (uncomment `difficult` in voc.data)\x20
 `-points 0` (AUC) for ImageNet, PascalVOC 2010-2012, your custom dataset
"""


def parse_scoring_options(args: Namespace) -> ScoringOptions:
    return ScoringOptions(
        threshold=args.thresh,
        iou=args.iou_thresh,
        points=args.points,
        letterbox=bool(args.letter_box),
        nms_order=True,
    )


def run_map(args: Namespace) -> int:
    model = load_model(args, read_data_keys(args))
    validate_model_type(args, model.session.graph)
    write_stdout("\n calculation mAP (mean average precision)...\n")
    scores = evaluate_model(
        model,
        open_dataset_argument(args),
        parse_scoring_options(args),
        on_image=make_progress_callback("image", "Evaluating"),
    )
    assert isinstance(scores, DetectorScores)
    write_stdout(format_map_report(scores, args.points))
    return 1 if scores.skipped_image_count else 0


def format_map_report(scores: DetectorScores, point_count: int) -> str:
    class_lines = "".join(
        f"class_id = {class_id}, name = {c.name}, ap = {c.ap50:.2%}   \t "
        f"(TP = {c.true_positives}, FP = {c.false_positives}) \n"
        for class_id, c in enumerate(scores.classes)
    )
    prefix = f" for conf_thresh = {scores.threshold:.2f},"
    method = "Area-Under-Curve for each unique Recall"
    if point_count:
        method = f"{point_count} Recall-points"
    return (
        f"\n detections_count = {scores.detections}, unique_truth_count = {scores.truths}  \n"
        f"{class_lines}\n"
        f"{prefix} precision = {scores.precision:.2f}, recall = {scores.recall:.2f}, "
        f"F1-score = {scores.f1:.2f} \n"
        f"{prefix} TP = {scores.true_positives}, FP = {scores.false_positives}, "
        f"FN = {scores.false_negatives}, average IoU = {100 * scores.average_iou:.2f} % \n"
        f"\n IoU threshold = {100 * scores.iou:2.0f} %, used {method} \n"
        f" mean average precision (mAP@{scores.iou:.2f}) = {scores.map50:f}, "
        f"or {100 * scores.map50:.2f} % \n{_POINTS_HINT}"
    )


def run_recall(args: Namespace) -> int:
    """Print the cumulative recall of class-agnostic proposals after each image."""
    model = load_model(args, read_data_keys(args))
    validate_model_type(args, model.session.graph)
    dataset, samples = load_validation_set(open_dataset_argument(args), model)
    image_count = proposal_count = recalled_count = box_count = 0
    iou_sum = 0.0
    for coverage in compute_proposal_coverage(model.session, samples):
        image_count += 1
        proposal_count += coverage.proposal_count
        box_count += len(coverage.best_iou)
        recalled_count += int((coverage.best_iou > _RECALL_IOU_THRESHOLD).sum())
        iou_sum += float(coverage.best_iou.sum())
        divisor = max(box_count, 1)
        print_message(
            f"{coverage.image_index:5} {recalled_count:5} {box_count:5}\t"
            f"RPs/Img: {proposal_count / image_count:.2f}\t"
            f"IOU: {iou_sum / divisor:.2%}\tRecall:{recalled_count / divisor:.2%}"
        )
    return 1 if image_count < len(samples) or dataset.validation.skipped_images else 0


def run_classifier_valid(args: Namespace) -> int:
    """Print the cumulative top-1 and top-k accuracy after each image."""
    keys = read_data_keys(args)
    model = load_model(args, keys, "labels names")
    validate_model_type(args, model.session.graph)
    source = open_dataset_argument(args)
    options = ScoringOptions(top=args.t or keys.get_integer("top", 1, minimum=1))
    scores = evaluate_model(model, source, options)
    assert isinstance(scores, ClassifierScores)
    image_counts = np.arange(1, scores.images + 1)
    top1, top_k = ((scores.true_class_ranks < k).cumsum() / image_counts for k in (1, scores.top))
    lines = (
        f"{index}: top 1: {top1[index]:f}, top {scores.top}: {top_k[index]:f}\n"
        for index in range(scores.images)
    )
    write_stdout(" TOP calculation...\n\n" + "".join(lines))
    return 1 if scores.skipped_image_count else 0


def run_calc_anchors(args: Namespace) -> int:
    width, height = args.width, args.height
    if args.cfg and not (width and height):
        _, height, width = build_graph(read_cfg(args.cfg)).input_shape
    if not (width and height):
        raise UsageError("calc_anchors needs the network's size, such as -width 416 -height 416")
    write_stdout(
        f"\n num_of_clusters = {args.num_of_clusters}, width = {width}, height = {height} \n"
    )
    letterbox = bool(args.letter_box)
    source = open_dataset_argument(args)
    dataset = load_dataset(source, ["train"], is_detection=True, read_sizes=letterbox)
    dataset.validation.log_and_raise()
    samples = dataset.splits["train"]
    box_sizes = samples.compute_box_sizes((width, height), letterbox)
    anchors = fit_anchors(box_sizes, args.num_of_clusters)
    if width > _MAX_GRID_WIDTH:
        anchors_text = ", ".join(f"{w:3},{h:3}" for w, h in anchors.round_to_pixels())
    else:
        anchors_text = ", ".join(f"{w:.4f},{h:.4f}" for w, h in anchors.sizes)
    box_counts = samples.count_boxes_per_class(len(dataset.names))
    counters_text = "counters_per_class = " + ", ".join(map(str, box_counts))
    for name, text in ("anchors.txt", anchors_text), ("counters_per_class.txt", counters_text):
        with write_atomically(Path(name)) as temporary_path:
            temporary_path.write_bytes(text.encode())
    write_stdout(
        f" read labels from {len(samples)} images \n\n{counters_text}\n"
        f"\n avg IoU = {100 * anchors.mean_iou:.2f} % \n"
        f"\nSaving anchors to the file: anchors.txt \nanchors = {anchors_text}\n"
    )
    return 1 if dataset.validation.skipped_images else 0
