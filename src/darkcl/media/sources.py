"""Resolving paths, globs, camera indices and URLs to sources."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path, PurePath
from typing import Literal, NamedTuple, TypeAlias

from darkcl.errors import DarkclError, FormatError, UsageError
from darkcl.media.images import IMAGE_SUFFIXES, open_image
from darkcl.utils.files import OUTPUT_MARK
from darkcl.utils.urls import is_url, redact_url, resembles_url

SourceType: TypeAlias = Literal["image", "video", "live"]

DEFAULT_OUTPUT_DIRECTORY = Path("darkcl-out")

# The suffixes under which H.264 can be written, and FFmpeg's names for those containers.
VIDEO_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}

_VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3gp .asf .avi .dav .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 "  # noqa: SIM905
    ".mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m".split()
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | _VIDEO_SUFFIXES | {".gif", ".apng"}
# Files with the other suffixes may be still or animated.
_UNAMBIGUOUS_SUFFIXES = MEDIA_SUFFIXES - {".gif", ".apng", ".png", ".webp", ".avif"}
_MIN_FPS, _MAX_FPS = 0.001, 10000
_MAX_URL_STEM_LENGTH = 100


@dataclass(frozen=True, eq=False)
class Source:
    """A file, camera or stream.

    `name` is safe to show and store, whereas a live source's `address` may hold a password.
    `stem` names its outputs. It includes the subdirectories below `search_root`, the directory
    that was searched recursively. `fps` is the frame rate of a file without timestamps, and
    `insecure` turns TLS certificate verification off. A joined recording has `parts`, and the
    other attributes of the first.
    """

    name: str
    source_type: SourceType
    path: Path | None
    stem: str
    address: str = field(default="", repr=False)
    search_root: Path | None = field(default=None, repr=False)
    fps: float | None = field(default=None, repr=False)
    insecure: bool = field(default=False, repr=False)
    parts: tuple["SourcePart", ...] = field(default=(), repr=False)

    @property
    def paths(self) -> list[Path]:
        """The local files that the source reads."""
        sources = [part.source for part in self.parts] or [self]
        return [source.path for source in sources if source.path]


class SourcePart(NamedTuple):
    """One file of a joined recording. With `start` None, it follows the previous file directly."""

    source: Source
    start: float | None  # in seconds of the recording
    duration: float | None


SourceLike: TypeAlias = str | int | os.PathLike[str] | Source


def _raise_error(error: DarkclError) -> None:
    raise error


def make_image_source(path: str | os.PathLike[str]) -> Source:
    """Return a source that reads `path` as a still image, whatever its suffix."""
    return Source(os.fspath(path), "image", Path(path), "")


def find_sources(
    specs: Iterable[SourceLike],
    on_error: Callable[[DarkclError], None] = _raise_error,
    *,
    fps: float | None = None,
    insecure: bool = False,
) -> list[Source]:
    """Expand directories and globs, skipping hidden files and the outputs of earlier runs."""
    if fps is not None and not _MIN_FPS <= fps <= _MAX_FPS:
        raise UsageError(f"fps must be in [{_MIN_FPS:g}, {_MAX_FPS:g}], got {fps}")
    unique_sources: dict[object, Source] = {}
    for spec in specs:
        try:
            sources = [spec] if isinstance(spec, Source) else _expand_spec(spec, on_error)
        except DarkclError as error:
            on_error(error)
            continue
        for source in sources:
            key = source.path.absolute() if source.path else source.address
            unique_sources.setdefault(key, source)
    sources = _number_equal_names(list(unique_sources.values()))
    if fps or insecure:
        return [replace(source, fps=fps, insecure=insecure) for source in sources]
    return sources


def _number_equal_names(sources: list[Source]) -> list[Source]:
    """Append #1, #2 and so on to the names of addresses that differ only in redacted parts."""
    totals = Counter(source.name for source in sources if source.address)
    numbers = {name: count(1) for name, total in totals.items() if total > 1}
    return [
        replace(source, name=f"{source.name}#{next(numbers[source.name])}")
        if source.name in numbers
        else source
        for source in sources
    ]


