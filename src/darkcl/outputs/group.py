"""The files of one result, under names that darkcl chooses."""

import logging
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from darkcl.outputs.manifest import Fingerprint, Record, Status, get_fingerprint
from darkcl.outputs.session import OutputSession
from darkcl.outputs.staging import StagingArea
from darkcl.utils.files import (
    OUTPUT_MARK,
    find_free_path,
    fold_name,
    is_stream,
    report_write_errors,
)

log = logging.getLogger("darkcl")

PARTIAL_MARK = ".partial"


class OutputGroup:
    """The files of one result, whose paths are `stem` and a suffix each.

    `source` identifies the input from run to run, and is None if nothing does. Write the files at
    the `stem` that `open_files` returns, then call `commit_files`.
    """

    def __init__(self, session: OutputSession, stem: Path, source: str | None) -> None:
        self._session, self._source = session, source
        self._directory, self._requested_stem = stem.parent, stem.name
        self._manifest = session.get_manifest(stem.parent)
        self._area: StagingArea | None = None
        self.stem = stem
        self.has_better_result = False  # An earlier, more complete result has kept the name.

    def open_files(self, *, is_camera: bool = False) -> Path:
        """Return the stem to write to. A camera's files take their names now, and grow there."""
        with report_write_errors(self._directory):
            if is_camera:
                self._directory.mkdir(parents=True, exist_ok=True)
                with self._manifest.acquire_lock():
                    self._reserve_for_camera()
            else:
                self._area = self._session.acquire_area(self._directory)
                self.stem = self._area.create_subdirectory() / self._requested_stem
        return self.stem

    def commit_files(self, status: Status) -> dict[str, Path]:
        """Move the staged files to their names, update `stem`, and return the paths by suffix."""
        if not self._area:
            return {}
        staging_directory = self.stem.parent
        files, subdirectories = _list_staged(self.stem)
        self.stem = self._directory / self._requested_stem
        with report_write_errors(self.stem):
            paths = self._publish_files(files, subdirectories, status) if files else {}
            for suffix in subdirectories:
                (staging_directory / (self._requested_stem + suffix)).rmdir()
        self._area.release_subdirectory(staging_directory)
        self._area.user_count -= 1
        self._area = None
        return paths

    def find_earlier_stem(self) -> Path:
        """Return the stem of the best earlier result of this request, or the requested stem."""
        records = self._list_request_records()
        return self._directory / (records[0].stem if records else self._requested_stem)

    def adopt_files(self, paths: Iterable[Path]) -> None:
        """Record those of `paths` that belong to `stem` as its complete result, if it has none."""
        stem = self._requested_stem
        if not self._manifest.get_record(stem) and not self._list_request_records():
            member_paths = [
                p for p in paths if p.parent == self._directory and p.name.startswith(stem)
            ]
            files = {path.name.removeprefix(stem): get_fingerprint(path) for path in member_paths}
            with suppress(OSError), self._manifest.acquire_lock():
                self._add_record(stem, Status.COMPLETE, files)

    def _publish_files(
        self, files: dict[str, Path], subdirectories: list[str], status: Status
    ) -> dict[str, Path]:
        with self._session.lock_manifest(self._manifest):
            stem, conflict = self._choose_stem(files, status)
            self.stem = self._directory / stem
            record = self._manifest.get_record(stem)
            recorded = dict(record.files) if record and self._is_same_origin(record) else {}
            stale = [suffix for suffix in recorded if suffix.partition("/")[0] in subdirectories]
            self._remove_unchanged(stem, {suffix: recorded.pop(suffix) for suffix in stale})
            paths = {}
            for suffix, staged_path in files.items():
                path = self._directory / (stem + suffix)
                if get_fingerprint(path) not in (None, recorded.get(suffix)):
                    keep_backup(path)
                if path.parent != self._directory:
                    path.parent.mkdir(exist_ok=True)
                paths[suffix] = self._session.move_file(staged_path, path)
                if paths[suffix] == path and (fingerprint := get_fingerprint(path)):
                    recorded[suffix] = fingerprint
            self._add_record(stem, status, recorded)
            if status > Status.PARTIAL:
                self._remove_partial_results()
        if conflict:
            self._session.report_renaming(conflict, next(iter(paths.values())))
        return paths

    def _remove_partial_results(self) -> None:
        for record in self._list_request_records():
            if record.status == Status.PARTIAL:
                self._remove_unchanged(record.stem, record.files)

    def _choose_stem(self, suffixes: Collection[str], status: Status) -> tuple[str, str]:
        """Return the first stem without a conflict, and the conflict of the requested stem."""
        first_conflict = self._find_conflict(self._requested_stem, suffixes, status)
        records = list(filter(self._has_files, self._list_request_records()))
        if not records and not first_conflict:
            return self._requested_stem, ""
        earlier_stems = [record.stem for record in records]
        self.has_better_result = any(record.status > status for record in records)
        if status > Status.PARTIAL:
            earlier_stems = [stem for stem in earlier_stems if PARTIAL_MARK not in stem]
        mark = PARTIAL_MARK if self.has_better_result else ""
        for stem in chain(earlier_stems, generate_stems(self._requested_stem, mark)):
            if not self._find_conflict(stem, suffixes, status):
                break
        if stem != self._requested_stem and not first_conflict:
            return stem, "An earlier run took that name"
        return stem, first_conflict

    def _find_conflict(self, stem: str, suffixes: Collection[str], status: Status) -> str:
        record = self._manifest.get_record(stem)
        if record and not self._has_files(record):
            record = None
        if record and record.status == Status.CAMERA:
            return f"{self._directory / stem}.* holds a camera's results"
        if record and not self._is_same_origin(record):
            return f"{self._directory / stem}.* holds the results of another source or command"
        if record and record.status > status:
            return f"{self._directory / stem}.* holds a more complete result"
        if record and self._session.is_resuming and all(s in record.files for s in suffixes):
            return ""
        for suffix in suffixes:
            path = self._directory / (stem + suffix)
            if get_fingerprint(path) not in (None, record.files.get(suffix) if record else None):
                return f"{path} is not as this command left it"
        return ""

    def _reserve_for_camera(self) -> None:
        def is_free(stem: str) -> bool:
            record = self._manifest.get_record(stem)
            return not (record and record.is_reservation) and not self._is_prefix_in_use(stem)

        stem = next(filter(is_free, generate_stems(self._requested_stem)))
        self._add_record(stem, Status.CAMERA, {})
        self.stem = self._directory / stem
        if stem != self._requested_stem:
            conflict = f"{self._directory / self._requested_stem}.* exists"
            self._session.report_renaming(conflict, self.stem.with_name(f"{stem}.*"))

    def _is_prefix_in_use(self, stem: str) -> bool:
        prefix = fold_name(f"{stem}.")
        return any(fold_name(path.name).startswith(prefix) for path in self._directory.iterdir())

    def _has_files(self, record: Record) -> bool:
        if record.status == Status.CAMERA:
            return record.is_reservation or self._is_prefix_in_use(record.stem)
        return any(get_fingerprint(self._directory / (record.stem + s)) for s in record.files)

    def _is_same_origin(self, record: Record) -> bool:
        origin = self._session.command, self._source
        return self._source is not None and (record.command, record.source) == origin

    def _list_request_records(self) -> list[Record]:
        if self._source is None:
            return []
        command = self._session.command
        return self._manifest.list_records(self._requested_stem, command, self._source)

    def _add_record(
        self, stem: str, status: Status, files: Mapping[str, Fingerprint | None]
    ) -> None:
        existing = {suffix: fingerprint for suffix, fingerprint in files.items() if fingerprint}
        record = Record(
            stem=stem,
            requested_stem=self._requested_stem,
            command=self._session.command,
            source=self._source,
            status=status,
            created_at=time.time(),
            files=existing,
        )
        self._manifest.add_record(record)

    def _remove_unchanged(self, stem: str, files: dict[str, Fingerprint]) -> None:
        for suffix, fingerprint in files.items():
            path = self._directory / (stem + suffix)
            if get_fingerprint(path) == fingerprint:
                with suppress(OSError):
                    path.unlink()
                    if path.parent != self._directory:
                        path.parent.rmdir()  # once it is empty


