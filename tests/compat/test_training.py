import errno
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.shapes import DETECTOR, write_dataset

from darkcl.compat.command.progress import ProgressPrinter
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.importer import import_cfg
from darkcl.frontends.darknet.weights import load_weights, save_weights
from darkcl.frontends.darknet.weights_file import open_weights
from darkcl.ir.weights import generate_weights
from darkcl.training import memory
from darkcl.training.trainer import Trainer

TRAIN = "detector train obj.data net.v2.cfg -dont_show"
STEP = (
    r"\n (\d+): [\d.]+, [\d.]+ avg loss, [\d.]+ rate, [\d.]+ seconds, (\d+) images, "
    r"[\d.]+ hours left\n"
)


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path)
    write_cfg()


def write_cfg(**keys):
    text = DETECTOR
    for key, value in keys.items():
        text = re.sub(rf"(?m)^{key}=.*", f"{key}={value}", text, count=1)
    Path("net.v2.cfg").write_text(text)
    return import_cfg(read_cfg("net.v2.cfg"))


def parse_iterations(out):
    return [int(iteration) for iteration, _ in re.findall(STEP, out)]


def read_backup_image_counts():
    return {path.name: open_weights(path).seen_image_count for path in Path("backup").iterdir()}


def read_parameters(path):
    return np.fromfile(path, np.float32, offset=20)


def test_run_writes_darknets_files_and_matches_detector_map(darknet):
    Path("obj.data").write_text("saveweights=120\n" + Path("obj.data").read_text())
    status, out, _ = darknet(TRAIN, "-map -show_imgs")
    assert (status, parse_iterations(out)) == (0, list(range(1, 151)))
    scores = re.findall(r"\n mean_average_precision \(mAP@0.50\) = ([\d.]+) \n", out)
    assert len(scores) == 2
    assert float(max(scores)) > 0.8
    image_counts = read_backup_image_counts()
    assert image_counts.pop("net_best.weights") in (800, 1200)
    assert image_counts == {f"net_{n}.weights": 1200 for n in ("last", "final", "ema")} | {
        "net_120.weights": 960
    }
    assert Image.open("chart.png").size == Image.open("chart_net.png").size
    assert Image.open("aug_net.jpg").format == "JPEG"
    out = darknet("detector map obj.data net.v2.cfg backup/net_best.weights").out
    assert f"(mAP@0.50) = {max(scores)}, or" in out

    # A lower score after a resume must not replace the best weights.
    best = Path("backup/net_best.weights").read_bytes()
    model = write_cfg(max_batches=152)
    save_weights(
        "backup/net_last.weights", model, generate_weights(model.graph), seen_image_count=1200
    )
    assert parse_iterations(darknet(TRAIN, "backup/net_last.weights -map").out) == [151, 152]
    assert Path("backup/net_best.weights").read_bytes() == best
    assert len(Path("chart_net.csv").read_text().splitlines()) == 1 + 152


def test_finished_weights_need_clear(darknet):
    model = write_cfg(max_batches=2)
    save_weights("done.weights", model, generate_weights(model.graph), seen_image_count=64_000)
    status, _, err = darknet(TRAIN, "done.weights")
    assert (status, "Add -clear" in err, read_backup_image_counts()) == (1, True, {})
    assert parse_iterations(darknet(TRAIN, "done.weights -clear").out) == [1, 2]


def test_backbone_from_partial_trains_without_a_validation_list(darknet):
    model = write_cfg(max_batches=1)
    save_weights("done.weights", model, generate_weights(model.graph), seen_image_count=64_000)
    assert darknet("partial net.v2.cfg done.weights net.conv.2 2").status == 0
    assert np.array_equal(read_parameters("net.conv.2"), read_parameters("done.weights")[: -7 * 17])
    assert "holds only 2 layers" in darknet("partial net.v2.cfg net.conv.2 x 3").err
    assert darknet("partial net.v2.cfg done.weights done.weights 1").status == 1
    Path("valid.txt").unlink()
    status, out, err = darknet(TRAIN, "net.conv.2")
    assert (status, parse_iterations(out), "Loaded 2 of the 3 layers" in err) == (0, [1], True)


