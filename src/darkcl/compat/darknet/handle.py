"""The object that replaces darknet.py's network pointer."""

from typing import Any, NamedTuple

import numpy as np

from darkcl.compat.darknet.boxes import DetectionArray
from darkcl.compat.darknet.images import IMAGE, letterbox_image, make_float_pointer, resize_image
from darkcl.errors import UsageError
from darkcl.inference.session import InferenceSession
from darkcl.model.detector import downsample_image
from darkcl.vision.candidates import BOX_COLUMNS, OBJECTNESS_COLUMN, SCORE_COLUMNS
from darkcl.vision.image import Pixels, ResizeMode
from darkcl.vision.letterbox import compute_letterbox, scale_boxes_about_center
from darkcl.vision.nms import Float32Array

_INITIAL_THRESHOLD = 0.25


class NetworkInput(NamedTuple):
    """A snapshot of a script's image, and how to resize it to the network's input."""

    image: IMAGE
    resize_mode: ResizeMode


class _Prediction(NamedTuple):
    network_input: NetworkInput
    threshold: float
    candidates: Float32Array


class NetworkHandle:
    """An inference session and its last prediction.

    Darknet's API passes the threshold after the forward pass, but darkcl filters on the device. A
    prediction therefore uses the previous threshold, and is repeated if a lower one follows.
    """

    def __init__(self, session: InferenceSession) -> None:
        self.graph = session.graph
        _, self.height, self.width = self.graph.input_shape
        self._session: InferenceSession | None = session
        self._threshold = _INITIAL_THRESHOLD
        self._prediction: _Prediction | None = None

    @property
    def session(self) -> InferenceSession:
        if self._session is None:
            raise UsageError("the network was freed by free_network_ptr; load it again")
        return self._session

    def release_session(self) -> None:
        self._session = None

    def predict_image(self, image: IMAGE, resize_mode: ResizeMode) -> Any:
        """Return a pointer to a classifier's scores, or store a detector's candidates."""
        network_input = self.prepare_input(image, resize_mode)
        if not self.graph.is_detector:
            return make_float_pointer(self.compute_scores(network_input))
        self._run_prediction(network_input, self._threshold)
        return None

    def get_last_candidates(self, threshold: float) -> Float32Array:
        """Return a copy of the last prediction's candidates that exceed `threshold`."""
        prediction = self._prediction
        if prediction is None:
            raise UsageError("call predict_image on a detector before get_network_boxes")
        self._threshold = threshold
        if threshold < prediction.threshold:
            prediction = self._run_prediction(prediction.network_input, threshold)
        max_scores = prediction.candidates[:, OBJECTNESS_COLUMN:].max(axis=1)
        return prediction.candidates.compress(max_scores > threshold, axis=0)

    def prepare_input(self, image: IMAGE, resize_mode: ResizeMode) -> NetworkInput:
        """Take a snapshot of `image`. Floats are resized here, and bytes later on the device."""
        if image.pixels is not None:
            if image.c not in (1, 3):
                raise UsageError(f"image.c must be 1 or 3 channels, got {image.c}")
            snapshot = IMAGE(image.w, image.h, image.c)
            snapshot.set_pixels(image.pixels)
        elif (image.w, image.h) == (self.width, self.height):
            snapshot = IMAGE(image.w, image.h, image.c, image.get_planes().copy())
        elif resize_mode == "letterbox":
            snapshot = letterbox_image(image, self.width, self.height)
        else:
            snapshot = resize_image(image, self.width, self.height)
        return NetworkInput(snapshot, resize_mode)

    def compute_candidates(self, network_input: NetworkInput, threshold: float) -> Float32Array:
        """Run a detector. The boxes are fractions of the network's input, padding included."""
        image, resize_mode = network_input
        if image.pixels is None:
            return self.session.compute_array_candidates(image.get_planes()[None], threshold)[0]
        candidates = next(
            self.session.compute_candidates([_get_pixels(image)], threshold, resize_mode, 1)
        )
        if resize_mode == "letterbox":
            # The session has removed the padding, which Darknet leaves to get_network_boxes.
            scale_boxes_about_center(
                candidates, np.reciprocal(self._compute_letterbox_scale(image.w, image.h))
            )
        return candidates

    def compute_scores(self, network_input: NetworkInput) -> Float32Array:
        """Run a classifier, and return its flattened output."""
        image, resize_mode = network_input
        if image.pixels is None:
            return self.session.compute_outputs(image.get_planes()[None])[0].ravel()
        return next(self.session.compute_scores([_get_pixels(image)], resize_mode, 1))

    def convert_to_detections(
        self,
        candidates: Float32Array,
        image_size: tuple[int, int],
        threshold: float,
        *,
        is_relative: bool = False,
        is_letterboxed: bool = False,
    ) -> DetectionArray:
        """Map `candidates` to an image of (width, height) and zero their low scores, in place."""
        width, height = image_size
        if is_letterboxed:
            scale_boxes_about_center(candidates, self._compute_letterbox_scale(width, height))
        if not is_relative:
            candidates[:, BOX_COLUMNS] *= np.array([width, height, width, height], np.float32)
        scores = candidates[:, SCORE_COLUMNS]
        scores *= scores > threshold
        return DetectionArray(candidates)

    def _run_prediction(self, network_input: NetworkInput, threshold: float) -> _Prediction:
        candidates = self.compute_candidates(network_input, threshold)
        self._prediction = _Prediction(network_input, threshold, candidates)
        return self._prediction

    def _compute_letterbox_scale(self, image_width: int, image_height: int) -> Float32Array:
        """Return the input's size divided by the letterboxed image's, along x and y."""
        placement = compute_letterbox(
            (image_height, image_width), self.width, self.height, "letterbox"
        )
        return placement.compute_scale(self.width, self.height)


def _get_pixels(image: IMAGE) -> Pixels:
    """Return an 8-bit image as the session takes it: RGB, or two-dimensional grayscale."""
    assert image.pixels is not None
    return downsample_image(image.pixels if image.c == 3 else image.pixels[:, :, 0])
