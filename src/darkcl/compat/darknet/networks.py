"""The functions of darknet.py that load and run a network."""

import os
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from darkcl.compat.darknet.boxes import (
    DETNUMPAIR,
    DetectionArray,
    DetectionTuple,
    do_nms_sort,
    remove_negatives,
)
from darkcl.compat.darknet.handle import NetworkHandle
from darkcl.compat.darknet.images import (
    IMAGE,
    AnyPath,
    load_image,
    view_as_floats,
)
from darkcl.compat.darknet.results import class_colors, decode_detection
from darkcl.errors import FormatError, UsageError
from darkcl.frontends.darknet.data_file import read_data_file
from darkcl.frontends.darknet.names import read_names
from darkcl.media.canvas import Color
from darkcl.model.model import load

__all__ = [
    "METADATA",
    "classify",
    "detect",
    "detect_image",
    "free_network_ptr",
    "get_network_boxes",
    "init_cpu",
    "load_meta",
    "load_net",
    "load_net_custom",
    "load_network",
    "network_height",
    "network_predict",
    "network_predict_batch",
    "network_width",
    "predict",
    "predict_image",
    "predict_image_letterbox",
    "set_gpu",
]

_selected_device: str | int | None = None
_SCORE_INDEX = 1  # in the tuples that `detect_image` and `classify` return


class METADATA(NamedTuple):
    """The class count and UTF-8 class names of a .data file."""

    classes: int
    names: list[bytes]


def set_gpu(index: int) -> None:
    """Select the device of later loads by its `index` in `darkcl devices`; -1 is the CPU."""
    global _selected_device
    _selected_device = "cpu" if index < 0 else index


def init_cpu() -> None:
    """Do nothing: the OpenCL runtime detects the CPU's instruction sets."""


def load_network(
    config_file: AnyPath, data_file: AnyPath, weights: AnyPath, batch_size: int = 1
) -> tuple[NetworkHandle, list[str], dict[str, Color]]:
    """Load a model, and return the network, its class names, and a random color for each name.

    `data_file` is a .data or .names file. `batch_size` is ignored: any batch size works.
    """
    network = load_net(config_file, weights)
    names_path, _ = _locate_names(data_file)
    class_names = read_names(names_path, network.graph.class_count)
    return network, class_names, class_colors(class_names)


def load_net(cfg: AnyPath, weights: AnyPath, clear: int = 0, batch: int = 1) -> NetworkHandle:
    """Load the files `cfg` and `weights`. `clear` and `batch` are ignored."""
    weights_path = os.fsdecode(weights) if weights else None
    model = load(Path(os.fsdecode(cfg)), weights_path, device=_selected_device)
    return NetworkHandle(model.session)


load_net_custom = load_net


def load_meta(data_file: AnyPath) -> METADATA:
    """Read the class names of a .data or .names file."""
    names = [name.encode() for name in read_names(*_locate_names(data_file))]
    return METADATA(len(names), names)


def _locate_names(data_file: AnyPath) -> tuple[Path, int | None]:
    """Return the path of the names file, and the class count if the .data file sets it."""
    path = Path(os.fsdecode(data_file))
    if path.suffix.lower() == ".names":
        return path, None
    section = read_data_file(path)
    names_path = section.find_file("names") or section.find_file("labels")
    if not names_path:
        raise FormatError(f"{path} has no names= line")
    class_count = section.get_integer("classes", 1, minimum=1) if "classes" in section else None
    return names_path, class_count


def free_network_ptr(network: NetworkHandle) -> None:
    """Release the device memory of `network`."""
    network.release_session()


def network_width(network: NetworkHandle) -> int:
    """Return the width of the network's input in pixels."""
    return network.width


def network_height(network: NetworkHandle) -> int:
    """Return the height of the network's input in pixels."""
    return network.height


def predict_image(network: NetworkHandle, image: IMAGE) -> Any:
    """Run `network` on `image`, stretched to the input's size.

    Returns:
        A pointer to a classifier's scores. For a detector, None: call `get_network_boxes`.
    """
    return network.predict_image(image, "stretch")


def predict_image_letterbox(network: NetworkHandle, image: IMAGE) -> Any:
    """Run `network` as `predict_image` does, but letterbox `image`."""
    return network.predict_image(image, "letterbox")


