"""Resolve the relative paths that a data set's files contain."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

# CVAT writes every path under this directory, which its archive does not contain.
_CVAT_PREFIX = "data"


def generate_search_paths(
    name: str, directories: Sequence[Path], *, working_directory_first: bool = False
) -> Iterator[Path]:
    """Yield the paths that `name` may denote in a file from `directories`, best first.

    The working directory comes last, because it may hold another data set with the same layout.
    Darknet tries it first. A backslash is a separator unless the name exists as it is written.
    """
    for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
        if working_directory_first:
            yield Path(spelling)
        yield from (directory / spelling for directory in directories)
        first, *remainder = PurePosixPath(spelling).parts or [""]
        if first == _CVAT_PREFIX:
            yield from (directory.joinpath(*remainder) for directory in directories)
        for directory in directories:
            yield directory / ".." / spelling
            # In PROJECT/data/cars/obj.data, the name `data/cars/train.txt` starts at PROJECT.
            for ancestor in Path(os.path.abspath(directory)).parents:  # noqa: PTH100
                if first and ancestor.name == first:
                    yield ancestor.parent / spelling
        yield Path(spelling)


def find_existing_path(paths: Iterable[Path]) -> Path | None:
    # Unlike Path.exists, this returns False for a name that is too long or unreadable.
    return next(filter(os.path.exists, paths), None)
