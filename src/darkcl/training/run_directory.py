"""The directory of a `darkcl train` run. It is a model, and has what `--resume` needs."""

import logging
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import DarkclError, FormatError
from darkcl.training.cfg_editing import format_cfg
from darkcl.training.chart import is_training_chart
from darkcl.training.held_out import HeldOutImage
from darkcl.training.history import is_training_log
from darkcl.training.output_files import (
    FileRegistry,
    ResultWriter,
    check_writable,
    lock_directory,
    make_open_file_error,
)
from darkcl.training.run_record import RunRecord, format_run_record, read_run_record
from darkcl.training.setup import TrainingSetup
from darkcl.utils.files import write_atomically
from darkcl.utils.text import read_lines, read_text

log = logging.getLogger("darkcl")

_HISTORY_KEY = "history"  # in resume.npz, whose other keys are the training step's
# A new run can start beside an old log or chart, but not beside old weights.
_REPORT_SUFFIXES = (".csv", ".png")


@dataclass(frozen=True)
class Checkpoint:
    """The content of resume.npz: `History.rows` and the result of `Trainer.read_state`."""

    history_rows: list[list[float]]
    state: Mapping[str, NDArray[Any]]


class RunDirectory:
    """Replaces every file atomically, and only files that darkcl wrote. Changes need the lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cfg_path = path / "model.cfg"
        self.names_path = path / "model.names"
        self.best_weights_path = path / "best.weights"
        self.last_weights_path = path / "last.weights"
        self.log_path = path / "log.csv"
        self.chart_path = path / "chart.png"
        self.record_path = path / "run.json"
        self.state_path = path / "resume.npz"
        self.held_out_path = path / "held_out.txt"
        self._weights_paths = [self.best_weights_path, self.last_weights_path]
        self._run_state_paths = [self.record_path, self.state_path, self.cfg_path]
        self._registry = FileRegistry(path)
        self._is_legacy = False
        self.writer = ResultWriter(self._registry)

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        conflict = f"another darkcl train is using {self.path}; wait, or choose another --out"
        with lock_directory(self.path, "run", conflict):
            check_writable(self.path)
            self._load_registry()
            self.writer.find_alternates(
                [*self._weights_paths, self.log_path, self.chart_path, self.state_path]
            )
            yield

    def read_record(self) -> RunRecord | None:
        """Return the record of the run in this directory, if there is one."""
        if not self.record_path.exists():
            return None
        record = read_run_record(self.record_path)
        if record.class_names:
            return record
        # darkcl 0.2.0 kept the classes and the held-out images only in these files.
        names, paths = (
            [line for _, line in read_lines(path)] if path.exists() else []
            for path in (self.names_path, self.held_out_path)
        )
        held_out_images = tuple(HeldOutImage(path, None) for path in dict.fromkeys(paths))
        return replace(record, class_names=tuple(names), held_out_images=held_out_images)

    def read_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint, or None if the run has not saved one yet."""
        advice = f"To continue from the weights, use --weights {self.path} and another --out"
        state_path = self.writer.get_actual_path(self.state_path)
        if not state_path.exists():
            was_saved = self._is_legacy or self._registry.was_written(self.state_path)
            if was_saved and any(path.exists() for path in self._weights_paths):
                raise FormatError(
                    f"{self.state_path} is missing, so the run cannot resume. {advice}"
                )
            return None
        try:
            with state_path.open("rb") as file:
                arrays = dict(np.load(file))
            return Checkpoint(arrays.pop(_HISTORY_KEY).tolist(), arrays)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise FormatError(f"{self.state_path} is damaged. {advice}") from error

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        arrays: dict[str, Any] = {
            _HISTORY_KEY: np.array(checkpoint.history_rows),
            **checkpoint.state,
        }

        def write_state(path: Path) -> None:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, **arrays)

        self.writer.write_file(self.state_path, write_state)
        self.writer.restore_names()

    def render_model_files(self, setup: TrainingSetup) -> dict[Path, str]:
        """Return the text of the cfg, of the names, and of the files that the cfg names."""
        texts = {
            self.cfg_path: format_cfg(setup.cfg),
            self.names_path: _join_lines(setup.class_names),
        }
        for section in setup.cfg.layers:
            for path in filter(None, (section.find_file("tree"), section.find_file("map"))):
                texts[self.path / path.name] = read_text(path)
        return texts

    def check_user_files(self, setup: TrainingSetup, is_resumed: bool) -> None:
        """Raise DarkclError if a file of the user's has a name that the model needs."""
        model_files = self.render_model_files(setup)
        required_paths = list(self._weights_paths)
        if is_resumed:  # these are what the run resumes from, so the user may have edited them
            self._registry.adopt_files([self.cfg_path, self.record_path, self.state_path])
        else:
            required_paths += [*self._run_state_paths, self.names_path]
        required_paths += [
            path
            for path, text in model_files.items()
            if path not in (self.cfg_path, self.names_path) and not _has_text(path, text)
        ]
        for path in required_paths:
            if os.path.lexists(path) and not self._registry.is_owned(path):
                raise DarkclError(
                    f"{path} was not written by darkcl train, or has been changed, and training "
                    "would replace it. Move it, or choose another --out"
                )

    def check_inputs(self, input_paths: Iterable[Path]) -> None:
        """Raise DarkclError if `archive_run` would move one of `input_paths`."""
        owned_paths = {path.resolve() for path in self._registry.list_owned_paths()}
        if not owned_paths:
            return  # `input_paths` is lazy, and costs a scan of the data set
        for path in input_paths:
            if path.resolve() in owned_paths:
                raise DarkclError(
                    f"{path} is an input, and a new run in {self.path} would replace it. "
                    "Choose another --out, or continue the run with --resume"
                )

    def has_results(self) -> bool:
        return any(map(self._registry.is_owned, [*self._weights_paths, self.log_path]))

    def archive_run(self) -> Path | None:
        """Move the files of the run in this directory to `earlier-N`, and return that directory."""
        # If the process dies in between, what is left must be a run without a checkpoint.
        paths = sorted(
            self._registry.list_owned_paths(),
            key=lambda p: (p != self.state_path, p == self.record_path),
        )
        if not paths:
            self._registry.retain_files([])
            return None
        directory, open_paths = _archive_files(self.path, paths)
        self._registry.retain_files(open_paths)
        self.writer = ResultWriter(self._registry)
        log.warning("The earlier run was moved to %s; --resume continues a run.", directory)
        return directory

    def remove_temporary_files(self) -> None:
        """Remove the temporary files of a killed run."""
        if not self.record_path.exists():
            return  # they belong to another command
        for temporary_path in self.path.glob(".darkcl-*.part"):
            with suppress(OSError):
                temporary_path.unlink()

    def write_static_files(self, model_files: Mapping[Path, str], record: RunRecord) -> None:
        """Write the files that do not change during a run."""
        held_out_text = _join_lines(image.path for image in record.held_out_images)
        if record.held_out_images and not _has_text(self.held_out_path, held_out_text):
            self.writer.write_file(
                self.held_out_path, lambda path: _write_text(path, held_out_text)
            )
        for path, text in {**model_files, self.record_path: format_run_record(record)}.items():
            if _has_text(path, text) or (path.exists() and not self._registry.is_owned(path)):
                continue
            try:
                with write_atomically(path) as temporary_path:
                    _write_text(temporary_path, text)
                    self._registry.record_replacement(path, temporary_path)
            except PermissionError as error:
                raise make_open_file_error(path) from error

    def _load_registry(self) -> None:
        self._registry.read_file()
        if self._registry.is_owned(self.record_path):
            return
        try:
            record = read_run_record(self.record_path)
        except FormatError:
            return
        if self._registry.was_written(self.record_path) and record.class_names:
            return  # the user has edited run.json, and the registry is valid for the other files
        # The run is from darkcl 0.2.0, or was copied without its registry.
        self._is_legacy = True
        self._registry.adopt_files([*self._run_state_paths, self.names_path, *self._weights_paths])
        self._registry.adopt_files([self.held_out_path, *filter(is_training_log, [self.log_path])])
        self._registry.adopt_files(filter(is_training_chart, [self.chart_path]))


