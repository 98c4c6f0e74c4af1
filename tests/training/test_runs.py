"""Complete runs of one tiny detector, whose kernels are compiled once."""

import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from support.shapes import DETECTOR, NAMES, write_dataset

import darkcl
from darkcl.cli.main import main
from darkcl.training.run_directory import RunDirectory

MPIEXEC = shutil.which(
    "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
)
needs_mpi = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs MPI")
RESULT_FILE_NAMES = ("best.weights", "last.weights", "log.csv", "resume.npz", "model.cfg")

# Trains, and kills one rank after iteration 70.
KILLED_RUN_SCRIPT = """
import os, sys, darkcl
from darkcl.training.trainer import Trainer
data, out, cfg, rank = sys.argv[1:]
queue_update = Trainer.queue_update
def update_and_kill(self):
    queue_update(self)
    if self.iteration == 70 and os.environ.get("PMI_RANK", "0") == rank:
        os.kill(os.getpid(), 9)
Trainer.queue_update = update_and_kill
darkcl.train(data, out, cfg, subdivisions=1 if rank == "1" else 2)
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def cfg(data):
    data.with_name("tiny.cfg").write_text(DETECTOR)
    return data.with_name("tiny.cfg")


@pytest.fixture(scope="module")
def trained(data, cfg, tmp_path_factory):
    return darkcl.train(data, tmp_path_factory.mktemp("run"), cfg)


@pytest.fixture(autouse=True)
def skip_chart_rendering(monkeypatch, trained):
    """Skip rendering, which `trained` has already exercised."""
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **options: path.touch())


def have_equal_results(directory, other):
    return all(
        (directory / name).read_bytes() == (other / name).read_bytes() for name in RESULT_FILE_NAMES
    )


def read_parameters(path):
    return np.fromfile(path, "<f4", offset=20)


def test_run_learns_and_saves_a_loadable_model(trained, data):
    assert trained.best > 0.9
    with (trained.directory / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["iteration"]) for row in rows] == list(range(1, 151))
    assert max(float(row["map50"] or 0) for row in rows) == pytest.approx(trained.best, abs=1e-5)
    assert Image.open(trained.directory / "chart.png").width > 400
    label = int((data.parent / "obj/1-0.txt").read_text()[0])
    detections = darkcl.load(trained).detect(data.parent / "obj/1-0.png", 0.1)
    assert detections.labels[0] == NAMES[label]


def test_eval_repeats_the_best_score(trained, data, tmp_path, capsys):
    report = tmp_path / "scores.json"
    model = ["--model", str(trained.directory)]
    assert main(["eval", str(data), *model, "--json", str(report), "--out", str(tmp_path)]) == 0
    scores = json.loads(report.read_text())
    assert scores["map50"] == pytest.approx(trained.best)
    assert [c["name"] for c in scores["classes"]] == list(NAMES)
    assert f"mAP@0.5 {trained.best:.4f}" in capsys.readouterr().out
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "confusion.png",
        "precision_recall.png",
    }


def test_eval_matches_classes_by_name_and_skips_broken_images(trained, data, tmp_path):
    copy = shutil.copytree(data.parent, tmp_path / "data")
    (copy / "obj.names").write_text("Blue\nred")
    for file in copy.glob("obj/*.txt"):
        file.write_text(f"{1 - int(file.read_text()[0])}{file.read_text()[1:]}")
    assert darkcl.evaluate(copy, trained).map50 == pytest.approx(trained.best)
    (copy / "obj/1-3.png").write_bytes(b"")
    scores = darkcl.evaluate(copy, trained)
    assert (scores.images, scores.skipped_image_count) == (11, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGKILL")
def test_killed_run_resumes_to_the_same_bytes(trained, data, cfg, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN_SCRIPT, data, tmp_path, cfg, "0"])
    assert killed.returncode == -signal.SIGKILL
    assert len(RunDirectory(tmp_path).read_checkpoint().history_rows) == 60
    assert main(["train", str(data), "--out", str(tmp_path), "--resume"]) == 0
    assert have_equal_results(tmp_path, trained.directory)


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGHUP"])
def test_signal_saves_the_interrupted_step(trained, data, cfg, tmp_path, signal_name):
    if signal.getsignal(getattr(signal, signal_name, signal.SIGINT)) == signal.SIG_IGN:
        pytest.skip(f"{signal_name} is ignored, as under nohup")

    def raise_signal(report):
        if report.iteration == 21:
            signal.raise_signal(getattr(signal, signal_name, signal.SIGINT))

    with pytest.raises(KeyboardInterrupt):
        darkcl.train(data, tmp_path, cfg, on_step=raise_signal)
    assert 21 <= len(RunDirectory(tmp_path).read_checkpoint().history_rows) < 30
    darkcl.train(data, tmp_path, cfg, resume=True)
    assert have_equal_results(tmp_path, trained.directory)


def test_full_disk_preserves_the_last_checkpoint(trained, data, cfg, tmp_path, monkeypatch):
    def raise_disk_full(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(darkcl.DarkclError, match="iteration 15"):
        darkcl.train(
            data, tmp_path, cfg, on_evaluation=lambda _: patch.setattr(np, "savez", raise_disk_full)
        )
    darkcl.train(data, tmp_path, resume=True)
    assert have_equal_results(tmp_path, trained.directory)


def test_finished_run_is_extended_or_archived(trained, data, cfg, tmp_path):
    out = shutil.copytree(trained.directory, tmp_path / "run")
    assert darkcl.train(data, out, resume=True).best == trained.best
    assert have_equal_results(out, trained.directory)
    tuned = darkcl.train(data, out, out, weights=out, iterations=10, lr=1e-4)
    assert have_equal_results(out / "earlier-1", trained.directory)
    assert (tuned.iterations, tuned.best > 0.8) == (10, True)
    assert darkcl.train(data, out, resume=True, iterations=14).iterations == 14


def test_nan_loss_stops_the_run_and_preserves_finite_weights(trained, data, tmp_path):
    out = shutil.copytree(trained.directory, tmp_path / "run")
    with pytest.raises(darkcl.DarkclError, match=r"NaN .* lower learning rate .* iteration 150"):
        darkcl.train(data, out, resume=True, iterations=300, lr=1e30)
    assert (out / "last.weights").read_bytes() == (trained.directory / "last.weights").read_bytes()


def test_invalid_inputs_are_reported_before_the_first_step(data, cfg, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["train", str(data), "--out", str(tmp_path / "file/run")]) == 1
    assert "cannot write to" in capsys.readouterr().err
    copy = shutil.copytree(data.parent, tmp_path / "data")
    (copy / "obj/0-7.txt").write_text("\n0 10 20 30 40\n")
    assert main(["train", str(copy), "--out", str(tmp_path / "run")]) == 1
    assert "0-7.txt:2: " in capsys.readouterr().err
    assert main(["check", str(copy), "--model", str(cfg), "--out", str(tmp_path)]) == 1
    assert "0-7.txt:2: " in capsys.readouterr().out
    assert Image.open(tmp_path / "samples.jpg").width > 800


def test_directory_of_another_format_is_not_resumed(trained, data, tmp_path):
    (tmp_path / "run.json").write_text('{"format": 2}')
    with pytest.raises(darkcl.FormatError, match="has format 2"):
        darkcl.train(data, tmp_path, resume=True)


@needs_mpi
def test_two_ranks_match_two_subdivisions(data, cfg, tmp_path):
    darkcl.train(data, tmp_path / "one", cfg, iterations=10)
    command = ["train", data, "--model", cfg, "--iterations", "10", "--subdivisions", "1"]
    launcher = [MPIEXEC, "-n", "2", sys.executable, "-m", "darkcl"]
    subprocess.run([*launcher, *command, "--out", tmp_path / "two"], check=True, timeout=120)
    one, two = (read_parameters(tmp_path / name / "last.weights") for name in ("one", "two"))
    assert np.linalg.norm(one - two) < 1e-4 * np.linalg.norm(one)


@needs_mpi
def test_killed_rank_aborts_the_job(data, cfg, tmp_path):
    command = [
        MPIEXEC,
        "-n",
        "2",
        sys.executable,
        "-c",
        KILLED_RUN_SCRIPT,
        data,
        tmp_path,
        cfg,
        "1",
    ]
    assert subprocess.run(command, capture_output=True, timeout=120).returncode
    assert len(RunDirectory(tmp_path).read_checkpoint().history_rows) == 60


@needs_mpi
def test_mpi_job_is_rejected_in_a_locked_directory(data, cfg, tmp_path):
    command = [MPIEXEC, "-n", "2", sys.executable, "-m", "darkcl", "train", data, "--out", tmp_path]
    jobs = []

    def start_job(evaluation):
        jobs.append(subprocess.run(command, capture_output=True, text=True, timeout=120))

    darkcl.train(data, tmp_path, cfg, iterations=2, on_evaluation=start_job)
    assert (jobs[0].returncode != 0, "another darkcl train" in jobs[0].stderr) == (True, True)
    assert not (tmp_path / "earlier-1").exists()


def test_classifier_learns_from_class_directories(tmp_path):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(("red", "green", "blue")):
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(20):
            pixels = rng.integers(100, size=(6, 6, 3)) + 100 * np.eye(3)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"data/{name}/{index}.png")
    result = darkcl.train(tmp_path / "data", tmp_path / "run", size=6, iterations=60, lr=0.02)
    scores = darkcl.evaluate(tmp_path / "run/held_out.txt", result, top=2)
    assert (result.best, scores.images, scores.top1, scores.top_k) == (1, 6, 1, 1)
    assert darkcl.load(result).classify(tmp_path / "data/green/0.png")[0].name == "green"
