"""Missed, extra and misclassified crossings on clips whose true crossings are known.

    python benchmarks/counting.py TRUTH.jsonl [--model MODEL] [--peer yolov8n.pt] [--list]

Each line of the truth file describes a clip, which lies beside it:

    {"clip": "road.mp4", "line": [0, 500, 1280, 500], "start": 1, "end": 30,
     "crossings": [[1.5, "up", "car"], [2.2, "down", "truck"]]}

`crossings` holds every crossing from `start` to `end`, in seconds, timed when the object's tail
clears the line. A reported crossing matches a true one with the same direction, within 2 s. The
error is (missed + extra) / true, so the two cannot cancel. `--peer` also measures an Ultralytics
model with ByteTrack and supervision's `LineZone`, which must be installed.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import darkcl
from darkcl.media.frame import FrameRange
from darkcl.media.multiplexer import read_frames
from darkcl.media.sources import find_sources
from darkcl.tracking.affinity import solve_assignment
from darkcl.vision.detections import DEFAULT_THRESHOLD

TOLERANCE_SECONDS = 2.0
WARMUP_SECONDS = 4.0  # before `start`, so that the first objects have tracks
CLASS_MISMATCH_COST = 1.0  # in seconds of time difference
MATCH_REWARD = 100.0  # exceeds every cost, so that the number of matches comes first
GROUPS = {
    "motor vehicles": ("car", "bus", "truck", "motorcycle"),
    "pedestrians, cyclists": ("person", "bicycle"),
}
CLASS_ALIASES = {"motorbike": "motorcycle"}


class Crossing(NamedTuple):
    time: float
    direction: str
    name: str


@dataclass
class Clip:
    path: Path
    line: darkcl.Line
    start: float
    end: float
    crossings: list[Crossing]

    @property
    def frame_range(self) -> FrameRange:
        return FrameRange(max(self.start - WARMUP_SECONDS, 0), self.end + TOLERANCE_SECONDS)


def read_clips(truth_path: Path) -> Iterator[Clip]:
    for record in map(json.loads, filter(str.strip, truth_path.read_text().splitlines())):
        line = darkcl.Line(record["line"][:2], record["line"][2:])
        crossings = [Crossing(*each) for each in record["crossings"]]
        path = truth_path.parent / record["clip"]
        yield Clip(path, line, record["start"], record["end"], crossings)


def count_with_darkcl(
    model: darkcl.Model, threshold: float, stride: int | None, clip: Clip
) -> list[Crossing]:
    start, end = clip.frame_range.start, clip.frame_range.end
    counts = darkcl.count(
        clip.path,
        [clip.line],
        model=model,
        threshold=threshold,
        start=start,
        end=end,
        stride=stride,
    )
    return [Crossing(each.time, each.direction, each.name) for each in counts.crossings]


def raise_error(_source: object, error: Exception) -> None:
    raise error


def count_with_peer(weights: str, clip: Clip) -> list[Crossing]:
    """Count as supervision's tutorial does, with the defaults of both packages."""
    import supervision
    from ultralytics import YOLO

    model, line, crossings = YOLO(weights, task="detect"), clip.line, []
    class_ids = [key for key, name in model.names.items() if name in sum(GROUPS.values(), ())]
    line_zone = supervision.LineZone(supervision.Point(*line.start), supervision.Point(*line.end))
    for frame in read_frames(find_sources([clip.path]), clip.frame_range, raise_error):
        bgr = np.ascontiguousarray(frame.rgb[..., ::-1])
        [result] = model.track(
            bgr, persist=True, tracker="bytetrack.yaml", classes=class_ids, verbose=False
        )
        boxes = supervision.Detections.from_ultralytics(result)
        if boxes.tracker_id is None:
            continue
        crossed = boxes[np.logical_or(*line_zone.trigger(boxes))]
        centers = crossed.get_anchors_coordinates(supervision.Position.CENTER)
        for center, class_id in zip(centers, crossed.class_id, strict=True):
            direction = line.directions[int(np.dot(center - line.start, line.normal) > 0)]
            crossings.append(Crossing(frame.time, direction, model.names[class_id]))
    return crossings


