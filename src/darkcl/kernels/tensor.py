"""Device memory as kernel generators see it, before any buffer exists."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.device.capabilities import Capabilities
from darkcl.utils.integers import ceil_div, round_up

FLOAT_BYTES = 4
HALF_BYTES = 2


@dataclass(frozen=True, eq=False)
class Storage:
    """`size` bytes of device memory.

    A temporary storage shares its buffer with others, and holds its data only from the first launch
    that uses it to the last. A persistent one has its own buffer, initialized to `data` or to
    zeros. Without `zeroed` it is uninitialized, and on a CPU its pages cost nothing until used.
    `compute_data` replaces `data` for values that are too large to keep on the host.
    """

    size: int
    persistent: bool = False
    data: NDArray[Any] | None = field(default=None, repr=False)
    zeroed: bool = True
    compute_data: Callable[[], NDArray[Any]] | None = field(default=None, repr=False)

    @staticmethod
    def from_array(data: NDArray[Any]) -> "Storage":
        return Storage(data.nbytes, persistent=True, data=data)

    @property
    def has_data(self) -> bool:
        return self.data is not None or self.compute_data is not None

    def get_data(self) -> NDArray[Any] | None:
        """Return the initial values, if there are any. Each call may compute them again."""
        return self.compute_data() if self.compute_data else self.data


class BufferSlice(NamedTuple):
    """The float32 values of a storage, from element `offset` on."""

    storage: Storage
    offset: int = 0


@dataclass(frozen=True)
class TensorView:
    """An NHWC tensor in a storage. The offset and the strides are in elements.

    Each pixel starts at a multiple of the device's vector size and is padded to one, so kernels
    read and write past `channels`. These padding lanes must stay finite, and have no meaning. Only
    a network's input may have less padding: see `is_nhwc4`.
    """

    storage: Storage
    batch: int
    height: int
    width: int
    channels: int
    half: bool
    offset: int
    pixel_stride: int
    row_stride: int
    batch_stride: int

    @staticmethod
    def create_dense(
        batch: int,
        height: int,
        width: int,
        channels: int,
        *,
        vector_size: int,
        half: bool = False,
        persistent: bool = False,
    ) -> "TensorView":
        """Return a tensor in a new storage, with its channels padded to `vector_size`."""
        pixel_stride = round_up(channels, vector_size)
        batch_stride = height * width * pixel_stride
        return TensorView(
            Storage(batch * batch_stride * get_element_size(half=half), persistent),
            batch=batch,
            height=height,
            width=width,
            channels=channels,
            half=half,
            offset=0,
            pixel_stride=pixel_stride,
            row_stride=width * pixel_stride,
            batch_stride=batch_stride,
        )

    @property
    def pixel_count(self) -> int:
        return self.batch * self.height * self.width

    @property
    def dtype(self) -> type[np.float16] | type[np.float32]:
        return np.float16 if self.half else np.float32

    @property
    def nbytes(self) -> int:
        """The size without padding."""
        return self.pixel_count * self.channels * get_element_size(half=self.half)

    @property
    def is_nhwc4(self) -> bool:
        """Whether pixels are padded to only four channels, which saves a first layer bandwidth."""
        return self.pixel_stride == 4

    def slice_channels(self, start: int, channels: int) -> "TensorView":
        return replace(self, offset=self.offset + start, channels=channels)

    def crop_window(self, top: int, left: int, height: int, width: int) -> "TensorView":
        offset = self.offset + top * self.row_stride + left * self.pixel_stride
        return replace(self, offset=offset, height=height, width=width)

    def subsample_pixels(self, top: int, left: int, stride: tuple[int, int]) -> "TensorView":
        """Return every `stride`-th pixel along (y, x), starting at (top, left)."""
        stride_y, stride_x = stride
        height = ceil_div(self.height - top, stride_y)
        width = ceil_div(self.width - left, stride_x)
        return replace(
            self.crop_window(top, left, height, width),
            row_stride=self.row_stride * stride_y,
            pixel_stride=self.pixel_stride * stride_x,
        )

    def view_as_array(self, host_buffer: NDArray[np.uint8]) -> NDArray[Any]:
        """Return this tensor as an NCHW array over a host copy of its storage."""
        element_size = get_element_size(half=self.half)
        shape = self.batch, self.channels, self.height, self.width
        element_strides = self.batch_stride, 1, self.row_stride, self.pixel_stride
        byte_strides = [element_size * stride for stride in element_strides]
        return np.ndarray(
            shape, self.dtype, host_buffer.data, self.offset * element_size, byte_strides
        )


def get_element_size(*, half: bool) -> int:
    return HALF_BYTES if half else FLOAT_BYTES


def get_element_type(*, half: bool) -> str:
    """Return the OpenCL C type of a tensor's elements."""
    return "half" if half else "float"


def create_vector_storage(capabilities: Capabilities, vector_count: int) -> Storage:
    """Return temporary memory for `vector_count` vectors of floats."""
    return Storage(FLOAT_BYTES * capabilities.vector_size * vector_count)
