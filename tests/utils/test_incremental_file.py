import errno
import io
import json
from pathlib import Path

import pytest

from darkcl.errors import DarkclError
from darkcl.reports.detections import open_json_array_file
from darkcl.utils.files import AtomicFile


class FileOnFullDisk(io.FileIO):
    MAX_BYTES = 20

    def write(self, data):
        if self.tell() >= self.MAX_BYTES:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data[: self.MAX_BYTES - self.tell()])


def test_earlier_file_stays_until_publication_and_new_file_always_parses(tmp_path):
    path = tmp_path / "a.json"
    path.write_text('["old"]')
    with open_json_array_file(path) as file:
        file.append_record("1")
        file.flush()
        assert json.loads(path.read_text()) == ["old"]
        for count in 2, 3:
            file.append_record(str(count))
            file.publish_file()
            assert json.loads(path.read_text()) == list(range(1, count + 1))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("earlier_records", [[], [1, 2]])
def test_full_disk_keeps_complete_records(tmp_path, monkeypatch, earlier_records):
    path = tmp_path / "a.json"
    path.write_text('["old"]')
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda path, mode, buffering: FileOnFullDisk(path, mode))
        file = open_json_array_file(path)
    for record in earlier_records:
        file.append_record(str(record))
        file.flush()
    with pytest.raises(DarkclError, match=r"cannot write .*a\.json: No space"), file:
        file.append_record("3" * 30)
        file.flush()
    assert json.loads(path.read_text()) == (earlier_records or ["old"])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("finish", "expected"), [(AtomicFile.commit, "new"), (AtomicFile.abort, "old")]
)
def test_atomic_file_replaces_path_only_on_commit(tmp_path, finish, expected):
    path = tmp_path / "a.txt"
    path.write_text("old")
    file = AtomicFile(path)
    file.temporary_path.write_text("new")
    assert path.read_text() == "old"
    finish(file)
    assert (path.read_text(), list(tmp_path.iterdir())) == (expected, [path])
