"""Output files whose paths the user gave."""

import time
from pathlib import Path

from darkcl.outputs.group import PARTIAL_MARK, generate_stems
from darkcl.outputs.manifest import Record, Status, get_fingerprint
from darkcl.outputs.session import OutputSession
from darkcl.outputs.staging import StagingArea
from darkcl.utils.files import is_stream, report_write_errors


class NamedOutput:
    """One named file. Write to the path that `open_file` returns, then call `commit_file`.

    Only a partial result or a camera's is recorded in the manifest, so a finished run leaves
    nothing beside the file. A file without a record counts as complete.
    """

    def __init__(self, session: OutputSession, path: Path) -> None:
        self._session, self._requested_path = session, path
        self._area: StagingArea | None = None
        self._has_final_path = is_stream(path)
        self.path = path

    def open_file(self, *, is_camera: bool = False, is_incremental: bool = False) -> Path:
        """Return the path to write to.

        A camera's file grows under its final name, and so does one that `is_incremental`, which
        means valid at every moment, if it has nothing to replace.
        """
        if self._has_final_path:
            return self.path
        directory = self.path.parent
        with report_write_errors(self.path):
            directory.mkdir(parents=True, exist_ok=True)
            if is_camera:
                with self._session.get_manifest(directory).acquire_lock():
                    self.path = self._choose_path(Status.CAMERA)
                    self._add_record(Status.CAMERA)
                self._has_final_path = True
            elif not is_incremental or self.path.exists() or self._get_status(self.path):
                self._area = self._session.acquire_area(directory)
                self.path = self._area.create_subdirectory() / self.path.name
        return self.path

    def commit_file(self, status: Status) -> Path | None:
        """Give the file its name and return that, or None if nothing was written."""
        written_path, is_staged = self.path, self._area is not None
        if self._area:
            self._area.user_count -= 1
            self._area, self.path = None, self._requested_path
        if not written_path.is_file():
            return None
        if self._has_final_path:
            return self.path
        with report_write_errors(self.path):
            if is_staged:
                self.path = self._session.move_file(written_path, self._choose_path(status))
            manifest = self._session.get_manifest(self.path.parent)
            if status in (Status.PARTIAL, Status.CAMERA) or manifest.get_record(self.path.name):
                with manifest.acquire_lock():
                    self._add_record(status)
        self._has_final_path = True
        return self.path

    def _choose_path(self, status: Status) -> Path:
        requested = self._requested_path
        existing_status = self._get_status(requested)
        if existing_status is None or _may_replace(status, existing_status):
            return requested
        is_partial = status == Status.PARTIAL and existing_status == Status.COMPLETE
        for stem in generate_stems(requested.stem, PARTIAL_MARK if is_partial else ""):
            path = requested.with_name(stem + requested.suffix)
            path_status = self._get_status(path)
            is_free = path_status is None and not path.exists()
            if is_free or (is_partial and path_status == Status.PARTIAL):
                break
        if existing_status == Status.CAMERA:
            conflict = f"{requested} holds a camera's results"
        elif is_partial:
            conflict = f"{requested} exists, and this run is incomplete"
        else:
            conflict = f"{requested} exists"
        self._session.report_renaming(conflict, path)
        return path

    def _get_status(self, path: Path) -> Status | None:
        """Return the status of what is at `path`, or None if there is nothing to lose."""
        record = self._session.get_manifest(path.parent).get_record(path.name)
        if record and record.is_reservation:
            return Status.CAMERA
        fingerprint = get_fingerprint(path)
        if not fingerprint or not fingerprint[0]:
            return None
        # A camera's sidecar files are recorded by their stem, such as `cam` for `cam.totals.csv`.
        manifest, name = self._session.get_manifest(path.parent), path.name
        stems = [name[:index] for index, character in enumerate(name) if character == "."]
        records = [record, *map(manifest.get_record, stems)]
        if any(each and each.status == Status.CAMERA for each in records):
            return Status.CAMERA
        return record.status if record and record.files.get("") == fingerprint else Status.COMPLETE

    def _add_record(self, status: Status) -> None:
        fingerprint = get_fingerprint(self.path)
        files = {"": fingerprint} if fingerprint else {}
        record = Record(
            stem=self.path.name,
            requested_stem=self._requested_path.name,
            command=self._session.command,
            source=None,
            status=status,
            created_at=time.time(),
            files=files,
        )
        self._session.get_manifest(self.path.parent).add_record(record)


def _may_replace(status: Status, existing_status: Status) -> bool:
    # A file without a record may hold an earlier release's camera results, so a camera keeps it.
    if Status.CAMERA in (status, existing_status):
        return False
    return status > Status.PARTIAL or existing_status == Status.PARTIAL
