"""The benchmark's input files, which are generated on first use and reused by later runs."""

import itertools
import math
import shutil
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

import darkcl
from darkcl.frontends.darknet.weights import save_weights
from darkcl.zoo.architectures import ARCHITECTURES
from darkcl.zoo.loading import load_darknet_definition
from darkcl.zoo.locate import BUILT_IN_CFG_PATH

IMAGE_COUNT, LABEL_COUNT = 250, 10_000
MIN_LABELS_PER_IMAGE = 5
SINGLE_IMAGE_SIDE = 800  # pixels
# For each (longer side in pixels, suffix), its count among every 50 images.
IMAGE_FORMAT_COUNTS = {
    (416, ".jpg"): 30,
    (SINGLE_IMAGE_SIDE, ".jpg"): 13,
    (1920, ".jpg"): 4,
    (4000, ".jpg"): 1,
    (640, ".png"): 1,
    (640, ".webp"): 1,
}
FRAME_RATE = 25
SIZE_720P, SIZE_1080P, SIZE_1440P, SIZE_4K = (1280, 720), (1920, 1080), (2560, 1440), (3840, 2160)
DENSE_SCENE_SIZE, DENSE_SCENE_GRID_SIDE = (1280, 720), 4
CLASSIFIER_CLASS_COUNT, CLASSIFIER_SIZE = 10, (128, 128)


Frames = Generator[av.VideoFrame, None, None]


class DarknetFiles(NamedTuple):
    """A model's files, in the order that the `darknet` command takes them."""

    data: Path
    cfg: Path
    weights: Path


class Video(NamedTuple):
    path: Path
    frame_count: int
    size: tuple[int, int]

    @property
    def line(self) -> str:
        """A counting line across the frame, at two thirds of its height."""
        width, height = self.size
        return f"0,{height * 2 // 3},{width},{height * 2 // 3}"


