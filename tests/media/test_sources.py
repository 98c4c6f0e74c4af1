import pytest

from darkcl.errors import FormatError
from darkcl.media.sources import find_sources


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:secret@127.0.0.1:554/live",
        "rtsp://admin:se@cret/#?secret@127.0.0.1/live",
        "http://127.0.0.1/video?user=admin&pwd=secret",
        "http://127.0.0.1/video?user=me@home&pwd=secret",
        "http://127.0.0.1/video?user=admin&pwd=at@secret",
        "rtsp://127.0.0.1/user=admin_password=secret_channel=1.sdp",
    ],
)
def test_password_is_only_in_the_address(address):
    (source,) = find_sources([address])
    assert (source.source_type, source.address) == ("live", address)
    assert "secret" not in repr(source)


def test_existing_path_is_neither_a_glob_nor_a_camera(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "0").mkdir()
    for name in "[ab].jpg", "a.jpg", "0/c.MP4", "0/c.txt":
        (tmp_path / name).touch()
    sources = find_sources(["[ab].jpg", "0", "1", "[a].jpg", "a.jpg"])
    assert [(source.stem, source.source_type) for source in sources] == [
        ("[ab]", "image"),
        ("c", "video"),
        ("camera-1", "live"),
        ("a", "image"),
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [("", "no such file"), ("a.jpg", "no such file"), ("*.jpg", "matches no"), (".", "holds no")],
)
def test_spec_without_sources_is_an_error(tmp_path, monkeypatch, spec, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FormatError, match=message):
        find_sources([spec])
