"""Darknet's .cfg files: sections of keys, with line numbers for messages."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from darkcl.errors import FormatError
from darkcl.utils.text import (
    StrPath,
    enumerate_nonblank_lines,
    find_closest_match,
    find_referenced_path,
    make_encoding_error,
    quote_text,
    read_text,
)

MAX_CFG_BYTES = 4 << 20
MAX_LAYERS = 10_000

_MAX_KEY_WARNINGS = 10  # per section
_MAX_FLOAT32 = 3.4e38
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_INTEGER = re.compile(r"([+-]?[0-9]+|(?=\.[0-9]))(?:\.0*)?")
_COMMENT = re.compile(r"[#;].*")
_PATH_COMMENT = re.compile(r"\s[#;].*")

Choice = TypeVar("Choice", bound=str)


class Entry(NamedTuple):
    """The text after a key's `=`, comment included."""

    text: str
    line: int

    @property
    def value(self) -> str:
        return "".join(_COMMENT.sub("", self.text).split())

    @property
    def path(self) -> str:
        """The value as a path: spaces stay, and a comment must follow whitespace."""
        return _PATH_COMMENT.sub("", self.text).strip().strip("\"'")


@dataclass
class Section:
    """One `[name]` and its keys, both in lower case. Every lookup marks its key as known."""

    name: str
    line: int
    origin: Path
    entries: dict[str, Entry] = field(default_factory=dict)
    _known_keys: set[str] = field(default_factory=set, compare=False, repr=False)
    _logged_warnings: set[str] = field(default_factory=set, compare=False, repr=False)

    def __contains__(self, key: str) -> bool:
        self._known_keys.add(key)
        return key in self.entries

    def get_location(self, key: str | None = None) -> str:
        """Return "path:line" of `key`, or of the section if it has no such key."""
        return f"{self.origin}:{self.entries[key].line if key in self.entries else self.line}"

    def make_error(self, message: str, key: str | None = None) -> FormatError:
        return FormatError(f"{self.get_location(key)}: {message}")

    def warn_once(self, message: str, key: str | None = None) -> None:
        """Warn once, however often a network is built from this section."""
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logging.getLogger("darkcl").warning("%s: %s", self.get_location(key), message)

    def get_integer(
        self, key: str, default: int, minimum: int | None = None, maximum: int | None = None
    ) -> int:
        value = self._parse_integer(key, self.entries[key].value) if key in self else default
        if minimum is not None and value < minimum:
            raise self.make_error(f"{key}={value} is invalid: it must be at least {minimum}", key)
        if maximum is not None and value > maximum:
            raise self.make_error(f"{key}={value} is over the limit of {maximum}", key)
        return value

    def get_flag(self, key: str, default: bool = False) -> bool:
        return bool(self.get_integer(key, default))

    def get_float(self, key: str, default: float) -> float:
        return self._parse_float(key, self.entries[key].value) if key in self else default

    def get_integers(self, key: str) -> tuple[int, ...]:
        return tuple(self._parse_integer(key, item) for item in self._split_items(key))

    def get_floats(self, key: str) -> tuple[float, ...]:
        return tuple(self._parse_float(key, item) for item in self._split_items(key))

    def get_choice(self, key: str, default: Choice, valid: Collection[Choice]) -> Choice:
        if key not in self:
            return default
        value = self.entries[key].value.lower()
        for name in valid:
            if name == value:
                return name
        hint = f"Did you mean {find_closest_match(value, valid)}?"
        raise self.make_error(f"unknown {key} {quote_text(value)}. {hint}", key)

    def find_file(self, key: str) -> Path | None:
        """Find the file that `key` names, from the working directory, the cfg's or its parent."""
        if key not in self:
            return None
        name, directory = self.entries[key].path, self.origin.parent
        file_name = name.replace("\\", "/").rpartition("/")[2]
        path = find_referenced_path(name, directory, directory / "..") or find_referenced_path(
            str(directory / file_name)
        )
        if path is None:
            raise self.make_error(
                f"cannot find the {key} file {name!r}. Put it beside the cfg", key
            )
        return path

    def ignore_keys(self, *keys: str) -> None:
        self._known_keys.update(keys)

    def warn_of_unknown_keys(self) -> None:
        for key in [key for key in self.entries if key not in self._known_keys][:_MAX_KEY_WARNINGS]:
            hint = f"the nearest that it has is {find_closest_match(key, sorted(self._known_keys))}"
            self.warn_once(
                f"[{self.name}] has no key {quote_text(key)}, so it is ignored; {hint}", key
            )

    def _split_items(self, key: str) -> list[str]:
        return list(filter(None, self.entries[key].value.split(","))) if key in self else []

    def _parse_integer(self, key: str, text: str) -> int:
        match = self._match_prefix(_INTEGER, key, text)
        if len(match[1]) > 20 or abs(int(match[1] or 0)) >= 2**31:
            raise self.make_error(f"{key}={quote_text(text)} is too large", key)
        return int(match[1] or 0)

    def _parse_float(self, key: str, text: str) -> float:
        value = float(self._match_prefix(_NUMBER, key, text)[0])
        if abs(value) > _MAX_FLOAT32:
            raise self.make_error(f"{key}={quote_text(text)} is too large", key)
        return value

    def _match_prefix(self, pattern: re.Pattern[str], key: str, text: str) -> re.Match[str]:
        """Match a numeric prefix. Darknet ignores trailing text, and trained models rely on it."""
        match = pattern.match(text)
        if match is None:
            raise self.make_error(f"{key} must be a number, not {quote_text(text)}", key)
        if re.fullmatch(r",[0-9]+", text[match.end() :]):
            raise self.make_error(
                f"{key} takes one number, with a point, not {quote_text(text)}", key
            )
        if text[match.end() :].strip(","):
            parsed = match[0].rstrip(".")[:20] or "0"
            self.warn_once(f"{key}={quote_text(text)} is read as {parsed}, as in Darknet", key)
        return match