def predict(network: NetworkHandle, data: Any) -> Any:
    """Run `network` as `predict_image` does, on a pointer to CHW floats of the input's shape."""
    channel_count, height, width = network.graph.input_shape
    return predict_image(network, IMAGE(width, height, channel_count, data))


network_predict = predict


def get_network_boxes(
    network: NetworkHandle,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: object,
    relative: int,
    pnum: Any,
    letter: int = 0,
) -> DetectionArray:
    """Return the boxes of the last prediction, before NMS.

    Args:
        w, h: The size of the original image in pixels.
        thresh: The objectness and class scores must exceed this.
        hier, map: Ignored.
        relative: If nonzero, boxes are fractions of the image instead of pixels.
        pnum: Receives the box count. It is a `c_int`, a pointer or `byref` to one, or None.
        letter: Nonzero if the input was letterboxed.
    """
    candidates = network.get_last_candidates(thresh)
    detections = network.convert_to_detections(
        candidates, (w, h), thresh, is_relative=bool(relative), is_letterboxed=bool(letter)
    )
    if pnum is not None:
        _write_int(pnum, len(detections))
    return detections


def _write_int(output_argument: Any, value: int) -> None:
    target = getattr(output_argument, "_obj", output_argument)  # unwraps `byref`
    if hasattr(target, "value"):
        target.value = value
    else:
        target[0] = value


def network_predict_batch(
    network: NetworkHandle,
    image: IMAGE,
    batch_size: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: object,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    """Run a detector on a batch, and return each image's boxes before NMS.

    `image.data` holds `batch_size` CHW images of the network's size; `image.w` and `image.h` are
    ignored. The other parameters are those of `get_network_boxes`.
    """
    batch = view_as_floats(image.data, (batch_size, *network.graph.input_shape))
    results = []
    for candidates in network.session.compute_array_candidates(batch, thresh):
        detections = network.convert_to_detections(
            candidates, (w, h), thresh, is_relative=bool(relative), is_letterboxed=bool(letter)
        )
        results.append(DETNUMPAIR(len(detections), detections))
    return results


def detect_image(
    network: NetworkHandle,
    class_names: Sequence[str] | METADATA,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[DetectionTuple]:
    """Detect the objects in `image`, stretched to the network's size.

    Args:
        class_names: The names by class id. Scripts from before 2020 pass the result of
            `load_meta`, which selects the result format of `detect`.
        thresh: A score must exceed this.
        hier_thresh: Ignored.
        nms: The IoU threshold; 0 disables NMS.

    Returns:
        (name, percentage as a string, box) tuples, sorted by that string as in darknet.py. A box
        is (center x, center y, width, height) in pixels of `image`.
    """
    names = class_names.names if isinstance(class_names, METADATA) else class_names
    candidates = network.compute_candidates(network.prepare_input(image, "stretch"), thresh)
    detections = network.convert_to_detections(candidates, (image.w, image.h), thresh)
    do_nms_sort(detections, len(detections), len(names), nms or 0)
    results = remove_negatives(detections, names, len(detections))
    if isinstance(class_names, METADATA):
        return sorted(results, key=itemgetter(_SCORE_INDEX), reverse=True)
    return sorted(decode_detection(results), key=itemgetter(_SCORE_INDEX))


def detect(
    net: NetworkHandle,
    meta: METADATA,
    image: AnyPath | IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[DetectionTuple]:
    """Detect the objects in a file or IMAGE, with the thresholds of `detect_image`.

    Returns:
        (name as bytes, score from 0 to 1, box) tuples, sorted by descending score.
    """
    if not isinstance(image, IMAGE):
        image = load_image(image)
    return detect_image(net, meta, image, thresh, hier_thresh, nms)


def classify(net: NetworkHandle, meta: METADATA, im: IMAGE) -> list[tuple[bytes, float]]:
    """Return (name as bytes, score) of every class for the image `im`, by descending score."""
    if net.graph.is_detector:
        raise UsageError("this model is a detector, not a classifier; use detect")
    scores = net.compute_scores(net.prepare_input(im, "stretch")).tolist()
    results = zip(meta.names, scores, strict=False)
    return sorted(results, key=itemgetter(_SCORE_INDEX), reverse=True)