def test_two_devices_match_one_device(darknet):
    write_cfg(max_batches=3)
    darknet(TRAIN)
    expected = read_parameters("backup/net_final.weights")
    Path("backup/net_final.weights").unlink()
    status, out, err = darknet(TRAIN, "-gpus 0,0")
    assert (status, re.findall(STEP, out)[-1], err.count("Device:")) == (0, ("3", "24"), 2)
    assert np.allclose(read_parameters("backup/net_final.weights"), expected, atol=2e-3)


def test_failure_on_one_device_ends_the_run(darknet, monkeypatch):
    queue_update = Trainer.queue_update

    def fail_on_rank_1(self):
        if self.communicator.rank == 1:
            raise OSError("the device was lost")
        queue_update(self)

    monkeypatch.setattr(Trainer, "queue_update", fail_on_rank_1)
    status, _, err = darknet(TRAIN, "-gpus 0,0")
    assert (status, "the device was lost" in err) == (1, True)


def test_ctrl_c_saves_the_step(darknet, monkeypatch):
    on_step = ProgressPrinter.on_step

    def raise_signal_at_step_2(self, report):
        on_step(self, report)
        if report.iteration == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(ProgressPrinter, "on_step", raise_signal_at_step_2)
    status, out, err = darknet(TRAIN)
    assert (status, read_backup_image_counts()) == (
        130,
        {"net_last.weights": 8 * parse_iterations(out)[-1]},
    )
    assert "net_last.weights as the weights" in err


def test_full_disk_preserves_the_last_checkpoint(darknet, monkeypatch):
    model = write_cfg(max_batches=4)
    Path("obj.data").write_text("savelast=1\n" + Path("obj.data").read_text())

    def raise_disk_full(descriptor):
        if Path("backup/net_last.weights").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    status, _, err = darknet(TRAIN)
    assert (status, "No space left" in err, read_backup_image_counts()) == (
        1,
        True,
        {"net_last.weights": 8},
    )
    assert load_weights("backup/net_last.weights", model)


def test_second_run_with_the_same_backup_name_is_rejected(darknet, monkeypatch):
    write_cfg(max_batches=1)
    shutil.copyfile("net.v2.cfg", "other.cfg")
    commands, results, replace = [TRAIN, TRAIN.replace("net.v2", "other")], [], os.replace

    def start_other_runs(source, destination):
        replace(source, destination)
        if Path(destination).name == "net_last.weights":
            results.extend(darknet(commands.pop(0)) for _ in range(len(commands)))

    monkeypatch.setattr(os, "replace", start_other_runs)
    assert darknet(TRAIN).status == 0
    assert [result.status for result in results] == [1, 0]
    assert "another training run is saving" in results[0].err


def test_open_chart_and_weights_are_saved_under_free_names(darknet, monkeypatch):
    write_cfg(max_batches=1)
    replace = os.replace

    def replace_unless_open(source, destination):
        if Path(destination).name in ("chart.png", "chart_net.csv", "net_final.weights"):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    status, _, err = darknet(TRAIN)
    assert (status, read_backup_image_counts()["net_final-2.weights"]) == (0, 8)
    for name in "chart-2.png", "chart_net-2.csv":
        assert (Path(name).exists(), name in err) == (True, True)


def test_closed_terminal_saves_the_step(darknet, monkeypatch):
    write = sys.stdout.write

    def write_until_hangup(text):
        if "avg loss" in text:
            raise OSError(errno.EIO, "Input/output error")
        return write(text)

    monkeypatch.setattr(sys.stdout, "write", write_until_hangup)
    assert darknet(TRAIN).status == 1
    assert 0 < read_backup_image_counts()["net_last.weights"] < 80