@dataclass(frozen=True)
class Cfg:
    """`layers` are the sections after `[net]`. `text` is the whole file, with LF line ends."""

    path: Path
    text: str
    net: Section
    layers: tuple[Section, ...]


def read_cfg(path: StrPath) -> Cfg:
    return parse_cfg(read_text(path, MAX_CFG_BYTES, errors="replace"), path)


def parse_cfg(text: str, path: StrPath = "cfg") -> Cfg:
    """Parse cfg text. `path` appears in messages, and is the base of the paths in the text."""
    sections: list[Section] = []
    for line_number, line in iterate_content_lines(text):
        if line.startswith("["):
            header = Entry(line, line_number).value.lower()
            if not header.endswith("]"):
                raise FormatError(
                    f"{path}:{line_number}: {quote_text(line)} is not of the form [section]"
                )
            if len(sections) > MAX_LAYERS:
                raise FormatError(f"{path}:{line_number}: over the limit of {MAX_LAYERS} layers")
            sections.append(Section(header[1:-1], line_number, Path(path)))
        elif sections:
            add_entry(sections[-1], line_number, line)
        else:
            raise FormatError(
                f"{path}:{line_number}: a cfg starts with [net], not {quote_text(line)}"
            )
    if not sections:
        raise FormatError(f"{path}: the file is empty; a cfg starts with [net]")
    net, *layers = sections
    if net.name not in ("net", "network"):
        raise net.make_error(f"a cfg starts with [net], not {quote_text(f'[{net.name}]')}")
    if not layers:
        raise net.make_error("no layer follows [net]")
    return Cfg(Path(path), text, net, tuple(layers))


def iterate_content_lines(text: str) -> Iterator[tuple[int, str]]:
    return (
        (line_number, line)
        for line_number, line in enumerate_nonblank_lines(text)
        if line[0] not in "#;"
    )


def add_entry(section: Section, line_number: int, line: str) -> None:
    """Add a `key=value` line. The first of two equal keys wins, as in Darknet."""
    # With errors="replace", bytes that are not UTF-8 get this far. Only a comment may hold them.
    if "\N{REPLACEMENT CHARACTER}" in _COMMENT.sub("", line):
        raise make_encoding_error(f"{section.origin}:{line_number}")
    name, separator, text = line.partition("=")
    key, entry = "".join(name.split()).lower(), Entry(text, line_number)
    if not key or not separator or _COMMENT.search(key):
        problem = "is not of the form key=value"
    elif not entry.value.strip(","):
        # In a .data file an empty key, such as `valid=`, states that there is no such file.
        if section.name != "data" and key not in section.entries:
            raise FormatError(
                f"{section.origin}:{line_number}: {quote_text(key)} has no value. "
                "Give it one, or remove the line to use the default"
            )
        problem = "has no value"
    elif (first := section.entries.setdefault(key, entry)).value != entry.value:
        problem = f"comes after line {first.line} has set that key"
    else:
        return
    log = logging.getLogger("darkcl")
    log.warning(
        "%s:%d: %s %s, so it is ignored", section.origin, line_number, quote_text(line), problem
    )
