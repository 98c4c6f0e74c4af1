"""The pages in docs/reference/ are current and complete."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from fixtures import release_cases

import darkcl

ROOT = Path(__file__).parents[2]


def read_reference_page(name):
    return (ROOT / "docs" / "reference" / name).read_text("utf-8")


def read_words(name):
    return set(re.findall(r"\w+", read_reference_page(name)))


def test_cli_reference_is_current(tmp_path):
    output_path = tmp_path / "cli.md"
    subprocess.run(
        [sys.executable, ROOT / "docs" / "generate_cli_reference.py", "--out", output_path],
        env=os.environ | {"COLUMNS": "40", "FORCE_COLOR": "1"},  # These must have no effect.
        check=True,
    )
    assert read_reference_page("cli.md") == output_path.read_text("utf-8"), (
        "run `python docs/generate_cli_reference.py`"
    )


def test_api_reference_covers_every_exported_name():
    assert set(darkcl.__all__) - read_words("python-api.md") == set()


def test_environment_reference_covers_every_darkcl_variable():
    source = "\n".join(path.read_text("utf-8") for path in ROOT.glob("src/**/*.py"))
    variables = set(re.findall(r'"(DARKCL_\w+)"', source))
    assert variables
    assert variables - read_words("environment.md") == set()


def test_format_reference_covers_every_key_and_column():
    schemas = json.loads((release_cases.RELEASE_DIRECTORY / "schemas.json").read_text())
    fields = [field.partition(":")[0] for schema in schemas.values() for field in schema]
    data_keys = {"up", "down", "car"}  # directions and classes, which depend on the input
    keys = set(re.findall(r"\w+", " ".join(fields))) - data_keys
    assert keys - read_words("formats.md") == set()
