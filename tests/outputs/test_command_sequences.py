"""Random sequences of commands in one directory lose no user file and no finished result."""

import os
import random
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from PIL import Image
from support.media import write_video
from support.scenes import render_squares, save_square_detector
from support.shapes import DETECTOR, write_dataset

from darkcl.cli.main import main

SOURCES = ["one/a.mp4", "two/a.mp4", "two/a.png", "one/log.mp4", "one/chart.png"]
USER_NAMES = ["a.json", "a.mp4", "a-2.csv", "a.png", "a.partial.json", "log.csv", "chart.png"]
KILL_AT_RENAME = """
import itertools, os, sys
from darkcl.cli.main import main
replace, numbers = os.replace, itertools.count(1)
os.replace = lambda *paths: os._exit(137) if next(numbers) == int(sys.argv[1]) else replace(*paths)
sys.exit(main(sys.argv[2:]))
"""


def write_inputs():
    for index, name in enumerate(SOURCES):
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        if path.suffix == ".png":
            Image.fromarray(render_squares(9, index % 3)).save(path)
        else:
            write_video(path, [render_squares(frame, index % 3) for frame in range(25)])
    write_dataset(Path("data"), 8, 2)
    Path("tiny.cfg").write_text(DETECTOR)
    Path("out").mkdir()
    return save_square_detector(Path())


def choose_command(generator, cfg):
    """Return the arguments, and a key that is equal for runs that may replace each other."""
    resume = ["--resume"] if generator.random() < 0.3 else []
    command = generator.choice(["detect", "detect", "count", "count", "train"])
    if command == "train":
        seed = generator.randrange(10**6)
        options = resume or ["--seed", str(seed)]
        arguments = "train", "data", "--model", "tiny.cfg", "--iterations", "2", *options
        return [*arguments, "--out", "out"], ("train", seed)
    source = generator.choice([s for s in SOURCES if command == "detect" or s.endswith(".mp4")])
    options = ["--line", "0,64,128,64"] if command == "count" else []
    if generator.random() < 0.3:
        options.append("--no-draw")
    return [command, source, "--model", str(cfg), "--out", "out", *options, *resume], (
        command,
        source,
    )


def run_with_interruption(arguments, rename_number):
    """Run a command, with Ctrl-C before its `rename_number`th rename of a file."""
    replace, numbers = os.replace, count(1)

    def interrupt_and_replace(*paths):
        if next(numbers) == rename_number:
            signal.raise_signal(signal.SIGINT)
        replace(*paths)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", interrupt_and_replace)
        status = main(arguments)
    signal.signal(signal.SIGINT, previous_handler)
    return status


def read_visible_files():
    paths = (path for path in Path().rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in paths if not any(part[0] == "." for part in p.parts)}


def get_modification_times():
    return {path: path.stat().st_mtime_ns for path in Path("out").glob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("seed", range(2))
def test_random_commands_lose_no_file(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    generator, cfg = random.Random(seed), write_inputs()
    user_files, finished_results = read_visible_files(), {}
    for step in range(24):
        user_path = Path("out", generator.choice(USER_NAMES))
        if generator.random() < 0.3 and not user_path.exists():
            user_path.write_text(f"the user's file of step {step}")
            user_files[user_path] = user_path.read_bytes()

        arguments, key = choose_command(generator, cfg)
        previous_times, rename_number = get_modification_times(), generator.randint(1, 9)
        termination = generator.choices(["finish", "interrupt", "kill"], [6, 3, 1])[0]
        if termination == "kill":
            command = [sys.executable, "-c", KILL_AT_RENAME, str(rename_number), *arguments]
            status = subprocess.run(command, capture_output=True).returncode
        else:
            status = run_with_interruption(arguments, rename_number * (termination == "interrupt"))
        assert status in (0, 130, 137), arguments

        files = read_visible_files()
        written = [
            p for p, time in get_modification_times().items() if time != previous_times.get(p)
        ]
        if status == 0 and written:
            result_suffixes = (
                [".weights"] if key[0] == "train" else [".json", ".csv", ".mp4", ".png"]
            )
            finished_results[key] = {p: files[p] for p in written if p.suffix in result_suffixes}
        assert {path: files.get(path) for path in user_files} == user_files, arguments
        for (command, _), result in finished_results.items():
            for path, content in result.items():  # A new training run moves the earlier one.
                candidates = files.values() if command == "train" else [files.get(path)]
                assert content in candidates, (arguments, path)
    assert len(finished_results) >= 3
