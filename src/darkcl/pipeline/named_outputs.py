"""The JSON and CSV files that the user named, which hold the results of all sources."""

from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from darkcl.outputs.manifest import Status
from darkcl.outputs.named import NamedOutput
from darkcl.outputs.session import OutputSession
from darkcl.pipeline.output_paths import OutputPaths


class ReportPaths(NamedTuple):
    """A JSON and a CSV file, either of which may be absent."""

    json_path: Path | None = None
    csv_path: Path | None = None

    def get_missing_sidecars(self, paths: OutputPaths) -> "ReportPaths":
        """Return a source's own paths for the formats that this pair lacks."""
        return ReportPaths(
            None if self.json_path else paths.get_sidecar_path(".json"),
            None if self.csv_path else paths.get_sidecar_path(".csv"),
        )


class WriteMode(Enum):
    """How the named files get their records."""

    # Sinks write to them as the job runs.
    DIRECT = auto()
    # Each source gets its own files, and the root rank merges those at the end. This is for jobs
    # whose results a later run or another rank may need source by source.
    MERGED = auto()


class NamedOutputs:
    """Applies the output policy to a pair of named files. `paths` follows their renaming."""

    def __init__(self, session: OutputSession, paths: ReportPaths) -> None:
        self._session, self.paths = session, paths
        self._outputs: Sequence[NamedOutput | None] = ()

    def open_files(self, *, is_camera: bool, is_incremental: bool = False) -> ReportPaths:
        """Return the paths to write to; see `NamedOutput.open_file`."""
        self._outputs = [NamedOutput(self._session, path) if path else None for path in self.paths]
        staged_paths = (
            output.open_file(is_camera=is_camera, is_incremental=is_incremental) if output else None
            for output in self._outputs
        )
        return ReportPaths(*staged_paths)

    def commit_files(self, status: Status) -> None:
        """Move the files, which must be closed, to their final names."""
        if self._outputs:
            saved_paths = (
                output.commit_file(status) if output else None for output in self._outputs
            )
            self.paths = ReportPaths(*saved_paths)
