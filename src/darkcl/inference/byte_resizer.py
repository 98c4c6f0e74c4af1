"""OpenCV's resize of 8-bit images, on the device, for the compatibility layers.

NumPy would take about as long as a forward pass.
"""

import threading
from functools import cache

import numpy as np
from numpy.typing import NDArray

from darkcl.device.context import Device
from darkcl.device.discovery import open_device
from darkcl.kernels.preprocess.resize_bytes import build_resize_bytes
from darkcl.kernels.tensor import Storage
from darkcl.runtime.program import Program, Workspace


class ByteResizer:
    """Runs the bilinear resize kernel. It is thread-safe.

    Its buffers never shrink, so all frames of a video share one allocation.
    """

    _program: Program  # built by the first `resize_image`

    def __init__(self, device: Device, channel_count: int) -> None:
        self._channel_count = channel_count
        self._workspace = Workspace(device)
        self._lock = threading.Lock()
        self._storages = [Storage(0)] * 3  # tap table, image, output

    def resize_image(
        self, image: NDArray[np.uint8], tap_table: NDArray[np.int32]
    ) -> NDArray[np.uint8]:
        """Resize an HWC image into a CHW array. `compat.resizing` builds `tap_table`."""
        width, height = tap_table[0, :2]
        image = np.ascontiguousarray(image)
        output = np.empty((self._channel_count, height, width), np.uint8)
        byte_counts = [tap_table.nbytes, image.nbytes, output.nbytes]
        queue = self._workspace.queue
        with self._lock:
            self._reserve_buffers(byte_counts)
            table_buffer, image_buffer, output_buffer = map(
                self._workspace.get_buffer, self._storages
            )
            # Dropping an upload's event would block until that upload is complete.
            uploads = [
                queue.start_write(table_buffer, tap_table),
                queue.start_write(image_buffer, image),
            ]
            self._program.enqueue_kernels()
            queue.read_buffer(output_buffer, output)
            queue.wait_for_event(uploads[-1])
        return output

    def _reserve_buffers(self, byte_counts: list[int]) -> None:
        """Reallocate the buffers and rebuild the program, if any buffer is too small."""
        capacities = [storage.size for storage in self._storages]
        required_capacities = list(map(max, byte_counts, capacities))
        if required_capacities == capacities:
            return
        storages = [Storage(capacity, persistent=True) for capacity in required_capacities]
        capabilities = self._workspace.device.capabilities
        launch = build_resize_bytes(capabilities, self._channel_count, *storages)
        self._program = Program(self._workspace, [launch])
        self._storages = storages


@cache
def get_byte_resizer(channel_count: int) -> ByteResizer:
    """Return the process's resizer for `channel_count` channels, on the default device."""
    return ByteResizer(open_device(), channel_count)
