"""The memory of a long live count, and its processor time for each vehicle.

    python benchmarks/study_live_memory.py [--vehicles 50000]

A job gets generated boxes instead of a camera and a detector, as fast as it can count them.
The tracker, the study database and the result files are those of `darkcl count`. Each vehicle
crosses two lines with a speed, passes two arms and visits a zone.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darkcl.media.frame import Frame, VideoInfo
from darkcl.media.sources import find_sources
from darkcl.pipeline.config import JobConfig, OutputConfig
from darkcl.pipeline.counting_config import CountingConfig
from darkcl.pipeline.job import Job
from darkcl.pipeline.model_config import ModelConfig
from darkcl.pipeline.sinks.base import FrameResult
from darkcl.pipeline.tasks.counting import CountingTask
from darkcl.vision.detections import Detections

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.scenes import save_square_detector

WIDTH, HEIGHT, FRAME_RATE = 1280, 400, 10
LANE_COUNT, FRAMES_PER_WAVE, CHECKPOINT_COUNT = 40, 16, 10
CONFIG = CountingConfig(
    ["first=0,150,1280,150", "second=0,220,1280,220"],
    ["box=0,120,1280,120,1280,280,0,280"],
    arm_specs=["N=0,100,1280,100", "S=0,300,1280,300"],
    ground_point_specs=["0,0=0,20", "1280,0=64,20", "1280,400=64,0", "0,400=0,0"],
)


def print_usage(label, seconds_per_vehicle=None):
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    rate = f", {1000 * seconds_per_vehicle:.2f} ms per vehicle" if seconds_per_vehicle else ""
    print(f"{label}: peak {megabytes:.0f} MB{rate}", flush=True)


def generate_wave(random):
    """Yield the detections of each frame, in which one vehicle drives down each lane."""
    left = np.arange(LANE_COUNT) * WIDTH / LANE_COUNT + 4
    steps = random.uniform(25, 26, LANE_COUNT)
    for index in range(FRAMES_PER_WAVE):
        top = index * steps - 30
        boxes = np.column_stack([left, top, left + 24, top + 70]).clip(0, (WIDTH, HEIGHT) * 2)
        scores, class_ids = np.full(LANE_COUNT, 0.9, np.float32), np.zeros(LANE_COUNT, np.intp)
        yield Detections(boxes.astype(np.float32), scores, class_ids, ["car"])


@dataclass(frozen=True)
class SimulatedCountingTask(CountingTask):
    waves_per_checkpoint: int = 1

    def find_boxes(self, context, options):
        [source], random = context.sources, np.random.default_rng(0)
        pixels, info = np.zeros((HEIGHT, WIDTH, 3), np.uint8), VideoInfo(is_live=True)
        index, vehicle_count = 0, self.waves_per_checkpoint * LANE_COUNT
        for checkpoint in range(1, CHECKPOINT_COUNT + 1):
            started = time.process_time()
            for _ in range(self.waves_per_checkpoint):
                for detections in generate_wave(random):
                    frame = Frame(pixels, source, index, index / FRAME_RATE, 1 / FRAME_RATE, info)
                    yield FrameResult(frame, detections)
                    index += 1
            seconds = time.process_time() - started
            print_usage(f"{checkpoint * vehicle_count} vehicles", seconds / vehicle_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vehicles", type=int, default=50_000)
    wave_count = max(parser.parse_args().vehicles // (CHECKPOINT_COUNT * LANE_COUNT), 1)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name) / "study"
        config = JobConfig(
            sources=find_sources(["rtsp://127.0.0.1/camera"]),  # only a name; it is not opened
            model=ModelConfig(model=save_square_detector(Path(name))),
            task=SimulatedCountingTask(CONFIG, waves_per_checkpoint=wave_count),
            outputs=OutputConfig(path=directory, save_annotated=False),
        )
        [json_path] = (path for path in Job(config).run().saved_paths if path.suffix == ".json")
        print_usage("with the final files")
        results = json.loads(json_path.read_text())
    print(", ".join(f"{len(results[key])} {key}" for key in ("crossings", "movements", "visits")))


if __name__ == "__main__":
    main()
