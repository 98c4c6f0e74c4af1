"""Read class hierarchies (.tree) and maps from a data set's classes to a network's (.map)."""

import re

from darkcl.errors import FormatError
from darkcl.frontends.darknet.names import MAX_NAMES_BYTES
from darkcl.ir.tree import Tree
from darkcl.utils.text import StrPath, quote_text, read_lines

MAX_TREE_DEPTH = 256

_INDEX_PATTERN = re.compile(r"-?[0-9]{1,9}")


def read_tree(path: StrPath) -> Tree:
    names: list[str] = []
    parents: list[int] = []
    depths = {-1: 0}
    for line_number, line in read_lines(path, MAX_NAMES_BYTES):
        *name, parent_text = line.rsplit(maxsplit=1)
        if not name or not _INDEX_PATTERN.fullmatch(parent_text):
            raise FormatError(
                f"{path}:{line_number}: expected 'name parent', not {quote_text(line)}"
            )
        parent = int(parent_text)
        if parent not in depths:
            raise FormatError(
                f"{path}:{line_number}: the parent must be -1 or an earlier line's index"
            )
        if depths[parent] == MAX_TREE_DEPTH:
            raise FormatError(f"{path}:{line_number}: over the limit of {MAX_TREE_DEPTH} levels")
        depths[len(parents)] = depths[parent] + 1
        names += name
        parents.append(parent)
    if not names:
        raise FormatError(f"{path}: the tree is empty")
    return Tree(tuple(names), tuple(parents))


def read_class_map(path: StrPath, class_count: int) -> tuple[int, ...]:
    """Return the network's class id for each class id of a data set."""
    lines = read_lines(path, MAX_NAMES_BYTES)
    for line_number, line in lines:
        if not _INDEX_PATTERN.fullmatch(line) or not 0 <= int(line) < class_count:
            expected = f"a class from 0 to {class_count - 1}"
            raise FormatError(f"{path}:{line_number}: expected {expected}, not {quote_text(line)}")
    return tuple(int(line) for _, line in lines)
