"""Training loses no result and no file of the user's, and resumes only what fits its checkpoint."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.shapes import DETECTOR, write_dataset, write_images

import darkcl
from darkcl.cli.main import main

NEW_RUN = "data --model tiny.cfg --iterations 2"


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """Two finished runs: `run` on `data`, and `held` on `images`, which has no validation list."""
    directory = tmp_path_factory.mktemp("template")
    write_dataset(directory / "data", 8, 2)
    write_images(directory / "images", 30)
    (directory / "tiny.cfg").write_text(DETECTOR)
    for data, out in ("data", "run"), ("images", "held"):
        darkcl.train(directory / data, directory / out, directory / "tiny.cfg", iterations=2)
    return directory


@pytest.fixture(autouse=True)
def copy_template(template_directory, tmp_path, monkeypatch):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_train(capsys):
    """Return a function that gives the exit status and stderr of `darkcl train`."""

    def run_command(arguments):
        return main(["train", *arguments.split()]), capsys.readouterr().err

    return run_command


@pytest.fixture
def open_files(monkeypatch):
    """Return a set of paths that cannot be replaced or moved, like open files on Windows."""
    paths, replace = set(), os.replace

    def replace_unless_open(source, destination):
        if paths & {Path(source), Path(destination)}:
            raise PermissionError(13, "Access is denied", str(destination))
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    return paths


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def count_log_rows(path):
    return len(Path(path).read_text().splitlines()) - 1


def read_held_out_names():
    return {Path(line).name for line in Path("held/held_out.txt").read_text().splitlines()}


def convert_to_0_2_0(directory):
    """Remove what darkcl 0.2.0 did not write."""
    record = json.loads(Path(directory, "run.json").read_text())
    Path(directory, "run.json").write_text(json.dumps({"format": 1, "options": record["options"]}))
    Path(directory, ".darkcl-files.json").unlink()


@pytest.fixture(params=["current", "0.2.0"])
def writer_version(request):
    if request.param == "0.2.0":
        for directory in "run", "held":
            convert_to_0_2_0(directory)


def test_resume_without_state_keeps_the_results(run_train, writer_version):
    Path("run/resume.npz").unlink()
    expected = read_files("run")
    status, stderr = run_train("data --out run --resume")
    assert (status, "resume.npz is missing" in stderr) == (1, True)
    assert read_files("run") == expected


def test_resume_before_the_first_checkpoint_starts_again(run_train):
    def raise_error(report):
        raise RuntimeError("crash")

    with pytest.raises(RuntimeError):
        darkcl.train("data", "new", "tiny.cfg", iterations=2, on_step=raise_error)
    assert run_train("data --out new --resume")[0] == 0
    assert Path("new/last.weights").read_bytes() == Path("run/last.weights").read_bytes()


@pytest.mark.parametrize("names", ["blue\nred", "red\ngreen"])
def test_resume_with_other_class_names_is_rejected(run_train, writer_version, names):
    Path("data/obj.names").write_text(names)
    expected = read_files("run")
    status, stderr = run_train("data --out run --resume --iterations 4")
    assert (status, "class names differ" in stderr) == (2, True)
    assert read_files("run") == expected


def test_resume_keeps_the_held_out_images(run_train, writer_version):
    first_name, *other_names = sorted(read_held_out_names())
    assert run_train("images --out held --resume --iterations 3")[0] == 0  # the data set has moved
    assert read_held_out_names() == {first_name, *other_names}
    Path("images", first_name).unlink()
    write_images(Path("images"), 7, seed=5)
    status, stderr = run_train("images --out held --resume --iterations 4")
    assert (status, read_held_out_names()) == (0, set(other_names))
    assert "34 training and 2 validation images" in stderr


def test_0_2_0_run_keeps_its_held_out_images_when_images_are_added(run_train, tmp_path):
    convert_to_0_2_0("held")
    expected = read_held_out_names()
    Path("held/held_out.txt").write_text("".join(f"{tmp_path}/images/{n}\n" for n in expected))
    write_images(Path("images"), 7, seed=5)
    assert run_train("images --out held --resume --iterations 3")[0] == 0
    assert read_held_out_names() == expected


def test_trained_image_under_a_held_out_name_is_not_held_out(run_train):
    held_out_names = read_held_out_names()
    trained_path = next(p for p in Path("images").glob("*.png") if p.name not in held_out_names)
    for name in held_out_names:
        shutil.copyfile(trained_path, Path("images", name))
    status, stderr = run_train("images --out held --resume --iterations 3")
    assert (status, "none of the 3 images that this run held out" in stderr) == (2, True)


def test_resume_without_the_validation_list_is_rejected(run_train, writer_version):
    Path("data/obj.data").write_text("train=train.txt\nnames=obj.names")
    status, stderr = run_train("data --out run --resume --iterations 3")
    assert (status, "would have been trained on" in stderr) == (2, True)


def test_resume_reports_missing_or_unused_weights(run_train):
    status, stderr = run_train("data --out run --resume --weights missing.weights")
    assert (status, "missing.weights: no such file" in stderr) == (1, True)
    status, stderr = run_train("data --out run --resume --weights held")
    assert (status, "--weights held is not used" in stderr) == (0, True)


def test_second_run_in_one_directory_is_rejected(run_train):
    results = []

    def start_second_run(evaluation):
        files = read_files("new")
        results.extend(run_train(f"{NEW_RUN} --out new {flag}") for flag in ("", "--resume"))
        assert read_files("new") == files

    darkcl.train("data", "new", "tiny.cfg", iterations=2, on_evaluation=start_second_run)
    assert [(status, "another darkcl train" in text) for status, text in results] == [(1, True)] * 2
    assert Path("new/best.weights").read_bytes() == Path("run/best.weights").read_bytes()


def test_lock_is_released_when_its_process_is_killed(run_train):
    script = (
        "import darkcl\n"
        "darkcl.train('data', 'new', 'tiny.cfg', iterations=2, on_evaluation=lambda _: input('!'))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert process.stdout.read(1) == b"!"
            with pytest.raises(darkcl.DarkclError, match="another darkcl train"):
                darkcl.train("data", "new", resume=True)
        finally:
            process.kill()
            process.wait()
    assert run_train("data --out new --resume --iterations 3")[0] == 0


def test_open_files_do_not_stop_training(run_train, open_files):
    previous = read_files("run")
    names = ["log.csv", "chart.png", "last.weights", "resume.npz"]
    open_files.update(Path("run", name) for name in names)
    status, stderr = run_train("data --out run --resume --iterations 4 --eval-every 1")
    assert (status, count_log_rows("run/log-2.csv")) == (0, 4)
    alternate_names = {"log-2.csv", "chart-2.png", "last-2.weights", "resume-2.npz"}
    assert set(read_files("run")) - set(previous) == alternate_names
    assert all(stderr.count(name) == 1 for name in alternate_names)
    assert all(read_files("run")[name] == previous[name] for name in names)

    open_files.clear()
    status, stderr = run_train("data --out run --resume --iterations 5")
    assert (status, "Resuming after iteration 4" in stderr) == (0, True)
    assert (set(read_files("run")), count_log_rows("run/log.csv")) == (set(previous), 5)


def test_new_run_archives_a_run_whose_log_is_open(run_train, open_files):
    previous = read_files("run")
    open_files.add(Path("run/best.weights"))
    status, stderr = run_train(f"{NEW_RUN} --out run --seed 1")
    assert (status, "best.weights: it is open" in stderr, read_files("run")) == (1, True, previous)
    open_files.clear()
    open_files.add(Path("run/log.csv"))
    assert run_train(f"{NEW_RUN} --out run --seed 1")[0] == 0
    assert Path("run/earlier-1/log.csv").read_bytes() == previous["log.csv"]
    assert Path("run/log-2.csv").read_bytes() != previous["log.csv"]


@pytest.mark.parametrize("directory", ["new", "held"])
def test_users_log_and_chart_are_not_replaced(run_train, directory):
    user_files = {"log.csv": b"my,log\n", "chart.png": b"my chart", "held_out.txt": b"my list\n"}
    Path(directory).mkdir(exist_ok=True)
    for name, content in user_files.items():
        Path(directory, name).write_bytes(content)
    status, stderr = run_train(f"images --model tiny.cfg --iterations 2 --out {directory}")
    assert (status, "log-2.csv" in stderr) == (0, True)
    assert run_train(f"images --out {directory} --resume --iterations 3")[0] == 0
    assert user_files.items() <= read_files(directory).items()
    assert count_log_rows(f"{directory}/log-2.csv") == 3


@pytest.mark.parametrize("name", ["model.cfg", "model.names", "best.weights", "run.json"])
@pytest.mark.parametrize("directory", ["new", "run"])
def test_users_file_with_a_model_name_is_not_replaced(run_train, name, directory):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, name).write_text("mine")
    expected = read_files(directory)
    status, stderr = run_train(f"{NEW_RUN} --out {directory}")
    assert (status, f"{name} was not written by darkcl" in stderr) == (1, True)
    assert read_files(directory) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        "data --model held/model.cfg",
        "data --model tiny.cfg --weights held/best.weights",
        "data --model tiny.cfg --names held/model.names",
        "held/held_out.txt --model tiny.cfg",
    ],
)
def test_input_in_the_output_directory_is_not_replaced(run_train, arguments):
    expected = read_files("held")
    status, stderr = run_train(f"{arguments} --out held")
    assert (status, "is an input" in stderr) == (1, True)
    assert read_files("held") == expected


def test_new_run_archives_every_file_of_a_0_2_0_run(run_train):
    convert_to_0_2_0("held")
    expected = read_files("held")
    assert run_train(f"{NEW_RUN} --out held")[0] == 0
    assert expected.items() <= read_files("held/earlier-1").items()
