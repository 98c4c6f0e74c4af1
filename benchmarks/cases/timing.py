"""Timing a case between two timings of its reference, since a machine's speed drifts."""

import contextlib
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from cases.case import Call, Case, Reference
from cases.inputs import Inputs


class Result(NamedTuple):
    """The median milliseconds per item of `case`, and of its reference."""

    case: Case
    milliseconds: float
    reference_milliseconds: float

    @property
    def ratio(self) -> float:
        return self.milliseconds / self.reference_milliseconds


class CaseTimer:
    """A case reuses the last timing of its reference, if the previous case had the same."""

    def __init__(self, inputs: Inputs, round_count: int) -> None:
        self._inputs, self._round_count = inputs, round_count
        self._warm_calls: set[Call] = set()
        self._last_reference: Reference | None = None
        self._last_reference_seconds = 0.0

    def measure_case(self, case: Case) -> Result:
        self._warm_up(case)
        if case.reference is not self._last_reference:
            self._time_reference(case.reference)
        seconds, reference_seconds = [], [self._last_reference_seconds]
        for _ in range(self._round_count * case.repeat_count):
            seconds.append(self._time_call(case.call))
            if not case.reference.is_slow:
                self._time_reference(case.reference)
                reference_seconds.append(self._last_reference_seconds)
        scale = 1000 / case.item_count
        return Result(case, scale * median(seconds), scale * median(reference_seconds))

    def _warm_up(self, case: Case) -> None:
        for call in *case.warm_up_calls, *([case.call] if case.repeat_count > 1 else []):
            if call not in self._warm_calls:
                self._time_call(call)
                self._warm_calls.add(call)
                self._last_reference = None

    def _time_reference(self, reference: Reference) -> None:
        self._last_reference = reference
        self._last_reference_seconds = sum(
            self._time_call(call) / fraction for call, fraction in reference.samples
        )

    def _time_call(self, call: Call) -> float:
        """Return the seconds of one call in an empty working directory.

        With earlier outputs present, a command would check and replace them or select other names
        (docs/guide/output-files.md), so repeated calls would not do the same work.
        """
        darknet_directory = self._inputs.darknet_directory
        with (
            tempfile.TemporaryDirectory(dir=self._inputs.directory) as working_directory,
            contextlib.chdir(working_directory),
        ):
            if darknet_directory:  # Darknet loads its font from data/labels.
                Path("data").symlink_to(darknet_directory / "data")
            start_seconds = time.perf_counter()
            call()
            return time.perf_counter() - start_seconds