def keep_backup(path: Path) -> Path:
    """Rename a file of the user's whose name is needed, and return its new path."""
    backup_path = path.rename(find_free_path(path.with_name(f"{path.name}.bak")))
    log.warning("The earlier %s is kept as %s.", path, backup_path.name)
    return backup_path


def identify_path(path: Path, output_directory: Path) -> str | None:
    """Return the `source` of an `OutputGroup` for a local input. It survives moving both."""
    if is_stream(path):
        return None
    try:
        return os.path.relpath(os.path.realpath(path), os.path.realpath(output_directory))
    except ValueError:  # on another drive
        return str(path.resolve())


def _list_staged(stem: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the files beside the staged `stem` by suffix, and the suffixes of the directories."""
    files: dict[str, Path] = {}
    subdirectories = []
    for entry in sorted(os.scandir(stem.parent), key=lambda entry: entry.name):
        path, suffix = stem.with_name(entry.name), entry.name.removeprefix(stem.name)
        if entry.is_dir():
            subdirectories.append(suffix)
            files |= {f"{suffix}/{child.name}": child for child in path.iterdir()}
        else:
            files[suffix] = path
    return dict(sorted(files.items(), key=lambda item: "/" in item[0])), subdirectories


def generate_stems(stem: str, mark: str = "") -> Iterator[str]:
    """Yield STEM, STEM-2 and so on, each followed by `mark`. A final `.darkcl` stays final."""
    name = stem.removesuffix(OUTPUT_MARK)
    output_mark = stem[len(name) :]
    yield name + mark + output_mark
    for serial in count(2):
        yield f"{name}-{serial}{mark}{output_mark}"
