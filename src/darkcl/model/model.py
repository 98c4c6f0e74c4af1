"""`darkcl.load` and `darkcl.Model`."""

import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, Unpack, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from darkcl.device.context import CompileProgressCallback, Device
from darkcl.device.discovery import open_device
from darkcl.errors import DarkclError, UsageError
from darkcl.inference.session import InferenceSession
from darkcl.ir.graph import Graph
from darkcl.media.frame import Frame, FrameRange
from darkcl.media.images import convert_pillow_image, read_image, validate_image_array
from darkcl.media.multiplexer import raise_error, read_frames
from darkcl.media.sources import Source, SourceLike, find_sources, make_image_source
from darkcl.model.detector import (
    DetectKeywords,
    DetectOptions,
    Detector,
    downsample_image,
    resolve_class_ids,
)
from darkcl.utils.concurrency import zip_with_results
from darkcl.utils.text import StrPath
from darkcl.utils.timing import StageTimer
from darkcl.utils.urls import reject_urls
from darkcl.vision.detections import DEFAULT_THRESHOLD, Detections
from darkcl.vision.image import Pixels, ResizeMode
from darkcl.zoo.definitions import ModelDefinition
from darkcl.zoo.loading import load_model_definition

log = logging.getLogger("darkcl")

ImageLike: TypeAlias = str | os.PathLike[str] | Image.Image | NDArray[np.uint8] | Frame
ImageSequence: TypeAlias = list[Any] | tuple[Any, ...]

_HIDDEN_CLASS_PREFIX = "dont_show"  # Darknet's convention


class Prediction(NamedTuple):
    """One class of a classifier's result. `confidence` is the network's output for that class."""

    class_id: int
    name: str
    confidence: float


def load(
    model: StrPath | None = None,
    weights: StrPath | None = None,
    names: StrPath | Sequence[str] | None = None,
    device: str | int | None = None,
    precision: str = "auto",
    size: int | tuple[int, int] | None = None,
    *,
    progress: CompileProgressCallback | None = None,
) -> "Model":
    """Load a model onto a device. Kernels are compiled at first use, and cached on disk.

    Args:
        model: A model name, an .onnx, .cfg or .weights file, or a training directory. None is the
            built-in `traffic` model.
        weights: A .weights file. By default, the one with the cfg's stem.
        names: The class names, or a .names or .data file. By default, the .names file with the
            model's stem, or else the names in an ONNX file.
        device: "gpu", "cpu", an index into `darkcl.devices()`, or part of a device's name. By
            default, `DARKCL_DEVICE` or else the best device.
        precision: "fp32", "fp16", "int16" (on a CPU only), or "auto" for the fastest that is as
            accurate as fp16.
        size: The network's input in pixels, as (width, height) or one side. By default, the
            model's. An ONNX file must have this size, or a dynamic one.
        progress: Called during compilation with the number of compiled kernels and their total.

    Raises:
        FormatError: A file is missing or malformed, or the weights do not match the cfg.
        UsageError: An argument has an invalid value.
        DeviceError: No usable device matches.
    """
    definition = load_model_definition(model, weights, names, size)
    return create_model(definition, device=device, precision=precision, progress=progress)


def create_model(
    definition: ModelDefinition,
    *,
    device: str | int | None,
    precision: str,
    progress: CompileProgressCallback | None = None,
) -> "Model":
    """Open a device for a loaded definition. The other arguments are as for `load`."""
    session = InferenceSession(
        definition.graph,
        definition.weights,
        open_device(device),
        precision,
        progress,
        caches_packed_weights=not definition.has_generated_weights,
    )
    return Model(session, definition)