def find_errors(
    clip: Clip, reported: Sequence[Crossing], class_names: Sequence[str]
) -> list[tuple[str, Crossing]]:
    """Return the kind and the crossing of each error among `class_names`."""
    reported = [each._replace(name=CLASS_ALIASES.get(each.name, each.name)) for each in reported]
    actual = [each for each in reported if each.name in class_names]
    expected = [each for each in clip.crossings if each.name in class_names]
    affinity = np.zeros((len(expected), len(actual)))
    for row, column in np.ndindex(affinity.shape):
        truth, crossing = expected[row], actual[column]
        seconds = abs(crossing.time - truth.time)
        if crossing.direction == truth.direction and seconds <= TOLERANCE_SECONDS:
            cost = seconds + CLASS_MISMATCH_COST * (crossing.name != truth.name)
            affinity[row, column] = MATCH_REWARD - cost
    rows, columns = solve_assignment(affinity) if affinity.size else ((), ())

    errors = [("missed", each) for row, each in enumerate(expected) if row not in rows]
    errors += [
        ("extra", each)
        for column, each in enumerate(actual)
        if column not in columns and clip.start <= each.time <= clip.end
    ]
    errors += [
        ("misclassified", actual[column])
        for row, column in zip(rows, columns, strict=True)
        if actual[column].name != expected[row].name
    ]
    return sorted(errors, key=lambda error: error[1].time)


def format_row(label: str, group: str, counts: Counter[str]) -> str:
    cells = "".join(f"{counts[key]:>8}" for key in ("true", "missed", "extra"))
    error_count = counts["missed"] + counts["extra"]
    error = f"{error_count / counts['true']:.1%}" if counts["true"] else "-"
    return f"{label:26}{group:22}{cells}{error:>8}{counts['misclassified']:>15}"


def report_errors(
    title: str, count_clip: Callable[[Clip], list[Crossing]], clips: list[Clip], lists_errors: bool
) -> None:
    print(f"{title:48}{'true':>8}{'missed':>8}{'extra':>8}{'error':>8}{'misclassified':>15}")
    totals: dict[str, Counter[str]] = {group: Counter() for group in GROUPS}
    for clip in clips:
        reported = count_clip(clip)
        for group, class_names in GROUPS.items():
            errors = find_errors(clip, reported, class_names)
            counts = Counter(kind for kind, _ in errors)
            counts["true"] = sum(each.name in class_names for each in clip.crossings)
            totals[group].update(counts)
            if counts.total():
                print(format_row(clip.path.name, group, counts), flush=True)
            for kind, crossing in errors if lists_errors else ():
                print(f"    {crossing.time:.2f} s: {kind}, {crossing.name} {crossing.direction}")
    for group, counts in totals.items():
        print(format_row("all clips", group, counts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("truth_path", type=Path, metavar="TRUTH.jsonl")
    parser.add_argument("--model", default="traffic", help="as for darkcl count")
    parser.add_argument("--threshold", type=float, default=DEFAULT_THRESHOLD)
    parser.add_argument("--stride", type=int, help="1 takes every frame (default: skip frames)")
    parser.add_argument("--peer", metavar="WEIGHTS", help="a model file that Ultralytics loads")
    parser.add_argument("--list", action="store_true", help="print the time of each error")
    args = parser.parse_args()
    clips = list(read_clips(args.truth_path))
    count_clip = partial(count_with_darkcl, darkcl.load(args.model), args.threshold, args.stride)
    report_errors(f"darkcl, {Path(args.model).name}", count_clip, clips, args.list)
    if args.peer:
        count_clip = partial(count_with_peer, args.peer)
        report_errors(f"ByteTrack, {Path(args.peer).name}", count_clip, clips, args.list)


if __name__ == "__main__":
    main()
