"""Saving the counts of one source."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from time import monotonic

from darkcl.analytics.counts import Counts
from darkcl.analytics.event_batches import read_batches
from darkcl.errors import DarkclError
from darkcl.media.images import write_image
from darkcl.pipeline.named_outputs import ReportPaths
from darkcl.pipeline.output_paths import OutputPaths
from darkcl.pipeline.sinks.base import FrameResult, Sink
from darkcl.pipeline.sinks.report_files import ReportFiles
from darkcl.pipeline.status import SourceResult
from darkcl.reports.charts import render_count_charts
from darkcl.reports.counts import (
    format_crossing_rows,
    generate_counts_json,
    generate_movements_csv,
    generate_totals_csv,
    generate_visits_csv,
    list_crossing_columns,
)
from darkcl.reports.csv_format import format_csv_rows
from darkcl.utils.files import find_free_path, is_stream
from darkcl.utils.garbage import pause_garbage_collection
from darkcl.utils.incremental_file import IncrementalFileWriter

log = logging.getLogger("darkcl")

CHART_SUFFIX, TOTALS_SUFFIX, VISITS_SUFFIX = ".png", ".totals.csv", ".visits.csv"
MOVEMENTS_SUFFIX = ".movements.csv"

_CHART_INTERVAL_SECONDS = 60
# A camera's files are saved at intervals of this many times the duration of the last save.
_SAVE_INTERVAL_FACTOR = 20


class CountReport:
    """The JSON and the CSV of crossings, for one source or several. Either may be absent."""

    def __init__(self, paths: ReportPaths, columns: Sequence[str]) -> None:
        self.paths, self._columns = paths, columns
        self._all_counts: list[Counts] = []
        # The JSON has totals, so it is rewritten and not appended to.
        self._files = ReportFiles(ReportPaths(csv_path=paths.csv_path), format_csv_rows([columns]))

    def add_source(self, counts: Counts) -> None:
        """Include `counts`, which may still change, in the JSON."""
        self._all_counts.append(counts)

    def append_crossings(self, counts: Counts, first_index: int = 0) -> None:
        if csv_file := self._files.csv_file:
            for crossings in read_batches(counts.crossings, first_index):
                csv_file.append_record(format_crossing_rows(counts, crossings, self._columns))
                csv_file.flush()
            csv_file.publish_file()

    def save_json(self, *, is_final: bool = False) -> None:
        """Save the JSON as it is now. A stream gets it only once, at `close`."""
        path = self.paths.json_path
        if path and not is_stream(path):
            _save_pieces(path, partial(generate_counts_json, self._all_counts), is_final=is_final)

    def close(self) -> None:
        path = self.paths.json_path
        with closing(self._files):
            if path and is_stream(path) and self._all_counts:
                _save_pieces(path, partial(generate_counts_json, self._all_counts))


class CountFileSink(Sink):
    """Saves `counts`, which an earlier sink fills in, when the source ends or the job stops.

    The JSON and the crossings go to `named_report`, or where that lacks one, to a sidecar.
    `interval` is the seconds that each row of totals covers.
    """

    def __init__(
        self, counts: Counts, paths: OutputPaths, named_report: CountReport, interval: float
    ) -> None:
        self._counts, self._paths, self._interval = counts, paths, interval
        self._named_report = named_report
        self._sidecar_report: CountReport | None = None
        self._reports: list[CountReport] = []
        self._saved_crossing_count = 0

    def write_frame(self, result: FrameResult) -> None:
        # Not before the earlier sink has accepted the frame.
        if not self._sidecar_report:
            counts = self._counts
            columns = list_crossing_columns(
                has_clock=bool(counts.clock),
                has_speeds=bool(counts.calibration),
                has_groups=bool(counts.class_groups),
            )
            sidecar_paths = self._named_report.paths.get_missing_sidecars(self._paths)
            self._sidecar_report = CountReport(sidecar_paths, columns)
            self._reports = [self._named_report, self._sidecar_report]
            for report in self._reports:
                report.add_source(counts)

    @pause_garbage_collection()
    def finish_source(self, source_result: SourceResult) -> None:
        if not self._sidecar_report:
            return
        with closing(self._sidecar_report):
            self._save_crossings()
            for report in self._reports:
                report.save_json(is_final=True)
        self._save_tables(is_final=True)
        write_chart = partial(write_image, pixels=render_count_charts(self._counts))
        _save_final_file(self._paths.get_sidecar_path(CHART_SUFFIX), write_chart)

    def _save_crossings(self) -> None:
        for report in self._reports:
            report.append_crossings(self._counts, self._saved_crossing_count)
        self._saved_crossing_count = self._counts.total

    def _save_tables(self, *, is_final: bool = False) -> None:
        counts, interval = self._counts, self._interval
        for shapes, suffix, generate in (
            (counts.lines, TOTALS_SUFFIX, partial(generate_totals_csv, counts, interval)),
            (counts.zones, VISITS_SUFFIX, partial(generate_visits_csv, counts)),
            (counts.arms, MOVEMENTS_SUFFIX, partial(generate_movements_csv, counts, interval)),
        ):
            if shapes:
                _save_pieces(self._paths.get_sidecar_path(suffix), generate, is_final=is_final)


class CameraFileSink(CountFileSink):
    """Also keeps the files up to date while the source runs."""

    _saved_version: object = None
    _next_save_time = _next_chart_time = 0.0

    def write_frame(self, result: FrameResult) -> None:
        super().write_frame(result)
        if self._counts.total > self._saved_crossing_count or not self._saved_version:
            self._save_crossings()
        now, version = monotonic(), self._get_state_version()
        is_chart_due = now >= self._next_chart_time
        if now < self._next_save_time or (version == self._saved_version and not is_chart_due):
            return
        self._save_snapshot(with_chart=is_chart_due and bool(self._saved_version))
        self._saved_version = version
        self._next_save_time = now + _SAVE_INTERVAL_FACTOR * (monotonic() - now)
        if is_chart_due:
            self._next_chart_time = now + _CHART_INTERVAL_SECONDS

    def _get_state_version(self) -> object:
        """Return a value that changes whenever the files need saving."""
        counts = self._counts
        change_counts = [len(changes) for changes in counts.occupancy.values()]
        change_counts += len(counts.movements), len(counts.incomplete_movements)
        return counts.total, len(counts.visits), counts.gaps[-1:], counts.unreliable, change_counts

    def _save_snapshot(self, *, with_chart: bool) -> None:
        try:
            for report in self._reports:
                report.save_json()
            self._save_tables()
            if with_chart:
                write_image(
                    self._paths.get_sidecar_path(CHART_SUFFIX), render_count_charts(self._counts)
                )
        except DarkclError as error:
            if not self._saved_version or not _is_file_locked(error):
                raise
            log.warning("%s; counting goes on, and it is tried again", error)


def _is_file_locked(error: DarkclError) -> bool:
    """Windows cannot replace a file that another program, such as a spreadsheet, has open."""
    return isinstance(error.__cause__, PermissionError)


def _save_pieces(
    path: Path, generate: Callable[[], Iterable[str]], *, is_final: bool = False
) -> None:
    def write_text(path: Path) -> None:
        with IncrementalFileWriter(path) as file:  # which also handles streams
            try:
                for text in generate():
                    file.append_record(text)
                    file.flush()  # Its buffer is bounded by time, and not by size.
            except BaseException:
                file.abort()  # A part of a document must not replace a whole one.
                raise

    if is_final:
        _save_final_file(path, write_text)
    else:
        write_text(path)


def _save_final_file(path: Path, write_file: Callable[[Path], None]) -> None:
    """Call `write_file` with `path`, or with a free path if that is locked."""
    try:
        write_file(path)
    except DarkclError as error:
        if not _is_file_locked(error):
            raise
        write_file(free_path := find_free_path(path))
        log.warning("%s, so the final result is saved as %s.", error, free_path)
