"""The error of measured speeds, on rendered scenes with a known camera and the real detector.

    python benchmarks/study_speeds.py [--seeds 3 4 5] [--directory DIR]

The fit's parameters were chosen on the seeds 0 to 2.
With --directory, a later run reuses the videos and their tracks.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import darkcl
from darkcl.demo import road
from darkcl.demo.scene import LANE_SPEEDS, RoadScene

SCENE_SECONDS = 12
LINE_DISTANCES = 18, 24, 32  # meters from the camera
GROUND_POINTS = (-7, 18), (7, 18), (7, 45), (-7, 45), (0, 28)
TOLERANCE = 0.05


def project_point(east, north):
    return road.project_points(np.array([[east], [north], [0.0]]))[:, 0].tolist()


def measure_errors(path, model):
    """Return the relative error of each crossing's speed, or NaN where it has none."""
    lines = [
        darkcl.Line(*np.clip([project_point(x, y) for x in (-7, 7)], 0, (road.WIDTH, road.HEIGHT)))
        for y in LINE_DISTANCES
    ]
    points = [(project_point(*point), point) for point in GROUND_POINTS]
    directory = path.with_suffix("")
    counts = darkcl.count(path, lines, ground_points=points, model=model, out=directory, draw=False)
    errors = []
    with darkcl.Study(directory) as study:
        [camera] = study.cameras
        for crossing in counts.crossings:
            # The lane, and so the true speed, follows from the track's position.
            track = np.array(camera.read_track(crossing.track_id))
            _, x, y, _, height = track[np.abs(track[:, 0] - crossing.time).argmin()]
            [east], _ = road.intersect_ground(road.compute_rays([x], [y + height / 2]))
            lane = min(LANE_SPEEDS, key=lambda lane: abs(lane * road.LANE_WIDTH - east))
            errors.append((crossing.speed_kmh or np.nan) / (3.6 * abs(LANE_SPEEDS[lane])) - 1)
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4, 5])
    parser.add_argument("--directory", type=Path)
    args = parser.parse_args()
    model, errors = darkcl.load(), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = args.directory or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        for seed in args.seeds:
            if not (path := directory / f"road{seed}.mp4").exists():
                RoadScene(SCENE_SECONDS, seed=seed).write_video(path)
            errors += measure_errors(path, model)
    measured = np.array(errors)[~np.isnan(errors)]
    print(f"{len(errors)} crossings, {len(measured)} with a speed")
    print(f"within {TOLERANCE:.0%}: {np.mean(np.abs(measured) <= TOLERANCE):.1%} of those")
    print(f"mean error {measured.mean():+.1%}, largest {np.abs(measured).max():.1%}")


if __name__ == "__main__":
    main()
