"""Find the image files that a document names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from darkcl.datasets.annotations.records import AnnotatedImage
from darkcl.datasets.annotations.subsets import classify_subset
from darkcl.datasets.layout import (
    ANNOTATION_DIRECTORY_NAMES,
    IMAGE_DIRECTORY_NAMES,
    list_subdirectories,
)
from darkcl.errors import FormatError
from darkcl.media.images import IMAGE_SUFFIXES
from darkcl.utils.files import fold_name
from darkcl.utils.text import quote_text


class DirectoryIndex:
    """The entries of one directory, listed once."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        try:
            self.names = frozenset(os.listdir(directory))  # noqa: PTH208
        except (OSError, ValueError):
            self.names = frozenset()

    @cached_property
    def image_names(self) -> list[str]:
        return sorted(n for n in self.names if _strip_image_suffix(n) != n and n[0] != ".")

    @cached_property
    def _image_names_by_key(self) -> dict[str, str]:
        by_stem = {fold_name(_strip_image_suffix(n)): n for n in reversed(self.image_names)}
        return by_stem | {fold_name(name): name for name in self.image_names}

    def find_image(self, name: str) -> Path | None:
        """Return the file `name`, or else the image that differs from it only in case or suffix."""
        if name in self.names and _strip_image_suffix(name) != name:
            return self.directory / name
        keys = (fold_name(name), fold_name(_strip_image_suffix(name)))
        match = next(filter(None, map(self._image_names_by_key.get, keys)), None)
        if not match and name in self.names and (self.directory / name).is_file():
            match = name
        return self.directory / match if match else None


class ImageLocator:
    """Searches the directories in which labeling tools put the images of `document_path`."""

    def __init__(self, document_path: Path) -> None:
        self._document_path = document_path
        directory = document_path.parent
        self._roots = [directory]
        if directory.resolve().name.lower() in ANNOTATION_DIRECTORY_NAMES:
            self._roots.append(Path(os.path.normpath(directory / "..")))
        self._indices: dict[Path, DirectoryIndex] = {}
        self._directories_by_subset: dict[str, list[Path]] = {}

    def locate_images(self, images: Iterable[AnnotatedImage]) -> None:
        """Set the `path` of each image that exists.

        Names with the same parent resolve to one directory, so that a missing image is never
        replaced by an equally named one of another split.
        """
        groups: dict[tuple[str, str], list[tuple[AnnotatedImage, str]]] = defaultdict(list)
        for image in images:
            parent, file_name = os.path.split(image.name.replace("\\", "/"))
            groups[image.subset, parent].append((image, file_name))
        for (subset, parent), group in groups.items():
            file_names = [file_name for _, file_name in group]
            if index := self._find_directory(subset, parent, file_names):
                for image, file_name in group:
                    image.path = index.find_image(file_name)

    def find_frame_directory(self, subset: str) -> DirectoryIndex | None:
        """Return the first directory that has images, for a document that names none."""
        indices = map(self._get_index, self._list_conventional_directories(subset))
        if index := next((index for index in indices if index.image_names), None):
            return index
        others = [index for index in self._other_indices if index.image_names]
        return self._require_unique(others, "images") if others else None

    def _find_directory(
        self, subset: str, parent: str, file_names: Sequence[str]
    ) -> DirectoryIndex | None:
        for directory in self._generate_candidates(subset, parent):
            index = self._get_index(directory)
            if index.names and any(map(index.find_image, file_names)):
                return index
        others = [self._get_index(index.directory / parent) for index in self._other_indices]
        match_counts = [len(index.names.intersection(file_names)) for index in others]
        if not (best_count := max(match_counts, default=0)):
            return None
        best = [i for i, count in zip(others, match_counts, strict=True) if count == best_count]
        return self._require_unique(best, quote_text(file_names[0]))

    def _generate_candidates(self, subset: str, parent: str) -> Iterator[Path]:
        """Drop the leading parts of `parent` one by one, since it may be from another machine."""
        parts = PurePosixPath(parent).parts
        for start in range(len(parts) + 1):
            for directory in self._list_conventional_directories(subset):
                yield directory.joinpath(*parts[start:])

    def _list_conventional_directories(self, subset: str) -> list[Path]:
        if subset not in self._directories_by_subset:
            containers = [d for root in self._roots for d in _list_image_directories(root)]
            subset_directories = _find_subset_directories(
                containers, subset or self._document_path.stem
            )
            self._directories_by_subset[subset] = [
                *(d for parent in subset_directories for d in _list_image_directories(parent)),
                *containers,
            ]
        return self._directories_by_subset[subset]

    @cached_property
    def _other_indices(self) -> list[DirectoryIndex]:
        """The directories of any name in the data set's root, except those of another split."""
        subset_type = classify_subset(self._document_path.stem)
        return [
            self._get_index(directory)
            for container in _list_image_directories(self._roots[-1])
            for directory in list_subdirectories(container)
            if not subset_type or classify_subset(directory.name) in (None, subset_type)
        ]

    def _get_index(self, directory: Path) -> DirectoryIndex:
        if directory not in self._indices:
            self._indices[directory] = DirectoryIndex(directory)
        return self._indices[directory]

    def _require_unique(self, indices: Sequence[DirectoryIndex], content: str) -> DirectoryIndex:
        if len(indices) > 1:
            raise FormatError(
                f"{self._document_path}: both {indices[0].directory} and {indices[1].directory} "
                f"contain {content}; move the file into the directory of its images"
            )
        return indices[0]


def _list_image_directories(directory: Path) -> list[Path]:
    """Return the subdirectories with a conventional name, such as `images`, and `directory`."""
    subdirectories = list_subdirectories(directory)
    return [*(d for d in subdirectories if d.name.lower() in IMAGE_DIRECTORY_NAMES), directory]


def _find_subset_directories(containers: Sequence[Path], subset: str) -> list[Path]:
    """Return the directories named as `subset` or its end, and then others of its split."""
    directories = [d for container in containers for d in list_subdirectories(container)]
    subset_type = classify_subset(subset)
    named = [d for d in directories if f"_{subset}".lower().endswith(f"_{d.name.lower()}")]
    named = [d for d in named if d.name.lower() not in ANNOTATION_DIRECTORY_NAMES]
    return named + [
        d for d in directories if subset_type and classify_subset(d.name) == subset_type
    ]


def _strip_image_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    return stem if suffix.lower() in IMAGE_SUFFIXES else name
