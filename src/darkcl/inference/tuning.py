"""Tune a session's kernels, and save the choices only if its forward pass becomes faster."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from darkcl.compiler.tuning import SearchStatistics, search_kernels
from darkcl.inference.session import InferenceSession
from darkcl.inference.timing import time_interleaved, write_random_input

_COMPARISON_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class TuningResult:
    """The search's statistics, and the duration of a forward pass without and with its choices."""

    statistics: SearchStatistics
    seconds_before: float
    seconds_after: float


def tune_session(
    session: InferenceSession,
    batch_size: int,
    seconds: float,
    on_progress: Callable[[int, int], None],
) -> TuningResult:
    """Search for about `seconds`. `on_progress` gets the finished layer count and the total."""
    deadline = time.monotonic() + seconds
    baseline = session.get_executable(batch_size)
    chains = session.lower_for_batch(baseline.batch_size).tunable_chains
    statistics = search_kernels(session.selector, chains, deadline, on_progress)

    # A layer timed in isolation has its weights in cache, so confirm the gain on the full network.
    tuned = session.executables.compile_executable(baseline.batch_size)
    write_random_input(baseline)
    write_random_input(tuned)
    calls = [baseline.body.run_and_wait, tuned.body.run_and_wait]
    seconds_before, seconds_after = (
        timing.median_seconds for timing in time_interleaved(calls, _COMPARISON_SECONDS)
    )
    if statistics.changed_count and seconds_after < seconds_before:
        session.selector.tuning_store.save_choices()
    else:
        statistics, seconds_after = replace(statistics, changed_count=0), seconds_before
    return TuningResult(
        statistics=statistics, seconds_before=seconds_before, seconds_after=seconds_after
    )
