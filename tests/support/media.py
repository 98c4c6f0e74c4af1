"""Writing small videos for tests, and deencoding them again."""

from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from support.toy_models import RED, render_patches


def render_moving_patch(frame_count, width=160, height=96):
    """Return frames of which frame i has a red patch in column i % 4 of the second row."""
    return [render_patches({(i % 4, 1): RED}, width, height) for i in range(frame_count)]


def write_video(
    path,
    images,
    rate=25,
    milliseconds=None,
    codec="libx264",
    pix_fmt="yuv420p",
    audio_codec=None,
    bt709=False,
    full_range=False,
    rotation=0,
    mirrored=False,
):
    """`milliseconds` are the frames' times, for a variable rate. `audio_codec` names a codec."""
    options = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(f"file:{path}", "w", options=options) as container:
        settings = {"crf": "12", "g": "10", "preset": "veryfast"} if codec == "libx264" else {}
        video = container.add_stream(codec, rate, settings)
        context = video.codec_context
        context.height, context.width = images[0].shape[:2]
        context.pix_fmt = pix_fmt
        tick = Fraction(1, 1000) if milliseconds else 1 / Fraction(rate)
        context.time_base = tick
        encoding = {"dst_colorspace": "ITU709" if bt709 else "ITU601"}
        encoding["dst_color_range"] = context.color_range = 2 if full_range else 1
        if bt709:
            context.colorspace = 1
        if rotation or mirrored:
            video.set_display_rotation(rotation, hflip=mirrored)
        audio = audio_codec and container.add_stream(audio_codec, 48000, layout="mono")
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame = frame.reformat(format=pix_fmt, **encoding)
            frame.pts, frame.time_base = milliseconds[index] if milliseconds else index, tick
            container.mux(video.encode(frame))
            if audio:
                container.mux(audio.encode(_make_tone(index, round(48000 / rate))))
        container.mux(video.encode(None))
        if audio:
            container.mux(audio.encode(None))
    return path


def _make_tone(index, samples):
    wave = 0.5 * np.sin(np.arange(index * samples, (index + 1) * samples, dtype=np.float32) * 0.06)
    frame = av.AudioFrame.from_ndarray(wave[None], "fltp", "mono")
    frame.sample_rate, frame.pts, frame.time_base = 48000, index * samples, Fraction(1, 48000)
    return frame


class DecodedVideo(NamedTuple):
    images: list
    times: list
    seconds: float
    codecs: list
    audio_seconds: float


def decode_video(path):
    with av.open(f"file:{path}") as container:
        frames = list(container.decode())
        video = [frame for frame in frames if isinstance(frame, av.VideoFrame)]
        audio = [frame for frame in frames if isinstance(frame, av.AudioFrame)]
        return DecodedVideo(
            [frame.to_ndarray(format="rgb24").astype(int) for frame in video],
            [frame.time for frame in video],
            container.duration / av.time_base,
            [stream.codec_context.codec.canonical_name for stream in container.streams],
            sum(f.samples / f.sample_rate for f in audio if np.abs(f.to_ndarray()).max() > 0.1),
        )
