"""Queue training updates on one device, and read their losses without stalling it."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.compiler.calibration.store import calibrate_device
from darkcl.compiler.precision import format_precision
from darkcl.device.context import CompileProgressCallback, Device
from darkcl.errors import DarkclError, DeviceMemoryError, UsageError
from darkcl.frontends.darknet.importer import build_graph
from darkcl.inference.session import InferenceSession
from darkcl.ir.ops import Weights
from darkcl.runtime.program import Workspace
from darkcl.train_step.reports import PendingReport
from darkcl.train_step.step import TrainingStep, uses_half_precision
from darkcl.training.data.augmentation import AugmentationPlan, plan_augmentation
from darkcl.training.data.image_cache import ImageCache
from darkcl.training.data.loader import DeviceDataLoader
from darkcl.training.memory import MemoryBudget, compute_memory_budget
from darkcl.training.schedule import (
    AUGMENTATION_STREAM,
    ITERATIONS_PER_BLOCK,
    compute_ema_weight,
    compute_input_size,
    compute_learning_rate,
)
from darkcl.training.setup import TrainingSetup
from darkcl.utils.distributed import Communicator, SingleProcessCommunicator
from darkcl.utils.integers import list_divisors

log = logging.getLogger("darkcl")

_MAX_PENDING_UPDATES = 2  # queued on the device, with their loss not yet read
_PREFETCHED_IMAGE_COUNT = 64


class DivergedError(DarkclError):
    """The loss or the weights are no longer finite."""


@dataclass(frozen=True, kw_only=True)
class StepReport:
    """One update, as `darkcl.train` passes it to `on_step`.

    Attributes:
        iteration: The update's number, from 1.
        iteration_count: The number of updates in the run.
        loss: The loss per image, as Darknet prints it.
        average_loss: The exponential moving average of `loss`, with a weight of 0.1.
        rate: The learning rate.
        images: The number of images trained on so far.
        batch_size: The number of images in one update, over all ranks.
        seconds: The update's wall-clock duration.
    """

    iteration: int
    iteration_count: int
    loss: float
    average_loss: float
    rate: float
    images: int
    batch_size: int
    seconds: float


class _MiniBatch(NamedTuple):
    global_index: int  # over all iterations and ranks
    input_size: tuple[int, int]
    plan: AugmentationPlan


class _PendingUpdate(NamedTuple):
    iteration: int
    learning_rate: float
    report: PendingReport


class _DeviceResources(NamedTuple):
    budget: MemoryBudget
    step: TrainingStep
    image_cache: ImageCache
    loader: DeviceDataLoader


class Trainer:
    """One rank's training state. Close it after use.

    Every random choice depends only on the seed and the iteration, so a run can be resumed.

    Attributes:
        iteration: The number of updates queued, including those of a resumed run.
        reported_iteration: The last iteration that was passed to `step_listeners`.
        step_listeners: Each is called with every update's report.
        settings: These have more subdivisions than the cfg if the device's memory requires it.
        memory_bytes: The planned device memory.
    """

    def __init__(
        self,
        setup: TrainingSetup,
        weights: Weights,
        device: Device,
        *,
        precision: str = "auto",
        iteration: int = 0,
        communicator: Communicator | None = None,
        progress: CompileProgressCallback | None = None,
    ) -> None:
        for layer in setup.metadata.layers:
            if layer.section_type == "contrastive":
                location = f"{setup.cfg.path}:{layer.line}"
                raise UsageError(f"{location}: darkcl cannot train [contrastive]")
        self.setup = setup
        self.device = device
        self.communicator = communicator or SingleProcessCommunicator()
        self.iteration = self.reported_iteration = iteration
        self.iteration_count = setup.net.max_batches
        self.step_listeners: list[Callable[[StepReport], None]] = []
        self._progress = progress
        calibrate_device(device, progress)
        self._precision = self._negotiate_precision(precision)
        self._get_graph = cache(partial(build_graph, setup.cfg))
        self._input_size = compute_input_size(setup.darknet_model, block_index=0)

        budget, self._step, self._image_cache, self._loader = self._allocate_with_retry(weights)
        self.settings = budget.settings
        self.memory_bytes = budget.total_bytes

        self._mini_batches = self._generate_mini_batches(iteration)
        self._prefetched: deque[_MiniBatch] = deque()
        self._pending_updates: deque[_PendingUpdate] = deque()
        self._average_loss: float | None = None
        self._step_start_time = 0.0

    @property
    def precision(self) -> str:
        return self._step.precision

    @property
    def skipped_image_count(self) -> int:
        """The number of images that could not be read, before or during training."""
        return len(self.setup.dataset.validation.skipped_images) + len(
            self._image_cache.unreadable_indices
        )

    def warn_if_batch_differs(self, requested_batch_size: int) -> None:
        if self.settings.batch_size != requested_batch_size and self.communicator.is_root:
            log.warning(
                "The batch is %d, since %d does not divide evenly.",
                self.settings.batch_size,
                requested_batch_size,
            )

    def queue_update(self) -> None:
        """Queue one update. It is reported a few calls later, or by `drain_pending_updates`."""
        setup = self.setup
        if not self._pending_updates:
            self._step_start_time = time.perf_counter()
        for _ in range(self.settings.subdivisions):
            self._accumulate_gradients(self._pop_mini_batch())
        self.iteration += 1
        rate = compute_learning_rate(setup.net, self.iteration, setup.seed)
        ema_weight = compute_ema_weight(setup.net, self.iteration, is_modern=setup.recipe.is_modern)
        report = self._step.apply_update(self.iteration, rate, ema_weight)
        self._pending_updates.append(_PendingUpdate(self.iteration, rate, report))
        while len(self._pending_updates) > _MAX_PENDING_UPDATES:
            self._report_oldest_update()

    def drain_pending_updates(self) -> None:
        """Wait for every queued update, and report it."""
        while self._pending_updates:
            self._report_oldest_update()

    def read_weights(self, *, averaged: bool) -> Weights:
        """Return the weights or, if `averaged` and the cfg has one, their moving average."""
        self.drain_pending_updates()
        weights = self._step.read_weights(ema=averaged and self.settings.ema)
        tensors = (tensor for layer in weights.values() for tensor in layer.values())
        if not all(np.isfinite(tensor).all() for tensor in tensors):
            raise _make_diverged_error(self.iteration)
        return weights

    def create_inference_session(self, weights: Weights) -> InferenceSession:
        graph, precision = self.setup.graph, self._precision
        return InferenceSession(graph, weights, self.device, precision, self._progress)

    def read_state(self) -> dict[str, NDArray[Any]]:
        """Return the weights and the optimizer state, for `restore_state`."""
        self.drain_pending_updates()
        return self._step.read_state()

    def restore_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._step.restore_state(state)

    def close(self) -> None:
        self._image_cache.close()

    def _allocate_with_retry(self, weights: Weights) -> _DeviceResources:
        """Allocate, and add subdivisions for as long as the device runs out of memory.

        The budget alone is not sufficient: OpenCL does not report what other programs use.
        """
        subdivisions = self.setup.net.subdivisions
        while True:
            budget = self._negotiate_budget(subdivisions)
            settings = budget.settings
            try:
                return self._allocate_resources(weights, budget)
            except DeviceMemoryError:  # its traceback holds the buffers until this block ends
                if settings.mini_batch_size == 1 or self.communicator.size > 1:
                    raise
            subdivisions = settings.subdivisions * list_divisors(settings.mini_batch_size)[1]

    def _negotiate_precision(self, precision: str) -> str:
        """Return one precision for all ranks, which must sum gradients of the same loss scale."""
        half = uses_half_precision(precision, self.device.capabilities)
        return format_precision(half=all(self.communicator.all_gather(half)))

    def _negotiate_budget(self, min_subdivisions: int) -> MemoryBudget:
        """Return a budget with the subdivisions that fit on every rank's device."""
        compute_budget = partial(
            compute_memory_budget,
            self.setup,
            self.device,
            precision=self._precision,
            rank_count=self.communicator.size,
        )
        subdivisions = compute_budget(min_subdivisions=min_subdivisions).settings.subdivisions
        return compute_budget(min_subdivisions=max(self.communicator.all_gather(subdivisions)))

    def _allocate_resources(self, weights: Weights, budget: MemoryBudget) -> _DeviceResources:
        setup, settings = self.setup, budget.settings
        workspace = Workspace(self.device, self._progress)
        all_reduce = self.communicator.all_reduce if self.communicator.size > 1 else None
        graph = self._get_graph(self._input_size)
        step = TrainingStep(workspace, graph, weights, settings, all_reduce)
        image_cache = ImageCache(
            workspace, setup.train_samples, budget.cached_image_sizes, budget.cache_slot_count
        )
        augmentation = setup.recipe.augmentation
        loader = DeviceDataLoader(
            workspace, image_cache, augmentation, settings.mini_batch_size, settings.max_boxes
        )
        # Allocation is lazy, and a failure must occur here.
        workspace.get_buffer(image_cache.storage)
        workspace.queue.finish()
        return _DeviceResources(budget, step, image_cache, loader)

    def _generate_mini_batches(self, start_iteration: int) -> Iterator[_MiniBatch]:
        """Yield this rank's mini-batches. Every rank plans all images, and uses its shard."""
        setup, settings, recipe = self.setup, self.settings, self.setup.recipe
        mini_batches_per_block = ITERATIONS_PER_BLOCK * settings.mini_batch_count
        first_block = start_iteration // ITERATIONS_PER_BLOCK
        for block_index in range(first_block, self.iteration_count // ITERATIONS_PER_BLOCK + 1):
            input_size = compute_input_size(setup.darknet_model, block_index, setup.seed)
            block_start = block_index * ITERATIONS_PER_BLOCK
            plan = plan_augmentation(
                setup.train_samples,
                recipe.augmentation,
                np.random.default_rng([setup.seed, AUGMENTATION_STREAM, block_index]),
                input_size=input_size,
                image_count=ITERATIONS_PER_BLOCK * settings.batch_size,
                class_count=setup.graph.class_count,
                allow_mixing=block_start < recipe.mixing_until * self.iteration_count,
            )
            for index in range(self.communicator.rank, mini_batches_per_block, settings.rank_count):
                global_index = block_index * mini_batches_per_block + index
                if (
                    start_iteration
                    <= global_index // settings.mini_batch_count
                    < self.iteration_count
                ):
                    start = index * settings.mini_batch_size
                    images = slice(start, start + settings.mini_batch_size)
                    yield _MiniBatch(global_index, input_size, plan[images])

    def _pop_mini_batch(self) -> _MiniBatch:
        """Return the next mini-batch, and start decoding the images of later ones."""
        prefetch_depth = 2 + _PREFETCHED_IMAGE_COUNT // self.settings.mini_batch_size
        for mini_batch in islice(self._mini_batches, prefetch_depth - len(self._prefetched)):
            self._loader.prefetch_batch(mini_batch.plan)
            self._prefetched.append(mini_batch)
        return self._prefetched.popleft()

    def _accumulate_gradients(self, mini_batch: _MiniBatch) -> None:
        if mini_batch.input_size != self._input_size:
            self._step.resize_input(self._get_graph(mini_batch.input_size))
            self._input_size = mini_batch.input_size
        targets = self._loader.render_batch(mini_batch.plan, self._step.input)
        is_detector = self.setup.graph.is_detector
        self._step.accumulate_gradients(
            targets if is_detector else np.stack(targets), mini_batch.global_index
        )

    def _report_oldest_update(self) -> None:
        update = self._pending_updates.popleft()
        result = update.report.wait_for_report()
        if result.diverged:
            self._pending_updates.clear()
            raise _make_diverged_error(update.iteration)
        if np.isfinite(result.loss):
            previous_average = result.loss if self._average_loss is None else self._average_loss
            self._average_loss = 0.9 * previous_average + 0.1 * result.loss
        start_time, self._step_start_time = self._step_start_time, time.perf_counter()
        self.reported_iteration = update.iteration
        report = StepReport(
            iteration=update.iteration,
            iteration_count=self.iteration_count,
            loss=result.loss,
            average_loss=self._average_loss or 0.0,
            rate=update.learning_rate,
            images=update.iteration * self.settings.batch_size,
            batch_size=self.settings.batch_size,
            seconds=self._step_start_time - start_time,
        )
        for listener in self.step_listeners:
            listener(report)


def _make_diverged_error(iteration: int) -> DivergedError:
    return DivergedError(f"the loss became NaN at iteration {iteration}")
