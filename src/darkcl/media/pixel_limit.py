"""Apply darkcl's pixel limit in place of Pillow's, to darkcl's own reads only.

`Image.MAX_IMAGE_PIXELS` is process-wide and belongs to the host application. Pillow has no limit
per call, and its JPEG, TIFF and WebP plugins check the global one while they parse a header. All
those checks call one function, which is wrapped here. Outside `apply_pixel_limit`, and in every
other thread, the wrapper delegates to Pillow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

from darkcl.errors import FormatError

MAX_PIXELS = 1_000_000_000

_image_name: ContextVar[str | None] = ContextVar("image_name", default=None)
_check_host_limit = Image._decompression_bomb_check


def check_pixel_count(name: str, size: tuple[int, int]) -> None:
    width, height = size
    if width * height > MAX_PIXELS:
        raise FormatError(f"{name} has {width} x {height} pixels; the limit is {MAX_PIXELS:,}")


@contextmanager
def apply_pixel_limit(name: str) -> Iterator[None]:
    """Make Pillow check MAX_PIXELS in this thread. `name` identifies the image in errors."""
    token = _image_name.set(name)
    try:
        yield
    finally:
        _image_name.reset(token)


def remove_avif_limit(image: Any) -> None:
    """Exempt one AVIF image: its plugin passes MAX_IMAGE_PIXELS directly to the decoder."""
    image._decoder = _UnlimitedAvifDecoder(image._decoder)


class _UnlimitedAvifDecoder:
    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def get_frame(self, index: int, *limits: int) -> Any:
        """Replace the limit, in Pillow versions that pass one, with 0 (libavif's default)."""
        return self._decoder.get_frame(index, *(0 for _ in limits))


def _check_active_limit(size: tuple[int, int], **options: Any) -> None:
    if (name := _image_name.get()) is None:
        _check_host_limit(size, **options)
    else:
        check_pixel_count(name, size)


Image._decompression_bomb_check = _check_active_limit
