"""The study database: one SQLite file that every change updates in one transaction."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from darkcl.errors import DarkclError, FormatError
from darkcl.utils.files import report_write_errors

DATABASE_NAME = "study.sqlite"
FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"dkcl")
_PAGE_BYTES = 16384  # A track's samples take a few kilobytes.
_INSERT_ROW_COUNT = 64  # of up to 13 columns; old SQLite releases take 999 parameters
_LOCK_TIMEOUT_SECONDS = 60.0
_SCHEMA_PATH = Path(__file__).with_name("schema.sql")


class StudyDatabase:
    """A connection for one thread. A `path` of None gives a temporary database.

    It uses a rollback journal and not a write-ahead log, so that a study is one file, and MPI ranks
    can share it on a network file system. Readers must therefore keep their queries short.
    """

    def __init__(self, path: Path | None, *, create: bool = False) -> None:
        self.path = path
        if path and create:
            with report_write_errors(path):
                path.parent.mkdir(parents=True, exist_ok=True)
        elif path and not path.is_file():
            raise FormatError(f"{path} does not exist; `darkcl count --out DIRECTORY` creates it")
        with self._report_errors():
            self._connection = sqlite3.connect(
                path or "", _LOCK_TIMEOUT_SECONDS, isolation_level=None
            )
        try:
            self._prepare_schema(create=create or not path)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def query_rows(self, sql: str, *parameters: object) -> list[Any]:
        """Run one statement, and return all of its rows."""
        with self._report_errors():
            return self._connection.execute(sql, parameters).fetchall()

    def insert_rows(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        """Insert or replace `rows`, each with a value for every column of `table`."""
        self.insert_columns(table, list(zip(*rows, strict=True)))

    def insert_columns(self, table: str, columns: Sequence[Sequence[object]]) -> None:
        """Insert or replace rows, given as the values of each column of `table`."""
        row_placeholders = f"({','.join('?' * len(columns))})"
        # One statement for many rows is twice as fast as `executemany`.
        with self._report_errors():
            for start in range(0, len(columns[0]) if columns else 0, _INSERT_ROW_COUNT):
                row_count = min(len(columns[0]) - start, _INSERT_ROW_COUNT)
                values: list[object] = [None] * (row_count * len(columns))
                for index, column in enumerate(columns):
                    values[index :: len(columns)] = column[start : start + row_count]
                placeholders = ",".join([row_placeholders] * row_count)
                sql = f"INSERT OR REPLACE INTO {table} VALUES {placeholders}"
                self._connection.execute(sql, values)

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Commit the block's changes together, or none of them."""
        with self._report_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def _prepare_schema(self, *, create: bool) -> None:
        if create and self._is_empty():
            self.query_rows(f"PRAGMA page_size = {_PAGE_BYTES}")
            with self.open_transaction():
                if self._is_empty():  # Another process may have been faster.
                    for statement in _SCHEMA_PATH.read_text("utf-8").split(";"):
                        self.query_rows(statement)
                    self.query_rows(f"PRAGMA application_id = {_APPLICATION_ID}")
                    self.query_rows(f"PRAGMA user_version = {FORMAT_VERSION}")
        if self.query_rows("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise FormatError(f"{self.path} is not a darkcl study; move it, or use another --out")
        [(version,)] = self.query_rows("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise FormatError(
                f"{self.path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade darkcl"
            )
        # Replacing a recording must also remove its images from before `--blur`.
        self.query_rows("PRAGMA secure_delete = ON")

    def _is_empty(self) -> bool:
        return not self.query_rows("SELECT 1 FROM sqlite_master LIMIT 1")

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise DarkclError(f"cannot use {self.path or 'a temporary file'}: {error}") from error
        except sqlite3.DatabaseError as error:
            message = f"{self.path} is damaged or not a darkcl study ({error})"
            raise FormatError(f"{message}; move it, or use another --out") from error
