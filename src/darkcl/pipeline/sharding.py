"""Distributing a job's sources over MPI ranks, and gathering the ranks' results."""

import heapq
from collections.abc import Sequence

from darkcl.media.sources import Source
from darkcl.pipeline.resume import get_file_fingerprint
from darkcl.pipeline.status import JobResult, SourceResult, sort_by_index
from darkcl.utils.distributed import SingleProcessCommunicator, get_communicator


class Sharding:
    """This process's role among the ranks. Without MPI, it is the root and has every source.

    A rank that exits before `gather_results` aborts the others, which would wait for it forever.
    """

    def __init__(self, *, use_mpi: bool) -> None:
        self._communicator = get_communicator() if use_mpi else SingleProcessCommunicator()
        self.is_distributed = self._communicator.size > 1
        self.is_root = self._communicator.is_root
        self._sources: list[Source] = []
        self._communicator.set_abort_on_exit(True)

    def select_shard(self, source_results: Sequence[SourceResult]) -> list[SourceResult]:
        """Return this rank's sources."""
        self._sources = [source_result.source for source_result in source_results]
        if not self.is_distributed:
            return list(source_results)
        return split_into_shards(source_results, self._communicator.size)[self._communicator.rank]

    def gather_results(self, result: JobResult) -> JobResult:
        """Wait for all ranks. Return their combined result on the root, and `result` elsewhere."""
        if not self.is_distributed:
            return result
        self._communicator.wait_for_ranks()
        rank_results = self._communicator.all_gather(result)
        self._communicator.set_abort_on_exit(False)
        for rank_result in rank_results:
            for source_result in rank_result.source_results:  # A copy is no key of a task's config.
                source_result.source = self._sources[source_result.index]
        return _combine_results(rank_results) if self.is_root else result


def split_into_shards(
    source_results: Sequence[SourceResult], shard_count: int
) -> list[list[SourceResult]]:
    """Assign each source, largest first, to the shard that has the fewest bytes so far."""
    shards: list[list[SourceResult]] = [[] for _ in range(shard_count)]
    loads = [(0, shard_index) for shard_index in range(shard_count)]
    costs = {result: _estimate_cost(result) for result in source_results}
    for result in sorted(costs, key=costs.__getitem__, reverse=True):
        load, shard_index = loads[0]
        heapq.heapreplace(loads, (load + costs[result], shard_index))
        shards[shard_index].append(result)
    return list(map(sort_by_index, shards))


def _estimate_cost(source_result: SourceResult) -> int:
    """Return the file's size plus 1, so that cameras are distributed too."""
    path = source_result.source.path
    fingerprint = get_file_fingerprint(path) if path else None
    return 1 + (fingerprint[1] if fingerprint else 0)


def _combine_results(results: Sequence[JobResult]) -> JobResult:
    return JobResult(
        source_results=sort_by_index(each for result in results for each in result.source_results),
        frame_count=sum(result.frame_count for result in results),
        stage_seconds=max(results, key=lambda result: result.total_seconds).stage_seconds,
        failures=[failure for result in results for failure in result.failures],
        is_cancelled=any(result.is_cancelled for result in results),
        has_write_failure=any(result.has_write_failure for result in results),
    )
