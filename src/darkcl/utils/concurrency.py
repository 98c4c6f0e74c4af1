"""Overlapping the stages of a pipeline, with bounded memory."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar

from darkcl.utils.cancellation import CancellationToken

T = TypeVar("T")
R = TypeVar("R")

MAX_BUFFERED_PIXELS = 100_000_000  # in any one queue between two stages

_MAX_WORKERS = 16
_POLL_SECONDS = 0.1
_JOIN_TIMEOUT_SECONDS = 1.0


def get_worker_count() -> int:
    """Return the number of threads that this process can keep busy."""
    get_affinity = getattr(os, "sched_getaffinity", None)
    return min(len(get_affinity(0)) if get_affinity else os.cpu_count() or 1, _MAX_WORKERS)


def zip_with_results(
    items: Iterable[T], process: Callable[[Iterator[T]], Iterable[R]]
) -> Iterator[tuple[T, R]]:
    """Yield each item with its result, from a `process` that reads ahead and answers in order."""
    pending: deque[T] = deque()  # itertools.tee would keep dozens of images alive

    def record_items() -> Iterator[T]:
        for item in items:
            pending.append(item)
            yield item

    return ((pending.popleft(), result) for result in process(record_items()))


def map_in_threads(
    function: Callable[[T], R],
    items: Iterable[T],
    get_pixel_count: Callable[[T], int] = lambda item: 0,
) -> Generator[R, None, None]:
    """Map lazily on a thread pool, with about `MAX_BUFFERED_PIXELS` pending at most."""
    thread_count = get_worker_count()
    executor = ThreadPoolExecutor(thread_count, "darkcl-map")
    submissions = ((executor.submit(function, item), get_pixel_count(item)) for item in items)
    try:
        for future in _limit_pending(submissions, 2 * thread_count):
            yield future.result()
    finally:
        executor.shutdown(cancel_futures=True)


def _limit_pending(
    submissions: Iterable[tuple[Future[R], int]], max_pending: int
) -> Iterator[Future[R]]:
    pending: deque[tuple[Future[R], int]] = deque()
    pending_pixels = 0
    for submission in submissions:
        pending.append(submission)
        pending_pixels += submission[1]
        while len(pending) > max_pending or pending_pixels > MAX_BUFFERED_PIXELS:
            future, pixel_count = pending.popleft()
            pending_pixels -= pixel_count
            yield future
    while pending:
        yield pending.popleft()[0]


@dataclass(frozen=True)
class _EndOfItems:
    error: BaseException | None = None


class BackgroundIterator(Generic[T]):
    """Runs each of `generators` on its own thread from now on, and yields items as they come.

    The items that wait have a total `get_size` of at most `capacity`. An error is raised after its
    generator's items. Iterating raises CancelledError if `cancellation` is cancelled while no item
    comes. The owner must call `close`.
    """

    def __init__(
        self,
        generators: Sequence[Generator[T, None, None]],
        capacity: int,
        cancellation: CancellationToken | None = None,
        get_size: Callable[[T], int] = lambda item: 1,
    ) -> None:
        self._capacity, self._get_size = capacity, get_size
        self._cancellation = cancellation or CancellationToken()
        self._items: queue.SimpleQueue[tuple[T, int] | _EndOfItems] = queue.SimpleQueue()
        # A semaphore. `threading.Semaphore` is written in Python, and holds the GIL far longer.
        self._permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._release_permits(capacity)
        self._acquisition_lock = threading.Lock()
        self._is_closed = False
        self._threads = [
            threading.Thread(
                target=self._produce_items, args=[items], name="darkcl-reader", daemon=True
            )
            for items in generators
        ]
        for thread in self._threads:
            thread.start()

    def __iter__(self) -> Iterator[T]:
        running_count = len(self._threads)
        while running_count:
            try:
                entry = self._items.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._cancellation.raise_if_cancelled()
                continue
            if not isinstance(entry, _EndOfItems):
                self._release_permits(entry[1])
                yield entry[0]
            elif entry.error:
                raise entry.error
            else:
                running_count -= 1

    def close(self) -> None:
        """Stop the threads. One that is blocked in its generator ends by itself, later."""
        self._is_closed = True
        self._release_permits(1)
        deadline = monotonic() + _JOIN_TIMEOUT_SECONDS
        for thread in self._threads:
            with suppress(RuntimeError):  # The garbage collector may run this on that very thread.
                thread.join(max(deadline - monotonic(), 0))
        self._items = queue.SimpleQueue()

    def _produce_items(self, items: Generator[T, None, None]) -> None:
        end = _EndOfItems()
        try:
            with closing(items):
                for item in items:
                    size = min(self._get_size(item), self._capacity)
                    if not self._acquire_permits(size):
                        return
                    self._items.put((item, size))
        except BaseException as error:
            end = _EndOfItems(error)
        self._items.put(end)

    def _acquire_permits(self, count: int) -> bool:
        """Wait for `count` permits. Return False if the iterator is closed."""
        with self._acquisition_lock:  # Two threads with part of their permits would deadlock.
            for _ in range(count):
                if not self._is_closed:
                    self._permits.get()
        return not self._is_closed

    def _release_permits(self, count: int) -> None:
        for _ in range(count):
            self._permits.put(None)
