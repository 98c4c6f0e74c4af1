"""The paths that a job requests for its outputs. None is an input's, or another output's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.media.images import IMAGE_SUFFIXES, WRITABLE_IMAGE_SUFFIXES
from darkcl.media.sources import DEFAULT_OUTPUT_DIRECTORY, MEDIA_SUFFIXES, VIDEO_CONTAINERS, Source
from darkcl.outputs.validation import get_file_id, validate_output_paths
from darkcl.utils.files import OUTPUT_MARK, fold_name

_MAX_STEM_BYTES = 220  # A file name may have 255, including its suffixes.


@dataclass(frozen=True, kw_only=True)
class OutputPaths:
    """One source's output paths: the annotated image or video, and sidecars of one `stem`.

    Attributes:
        is_named: Whether the user gave `annotated_path`, which then does not start with `stem`.
        has_better_result: Whether an earlier, more complete result has kept the requested name.
        renamed_paths: By suffix, the sidecars that got another name because theirs was locked.
    """

    annotated_path: Path
    stem: Path
    is_named: bool = False
    has_sidecars: bool = True
    has_better_result: bool = False
    renamed_paths: Mapping[str, Path] = field(default_factory=dict)

    def get_sidecar_path(self, suffix: str) -> Path:
        """Return the path of a further output, such as ".json" or ".crops"."""
        return self.renamed_paths.get(suffix) or self.stem.parent / (self.stem.name + suffix)

    def replace_stem(self, stem: Path) -> "OutputPaths":
        """Return the same outputs under another `stem`."""
        if self.is_named:
            return replace(self, stem=stem)
        annotated_path = stem.with_name(stem.name + self.annotated_path.suffix)
        return replace(self, annotated_path=annotated_path, stem=stem)


def plan_output_paths(
    sources: Sequence[Source],
    output_path: Path,
    named_paths: Sequence[Path],
    input_paths: Sequence[Path],
) -> list[OutputPaths]:
    """Return each source's paths, or raise DarkclError if an output cannot work.

    `output_path` is a file if it has an image or video suffix and there is one source, and else a
    directory. `named_paths` are the other outputs that the user named, and `input_paths` all the
    files that the job reads.
    """
    has_media_suffix = output_path.suffix.lower() in MEDIA_SUFFIXES
    if len(sources) == 1 and has_media_suffix and not output_path.is_dir():
        named_paths = [*named_paths, output_path]
        validate_output_paths(named_paths, input_paths)
        return [_plan_named_file(sources[0], output_path, named_paths)]
    validate_output_paths(named_paths, input_paths)
    if output_path.exists() and not output_path.is_dir():
        raise UsageError(f"the outputs need a directory, but {output_path} is a file")
    allocator = _StemAllocator(sources, output_path, named_paths)
    output_paths = []
    for source in sources:
        stem = allocator.allocate_stem(source)
        annotated_path = stem.with_name(stem.name + _choose_suffix(source))
        output_paths.append(OutputPaths(annotated_path=annotated_path, stem=stem))
    return output_paths


def _plan_named_file(source: Source, path: Path, named_paths: Sequence[Path]) -> OutputPaths:
    _validate_suffix(path, source)
    reserved_keys = set(map(_get_stem_key, named_paths))
    stem = path.with_name(path.stem + OUTPUT_MARK)
    while fold_name(stem.resolve()) in reserved_keys:
        stem = stem.with_name(stem.name + OUTPUT_MARK)
    return OutputPaths(annotated_path=path, stem=stem, is_named=True)


class _StemAllocator:
    """Gives each source a distinct stem in `output_directory`, marked where inputs are nearby."""

    def __init__(
        self, sources: Sequence[Source], output_directory: Path, named_paths: Sequence[Path]
    ) -> None:
        self._directory, self._resolved_directory = output_directory, output_directory.resolve()
        source_paths = [source.path for source in sources if source.path]
        # A link's directory holds an input, and so does the directory of its target.
        source_paths += [path.resolve() for path in source_paths if path.is_symlink()]
        input_directories = {path.parent for path in source_paths}
        self._input_directory_ids = set(map(get_file_id, input_directories)) - {None}
        marked_paths = [path for path in source_paths if path.stem.endswith(OUTPUT_MARK)]
        self._reserved_keys = set(map(_get_stem_key, [*named_paths, *marked_paths]))
        # Unmarked outputs inside a searched tree would be the next run's inputs.
        search_roots = filter(None, {source.search_root for source in sources})
        self._is_searched = output_directory.name != DEFAULT_OUTPUT_DIRECTORY.name and any(
            self._resolved_directory.is_relative_to(root.resolve()) for root in search_roots
        )
        self._marks_by_directory: dict[Path, str] = {}
        self._last_serials: dict[str, int] = {}

    def allocate_stem(self, source: Source) -> Path:
        subdirectory, name = os.path.split(source.stem)
        directory = self._directory / subdirectory
        resolved_directory = self._resolved_directory / subdirectory
        mark = self._get_mark(directory)
        name = os.fsdecode(name.encode(errors="surrogateescape")[:_MAX_STEM_BYTES])
        unique_name = name + mark
        requested_key = key = fold_name(resolved_directory / unique_name)
        while key in self._reserved_keys:
            self._last_serials[requested_key] = self._last_serials.get(requested_key, 1) + 1
            unique_name = f"{name}-{self._last_serials[requested_key]}{mark}"
            key = fold_name(resolved_directory / unique_name)
        self._reserved_keys.add(key)
        return directory / unique_name

    def _get_mark(self, directory: Path) -> str:
        if directory not in self._marks_by_directory:
            has_inputs = self._is_searched or get_file_id(directory) in self._input_directory_ids
            self._marks_by_directory[directory] = OUTPUT_MARK if has_inputs else ""
        return self._marks_by_directory[directory]


def _get_stem_key(path: Path) -> str:
    return fold_name(path.resolve().with_suffix(""))


def _validate_suffix(path: Path, source: Source) -> None:
    suffix = path.suffix.lower()
    if source.source_type == "image":
        is_valid = suffix in WRITABLE_IMAGE_SUFFIXES
        media_type, suggestions = "an image", ".jpg, .png"
    else:
        is_valid = suffix in VIDEO_CONTAINERS
        media_type, suggestions = "a video", ", ".join(VIDEO_CONTAINERS)
    if not is_valid:
        raise UsageError(
            f"{source.name} gives {media_type}, which cannot be saved as {path.name}; "
            f"use one of {suggestions}"
        )


def _choose_suffix(source: Source) -> str:
    if source.source_type != "image":
        return ".mp4"
    suffix = source.path.suffix if source.path else ""
    if suffix.lower() in WRITABLE_IMAGE_SUFFIXES:
        return suffix
    return ".jpg" if suffix.lower() in IMAGE_SUFFIXES else ".png"
