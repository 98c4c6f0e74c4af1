"""Single calls on a decoded image, compared with darknet.py and OpenCV."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from types import ModuleType

import numpy as np
from PIL import Image

import darkcl
from cases.case import Call, Case, Reference
from cases.inputs import Inputs
from darkcl.compat import darknet, dnn

SCORE_THRESHOLD, IOU_THRESHOLD = 0.25, 0.45
OTHER_INPUT_SIZE = 1024, 576


def generate_cases(inputs: Inputs) -> Iterator[Case]:
    pixels = np.asarray(Image.open(inputs.single_image_path).convert("RGB"))
    if inputs.darknet_directory:
        sys.path.insert(0, str(inputs.darknet_directory))
        original_call = _make_detect_image_call(importlib.import_module("darknet"), inputs, pixels)
        yield Case(
            workload="One call",
            interface="`compat.darknet.detect_image`",
            call=_make_detect_image_call(darknet, inputs, pixels),
            reference=Reference.from_call("Darknet", original_call),
            repeat_count=5,
        )
    if importlib.util.find_spec("cv2"):
        opencv_dnn = importlib.import_module("cv2").dnn
        if hasattr(opencv_dnn, "readNetFromDarknet"):  # OpenCV 5 removed it.
            yield from _generate_opencv_cases(inputs, pixels, opencv_dnn)


def _generate_opencv_cases(
    inputs: Inputs, pixels: np.ndarray, opencv_dnn: ModuleType
) -> Iterator[Case]:
    model = darkcl.load(inputs.cfg_path, inputs.weights_path)
    for size in model.size, OTHER_INPUT_SIZE:
        opencv_calls = _make_dnn_calls(opencv_dnn, inputs, size, pixels)
        call_pairs = {
            f"`compat.dnn` `{name}`": (call, opencv_calls[name])
            for name, call in _make_dnn_calls(dnn, inputs, size, pixels).items()
        }
        if size == model.size:
            detect = partial(model.detect, pixels)
            call_pairs["`Model.detect`"] = detect, opencv_calls["DetectionModel"]
        for interface, (call, opencv_call) in call_pairs.items():
            yield Case(
                workload="One call at {}x{}".format(*size),
                interface=interface,
                call=call,
                reference=Reference.from_call("OpenCV 4", opencv_call),
                repeat_count=8,
            )


def _make_detect_image_call(module: ModuleType, inputs: Inputs, pixels: np.ndarray) -> Call:
    data_path, cfg_path, weights_path = map(str, inputs.detector_files)
    network, class_names, _ = module.load_network(cfg_path, data_path, weights_path)
    height, width, channel_count = pixels.shape
    image = module.make_image(width, height, channel_count)

    def detect_image() -> None:
        module.copy_image_from_bytes(image, pixels.tobytes())
        module.detect_image(network, class_names, image, SCORE_THRESHOLD)

    return detect_image


def _make_dnn_calls(
    module: ModuleType, inputs: Inputs, size: tuple[int, int], pixels: np.ndarray
) -> dict[str, Call]:
    net = module.readNetFromDarknet(str(inputs.cfg_path), str(inputs.weights_path))
    model = module.DetectionModel(net)
    model.setInputParams(1 / 255, size)
    blob = module.blobFromImage(pixels, 1 / 255, size)
    output_names = net.getUnconnectedOutLayersNames()
    return {
        "blobFromImage": lambda: module.blobFromImage(pixels, 1 / 255, size),
        "forward": lambda: (net.setInput(blob), net.forward(output_names)),
        "DetectionModel": lambda: model.detect(pixels, SCORE_THRESHOLD, IOU_THRESHOLD),
    }
