"""Search for the fastest algorithm and config of each convolution, timed in isolation."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest

from darkcl.compiler.selection import KernelSelector
from darkcl.compiler.verification import is_close, make_test_problems, run_test_problem
from darkcl.errors import DeviceError
from darkcl.kernels.conv.chains import UNFUSED, Chain, get_chain_key
from darkcl.kernels.conv.problem import ConvKernels, KernelChoice
from darkcl.kernels.conv.registry import (
    CONV_ALGORITHMS,
    FUSED_ALGORITHMS,
    list_fusions,
    rank_algorithms,
)
from darkcl.runtime.program import Program, Workspace

_LAUNCH_OVERHEAD_SECONDS = 3e-6  # the gap between two kernels, which device timers exclude
_TIMING_REPEAT_COUNT = 9
_MAX_TIME_RATIO_TO_ACCEPT = 0.97  # a smaller gain is within the timing noise
# Chains are sorted by descending cost, so each may use this multiple of an equal time budget.
_TIME_BUDGET_FACTOR = 1.5


@dataclass
class SearchStatistics:
    """The numbers of candidates timed, candidates that failed, and chains with a new choice."""

    candidate_count: int = 0
    rejected_count: int = 0
    changed_count: int = 0


def search_kernels(
    selector: KernelSelector,
    chains: Iterable[Chain],
    deadline: float,
    on_progress: Callable[[int, int], None],
) -> SearchStatistics:
    """Record faster choices in the selector's tuning store, without saving it.

    Args:
        deadline: The `time.monotonic()` value at which to stop.
        on_progress: Called with the number of finished chains and their total.
    """
    distinct_chains = list({get_chain_key(chain): chain for chain in chains}.values())
    distinct_chains.sort(key=lambda chain: -sum(problem.flops for problem in chain))
    chain_count, statistics = len(distinct_chains), SearchStatistics()
    for index, chain in enumerate(distinct_chains):
        on_progress(index, chain_count)
        now = time.monotonic()
        if now > deadline:
            break
        budget_fraction = min(_TIME_BUDGET_FACTOR / (chain_count - index), 1)
        benchmark = _CandidateBenchmark(selector, chain)
        timings = benchmark.time_candidates(deadline=now + (deadline - now) * budget_fraction)
        valid_timings = [(seconds, choice) for seconds, choice in timings if seconds is not None]
        statistics.candidate_count += len(timings)
        statistics.rejected_count += len(timings) - len(valid_timings)
        if not valid_timings:
            continue
        _, fastest_choice = min(valid_timings, key=lambda timing: timing[0])
        if benchmark.confirm_speedup(fastest_choice):
            selector.tuning_store.set_choice(chain, fastest_choice)
            statistics.changed_count += 1
    on_progress(chain_count, chain_count)
    return statistics


class _CandidateBenchmark:
    """Times a chain's kernels on random data. A candidate must match the current output."""

    def __init__(self, selector: KernelSelector, chain: Chain) -> None:
        self._selector, self._device = selector, selector.device
        self._workspace = Workspace(selector.device)
        self._chain = make_test_problems(chain)
        if len(chain) > 1:
            self._current_choice = selector.select_fusion(chain)
        else:
            self._current_choice = selector.select_conv_algorithm(chain[0])
        current_kernels = self._build_kernels(self._current_choice)
        self._expected_output = run_test_problem(self._workspace, self._chain[-1], current_kernels)

    def time_candidates(self, deadline: float) -> list[tuple[float | None, KernelChoice]]:
        """Return the seconds of each candidate that starts before `deadline`; None if it failed."""
        choices = (choice for choice in self._iterate_choices() if choice != self._current_choice)
        timings = []
        while time.monotonic() < deadline:
            # One candidate per core, so that they compile in parallel.
            next_choices = list(islice(choices, os.cpu_count() or 1))
            if not next_choices:
                break
            self._compile_choices(next_choices)
            timings += [(self._time_choice(choice), choice) for choice in next_choices]
        return timings

    def confirm_speedup(self, choice: KernelChoice) -> bool:
        """Time `choice` against the current one again: the minimum of many timings is biased."""
        current_seconds = self._time_choice(self._current_choice)
        candidate_seconds = self._time_choice(choice)
        if not current_seconds or not candidate_seconds:
            return False
        return candidate_seconds < _MAX_TIME_RATIO_TO_ACCEPT * current_seconds

    def _iterate_choices(self) -> Iterator[KernelChoice]:
        """Interleave the algorithms, each with its most promising configs first."""
        capabilities = self._device.capabilities
        if len(self._chain) > 1:
            return iter(list_fusions(self._chain, capabilities))
        [problem] = self._chain
        choices_by_algorithm = [
            [(name, config) for config in CONV_ALGORITHMS[name].list_configs(problem, capabilities)]
            for name in rank_algorithms(problem, capabilities)
        ]
        return (choice for row in zip_longest(*choices_by_algorithm) for choice in row if choice)

    def _compile_choices(self, choices: Sequence[KernelChoice]) -> None:
        with suppress(DeviceError):  # `_time_choice` identifies the candidate that failed
            self._device.compile_programs(
                launch.source for choice in choices for launch in self._build_kernels(choice).run
            )

    def _time_choice(self, choice: KernelChoice) -> float | None:
        kernels, last_problem = self._build_kernels(choice), self._chain[-1]
        try:
            output = run_test_problem(self._workspace, last_problem, kernels)
            if not is_close(
                output, self._expected_output, half=last_problem.allows_16_bit_rounding
            ):
                return None
            bound_kernels = Program(self._workspace, kernels.run).kernels
            kernel_seconds = self._device.time_kernels(bound_kernels, _TIMING_REPEAT_COUNT)
        except DeviceError:
            return None
        return sum(kernel_seconds) + _LAUNCH_OVERHEAD_SECONDS * len(bound_kernels)

    def _build_kernels(self, choice: KernelChoice) -> ConvKernels:
        (name, config), chain, capabilities = choice, self._chain, self._device.capabilities
        if len(chain) == 1:
            return CONV_ALGORITHMS[name].build_launches(chain[0], config, capabilities)
        if choice != UNFUSED:
            return FUSED_ALGORITHMS[name].build_launches(chain, config, capabilities)
        segments = [self._selector.build_conv_kernels(chain[0])]
        segments += [kernels for _, kernels in self._selector.build_chain_kernels(chain[1:])]
        return ConvKernels(
            setup=[launch for kernels in segments for launch in kernels.setup],
            run=[launch for kernels in segments for launch in kernels.run],
        )
