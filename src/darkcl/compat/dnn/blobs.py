"""Convert images to blobs, which is OpenCV's term for NCHW arrays."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkcl.compat.resizing import resize_like_opencv
from darkcl.errors import UsageError

Scalar: TypeAlias = float | Sequence[float]  # cv::Scalar: one number, or one per channel

_CV_8U, _CV_32F = 0, 5


def blobFromImage(
    image: NDArray[Any],
    scalefactor: Scalar | None = 1.0,
    size: Sequence[int] | None = None,
    mean: Scalar | None = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int | None = _CV_32F,
) -> NDArray[Any]:
    """Convert one `image` as `blobFromImages` does, to the shape (1, channels, height, width)."""
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)


def blobFromImages(
    images: Sequence[NDArray[Any]],
    scalefactor: Scalar | None = 1.0,
    size: Sequence[int] | None = None,
    mean: Scalar | None = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int | None = _CV_32F,
) -> NDArray[Any]:
    """Resize, swap red and blue, subtract `mean` and multiply by `scalefactor`, in that order.

    Args:
        images: Arrays of the shape (height, width) or (height, width, channels).
        scalefactor: One factor for all channels, or one per channel.
        size: The blob's (width, height) in pixels; by default the first image's.
        mean: One value per channel. As in OpenCV, a single number applies to channel 0 only.
        swapRB: Swap channels 0 and 2.
        crop: Keep the aspect ratio and crop the center, instead of stretching.
        ddepth: `cv2.CV_32F` for float32, or `cv2.CV_8U` for uint8.

    Returns:
        An array of the shape (len(images), channels, height, width).
    """
    images = [_validate_image(image) for image in images]
    channel_counts = {image.shape[2] for image in images}
    if len(channel_counts) != 1:
        raise UsageError(
            "images must be one or more arrays with the same channel count, "
            f"got the counts {sorted(channel_counts)}"
        )
    if ddepth not in (None, _CV_8U, _CV_32F):
        raise UsageError(f"ddepth must be CV_32F ({_CV_32F}) or CV_8U ({_CV_8U}), got {ddepth}")
    height, width, channel_count = images[0].shape
    if size is not None and min(size) > 0:
        width, height = map(int, size)
    source_channels = list(range(channel_count))
    if swapRB and channel_count >= 3:
        source_channels[:3] = 2, 1, 0
    resize_image = _resize_and_crop if crop else resize_like_opencv

    blob = np.empty((len(images), channel_count, height, width), np.float32)
    for image_index, image in enumerate(images):
        planes = resize_image(image, width, height)
        for channel, source_channel in enumerate(source_channels):
            blob[image_index, channel] = planes[source_channel]
    normalize_blob(blob, scalefactor, mean)
    return blob.astype(np.uint8) if ddepth == _CV_8U else blob


def normalize_blob(blob: NDArray[np.float32], scale: Scalar | None, mean: Scalar | None) -> None:
    """Subtract `mean` and multiply by `scale` in place, as `blobFromImages` describes."""
    channel_count = blob.shape[1]
    if mean is not None:
        for channel, channel_mean in enumerate(np.ravel(mean)[:channel_count]):
            if channel_mean:
                blob[:, channel] -= np.float32(channel_mean)
    if scale is not None:
        blob *= np.array(scale, np.float32).reshape(-1, 1, 1)[:channel_count]


def _resize_and_crop(image: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """Scale an HWC image to cover `width` x `height`, and return its center as a CHW array."""
    source_height, source_width, _ = image.shape
    scale = float(np.float32(max(width / source_width, height / source_height)))
    scaled_width, scaled_height = round(source_width * scale), round(source_height * scale)
    planes = resize_like_opencv(image, scaled_width, scaled_height, scale)
    left, top = (scaled_width - width) // 2, (scaled_height - height) // 2
    return planes[:, top : top + height, left : left + width]


def _validate_image(image: NDArray[Any] | None) -> NDArray[Any]:
    """Return `image` as an HWC array."""
    if image is None:
        raise UsageError("image is None, which cv2.imread returns for a file that it cannot read")
    image = np.asarray(image)
    if image.ndim not in (2, 3) or not image.size:
        raise UsageError(
            "image must be nonempty, with the shape (height, width) or (height, width, channels), "
            f"got {image.shape}"
        )
    return np.atleast_3d(image)
