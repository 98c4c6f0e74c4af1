"""Fixtures that all test packages use, and the rule for the `quick` marker."""

import compileall
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import is_hypothesis_test
from support.scenes import save_square_detector
from support.toy_models import save_patch_detector

import darkcl
from darkcl.cli.main import main
from darkcl.device.discovery import open_device

TESTS_DIRECTORY = Path(__file__).resolve().parent
SHARED_DIRECTORY = TESTS_DIRECTORY.parents[1] / "shared"

# The packages whose code runs without an OpenCL device.
QUICK_PACKAGES = {
    "analytics",
    "datasets",
    "evaluation",
    "export",
    "frontends",
    "ir",
    "media",
    "outputs",
    "reports",
    "tracking",
    "utils",
    "vision",
    "zoo",
}
# Every fixture below that runs a model depends on one of these.
SLOW_FIXTURES = {"device", "patch_cfg", "square_cfg", "shared"}
# Matches the source of a test module that opens a device, or starts a process or a server.
SLOW_MODULE_PATTERN = re.compile(
    r"darkcl\.(load|train|evaluate|count|devices)\("
    r"|darkcl\.(cli|compat|device|model|server)\b"
    r"|\b(subprocess|multiprocessing|socket|socketserver|http\.server)\b"
    r"|support\.(cameras|file_server|serving)\b"
)


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "quick: needs no OpenCL device, subprocess or server (set in tests/conftest.py)"
    )
    # Under PYTHONDONTWRITEBYTECODE, each subprocess would spend a second compiling the package.
    compileall.compile_dir(Path(darkcl.__file__).parent, quiet=2)


def pytest_ignore_collect(collection_path, config):
    """With `-m quick`, do not import the modules that have no quick test."""
    if config.getoption("markexpr") == "quick" and collection_path.match("test_*.py"):
        return None if is_quick_module(collection_path) else True
    return None


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if is_quick_test(item):
            item.add_marker(pytest.mark.quick)


def is_quick_test(item):
    return (
        is_quick_module(item.path)
        and SLOW_FIXTURES.isdisjoint(item.fixturenames)
        and not is_hypothesis_test(item.function)  # Each takes seconds.
    )


@cache
def is_quick_module(path):
    package = path.resolve().relative_to(TESTS_DIRECTORY).parts[0]
    return package in QUICK_PACKAGES and not SLOW_MODULE_PATTERN.search(path.read_text("utf-8"))


@pytest.fixture(scope="session")
def shared():
    """Return the directory of real models, datasets and Darknet's results, or skip the test."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("needs ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def device():
    """Open the default device, or the one that DARKCL_DEVICE selects."""
    return open_device()


@pytest.fixture(scope="session")
def patch_cfg(tmp_path_factory):
    return save_patch_detector(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def patch_model(patch_cfg):
    return darkcl.load(patch_cfg, precision="fp32")


@pytest.fixture
def detect(patch_cfg, tmp_path, monkeypatch):
    """Run `darkcl detect` with the patch detector, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: main(["detect", "--model", str(patch_cfg), *map(str, arguments)])


@pytest.fixture(scope="session")
def square_cfg(tmp_path_factory):
    return save_square_detector(tmp_path_factory.mktemp("model"))


@pytest.fixture
def darkcl_main(square_cfg, tmp_path, monkeypatch):
    """Run a `darkcl` command with the square detector, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, *arguments):
        return main([command, "--model", str(square_cfg), *map(str, arguments)])

    return run_command


@pytest.fixture
def start(square_cfg, tmp_path, monkeypatch):
    """Start the command of `darkcl_main` as a subprocess, with its output in the file `log`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    processes = []

    def start_command(command, *arguments, launcher=()):
        program = [*launcher, sys.executable, "-m", "darkcl"]
        command_line = list(map(os.fspath, [*program, command, "--model", square_cfg, *arguments]))
        with (tmp_path / "log").open("wb") as log_file:
            processes.append(subprocess.Popen(command_line, stdout=log_file, stderr=log_file))
        return processes[-1]

    yield start_command
    for process in processes:
        process.kill()
        process.wait()
