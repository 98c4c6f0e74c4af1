"""Saving every box as JSON and CSV."""

from contextlib import closing

from darkcl.pipeline.output_paths import OutputPaths
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.sinks.report_files import ReportFiles
from darkcl.pipeline.status import SourceResult
from darkcl.reports.detections import (
    CSV_HEADER,
    JSON_FOOTER,
    JSON_HEADER,
    format_csv_records,
    format_json_record,
)
from darkcl.utils.files import write_text_file


def append_source_files(named_files: ReportFiles, paths: OutputPaths) -> None:
    """Copy one source's records to `named_files`, as text, since parsing would reformat them."""
    if named_files.json_file:
        text = paths.get_sidecar_path(".json").read_bytes().decode()
        named_files.json_file.append_record(
            text.removeprefix(JSON_HEADER).removesuffix(JSON_FOOTER)
        )
    if named_files.csv_file:
        text = paths.get_sidecar_path(".csv").read_bytes().decode()
        named_files.csv_file.append_record(text.removeprefix(CSV_HEADER))


class ImageDetectionSink(Sink):
    """Writes an image's boxes to `named_files`, or where those lack a format, to a sidecar."""

    def __init__(self, paths: OutputPaths, named_files: ReportFiles, frame_id: int) -> None:
        self._paths, self._named_files, self._frame_id = paths, named_files, frame_id

    def write_frame(self, result: FrameResult) -> None:
        json_record = format_json_record(self._frame_id, result.frame, result.detections)
        if self._named_files.json_file:
            self._named_files.json_file.append_record(json_record)
        else:
            json_text = JSON_HEADER + json_record + JSON_FOOTER
            write_text_file(self._paths.get_sidecar_path(".json"), json_text)
        csv_records = format_csv_records(self._frame_id, result.frame, result.detections)
        if self._named_files.csv_file:
            self._named_files.csv_file.append_record(csv_records)
        else:
            write_text_file(self._paths.get_sidecar_path(".csv"), CSV_HEADER + csv_records)

    def finish_source(self, source_result: SourceResult) -> None:
        self._named_files.publish_files()


class VideoDetectionSink(Sink):
    """The same for a video or live source. A camera's records reach the disk with each frame."""

    def __init__(self, paths: OutputPaths, named_files: ReportFiles) -> None:
        self._named_files = named_files
        self._sidecar_files = ReportFiles(named_files.paths.get_missing_sidecars(paths), CSV_HEADER)
        json_file = named_files.json_file or self._sidecar_files.json_file
        csv_file = named_files.csv_file or self._sidecar_files.csv_file
        assert json_file and csv_file
        self._json_file, self._csv_file = json_file, csv_file

    def write_frame(self, result: FrameResult) -> None:
        frame, detections = result.frame, result.detections
        self._json_file.append_record(format_json_record(frame.index + 1, frame, detections))
        self._csv_file.append_record(format_csv_records(frame.index + 1, frame, detections))
        if frame.video_info.is_live:
            self._json_file.publish_file()
            self._csv_file.publish_file()

    def finish_source(self, source_result: SourceResult) -> None:
        with closing(self._sidecar_files):
            self._named_files.publish_files()
