"""A JSON array and a CSV that grow together."""

from contextlib import ExitStack

from darkcl.pipeline.named_outputs import ReportPaths
from darkcl.reports.detections import open_json_array_file
from darkcl.utils.incremental_file import IncrementalFileWriter


class ReportFiles:
    """Opens the files at `paths`, either of which may be absent."""

    def __init__(self, paths: ReportPaths, csv_header: str) -> None:
        self.paths = paths
        self.json_file = self.csv_file = None
        with ExitStack() as stack:
            if paths.json_path:
                self.json_file = stack.enter_context(open_json_array_file(paths.json_path))
            if paths.csv_path:
                self.csv_file = stack.enter_context(
                    IncrementalFileWriter(paths.csv_path, csv_header)
                )
            self._stack = stack.pop_all()

    def publish_files(self) -> None:
        for file in filter(None, (self.json_file, self.csv_file)):
            file.publish_file()

    def close(self) -> None:
        """Close the files. One without any record leaves an older file as it is."""
        self._stack.close()
