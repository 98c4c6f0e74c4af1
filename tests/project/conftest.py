"""These tests check the project's promises, so they use only documented names and commands."""

import io
import pkgutil
import shlex
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(tmp_path, monkeypatch, capfd):
    """Run a `darkcl` or `darknet` command line in this process, with `tmp_path` as its cwd."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, stdin=""):
        program, *arguments = shlex.split(command_line, comments=True)
        entry_point = pkgutil.resolve_name(PYPROJECT["project"]["scripts"][program])
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capfd.readouterr()
        try:
            exit_status = entry_point()
        except SystemExit as system_exit:
            exit_status = system_exit.code
        return CommandResult(exit_status, *capfd.readouterr())

    return run_command
