"""A device's programs: loaded from the disk cache in the background, or compiled in parallel."""

import hashlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TypeAlias

from darkcl.device.cache import DiskCache
from darkcl.device.compiler_process import BUILD_OPTIONS, CompilerProcess, get_binary
from darkcl.device.opencl import cl
from darkcl.errors import UsageError
from darkcl.utils.concurrency import get_worker_count

# Called with the compiled and the total program count.
CompileProgressCallback: TypeAlias = Callable[[int, int], None]

# Starting a compiler process takes as long as compiling two or three programs.
MIN_PROGRAMS_FOR_PROCESSES = 16
_PROGRAMS_PER_PROCESS = 4
_MAX_PROCESS_COUNT = 7  # each needs about 250 MiB


class ProgramStore:
    """The programs of one context, by source. Threads may share it."""

    def __init__(self, context: cl.Context, handle: cl.Device, cache: DiskCache) -> None:
        self._context, self._handle, self._cache = context, handle, cache
        self._programs: dict[str, cl.Program] = {}
        # A future's result is a compiler process's binary, or None.
        self._background_builds: dict[str, Future[bytes | None]] = {}
        self._background_loads: dict[str, Future[bool]] = {}
        self._loader = ThreadPoolExecutor(1, "darkcl-loader")  # drivers load one at a time
        self._is_thread_safe = "Oclgrind" not in handle.name  # Its compiler crashes in threads.
        self._lock = threading.RLock()

    def get_program(self, source: str) -> cl.Program:
        """Return a program, which is loaded or compiled if necessary. Raises `cl.Error`."""
        if source not in self._programs:
            with self.compile_in_background([source], None):
                pass
        if load := self._background_loads.get(source):
            load.result()
        if source not in self._programs:
            self._build_program(source)  # raises if it has failed before
        return self._programs[source]

    def start_loading(self, source: str) -> bool:
        """Start loading a cached program. Return False if it has to be compiled."""
        if source in self._programs or source in self._background_loads:
            return True
        binary = self._cache.read_entry(compute_digest(source))
        if binary is None or not self._is_thread_safe:
            return False
        self._background_loads[source] = self._loader.submit(self._load_binary, source, binary)
        return True

    @contextmanager
    def compile_in_background(
        self, sources: Iterable[str], progress: CompileProgressCallback | None
    ) -> Iterator[None]:
        """Compile the missing programs during the block, and finish at its end.

        The block may request programs itself. A program that does not compile stays missing.
        """
        with self._lock, ExitStack() as stack:
            sources = list(dict.fromkeys(sources))
            if dump_directory := os.environ.get("DARKCL_DUMP_KERNELS"):
                _dump_sources(sources, Path(dump_directory))
            missing = [source for source in sources if not self.start_loading(source)]
            # The workers start with the longest source, and this thread with the shortest.
            missing.sort(key=len)
            if missing and progress:
                progress(0, len(missing))
            self._start_workers([s for s in missing if s not in self._background_builds], stack)
            yield
            for done_count, source in enumerate(missing, 1):
                self._finish_build(source)
                if progress:
                    progress(done_count, len(missing))

    def _start_workers(self, sources: Sequence[str], stack: ExitStack) -> None:
        """Start compiling `sources`, last first. Closing `stack` stops the workers."""
        worker_count = min(get_worker_count(), len(sources)) - 1
        build: Callable[[str], bytes | None] = self._try_build_program
        if not self._is_thread_safe:
            return
        if self._handle.type & cl.device_type.CPU:
            # In a frozen application, `sys.executable` is not Python.
            if len(sources) < MIN_PROGRAMS_FOR_PROCESSES or hasattr(sys, "frozen"):
                return
            worker_count = min(
                worker_count, len(sources) // _PROGRAMS_PER_PROCESS, _MAX_PROCESS_COUNT
            )
            build = self._start_processes(worker_count, stack)
        if worker_count < 1:
            return
        pool = ThreadPoolExecutor(worker_count, "darkcl-compiler")
        stack.callback(pool.shutdown, cancel_futures=True)
        for source in reversed(sources):
            self._background_builds[source] = pool.submit(build, source)
            stack.callback(self._background_builds.pop, source)

    def _start_processes(self, count: int, stack: ExitStack) -> Callable[[str], bytes | None]:
        """Return a function that compiles a source in an idle process, for `count` threads."""
        idle_processes: SimpleQueue[CompilerProcess | None] = SimpleQueue()
        for _ in range(count):
            process = None
            with suppress(OSError):  # such as a limit on the number of processes
                process = CompilerProcess(self._handle)
                stack.callback(process.close)
            idle_processes.put(process)

        def compile_source(source: str) -> bytes | None:
            process = idle_processes.get()
            try:
                return process.compile_source(source) if process else None
            finally:
                idle_processes.put(process)

        return compile_source

    def _finish_build(self, source: str) -> None:
        """Wait for the worker that has started on `source`, or else compile it in this thread."""
        future = self._background_builds.get(source)
        if source not in self._programs and future and not future.cancel():
            binary = future.result()
            if binary and self._load_binary(source, binary):
                self._cache.write_entry(compute_digest(source), binary)
        if source not in self._programs:
            self._try_build_program(source)

    def _load_binary(self, source: str, binary: bytes) -> bool:
        # Another thread may meanwhile have turned warnings into errors.
        with suppress(cl.Error, cl.CompilerWarning):
            program = cl.Program(self._context, [self._handle], [binary])
            self._programs[source] = _build_quietly(program)
        return source in self._programs

    def _try_build_program(self, source: str) -> None:
        with suppress(cl.Error):
            self._build_program(source)

    def _build_program(self, source: str) -> None:
        program = _build_quietly(cl.Program(self._context, source))
        self._cache.write_entry(compute_digest(source), get_binary(program))
        self._programs[source] = program


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _build_quietly(program: cl.Program) -> cl.Program:
    # Drivers log even a successful build, and `catch_warnings` is not thread-safe.
    warnings.filterwarnings("ignore", category=cl.CompilerWarning)
    program.build(BUILD_OPTIONS)
    return program


def _dump_sources(sources: Iterable[str], directory: Path) -> None:
    """Write each source to TEMPLATE-DIGEST.cl. A generated source names its template in line 1."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for source in sources:
            template_name = Path(source.partition("\n")[0].removeprefix("// ")).stem
            (directory / f"{template_name}-{compute_digest(source)[:12]}.cl").write_text(
                source, "utf-8"
            )
    except OSError as error:
        raise UsageError(f"cannot write to DARKCL_DUMP_KERNELS={directory}: {error}") from error
