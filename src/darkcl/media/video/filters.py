"""FFmpeg's filters that make decoded frames progressive, of one size, and upright."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import av
import av.filter
import numpy as np

from darkcl.media.video.packet_decoder import DecodedFrame

_Filter: TypeAlias = tuple[str, str | None]  # the name and the arguments

_DEINTERLACE: _Filter = "bwdif", "mode=send_frame:deint=interlaced"


class FrameNormalizer:
    """Keeps the size and the orientation of the first frame for all others.

    Frames that need no filter pass through without a copy.
    """

    def __init__(self) -> None:
        self.is_transposed = False
        self._size: tuple[int, int] | None = None
        self._orientation: list[_Filter] = []
        self._is_interlaced = False

    def normalize_frames(
        self, frames: Iterable[DecodedFrame], display_matrix: bytes | None = None
    ) -> Iterator[DecodedFrame]:
        """Yield each of `frames` with its `image` filtered. Deinterlacing delays them by one.

        `display_matrix` is the container's, which only the stream's own decoder adds to frames.
        """
        graph: _FilterGraph | None = None
        current_layout = None
        for frame in frames:
            image = frame.image
            self._is_interlaced |= image.interlaced_frame
            layout = _get_layout(image), self._is_interlaced
            if layout != current_layout:
                if graph:
                    yield from graph.push_frame(None)
                filters, current_layout = self._list_filters(image, display_matrix), layout
                graph = _FilterGraph(image, filters) if filters else None
            yield from graph.push_frame(frame) if graph else [frame]
        if graph:
            yield from graph.push_frame(None)

    def _list_filters(self, image: av.VideoFrame, display_matrix: bytes | None) -> list[_Filter]:
        if self._size is None:
            self._size = image.width, image.height
            self._orientation = _list_orientation_filters(image, display_matrix)
            self.is_transposed = any(name == "transpose" for name, _ in self._orientation)
        filters = [_DEINTERLACE] if self._is_interlaced else []
        if (image.width, image.height) != self._size:
            filters.append(("scale", "w={}:h={}".format(*self._size)))
        return filters + self._orientation


class _FilterGraph:
    def __init__(self, template: av.VideoFrame, filters: list[_Filter]) -> None:
        self._graph = av.filter.Graph()
        width, height, pixel_format, colorspace, color_range = _get_layout(template)
        source = (
            f"video_size={width}x{height}:pix_fmt={pixel_format}:time_base=1/1:"
            f"colorspace={colorspace}:range={color_range}"
        )
        chain = [("buffer", source), *filters, ("buffersink", None)]
        self._graph.link_nodes(*(self._graph.add(*node) for node in chain)).configure()
        self._pending: deque[DecodedFrame] = deque()

    def push_frame(self, frame: DecodedFrame | None) -> Iterator[DecodedFrame]:
        """Yield the frames that are ready. `None` flushes the graph."""
        if frame:
            self._pending.append(frame)
        self._graph.vpush(frame.image if frame else None)
        while self._pending:
            try:
                self._pending[0].image = self._graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                return
            yield self._pending.popleft()


def _get_layout(image: av.VideoFrame) -> tuple[int, int, str, int, int]:
    return image.width, image.height, image.format.name, image.colorspace, image.color_range


def _list_orientation_filters(image: av.VideoFrame, display_matrix: bytes | None) -> list[_Filter]:
    """Return the quarter turns and flips of `display_matrix`, or else of that of `image`."""
    matrix = display_matrix or image.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()  # type: ignore[arg-type]
    if abs(b) > abs(a):
        directions = [["cclock_flip", "clock"], ["cclock", "clock_flip"]]
        return [("transpose", directions[b < 0][c < 0])]
    filters: list[_Filter] = [("hflip", None)] if a < 0 else []
    if d < 0:  # vflip only negates the stride, so `copy` restores rows in ascending order.
        filters += [("vflip", None), ("copy", None)]
    return filters
