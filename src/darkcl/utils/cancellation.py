"""Cooperative cancellation, and the mapping of signals to it."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Self

# Closing a terminal sends SIGHUP, which Windows lacks.
TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]

_FORCED_EXIT_SIGNAL_COUNT = 3


class CancellationToken:
    """A flag that any thread may set, and that long operations poll.

    It has no lock, so a signal handler may set it too.
    """

    def __init__(self) -> None:
        self.is_cancelled = False

    def cancel(self) -> None:
        self.is_cancelled = True

    def raise_if_cancelled(self) -> None:
        """Raise CancelledError, to leave a blocking call that has no other exit."""
        if self.is_cancelled:
            raise CancelledError


@contextmanager
def cancel_on_signals(
    cancellation: CancellationToken, can_defer: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """Cancel `cancellation` on SIGINT, SIGTERM and SIGHUP, instead of raising KeyboardInterrupt.

    The third signal still raises it, and so does the first if `can_defer()` is false. Signals that
    the application handles or ignores are left alone, as are all signals off the main thread.
    """
    signal_count = 0

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal signal_count
        signal_count += 1
        cancellation.cancel()
        if signal_count >= _FORCED_EXIT_SIGNAL_COUNT or (signal_count == 1 and not can_defer()):
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal.SIGINT, *TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) in (signal.default_int_handler, signal.SIG_DFL):
                    previous_handler = signal.signal(signal_number, handle_signal)
                    stack.callback(signal.signal, signal_number, previous_handler)
        yield


class SignalGuard:
    """While entered, signals raise KeyboardInterrupt until `defer_signals` is called.

    After that they only set `is_cancelled`. See `cancel_on_signals`.
    """

    def __init__(self) -> None:
        self._cancellation = CancellationToken()
        self._is_deferring = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(cancel_on_signals(self._cancellation, lambda: self._is_deferring))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def is_cancelled(self) -> bool:
        return self._cancellation.is_cancelled

    def defer_signals(self) -> None:
        self._is_deferring = True
