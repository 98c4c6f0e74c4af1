"""`darkcl anchors`."""

import argparse

from darkcl.cli.dataset_options import add_data_argument
from darkcl.cli.options import parse_size
from darkcl.console import print_message, print_result
from darkcl.datasets.dataset import load_dataset
from darkcl.evaluation.anchors import fit_anchors
from darkcl.training.config import DEFAULT_DETECTOR_SIZE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument(
        "--count", type=int, default=6, metavar="N", help="how many anchors (default: %(default)s)"
    )
    parser.add_argument(
        "--size",
        type=parse_size,
        default=DEFAULT_DETECTOR_SIZE,
        metavar="WxH",
        help="the network's input size (default: 416)",
    )
    parser.add_argument("--letterbox", action="store_true", help="for a cfg with letter_box=1")


def run(args: argparse.Namespace) -> int:
    dataset = load_dataset(args.data, ["train"], is_detection=True, read_sizes=args.letterbox)
    dataset.validation.log_and_raise()
    box_sizes = dataset.splits["train"].compute_box_sizes(args.size, args.letterbox)
    anchors = fit_anchors(box_sizes, args.count)
    width, height = args.size
    print_message(f"{len(box_sizes)} boxes at {width}x{height}: mean IoU {anchors.mean_iou:.3f}")
    print_result("anchors = " + ", ".join(f"{w},{h}" for w, h in anchors.round_to_pixels()))
    return 1 if dataset.validation.skipped_images else 0
