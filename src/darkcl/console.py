"""What the `darkcl` and `darknet` commands share: printing, progress bars and exit statuses.

Results go to stdout, and everything else to stderr.
"""

import atexit
import ctypes
import gc
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from tqdm import tqdm

from darkcl.errors import DarkclError, UsageError
from darkcl.utils.cancellation import TERMINATION_SIGNALS
from darkcl.utils.garbage import pause_garbage_collection

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130

# Control characters in a file or class name would otherwise be commands to the terminal.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

# The parameters of mallopt in glibc's malloc.h. A large M_TOP_PAD makes long videos' memory grow.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TRIM_THRESHOLD_BYTES, _MMAP_THRESHOLD_BYTES = 512 << 20, 32 << 20


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters escaped."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_result(text: str) -> None:
    """Print a result on stdout."""
    if sys.stdout.isatty():
        tqdm.write(escape_control_characters(text), sys.stdout)
    else:
        print(escape_control_characters(text))


def print_message(text: str) -> None:
    """Print a message on stderr, above any progress bar."""
    with suppress(OSError):  # After SIGHUP there is no terminal, and results must still be saved.
        tqdm.write(escape_control_characters(text), sys.stderr)


def format_count(count: int, noun: str) -> str:
    """Return "1 frame" or "2 frames"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def open_progress_bar(total: int | None, unit: str, description: str = "") -> "tqdm[Any]":
    """Open a bar that vanishes when it is closed, and is hidden unless stderr is a terminal."""
    return tqdm(
        total=total,
        unit=unit,
        desc=escape_control_characters(description),
        leave=False,
        miniters=0,
        smoothing=0,
        dynamic_ncols=True,
        disable=not sys.stderr.isatty(),
    )


def make_compile_progress_callback() -> Callable[[int, int], None]:
    """Return the progress callback for compiling kernels."""
    return make_progress_callback("kernel", "Compiling kernels (first run only)")


def make_progress_callback(unit: str, description: str) -> Callable[[int, int], None]:
    """Return a callback for (done, total) that shows a bar while done is below total."""
    bar: tqdm[Any] | None = None

    def report_progress(done_count: int, total_count: int) -> None:
        nonlocal bar
        if bar is None:
            bar = open_progress_bar(total_count, unit, description)
        bar.update(done_count - bar.n)
        if done_count == total_count:
            bar.close()
            bar = None

    return report_progress


def tune_process() -> None:
    """Apply the process-wide settings that a command may change and a library may not."""
    atexit.register(gc.freeze)  # Python's last garbage collection is a tenth of a short command.
    # OpenBLAS's idle threads otherwise spin for 0.1 s, at NumPy's import and after each product.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # the base-2 logarithm of the cycles
    # glibc returns each freed image's pages to the system, and faults them in for the next one.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)


@cache
def import_model_runtime() -> None:
    """Import the modules that run a model. Garbage collection would scan their objects in vain."""
    with pause_garbage_collection():
        import_module("darkcl.model.model")
        gc.freeze()


def report_interruption() -> int:
    """Print that a signal stopped the command, and return the exit status for that."""
    print_message("Stopped.")
    return EXIT_INTERRUPTED


def run_command(command: Callable[[], int | None]) -> int:
    """Call `command` with the log on stderr, and return its exit status or that of its error."""
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with _print_log_records(), _interrupt_on_termination():
        try:
            status = command() or 0
            sys.stdout.flush()
            return status
        except DarkclError as error:
            print_message(f"error: {error}")
            return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE
        except BrokenPipeError:
            # The reader has left, as `head` does. Python would report it again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            path = error.filename2 or error.filename
            reason = f"{path}: {error.strerror}" if path else error.strerror or error
            print_message(f"error: {reason}")
        except MemoryError:
            print_message("error: out of memory")
        except KeyboardInterrupt:
            return report_interruption()
        return EXIT_FAILURE


class _ConsoleLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print_message(prefix + record.getMessage())


@contextmanager
def _print_log_records() -> Iterator[None]:
    logger, handler = logging.getLogger("darkcl"), _ConsoleLogHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, unless they are ignored, as under nohup."""
    with ExitStack() as stack:
        for signal_number in TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                previous_handler = signal.signal(signal_number, signal.default_int_handler)
                stack.callback(signal.signal, signal_number, previous_handler)
        yield
