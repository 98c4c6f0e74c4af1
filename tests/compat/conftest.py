import io
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from PIL import Image
from support.toy_models import GREEN, RED, WHITE, render_patches, save_patch_detector

from darkcl.compat.command.main import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    """Change to a directory that holds the patch detector, its .data file and two images."""
    monkeypatch.chdir(tmp_path)
    save_patch_detector(tmp_path)
    Path("obj.data").write_text("classes = 2\nnames = patches.names\nvalid = valid.txt\n")
    Image.fromarray(render_patches({(3, 0): GREEN, (1, 2): RED})).save("two.png")
    Image.fromarray(render_patches({(2, 1): WHITE})).save("white.png")
    return tmp_path


@pytest.fixture
def darknet(capsys, monkeypatch):
    """Run the `darknet` command. A string is split at spaces; a list's items are not split."""

    def run_darknet(*argument_groups, stdin=b""):
        arguments = []
        for group in argument_groups:
            arguments += group.split(" ") if isinstance(group, str) else map(str, group)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main(arguments)
        return CommandResult(status, *capsys.readouterr())

    return run_darknet
