"""Attributing one thread's time to the stages of a pipeline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")


class Stage(StrEnum):
    """The stages of a job, in the order and with the names that its summary prints."""

    STARTUP = "start-up"
    DECODING = "decoding"
    NETWORK = "network"
    NMS = "NMS"
    RESULTS = "results"
    ENCODING = "drawing and encoding"


class StageTimer:
    """Attributes every moment to exactly one stage, so the stages add up to the elapsed time."""

    def __init__(self, stage: str) -> None:
        self.stage_seconds: dict[str, float] = defaultdict(float)
        self._stage, self._stage_start = stage, perf_counter()

    def switch_stage(self, stage: str) -> str:
        """Begin `stage`, and return the stage that ends."""
        previous_stage, now = self._stage, perf_counter()
        self.stage_seconds[previous_stage] += now - self._stage_start
        self._stage, self._stage_start = stage, now
        return previous_stage

    def time_iteration(self, stage: str, items: Iterable[T]) -> Iterator[T]:
        """Yield `items`, and attribute the wait for each to `stage`."""
        outer_stage = self.switch_stage(stage)
        for item in items:
            self.switch_stage(outer_stage)
            yield item
            outer_stage = self.switch_stage(stage)
        self.switch_stage(outer_stage)
