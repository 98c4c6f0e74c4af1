"""The output policy for commands that write each file in one step."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from darkcl.errors import DarkclError
from darkcl.outputs.group import OutputGroup, identify_path
from darkcl.outputs.manifest import Status
from darkcl.outputs.named import NamedOutput
from darkcl.outputs.session import OutputSession
from darkcl.outputs.staging import unstage_paths


@dataclass
class OutputFile:
    """`path` is where to write inside the block, and where the file is after it."""

    path: Path


@contextmanager
def save_named_file(command: str, path: Path) -> Iterator[OutputFile]:
    """Write a file whose `path` the user gave."""
    with _open_session(command) as session:
        output = NamedOutput(session, path)
        yield (file := OutputFile(output.open_file()))
        file.path = output.commit_file(Status.COMPLETE) or path


@contextmanager
def save_result_file(command: str, path: Path, source: Path | str) -> Iterator[OutputFile]:
    """Write a file that darkcl names. `source` is the path of its input, or a name for it."""
    identity = identify_path(source, path.parent) if isinstance(source, Path) else source
    with _open_session(command) as session:
        group = OutputGroup(session, path.with_suffix(""), identity)
        yield (file := OutputFile(group.open_files().with_name(path.name)))
        file.path = group.commit_files(Status.COMPLETE)[path.suffix]


@contextmanager
def _open_session(command: str) -> Iterator[OutputSession]:
    try:
        with OutputSession(command) as session:
            yield session
    except DarkclError as error:
        error.args = (unstage_paths(str(error)),)
        raise
