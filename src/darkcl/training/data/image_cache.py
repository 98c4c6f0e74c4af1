"""A bounded cache of decoded images on the device, filled by decoder threads."""

import logging
import math
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from darkcl.datasets.samples import Samples
from darkcl.device.context import Event
from darkcl.errors import DeviceMemoryError, FormatError
from darkcl.kernels.tensor import Storage
from darkcl.media.images import convert_pillow_image, open_image
from darkcl.runtime.program import Workspace
from darkcl.utils.concurrency import get_worker_count

log = logging.getLogger("darkcl")

BYTES_PER_PIXEL = 4  # RGBX
_HOST_CACHE_BYTES = 2 * 2**30  # for decoded images, if they do not all fit on a GPU
_NONE = -1


def compute_cached_sizes(samples: Samples, max_size: tuple[float, float]) -> NDArray[np.int64]:
    """Return each image's (width, height) in the cache, as an (images, 2) array.

    Images shrink to the pixel count of `max_size`, the largest size at which training shows them.
    """
    scale = np.sqrt(max_size[0] * max_size[1] / samples.sizes.prod(axis=1, keepdims=True))
    return np.array(np.maximum(np.rint(samples.sizes * np.minimum(scale, 1)), 1), np.int64)


def compute_slot_bytes(sizes: NDArray[np.int64]) -> int:
    """Return the size of a slot: one pixel for the mean color, and then the largest image."""
    return BYTES_PER_PIXEL * (1 + int(sizes.prod(axis=1).max()))


class ImageCache:
    """Equal-sized slots with least-recently-used eviction. Images are identified by sample index.

    The queue runs in order, so a slot may be overwritten once its last reader has been enqueued.

    Attributes:
        unreadable_indices: The images that failed to decode. Their slots are gray.
    """

    def __init__(
        self, workspace: Workspace, samples: Samples, sizes: NDArray[np.int64], slot_count: int
    ) -> None:
        self.sizes = sizes
        self.slot_bytes = compute_slot_bytes(sizes)
        # A GPU reports insufficient memory only when the buffer is written.
        is_gpu = workspace.device.capabilities.is_gpu
        self.storage = Storage(slot_count * self.slot_bytes, persistent=True, zeroed=is_gpu)
        self.unreadable_indices: set[int] = set()
        self._workspace = workspace
        self._paths = samples.paths
        self._slot_by_image = np.full(len(samples), _NONE)
        self._image_by_slot = np.full(slot_count, _NONE)
        self._last_use_by_slot = np.zeros(slot_count, np.int64)  # a value of `_request_count`
        self._request_count = 0
        self._decoder_pool = ThreadPoolExecutor(get_worker_count(), "darkcl-decode")
        self._pending_decodes: dict[int, Future[NDArray[np.uint8]]] = {}
        uses_host_cache = is_gpu and slot_count < len(samples)
        host_cache_size = _HOST_CACHE_BYTES // self.slot_bytes if uses_host_cache else 0
        self._get_decoded_image = lru_cache(host_cache_size)(self._decode_image)

    def prefetch_images(self, image_indices: NDArray[np.int64]) -> None:
        """Start decoding the images that are not on the device."""
        for index in image_indices[self._slot_by_image[image_indices] == _NONE].tolist():
            if index not in self._pending_decodes:
                future = self._decoder_pool.submit(self._get_decoded_image, index)
                self._pending_decodes[index] = future

    def upload_images(
        self, image_indices: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], list[Event]]:
        """Enqueue the uploads of the missing images.

        Returns:
            Each image's slot index, and the upload events, which the caller must keep referenced.
        """
        self._request_count += 1
        slot_indices = self._slot_by_image[image_indices]
        self._last_use_by_slot[slot_indices[slot_indices != _NONE]] = self._request_count
        missing_indices = np.unique(image_indices[slot_indices == _NONE])
        if not len(missing_indices):
            return slot_indices, []
        self.prefetch_images(missing_indices)

        free_slots = np.argsort(self._last_use_by_slot, kind="stable")[: len(missing_indices)]
        evicts_requested_image = self._last_use_by_slot[free_slots[-1]] == self._request_count
        if len(free_slots) < len(missing_indices) or evicts_requested_image:
            raise DeviceMemoryError(
                f"the device image cache has {len(self._image_by_slot)} slots, but one mini-batch "
                f"needs {len(np.unique(image_indices))}; increase --subdivisions or reduce --size"
            )
        evicted_indices = self._image_by_slot[free_slots]
        self._slot_by_image[evicted_indices[evicted_indices != _NONE]] = _NONE
        self._slot_by_image[missing_indices] = free_slots
        self._image_by_slot[free_slots] = missing_indices
        self._last_use_by_slot[free_slots] = self._request_count

        queue, buffer = self._workspace.queue, self._workspace.get_buffer(self.storage)
        events = []
        for index, slot_index in zip(missing_indices.tolist(), free_slots.tolist(), strict=True):
            pixels = self._pending_decodes.pop(index).result()
            events.append(queue.start_write(buffer, pixels, slot_index * self.slot_bytes))
        return self._slot_by_image[image_indices], events

    def close(self) -> None:
        self._decoder_pool.shutdown(cancel_futures=True)

    def _decode_image(self, index: int) -> NDArray[np.uint8]:
        """Return the bytes of one slot."""
        width, height = self.sizes[index].tolist()
        try:
            with open_image(self._paths[index]) as file:
                # A large JPEG decodes much faster at 1/2, 1/4 or 1/8 scale.
                scale = max(width, height) / max(file.size)
                file.draft("RGB", (math.ceil(file.width * scale), math.ceil(file.height * scale)))
                image = Image.fromarray(convert_pillow_image(file))
        except FormatError as error:
            if index not in self.unreadable_indices:
                log.warning("%s; training goes on without it", error)
            self.unreadable_indices.add(index)
            image = Image.new("RGB", (width, height), "gray")
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        mean = image.reduce((width, height))
        return np.frombuffer(mean.tobytes("raw", "RGBX") + image.tobytes("raw", "RGBX"), np.uint8)
