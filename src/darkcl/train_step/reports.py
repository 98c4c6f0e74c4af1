"""Download the result of each update without blocking the host."""

import math
from dataclasses import dataclass

from darkcl.device.queue import Queue
from darkcl.kernels.tensor import Storage
from darkcl.kernels.train.optimizer import MIN_LOSS_SCALE
from darkcl.kernels.train.state import STEP_STATUS_DTYPE
from darkcl.runtime.program import Workspace
from darkcl.runtime.staging import StagingRing, StagingSlot


@dataclass(frozen=True, kw_only=True)
class UpdateReport:
    """The result of one update.

    Attributes:
        loss: The mean loss per image.
        skipped: The gradient was not finite, so nothing changed.
        diverged: The update was skipped, and a smaller `loss_scale` cannot help.
    """

    loss: float
    skipped: bool
    diverged: bool
    loss_scale: float


class PendingReport:
    """The report of an update that may still be in the queue."""

    def __init__(self, queue: Queue, slot: StagingSlot, *, uses_loss_scaling: bool) -> None:
        self._queue, self._uses_loss_scaling = queue, uses_loss_scaling
        self._host_buffer, self._download_event = slot.host_buffer, slot.events[-1]
        self._report: UpdateReport | None = None

    def wait_for_report(self) -> UpdateReport:
        """Wait for this update, but not for commands that were enqueued after it."""
        if self._report is None:
            self._queue.wait_for_event(self._download_event)
            [status] = self._host_buffer
            loss, loss_scale = float(status["loss"]), float(status["loss_scale"])
            skipped = bool(status["skipped"])
            can_lower_scale = self._uses_loss_scaling and loss_scale > MIN_LOSS_SCALE
            can_recover = can_lower_scale and math.isfinite(loss)
            self._report = UpdateReport(
                loss=loss,
                skipped=skipped,
                diverged=skipped and not can_recover,
                loss_scale=loss_scale,
            )
        return self._report


class ReportDownloader:
    """Downloads the `status` record that each update writes."""

    def __init__(self, workspace: Workspace, status: Storage, *, uses_loss_scaling: bool) -> None:
        self._queue, self._status_buffer = workspace.queue, workspace.get_buffer(status)
        self._uses_loss_scaling = uses_loss_scaling
        self._ring = StagingRing(self._queue, (1,), STEP_STATUS_DTYPE)

    def request_report(self) -> PendingReport:
        slot = self._ring.acquire_slot()
        slot.events.append(self._queue.start_read(self._status_buffer, slot.host_buffer))
        self._queue.flush()
        pending = PendingReport(self._queue, slot, uses_loss_scaling=self._uses_loss_scaling)
        slot.before_reuse = pending.wait_for_report
        return pending