@dataclass(kw_only=True)
class Inputs:
    """All paths are absolute, since each timed call has a working directory of its own.

    Attributes:
        directory: Holds the generated files.
        cfg_path, weights_path, names_path: The detector that Darknet and OpenCV run too.
        onnx_path: The detector that Ultralytics runs too.
        peer_python: The interpreter that has Ultralytics, OpenVINO and supervision.
        peer_gpu_model_path: That detector in the format that Ultralytics runs on a GPU.
        scale: Multiplies every count of images, labels and frames.
    """

    directory: Path
    source_image_paths: list[Path]
    source_video_path: Path
    cfg_path: Path
    weights_path: Path
    names_path: Path
    darknet_directory: Path | None
    onnx_path: Path | None
    peer_python: Path
    peer_gpu_model_path: Path | None
    scale: float

    def scale_count(self, count: int) -> int:
        return math.ceil(count * self.scale)

    @property
    def detector_options(self) -> tuple[object, ...]:
        return "--model", self.cfg_path, "--weights", self.weights_path, "--names", self.names_path

    @cached_property
    def detector_files(self) -> DarknetFiles:
        data_path = self._write_data_file("detector", self.names_path, self.labeled_image_paths)
        return DarknetFiles(data_path, self.cfg_path, self.weights_path)

    @cached_property
    def built_in_files(self) -> DarknetFiles:
        """The built-in model, with `evaluation_image_paths` as its dataset."""
        names_path = BUILT_IN_CFG_PATH.with_suffix(".names")
        data_path = self._write_data_file("built-in", names_path, self.evaluation_image_paths)
        return DarknetFiles(data_path, BUILT_IN_CFG_PATH, BUILT_IN_CFG_PATH.with_suffix(".weights"))

    @cached_property
    def classifier_files(self) -> DarknetFiles:
        """A small classifier with random weights."""
        cfg_path = self.directory / "classifier.cfg"
        names_path, weights_path = cfg_path.with_suffix(".names"), cfg_path.with_suffix(".weights")
        architecture = ARCHITECTURES["classifier"]
        cfg_path.write_text(
            architecture.generate_cfg_text(CLASSIFIER_CLASS_COUNT, [], CLASSIFIER_SIZE, {})
        )
        names_path.write_text("".join(f"class{i}\n" for i in range(CLASSIFIER_CLASS_COUNT)))
        weights_path.unlink(missing_ok=True)
        definition = load_darknet_definition(cfg_path, require_weights=False)
        save_weights(weights_path, definition.darknet_model, definition.weights)
        data_path = self._write_data_file("classifier", names_path, self.labeled_image_paths)
        return DarknetFiles(data_path, cfg_path, weights_path)

    @cached_property
    def built_in_model(self) -> darkcl.Model:
        return warm_up_model(darkcl.load())

    @cached_property
    def single_image_path(self) -> Path:
        path = self.directory / "single.jpg"
        _save_resized_image(self.source_image_paths[0], path, SINGLE_IMAGE_SIDE)
        return path

    @cached_property
    def image_paths(self) -> list[Path]:
        """Images of mixed sizes and formats, which are the only files in their directory."""
        image_count = self.scale_count(IMAGE_COUNT)
        image_directory = self.directory / f"images-{image_count}"
        image_directory.mkdir(exist_ok=True)
        formats = [key for key, count in IMAGE_FORMAT_COUNTS.items() for _ in range(count)]
        paths = []
        for index in range(image_count):
            longer_side, suffix = formats[index % len(formats)]
            source_path = self.source_image_paths[index % len(self.source_image_paths)]
            paths.append(image_directory / f"{index}{suffix}")
            _save_resized_image(source_path, paths[-1], longer_side)
        return paths

    @property
    def label_count(self) -> int:
        return self.scale_count(LABEL_COUNT)

    @cached_property
    def labeled_image_paths(self) -> list[Path]:
        """Copies of source images, with at least `label_count` labels in total."""
        dataset_directory = self.directory / "labeled"
        dataset_directory.mkdir(exist_ok=True)
        source_paths = [
            path for path in self.source_image_paths if _count_labels(path) >= MIN_LABELS_PER_IMAGE
        ]
        paths, label_count = [], 0
        for source_path in itertools.cycle(source_paths):
            path = dataset_directory / f"{len(paths)}.jpg"
            if not path.exists():
                shutil.copy(source_path.with_suffix(".txt"), path.with_suffix(".txt"))
                shutil.copy(source_path, path)
            paths.append(path)
            label_count += _count_labels(source_path)
            if label_count >= self.label_count:
                break
        return paths

    @property
    def evaluation_image_paths(self) -> list[Path]:
        return self.labeled_image_paths[: self.scale_count(IMAGE_COUNT)]

    def get_video(self, size: tuple[int, int], frame_count: int) -> Video:
        """Return the source video, resized to (width, height) and looped."""

        def generate_frames() -> Frames:
            while True:
                with av.open(self.source_video_path) as container:
                    yield from container.decode(video=0)

        return self._encode_video("source", generate_frames(), size, frame_count)

    def get_dense_scene_video(self, frame_count: int) -> Video:
        """Return a scrolling grid of the source images that have the most labels."""

        def generate_frames() -> Frames:
            grid_side = DENSE_SCENE_GRID_SIDE
            cell_width, cell_height = (side // grid_side for side in DENSE_SCENE_SIZE)
            paths = sorted(self.source_image_paths, key=_count_labels, reverse=True)
            mosaic = Image.new("RGB", DENSE_SCENE_SIZE)
            for index, path in enumerate(paths[: grid_side**2]):
                row, column = divmod(index, grid_side)
                with Image.open(path) as image:
                    cell = image.resize((cell_width, cell_height))
                mosaic.paste(cell, (column * cell_width, row * cell_height))
            for x_offset in itertools.count():
                yield av.VideoFrame.from_ndarray(np.roll(mosaic, x_offset, axis=1), "rgb24")

        return self._encode_video("dense", generate_frames(), DENSE_SCENE_SIZE, frame_count)

    def _encode_video(
        self, stem: str, frames: Frames, size: tuple[int, int], frame_count: int
    ) -> Video:
        (width, height), frame_count = size, self.scale_count(frame_count)
        path = self.directory / f"{stem}-{width}x{height}-{frame_count}.mp4"
        if not path.exists():
            temporary_path = path.with_suffix(".tmp")  # An interrupted run must not be reused.
            with av.open(temporary_path, "w", "mp4") as container, closing(frames):
                stream = container.add_stream("libx264", FRAME_RATE, {"preset": "veryfast"})
                stream.width, stream.height = size
                for index, source_frame in enumerate(itertools.islice(frames, frame_count)):
                    frame = source_frame.reformat(width, height, "yuv420p")
                    frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE)
                    frame.pict_type = av.video.frame.PictureType.NONE
                    container.mux(stream.encode(frame))
                container.mux(stream.encode())
            temporary_path.replace(path)
        return Video(path, frame_count, size)

    def _write_data_file(self, stem: str, names_path: Path, image_paths: list[Path]) -> Path:
        list_path = self.directory / f"{stem}.txt"
        list_path.write_text("".join(f"{path}\n" for path in image_paths))
        entries = {
            "classes": len(names_path.read_text().splitlines()),
            "names": names_path,
            "backup": ".",
            "train": list_path,
            "valid": list_path,
        }
        data_path = self.directory / f"{stem}.data"
        data_path.write_text("".join(f"{key}={value}\n" for key, value in entries.items()))
        return data_path


def warm_up_model(model: darkcl.Model) -> darkcl.Model:
    """Compile the kernels for one image and for a full batch, and return `model`."""
    predict = model.detect if model.definition.graph.is_detector else model.classify
    for image_count in 1, model.session.default_batch_size:
        predict([np.zeros((64, 64, 3), np.uint8)] * image_count)
    return model


def _count_labels(image_path: Path) -> int:
    return len(image_path.with_suffix(".txt").read_text().strip().splitlines())


def _save_resized_image(source_path: Path, path: Path, longer_side: int) -> None:
    """Write `path`, unless an earlier run has."""
    if not path.exists():
        with Image.open(source_path) as image:
            size = np.array(image.size) * longer_side // max(image.size)
            image.resize(size.tolist()).save(path, quality=85, compress_level=1)
