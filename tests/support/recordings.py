"""Recordings of squares that cross a line, as recorders write them and as disks damage them."""

import csv
import json
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
from support.scenes import render_squares

LINE = "0,64,128,64"
FRAME_RATE = 25
CYCLE_FRAMES = 30  # One square crosses downwards and one upwards in each cycle.
_KEY_FRAME_INTERVAL = 10
_CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "16", "sc_threshold": "0"},
    "libx265": {"preset": "ultrafast", "crf": "16"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "b": "1M"},
}


@cache
def render_frames(cycle_count=4):
    """Return RGB frames. Dark noise gives the packets the sizes of a real camera's."""
    random = np.random.default_rng(0)
    noise = random.integers(0, 64, (cycle_count * CYCLE_FRAMES, 32, 32, 1), np.uint8)
    return [
        render_squares(index % CYCLE_FRAMES) | blocks.repeat(4, 0).repeat(4, 1)
        for index, blocks in enumerate(noise)
    ]


def encode_video(
    path,
    frames,
    codec="libx264",
    *,
    b_frames=0,
    codec_options=None,
    container_options=None,
    sample_aspect_ratio=None,
):
    options = {"g": str(_KEY_FRAME_INTERVAL), "bf": str(b_frames)}
    options |= _CODEC_OPTIONS.get(codec, {"b": "1M"}) | (codec_options or {})
    if codec == "libx265":
        options["x265-params"] = f"log-level=none:{options.get('x265-params', 'scenecut=0')}"
    with av.open(str(path), "w", options=container_options or {}) as container:
        stream = container.add_stream(codec, FRAME_RATE, options)
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if sample_aspect_ratio:
            context.sample_aspect_ratio = Fraction(sample_aspect_ratio)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path(path)


def remux_with_times(source_path, path, get_time):
    """Copy a stream without B-frames, with frame `index` at `get_time(index)` seconds."""
    with av.open(str(source_path)) as source, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        packets = (packet for packet in source.demux(video=0) if packet.size)
        for index, packet in enumerate(packets):
            packet.time_base, packet.stream = Fraction(1, 1000), stream
            packet.pts = packet.dts = round(1000 * get_time(index))
            packet.duration = 1000 // FRAME_RATE
            container.mux(packet)
    return Path(path)


def shift_timestamps(path, get_offset):
    """Add `get_offset(index)` seconds to the video packets of an MPEG-TS, which no muxer allows."""
    data = bytearray(Path(path).read_bytes())
    headers = [
        header
        for start in range(0, len(data), 188)
        if data[start + 1] & 0x40
        and (header := data.find(b"\0\0\1\xe0", start + 4, start + 188)) > 0
    ]
    for index, header in enumerate(headers):
        field_count = 2 if data[header + 7] & 0x40 else 1  # PTS, then DTS
        for start in range(header + 9, header + 9 + 5 * field_count, 5):
            bits = f"{int.from_bytes(data[start : start + 5]):040b}"
            ticks = int(bits[4:7] + bits[8:23] + bits[24:39], 2) + round(get_offset(index) * 90000)
            new = f"{ticks % 2**33:033b}"
            bits = f"{bits[:4]}{new[:3]}1{new[3:18]}1{new[18:]}1"
            data[start : start + 5] = int(bits, 2).to_bytes(5)
    Path(path).write_bytes(data)
    return Path(path)


def overwrite_bytes(path, fraction, replacement):
    """Overwrite the bytes that begin at `fraction` of the file's length."""
    data = bytearray(Path(path).read_bytes())
    offset = int(fraction * len(data))
    replacement = replacement[: len(data) - offset]
    data[offset : offset + len(replacement)] = replacement
    Path(path).write_bytes(data)
    return Path(path)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))
