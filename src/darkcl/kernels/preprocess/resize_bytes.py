"""OpenCV's bilinear resize of 8-bit images, bit for bit."""

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import Grid, Launch, build_launch
from darkcl.kernels.tensor import Storage

_STRIP_COUNT = 256
_GPU_ITEMS_PER_STRIP = 128


def build_resize_bytes(
    capabilities: Capabilities, channel_count: int, table: Storage, source: Storage, target: Storage
) -> Launch:
    """Build a launch for images of any size. `resize_bytes.cl` describes the three storages."""
    items_per_strip = _GPU_ITEMS_PER_STRIP if capabilities.is_gpu else 1
    return build_launch(
        "preprocess/resize_bytes.cl",
        "blend_bytes",
        capabilities,
        Grid.for_items(capabilities, _STRIP_COUNT * items_per_strip),
        defines={"CHANNELS": channel_count, "ITEMS_PER_STRIP": items_per_strip},
        arguments=[table, source, target],
    )
