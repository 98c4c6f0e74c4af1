"""Choosing between software and hardware codecs, by running each on a sample of the video."""

import os
import threading
import zlib
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import av
from av.codec.context import Flags
from av.codec.hwaccel import HWAccel, hwdevices_available

from darkcl.media.decoder_budget import DecoderBudget
from darkcl.media.video.conversion import convert_to_pixels
from darkcl.media.video.frame_threads import configure_frame_threads
from darkcl.vision.image import YuvPlanes

T = TypeVar("T")

# A shorter job would not recover the time to open a device and to measure it.
MIN_FRAME_COUNT = 1000
SAMPLE_FRAME_COUNT = 32

_MAX_MEASURED_SESSIONS = 4
_VENDOR_DECODER_SUFFIXES = "qsv", "amf"  # These are separate decoders, and not an `HWAccel`.
_DEVICE_OPTIONS: dict[str, dict[str, object]] = {"cuda": {"primary_ctx": "1"}}  # one for all
_EIGHT_BIT_FORMATS = {"yuv420p", "yuvj420p"}
# What a new decoder takes from the container.
STREAM_PROPERTIES = (
    "extradata",
    "width",
    "height",
    "reorder_depth",
    "colorspace",
    "color_range",
    "color_primaries",
    "color_trc",
)

_selection_lock = threading.Lock()  # Concurrent measurements would distort each other.
selections: dict[Hashable, Any] = {}


def is_hardware_allowed() -> bool:
    return os.environ.get("DARKCL_HARDWARE_VIDEO") != "0"


def select_once(key: Hashable, select: Callable[[], T]) -> T:
    """Return what `select` returned for the first video with `key` in this process."""
    with _selection_lock:
        if key not in selections:
            selections[key] = select()
        return selections[key]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class DecoderType:
    """One of FFmpeg's decoders, optionally accelerated by a device of `device_type`."""

    codec_name: str
    device_type: str | None = None

    @property
    def is_hardware(self) -> bool:
        return self.device_type is not None

    @property
    def name(self) -> str:
        return f"{self.codec_name} ({self.device_type or 'software'})"

    def create_context(
        self, template: av.VideoCodecContext, thread_count: int
    ) -> av.VideoCodecContext:
        """Return a decoder for the stream of `template` that reports every error it detects."""
        accelerator = None
        if self.device_type and self.device_type not in _VENDOR_DECODER_SUFFIXES:
            options = _DEVICE_OPTIONS.get(self.device_type)
            accelerator = HWAccel(self.device_type, allow_software_fallback=False, options=options)
        context = av.CodecContext.create(self.codec_name, "r", accelerator)
        assert isinstance(context, av.VideoCodecContext)
        for name in STREAM_PROPERTIES:
            setattr(context, name, getattr(template, name))
        configure_frame_threads(context, thread_count)
        context.flags |= Flags.output_corrupt
        context.options = {"err_detect": "explode"}
        return context


def list_hardware_decoders(codec_name: str) -> list[DecoderType]:
    """Return those that FFmpeg was built with. Most of them will not open."""
    device_types = {config.device_type.name for config in av.Codec(codec_name).hardware_configs}
    accelerated = [
        DecoderType(codec_name, device_type)
        for device_type in hwdevices_available()
        if device_type in device_types
    ]
    return accelerated + [
        DecoderType(f"{codec_name}_{suffix}", suffix)
        for suffix in _VENDOR_DECODER_SUFFIXES
        if f"{codec_name}_{suffix}" in av.codecs_available
    ]


def select_decoder(
    template: av.VideoCodecContext,
    packets: Sequence["av.Packet[Any]"],
    frame_count: int,
    budget: DecoderBudget,
) -> DecoderType:
    """Return the fastest decoder that gives software's frames for `packets`, from an IDR frame on.

    `frame_count` estimates the length of the file.
    """
    if (
        not is_hardware_allowed()
        or template.pix_fmt not in _EIGHT_BIT_FORMATS
        or frame_count * budget.file_count < MIN_FRAME_COUNT
    ):
        return DecoderType(template.name)
    session_count = (
        min(budget.thread_count, _MAX_MEASURED_SESSIONS) if budget.buffers_segments else 1
    )
    counts = session_count, budget.thread_count
    key = template.name, template.profile, template.width, template.height, counts
    sample = packets[:SAMPLE_FRAME_COUNT]
    return select_once(key, partial(_compare_decoders, template, sample, *counts))


def measure_decoder(
    decoder_type: DecoderType,
    template: av.VideoCodecContext,
    sample: Sequence["av.Packet[Any]"],
    session_count: int,
) -> float:
    """Return the samples per second of `session_count` concurrent single-threaded decoders."""
    contexts = [decoder_type.create_context(template, 1) for _ in range(session_count)]

    def decode_packets(packets: Sequence["av.Packet[Any]"], context: av.VideoCodecContext) -> None:
        for packet in *packets, None:
            context.decode(packet)
        context.flush_buffers()

    with ThreadPoolExecutor(session_count) as executor:
        list(executor.map(partial(decode_packets, sample[:1]), contexts))  # opens the devices
        start = perf_counter()
        list(executor.map(partial(decode_packets, sample), contexts))
        return session_count / (perf_counter() - start)


def _compare_decoders(
    template: av.VideoCodecContext,
    sample: Sequence["av.Packet[Any]"],
    session_count: int,
    core_count: int,
) -> DecoderType:
    software = DecoderType(template.name)
    digests = {}
    for candidate in list_hardware_decoders(template.name):
        with suppress(av.FFmpegError):
            digests[candidate] = _compute_digests(candidate, template, sample)
    if not digests:
        return software
    expected_digests = _compute_digests(software, template, sample)
    rates = {software: core_count * measure_decoder(software, template, sample, 1)}
    for candidate in digests:
        if digests[candidate] == expected_digests:
            with suppress(av.FFmpegError):
                rates[candidate] = measure_decoder(candidate, template, sample, session_count)
    return max(rates, key=rates.__getitem__)


def _compute_digests(
    decoder_type: DecoderType, template: av.VideoCodecContext, sample: Sequence["av.Packet[Any]"]
) -> list[object]:
    """Return what darkcl uses of each frame of `sample`, with checksums for the pixels."""
    context = decoder_type.create_context(template, 1)
    digests: list[object] = []
    for packet in *sample, None:
        for image in context.decode(packet):
            planes = convert_to_pixels(image)
            assert isinstance(planes, YuvPlanes)
            checksums = [zlib.crc32(plane.tobytes()) for plane in (planes.y, planes.u, planes.v)]
            encoding = planes.shape, planes.matrix, planes.full_range
            digests.append((image.pts, image.interlaced_frame, encoding, checksums))
    return digests
