"""A job's files as a whole: their paths, the named JSON and CSV, and the resume journal."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from darkcl.errors import DarkclError, UsageError
from darkcl.outputs.manifest import Status
from darkcl.outputs.session import OutputSession
from darkcl.pipeline.config import JobConfig, OutputConfig
from darkcl.pipeline.destination import Destination
from darkcl.pipeline.named_outputs import NamedOutputs, ReportPaths, WriteMode
from darkcl.pipeline.output_paths import OutputPaths
from darkcl.pipeline.resume import ResumeJournal
from darkcl.pipeline.sharding import Sharding
from darkcl.pipeline.status import JobResult, SourceResult
from darkcl.utils.files import is_stream
from darkcl.utils.incremental_file import IncrementalFileWriter


class JobOutputs:
    """The outputs of a job over `source_results`, which are those of all ranks.

    Nothing is written outside a `with` block on `session`.
    """

    def __init__(
        self, config: JobConfig, source_results: Sequence[SourceResult], sharding: Sharding
    ) -> None:
        assert config.outputs
        self._config, self._task, self._output_config = config, config.task, config.outputs
        self._source_results, self._sharding = source_results, sharding
        self._skip_finished = bool(config.resume and config.resume.skip_finished)
        self.save_annotated = config.outputs.save_annotated
        self.session = OutputSession(config.task.command, is_resuming=self._skip_finished)
        named_paths = ReportPaths(config.outputs.json_path, config.outputs.csv_path)
        self._named = NamedOutputs(self.session, named_paths if sharding.is_root else ReportPaths())
        self._mode = self._choose_write_mode(config.outputs)
        self._journal: ResumeJournal | None = None
        self._unrecorded_results: list[SourceResult] = []
        self._validate_paths()

    @property
    def shared_directory(self) -> Path | None:
        """The output directory. None if the user has named the annotated file instead."""
        return None if self._has_named_annotated_file() else self._output_config.path

    @property
    def has_direct_files(self) -> bool:
        """Whether sinks append to the named files, so that those have the order of the frames."""
        return any(self._get_direct_paths())

    def open_journal(self, shard: Sequence[SourceResult], model_paths: Sequence[Path]) -> None:
        """Read the journal, if the job has one, and mark the sources of `shard` to skip."""
        if not self._config.resume:
            return
        output_path = self._output_config.path
        directory = output_path.parent if self._has_named_annotated_file() else output_path
        journal = ResumeJournal(directory, self._config, model_paths, shard)
        if self._is_worth_resuming():
            self._journal = journal
        if not journal.is_empty:
            for source_result in shard:
                self._match_journal_entry(journal, source_result)

    def make_destination(self, source_result: SourceResult) -> Destination | None:
        if not source_result.paths:
            return None
        return Destination(
            self.session,
            source_result.source,
            source_result.paths,
            save_annotated=self.save_annotated,
        )

    def open_direct_files(self, first_result: SourceResult | None) -> ReportPaths:
        """Return where sinks write the named files. `first_result` gave the job's first frame."""
        if self._mode is WriteMode.MERGED:
            return ReportPaths()
        if len(self._source_results) == 1:
            return self._named.open_files(is_camera=bool(first_result and first_result.is_camera))
        # Which of the addresses are cameras is not known yet.
        has_live_source = "live" in self._get_source_types()
        is_incremental = self._task.has_source_files
        return self._named.open_files(is_camera=has_live_source, is_incremental=is_incremental)

    def record_finished(self, source_result: SourceResult) -> None:
        """Add a source whose own files are complete to the journal."""
        if self.has_direct_files:  # These do not have their final names yet.
            self._unrecorded_results.append(source_result)
        else:
            self._add_journal_entry(source_result)

    def finish_outputs(self, result: JobResult) -> None:
        """Complete the named files and `result`, on the root rank after all ranks have ended."""
        for source_result in result.source_results:
            if source_result.is_skipped:
                json_path, _ = self._get_report_paths(source_result)
                self._task.load_result(source_result, json_path)
        saved_results = [each for each in result.source_results if each.is_saved]
        if self._mode is WriteMode.MERGED and any(self._named.paths) and result.available_results:
            is_camera = any(source_result.is_camera for source_result in saved_results)
            staged_paths = self._named.open_files(is_camera=is_camera)
            self._task.merge_results(result.available_results, staged_paths)
        has_better_result = len(self._source_results) == 1 and any(
            each.paths and each.paths.has_better_result for each in saved_results
        )
        is_partial = result.is_cancelled or result.has_write_failure or has_better_result
        self._named.commit_files(Status.PARTIAL if is_partial else Status.COMPLETE)
        for source_result in self._unrecorded_results:
            self._add_journal_entry(source_result)
        if result.frame_count:
            result.saved_paths = self._list_saved_paths(saved_results)

    def abort_outputs(self) -> None:
        """Save the named files as partial, after an exception that ends the job."""
        with suppress(DarkclError):  # It would hide that exception.
            self._named.commit_files(Status.PARTIAL)

    def _get_source_types(self) -> set[str]:
        return {source_result.source.source_type for source_result in self._source_results}

    def _choose_write_mode(self, outputs: OutputConfig) -> WriteMode:
        if len(self._source_results) == 1 or not self._task.has_source_files:
            return WriteMode.DIRECT
        if self._sharding.is_distributed or self._skip_finished:
            return WriteMode.MERGED
        source_types = self._get_source_types()
        if "live" in source_types or any(map(is_stream, outputs.named_paths)):
            return WriteMode.DIRECT  # A reader expects the records as they come.
        if source_types == {"image"} and not outputs.save_annotated:
            return WriteMode.DIRECT  # Files for each image would be most of the work.
        return WriteMode.MERGED

    def _has_named_annotated_file(self) -> bool:
        paths = self._source_results[0].paths
        return bool(paths and paths.is_named)

    def _is_worth_resuming(self) -> bool:
        """Return whether to write a journal, which a one-off output should not leave behind."""
        if self._skip_finished or self._mode is WriteMode.MERGED:
            return True
        is_single_video = len(self._source_results) == 1 and self._get_source_types() != {"image"}
        return is_single_video and not self._has_named_annotated_file()

    def _match_journal_entry(self, journal: ResumeJournal, source_result: SourceResult) -> None:
        destination = self.make_destination(source_result)
        if not destination:
            return
        earlier_result = replace(source_result, paths=destination.find_earlier_paths())
        output_paths = self._list_output_paths(earlier_result)
        if not journal.has_entry(earlier_result, output_paths):
            return
        # Release 0.2.0 kept no manifest, but its journal shows that the files are darkcl's.
        destination.group.adopt_files(output_paths)
        if self._skip_finished:
            source_result.paths, source_result.status = earlier_result.paths, Status.COMPLETE
            source_result.is_skipped = True

    def _add_journal_entry(self, source_result: SourceResult) -> None:
        if self._journal and source_result.paths:
            self._journal.add_entry(source_result, self._list_output_paths(source_result))

    def _get_direct_paths(self) -> ReportPaths:
        return self._named.paths if self._mode is WriteMode.DIRECT else ReportPaths()

    def _get_report_paths(self, source_result: SourceResult) -> tuple[Path, Path]:
        """Return the JSON and the CSV that hold a source's records."""
        paths, (json_path, csv_path) = _get_paths(source_result), self._get_direct_paths()
        return (
            json_path or paths.get_sidecar_path(".json"),
            csv_path or paths.get_sidecar_path(".csv"),
        )

    def _list_output_paths(self, source_result: SourceResult) -> list[Path]:
        """Return a source's files, in the order of the journal's digest."""
        paths = _get_paths(source_result)
        output_paths = list(self._get_report_paths(source_result))
        if self.save_annotated:
            output_paths.append(paths.annotated_path)
        suffixes = self._task.get_sidecar_suffixes(source_result.source)
        return output_paths + list(map(paths.get_sidecar_path, suffixes))

    def _list_saved_paths(self, saved_results: Sequence[SourceResult]) -> list[Path]:
        saved_results = [source_result for source_result in saved_results if source_result.paths]
        paths = []
        if self.save_annotated:
            paths += [_get_paths(source_result).annotated_path for source_result in saved_results]
        for source_result in saved_results:
            paths += self._list_output_paths(source_result)
        paths += [*filter(None, self._named.paths), *self._list_shared_paths()]
        return [path for path in dict.fromkeys(paths) if path.is_file()]

    def _list_shared_paths(self) -> list[Path]:
        directory = self.shared_directory
        return [directory / name for name in self._task.shared_file_names] if directory else []

    def _validate_paths(self) -> None:
        named_paths = [path for path in self._output_config.named_paths if not is_stream(path)]
        # The source `a` gets `a.totals.csv`, which is also the CSV of the source `a.totals`.
        sidecar_paths: list[Path] = []
        for source_result in self._source_results:
            if suffixes := self._task.get_sidecar_suffixes(source_result.source):
                sidecar_paths += map(
                    _get_paths(source_result).get_sidecar_path, [".csv", *suffixes]
                )
        seen_keys = set()
        for path in *named_paths, *sidecar_paths, *self._list_shared_paths():
            if (key := str(path.resolve()).casefold()) in seen_keys:
                raise UsageError(f"two different outputs would be named {path}")
            seen_keys.add(key)
        for path in named_paths:
            IncrementalFileWriter(path).abort()  # Fail before the work if it cannot be written.


def _get_paths(source_result: SourceResult) -> OutputPaths:
    assert source_result.paths
    return source_result.paths
