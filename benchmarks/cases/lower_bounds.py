"""A job's floor: its unavoidable stages, each without any other overhead."""

import io
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image

from cases.case import Reference, Sample
from darkcl import Model
from darkcl.media.video.encoders import SOFTWARE_ENCODER
from darkcl.utils.concurrency import get_worker_count

FLOOR = "The floor"

_FORWARD_SAMPLE_FRACTION = 0.2  # The floor is timed before and after each job.


def make_floor(
    decode: Callable[..., None], model: Model, image_count: int, *, encode: bool = False
) -> Reference:
    """Return decoding plus `image_count` forward passes. `decode` takes the keyword `encode`."""
    batch_size = model.session.default_batch_size
    batch_count = math.ceil(image_count * _FORWARD_SAMPLE_FRACTION / batch_size)
    forward = Sample(
        partial(run_forward_passes, model, batch_count), batch_count * batch_size / image_count
    )
    name = f"{FLOOR} plus encoding" if encode else FLOOR
    return Reference(name, [Sample(partial(decode, encode=encode)), forward])


def decode_images(paths: Sequence[Path], encode: bool = False) -> None:
    """Decode the images on all cores. If `encode` is true, also encode them into memory."""

    def decode_image(path: Path) -> None:
        with Image.open(path) as image:
            np.asarray(image.convert("RGB") if image.mode != "RGB" else image)
            if encode:
                image.save(io.BytesIO(), image.format, quality=90, compress_level=1, method=0)

    with ThreadPoolExecutor(get_worker_count()) as executor:
        list(executor.map(decode_image, paths))


def decode_video(path: Path, encode: bool = False) -> None:
    """Decode a video. If `encode` is true, also encode it with darkcl's encoder options."""
    with av.open(path) as source, av.open(io.BytesIO(), "w", "h264") as sink:
        input_stream = source.streams.video[0]
        output_stream = sink.add_stream("libx264", 25, dict(SOFTWARE_ENCODER.options))
        decoder, encoder = input_stream.codec_context, output_stream.codec_context
        decoder.thread_type, encoder.thread_type = "AUTO", "FRAME"
        encoder.width, encoder.height = decoder.width, decoder.height
        for frame in source.decode(input_stream):
            if encode:
                frame.pict_type = av.video.frame.PictureType.NONE
                output_stream.encode(frame)
        if encode:
            output_stream.encode(None)


def run_forward_passes(model: Model, batch_count: int) -> None:
    """Run the network's kernels on full batches, without `Model.forward`'s transfers."""
    executable = model.session.get_executable(model.session.default_batch_size)
    for _ in range(batch_count):
        executable.body.enqueue_kernels()
    executable.workspace.queue.finish()
