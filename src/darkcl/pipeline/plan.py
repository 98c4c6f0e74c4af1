"""Preparing a job: its sources, its model, its output paths, and this process's part of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from darkcl.media.sources import Source
from darkcl.model.model import Model
from darkcl.pipeline.config import JobConfig
from darkcl.pipeline.job_outputs import JobOutputs
from darkcl.pipeline.model_config import ModelConfig
from darkcl.pipeline.sharding import Sharding
from darkcl.pipeline.status import SourceResult


@dataclass(frozen=True, kw_only=True)
class JobPlan:
    """A validated job.

    Attributes:
        model: None if the task needs none.
        source_count: The number of sources that the task accepted, on all ranks.
        shard: This process's sources, including those to skip.
    """

    model: Model | None
    source_count: int
    shard: Sequence[SourceResult]
    sharding: Sharding
    outputs: JobOutputs | None

    @property
    def pending_sources(self) -> list[Source]:
        """The sources that this process has to read."""
        return [result.source for result in self.shard if not result.is_skipped]


def plan_job(config: JobConfig, load_model: Callable[[ModelConfig], Model]) -> JobPlan:
    """Validate `config`, from the cheapest check to the most expensive, and write no result."""
    task = config.task
    sources = task.select_sources(config.sources)
    source_results = [SourceResult(source=each, index=index) for index, each in enumerate(sources)]
    sharding = Sharding(use_mpi=config.use_mpi)
    shard = sharding.select_shard(source_results)

    model: Model | None = None
    if task.needs_model:
        model = config.model if isinstance(config.model, Model) else load_model(config.model)
        task.validate_model(model, config.detect_options)

    outputs = None
    if config.outputs:
        model_paths = model.input_paths if model else []
        input_paths = [*(path for source in sources for path in source.paths), *model_paths]
        if isinstance(config.model, ModelConfig) and config.model.names:
            input_paths.append(Path(config.model.names))  # `model.files` lacks a .data file.
        output_paths = task.plan_outputs(sources, config.outputs, input_paths)
        for source_result, paths in zip(source_results, output_paths, strict=True):
            source_result.paths = paths
        outputs = JobOutputs(config, source_results, sharding)
        outputs.open_journal(shard, model_paths)
    return JobPlan(
        model=model, source_count=len(sources), shard=shard, sharding=sharding, outputs=outputs
    )
