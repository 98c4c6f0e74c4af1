"""Measure a session's speed, end to end and per kernel."""

from collections import deque
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from darkcl.inference.session import InferenceSession
from darkcl.inference.timing import PeakRates, Timing, time_interleaved, write_random_input
from darkcl.vision.detections import DEFAULT_THRESHOLD

_PIPELINED_BATCH_COUNT = 8  # per timed call, so that transfers overlap as they do for a video
_PROFILE_REPEAT_COUNT = 9
_MIN_KERNEL_SECONDS = 1e-9


@dataclass(frozen=True, kw_only=True)
class BatchTiming:
    """The speed at one batch size.

    Attributes:
        batch_size: The requested size, or a smaller one that fits in device memory.
        forward: One batch, with its input and output on the device.
        per_image: One image, from RGB bytes to results on the host. None if the network does not
            accept images.
    """

    batch_size: int
    forward: Timing
    per_image: Timing | None


@dataclass(frozen=True, kw_only=True)
class KernelProfile:
    """One launch of the forward pass.

    Attributes:
        layer_label: The indices of the layers that it computes, such as "3+4".
        bottleneck: "compute" or "memory", whichever peak rate the kernel comes closer to.
        utilization: Its fraction of that peak rate.
    """

    layer_label: str
    kernel_name: str
    seconds: float
    flop_count: int
    bytes_accessed: int
    bottleneck: str
    utilization: float


def time_batch(session: InferenceSession, batch_size: int, seconds: float) -> BatchTiming:
    """Time the image path and the forward pass, for about `seconds` each."""
    per_image = _time_images(session, batch_size, seconds) if session.accepts_images else None
    batch_size, forward = time_forward_pass(session, batch_size, seconds)
    return BatchTiming(batch_size=batch_size, forward=forward, per_image=per_image)


def time_forward_pass(
    session: InferenceSession, batch_size: int, seconds: float
) -> tuple[int, Timing]:
    """Time the body alone. Also return the batch size that fitted in device memory."""
    executable = session.get_executable(batch_size)
    write_random_input(executable)
    [timing] = time_interleaved([executable.body.run_and_wait], seconds)
    return executable.batch_size, timing


def profile_kernels(
    session: InferenceSession, batch_size: int, peak_rates: PeakRates
) -> list[KernelProfile]:
    """Time each kernel of the body with the device's timer."""
    executable = session.get_executable(batch_size)
    body = executable.body
    write_random_input(executable)
    body.run_and_wait()
    device_times = session.device.time_kernels(body.kernels, _PROFILE_REPEAT_COUNT)
    profiles = []
    for launch, device_time in zip(body.launches, device_times, strict=True):
        seconds = max(device_time * peak_rates.timer_scale, _MIN_KERNEL_SECONDS)
        peak_flop_rate = peak_rates.flops_per_second
        if launch.uses_matrix_instruction and peak_rates.matrix_flops_per_second:
            peak_flop_rate = peak_rates.matrix_flops_per_second
        utilization, bottleneck = max(
            (launch.flops / peak_flop_rate / seconds, "compute"),
            (launch.bytes_accessed / peak_rates.bytes_per_second / seconds, "memory"),
        )
        profiles.append(
            KernelProfile(
                layer_label=launch.label,
                kernel_name=launch.entry,
                seconds=seconds,
                flop_count=launch.flops,
                bytes_accessed=launch.bytes_accessed,
                bottleneck=bottleneck,
                utilization=utilization,
            )
        )
    return profiles


def _time_images(session: InferenceSession, batch_size: int, seconds: float) -> Timing:
    _, height, width = session.graph.input_shape
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    image_count = 1 if batch_size == 1 else batch_size * _PIPELINED_BATCH_COUNT

    def run_images() -> None:
        images = repeat(image, image_count)
        if session.graph.is_detector:
            nms = session.graph.heads[-1].nms_settings
            boxes = session.compute_final_boxes(
                images, DEFAULT_THRESHOLD, "stretch", nms, batch_size
            )
            deque(boxes, maxlen=0)
        else:
            deque(session.compute_scores(images, "crop", batch_size), maxlen=0)

    [timing] = time_interleaved([run_images], seconds)
    return Timing(timing.median_seconds / image_count, timing.p99_seconds / image_count)
