"""`Case` and `Reference`, and factories for the calls that run a command."""

import contextlib
import io
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from unittest import mock

from darkcl.cli.main import main as darkcl_main
from darkcl.compat.command.main import main as darknet_main

Call = Callable[[], object]

_SCRIPTS_DIRECTORY = Path(sysconfig.get_path("scripts"))
_ENTRY_POINTS = {"darkcl": darkcl_main, "darknet": darknet_main}


class Sample(NamedTuple):
    """A call that does `fraction` of some uniform work, whose whole time is extrapolated."""

    call: Call
    fraction: float = 1.0


class Reference(NamedTuple):
    """What a case is compared with. Its time is the sum over `samples`.

    If `is_slow`, it is timed only before its cases, and not also between and after them.
    """

    name: str
    samples: Sequence[Sample]
    is_slow: bool = False

    @classmethod
    def from_call(cls, name: str, call: Call, *, is_slow: bool = False) -> Self:
        return cls(name, [Sample(call)], is_slow)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One row of the result table.

    Attributes:
        call: Runs `workload` through `interface`, in an empty working directory.
        max_ratio: The target for its time over the reference's.
        min_speedup: The target for the inverse of that ratio.
        item_count: The images or frames per call. Both times are divided by it.
        repeat_count: The calls per round. If it exceeds 1, an untimed call precedes them.
        warm_up_calls: Short untimed calls, which import modules and compile kernels.
    """

    workload: str
    interface: str
    call: Call
    reference: Reference
    max_ratio: float | None = None
    min_speedup: float | None = None
    item_count: int = 1
    repeat_count: int = 1
    warm_up_calls: Sequence[Call] = ()


def make_subprocess_call(program: str | Path, *arguments: object, stdin: str = "") -> Call:
    """Return a call that runs an installed script or an absolute path, including its start-up."""
    command_line = [_SCRIPTS_DIRECTORY / program, *map(str, arguments)]
    return lambda: subprocess.run(
        command_line, input=stdin.encode(), capture_output=True, check=True
    )


def make_in_process_call(program: str, *arguments: object, stdin: str = "") -> Call:
    """Return a call that runs `darkcl` or `darknet` in this process, including model loading."""

    def run_command() -> None:
        with (
            mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()) as stderr,
        ):
            exit_status = _ENTRY_POINTS[program](list(map(str, arguments)))
        if exit_status:
            raise SystemExit(stderr.getvalue())

    return run_command
