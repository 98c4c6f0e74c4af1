"""Darknet's IMAGE, and the functions that create and convert one."""

import ctypes
import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.compat.resizing import resize_like_darknet
from darkcl.errors import UsageError
from darkcl.media.images import read_image, validate_image_array
from darkcl.vision.letterbox import compute_letterbox
from darkcl.vision.nms import Float32Array

__all__ = [
    "IMAGE",
    "array_to_image",
    "c_array",
    "copy_image_from_bytes",
    "free_image",
    "letterbox_image",
    "load_image",
    "make_image",
    "resize_image",
    "rgbgr_image",
]

AnyPath: TypeAlias = str | bytes | os.PathLike[str]

_FLOAT_POINTER = ctypes.POINTER(ctypes.c_float)
_LETTERBOX_PADDING_VALUE = 0.5


class IMAGE:
    """An image of `w` x `h` pixels and `c` channels. `data` points to CHW floats from 0 to 1.

    The device reads bytes, so the image is stored as `pixels` until a script accesses `data`. From
    then on only the floats are stored, since the script may write to them at any time.
    """

    def __init__(self, w: int = 0, h: int = 0, c: int = 0, data: Any = None) -> None:
        self.w, self.h, self.c = w, h, c
        self.pixels: NDArray[np.uint8] | None = None  # HWC; never modified in place
        self._data = data

    @property
    def data(self) -> Any:
        if self._data is None:
            self.data = make_float_pointer(self.get_planes())
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        self._data, self.pixels = data, None

    def get_planes(self) -> Float32Array:
        """Return the CHW floats: a view of `data` if that is allocated, otherwise a new array."""
        if self._data is not None:
            return view_as_floats(self._data, (self.c, self.h, self.w))
        if self.pixels is None:
            return np.zeros((self.c, self.h, self.w), np.float32)
        return np.divide(self.pixels.transpose(2, 0, 1), np.float32(255), order="C")

    def set_pixels(self, pixels: NDArray[np.uint8]) -> None:
        """Store HWC bytes, converting them into `data` if that is allocated."""
        if self._data is None:
            self.pixels = pixels
        else:
            np.divide(pixels.transpose(2, 0, 1), np.float32(255), out=self.get_planes())


def make_float_pointer(values: Float32Array) -> Any:
    """Return a ctypes pointer to `values`, which holds a reference to the array."""
    return np.ascontiguousarray(values, np.float32).ctypes.data_as(_FLOAT_POINTER)


def view_as_floats(data: Any, shape: tuple[int, ...]) -> Float32Array:
    """Return a view of a pointer, ctypes array or NumPy array, checking its length if known."""
    array = getattr(data, "_arr", data)  # A pointer that NumPy created refers to its array.
    if isinstance(array, np.ndarray | ctypes.Array):
        values, value_count = np.asarray(array).reshape(-1), int(np.prod(shape))
        if values.dtype != np.float32 or len(values) < value_count:
            raise UsageError(
                f"data must hold {value_count} float32 values, got {len(values)} of {values.dtype}"
            )
        return values[:value_count].reshape(shape)
    if not data:
        raise UsageError("the image's data is a null pointer")
    return np.ctypeslib.as_array(ctypes.cast(data, _FLOAT_POINTER), shape)


def c_array(ctype: Any, values: Any) -> Any:
    """Return a ctypes array of `values`, with elements of the type `ctype`."""
    return (ctype * len(values))(*values)


def make_image(w: int, h: int, c: int) -> IMAGE:
    """Return a black image of `w` x `h` pixels and `c` channels."""
    return IMAGE(w, h, c)


def free_image(image: IMAGE) -> None:
    """Do nothing: the image is garbage-collected."""


def copy_image_from_bytes(image: IMAGE, data: Any) -> None:
    """Fill `image` from 8-bit HWC pixels of its size: bytes, an array or a ctypes pointer."""
    byte_count = image.w * image.h * image.c
    if isinstance(data, ctypes.c_char_p | ctypes.c_void_p | ctypes._Pointer):
        array = getattr(data, "_arr", None)
        data = ctypes.string_at(data, byte_count) if array is None else array
    pixel_bytes = bytes(data)
    if len(pixel_bytes) != byte_count:
        raise UsageError(
            f"an image of {image.w} x {image.h} x {image.c} takes {byte_count} bytes, not "
            f"{len(pixel_bytes)}; resize the frame, or pass the frame's size to make_image"
        )
    image.set_pixels(np.frombuffer(pixel_bytes, np.uint8).reshape(image.h, image.w, image.c))


def load_image(path: AnyPath, w: int = 0, h: int = 0) -> IMAGE:
    """Read an image file as RGB, and resize it to `w` x `h` pixels unless either is 0."""
    image = _wrap_pixels(read_image(os.fsdecode(path)))
    if w and h and (w, h) != (image.w, image.h):
        return resize_image(image, w, h)
    return image


def array_to_image(array: NDArray[np.uint8]) -> tuple[IMAGE, NDArray[np.uint8]]:
    """Copy a uint8 array of the shape (h, w) or (h, w, c). As in darknet.py, return it too."""
    return _wrap_pixels(np.atleast_3d(validate_image_array(array)).copy()), array


def resize_image(image: IMAGE, w: int, h: int) -> IMAGE:
    """Return `image` stretched to `w` x `h` pixels."""
    return IMAGE(w, h, image.c, make_float_pointer(resize_like_darknet(image.get_planes(), w, h)))


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    """Return `image` resized with its aspect ratio, and padded with gray to `w` x `h` pixels."""
    left, top, width, height = compute_letterbox((image.h, image.w), w, h, "letterbox")
    resized_planes = resize_like_darknet(image.get_planes(), width, height)
    padded_planes = np.full((image.c, h, w), _LETTERBOX_PADDING_VALUE, np.float32)
    padded_planes[:, top : top + height, left : left + width] = resized_planes
    return IMAGE(w, h, image.c, make_float_pointer(padded_planes))


def rgbgr_image(image: IMAGE) -> None:
    """Swap the red and blue channels of `image` in place."""
    if image.pixels is not None:
        image.pixels = image.pixels[:, :, ::-1]
    else:
        planes = image.get_planes()
        planes[...] = planes[::-1].copy()


def _wrap_pixels(pixels: NDArray[np.uint8]) -> IMAGE:
    height, width, channel_count = pixels.shape
    image = IMAGE(width, height, channel_count)
    image.set_pixels(pixels)
    return image
