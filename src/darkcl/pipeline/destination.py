"""Applying the output policy to one source's files."""

from dataclasses import replace

from darkcl.media.sources import Source
from darkcl.outputs.group import OutputGroup, identify_path
from darkcl.outputs.manifest import Status
from darkcl.outputs.named import NamedOutput
from darkcl.outputs.session import OutputSession
from darkcl.pipeline.output_paths import OutputPaths
from darkcl.utils.urls import redact_url


class Destination:
    """Maps a source's requested paths to those to write to, and then to those that were saved."""

    def __init__(
        self, session: OutputSession, source: Source, paths: OutputPaths, *, save_annotated: bool
    ) -> None:
        self._requested_paths = paths
        self.group = OutputGroup(session, paths.stem, _identify_source(source, paths))
        self._named_output: NamedOutput | None = None
        if paths.is_named and save_annotated:
            self._named_output = NamedOutput(session, paths.annotated_path)

    def open_files(self, *, is_camera: bool) -> OutputPaths:
        """Return the paths to write to."""
        if self._requested_paths.has_sidecars:
            self.group.open_files(is_camera=is_camera)
        if self._named_output:
            self._named_output.open_file(is_camera=is_camera)
        return self._get_current_paths()

    def commit_files(self, status: Status) -> OutputPaths:
        """Move the files to their final names, and return those."""
        saved_paths = self.group.commit_files(status)
        has_better_result = self.group.has_better_result
        if self._named_output:
            self._named_output.commit_file(Status.PARTIAL if has_better_result else status)
        paths = self._get_current_paths()
        # A file that was locked has another stem than the rest.
        renamed_paths = {
            suffix: path
            for suffix, path in saved_paths.items()
            if path != paths.get_sidecar_path(suffix)
        }
        annotated_suffix = self._requested_paths.annotated_path.suffix
        annotated_path = renamed_paths.pop(annotated_suffix, paths.annotated_path)
        return replace(
            paths,
            annotated_path=annotated_path,
            renamed_paths=renamed_paths,
            has_better_result=has_better_result,
        )

    def find_earlier_paths(self) -> OutputPaths:
        """Return the paths under which an earlier run saved this source, or else the requested."""
        return self._requested_paths.replace_stem(self.group.find_earlier_stem())

    def _get_current_paths(self) -> OutputPaths:
        paths = self._requested_paths.replace_stem(self.group.stem)
        if self._named_output:
            return replace(paths, annotated_path=self._named_output.path)
        return paths


def _identify_source(source: Source, paths: OutputPaths) -> str | None:
    if source.path:
        return identify_path(source.path, paths.stem.parent)
    # Nothing derived from a secret is stored, so an address that holds one has no identity.
    url = redact_url(source.address)
    return url.name if url.is_complete else None