def test_nan_stops_the_run(darknet):
    model = write_cfg(learning_rate="1e30")
    status, _, err = darknet(TRAIN)
    assert (status, "NaN" in err, "learning_rate=1e+29" in err) == (1, True, True)
    assert set(read_backup_image_counts()) <= {"net_last.weights"}
    assert all(load_weights(path, model) for path in Path("backup").iterdir())


def test_too_little_memory_names_the_subdivisions(darknet, monkeypatch):
    write_cfg(subdivisions=1)
    monkeypatch.setattr(
        memory,
        "estimate_memory_bytes",
        lambda graph, settings, _: 2**60 * (settings.mini_batch_size > 4),
    )
    status, out, err = darknet(TRAIN)
    assert (status, parse_iterations(out)) == (1, [])
    assert re.search(r"net.v2.cfg:6: .* set subdivisions=2", err)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("backup", "a file", "cannot write to backup"),
        ("obj/0-3.txt", "0 20 20 10 10", "0-3.txt:1"),
        ("net.v2.cfg", DETECTOR.replace("batch=8", "batch=1"), "set batch=64"),
        ("net.v2.cfg", DETECTOR.replace("sgdr", "sdgr"), "Did you mean sgdr"),
    ],
)
def test_invalid_inputs_are_reported_before_the_first_step(darknet, file, text, message):
    Path(file).write_text(text)
    status, out, err = darknet(TRAIN)
    assert (status, parse_iterations(out)) == (1, [])
    assert message in err


def test_classifier_train_prints_steps_and_accuracy(darknet):
    for index in range(8):
        name, color = [("cat", "red"), ("cattle", "blue")][index % 2]
        Image.new("RGB", (8, 8), color).save(f"{index}_{name}.png")
    Path("train.txt").write_text("\n".join(map(str, Path().glob("*.png"))))
    Path("obj.names").write_text("cat\ncattle\n")
    Path("obj.data").write_text("classes=2\ntrain=train.txt\nlabels=obj.names\ntop=1\nbackup=a\\b")
    net = "[net] width=8 height=8 channels=3 batch=4 max_batches=20 learning_rate=0.5"
    layers = "[avgpool] [connected] output=2 activation=linear [softmax]"
    Path("c.cfg").write_text(f"{net} {layers}".replace(" ", "\n"))
    status, out, _ = darknet("classifier train obj.data c.cfg -topk -dont_show")
    assert status == 0
    assert re.search(
        r"\n20, 10.000: [\d.]+, [\d.]+ avg, 0.500000 rate, \S+ seconds, 80 images", out
    )
    assert "accuracy top1 = 1.000000" in out
    assert (
        "\ncattle: "
        in darknet("classifier predict obj.data c.cfg a/b/c_final.weights 1_cattle.png").out
    )


def test_average_denormalize_ops_and_speed(darknet):
    model = write_cfg()
    for seed in range(3):
        save_weights(f"{seed}.weights", model, generate_weights(model.graph, seed))
    darknet("average net.v2.cfg mean.weights 0.weights 1.weights 2.weights")
    expected = np.mean([read_parameters(f"{seed}.weights") for seed in range(3)], axis=0)
    assert np.allclose(read_parameters("mean.weights"), expected, atol=1e-6)
    darknet("denormalize net.v2.cfg 0.weights plain.weights")
    Path("plain.cfg").write_text(DETECTOR.replace("batch_normalize=1", ""))
    line = "obj/0-0.png -dont_show -thresh 0.001 -ext_output"
    plain, normalized = (
        darknet(f"detect {files} {line}").out.partition("seconds")[2]
        for files in ("plain.cfg plain.weights", "net.v2.cfg 0.weights")
    )
    assert plain == normalized
    assert "left_x" in plain
    operations = 2 * 64 * (16 * 75 + 16 * 144 + 7 * 16)
    assert darknet("ops plain.cfg").out.startswith(f"Floating Point Operations: {operations}\n")
    assert re.match(r"\n3 evals, [\d.]+ Seconds\nSpeed: ", darknet("speed net.v2.cfg 3").out)
