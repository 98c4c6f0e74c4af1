"""The images of `test` and `predict`: those on the command line, or else the lines of stdin."""

import codecs
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from darkcl.compat.command.lines import write_stdout
from darkcl.errors import DarkclError, FormatError
from darkcl.media.sources import Source
from darkcl.pipeline.status import JobCallbacks
from darkcl.utils.text import find_referenced_path
from darkcl.utils.urls import redact_arguments

_PROMPT = "Enter Image Path: "
_MAX_READ_BYTES = 1 << 20


class ImagePrompt(JobCallbacks):
    """Iterate for batches of the images that are available, each of which becomes one job.

    A program that sends a path and waits for the next prompt gets batches of one. A path that the
    working directory lacks is looked up in `search_directory`.
    """

    def __init__(self, image_names: Sequence[str], search_directory: Path) -> None:
        self._image_names, self._search_directory = image_names, search_directory
        self._has_prompted = False
        self._batch_start_time, self._done_count = 0.0, 0

    def __iter__(self) -> Iterator[list[Source]]:
        name_batches = [self._image_names] if self._image_names else self._read_stdin_batches()
        for names in filter(None, name_batches):
            self._batch_start_time, self._done_count = time.perf_counter(), 0
            yield [self._make_source(name) for name in names]

    def finish_image(self) -> float:
        """Count an image as done, and return its batch's mean seconds per image so far."""
        self._done_count += 1
        return (time.perf_counter() - self._batch_start_time) / self._done_count

    def print_answer(self, text: str) -> None:
        """Print an image's lines, after the prompt that Darknet would have printed for it."""
        write_stdout(text if self._has_prompted or self._image_names else _PROMPT + text)
        self._has_prompted = False

    def on_source_error(self, source: Source, error: DarkclError) -> None:
        self._has_prompted = False

    def _make_source(self, name: str) -> Source:
        if path := find_referenced_path(name, self._search_directory):
            return Source(name, "image", path, "")
        name = redact_arguments(name, [name])  # It is printed as a missing file.
        return Source(name, "image", Path(name), "")

    def _read_stdin_batches(self) -> Iterator[list[str]]:
        decoder = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
        partial_line, has_ended = "", False
        while not has_ended:
            self.print_answer("")
            self._has_prompted = True
            data = sys.stdin.buffer.read1(_MAX_READ_BYTES) if sys.stdin else b""  # type: ignore[union-attr]
            if b"\0" in data or len(partial_line) > _MAX_READ_BYTES:
                raise FormatError("stdin: not UTF-8 text. If it is a list, save it as UTF-8")
            has_ended = not data
            *lines, partial_line = re.split("[\r\n]", partial_line + decoder.decode(data or b"\n"))
            yield [name for line in lines if (name := line.strip().strip('"'))]
        self.print_answer("")
