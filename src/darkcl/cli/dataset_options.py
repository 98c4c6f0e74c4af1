"""The arguments of the commands that read a data set."""

import argparse

from darkcl.cli.options import parse_size
from darkcl.training.config import DEFAULT_ARCHITECTURE
from darkcl.zoo.architectures import ARCHITECTURES


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a Darknet .data file, a data.yaml, a COCO .json or CVAT .xml file, a list of images, "
        "or a directory with any of these or with Pascal VOC XML",
    )


def add_network_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that select the network to train."""
    parser.add_argument(
        "--model",
        help=f"a .cfg file, or one of {', '.join(ARCHITECTURES)} "
        f"(default: {DEFAULT_ARCHITECTURE}, or classifier for images sorted by class)",
    )
    parser.add_argument(
        "--names",
        metavar="FILE",
        help="class names; they select and order COCO, VOC or CVAT classes (default: the data's)",
    )
    parser.add_argument(
        "--size", type=parse_size, metavar="WxH", help="the input size (default: the cfg's, or 416)"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the random seed (default: 0)")