def _expand_spec(
    spec: str | int | os.PathLike[str], on_error: Callable[[DarkclError], None]
) -> list[Source]:
    if isinstance(spec, int):
        return [_make_camera_source(str(spec))]
    text = os.fspath(spec)
    if os.path.isdir(text):  # noqa: PTH112 - Path raises on a long URL, and takes "" for "."
        sources = list(_walk_directory(Path(text), on_error))
        if not sources:
            raise FormatError(f"{text} holds no images or videos")
        return sources
    if os.path.exists(text):  # noqa: PTH110
        path = Path(text)
        if path.is_char_device():
            return [_make_camera_source(text)]
        return [_make_file_source(path, path.stem, name=text)]
    if text.isascii() and text.isdigit():
        return [_make_camera_source(text)]
    if is_url(text):
        name = redact_url(text).name
        stem = re.sub(r"[^\w-]+", "-", name.partition("://")[2]).strip("-")
        return [Source(name, "live", None, stem[:_MAX_URL_STEM_LENGTH] or "stream", text)]
    if resembles_url(text):
        raise FormatError(
            "a source is neither a file nor a valid URL, such as rtsp://USER:PASSWORD@HOST/PATH. "
            "It is not shown, since it may hold a password"
        )
    return _expand_glob(text, on_error)


def _expand_glob(pattern: str, on_error: Callable[[DarkclError], None]) -> list[Source]:
    # The part that exists is literal, so that `shots [1]/*.jpg` works.
    expanded = Path(os.path.expanduser(pattern))  # noqa: PTH111 - Path raises on an unknown user
    root = next(filter(os.path.isdir, expanded.parents), Path())
    relative_pattern = str(expanded.relative_to(root)) if expanded.is_relative_to(root) else ""
    if not pattern or not relative_pattern:
        raise FormatError(f"{pattern!r}: no such file or directory")
    sources: list[Source] = []
    matches = glob.glob(relative_pattern, root_dir=root, recursive=True)  # noqa: PTH207
    for match in sorted(matches, key=_get_natural_sort_key):
        path = root / match
        if any(map(_is_output_name, PurePath(match).parts)):
            continue
        if path.is_dir() and "**" not in relative_pattern:
            sources += _walk_directory(path, on_error, root)
        elif _is_media_name(path.name) and path.is_file():
            stem = path.stem if ".." in PurePath(match).parts else match.removesuffix(path.suffix)
            search_root = root if "**" in relative_pattern else None
            sources.append(_make_file_source(path, stem, search_root))
    if not sources:
        has_wildcard = any(character in pattern for character in "*?")
        reason = "matches no images or videos" if has_wildcard else "no such file or directory"
        raise FormatError(f"{pattern}: {reason}")
    return sources


def _walk_directory(
    top: Path,
    on_error: Callable[[DarkclError], None],
    root: Path | None = None,
) -> Iterator[Source]:
    """Yield the media files below `top`, with stems relative to `root`, which defaults to it."""

    def report_error(error: OSError) -> None:
        on_error(FormatError(f"cannot read {error.filename}: {error.strerror}"))

    visited = {top.resolve()}  # Symbolic links may form a cycle.
    for path, subdirectories, file_names in os.walk(top, onerror=report_error, followlinks=True):
        directory = Path(path)
        names_by_target = {
            (directory / name).resolve(): name for name in subdirectories if _is_input_name(name)
        }
        unvisited = (name for target, name in names_by_target.items() if target not in visited)
        subdirectories[:] = sorted(unvisited, key=_get_natural_sort_key)
        visited.update(names_by_target)
        parts = directory.relative_to(root or top).parts
        prefix = "".join(f"{part}/" for part in parts if part != "..")
        for name in sorted(filter(_is_media_name, file_names), key=_get_natural_sort_key):
            yield _make_file_source(directory / name, prefix + name.rpartition(".")[0], top)


def _is_input_name(name: str) -> bool:
    return not name.startswith(".") and not _is_output_name(name)


def _is_output_name(name: str) -> bool:
    return name == DEFAULT_OUTPUT_DIRECTORY.name or f"{OUTPUT_MARK}." in name


def _is_media_name(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return _is_input_name(name) and (dot + suffix).lower() in MEDIA_SUFFIXES


def _make_file_source(
    path: Path, stem: str, search_root: Path | None = None, name: str | None = None
) -> Source:
    return Source(name or str(path), _detect_source_type(path), path, stem, search_root=search_root)


def _detect_source_type(path: Path) -> SourceType:
    suffix = path.suffix.lower()
    default_type: SourceType = "image" if suffix in IMAGE_SUFFIXES else "video"
    if suffix in _UNAMBIGUOUS_SUFFIXES or not path.is_file():
        return default_type
    try:
        with open_image(path) as image:
            return "video" if getattr(image, "is_animated", False) else "image"
    except FormatError:
        return default_type


def _make_camera_source(address: str) -> Source:
    return Source(f"camera {address}", "live", None, f"camera-{Path(address).name}", address)


def _get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that sorts frame2 before frame10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
