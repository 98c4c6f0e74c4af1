"""Check that memory and time per frame stay constant over a long run of `darkcl detect`.

    python benchmarks/endurance.py video 100000 [--model MODEL]
    python benchmarks/endurance.py images 10000 [--model MODEL]
    python benchmarks/endurance.py sources 6400 --frame-size 1920 1080 [--no-draw]

For each tenth of the run, this prints the command's resident memory and its CPU time per frame,
which depends less on other processes than wall time. Unknown options go to `darkcl detect`. It
needs Linux.

`sources` prints the peak memory of jobs over 8 and 32 files. They run in this process, with the
instant device of `host_limit.py`, since only a GPU's job decodes files concurrently.
"""

import argparse
import mmap
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from host_limit import answer_instantly, load_instant_model
from PIL import Image

from darkcl.demo.scene import RoadScene
from darkcl.media.sources import find_sources
from darkcl.pipeline.config import JobConfig, OutputConfig
from darkcl.pipeline.job import Job
from darkcl.pipeline.tasks.counting import CountingConfig, CountingTask

CLIP_FRAME_COUNT = 25
SCENE_FRAME_RATE = 5
INTERVAL_COUNT = 10
SOURCE_COUNTS = 8, 32
PIPE_BYTES = 1 << 20
MIN_IMAGE_SIDE = 16  # pixels
# Indices into /proc/PID/stat, after the process name. See proc_pid_stat(5).
USER_TICKS_FIELD, SYSTEM_TICKS_FIELD, RESIDENT_PAGES_FIELD = 11, 12, 21


class UsageSample(NamedTuple):
    frame_count: int
    cpu_seconds: float
    resident_bytes: int


def render_clip() -> list[Image.Image]:
    scene = RoadScene(CLIP_FRAME_COUNT / SCENE_FRAME_RATE, SCENE_FRAME_RATE)
    return [Image.fromarray(pixels) for pixels, _ in scene]


def write_video(directory: Path, frame_count: int, size: tuple[int, int]) -> Path:
    """Encode one second of video, and repeat its packets. Return the video's path."""
    path = directory / "long.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", CLIP_FRAME_COUNT, {"bf": "0"})
        stream.codec_context.width, stream.codec_context.height = size
        frames = [av.VideoFrame.from_image(image.resize(size)) for image in render_clip()]
        payloads = [bytes(packet) for frame in [*frames, None] for packet in stream.encode(frame)]
        for index in range(frame_count):
            packet = av.Packet(payloads[index % CLIP_FRAME_COUNT])
            packet.stream, packet.time_base = stream, stream.codec_context.time_base
            packet.pts = packet.dts = index
            packet.duration = 1
            packet.is_keyframe = index % CLIP_FRAME_COUNT == 0
            container.mux(packet)
    return path


def write_images(directory: Path, image_count: int, size: tuple[int, int]) -> Path:
    """Write images of random sizes, up to twice `size`. Return `directory`."""
    rng, clip = np.random.default_rng(0), render_clip()
    for index in range(image_count):
        image_size = tuple(rng.integers(MIN_IMAGE_SIDE, 2 * np.array(size)).tolist())
        image = clip[index % CLIP_FRAME_COUNT].resize(image_size, Image.Resampling.NEAREST)
        image.save(directory / f"{index}.jpg")
    return directory


def read_usage(pid: int, frame_count: int) -> UsageSample:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    tick_count = int(fields[USER_TICKS_FIELD]) + int(fields[SYSTEM_TICKS_FIELD])
    resident_bytes = int(fields[RESIDENT_PAGES_FIELD]) * mmap.PAGESIZE
    return UsageSample(frame_count, tick_count / os.sysconf("SC_CLK_TCK"), resident_bytes)


def sample_detect_command(arguments: list[object], total_frame_count: int) -> list[UsageSample]:
    """Run `darkcl detect`, and sample it at its first write of results in each interval."""
    command_line = [sys.executable, "-m", "darkcl", "detect", *map(str, arguments), "--json", "-"]
    samples_by_interval, frame_count = {}, 0
    with subprocess.Popen(command_line, stdout=subprocess.PIPE, pipesize=PIPE_BYTES) as process:
        # The command writes its records in batches, so the count is current only after each batch.
        while records := process.stdout.read1(PIPE_BYTES):
            frame_count += records.count(b'"frame_id"')
            interval = frame_count * (INTERVAL_COUNT + 1) // total_frame_count
            if 0 < frame_count < total_frame_count and interval not in samples_by_interval:
                samples_by_interval[interval] = read_usage(process.pid, frame_count)
    if process.returncode:
        sys.exit(process.returncode)
    return list(samples_by_interval.values())


def print_peak_memory(frame_count: int, size: tuple[int, int], *, is_drawing: bool) -> None:
    """Count increasingly many files, of which the most have `frame_count` frames in total."""
    print("| Files | Peak memory, MiB |\n|---:|---:|")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        model = load_instant_model(directory)
        video_path = write_video(directory, frame_count // max(SOURCE_COUNTS), size)
        line = f"0,{size[1] // 2},{size[0]},{size[1] // 2}"
        for source_count in SOURCE_COUNTS:
            paths = [shutil.copy(video_path, directory / f"{i}.mp4") for i in range(source_count)]
            config = JobConfig(
                sources=find_sources(paths),
                model=model,
                task=CountingTask(CountingConfig([line]), may_skip_frames=False),
                outputs=OutputConfig(path=directory / str(source_count), save_annotated=is_drawing),
            )
            with answer_instantly():
                Job(config).run()
            peak_kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(f"| {source_count} | {peak_kibibytes / 1024:.0f} |", flush=True)


def main() -> None:
    writers = {"video": write_video, "images": write_images}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source_type", choices=[*writers, "sources"])
    parser.add_argument("frame_count", type=int)
    parser.add_argument("--frame-size", type=int, nargs=2, default=(160, 90), metavar=("W", "H"))
    args, detect_options = parser.parse_known_args()
    if args.source_type == "sources":
        is_drawing = "--no-draw" not in detect_options
        print_peak_memory(args.frame_count, tuple(args.frame_size), is_drawing=is_drawing)
        return

    with (
        tempfile.TemporaryDirectory() as input_directory,
        tempfile.TemporaryDirectory() as output_directory,
    ):
        # The extra interval keeps the process running during the last sample.
        frame_count = args.frame_count + args.frame_count // INTERVAL_COUNT
        write_source = writers[args.source_type]
        source = write_source(Path(input_directory), frame_count, tuple(args.frame_size))
        arguments = [source, "--out", output_directory, *detect_options]
        samples = sample_detect_command(arguments, frame_count)

    print("| Frames | Memory, MiB | CPU time per frame, ms |\n|---:|---:|---:|")
    for start, end in pairwise(samples):
        seconds = (end.cpu_seconds - start.cpu_seconds) / (end.frame_count - start.frame_count)
        print(f"| {end.frame_count} | {end.resident_bytes / 2**20:.1f} | {1000 * seconds:.3f} |")


if __name__ == "__main__":
    main()
