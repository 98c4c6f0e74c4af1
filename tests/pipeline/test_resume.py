import json
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
from PIL import Image
from support.media import write_video
from support.scenes import render_squares

from darkcl.cli.job_output import ProgressCallbacks
from darkcl.pipeline import resume

COMMANDS = {"detect": ["detect", "--track"], "count": ["count", "--line", "0,64,128,64"]}
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([f"{sys.prefix}/bin", os.defpath]))


@pytest.fixture
def clips(tmp_path):
    directory = tmp_path / "clips"
    directory.mkdir()
    for down_count in range(4):
        write_video(
            directory / f"{down_count}.mp4", [render_squares(n, down_count) for n in range(20)]
        )
    Image.fromarray(render_squares(9)).save(directory / "photo.png")


def make_arguments(command, out, *options):
    named = "--json", f"{out}/all.json", "--csv", f"{out}/all.csv"
    return *COMMANDS[command], "clips", "--out", out, *named, *options


def read_results(out):
    files = [path for path in Path(out).iterdir() if path.name != ".darkcl-finished"]
    return {path.name: path.suffix in (".json", ".csv") and path.read_text() for path in files}


def get_video_times(out):
    return {path.name: path.stat().st_mtime_ns for path in Path(out).glob("*.mp4")}


@pytest.mark.parametrize("command", COMMANDS)
def test_resumed_job_skips_finished_sources_and_gives_same_results(
    darkcl_main, clips, monkeypatch, command
):
    assert darkcl_main(*make_arguments(command, "complete")) == 0

    def interrupt_in_third_video(callbacks, frame):
        if frame.source.path.name == "2.mp4":
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(ProgressCallbacks, "on_frame", interrupt_in_third_video)
        assert darkcl_main(*make_arguments(command, "out")) == 130
    assert json.loads(Path("out/all.json").read_text())
    assert read_results("out") != read_results("complete")
    before = get_video_times("out")
    assert darkcl_main(*make_arguments(command, "out", "--resume")) == 0
    assert read_results("out") == read_results("complete")
    assert all(get_video_times("out")[name] == before[name] for name in ("0.mp4", "1.mp4"))


def test_changed_source_output_or_option_is_processed_again(darkcl_main, clips):
    def list_repeated_videos(*options):
        before = get_video_times("out")
        assert darkcl_main(*make_arguments("count", "out", *options)) == 0
        return sorted(
            name[0] for name, date in get_video_times("out").items() if date != before.get(name)
        )

    assert list_repeated_videos() == list("0123")
    assert list_repeated_videos("--resume") == []
    assert json.loads(Path("out/all.json").read_text())["total"] == 10
    Path("out/1.json").write_text("{")
    shutil.copy("clips/0.mp4", "clips/3.mp4")
    assert list_repeated_videos("--resume") == ["1", "3"]
    assert list_repeated_videos("--resume", "--threshold", "0.5") == list("0123")
    assert list_repeated_videos("--threshold", "0.5") == list("0123")


def test_skipped_single_video_keeps_named_files(darkcl_main, clips, capsys):
    options = *COMMANDS["count"], "clips/2.mp4", "--json", "a.json", "--csv", "a.csv", "--resume"
    for _ in range(2):
        assert darkcl_main(*options) == 0
        assert json.loads(Path("a.json").read_text())["total"] == 3
    assert "Skipped 1 of 1" in capsys.readouterr().err


@pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")
@pytest.mark.parametrize("command", COMMANDS)
def test_mpi_ranks_give_same_results_as_one_process(darkcl_main, start, clips, command):
    pytest.importorskip("mpi4py")
    Path("clips/broken.mp4").write_text("not a video")
    assert darkcl_main(*make_arguments(command, "alone")) == 1
    assert start(*make_arguments(command, "ranks"), launcher=[MPIEXEC, "-n", "2"]).wait(120) == 1
    assert read_results("ranks") == read_results("alone")
    assert Path("log").read_text().count("broken.mp4") == 1


@pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")
def test_mpi_job_aborts_only_if_rank_exits_early(start, clips):
    pytest.importorskip("mpi4py")
    launcher = [MPIEXEC, "-n", "2"]
    assert start(*make_arguments("detect", "out"), launcher=launcher).wait(120) == 0
    with socket.create_server(("127.0.0.1", 0)) as listener:  # Only the root rank serves.
        arguments = make_arguments("detect", "out", "--serve", str(listener.getsockname()[1]))
        assert start(*arguments, launcher=launcher).wait(120) != 0


def test_built_in_model_is_identified_by_content(tmp_path, monkeypatch):
    monkeypatch.setattr(resume, "BUILT_IN_CFG_PATH", cfg := tmp_path / "traffic.cfg")
    cfg.write_text("[net]")
    fingerprint = resume.get_model_fingerprint(cfg)
    os.utime(cfg, (1, 1))
    assert resume.get_model_fingerprint(cfg) == fingerprint
    cfg.write_text("[net] ")
    assert resume.get_model_fingerprint(cfg) != fingerprint
