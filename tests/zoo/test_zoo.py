import dataclasses
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.toy_models import RED, render_patches

import darkcl
from darkcl.errors import DarkclError
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.importer import build_graph, import_cfg
from darkcl.frontends.darknet.weights import save_weights
from darkcl.ir.losses import YoloLoss
from darkcl.ir.weights import generate_weights
from darkcl.zoo.catalog import PUBLISHED_MODELS, Download
from darkcl.zoo.loading import warn_if_mask_mismatch
from darkcl.zoo.locate import locate_model_files

WEIGHTS = bytes(range(256)) * 1000


class WeightsRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        content, fault = WEIGHTS, self.server.fault
        self.send_response(404 if fault == "gone" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[:999], "wrong": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), WeightsRequestHandler) as server:
        server.requests, server.fault = [], None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        download = Download(
            f"http://127.0.0.1:{server.server_port}/yolov3-tiny.weights",
            ("another version", hashlib.sha256(WEIGHTS).hexdigest()),
            len(WEIGHTS),
        )
        for name, model in PUBLISHED_MODELS.items():
            monkeypatch.setitem(PUBLISHED_MODELS, name, model._replace(weights=download))
        yield server
        server.shutdown()


def test_named_model_downloads_its_weights_once(server, capsys):
    files = locate_model_files("yolov3-tiny")
    assert files.weights.read_bytes() == WEIGHTS
    assert capsys.readouterr().err == ""  # no progress bar, since stderr is not a terminal
    assert locate_model_files("YOLOv3-tiny") == files
    assert server.requests == ["yolov3-tiny.weights"]


def test_corrupt_cached_file_is_downloaded_again(server):
    locate_model_files("yolov3-tiny").weights.write_bytes(b"half")
    assert locate_model_files("yolov3-tiny").weights.read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("fault", "reason"), [("cut", "cut off"), ("wrong", "wrong checksum"), ("gone", "404")]
)
def test_failed_download_leaves_no_file(server, tmp_path, fault, reason):
    server.fault = fault
    with pytest.raises(DarkclError, match=reason):
        locate_model_files("yolov3-tiny")
    assert not list((tmp_path / "models").iterdir())


def test_offline_error_gives_url_and_cache_path(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(DarkclError, match="cannot be reached") as raised:
        locate_model_files("yolov3-tiny")
    path = tmp_path / "models/yolov3-tiny.weights"
    assert f"{server.server_port}/{path.name}\n    as {path}" in str(raised.value)
    path.write_bytes(WEIGHTS)
    assert locate_model_files("yolov3-tiny").weights == path


@pytest.mark.parametrize(
    ("name", "byte_count"),
    [
        ("yolov3-tiny", 35_434_956),
        ("yolov4-tiny", 24_251_276),
        ("yolov3", 248_007_048),
        ("yolov4", 257_717_640),
    ],
)
def test_named_model_expects_official_weights_size_offline(server, tmp_path, name, byte_count):
    (tmp_path / "page.weights").write_text("<html>")
    with pytest.raises(DarkclError, match=f"expected {byte_count:,} bytes"):
        darkcl.load(name, tmp_path / "page.weights")
    assert not server.requests


def test_named_model_runs_offline_with_weights_file(server, tmp_path):
    darknet_model = import_cfg(
        read_cfg(locate_model_files("yolov3-tiny", download_weights=False).cfg)
    )
    save_weights(tmp_path / "my.weights", darknet_model, generate_weights(darknet_model.graph))
    model = darkcl.load("yolov3-tiny", tmp_path / "my.weights", size=32, precision="fp32")
    assert model.candidates(render_patches({(0, 0): RED}), 0).shape == (15, 85)
    assert (model.names[2], model.names[79]) == ("car", "toothbrush")
    assert not server.requests


def test_named_model_needs_no_writable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path / "file/cache"))
    files = locate_model_files("yolov4-tiny", tmp_path / "my.weights")
    assert build_graph(read_cfg(files.cfg)).class_count == len(files.names.read_text().splitlines())


@pytest.mark.parametrize("name", PUBLISHED_MODELS)
def test_generated_cfg_equals_official_cfg_for_inference(shared, server, tmp_path, name):
    text = (shared / f"data/cfg/alexeyab/{name}.cfg").read_text()
    if name == "yolov3-tiny":
        text = text.replace("mask = 0,1,2", "mask = 1,2,3")
    (tmp_path / "official.cfg").write_text(text)
    files = locate_model_files(name, download_weights=False)
    (actual, actual_metadata), (expected, expected_metadata) = (
        import_cfg(read_cfg(p)) for p in (files.cfg, tmp_path / "official.cfg")
    )
    assert (actual.nodes, actual.parameters) == (expected.nodes, expected.parameters)
    assert actual_metadata.options.letter_box == expected_metadata.options.letter_box
    assert list(actual.heads) == [
        dataclasses.replace(head, loss=YoloLoss()) for head in expected.heads
    ]
    assert files.names.read_bytes() == (shared / "data/cfg/coco.names").read_bytes()


def test_misspelled_model_name_gets_suggestion():
    with pytest.raises(DarkclError, match="did you mean yolov4-tiny"):
        locate_model_files("yolov4tiny")


def test_directory_named_traffic_does_not_shadow_built_in_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "traffic").mkdir()
    assert locate_model_files("traffic") == locate_model_files()


@pytest.mark.parametrize("has_official_weights", [True, False])
def test_official_tiny_weights_with_official_mask_warn(
    server, tmp_path, caplog, has_official_weights
):
    files = locate_model_files("yolov3-tiny")
    if not has_official_weights:
        files.weights.write_bytes(WEIGHTS[::-1])
    warn_if_mask_mismatch(files, build_graph(read_cfg(files.cfg)))
    assert "mask = 1,2,3" not in caplog.text
    cfg = tmp_path / "official.cfg"
    cfg.write_text(files.cfg.read_text().replace("mask=1,2,3", "mask=0,1,2"))
    warn_if_mask_mismatch(files._replace(cfg=cfg), build_graph(read_cfg(cfg)))
    assert ("mask = 1,2,3" in caplog.text) == has_official_weights
