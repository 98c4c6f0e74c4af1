"""Segments, several files at once and hardware decoders give the frames of a serial decoder."""

import threading
import zlib
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pytest
from support.media import decode_video, write_video
from support.recordings import (
    encode_video,
    overwrite_bytes,
    remux_with_times,
    render_frames,
    shift_timestamps,
)

from darkcl.errors import DarkclError, UsageError
from darkcl.media.decoder_budget import DecoderBudget
from darkcl.media.frame import FrameRange
from darkcl.media.multiplexer import raise_error, read_frames
from darkcl.media.sources import find_sources
from darkcl.media.video import encoders, hardware
from darkcl.media.video.decoder import read_video_frames
from darkcl.media.video.encoders import EncoderType
from darkcl.media.video.hardware import DecoderType
from darkcl.media.video.writer import VideoWriter

CYCLE_COUNT = 6
FRAME_COUNT = len(render_frames(CYCLE_COUNT))
CLOSED_GOP = {"x265-params": "scenecut=0:open-gop=0"}
SOFTWARE_NAME, HARDWARE_NAME = "h264 (software)", "h264 (substitute)"


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hardware, "selections", {})


@pytest.fixture
def context_thread_counts(monkeypatch):
    """Return a list that gets the thread count of each segment decoder."""
    thread_counts, create_context = [], DecoderType.create_context

    def create_and_record(decoder_type, template, thread_count):
        thread_counts.append(thread_count)
        return create_context(decoder_type, template, thread_count)

    monkeypatch.setattr(DecoderType, "create_context", create_and_record)
    return thread_counts


def encode_clip(name, codec="libx264", **options):
    return encode_video(name, render_frames(CYCLE_COUNT), codec, **options)


def describe_frame(frame):
    planes = frame.pixels.y, frame.pixels.u, frame.pixels.v
    checksums = [zlib.crc32(plane.tobytes()) for plane in planes]
    if frame.video_info.gaps.get_between(frame.time + 0.001, frame.time + 0.002):
        checksums = None  # FFmpeg's concealment depends on the timing of its frame threads.
    encoding = frame.shape, frame.pixels.matrix, frame.pixels.full_range
    return frame.index, frame.time, frame.duration, encoding, checksums


def read_file(path, budget, frame_range=None):
    """Return the descriptions of the frames and then any error, and the decoders' names."""
    [source], records, decoder_names = find_sources([path]), [], set()
    try:
        for frame in read_video_frames(source, frame_range or FrameRange(), budget):
            records.append(describe_frame(frame))
            decoder_names = frame.video_info.decoder_names
    except DarkclError as error:
        records.append(str(error))
    return records, decoder_names


def assert_identical_to_serial(path, frame_range=None):
    expected, _ = read_file(path, None, frame_range)
    for budget in DecoderBudget(1), DecoderBudget(16):
        assert read_file(path, budget, frame_range)[0] == expected
    return expected


@pytest.mark.parametrize(
    ("name", "codec", "b_frames", "codec_options"),
    [
        ("a.mp4", "libx264", 3, None),
        ("a.ts", "libx264", 0, None),
        ("a.avi", "libx264", 2, None),
        ("a.h264", "libx264", 2, None),
        ("a.mkv", "libx265", 2, CLOSED_GOP),
    ],
)
def test_segments_equal_serial_decoding(
    context_thread_counts, name, codec, b_frames, codec_options
):
    path = encode_clip(name, codec, b_frames=b_frames, codec_options=codec_options)
    assert len(read_file(path, DecoderBudget(4))[0]) == FRAME_COUNT
    assert len(context_thread_counts) > 1
    assert_identical_to_serial(path)
    assert_identical_to_serial(path, FrameRange(0.9, 6.5, 3))


@pytest.mark.parametrize(
    "codec_options",
    [{"x264-params": "open-gop=1"}, {"flags": "+ildct+ilme", "x264-params": "tff=1"}],
)
def test_open_gop_and_interlacing_equal_serial_decoding(codec_options):
    path = encode_clip("a.ts", b_frames=3, codec_options=codec_options)
    assert len(assert_identical_to_serial(path)) == FRAME_COUNT


def test_changed_parameter_sets_equal_serial_decoding():
    first = encode_clip("a.h264").read_bytes()
    second = encode_clip("a.h264", codec_options={"x264-params": "cabac=0"}).read_bytes()
    Path("a.h264").write_bytes(first + second)
    assert len(assert_identical_to_serial("a.h264")) == 2 * FRAME_COUNT


