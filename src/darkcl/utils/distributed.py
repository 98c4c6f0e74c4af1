"""Collective operations among the ranks of a job: one process, MPI processes, or threads."""

import atexit
import logging
import os
import socket
import sys
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import DarkclError

log = logging.getLogger("darkcl")

T = TypeVar("T")

# Set by the launchers of MPICH, Intel MPI, MS-MPI and Open MPI, and by `srun --mpi=pmi2`.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
# SLURM_NTASKS may describe the entire allocation, so the step's count comes first.
_SLURM_SIZE_VARIABLES = ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
_BARRIER_POLL_SECONDS = 0.02


class Communicator(ABC):
    """One rank's view of a job of `size` ranks. Rank 0 is the root, which reports and writes.

    Every rank must call the collective operations in the same order.
    """

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @abstractmethod
    def all_gather(self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order."""

    @abstractmethod
    def all_reduce(self, values: NDArray[np.float32]) -> None:
        """Replace `values` in place with their sum over the ranks."""

    def broadcast(self, value: T) -> T:
        """Return the root's `value`."""
        return self.all_gather(value)[0]

    def wait_for_ranks(self) -> None:
        """Block until every rank has called this, without using a core meanwhile."""
        self.all_gather(None)

    def compute_local_rank(self) -> int:
        """Return this rank's index among the ranks on the same host. This is collective."""
        hosts = self.all_gather(socket.gethostname())
        return hosts[: self.rank].count(hosts[self.rank])

    @contextmanager
    def abort_on_error(self) -> Iterator[None]:
        """End the other processes, which would wait forever, if the block raises."""
        yield

    def set_abort_on_exit(self, enabled: bool) -> None:  # noqa: B027
        """Set whether this process ends the other processes when it exits."""


class SingleProcessCommunicator(Communicator):
    def __init__(self) -> None:
        super().__init__(rank=0, size=1)

    def all_gather(self, value: T) -> list[T]:
        return [value]

    def all_reduce(self, values: NDArray[np.float32]) -> None:
        pass


class MpiCommunicator(Communicator):
    """The processes of `mpiexec` or `srun`. mpi4py is imported late: importing it starts MPI."""

    def __init__(self, mpi_world: Any) -> None:
        super().__init__(mpi_world.rank, mpi_world.size)
        self._mpi_world = mpi_world

    def all_gather(self, value: T) -> list[T]:
        values: list[T] = self._mpi_world.allgather(value)
        return values

    def all_reduce(self, values: NDArray[np.float32]) -> None:
        from mpi4py import MPI

        self._mpi_world.Allreduce(MPI.IN_PLACE, values)

    def broadcast(self, value: T) -> T:
        root_value: T = self._mpi_world.bcast(value)
        return root_value

    def wait_for_ranks(self) -> None:
        barrier = self._mpi_world.Ibarrier()
        while not barrier.Test():  # A blocking call would spin on a core that other ranks can use.
            time.sleep(_BARRIER_POLL_SECONDS)

    @contextmanager
    def abort_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            is_expected = isinstance(error, DarkclError | OSError)
            log.error("rank %d: %s", self.rank, error if is_expected else traceback.format_exc())
            self._mpi_world.Abort(1)
            raise

    def set_abort_on_exit(self, enabled: bool) -> None:
        atexit.unregister(_abort_at_finalize)
        if enabled:
            atexit.register(_abort_at_finalize)


class ThreadCommunicator(Communicator):
    """The threads of `run_in_threads`, which have `barrier` and `slots` in common."""

    def __init__(self, rank: int, barrier: threading.Barrier, slots: list[Any]) -> None:
        super().__init__(rank, barrier.parties)
        self._barrier = barrier
        self._slots = slots

    def all_gather(self, value: T) -> list[T]:
        self._slots[self.rank] = value
        self._barrier.wait()
        values = list(self._slots)
        self._barrier.wait()
        return values

    def all_reduce(self, values: NDArray[np.float32]) -> None:
        # Each thread sums one chunk of every rank's array, and writes the sum to all of them.
        chunks = [np.array_split(array, self.size)[self.rank] for array in self.all_gather(values)]
        total = chunks[0]
        with np.errstate(all="ignore"):  # the training step detects an overflow
            for chunk in chunks[1:]:
                total += chunk
        for chunk in chunks[1:]:
            chunk[...] = total
        self._barrier.wait()


def get_communicator() -> Communicator:
    """Return the communicator of this process's MPI job, or of this process alone."""
    mpi_world = _get_mpi_world()
    return MpiCommunicator(mpi_world) if mpi_world else SingleProcessCommunicator()


def run_in_threads(rank_count: int, run_rank: Callable[[Communicator], T]) -> list[T]:
    """Call `run_rank` once per rank, the root on this thread, and return the results in order.

    An exception on any rank ends the others at their next collective operation, and is raised.
    """
    barrier = threading.Barrier(rank_count)
    slots: list[Any] = [None] * rank_count
    results: dict[int, T] = {}

    def run_thread(rank: int) -> None:
        try:
            results[rank] = run_rank(ThreadCommunicator(rank, barrier, slots))
        except threading.BrokenBarrierError:
            return  # the rank that broke the barrier raises the original error
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(rank_count, "darkcl-rank") as executor:
        futures = [executor.submit(run_thread, rank) for rank in range(1, rank_count)]
        run_thread(0)
        for future in futures:
            future.result()
    return [results[rank] for rank in range(rank_count)]


@contextmanager
def log_on_root_only(communicator: Communicator) -> Iterator[None]:
    """Limit this process's log to errors unless it is the root."""
    level = log.level
    if not communicator.is_root:
        log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _get_mpi_world() -> Any:
    """Return mpi4py's communicator of all ranks, or None if there is only this process."""
    process_count = _get_process_count()
    if process_count == 1:
        return None
    try:
        from mpi4py import MPI  # optional, and importing it starts MPI
    except (ImportError, RuntimeError) as error:
        if process_count is None:
            return None  # If there are other ranks, they raise the error below.
        library = "impi-rt" if sys.platform == "win32" else "mpich"
        raise DarkclError(
            "running several processes under mpiexec or srun needs mpi4py and an MPI library: "
            f"pip install mpi4py {library}"
        ) from error
    if process_count and MPI.COMM_WORLD.size < process_count:
        raise DarkclError(
            f"the launcher started {process_count} or more processes, but they cannot see "
            "each other; use the mpiexec of the MPI library that mpi4py loads"
        )
    return MPI.COMM_WORLD if MPI.COMM_WORLD.size > 1 else None


def _abort_at_finalize() -> None:
    """Make mpi4py call MPI_Abort instead of MPI_Finalize. This cannot be undone."""
    from mpi4py.run import set_abort_status

    set_abort_status(1)


def _get_process_count() -> int | None:
    """Return a lower bound on the number of processes, or None if only MPI can tell.

    The environment decides where it can: MPI_Init aborts under a launcher that the library does
    not support, as pip's MPICH does under PMIx.
    """
    if counts := _read_counts(_SIZE_VARIABLES):
        return max(counts)
    if (rank := _read_integer("PMIX_RANK")) is None:
        return 1
    # Another PMIx launcher exports no count, and inside a Slurm job inherits the job's counts.
    if not os.environ.get("PMIX_NAMESPACE", "slurm").startswith("slurm"):
        return rank + 1 if rank else None
    return max([rank + 1, *_read_counts(_SLURM_SIZE_VARIABLES)[:1]])


def _read_counts(variables: tuple[str, ...]) -> list[int]:
    return [count for variable in variables if (count := _read_integer(variable))]


def _read_integer(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
