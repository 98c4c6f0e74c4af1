"""The time and memory of recounting and reporting a generated day, and a tenth of it.

    python benchmarks/study_scale.py [--tracks 200000] [--directory DIR]

A short video is counted, and its tracks are then replaced by generated ones: 4 s each at 25 fps,
through an intersection, with rush hours and an outage. `darkcl count` recounts them at one line,
and then for a site of two lines, four arms, speeds and a clock, which `darkcl report` writes up.
Each command is a new process, and its time includes the start-up.
The video has only its first second, so the report's time excludes decoding the review period.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple
from pathlib import Path

import numpy as np

from darkcl.analytics.counts import Counts
from darkcl.analytics.trajectories import CONFIRMED_FLAG, SAMPLE_DTYPE, VISIBLE_FLAG, TrackSummary
from darkcl.demo.scene import RoadScene
from darkcl.study.database import DATABASE_NAME, StudyDatabase
from darkcl.study.recording import Recording

DAY_TRACK_COUNT, DAY_SECONDS = 200_000, 86_400
FRAME_RATE, SAMPLE_COUNT, BATCH_SIZE = 25, 100, 2000
ARM_ENDS = np.array([(480, 30), (900, 270), (480, 510), (60, 270)])  # N, E, S, W
SITE = """
name: Main Street and Harbor Road
timezone: Europe/Oslo
class_groups: {light: [car], heavy: [bus, truck], two-wheel: [motorcycle]}
cameras:
  Junction:
    sources: road.mp4
    start_time: 2024-05-14T00:00:00
    lines:
      Main Street: {points: [720, 150, 720, 390], directions: {left: westbound, right: eastbound}}
      Harbor Road: {points: [340, 400, 620, 400], directions: {up: northbound, down: southbound}}
    arms:
      N: [340, 110, 620, 110]
      E: [780, 150, 780, 390]
      S: [340, 430, 620, 430]
      W: [180, 150, 180, 390]
    ground_points: ["0,0=0,30", "960,0=56,30", "960,540=54,0", "0,540=2,0", "480,270=28,14.5"]
"""


def generate_samples(random, start_times, class_count):
    """Return the samples of tracks that curve from one arm to another, as (tracks, samples)."""
    count = len(start_times)
    origins = random.choice(4, count, p=(0.15, 0.35, 0.2, 0.3))
    destinations = (origins + random.choice((1, 2, 3), count, p=(0.15, 0.65, 0.2))) % 4
    fractions = np.linspace(0, 1, SAMPLE_COUNT)[:, None] ** random.uniform(0.8, 1.3, (count, 1, 1))
    centers = (1 - fractions) ** 2 * ARM_ENDS[origins, None] + fractions**2 * ARM_ENDS[
        destinations, None
    ]
    centers += 2 * fractions * (1 - fractions) * ARM_ENDS.mean(axis=0)
    centers += random.uniform(-15, 15, (count, 1, 2)) + random.normal(0, 0.5, centers.shape)
    samples = np.zeros((count, SAMPLE_COUNT), SAMPLE_DTYPE)
    samples["time"] = start_times[:, None] + np.arange(SAMPLE_COUNT) / FRAME_RATE
    samples["x"], samples["y"] = centers[..., 0], centers[..., 1]
    samples["width"], samples["height"] = 44, 32
    is_car = random.random((count, 1)) < 0.8
    samples["class_id"] = np.where(is_car, 0, random.integers(class_count, size=(count, 1)))
    is_visible = random.random(samples.shape) > 0.03
    is_visible[:, 0] = True
    samples["flags"] = VISIBLE_FLAG * is_visible + CONFIRMED_FLAG * (np.arange(SAMPLE_COUNT) >= 2)
    return samples


def replace_tracks(directory, track_count):
    random, duration = np.random.default_rng(0), DAY_SECONDS * track_count / DAY_TRACK_COUNT
    outage = 0.55 * duration, 0.565 * duration
    times = np.arange(0, duration - 10, 1 / FRAME_RATE)
    hours = 24 * times / duration
    weights = np.sin(np.pi * hours / 24) ** 2 + 0.05
    weights += np.exp(-((hours - 8) ** 2)) + 1.2 * np.exp(-((hours - 16.5) ** 2))
    weights[(times > outage[0] - 5) & (times < outage[1])] = 0
    start_times = np.sort(random.choice(times, track_count, p=weights / weights.sum()))
    with StudyDatabase(directory / DATABASE_NAME) as database, database.open_transaction():
        [recording] = Recording.read_all(database)
        for table in "tracks", "track_segments":
            database.query_rows(f"DELETE FROM {table}")
        for first in range(0, track_count, BATCH_SIZE):
            batch_times = start_times[first : first + BATCH_SIZE]
            tracks = generate_samples(random, batch_times, len(recording.class_names))
            segments, summaries = [], []
            for track_id, samples in enumerate(tracks, first + 1):
                end_time = samples["time"][-1].item() + 1 / FRAME_RATE
                summary = TrackSummary(track_id, 0, 0.0, end_time=end_time, is_lost=True)
                summaries.append((recording.id, *astuple(summary)))
                segments.append((recording.id, track_id, samples.tobytes()))
            database.insert_rows("tracks", summaries)
            database.insert_rows("track_segments", segments)
        counts = Counts("", [], [], end=duration - 1 / FRAME_RATE, observed_end=duration)
        counts.frames, counts.gaps = round(duration * FRAME_RATE), [outage]
        recording.write_coverage(counts)


def run_command(directory, *arguments):
    """Return the seconds and the peak megabytes of a `darkcl` command."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "darkcl", *arguments]
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def measure_study(directory, track_count):
    directory.mkdir(parents=True)
    RoadScene(seconds=1).write_video(directory / "road.mp4")
    (directory / "site.yaml").write_text(SITE)
    run_command(directory, "count", "road.mp4", "--line", "0,9,99,9", "--no-draw")
    replace_tracks(directory / "darkcl-out", track_count)
    line = run_command(directory, "count", "road.mp4", "--line", "720,150,720,390", "--no-draw")
    recount = run_command(
        directory, "count", "--site", "site.yaml", "--no-draw", "--interval", "900"
    )
    report = run_command(directory, "report", "darkcl-out")
    results = json.loads((directory / "darkcl-out/Junction.json").read_text())
    crossing_count, movement_count = results["total"], len(results["movements"])
    print(f"{track_count} tracks: {crossing_count} crossings, {movement_count} movements")
    for name, (seconds, megabytes) in ("one line", line), ("site", recount), ("report", report):
        print(f"  {name}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tracks", type=int, default=DAY_TRACK_COUNT)
    parser.add_argument("--directory", type=Path, help="keep the studies here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for track_count in args.tracks // 10, args.tracks:
            directory = args.directory or Path(temporary_directory)
            measure_study(directory / str(track_count), track_count)


if __name__ == "__main__":
    main()