def test_irregular_timestamps_equal_serial_decoding():
    times = np.random.default_rng(0).uniform(0.01, 0.2, FRAME_COUNT).cumsum()
    assert_identical_to_serial(remux_with_times(encode_clip("a.mp4"), "b.mp4", times.__getitem__))
    offsets = {39: 500, 40: -15, 80: 3}  # at the boundaries of segments
    path = shift_timestamps(encode_clip("a.ts"), lambda i: offsets.get(i, 0) + 20 * (i < 120))
    assert len(assert_identical_to_serial(path)) == FRAME_COUNT


def test_rotation_and_color_tags_equal_serial_decoding():
    frames = [pixels[:96] for pixels in render_frames(CYCLE_COUNT)]
    path = write_video(Path("a.mp4"), frames, rotation=90, bt709=True, full_range=True)
    assert assert_identical_to_serial(path)[-1][3] == ((128, 96, 3), "bt709", True)


def mask_before_gaps(records, b_frame_count):
    """Remove the checksums of the B-frames that may refer to the first frame of a gap."""
    masked = list(records)
    for index, record in enumerate(records):
        if any(later[-1] is None for later in records[index + 1 : index + 1 + b_frame_count]):
            masked[index] = *record[:-1], None
    return masked


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
def test_damaged_file_is_the_same_for_any_number_of_decoders(name):
    path = encode_clip(name, b_frames=2)
    data, random, error_count = path.read_bytes(), np.random.default_rng(0), 0
    for replacement in bytes(3000), random.bytes(3000), random.bytes(40):
        path.write_bytes(data)
        overwrite_bytes(path, random.uniform(0.2, 0.9), replacement)
        budgets = None, DecoderBudget(1), DecoderBudget(16)
        serial, *others = (mask_before_gaps(read_file(path, each)[0], 2) for each in budgets)
        assert others == [serial, serial]
        error_count += "damaged" in serial[-1]
    assert error_count >= 2


@pytest.mark.parametrize("decoder_count", [1, 2, 16])
def test_interleaved_files_keep_their_order_and_mark_their_ends(monkeypatch, decoder_count):
    for index, cycle_count in enumerate([6, 1, 4, 1]):
        encode_video(f"{index}.ts", render_frames(cycle_count))
    overwrite_bytes("2.ts", 0.7, bytes(5000))
    Path("1.ts").write_text("not a video")
    monkeypatch.setenv("DARKCL_DECODERS", str(decoder_count))
    sources, frames, errors = find_sources(["*.ts"]), {}, {}

    def record_error(source, error):
        assert not any(frame.is_last for frame in frames.get(source, ()))
        errors[source] = [str(error)]

    for frame in read_frames(sources, FrameRange(), record_error, may_interleave=True):
        frames.setdefault(frame.source, []).append(frame)
    assert [source.name for source in frames] == ["0.ts", "2.ts", "3.ts"]
    for source in sources:
        records = [*map(describe_frame, frames.get(source, ())), *errors.get(source, ())]
        assert records == read_file(source.path, DecoderBudget(1))[0]
    for *others, last in frames.values():
        assert last.is_last and not any(frame.is_last for frame in others)


def test_closing_interleaved_files_stops_all_threads(monkeypatch):
    monkeypatch.setenv("DARKCL_DECODERS", "8")
    sources = find_sources([encode_clip(f"{index}.mp4") for index in range(3)])
    earlier_threads = set(threading.enumerate())
    frames = read_frames(sources, FrameRange(), raise_error, may_interleave=True)
    next(frames)
    new_threads = set(threading.enumerate()) - earlier_threads
    frames.close()
    for thread in new_threads:
        thread.join(30)
    assert len(new_threads) >= 3 and not any(thread.is_alive() for thread in new_threads)


def test_invalid_decoder_count_is_rejected(monkeypatch):
    monkeypatch.setenv("DARKCL_DECODERS", "0")
    with pytest.raises(UsageError, match="DARKCL_DECODERS must be a positive integer, got '0'"):
        next(read_frames([], FrameRange(), raise_error))


