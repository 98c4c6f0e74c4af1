import numpy as np
import onnxruntime
import pytest
from support.networks import assert_close, format_cfg, generate_weights_and_input, import_layers

import darkcl
from darkcl.cli.main import main
from darkcl.frontends.darknet.weights import save_weights

LAYERS = (
    "[convolutional] filters=14 size=3 pad=1 batch_normalize=1 activation=leaky "
    "[maxpool] stride=2 [yolo] classes=2 num=2 anchors=2,3,4,5",
    *(8, 6, 3),
)


@pytest.fixture
def cfg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = import_layers(*LAYERS)
    save_weights("my.net.weights", model, generate_weights_and_input(model.graph)[0])
    (tmp_path / "my.net.cfg").write_text(format_cfg(*LAYERS))
    return tmp_path / "my.net.cfg"


def test_info_needs_no_weights(cfg, capsys):
    cfg.with_suffix(".weights").unlink()
    assert main(["info", "--model", str(cfg), "--size", "800x600"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1:4] == [
        "0 convolutional 3x3/1 norm leaky 800x600x14 434 0.363",
        "1 maxpool 2x2/2 400x300x14",
        "2 yolo 240,000 boxes 400x300x14",
    ]
    assert "434 weights, in a file of 1,756 bytes" in lines
    assert any(line.startswith("0+1 ") for line in lines)  # the pool is fused
    assert "MiB of device memory" in lines[-1]


def test_exported_model_matches_darkcl(cfg):
    model = darkcl.load(cfg, precision="fp32")
    x = np.random.default_rng(0).random((3, 3, 6, 8), np.float32)

    def run_onnx(path):
        return onnxruntime.InferenceSession(path).run(None, {"images": x})

    assert main(["export", "--model", str(cfg)]) == 0
    assert_close(run_onnx("my.net.onnx"), model.forward(x))
    assert (
        main(["export", "--model", str(cfg), "--boxes", "--batch", "3", "--out", "a/b.onnx"]) == 0
    )
    assert_close(run_onnx("a/b.onnx")[0], model.session.compute_array_candidates(x, -1))


def test_export_does_not_overwrite_model_files(cfg, capsys):
    before = cfg.with_suffix(".weights").read_bytes()
    assert main(["export", "--model", str(cfg), "--out", "my.net.weights"]) == 1
    assert "is an input" in capsys.readouterr().err
    assert cfg.with_suffix(".weights").read_bytes() == before


@pytest.mark.parametrize("command", ["info", "export"])
def test_mismatched_weights_fail_with_error_message(command, cfg, capsys):
    cfg.with_suffix(".weights").write_bytes(bytes(100))
    assert main([command, "--model", str(cfg)]) == 1
    assert "has 100 bytes; the cfg needs" in capsys.readouterr().err
    assert not list(cfg.parent.glob("*.onnx"))
