import itertools
import threading
import time
from concurrent.futures import CancelledError
from contextlib import closing

import pytest

from darkcl.utils.cancellation import CancellationToken
from darkcl.utils.concurrency import MAX_BUFFERED_PIXELS, BackgroundIterator, map_in_threads


def generate_indices(produced):
    for index in itertools.count():
        produced.append(index)
        yield index


def generate_then_fail():
    yield from range(3)
    raise ValueError("the source failed")


def test_error_is_raised_after_preceding_items():
    items = iter(BackgroundIterator([generate_then_fail()], 8))
    assert list(itertools.islice(items, 3)) == [0, 1, 2]
    with pytest.raises(ValueError, match="the source failed"):
        next(items)


def test_ordered_map_keeps_order():
    assert list(map_in_threads(str, range(100))) == list(map(str, range(100)))


def test_ordered_map_limits_pending_pixels():
    produced = []
    results = map_in_threads(str, generate_indices(produced), lambda item: MAX_BUFFERED_PIXELS)
    with closing(results):
        next(results)
        assert len(produced) == 2


@pytest.mark.parametrize(("capacity", "item_size"), [(1, 1), (3, 1), (7, 2), (2, 5)])
def test_threads_read_bounded_ahead_and_close_their_generators(capacity, item_size):
    produced = []
    generators = [generate_indices(produced) for _ in range(4)]
    with closing(BackgroundIterator(generators, capacity, get_size=lambda _: item_size)) as items:
        assert len(list(itertools.islice(items, 20))) == 20
        time.sleep(0.05)
        assert len(produced) <= 20 + max(capacity // item_size, 1) + len(generators)
    assert list(itertools.chain(*generators)) == []


def test_cancellation_ends_wait_for_blocked_generator():
    cancellation, unblock_event = CancellationToken(), threading.Event()

    def generate_after_unblocking():
        cancellation.cancel()
        yield unblock_event.wait(60)

    with pytest.raises(CancelledError):
        next(iter(BackgroundIterator([generate_after_unblocking()], 1, cancellation)))
    unblock_event.set()
