"""Time each feature through each interface, against its floor or a peer, and print Markdown.

    python benchmarks/features.py IMAGES VIDEO CFG WEIGHTS NAMES --work DIR \\
        [--darknet DIR] [--onnx yolov8n.onnx [--peer-python PYTHON]] [--only REGEX]

The inputs are generated from VIDEO, which shows traffic, and from IMAGES, a directory of JPEG files
with Darknet labels for the built-in model's classes. CFG, WEIGHTS and NAMES are the detector that
Darknet and OpenCV run too. OpenCV 4 is included if it is installed. Without a GPU, the last table
is that of `host_limit.py`. Each row is also printed to stderr as soon as it is measured.
"""

import argparse
import math
import os
import re
import subprocess
import sys
from pathlib import Path

from cases import calls, counting_peer, datasets, gpu, jobs, startup
from cases.inputs import Inputs
from cases.timing import CaseTimer, Result

from darkcl.console import tune_process

COLUMNS = "| Work | Interface | ms | Against | ms | Ratio |"
ALIGNMENTS = "|---|---|---:|---|---:|---:|"
HOST_LIMIT_SCRIPT_PATH = Path(__file__).resolve().with_name("host_limit.py")
HOST_LIMIT_FRAME_COUNT = 800


def format_milliseconds(milliseconds: float) -> str:
    decimal_count = max(2 - math.floor(math.log10(milliseconds)), 0)
    return f"{milliseconds:,.{decimal_count}f}"


def format_row(result: Result) -> str:
    """Return a table row, which has the column `Target` only if its case has one."""
    case, ratio = result.case, result.ratio
    cells = [
        case.workload,
        case.interface,
        format_milliseconds(result.milliseconds),
        case.reference.name,
        format_milliseconds(result.reference_milliseconds),
        f"{1 / ratio:.2f}x as fast" if case.min_speedup else f"{ratio:.2f}",
    ]
    if case.min_speedup:
        cells.append(format_target(f"{case.min_speedup:g}x", 1 / ratio >= case.min_speedup))
    elif case.max_ratio:
        cells.append(format_target(f"{case.max_ratio:g}", ratio <= case.max_ratio))
    return f"| {' | '.join(cells)} |"


def format_target(target: str, is_met: bool) -> str:
    return target if is_met else f"{target}, **missed**"


def format_tables(results: list[Result]) -> list[str]:
    """Return the lines of the rows with a target, and of the others, the largest ratio first."""
    targeted = [each for each in results if each.case.max_ratio or each.case.min_speedup]
    others = sorted((each for each in results if each not in targeted), key=lambda r: -r.ratio)
    lines = []
    if targeted:
        lines += f"{COLUMNS} Target |", f"{ALIGNMENTS}---|", *map(format_row, targeted), ""
    if others:
        lines += COLUMNS, ALIGNMENTS, *map(format_row, others), ""
    return lines


def make_absolute(text: str) -> Path:
    return Path(text).absolute()  # A virtual environment's interpreter must stay a symlink.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "images", "video", "cfg", "weights", "names":
        parser.add_argument(name, type=make_absolute)
    parser.add_argument(
        "--work", type=make_absolute, required=True, help="directory for the generated inputs"
    )
    for option, default, description in (
        ("--darknet", None, "directory of darknet, libdarknet.so and darknet.py"),
        ("--onnx", None, "an Ultralytics export, for the comparison with Ultralytics"),
        ("--peer-python", sys.executable, "has ultralytics, openvino and supervision"),
        ("--peer-gpu-model", None, "that model's .pt or .engine file (default: the ONNX file)"),
    ):
        parser.add_argument(option, type=make_absolute, default=default, help=description)
    parser.add_argument(
        "--only",
        type=re.compile,
        default="",
        metavar="REGEX",
        help="matches `WORK, INTERFACE`, or `host limit`",
    )
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the image, label and frame counts"
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.work.mkdir(parents=True, exist_ok=True)
    # Darknet's library prints to stdout, which must hold only the tables.
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    tune_process()  # Give the floors and the API the commands' allocator settings.
    inputs = Inputs(
        directory=args.work,
        source_image_paths=sorted(args.images.glob("*.jpg")),
        source_video_path=args.video,
        cfg_path=args.cfg,
        weights_path=args.weights,
        names_path=args.names,
        darknet_directory=args.darknet,
        onnx_path=args.onnx,
        peer_python=args.peer_python,
        peer_gpu_model_path=args.peer_gpu_model,
        scale=args.scale,
    )
    timer, results = CaseTimer(inputs, args.rounds), []
    for module in jobs, datasets, counting_peer, startup, gpu, calls:
        for case in module.generate_cases(inputs):
            if args.only.search(f"{case.workload}, {case.interface}"):
                results.append(timer.measure_case(case))
                print(format_row(results[-1]), file=sys.stderr)
    print(*format_tables(results), sep="\n", file=output, flush=True)
    if inputs.built_in_model.session.is_on_cpu and args.only.search("host limit"):
        frame_count = inputs.scale_count(HOST_LIMIT_FRAME_COUNT)
        options = f"--frames={frame_count}", f"--repeats={args.rounds}"
        command = [sys.executable, HOST_LIMIT_SCRIPT_PATH, args.video, *options]
        subprocess.run(command, stdout=output, check=True)


if __name__ == "__main__":
    main()
