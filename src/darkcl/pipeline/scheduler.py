"""Running drawing and encoding in the background: worker pools and back-pressure."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias

from darkcl.utils.concurrency import MAX_BUFFERED_PIXELS, get_worker_count

CompletionHandler: TypeAlias = Callable[[Future[None]], None]


class _PendingWork(NamedTuple):
    future: Future[None]
    pixel_count: int
    on_done: CompletionHandler


class BackgroundScheduler:
    """Runs work on other threads, and its completion handlers on the caller's, in submission order.

    Handlers that are due together run in one `open_batch()` context, which never waits for work.
    """

    def __init__(self, open_batch: Callable[[], AbstractContextManager[None]]) -> None:
        self._open_batch = open_batch
        thread_count = get_worker_count()
        self._ordered_executor = ThreadPoolExecutor(1, "darkcl-video")
        self._parallel_executor = ThreadPoolExecutor(thread_count, "darkcl-image")
        self._max_pending_count = 2 * thread_count + 4
        self._pending: deque[_PendingWork] = deque()
        self._pending_pixels = 0

    def close(self) -> None:
        """Wait for the pending work, without calling its handlers."""
        self._ordered_executor.shutdown()
        self._parallel_executor.shutdown()

    def submit_work(
        self,
        work: Callable[[], None],
        on_done: CompletionHandler,
        *,
        is_ordered: bool,
        pixel_count: int = 0,
    ) -> None:
        """Queue `work`, which holds `pixel_count` pixels. Ordered work runs one item at a time."""
        executor = self._ordered_executor if is_ordered else self._parallel_executor
        self._pending.append(_PendingWork(executor.submit(work), pixel_count, on_done))
        self._pending_pixels += pixel_count

    def submit_handler(self, on_done: CompletionHandler) -> None:
        """Call `on_done` after the handlers of all work so far."""
        future: Future[None] = Future()
        future.set_result(None)
        self._pending.append(_PendingWork(future, 0, on_done))

    def apply_back_pressure(self) -> None:
        """Call the handlers that are due, and wait if too much work is pending."""
        self._wait_for_work(self._max_pending_count)

    def drain_pending(self) -> None:
        """Wait for all work, and call its handlers."""
        self._wait_for_work(0)

    def _wait_for_work(self, max_pending_count: int) -> None:
        pending, pixel_count, due_count = self._pending, self._pending_pixels, 0
        for work in pending:
            is_over_limit = (
                len(pending) - due_count > max_pending_count or pixel_count > MAX_BUFFERED_PIXELS
            )
            if not (is_over_limit or work.future.done()):
                break
            work.future.exception()  # waits
            pixel_count, due_count = pixel_count - work.pixel_count, due_count + 1
        if not due_count:
            return
        with self._open_batch():
            for _ in range(due_count):
                work = pending.popleft()
                self._pending_pixels -= work.pixel_count
                work.on_done(work.future)
