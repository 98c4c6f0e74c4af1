import json

import pytest
from support.media import render_moving_patch, write_video
from support.networks import format_cfg

from darkcl.cli.main import main

LAYERS = "[convolutional] filters=6 size=1 groups=3 activation=linear [yolo] classes=1 anchors=4,4"


@pytest.fixture
def cfg(tmp_path):
    (tmp_path / "net.cfg").write_text(format_cfg(LAYERS))
    return str(tmp_path / "net.cfg")


def run_bench(cfg, report_path, *options):
    arguments = ["--batch", "1", "--seconds", "0.02", "--json", str(report_path), *options]
    assert main(["bench", "--model", cfg, *arguments]) == 0
    return json.loads(report_path.read_text())


def test_bench_needs_no_weights(cfg, tmp_path, capsys):
    report, printed = run_bench(cfg, tmp_path / "bench.json"), capsys.readouterr()
    [batch], [kernel] = report["batches"], report["kernels"]
    assert 0 < batch["forward_median_ms"] <= batch["forward_p99_ms"]
    assert kernel["flops"] == 2 * 9 * 7 * 6
    assert report["peak_device_bytes"] > 9 * 7 * 9 * 4
    assert kernel["kernel"] in printed.out
    assert "generated weights" in printed.err


def test_bench_json_has_keys_of_release_0_2_0(cfg, tmp_path):
    video_path = write_video(tmp_path / "a.mp4", render_moving_patch(3))
    report = run_bench(cfg, tmp_path / "bench.json", "--video", str(video_path))
    assert (
        " ".join(report) == "device precision size batches video peak_device_bytes limits kernels"
    )
    assert " ".join(report["batches"][0]) == (
        "batch forward_median_ms forward_p99_ms forward_per_second "
        "picture_median_ms picture_p99_ms pictures_per_second"
    )
    assert " ".join(report["video"]) == "path frames fps"
    assert " ".join(report["limits"]) == "flops matrix_flops bandwidth clock"
    assert " ".join(report["kernels"][0]) == "layers kernel seconds flops traffic bound share"
    assert (report["size"], report["video"]["frames"]) == ([9, 7], 3)


def test_tune_reports_each_batch_size(cfg, capsys):
    assert main(["tune", "--model", cfg, "--batch", "1", "--seconds", "0.001"]) == 0
    assert "Batch 1: " in capsys.readouterr().out
