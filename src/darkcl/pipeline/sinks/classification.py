"""Saving a classifier's predictions as JSON and CSV."""

from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.sinks.report_files import ReportFiles
from darkcl.reports.classifications import format_csv_records, format_json_record


class ClassificationSink(Sink):
    """Writes the predictions of all sources to `files`."""

    def __init__(self, files: ReportFiles) -> None:
        self._files = files

    def write_frame(self, result: FrameResult) -> None:
        if self._files.json_file:
            self._files.json_file.append_record(
                format_json_record(result.frame, result.predictions)
            )
        if self._files.csv_file:
            self._files.csv_file.append_record(format_csv_records(result.frame, result.predictions))