class SubstituteContext:
    """Decodes in software, and returns NV12 as a hardware decoder does."""

    def __init__(self, context, fault):
        self._context, self._fault = context, fault
        self.flush_buffers = context.flush_buffers

    def decode(self, packet):
        if self._fault == "does not open" or (
            self._fault == "fails later" and packet and packet.pts == 130
        ):
            raise av.error.ExternalError(1, "no device")
        images = [image.reformat(format="nv12") for image in self._context.decode(packet)]
        return images[1:] if self._fault == "wrong frames" else images


@dataclass(frozen=True)
class SubstituteDecoder(DecoderType):
    fault: str = ""

    def create_context(self, template, thread_count):
        return SubstituteContext(DecoderType("h264").create_context(template, 1), self.fault)


@pytest.mark.parametrize(
    ("fault", "expected_names"),
    [
        ("", {HARDWARE_NAME}),
        ("does not open", {SOFTWARE_NAME}),
        ("wrong frames", {SOFTWARE_NAME}),
        ("slow", {SOFTWARE_NAME}),
        ("disabled", {SOFTWARE_NAME}),
        ("fails later", {HARDWARE_NAME, SOFTWARE_NAME}),
    ],
)
def test_hardware_decoder_is_used_while_it_is_correct_and_faster(
    monkeypatch, fault, expected_names
):
    substitute = SubstituteDecoder("h264", "substitute", fault)
    monkeypatch.setattr(hardware, "MIN_FRAME_COUNT", FRAME_COUNT)
    monkeypatch.setattr(hardware, "list_hardware_decoders", lambda codec_name: [substitute])
    measure_decoder = hardware.measure_decoder

    def measure_with_bias(decoder_type, *arguments):
        bias = (1e-6 if fault == "slow" else 1e6) if decoder_type.is_hardware else 1
        return bias * measure_decoder(decoder_type, *arguments)

    monkeypatch.setattr(hardware, "measure_decoder", measure_with_bias)
    monkeypatch.setenv("DARKCL_HARDWARE_VIDEO", "0" if fault == "disabled" else "")
    path = encode_clip("a.mp4", b_frames=2)
    expected, _ = read_file(path, None)
    for budget in DecoderBudget(4), DecoderBudget(4, buffers_segments=False):
        assert read_file(path, budget) == (expected, expected_names)


def test_installed_hardware_codecs_give_correct_video_or_are_skipped(monkeypatch):
    monkeypatch.setattr(hardware, "MIN_FRAME_COUNT", 1)
    path = encode_clip("a.mp4")
    assert_identical_to_serial(path)
    copy_video(path, Path("b.mp4"))
    assert len(decode_video("b.mp4").images) == FRAME_COUNT


def copy_video(source_path, path):
    """Return the name of the encoder."""
    frames = list(read_video_frames(*find_sources([source_path]), FrameRange()))
    writer = VideoWriter(path, frames[0])
    for frame in frames:
        writer.write_frame(frame)
    writer.close()
    return writer.encoder.name


@pytest.mark.parametrize(
    ("substitute_rate", "pixel_format", "expected_name"),
    [
        (2, "yuv420p", "mpeg4"),
        (0.5, "yuv420p", "libx264"),
        (2, "nv12", "libx264"),  # It does not open for the file, as when no session is left.
    ],
)
def test_hardware_encoder_is_used_if_it_opens_and_is_faster(
    monkeypatch, substitute_rate, pixel_format, expected_name
):
    substitute = EncoderType("mpeg4", {"b": "1M"}, pixel_format)
    rates = {"mpeg4": substitute_rate, "libx264": 1}
    monkeypatch.setattr(hardware, "MIN_FRAME_COUNT", 1)
    monkeypatch.setattr(encoders, "list_hardware_encoders", lambda: [substitute])
    monkeypatch.setattr(encoders, "measure_encoder", lambda encoder, image: rates[encoder.name])
    path = encode_video("a.mp4", render_frames(1))
    assert copy_video(path, Path("b.mp4")) == expected_name
    expected, actual = decode_video(path), decode_video("b.mp4")
    assert actual.times == expected.times
    assert np.abs(np.subtract(actual.images, expected.images)).mean() < 8


def test_encoder_measurement_encodes_the_sample():
    image = av.VideoFrame.solid(64, 48)
    assert encoders.measure_encoder(encoders.SOFTWARE_ENCODER, image) > 0
    with pytest.raises(av.FFmpegError):
        encoders.measure_encoder(EncoderType("mpeg4", {}, "nv12"), image)