def _archive_files(run_directory: Path, paths: Sequence[Path]) -> tuple[Path, list[Path]]:
    """Move `paths` to a new `earlier-N`. Return that directory and the paths that were copied.

    Windows cannot move a file that another program has open. A log or a chart is then copied;
    for any other file the move is undone and DarkclError is raised.
    """
    candidates = (run_directory / f"earlier-{index}" for index in count(1))
    directory = next(path for path in candidates if not os.path.lexists(path))
    directory.mkdir()
    moved_paths: list[Path] = []
    open_paths: list[Path] = []
    for path in paths:
        try:
            path.replace(directory / path.name)
            moved_paths.append(path)
        except PermissionError as error:
            if path.suffix not in _REPORT_SUFFIXES:
                for moved_path in moved_paths:
                    (directory / moved_path.name).replace(moved_path)
                directory.rmdir()
                raise make_open_file_error(path) from error
            open_paths.append(path)
    for path in open_paths:
        shutil.copyfile(path, directory / path.name)
    registry = FileRegistry(directory)
    registry.adopt_files(directory / path.name for path in paths)
    registry.write_file()
    return directory, open_paths


def _join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _has_text(path: Path, text: str) -> bool:
    try:
        return read_text(path) == text
    except FormatError:
        return False


def _write_text(path: Path, text: str) -> None:
    path.write_text(text, "utf-8", "surrogateescape", "\n")
