"""Whether clips that are cut at random frames and joined give the crossings of the uncut clips.

    python benchmarks/study_joins.py TRUTH.jsonl [--seed 0]

Each line of TRUTH.jsonl has a `clip`, which lies beside it, and a `line`. The cuts are lossless.
"""

import argparse
import json
import sys
import tempfile
from itertools import islice, pairwise
from pathlib import Path

import av
import numpy as np

import darkcl

CUT_COUNT = 5


def cut_video(path, directory, random):
    """Write the parts of `path`, the later ones with timestamps from 0, and return their paths."""
    with av.open(path) as source:
        frame_count = sum(1 for packet in source.demux(video=0) if packet.size)
    cuts = sorted(random.choice(np.arange(1, frame_count), CUT_COUNT, replace=False).tolist())
    paths = []
    with av.open(path) as source:
        stream, frames = source.streams.video[0], source.decode(video=0)
        for start, end in pairwise([0, *cuts, frame_count]):
            paths.append(directory / f"part{len(paths)}.mp4")
            with av.open(paths[-1], "w") as target:
                options = {"qp": "0", "preset": "ultrafast"}
                output = target.add_stream("libx264", stream.guessed_rate, options)
                codec, first_pts = output.codec_context, None if start else 0
                for name in "width", "height", "pix_fmt", "colorspace", "color_range":
                    setattr(codec, name, getattr(stream.codec_context, name))
                codec.sample_aspect_ratio = stream.sample_aspect_ratio or 1
                output.time_base = codec.time_base = stream.time_base
                for frame in islice(frames, end - start):
                    first_pts = frame.pts if first_pts is None else first_pts
                    frame.pts -= first_pts
                    target.mux(output.encode(frame))
                target.mux(output.encode(None))
    return paths


def list_crossings(counts):
    return [(each.time, each.direction, each.name, each.track_id) for each in counts.crossings]


def count_uncut(path, line, model):
    return list_crossings(darkcl.count(path, [line], model=model))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("truth", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model, random, has_failed = darkcl.load(), np.random.default_rng(args.seed), False
    for record in map(json.loads, args.truth.read_text().splitlines()):
        path, line = args.truth.with_name(record["clip"]), record["line"]
        expected = count_uncut(path, line, model)
        with tempfile.TemporaryDirectory() as directory:
            parts = cut_video(path, Path(directory), random)
            actual = list_crossings(darkcl.count(parts, [line], join=True, model=model))
        is_equal = [each[1:] for each in actual] == [each[1:] for each in expected]
        shift = max((abs(a[0] - b[0]) for a, b in zip(actual, expected, strict=False)), default=0)
        print(
            f"{path.name}: {len(actual)} crossings of {len(expected)}, "
            f"{'the same' if is_equal else 'OTHER'} tracks, times within {1000 * shift:.0f} ms",
            flush=True,
        )
        has_failed |= not is_equal
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
