"""Darknet's .data files and the image lists that they name."""

import os
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from darkcl.errors import FormatError
from darkcl.frontends.darknet.cfg import MAX_CFG_BYTES, Section, add_entry, iterate_content_lines
from darkcl.utils.path_search import find_existing_path, generate_search_paths
from darkcl.utils.text import StrPath, quote_text, read_lines, read_text


class ListedPath(NamedTuple):
    """One line of a list. `path` is where `name` was found, if anywhere."""

    name: str
    line: int
    path: Path | None


def read_data_file(path: StrPath) -> Section:
    """Read a .data file as one section, which has no header."""
    section = Section("data", 1, Path(path))
    for line_number, line in iterate_content_lines(
        read_text(path, MAX_CFG_BYTES, errors="replace")
    ):
        if "=" not in line:
            raise FormatError(
                f"{path}:{line_number}: {quote_text(line)} is not of the form key = value"
            )
        add_entry(section, line_number, line)
    if not section.entries:
        raise FormatError(f"{path}: the file sets no keys; expected train, valid, names and so on")
    return section


def find_data_path(
    section: Section, key: str, *, working_directory_first: bool = False
) -> Path | None:
    """Return the path that `key` of a .data file names, or None if the key is not set."""
    if key not in section:
        return None
    name, directory = section.entries[key].path, section.origin.parent
    search_paths = generate_search_paths(
        name, [directory], working_directory_first=working_directory_first
    )
    path = find_existing_path([*search_paths, directory / PureWindowsPath(name).name])
    if path is None:
        raise section.make_error(
            f"cannot find the {key} file {name!r}. Put it beside {section.origin.name}", key
        )
    return path


def read_path_list(
    path: StrPath, *directories: Path, working_directory_first: bool = True
) -> list[ListedPath]:
    """Read a list of paths, which may start at the list's directory or at one of `directories`.

    Entries with the same parent resolve to one directory: the first in the search order that holds
    any of them. Thus a missing image is never replaced by an equally named one of another data set.
    """
    lines = read_lines(path)
    base_directories = list(dict.fromkeys([Path(path).parent, *directories]))
    file_names_by_parent: dict[str, dict[int, str]] = defaultdict(dict)
    for line_number, line in lines:
        parent, file_name = _split_entry(line.strip('"'), base_directories)
        file_names_by_parent[parent][line_number] = file_name
    paths_by_line: dict[int, Path] = {}
    for parent, file_names in file_names_by_parent.items():
        search_paths = generate_search_paths(
            parent, base_directories, working_directory_first=working_directory_first
        )
        for directory in filter(os.path.isdir, search_paths):
            paths = {
                line_number: directory / file_name for line_number, file_name in file_names.items()
            }
            if existing := {n: p for n, p in paths.items() if os.path.exists(p)}:  # noqa: PTH110
                paths_by_line |= existing
                break
    return [
        ListedPath(line, line_number, paths_by_line.get(line_number)) for line_number, line in lines
    ]


def _split_entry(name: str, directories: list[Path]) -> tuple[str, str]:
    """Return the parent and the file name. An existing name may contain a literal backslash."""
    if "\\" in name and not find_existing_path(base / name for base in [*directories, Path()]):
        name = name.replace("\\", "/")
    return os.path.split(name)
