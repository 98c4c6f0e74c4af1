"""The commands that read a labeled dataset."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import darkcl
from cases.case import Case, Reference, make_in_process_call, make_subprocess_call
from cases.inputs import Inputs
from cases.lower_bounds import FLOOR, decode_images, make_floor

MAX_EVALUATION_RATIO = 1.3
ANCHOR_COUNT = 9


def generate_cases(inputs: Inputs) -> Iterator[Case]:
    files, model, paths = (
        inputs.built_in_files,
        inputs.built_in_model,
        inputs.evaluation_image_paths,
    )
    floor = make_floor(partial(_read_samples, paths), model, len(paths))
    warm_up_call = partial(darkcl.evaluate, files.data, model)
    evaluation_calls = {
        "`darkcl.evaluate`": warm_up_call,
        "`eval`": make_in_process_call("darkcl", "eval", files.data),
        "`darknet detector map`": make_in_process_call("darknet", "detector", "map", *files),
    }
    for interface, call in evaluation_calls.items():
        yield Case(
            workload=f"{len(paths)} labeled images",
            interface=interface,
            call=call,
            reference=floor,
            max_ratio=MAX_EVALUATION_RATIO,
            item_count=len(paths),
            warm_up_calls=[warm_up_call],
        )

    data_path, workload = inputs.detector_files.data, f"{inputs.label_count:,} labels"
    yield Case(
        workload=workload,
        interface="`check`",
        call=make_in_process_call("darkcl", "check", data_path),
        reference=Reference.from_call(FLOOR, partial(_read_samples, inputs.labeled_image_paths)),
    )
    if not inputs.darknet_directory:
        return
    arguments = ["detector", "calc_anchors", data_path, "-num_of_clusters", ANCHOR_COUNT]
    arguments += ["-width", 416, "-height", 416]
    darknet_call = make_subprocess_call(
        inputs.darknet_directory / "darknet", *arguments, stdin="\n"
    )
    darknet = Reference.from_call("Darknet", darknet_call)
    anchor_calls = {
        "`anchors`": make_subprocess_call("darkcl", "anchors", data_path, "--count", ANCHOR_COUNT),
        "`darknet detector calc_anchors`": make_subprocess_call("darknet", *arguments),
    }
    for interface, call in anchor_calls.items():
        yield Case(
            workload=workload, interface=interface, call=call, reference=darknet, repeat_count=2
        )


def _read_samples(image_paths: list[Path], encode: bool = False) -> None:
    decode_images(image_paths, encode)
    for path in image_paths:
        np.array(path.with_suffix(".txt").read_text().split(), np.float32)
