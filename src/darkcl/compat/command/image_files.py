"""The files of `detector test`, under Darknet's names: predictions.jpg, the JSON and the labels."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from darkcl.compat.command.lines import format_frame_json, format_label_lines, open_json_file
from darkcl.datasets.labels import get_default_label_path
from darkcl.errors import DarkclError
from darkcl.media.sources import Source
from darkcl.outputs.group import keep_backup
from darkcl.outputs.validation import get_file_id, validate_output_paths
from darkcl.pipeline.sinks.annotated import AnnotatedImageSink, AnnotatingSink
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.utils.files import OUTPUT_MARK, write_atomically

log = logging.getLogger("darkcl")

_PREDICTIONS_PATH = Path("predictions.jpg")
_STDIN_PATH = Path("/dev/stdin")  # so that a redirected list of images counts as an input


class ImageFileSink(Sink):
    """Writes the files for all batches of images, none of them over an input."""

    def __init__(
        self, json_path: Path | None, model_paths: Sequence[Path], *, save_labels: bool
    ) -> None:
        self.label_failure_count = 0
        self._annotated_path, self._save_labels = _PREDICTIONS_PATH, save_labels
        self._input_paths = [*model_paths, _STDIN_PATH]
        self._json_paths = [json_path] if json_path else []
        validate_output_paths([*self._json_paths, self._annotated_path], self._input_paths)
        self._stack = ExitStack()
        self._json_file = (
            self._stack.enter_context(open_json_file(json_path)) if json_path else None
        )
        self._images_by_label_path: dict[Path, Path] = {}
        self._image_count = 0
        self._last_result: FrameResult | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def validate_paths(self, sources: Sequence[Source]) -> None:
        """Raise if the JSON is among `sources`, and rename the annotated image if that is."""
        image_paths = [source.path for source in sources if source.path]
        validate_output_paths(self._json_paths, image_paths)
        while _is_input(self._annotated_path, image_paths):
            free_path = self._annotated_path.with_suffix(f"{OUTPUT_MARK}.jpg")
            log.warning(
                "%s is an input, so the boxes are drawn in %s.", self._annotated_path, free_path
            )
            self._annotated_path = free_path

    def write_frame(self, result: FrameResult) -> None:
        frame = result.frame
        self._image_count += 1
        self._last_result = result
        if self._json_file:
            self._json_file.append_record(
                format_frame_json(self._image_count, frame, result.detections)
            )
        if self._save_labels and frame.source.path:
            try:
                path = self._reserve_label_path(frame.source.path)
                _save_label_file(path, format_label_lines(frame, result.detections).encode())
            except DarkclError as error:
                self.label_failure_count += 1
                log.error("no labels for %s: %s", frame.source.name, error)

    def finish_batch(self) -> None:
        """Publish the JSON so far, and save only the last image, as all have one name."""
        result, self._last_result = self._last_result, None
        if result:
            image_sink = AnnotatedImageSink(self._annotated_path)
            AnnotatingSink([image_sink], reuse_pixels=True).write_frame(result)
            if self._json_file:
                self._json_file.publish_file()

    def close_json(self) -> None:
        """Save the JSON even if it has no record."""
        if self._json_file:
            self._json_file.close()

    def _reserve_label_path(self, image_path: Path) -> Path:
        path = Path(get_default_label_path(image_path))
        validate_output_paths([path, *self._json_paths], [image_path, *self._input_paths])
        first_image_path = self._images_by_label_path.setdefault(path, image_path)
        if not image_path.samefile(first_image_path):
            raise DarkclError(f"{path} holds those of {first_image_path}")
        return path


def _is_input(path: Path, input_paths: Sequence[Path]) -> bool:
    file_id = get_file_id(path)
    return file_id is not None and file_id in map(get_file_id, input_paths)


def _save_label_file(path: Path, data: bytes) -> None:
    """Write a label file. Scripts rely on its name, so an earlier one is renamed instead."""
    with write_atomically(path, durable=False) as temporary_path:
        temporary_path.write_bytes(data)
        if path.is_file() and path.read_bytes() not in (b"", data):
            keep_backup(path)
