"""Select the subdivisions and the image cache size that fit in a device's memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkcl.device.context import Device
from darkcl.errors import DeviceMemoryError, UsageError
from darkcl.frontends.darknet.importer import build_graph
from darkcl.train_step.settings import StepSettings
from darkcl.train_step.step import estimate_memory_bytes
from darkcl.training.data.image_cache import compute_cached_sizes, compute_slot_bytes
from darkcl.training.schedule import compute_input_size
from darkcl.training.setup import TrainingSetup
from darkcl.utils.integers import list_divisors

_USABLE_MEMORY_FRACTION = 0.85  # the driver and the desktop need memory too
_EVALUATION_BYTES_PER_PARAMETER = 12
_ALLOCATION_MARGIN_BYTES = 64
_MAX_CACHE_BYTES = 4 * 2**30
_MAX_CACHED_ZOOM = 1.5

_DARKNET_NORM_MOMENTUM = 0.01
_MODERN_NORM_MOMENTUM = 0.03
_MAX_NORM_MOMENTUM = 0.5
_MIN_NORM_TIME_CONSTANTS_PER_RUN = 30


@dataclass(frozen=True, kw_only=True)
class MemoryBudget:
    """A step's settings and its image cache. `total_bytes` is the device memory of both."""

    settings: StepSettings
    cached_image_sizes: NDArray[np.int64]
    cache_slot_count: int
    total_bytes: int


def compute_memory_budget(
    setup: TrainingSetup, device: Device, *, precision: str, rank_count: int, min_subdivisions: int
) -> MemoryBudget:
    """Return the budget with the lowest number of subdivisions that fits on `device`."""
    capabilities, augmentation = device.capabilities, setup.recipe.augmentation
    rank_batch_size = _compute_rank_batch_size(setup.net.batch, min_subdivisions, rank_count)
    width, height = compute_input_size(setup.darknet_model, block_index=0)
    largest_graph = build_graph(setup.cfg, (width, height))

    zoom = min(augmentation.max_zoom, _MAX_CACHED_ZOOM)
    image_count = len(setup.train_samples)
    image_sizes = compute_cached_sizes(setup.train_samples, (zoom * width, zoom * height))
    bytes_per_slot = compute_slot_bytes(image_sizes)
    parameter_count = sum(parameter.size for parameter in largest_graph.parameters)
    evaluation_bytes = _EVALUATION_BYTES_PER_PARAMETER * parameter_count
    usable_bytes = int(_USABLE_MEMORY_FRACTION * capabilities.memory) - evaluation_bytes

    for subdivisions in list_divisors(rank_batch_size):
        if subdivisions < min_subdivisions:
            continue
        settings = _make_step_settings(
            setup,
            mini_batch_size=rank_batch_size // subdivisions,
            subdivisions=subdivisions,
            rank_count=rank_count,
            precision=precision,
        )
        try:
            step_bytes = estimate_memory_bytes(largest_graph, settings, capabilities)
        except DeviceMemoryError:
            continue
        min_slot_count = min(settings.mini_batch_size * augmentation.patches_per_image, image_count)
        available_bytes = min(
            usable_bytes - step_bytes, capabilities.max_allocation - _ALLOCATION_MARGIN_BYTES
        )
        if min_slot_count * bytes_per_slot <= available_bytes:
            cache_bytes = min(available_bytes, capabilities.memory // 8, _MAX_CACHE_BYTES)
            slot_count = max(min(cache_bytes // bytes_per_slot, image_count), min_slot_count)
            return MemoryBudget(
                settings=settings,
                cached_image_sizes=image_sizes,
                cache_slot_count=slot_count,
                total_bytes=step_bytes + slot_count * bytes_per_slot,
            )
    raise DeviceMemoryError(
        f"{device} has {capabilities.memory >> 20} MiB, too little to train this network at "
        f"{width}x{height}, even one image at a time. Use a smaller --size or a tiny model"
    )


def _compute_rank_batch_size(batch_size: int, subdivisions: int, rank_count: int) -> int:
    """Return one rank's images per update, rounded down to a multiple of `subdivisions`."""
    mini_batch_size = batch_size // (subdivisions * rank_count)
    if not mini_batch_size:
        ranks = f" on each of {rank_count} ranks" if rank_count > 1 else ""
        raise UsageError(
            f"batch={batch_size} cannot be split into {subdivisions} subdivisions{ranks}"
        )
    return mini_batch_size * subdivisions


def _make_step_settings(
    setup: TrainingSetup,
    *,
    mini_batch_size: int,
    subdivisions: int,
    rank_count: int,
    precision: str,
) -> StepSettings:
    net, recipe = setup.net, setup.recipe
    # In a short run, the initial running statistics must decay well before the end.
    mini_batch_count = net.max_batches * subdivisions * rank_count
    min_momentum = min(_MIN_NORM_TIME_CONSTANTS_PER_RUN / mini_batch_count, _MAX_NORM_MOMENTUM)
    default_momentum = _MODERN_NORM_MOMENTUM if recipe.is_modern else _DARKNET_NORM_MOMENTUM
    return StepSettings(
        recipe.optimizer,
        mini_batch_size=mini_batch_size,
        subdivisions=subdivisions,
        rank_count=rank_count,
        precision=precision,
        loss=recipe.loss,
        max_boxes=recipe.augmentation.patches_per_image
        * max(int(setup.train_samples.box_counts.max()), 1),
        ema=bool(net.ema_alpha),
        norm_momentum=max(default_momentum, min_momentum),
        burn_in=net.burn_in,
        iteration_count=net.max_batches,
        seed=setup.seed,
    )
