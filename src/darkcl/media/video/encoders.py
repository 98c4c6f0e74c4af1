"""The H.264 encoders, and the choice between them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from time import perf_counter

import av
import numpy as np

from darkcl.media.video import hardware

_SAMPLE_IMAGE_COUNT = 4
_SAMPLE_SHIFT_PIXELS = 8
_SAMPLE_RATE = 25


@dataclass(frozen=True)
class EncoderType:
    name: str
    options: Mapping[str, str]
    pixel_format: str = "yuv420p"

    def configure_context(self, context: av.VideoCodecContext, width: int, height: int) -> None:
        context.options = dict(self.options)
        context.width, context.height = width, height
        context.pix_fmt = self.pixel_format
        context.thread_type = "FRAME"


# Encoding is the slowest stage of most jobs, so each has its fastest preset.
SOFTWARE_ENCODER = EncoderType("libx264", {"preset": "ultrafast", "crf": "23"})
# FFmpeg's `global_quality` is a quantizer for QSV, and 118 times a percentage for VideoToolbox.
_HARDWARE_ENCODERS = (
    EncoderType("h264_nvenc", {"preset": "p1", "rc": "constqp", "qp": "23", "bf": "0"}),
    EncoderType("h264_qsv", {"preset": "veryfast", "global_quality": "23", "bf": "0"}, "nv12"),
    EncoderType("h264_amf", {"quality": "speed", "rc": "cqp", "qp_i": "23", "qp_p": "23"}),
    EncoderType("h264_videotoolbox", {"flags": "+qscale", "global_quality": "7080", "bf": "0"}),
)


def list_hardware_encoders() -> list[EncoderType]:
    """Return those that FFmpeg was built with. Most of them will not open."""
    return [encoder for encoder in _HARDWARE_ENCODERS if encoder.name in av.codecs_available]


def select_encoder(image: av.VideoFrame, frame_count: int) -> EncoderType:
    """Return the fastest encoder for about `frame_count` frames like `image`, which is yuv420p."""
    if not hardware.is_hardware_allowed() or frame_count < hardware.MIN_FRAME_COUNT:
        return SOFTWARE_ENCODER
    return hardware.select_once((image.width, image.height), partial(_compare_encoders, image))


def measure_encoder(encoder: EncoderType, image: av.VideoFrame) -> float:
    """Return the frames per second for a video in which `image` moves."""
    context = av.CodecContext.create(encoder.name, "w")
    assert isinstance(context, av.VideoCodecContext)
    encoder.configure_context(context, image.width, image.height)
    context.framerate, context.time_base = Fraction(_SAMPLE_RATE), Fraction(1, _SAMPLE_RATE)
    context.open()
    samples = [
        av.VideoFrame.from_ndarray(
            np.roll(image.to_ndarray(), index * _SAMPLE_SHIFT_PIXELS, axis=1), "yuv420p"
        )
        for index in range(_SAMPLE_IMAGE_COUNT)
    ]
    start = perf_counter()
    for index in range(hardware.SAMPLE_FRAME_COUNT):
        sample = samples[index % len(samples)]
        sample.pts = index
        context.encode(sample)
    context.encode(None)
    return hardware.SAMPLE_FRAME_COUNT / (perf_counter() - start)


def _compare_encoders(image: av.VideoFrame) -> EncoderType:
    fastest, max_rate = SOFTWARE_ENCODER, 0.0
    for encoder in list_hardware_encoders():
        with suppress(av.FFmpegError):
            if (rate := measure_encoder(encoder, image)) > max_rate:
                fastest, max_rate = encoder, rate
    is_faster = max_rate and max_rate > measure_encoder(SOFTWARE_ENCODER, image)
    return fastest if is_faster else SOFTWARE_ENCODER
