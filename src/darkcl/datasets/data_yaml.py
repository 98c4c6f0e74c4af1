"""The data.yaml files of Ultralytics and Roboflow."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from darkcl.errors import FormatError
from darkcl.frontends.darknet.names import MAX_NAMES_BYTES
from darkcl.ir.heads import MAX_CLASSES
from darkcl.utils.path_search import find_existing_path, generate_search_paths
from darkcl.utils.text import quote_text, read_text

log = logging.getLogger("darkcl")

# Roboflow writes `../train/images` for a directory that lies beside the file.
_ROBOFLOW_ENTRY = re.compile(r"\.\./(train|valid|test)/images/?")


@dataclass(frozen=True)
class DataYaml:
    """`keys` are in lower case. Every value is text, so that a class named `no` stays one."""

    path: Path
    keys: dict[str, Any]

    @property
    def names(self) -> list[str] | None:
        names, class_count = self.keys.get("names"), self.keys.get("nc")
        if isinstance(names, dict):
            if set(names) != set(map(str, range(len(names)))):
                raise FormatError(f"{self.path}: `names` must be numbered 0 to {len(names) - 1}")
            names = [names[str(index)] for index in range(len(names))]
        if class_count and not _is_class_count(class_count):
            raise FormatError(f"{self.path}: `nc` must be a number up to {MAX_CLASSES}")
        if not names:
            return [str(index) for index in range(int(class_count))] if class_count else None
        if not _is_string_list(names):
            raise FormatError(f"{self.path}: `names` must list one name for each class")
        if class_count and int(class_count) != len(names):
            raise FormatError(f"{self.path}: nc is {class_count}, but there are {len(names)} names")
        return [" ".join(name.split()) for name in names]

    def find_paths(self, key: str, *, working_directory_first: bool = False) -> list[Path]:
        """Return the directories or lists that `key` names."""
        value = self.keys.get(key) or []
        entries = [value] if isinstance(value, str) else value
        if not _is_string_list(entries):
            raise FormatError(f"{self.path}: `{key}` must name a directory or a list, or several")
        return [self._find_entry(key, entry, working_directory_first) for entry in entries]

    def _find_entry(self, key: str, entry: str, working_directory_first: bool) -> Path:
        directory, root = self.path.parent, self.keys.get("path")

        def find_path(name: str) -> Path | None:
            return find_existing_path(
                generate_search_paths(
                    name, [directory], working_directory_first=working_directory_first
                )
            )

        adjacent = find_existing_path([directory / entry.removeprefix("../")])
        is_roboflow = _ROBOFLOW_ENTRY.fullmatch(entry)
        has_root = isinstance(root, str) and Path(root) != Path()
        if has_root and (path := find_path(str(Path(str(root), entry)))):
            if adjacent and not adjacent.samefile(path):
                log.warning(
                    "%s: `path` selects %s, although %s exists. Remove `path` to use the latter.",
                    *(self.path, path, adjacent),
                )
            return path
        if path := (adjacent if is_roboflow else None) or find_path(entry) or adjacent:
            return path
        raise FormatError(f"{self.path}: cannot find {quote_text(entry)}, which `{key}` names")


def read_data_yaml(path: Path) -> DataYaml:
    try:
        keys = yaml.load(read_text(path, MAX_NAMES_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}:{mark.line + 1}" if mark else path
        raise FormatError(
            f"{location}: not valid YAML: {getattr(error, 'problem', error)}"
        ) from None
    if not isinstance(keys, dict):
        raise FormatError(f"{path}: expected the keys train, val and names")
    return DataYaml(path, {key.lower(): value for key, value in keys.items()})


def _is_string_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item for item in value)


def _is_class_count(value: object) -> bool:
    is_integer = isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value)
    return bool(is_integer) and int(str(value)) <= MAX_CLASSES
