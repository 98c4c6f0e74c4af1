"""`report.xlsx`: the report's tables, and a row for each crossing."""

import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import count, islice
from pathlib import Path
from typing import Any, TypeAlias

import xlsxwriter  # type: ignore[import-untyped]
from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

from darkcl.errors import DarkclError
from darkcl.reports.study import figures
from darkcl.reports.study.summary import UNSEEN_ARM, CameraSummary, Cell, FlowCounts, Table

_Row: TypeAlias = Sequence[Cell | datetime]

_MAX_ROW_COUNT = 1_048_575  # of an Excel sheet, below its header
_OPTIONS = {
    "constant_memory": True,
    "default_date_format": "yyyy-mm-dd hh:mm:ss",
    "remove_timezone": True,
}
_COLUMN_WIDTH, _WIDE_COLUMN_WIDTH = 13, 21
_WIDE_COLUMNS = {"Camera", "Start", "End", "Clock time"}
_IMAGE_DPI, _IMAGE_ROW_COUNT = 110, 26


def write_workbook(path: Path, title: str, summaries: Sequence[CameraSummary]) -> None:
    """Write the workbook. Raises DarkclError on failure."""
    try:
        with xlsxwriter.Workbook(path, _OPTIONS) as workbook:
            _WorkbookWriter(workbook, summaries).write_sheets(title)
    except (FileCreateError, OSError) as error:
        raise DarkclError(f"cannot write {path}: {error}") from error


