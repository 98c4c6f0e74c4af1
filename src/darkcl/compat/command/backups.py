"""Darknet's backup directory: the names of its weights files, and when each is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from darkcl.compat.command.inputs import find_output_directory
from darkcl.console import print_message
from darkcl.errors import FormatError
from darkcl.frontends.darknet.cfg import Section
from darkcl.frontends.darknet.weights import load_weights
from darkcl.ir.ops import Weights
from darkcl.training.checkpoints import BackupSaver, BestWeightsSaver, WeightsWriter
from darkcl.training.output_files import ResultWriter, check_writable, lock_directory
from darkcl.training.setup import TrainingSetup

_MIN_FILE_COUNT = 4  # last, best, final, and one temporary file
_BYTES_PER_PARAMETER = 4

# Darknet's defaults, in iterations.
_LAST_INTERVAL = 100
_NUMBERED_INTERVAL = 1000
_LONG_RUN_NUMBERED_INTERVAL = 10_000


class BackupDirectory:
    """The files of one cfg in the `backup` directory of a .data file.

    Attributes:
        model_name: The cfg's file name up to the first dot.
        batch_size: Converts between iterations and the image count in a weights file's header.
    """

    def __init__(self, keys: Section, setup: TrainingSetup, initial_weights: Path | None) -> None:
        net = setup.net
        self.model_name = setup.cfg.path.name.partition(".")[0]
        self.batch_size = max(net.batch // net.subdivisions, 1) * net.subdivisions
        self.file_writer = ResultWriter()
        self._setup = setup
        self._directory = find_output_directory(keys, "backup")
        is_long_run = setup.graph.is_detector and net.max_batches >= _LONG_RUN_NUMBERED_INTERVAL
        default_interval = _LONG_RUN_NUMBERED_INTERVAL if is_long_run else _NUMBERED_INTERVAL
        self._numbered_interval = keys.get_integer("saveweights", default_interval, minimum=1)
        self._last_interval = keys.get_integer("savelast", _LAST_INTERVAL, minimum=1)
        # Initial weights from this directory continue its run, whose files must then be preserved.
        self._continues_run = bool(
            initial_weights and initial_weights.resolve().parent == self._directory.resolve()
        )
        self._weights_writer = WeightsWriter(
            file_writer=self.file_writer,
            model=setup.darknet_model,
            batch_size=self.batch_size,
            on_saved=lambda path: print_message(f"Saving weights to {path}"),
        )

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Reserve this run's file names in the directory, and check that the files fit."""
        conflict = (
            f"another training run is saving {self.get_weights_path('*')}; wait for it, "
            "rename the cfg, or set another backup= in the .data file"
        )
        with lock_directory(self._directory, f"backup-{self.model_name}", conflict):
            file_bytes = _BYTES_PER_PARAMETER * self._setup.parameter_count
            check_writable(self._directory, _MIN_FILE_COUNT * file_bytes)
            yield

    def get_weights_path(self, name: str) -> Path:
        return self._directory / f"{self.model_name}_{name}.weights"

    def create_backup_saver(self) -> BackupSaver:
        return BackupSaver(
            self._weights_writer,
            self.get_weights_path,
            last_interval=self._last_interval,
            numbered_interval=self._numbered_interval,
            has_last_weights=self._continues_run and self.get_weights_path("last").exists(),
        )

    def create_best_saver(self) -> BestWeightsSaver:
        return BestWeightsSaver(self._weights_writer, self.get_weights_path("best"))

    def load_best_weights(self, is_resumed: bool) -> Weights | None:
        """Return the best weights of the run that this one continues, if they match the cfg."""
        if not (is_resumed or self._continues_run):
            return None
        try:
            return load_weights(self.get_weights_path("best"), self._setup.darknet_model)
        except FormatError:
            return None
