"""Measure the frame rate that the host can supply to a GPU, with a device that answers instantly.

    python benchmarks/host_limit.py VIDEO [--frames 3200] [--files 32] [--repeats 3]

VIDEO is scaled to 1080p and encoded as H.264. Its packets are repeated as one long file, and as
many short ones. Each job is compared with FFmpeg decoding the same files on all cores, through
PyAV. A job does all of the host's work: it decodes, fills the upload buffer, parses 8 boxes for
each frame, tracks them and writes its results. Only the transfers and the kernels take no time.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter
from typing import NamedTuple
from unittest import mock

import av
import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.device.discovery import open_device
from darkcl.device.queue import Queue
from darkcl.frontends.darknet.weights_file import write_weights
from darkcl.inference.session import InferenceSession
from darkcl.media.sources import find_sources
from darkcl.model.detector import DetectOptions
from darkcl.model.model import Model
from darkcl.pipeline.config import JobConfig, OutputConfig
from darkcl.pipeline.job import Job
from darkcl.pipeline.tasks.base import Task
from darkcl.pipeline.tasks.counting import CountingConfig, CountingTask
from darkcl.pipeline.tasks.detection import DetectionTask
from darkcl.utils.concurrency import get_worker_count
from darkcl.zoo.loading import load_model_definition

FRAME_SIZE, FRAME_RATE = (1920, 1080), 25
GOP_FRAME_COUNT = 50
ENCODER_OPTIONS = {"preset": "veryfast", "g": str(GOP_FRAME_COUNT), "sc_threshold": "0"}
TASKS = {
    "`detect --no-draw`": DetectionTask(),
    "`count --no-draw --stride 1`": CountingTask(
        CountingConfig(["0,540,1920,540"]), may_skip_frames=False
    ),
}
# Its zero weights give one box in each of 4x2 cells.
INSTANT_CFG = """
[net]
width=32
height=16
channels=3
[convolutional]
filters=6
size=8
stride=8
activation=linear
[yolo]
classes=1
num=1
mask=0
anchors=4,4
"""
MAX_TRANSFER_BYTES = 4096  # Settings are transferred, and pixels are not.


class Measurement(NamedTuple):
    workload: str
    interface: str
    frames_per_second: float
    decoding_frames_per_second: float


def load_instant_model(directory: Path) -> Model:
    """Return a model that takes a GPU's path, and whose result buffers hold a frame's boxes."""
    cfg_path = directory / "instant.cfg"
    cfg_path.write_text(INSTANT_CFG)
    biases = np.array([0, 0, 0, 0, 4, 4], np.float32)
    write_weights(cfg_path.with_suffix(".weights"), [biases, np.zeros((6, 3, 8, 8), np.float32)])
    definition = load_model_definition(cfg_path, None, ["car"], None)
    device = Device(open_device("cpu").handle, "Instant device", Capabilities())
    session = InferenceSession(definition.graph, definition.weights, device, "fp32")
    model = Model(session, definition)
    images = [np.zeros((16, 32, 3), np.uint8)] * 2 * session.default_batch_size
    list(model.create_detector(DetectOptions()).detect_images(images))
    return model


@contextmanager
def answer_instantly() -> Iterator[None]:
    """Skip the kernels and the uploads of pixels, so that each batch gets the previous results."""
    start_write = Queue.start_write

    def start_short_write(
        queue: Queue, buffer: object, data: np.ndarray, offset: int = 0
    ) -> object:
        is_pixels = data.dtype == np.uint8 and data.ndim == 1
        return start_write(queue, buffer, data[:MAX_TRANSFER_BYTES] if is_pixels else data, offset)

    with (
        mock.patch.object(Queue, "enqueue_kernels", lambda queue, kernels: None),
        mock.patch.object(Queue, "start_write", start_short_write),
    ):
        yield


def encode_clip(source_path: Path, path: Path) -> None:
    """Write one group of pictures from the start of `source_path`."""
    with av.open(source_path) as source, av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, dict(ENCODER_OPTIONS))
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        for index, frame in enumerate(islice(cycle(source.decode(video=0)), GOP_FRAME_COUNT)):
            image = frame.reformat(*FRAME_SIZE, "yuv420p")
            image.pts, image.time_base = index, Fraction(1, FRAME_RATE)
            image.pict_type = av.video.frame.PictureType.NONE
            container.mux(stream.encode(image))
        container.mux(stream.encode())


def repeat_clip(clip_path: Path, path: Path, repeat_count: int) -> Path:
    with av.open(clip_path) as clip, av.open(path, "w") as container:
        source_stream = clip.streams.video[0]
        stream = container.add_stream_from_template(source_stream)
        for index in range(repeat_count):
            clip.seek(0)
            for packet in clip.demux(source_stream):
                if packet.size:
                    packet.pts += index * source_stream.duration
                    packet.dts += index * source_stream.duration
                    packet.stream = stream
                    container.mux(packet)
    return path


def decode_files(paths: Sequence[Path]) -> None:
    """Decode one file with frame threads, or several with one thread for each core."""

    def decode_file(path: Path) -> None:
        with av.open(path) as container:
            codec = container.streams.video[0].codec_context
            codec.thread_type = "AUTO"
            codec.thread_count = 0 if len(paths) < get_worker_count() else 1
            for _ in container.decode(video=0):
                pass

    with ThreadPoolExecutor(get_worker_count()) as executor:
        list(executor.map(decode_file, paths))


def run_job(model: Model, task: Task, paths: Sequence[Path], frame_count: int) -> None:
    with tempfile.TemporaryDirectory() as output_directory, answer_instantly():
        outputs = OutputConfig(path=Path(output_directory), save_annotated=False)
        config = JobConfig(sources=find_sources(paths), model=model, task=task, outputs=outputs)
        result = Job(config).run()
    if result.frame_count != frame_count or result.failures:
        raise RuntimeError(f"the job processed {result.frame_count} of {frame_count} frames")


def time_call(call: Callable[[], None]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def measure_host_limit(
    video_path: Path, *, frame_count: int, file_count: int, repeat_count: int
) -> Iterator[Measurement]:
    """Yield the medians for one file and for `file_count` files, of about `frame_count` frames."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        model, clip_path = load_instant_model(directory), directory / "clip.mp4"
        encode_clip(video_path, clip_path)
        for workload, path_count in ("One 1080p file", 1), (f"{file_count} files", file_count):
            clip_count = max(round(frame_count / path_count / GOP_FRAME_COUNT), 1)
            total_frame_count = path_count * clip_count * GOP_FRAME_COUNT
            paths = [
                repeat_clip(clip_path, directory / f"{index}.mp4", clip_count)
                for index in range(path_count)
            ]
            calls = [partial(decode_files, paths)] + [
                partial(run_job, model, task, paths, total_frame_count) for task in TASKS.values()
            ]
            rounds = [list(map(time_call, calls)) for _ in range(repeat_count)]
            decoding_rate, *job_rates = (
                total_frame_count / statistics.median(times) for times in zip(*rounds, strict=True)
            )
            for interface, rate in zip(TASKS, job_rates, strict=True):
                yield Measurement(workload, interface, rate, decoding_rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video", type=Path)
    parser.add_argument("--frames", type=int, default=3200, help="in each workload")
    parser.add_argument("--files", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    core_count = get_worker_count()
    print(f"| Work on {core_count} cores | Job | FPS | FPS per core | FFmpeg's FPS | Of FFmpeg's |")
    print("|---|---|---:|---:|---:|---:|")
    for workload, interface, rate, decoding_rate in measure_host_limit(
        args.video, frame_count=args.frames, file_count=args.files, repeat_count=args.repeats
    ):
        figures = f"{rate:.0f} | {rate / core_count:.0f} | {decoding_rate:.0f}"
        print(f"| {workload} | {interface} | {figures} | {rate / decoding_rate:.0%} |", flush=True)


if __name__ == "__main__":
    main()