class _WorkbookWriter:
    def __init__(self, workbook: Any, summaries: Sequence[CameraSummary]) -> None:
        self._workbook, self._summaries = workbook, summaries
        self._groups = list(dict.fromkeys(group for each in summaries for group in each.groups))
        self._title_format = workbook.add_format({"bold": True, "font_size": 15})
        self._heading_format = workbook.add_format({"bold": True, "font_size": 12})
        self._header_format = workbook.add_format(
            {"bold": True, "bg_color": "#e8edf2", "bottom": 1, "text_wrap": True}
        )

    def write_sheets(self, title: str) -> None:
        summaries = self._summaries
        self._write_summary(title)
        count_columns = *self._groups, "Total", "Observed (s)"
        if any(each.lines for each in summaries):
            rows = (r for s in summaries for flows in s.lines for r in self._list_counts(s, flows))
            header = "Camera", "Start", "End", "Line", "Direction", *count_columns
            self._write_sheet("15-minute counts", header, rows)
        if any(each.movements for each in summaries):
            rows = (
                row
                for each in summaries
                for flows in filter(None, (each.movements, each.incomplete_movements))
                for row in self._list_counts(each, flows)
            )
            header = "Camera", "Start", "End", "From", "To", *count_columns
            self._write_sheet("Turning movements", header, rows)
        tables = [
            (s.name, t) for s in summaries for t in (s.make_coverage_table(), s.make_file_table())
        ]
        rows = ((name, *row) for name, table in tables for row in table.rows)
        self._write_sheet(
            "Coverage", ("Camera", "File or interruption", "Start", "End", "Duration (s)"), rows
        )
        if any(each.lines for each in summaries):
            header = (
                "Camera",
                "Clock time",
                "Time (s)",
                "Line",
                "Direction",
                "Class",
                "Track",
                "Speed (km/h)",
            )
            self._write_sheet("Crossings", header, self._list_crossings())
        self._write_figures()

    def _write_summary(self, title: str) -> None:
        sheet, row_indices = self._add_sheet("Summary"), count(1)
        sheet.set_column(0, 0, _WIDE_COLUMN_WIDTH)
        sheet.set_column(1, 30, _COLUMN_WIDTH)
        sheet.write_string(0, 0, title, self._title_format)

        def write_heading(text: str) -> None:
            next(row_indices)
            sheet.write_string(next(row_indices), 0, text, self._heading_format)

        for summary in self._summaries:
            write_heading(summary.name)
            for row in (
                *summary.list_properties(),
                *(("Warning", w) for w in summary.list_warnings()),
            ):
                _write_row(sheet, next(row_indices), row)
            for heading, table in _list_summary_tables(summary):
                write_heading(heading)
                _write_row(sheet, next(row_indices), table.header, self._header_format)
                for cells in table.rows:
                    _write_row(sheet, next(row_indices), cells)

    def _write_figures(self) -> None:
        sheet = self._add_sheet("Site")
        for index, summary in enumerate(self._summaries):
            row_index = index * _IMAGE_ROW_COUNT
            sheet.write_string(row_index, 0, summary.name, self._heading_format)
            with figures.use_style():
                drawings = [figures.draw_site(summary)]
                if summary.movements and not summary.counts.unreliable:
                    drawings.append(figures.draw_movements(summary, summary.movements.sum_flows()))
                for column, figure in zip((0, 12), drawings, strict=False):
                    figure.savefig(image := io.BytesIO(), format="png", dpi=_IMAGE_DPI)
                    sheet.insert_image(row_index + 1, column, "figure.png", {"image_data": image})

    def _add_sheet(self, name: str) -> Any:
        sheet = self._workbook.add_worksheet(name)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        return sheet

    def _write_sheet(self, name: str, header: Sequence[str], rows: Iterable[_Row]) -> None:
        """Write a table that can be filtered. A longer one than Excel allows takes more sheets."""
        remaining_rows = iter(rows)
        for number in count(1):
            sheet = self._add_sheet(name if number == 1 else f"{name} {number}")
            for column, text in enumerate(header):
                is_wide = text in _WIDE_COLUMNS or len(text) > _COLUMN_WIDTH
                sheet.set_column(column, column, _WIDE_COLUMN_WIDTH if is_wide else _COLUMN_WIDTH)
            sheet.freeze_panes(1, 0)
            sheet.repeat_rows(0)
            _write_row(sheet, 0, header, self._header_format)
            row_count = 0
            for row_count, row in enumerate(islice(remaining_rows, _MAX_ROW_COUNT), 1):
                _write_row(sheet, row_count, row)
            sheet.autofilter(0, 0, row_count, len(header) - 1)
            if row_count < _MAX_ROW_COUNT:
                return

    def _list_counts(self, summary: CameraSummary, flows: FlowCounts) -> Iterator[_Row]:
        for period, counts, is_valid in zip(
            summary.periods, flows.counts.tolist(), flows.is_valid, strict=True
        ):
            times = [
                summary.get_datetime(time) or summary.format_time(time, with_seconds=True)
                for time in (period.start, period.end)
            ]
            observed_seconds = round(period.coverage * (period.end - period.start), 1)
            for flow, values in zip(flows.flows, counts, strict=True):
                by_group = dict(zip(flows.groups, values, strict=True))
                cells = [*(by_group.get(group, 0) for group in self._groups), sum(values)]
                names = (name or UNSEEN_ARM for name in flow)
                valid_cells = (cell if is_valid else None for cell in cells)
                yield summary.name, *times, *names, *valid_cells, observed_seconds

    def _list_crossings(self) -> Iterator[_Row]:
        for summary in self._summaries:
            for each in summary.counts.crossings:
                moment = each.clock_time and datetime.fromisoformat(each.clock_time)
                details = each.line, each.direction, each.name, each.track_id, each.speed_kmh
                yield summary.name, moment, each.time, *details


def _list_summary_tables(summary: CameraSummary) -> Iterator[tuple[str, Table]]:
    if summary.counts.unreliable:
        return
    if summary.flow_counts:
        yield "Totals and peak hours", summary.make_overview_table()
    if movements := summary.movements:
        yield "Turning movements", summary.make_matrix_table()
        if movements.peak:
            yield (
                "Turning movements in the peak hour",
                summary.make_matrix_table(movements.peak_periods),
            )
    if summary.flows:
        yield "Speeds and headways", summary.make_speed_table()
    if summary.counts.zones:
        yield "Zones", summary.make_zone_table()


def _write_row(sheet: Any, row_index: int, cells: _Row, cell_format: object = None) -> None:
    """Write each cell by its type. The library's `write` would take `{=A1}` for a formula."""
    for column, cell in enumerate(cells):
        if isinstance(cell, str):
            sheet.write_string(row_index, column, cell, cell_format)
        elif isinstance(cell, datetime):
            sheet.write_datetime(row_index, column, cell)
        elif cell is not None:
            sheet.write_number(row_index, column, cell)
