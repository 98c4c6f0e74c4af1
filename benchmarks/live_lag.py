"""Measure the latency from a camera to the boxes, with a model that is slower than the camera.

    python benchmarks/live_lag.py [MODEL]

The target is one inference plus two frame intervals. The camera is the tests' loopback server.
"""

import argparse
import runpy
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

import darkcl

# tests/ is not a package. This file has no imports from it, so it can be loaded alone.
CAMERA_MODULE_PATH = Path(__file__).parents[1] / "tests" / "support" / "cameras.py"
Camera = runpy.run_path(str(CAMERA_MODULE_PATH))["Camera"]

FRAME_RATE = 50
WARM_UP_FRAME_COUNT, MEASURED_FRAME_COUNT = 4, 16
FRAME_SIDE, STRIPE_WIDTH = 64, 8  # pixels


class TimestampedScene:
    """Renders each frame's index as eight stripes, and records when the camera requests it."""

    def __init__(self) -> None:
        self.send_times: dict[int, float] = {}

    def render_frame(self, index: int) -> np.ndarray:
        self.send_times[index] = time.monotonic()
        stripes = 255 * np.unpackbits(np.uint8(index % 256)).repeat(STRIPE_WIDTH)
        return np.tile(stripes[:, None], (FRAME_SIDE, 1, 3))

    def get_send_time(self, frame: darkcl.Frame) -> float:
        bits = frame.rgb[FRAME_SIDE // 2, STRIPE_WIDTH // 2 :: STRIPE_WIDTH, 0] > 128
        matching_indices = range(int(np.packbits(bits)[0]), len(self.send_times), 256)
        return self.send_times[matching_indices[-1]]


def measure_latency(model: darkcl.Model, protocol: str) -> None:
    scene, latencies, result_times = TimestampedScene(), [], []
    with (
        Camera(scene.render_frame, protocol, FRAME_RATE) as camera,
        closing(model.stream(camera.url)) as stream,
    ):
        end_index = WARM_UP_FRAME_COUNT + MEASURED_FRAME_COUNT
        for frame, _ in islice(stream, WARM_UP_FRAME_COUNT, end_index):
            result_times.append(time.monotonic())
            latencies.append(result_times[-1] - scene.get_send_time(frame))
    # The model never waits for a frame, so consecutive results are one inference apart.
    inference_seconds = np.diff(result_times)
    interval_seconds = np.median(np.diff(list(scene.send_times.values())))
    extra_intervals = (latencies[1:] - inference_seconds) / interval_seconds
    print(
        f"{protocol}: frame interval {1000 * interval_seconds:.0f} ms, "
        f"inference {1000 * inference_seconds.mean():.0f} ms; additional latency: "
        f"mean {extra_intervals.mean():.1f}, maximum {extra_intervals.max():.1f} frames"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", help="default: the built-in model")
    model = darkcl.load(parser.parse_args().model, size=1280)
    model.detect(np.zeros((FRAME_SIDE, FRAME_SIDE, 3), np.uint8))  # compiles the kernels
    for protocol in "mjpeg", "rtsp", "mpegts":
        measure_latency(model, protocol)


if __name__ == "__main__":
    main()
