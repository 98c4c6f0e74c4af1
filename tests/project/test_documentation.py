"""The Python examples in the Markdown files run, and their command lines parse."""

import argparse
import inspect
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fixtures import datasets, networks, release_cases
from PIL import Image
from support import supervision

import darkcl

ROOT = Path(__file__).parents[2]
USER_PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("recipes/**/*.md")])
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# A command may follow a prompt, `&&`, a variable or a launcher. It ends at a redirection.
COMMAND_LINE = re.compile(
    r"(?:^|^\$ |&& |^\w+=\S+ |^mpiexec -n \d+ )((?:darkcl|darknet) [^<>|\n]*)", re.MULTILINE
)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_code_blocks(page, *languages):
    blocks = CODE_BLOCK.findall(page.read_text("utf-8"))
    return [code for language, code in blocks if language in languages]


def read_command_lines(program):
    blocks = [
        block for page in USER_PAGES for block in read_code_blocks(page, "sh", "bash", "console")
    ]
    lines = COMMAND_LINE.findall("\n".join(blocks).replace("\\\n", ""))
    return sorted({line for line in lines if line.split()[0] == program})


def override_arguments(function, **overrides):
    """Wrap `function` so that it checks a call against its signature, then applies `overrides`."""

    def call_with_overrides(*args, **kwargs):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.arguments.update(overrides)
        return function(*bound.args, **bound.kwargs)

    return call_with_overrides


@pytest.fixture(scope="module")
def road_video(tmp_path_factory):
    """Return a video that is large enough for the examples' lines and zones."""
    path = tmp_path_factory.mktemp("video") / "road.mp4"
    datasets.write_square_video(path, scale=12)
    return path


@pytest.fixture
def example_files(run_command, road_video, monkeypatch):
    """Create the files that the examples name, and substitute small models for the real ones."""
    datasets.write_dataset(".")
    networks.write_square_detector("obj.cfg")
    Path("training.cfg").write_text(release_cases.format_training_cfg(recipe=""))
    Image.fromarray(datasets.generate_square_frame(1)).save("photo.jpg")
    for name in ("street.jpg", "dog.jpg"):
        shutil.copy("photo.jpg", name)
    shutil.copy(road_video, "road.mp4")
    export = run_command("darkcl export --model obj.cfg --size 416 --boxes --out yolov4-tiny.onnx")
    assert export.exit_status == 0, export.stderr

    monkeypatch.setattr(darkcl, "load", override_arguments(darkcl.load, model="obj.cfg"))
    monkeypatch.setattr(darkcl, "count", override_arguments(darkcl.count, model="obj.cfg"))
    short_training = override_arguments(darkcl.train, model="training.cfg", iterations=1)
    monkeypatch.setattr(darkcl, "train", short_training)
    # OpenCV is not a dependency, and the examples use it only to read an image.
    opencv = SimpleNamespace(imread=lambda path: np.array(Image.open(path))[:, :, ::-1])
    monkeypatch.setitem(sys.modules, "cv2", opencv)
    monkeypatch.setitem(sys.modules, "supervision", supervision)


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    "page", [page for page in USER_PAGES if read_code_blocks(page, "python")], ids=get_page_id
)
def test_python_examples_run(page):
    namespace = {}  # A page's examples build on each other.
    for index, code in enumerate(read_code_blocks(page, "python")):
        exec(compile(code, f"{get_page_id(page)}, example {index + 1}", "exec"), namespace)


@pytest.fixture
def exit_after_parsing(run_command, monkeypatch):
    """Make `darkcl` exit with status 0 as soon as it has parsed its arguments."""

    def wrap_method(parse):
        def parse_and_exit(*args, **kwargs):
            parse(*args, **kwargs)
            raise SystemExit(0)

        return parse_and_exit

    for name in ("parse_args", "parse_intermixed_args"):
        method = getattr(argparse.ArgumentParser, name)
        monkeypatch.setattr(argparse.ArgumentParser, name, wrap_method(method))
    # The examples name cameras and downloads, so first confirm that no command can run.
    assert run_command("darkcl devices") == (0, "", "")


@pytest.mark.usefixtures("exit_after_parsing")
def test_darkcl_command_lines_parse(run_command):
    command_lines = read_command_lines("darkcl")
    assert command_lines
    assert run_command("darkcl detect a.jpg --no-such-option").exit_status == 2
    for command_line in command_lines:
        result = run_command(command_line)
        assert result.exit_status == 0, f"{command_line}\n{result.stderr}"


def test_darknet_command_lines_parse(run_command):
    command_lines = read_command_lines("darknet")
    assert command_lines
    for command_line in command_lines:
        # The directory is empty: a missing file gives status 1, and a usage error status 2.
        result = run_command(command_line)
        assert result.exit_status == 1, f"{command_line}\n{result.stderr}"
