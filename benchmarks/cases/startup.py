"""Short commands as subprocesses, whose time is mostly start-up."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from unittest import mock

from peers.darknet_cfg import override_cfg_values

from cases.case import Call, Case, Reference, make_subprocess_call
from cases.inputs import Inputs
from cases.lower_bounds import FLOOR

MAX_WARM_RATIO, MAX_COLD_RATIO = 1.3, 5.0

# The floor of an export: import the library, then read and write the weights.
_MINIMAL_EXPORT_SCRIPT = (
    "import onnx, sys, pathlib as p; p.Path('copy').write_bytes(open(sys.argv[1], 'rb').read())"
)
# Darknet supports mosaics only in a build with OpenCV.
_ONE_STEP_CFG_VALUES = {"max_batches": 1, "batch": 4, "subdivisions": 1, "random": 0, "mosaic": 0}


def generate_cases(inputs: Inputs) -> Iterator[Case]:
    if inputs.darknet_directory:
        yield from _generate_darknet_cases(inputs, inputs.darknet_directory / "darknet")
    python = Reference.from_call("Python start-up", make_subprocess_call(sys.executable, "-c", ""))
    for workload, interface, command_line in (
        ("Import", "`import darkcl`", (sys.executable, "-c", "import darkcl")),
        ("Help", "`darkcl`", ("darkcl", "--help")),
        ("Help", "`darknet`", ("darknet", "--help")),
    ):
        call = make_subprocess_call(*command_line)
        yield Case(
            workload=workload, interface=interface, call=call, reference=python, repeat_count=3
        )
    minimal_export = sys.executable, "-c", _MINIMAL_EXPORT_SCRIPT, inputs.weights_path
    yield Case(
        workload="Export",
        interface="`export`",
        call=make_subprocess_call("darkcl", "export", *inputs.detector_options),
        reference=Reference.from_call(FLOOR, make_subprocess_call(*minimal_export)),
        repeat_count=2,
    )


def _generate_darknet_cases(inputs: Inputs, original_program: Path) -> Iterator[Case]:
    def make_case(workload: str, arguments: Sequence[object], stdin: str = "") -> Case:
        """Compare darkcl's `darknet` command with the original, on the same arguments."""
        call = make_subprocess_call("darknet", *arguments, stdin=stdin)
        original_call = make_subprocess_call(original_program, *arguments, stdin=stdin)
        return Case(
            workload=f"{workload}, process",
            interface=f"`darknet {arguments[0]} {arguments[1]}`",
            call=call,
            reference=Reference.from_call("Darknet", original_call),
            warm_up_calls=[call],
        )

    image_path = inputs.single_image_path
    test_arguments = "detector", "test", *inputs.detector_files, "-dont_show"
    test_case = make_case("One image", [*test_arguments, image_path])
    test_case = replace(test_case, max_ratio=MAX_WARM_RATIO, repeat_count=5)
    yield test_case
    detect_call = make_subprocess_call("darkcl", "detect", image_path, *inputs.detector_options)
    yield replace(test_case, interface="`detect`", call=detect_call)
    yield replace(
        test_case,
        workload="One image, process with an empty cache",
        interface="`detect`",
        call=_make_cold_cache_call(detect_call),
        max_ratio=MAX_COLD_RATIO,
        repeat_count=2,
    )

    paths = inputs.image_paths[:10]
    path_list = "".join(f"{path}\n" for path in paths)
    yield make_case(f"{len(paths)} images", [*test_arguments, "-out", "result.json"], path_list)
    predict_arguments = "classifier", "predict", *inputs.classifier_files, image_path
    yield replace(make_case("Classifying one image", predict_arguments), repeat_count=3)

    cfg_path = inputs.directory / "one-step.cfg"
    cfg_path.write_text(override_cfg_values(inputs.cfg_path.read_text(), _ONE_STEP_CFG_VALUES))
    train_arguments = "detector", "train", inputs.detector_files.data, cfg_path, "-dont_show"
    image_count = len(inputs.labeled_image_paths)
    yield make_case(f"One training step, {image_count:,} images", train_arguments)


def _make_cold_cache_call(call: Call) -> Call:
    def run_with_empty_cache() -> None:
        with (
            tempfile.TemporaryDirectory() as cache_directory,
            mock.patch.dict(os.environ, DARKCL_CACHE=cache_directory),
        ):
            call()

    return run_with_empty_cache
