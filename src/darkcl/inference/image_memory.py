"""Images in the memory that the resize kernel reads: packed into an upload, or where they are."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from darkcl.kernels.preprocess.resize import MAX_COLUMN_STRIDE, READ_AHEAD_BYTES, ComponentLayout
from darkcl.utils.memory import get_address, view_pages
from darkcl.vision.image import Pixels, YuvPlanes

_Bytes: TypeAlias = NDArray[np.uint8]

_MIN_BYTES_PER_COPY_THREAD = 2**23
_MAX_COPY_THREADS = 4  # More do not increase the memory bandwidth.
_MIN_VIEWED_PIXELS = 2**19  # A smaller image is copied faster than its memory is wrapped.


class ImagePacker:
    """Places images one after another, from the byte offset `start` of an upload."""

    def __init__(self, start: int) -> None:
        self._end = start
        self._copies: list[tuple[_Bytes, int]] = []

    @property
    def byte_count(self) -> int:
        return self._end + READ_AHEAD_BYTES

    def add_image(self, image: Pixels) -> ComponentLayout:
        width = image.shape[1]
        if not isinstance(image, YuvPlanes):
            start = self._add_array(image)
            if image.ndim == 2:
                return ComponentLayout((start,) * 3, (width, width), (1, 1))
            return ComponentLayout((start, start + 1, start + 2), (3 * width,) * 2, (3, 3))
        luma_start, chroma_width = self._add_array(image.y), image.u.shape[1]
        if (chroma := _view_interleaved_chroma(image)) is not None:
            start = self._add_array(chroma)
            starts = luma_start, start, start + 1
            return ComponentLayout(starts, (width, 2 * chroma_width), (1, 2))
        starts = luma_start, self._add_array(image.u), self._add_array(image.v)
        return ComponentLayout(starts, (width, chroma_width), (1, 1))

    def copy_images(self, upload: _Bytes) -> None:
        """Copy the images, on several threads if one would keep a GPU waiting."""

        def copy_arrays(copies: Sequence[tuple[_Bytes, int]]) -> None:
            for array, start in copies:
                upload[start : start + array.size].reshape(array.shape)[...] = array

        thread_count = min(self._end // _MIN_BYTES_PER_COPY_THREAD, _MAX_COPY_THREADS)
        if thread_count <= 1:
            copy_arrays(self._copies)
            return
        shares: list[list[tuple[_Bytes, int]]] = [[] for _ in range(thread_count)]
        for array, start in self._copies:
            shares[start * thread_count // self._end].append((array, start))
        with ThreadPoolExecutor(thread_count - 1, "darkcl-copy") as executor:
            results = executor.map(copy_arrays, shares[1:])
            copy_arrays(shares[0])
            list(results)

    def _add_array(self, array: _Bytes) -> int:
        start, self._end = self._end, self._end + array.size
        self._copies.append((array, start))
        return start


def view_components(image: Pixels) -> tuple[list[_Bytes], ComponentLayout] | None:
    """Return aligned views of the memory of `image`, or None if it should be copied.

    There is one view for each component, or one for all. They do not keep `image` alive.
    """
    if image.shape[0] * image.shape[1] < _MIN_VIEWED_PIXELS:
        return None
    arrays = [image.y, image.u, image.v] if isinstance(image, YuvPlanes) else [image]
    first, last = arrays[0], arrays[-1]
    if any(min(each.strides) < 1 or each.strides[1] > MAX_COLUMN_STRIDE for each in arrays) or any(
        each.strides != last.strides for each in arrays[1:]
    ):
        return None
    views, starts, ends = zip(*map(view_pages, arrays), strict=True)
    is_readable = (
        end + READ_AHEAD_BYTES <= view.size < 2**32 for view, end in zip(views, ends, strict=True)
    )
    if not all(is_readable):
        return None
    if len(arrays) == 1:
        channel_stride = first.strides[2] if first.ndim == 3 else 0
        starts = tuple(starts[0] + channel * channel_stride for channel in range(3))
    row_strides = first.strides[0], last.strides[0]
    return list(views), ComponentLayout(starts, row_strides, (first.strides[1], last.strides[1]))


def _view_interleaved_chroma(planes: YuvPlanes) -> _Bytes | None:
    """Return the chroma plane of NV12, of which `planes` has the even and the odd bytes."""
    u, v = planes.u, planes.v
    if u.strides[1] != 2 or u.strides != v.strides or get_address(v) != get_address(u) + 1:
        return None
    return as_strided(u, (u.shape[0], 2 * u.shape[1]), (u.strides[0], 1), writeable=False)
