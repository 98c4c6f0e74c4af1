"""The options that `detect` and `count` share."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from darkcl.cli.options import add_model_options, parse_size
from darkcl.server.address import DEFAULT_HOST, DEFAULT_PORT, Address, parse_address

if TYPE_CHECKING:
    from darkcl.model.detector import DetectOptions


def parse_time(text: str) -> float:
    """Parse seconds, MM:SS or HH:MM:SS as seconds."""
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 1:30 or 0:01:30.5")
    return sum(float(field) * 60.0**power for power, field in enumerate(reversed(text.split(":"))))


def add_job_options(parser: argparse.ArgumentParser, *, needs_source: bool = True) -> None:
    parser.add_argument(
        "sources",
        nargs="+" if needs_source else "*",
        metavar="SOURCE",
        help="an image, video, directory, glob, camera index or URL",
    )
    add_detection_options(parser.add_argument_group("boxes"))
    _add_frame_options(parser.add_argument_group("frames of a video"))
    parser.add_argument(
        "--insecure", action="store_true", help="skip TLS verification, for a self-signed camera"
    )
    _add_output_options(parser.add_argument_group("outputs"))
    _add_preview_options(parser.add_argument_group("preview"))
    add_model_options(parser)


def add_detection_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--threshold", type=float, default=0.25, metavar="T", help="minimum score (default: 0.25)"
    )
    group.add_argument("--classes", metavar="A,B", help="only these classes, by name or id")
    group.add_argument(
        "--nms", type=float, default=0.45, metavar="T", help="IoU threshold of NMS (default: 0.45)"
    )
    group.add_argument("--agnostic-nms", action="store_true", help="one class for each object")
    group.add_argument(
        "--letterbox",
        action=argparse.BooleanOptionalAction,
        help="keep the image's aspect ratio (default: the cfg's letter_box)",
    )
    group.add_argument("--tile", action="store_true", help="find small objects in large images")
    group.add_argument(
        "--tile-size", type=parse_size, metavar="WxH", help="default: about the network's size"
    )


def make_detect_options(args: argparse.Namespace) -> "DetectOptions":
    from darkcl.model.detector import DetectOptions

    return DetectOptions(
        threshold=args.threshold,
        classes=args.classes,
        nms=args.nms,
        agnostic_nms=args.agnostic_nms,
        letterbox=args.letterbox,
        tile=args.tile_size or args.tile,
    )


def _add_frame_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--start", type=parse_time, default=0.0, metavar="TIME", help="seconds or MM:SS"
    )
    group.add_argument("--end", type=parse_time, metavar="TIME", help="seconds or MM:SS")
    group.add_argument(
        "--stride",
        type=int,
        metavar="N",
        help="every Nth frame (default: 1, but count --no-draw skips frames that it does not need)",
    )
    group.add_argument(
        "--fps", type=float, metavar="RATE", help="of a raw stream, which has no timestamps"
    )


def _add_output_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--out",
        type=Path,
        metavar="PATH",
        help="a directory, or for one source an image or video file (default: darkcl-out)",
    )
    for file_format in "JSON", "CSV":
        group.add_argument(
            f"--{file_format.lower()}",
            type=Path,
            metavar="FILE",
            help=f"one {file_format} file for all sources; - is stdout (default: one for each)",
        )
    group.add_argument("--no-draw", action="store_true", help="write no annotated image or video")
    group.add_argument(
        "--blur", metavar="CLASSES", help="pixelate these classes in every saved image and video"
    )
    group.add_argument(
        "--resume", action="store_true", help="skip the files that an earlier run finished"
    )


def _add_preview_options(group: argparse._ActionsContainer) -> None:
    group.add_argument("--show", action="store_true", help="in a window, if there is a display")
    group.add_argument(
        "--serve",
        nargs="?",
        const=(DEFAULT_HOST, DEFAULT_PORT),
        type=_parse_serve_address,
        metavar="[HOST:]PORT",
        help=f"on a web page (default: {DEFAULT_HOST}:{DEFAULT_PORT}; port 0 takes any free one)",
    )


def _parse_serve_address(text: str) -> Address:
    if not (address := parse_address(text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not PORT or HOST:PORT (put a bare --serve after the sources)"
        )
    return address
