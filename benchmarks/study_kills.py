"""Whether a live count that is killed repeatedly loses or repeats a crossing.

    python benchmarks/study_kills.py [--kills 20]

A loopback camera shows one square after another, whether or not anything is
connected. `darkcl count` gets SIGKILL at a random moment, and is started again.
"""

import argparse
import csv
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import darkcl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cameras import Camera
from support.scenes import render_squares, save_square_detector

FRAME_RATE, FRAMES_PER_VEHICLE = 25, 25
STARTUP_TIMEOUT_SECONDS = 120


def read_published_times(directory):
    """Return the clock times of the crossings in all runs' CSV files."""
    paths = [path for path in directory.glob("*.csv") if not path.name.endswith(".totals.csv")]
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    return [row["clock_time"] for row in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    kill_count, rng = parser.parse_args().kills, random.Random(0)

    def render_frame(_):
        return render_squares(int(time.monotonic() * FRAME_RATE) % FRAMES_PER_VEHICLE, 1, 0)

    with tempfile.TemporaryDirectory() as name, Camera(render_frame, rate=FRAME_RATE) as camera:
        directory, committed = Path(name) / "study", []
        command = [sys.executable, "-m", "darkcl", "count", camera.url, "--line", "0,64,128,64"]
        command += ["--model", save_square_detector(Path(name)), "--no-draw", "--out", directory]
        for _ in range(kill_count):
            published_count = len(read_published_times(directory))
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                while len(read_published_times(directory)) == published_count:
                    if process.poll() is not None or time.monotonic() > deadline:
                        process.kill()
                        sys.exit("the count gave no crossing")
                    time.sleep(0.02)
                time.sleep(rng.uniform(0, 2))
                process.kill()
            with closing(sqlite3.connect(directory / "study.sqlite")) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            with darkcl.Study(directory) as study:
                [counts] = [each.read_counts() for each in study.cameras]
            assert counts.crossings[: len(committed)] == committed
            committed = counts.crossings
        published = read_published_times(directory)
    lost_count = len(set(published) - {crossing.clock_time for crossing in committed})
    period = FRAMES_PER_VEHICLE / FRAME_RATE
    repeat_count = sum(b.time - a.time < period / 2 for a, b in pairwise(committed))
    print(
        f"{kill_count} kills: {len(committed)} crossings committed, {len(published)} in the CSV "
        f"files, {lost_count} lost, {repeat_count} counted twice, {len(counts.gaps)} gaps"
    )
    sys.exit(bool(lost_count or repeat_count))


if __name__ == "__main__":
    main()