class Model:
    """A network on a device, with its class names. Create it with `load`. Threads may share it.

    An image is a path, a Pillow image, a `Frame`, or a uint8 array of any size: RGB
    (height, width, 3), RGBA (height, width, 4) or grayscale (height, width).

    Attributes:
        input_paths: The files that the model was loaded from.
    """

    def __init__(self, session: InferenceSession, definition: ModelDefinition) -> None:
        self.session = session
        self.definition = definition
        self.input_paths = definition.input_paths

    def __repr__(self) -> str:
        return (
            f"<darkcl.Model {self.graph.input_shape}, {self.graph.class_count} classes, "
            f"on {self.device} at {self.precision}>"
        )

    @property
    def graph(self) -> Graph:
        """The graph that the device runs."""
        return self.session.graph

    @cached_property
    def names(self) -> list[str]:
        """The class names, by id. Without a names file, they are the ids as strings."""
        return list(self.definition.class_names or map(str, range(self.graph.class_count)))

    @property
    def device(self) -> Device:
        """The OpenCL device that runs the model."""
        return self.session.device

    @property
    def precision(self) -> str:
        """One of "fp32", "fp16" and "int16". It changes to "fp32" after an overflow."""
        return self.session.precision

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) of the network's input, in pixels."""
        _, height, width = self.graph.input_shape
        return width, height

    @overload
    def detect(
        self, image: ImageLike, threshold: float = ..., **options: Unpack[DetectKeywords]
    ) -> Detections: ...
    @overload
    def detect(
        self, image: ImageSequence, threshold: float = ..., **options: Unpack[DetectKeywords]
    ) -> list[Detections]: ...
    def detect(
        self,
        image: ImageLike | ImageSequence,
        threshold: float = DEFAULT_THRESHOLD,
        **options: Unpack[DetectKeywords],
    ) -> Detections | list[Detections]:
        """Detect objects in an image.

        Args:
            image: An image, or a list or tuple of images, which run in batches.
            threshold: The score, in [0, 1], that a detection must exceed.

        Keyword Args:
            classes: The classes to report: a name, an id, a list of those, or "car,bus".
            nms: The IoU threshold of non-maximum suppression, in [0, 1]. The default is 0.45.
            agnostic_nms: Whether boxes of different classes suppress each other.
            letterbox: Whether to pad the image instead of stretching it. By default, as the model
                was trained.
            tile: Detect in overlapping tiles: True for `size`, or a size in pixels as
                (width, height) or one side.

        Returns:
            The detections by descending score, with `xyxy` of shape (n, 4) in pixels of the image.
            For a list or tuple, a list with one `Detections` per image.
        """
        detector = self.create_detector(DetectOptions(threshold, **options))
        if isinstance(image, list | tuple):
            return list(detector.detect_images(self._load_images(image)))
        return detector.detect_image(_load_pixels(image))

    def stream(
        self,
        source: SourceLike | Sequence[SourceLike],
        threshold: float = DEFAULT_THRESHOLD,
        *,
        start: float = 0.0,
        end: float | None = None,
        stride: int = 1,
        fps: float | None = None,
        insecure: bool = False,
        **options: Unpack[DetectKeywords],
    ) -> Generator[tuple[Frame, Detections], None, None]:
        """Detect objects in each frame, decoding ahead of the caller.

        An unreadable file raises if it is the only source. Otherwise it is logged and skipped.

        Args:
            source: A video, image, directory, glob, camera index or URL, or a list of those.
            threshold: As for `detect`, and so are the remaining keyword options.
            start: The time in each video at which to start, in seconds.
            end: The time at which to stop, in seconds. By default, the end of the video.
            stride: Process every `stride`-th frame.
            fps: The frame rate, in frames per second, for sources that have no timestamps.
            insecure: Skip the verification of a stream's TLS certificate.

        Yields:
            Each `Frame` with its `Detections`, in pixels of that frame.
        """
        detector = self.create_detector(DetectOptions(threshold, **options))
        source_specs = [source] if isinstance(source, str | int | os.PathLike | Source) else source
        sources = find_sources(source_specs, fps=fps, insecure=insecure)

        def handle_error(source: Source, error: DarkclError) -> None:
            if len(sources) == 1:
                raise error
            log.error("%s", error)

        frame_range = FrameRange(start, end, stride)
        return detector.stream_detections(sources, frame_range, handle_error, StageTimer("NMS"))

    @overload
    def classify(self, image: ImageLike, top: int = ...) -> list[Prediction]: ...
    @overload
    def classify(self, image: ImageSequence, top: int = ...) -> list[list[Prediction]]: ...
    def classify(
        self, image: ImageLike | ImageSequence, top: int = 5
    ) -> list[Prediction] | list[list[Prediction]]:
        """Classify an image, after resizing and center-cropping it to the network's input.

        Args:
            image: An image, or a list or tuple of images, which run in batches.
            top: The number of classes to return, at least 1.

        Returns:
            The `top` classes by descending confidence. For a list or tuple, one list per image.
        """
        if isinstance(image, list | tuple):
            return list(self._classify_images(self._load_images(image), top))
        return next(self._classify_images([_load_pixels(image)], top))

    def classify_files(
        self, sources: Sequence[Source], top: int, on_error: Callable[[Source, DarkclError], None]
    ) -> Generator[tuple[Frame, list[Prediction]], None, None]:
        """Yield each frame of image and video files, with its `top` classes."""

        def classify_frames(frames: Iterator[Frame]) -> Iterator[list[Prediction]]:
            return self._classify_images((frame.pixels for frame in frames), top)

        buffers_segments = not self.session.is_on_cpu
        frames = read_frames(sources, FrameRange(), on_error, buffers_segments=buffers_segments)
        with closing(frames):
            yield from zip_with_results(frames, classify_frames)

    def forward(self, x: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """Run the network on an array, with no preprocessing or decoding.

        Args:
            x: A float32 array (images, channels, height, width) at the network's `size`. A Darknet
                model takes RGB values in [0, 1], and an ONNX model whatever its file takes.

        Returns:
            For a Darknet model, float32 arrays (images, channels, height, width): the input of each
            detection head, or the single output of a network without heads. For an ONNX model,
            the file's outputs, in its order and shapes.
        """
        return self.forward_session.compute_outputs(x)

    @cached_property
    def forward_session(self) -> InferenceSession:
        """The session behind `forward`. It differs from `session` if detection needs less."""
        definition = self.definition
        if definition.forward_graph is definition.graph:
            return self.session
        progress = self.session.executables.workspace.progress
        return InferenceSession(
            definition.forward_graph, definition.weights, self.device, self.precision, progress
        )

    def candidates(
        self,
        image: ImageLike,
        threshold: float = DEFAULT_THRESHOLD,
        *,
        letterbox: bool | None = None,
    ) -> NDArray[np.float32]:
        """Return an image's decoded boxes, before non-maximum suppression.

        Args:
            image: One image.
            threshold: The objectness that a box must exceed.
            letterbox: As for `detect`.

        Returns:
            A float32 array (n, 5 + classes). A row is center x, center y, width and height as
            fractions of the image, the objectness, and then each class's score.
        """
        images, resize_mode = (
            [downsample_image(_load_pixels(image))],
            self._get_resize_mode(letterbox),
        )
        return next(self.session.compute_candidates(images, threshold, resize_mode, 1))

    def create_detector(self, options: DetectOptions) -> Detector:
        """Create the detector behind `detect` and `stream`, for callers that supply the frames."""
        if options.tile is True:
            options = replace(options, tile=self.size)
        if options.classes is None:
            enabled_class_ids = self._default_class_ids
        else:
            enabled_class_ids = resolve_class_ids(options.classes, self.names)
        resize_mode = self._get_resize_mode(options.letterbox)
        return Detector(self.session, self.names, options, resize_mode, enabled_class_ids)

    @cached_property
    def _default_class_ids(self) -> list[int] | None:
        """The classes that are not hidden, or None for all classes."""
        ids = [i for i, name in enumerate(self.names) if not name.startswith(_HIDDEN_CLASS_PREFIX)]
        return ids if len(ids) < len(self.names) else None

    def _classify_images(self, images: Iterable[Pixels], top: int) -> Iterator[list[Prediction]]:
        graph = self.graph
        self.session.require_image_input()
        if graph.is_detector:
            raise UsageError("this model is a detector, not a classifier; use detect")
        if top < 1:
            raise UsageError(f"top must be 1 or more, not {top}")

        def select_top_classes(scores: NDArray[np.float32]) -> list[Prediction]:
            if graph.tree:
                scores = graph.tree.compute_absolute_probabilities(scores)
            top_ids = (-scores).argsort(kind="stable")[:top].tolist()
            return [Prediction(i, self.names[i], float(scores[i])) for i in top_ids]

        return map(
            select_top_classes, self.session.compute_scores(map(downsample_image, images), "crop")
        )

    def _load_images(self, images: ImageSequence) -> Iterator[Pixels]:
        """Convert images lazily. A list of paths is decoded ahead, in threads."""
        if not all(isinstance(image, str | os.PathLike) for image in images):
            return map(_load_pixels, images)
        reject_urls(*images)
        frames = read_frames(map(make_image_source, images), FrameRange(), raise_error)
        return (frame.pixels for frame in frames)

    def _get_resize_mode(self, letterbox: bool | None) -> ResizeMode:
        if letterbox is None:
            letterbox = self.definition.letterbox
        return "letterbox" if letterbox else "stretch"


def _load_pixels(image: ImageLike) -> Pixels:
    if isinstance(image, np.ndarray):
        return validate_image_array(image)
    if isinstance(image, Frame):
        return image.pixels
    if isinstance(image, Image.Image):
        return convert_pillow_image(image)
    if isinstance(image, str | os.PathLike):
        reject_urls(image)
        return read_image(image)
    raise UsageError(f"an image is a path, a Pillow image or an array, not {type(image).__name__}")
