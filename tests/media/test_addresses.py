"""Credentials, names and TLS of network sources, and the mode of a macOS webcam."""

import ssl
import sys
from pathlib import Path

import av
import pytest
import trustme
from support.cameras import Camera, render_frame_index
from support.file_server import serve_directory
from support.recordings import LINE, encode_video, read_json, render_frames

import darkcl
from darkcl.compat.command.main import main as darknet_main

SECRET = "Zq7xW2"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def tls_context(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context


def assert_no_leak(capsys):
    assert SECRET not in "".join(capsys.readouterr())
    for path in Path().rglob("*"):
        assert SECRET not in str(path)
        assert path.is_dir() or SECRET.encode() not in path.read_bytes()


def test_credentials_in_the_path_or_query_are_never_written(darkcl_main, capsys):
    resources = [
        f"/user=admin_password={SECRET}_channel=1_stream=0.sdp",
        f"/user=admin&psw={SECRET}",
        f"/auth={SECRET}/live",
        f"/admin/{SECRET}/stream1",
        f"/{SECRET}",
        f"/live;jsessionid={SECRET}",
        f"/video?loginpas={SECRET}&channel=3",
        f"/video?pwd=a@{SECRET}",
        f"/password=a@{SECRET}",
        f"/psw=a@{SECRET}.b/live",
        f"/a@{SECRET}",
        f"/video#{SECRET}",
    ]
    with Camera(lambda number: render_frames()[number % 30]) as camera:
        urls = [camera.url.removesuffix("/camera") + resource for resource in resources]
        options = "--line", LINE, "--end", 0.2, "--json", "all.json", "--no-draw"
        darkcl_main("count", *urls, *options)
    names = [summary["source"] for summary in read_json("all.json")["sources"]]
    assert len(set(names)) == len(names) >= len(resources) - 1
    assert_no_leak(capsys)


@pytest.mark.parametrize(
    "address",
    [
        f"rtsp:/admin:{SECRET}@127.0.0.1/live",
        f"rtsp//admin:{SECRET}@127.0.0.1/live",
        f"rtsp:admin:{SECRET}@127.0.0.1/live",
        f"rtsp:\\\\admin:{SECRET}@127.0.0.1\\live",
        f"admin:{SECRET}@127.0.0.1/live",
        f" rtsp://admin:{SECRET}@127.0.0.1/live",
        f"127.0.0.1/video?pwd={SECRET}",
        f"rtps://admin:{SECRET}@127.0.0.1/live",
        f"rtps://admin:{SECRET}127.0.0.1/live",
        f"rtps://admin:a/b={SECRET}@127.0.0.1/live",
    ],
)
def test_mistyped_url_is_not_echoed(darkcl_main, capsys, address):
    assert darkcl_main("detect", address) == 1
    assert_no_leak(capsys)


def test_url_instead_of_a_path_is_not_echoed(darkcl_main, square_cfg, capsys):
    url = f"rtsp://admin:a b{SECRET}@127.0.0.1/live"
    assert darkcl_main("eval", url) == 2
    assert darkcl_main("train", url, "--out", "run") == 2
    assert darkcl_main("detect", "a.jpg", "--out", url) == 2
    with pytest.raises(SystemExit):
        darkcl_main("eval", "obj.data", url)
    Path("obj.data").write_text("classes=1")
    model_files = str(square_cfg), str(square_cfg.with_suffix(".weights"))
    assert darknet_main(["detector", "test", "obj.data", *model_files, url, "-dont_show"]) == 1
    assert darknet_main(["detector", "map", url, *model_files]) == 2
    assert darknet_main(["detector", url]) == 2
    assert_no_leak(capsys)
    model = darkcl.load(square_cfg)
    for function in darkcl.load, model.detect, lambda data: darkcl.evaluate(data, model):
        with pytest.raises(darkcl.DarkclError, match="got a URL") as caught:
            function(url)
        assert SECRET not in str(caught.value)


def test_channels_of_one_recorder_have_distinct_names(square_cfg):
    model = darkcl.load(square_cfg)
    with Camera(lambda number: render_frames()[0]) as camera:
        for query in "?channel=1", "?channel=2":
            counts = darkcl.count(camera.url + query, [LINE], model=model, end=0.1)
            assert counts.source == f"http://127.0.0.1:{camera.port}/camera{query}"


@pytest.mark.parametrize("kind", ["mjpeg", "rtsp"])
def test_tls_certificate_is_verified(darkcl_main, tls_context, monkeypatch, capsys, kind):
    options = "--end", 0.1, "--no-draw"
    with Camera(render_frame_index, kind, tls_context=tls_context) as camera:
        assert darkcl_main("detect", camera.url, *options) == 1
        assert "TLS certificate verification failed" in capsys.readouterr().err
        assert darkcl_main("detect", camera.url, *options, "--insecure") == 0
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
        assert darkcl_main("detect", camera.url, *options) == 0


def test_playlist_over_tls_uses_the_same_settings(darkcl_main, tls_context, tmp_path, monkeypatch):
    options = {"hls_time": "1", "hls_list_size": "0"}
    encode_video("index.m3u8", render_frames(), container_options=options)
    with serve_directory(tmp_path, tls_context=tls_context) as url:
        arguments = "count", f"{url}/index.m3u8", "--line", LINE, "--no-draw", "--json"
        assert darkcl_main(*arguments, "insecure.json", "--insecure") == 0
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
        assert darkcl_main(*arguments, "verified.json") == 0
    assert read_json("insecure.json")["total"] == read_json("verified.json")["total"] == 8


@pytest.mark.parametrize("rate", ["30", "25", "15"])
def test_macos_webcam_opens_in_landscape_at_a_rate_that_it_has(
    square_cfg, tmp_path, monkeypatch, rate
):
    model, open_container = darkcl.load(square_cfg), av.open
    modes = ["1280x720", "720x1280"]

    def open_avfoundation(address, format, options):
        size = options.get("video_size", modes[-1])
        assert (address, format) == ("0:none", "avfoundation")
        if size not in modes or options.get("framerate") != rate:
            raise av.error.OSError(5, "Input/output error")
        return open_container(str(tmp_path / f"{size}.ts"))

    for size in modes:
        width, height = (int(side) // 10 for side in size.split("x"))
        encode_video(tmp_path / f"{size}.ts", [render_frames()[0][:height, :width]] * 5)
    next(model.stream(tmp_path / "1280x720.ts"))  # compiled for the real platform
    monkeypatch.setattr(av, "open", open_avfoundation)
    monkeypatch.setattr(sys, "platform", "darwin")
    frame, _ = next(model.stream(0))
    assert frame.width > frame.height
