"""The journal of finished sources, which lets a later run skip them.

A line of the journal is a digest of the job's settings, and of the size and modification time of a
source and its outputs. If any of them changes, or the line is lost, the source is processed again.

The digest's input is a stored format, shared with release 0.2.0: every key, type and `repr` here
and in `Task.get_resume_fields` must stay. A new key must be left out while it has its default.
"""

import hashlib
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from darkcl.media.sources import Source
from darkcl.pipeline.config import JobConfig
from darkcl.pipeline.model_config import ModelConfig
from darkcl.pipeline.status import SourceResult
from darkcl.zoo.locate import BUILT_IN_CFG_PATH

JOURNAL_NAME = ".darkcl-finished"

# Part of every digest, so changing it invalidates all existing journals.
_FORMAT_VERSION = "0.1.0"
_DIGEST_LENGTH = 32  # hexadecimal digits


class ResumeJournal:
    """The journal in `directory`, for the `source_results` of one job."""

    def __init__(
        self,
        directory: Path,
        config: JobConfig,
        model_paths: Iterable[Path],
        source_results: Iterable[SourceResult],
    ) -> None:
        self._path, self._config = directory / JOURNAL_NAME, config
        self._model_fingerprints = list(map(get_model_fingerprint, model_paths))
        # Taken before the work, in case another program is still writing to a source.
        self._source_fingerprints = {
            result.index: get_file_fingerprint(result.source.path)
            for result in source_results
            if result.source.path
        }
        self._digests = set(self._path.read_bytes().split()) if self._path.is_file() else set()

    @property
    def is_empty(self) -> bool:
        """Whether earlier runs recorded nothing."""
        return not self._digests

    def has_entry(self, source_result: SourceResult, output_paths: Iterable[Path]) -> bool:
        return self._compute_digest(source_result, output_paths) in self._digests

    def add_entry(self, source_result: SourceResult, output_paths: Iterable[Path]) -> None:
        if digest := self._compute_digest(source_result, output_paths):
            with suppress(OSError), self._path.open("ab") as file:  # Ranks append concurrently.
                file.write(b"\n" + digest)

    def _compute_digest(
        self, source_result: SourceResult, output_paths: Iterable[Path]
    ) -> bytes | None:
        """Return None if the source or an output is not a regular file."""
        source, index = source_result.source, source_result.index
        fingerprints = [
            self._source_fingerprints.get(index),
            *map(get_file_fingerprint, output_paths),
        ]
        if not all(fingerprints):
            return None
        fields = sorted(_get_resume_fields(self._config, source).items())
        settings = repr((_FORMAT_VERSION, fields, self._model_fingerprints))
        # An image's frame_id is its position in the job, so its results are valid only there.
        frame_id = index + 1 if source.source_type == "image" else 0
        text = repr((settings, source.name, frame_id, fingerprints))
        return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH].encode()


def _get_resume_fields(config: JobConfig, source: Source) -> dict[str, object]:
    """Return the settings that affect the results of `source`, under their stored keys."""
    model, options, frame_range = config.model, config.detect_options, config.frame_range
    assert isinstance(model, ModelConfig) and config.outputs and config.resume
    fields: dict[str, object] = {
        "model": model.model,
        "weights": model.weights,
        "names": model.names,
        "size": model.size,
        "precision": model.precision,
        "threshold": options.threshold,
        "classes": options.classes,
        "nms": options.nms,
        "agnostic_nms": options.agnostic_nms,
        "letterbox": options.letterbox,
        "tile": options.tile is True or config.resume.has_tile_flag,
        "tile_size": None if isinstance(options.tile, bool) else options.tile,
        "start": frame_range.start,
        "end": frame_range.end,
        "stride": frame_range.stride,
        "no_draw": not config.outputs.save_annotated,
    }
    if source.fps:
        fields["fps"] = source.fps
    if source.insecure:
        fields["insecure"] = True
    return fields | config.task.get_resume_fields(source)


def get_model_fingerprint(path: Path) -> object:
    # Every installation gives the built-in model new dates, so its content identifies it.
    if path.parent == BUILT_IN_CFG_PATH.parent:
        return zlib.crc32(path.read_bytes())
    return get_file_fingerprint(path)


def get_file_fingerprint(path: Path) -> tuple[str, int, int] | None:
    """Return the name, size and modification time in nanoseconds of a regular file, or None."""
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises PermissionError
        return None
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns
