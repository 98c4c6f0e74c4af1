"""Render planned augmentations into a network's input on the device, without blocking the host."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.kernels.preprocess.augment import SOURCE_PATCH_DTYPE, build_augment
from darkcl.kernels.tensor import Storage, TensorView
from darkcl.runtime.program import Program, Workspace
from darkcl.runtime.staging import StagingRing
from darkcl.runtime.work_groups import retry_with_smaller_work_groups
from darkcl.training.data.augmentation import AugmentationConfig, AugmentationPlan
from darkcl.training.data.image_cache import BYTES_PER_PIXEL, ImageCache

_BYTES_PER_BOX = 16  # left, top, right and bottom as float32


class _Renderer(NamedTuple):
    target: TensorView
    program: Program


class DeviceDataLoader:
    """Renders mini-batches of `image_count` images, each with up to `max_boxes` target boxes."""

    def __init__(
        self,
        workspace: Workspace,
        cache: ImageCache,
        augmentation_config: AugmentationConfig,
        image_count: int,
        max_boxes: int,
    ) -> None:
        self._workspace, self._cache, self._config = workspace, cache, augmentation_config
        self._patch_storage = Storage(
            image_count * augmentation_config.patches_per_image * SOURCE_PATCH_DTYPE.itemsize,
            persistent=True,
        )
        self._patch_ring = StagingRing(
            workspace.queue,
            (image_count, augmentation_config.patches_per_image),
            SOURCE_PATCH_DTYPE,
        )
        # Darknet's blur can exclude the target boxes, so the kernel then needs them.
        self._uploads_boxes = (
            bool(augmentation_config.blur) and augmentation_config.style == "jitter"
        )
        self._box_capacity = max_boxes if self._uploads_boxes else 1
        self._box_storage = Storage(
            image_count * self._box_capacity * _BYTES_PER_BOX, persistent=True
        )
        self._renderer: _Renderer | None = None

    def prefetch_batch(self, plan: AugmentationPlan) -> None:
        """Start decoding the source images of a plan that will be rendered soon."""
        self._cache.prefetch_images(plan.sample_indices[plan.sample_indices >= 0])

    def render_batch(self, plan: AugmentationPlan, target: TensorView) -> list[NDArray[np.float32]]:
        """Enqueue the rendering of `plan` into `target`, and return each image's targets."""
        workspace, queue = self._workspace, self._workspace.queue
        slot = self._patch_ring.acquire_slot()
        patches = slot.host_buffer
        patches[...] = plan.patches
        is_used = plan.sample_indices >= 0
        image_indices = plan.sample_indices[is_used]
        patches["slot"][is_used], slot.events = self._cache.upload_images(image_indices)
        patches["size"][is_used] = self._cache.sizes[image_indices]
        targets = self._blank_unreadable_images(plan, patches)
        if self._uploads_boxes:
            corners = self._compute_box_corners(targets, target)
            slot.events.append(queue.start_write(workspace.get_buffer(self._box_storage), corners))
        slot.events.append(queue.start_write(workspace.get_buffer(self._patch_storage), patches))
        retry_with_smaller_work_groups(workspace.device, partial(self._run_renderer, target))
        return targets

    def _blank_unreadable_images(
        self, plan: AugmentationPlan, patches: NDArray[np.void]
    ) -> list[NDArray[np.float32]]:
        """Blank each output image that uses an unreadable source, and return the new targets."""
        targets = list(plan.targets)
        if unreadable_indices := list(self._cache.unreadable_indices):
            for index in np.flatnonzero(
                np.isin(plan.sample_indices, unreadable_indices).any(axis=1)
            ):
                patches["rectangle"][index] = 0
                # A detector gets no boxes, and a classifier a uniform distribution.
                old = targets[index]
                targets[index] = old[:0] if old.ndim == 2 else np.full_like(old, 1 / len(old))
        return targets

    def _compute_box_corners(
        self, targets: list[NDArray[np.float32]], view: TensorView
    ) -> NDArray[np.float32]:
        """Return the corners in pixels of `view`, with the axes image, box, corner and (x, y)."""
        corners = np.zeros((len(targets), self._box_capacity, 2, 2), np.float32)
        for index, boxes in enumerate(targets):
            centers, sizes = boxes[:, None, 1:3], boxes[:, None, 3:]
            corners[index, : len(boxes)] = centers + sizes * [[-0.5], [0.5]]
        return corners * np.array([view.width, view.height], np.float32)

    def _run_renderer(self, target: TensorView) -> None:
        # Cache the program only once the driver has accepted it, so that a retry rebuilds it.
        renderer, self._renderer = self._renderer, None
        if renderer is None or renderer.target != target:
            renderer = self._build_renderer(target)
        renderer.program.enqueue_kernels()
        self._renderer = renderer

    def _build_renderer(self, target: TensorView) -> _Renderer:
        launch = build_augment(
            self._cache.storage,
            self._patch_storage,
            self._box_storage,
            target,
            self._workspace.device.capabilities,
            slot_words=self._cache.slot_bytes // BYTES_PER_PIXEL,
            mean_border=self._config.style == "jitter",
            blur=bool(self._config.blur),
            noise=bool(self._config.gaussian_noise),
        )
        return _Renderer(target, Program(self._workspace, [launch]))
