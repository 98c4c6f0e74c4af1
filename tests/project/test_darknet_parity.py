"""Compare darkcl with the recorded outputs of AlexeyAB's Darknet (tests/fixtures/README.md)."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from fixtures import networks, parity_cases

import darkcl

RECORDED = parity_cases.RECORDED_DIRECTORY / "darknet"
NUMBER = re.compile(r" *(-?\d+(?:\.\d+)?)")
# Darknet prints these while it loads a network, and darkcl does not.
BANNER = re.compile(r"\A.*? seen 64, [^\n]*\n( classes = [^\n]*\n)?", re.DOTALL)
# darkcl prints these for `detector test` only.
HEAD_LINES = re.compile(r" Detection layer: .*\n")
# Timings and progress updates vary from run to run.
VOLATILE_TEXT = re.compile(r"(?<=Predicted in )\S+| rank = \d+ of ranks = \d+ \r")


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parity_cases.write_inputs()


def assert_same_text(actual, expected, integer_tolerance):
    """Assert equal text, with decimals that differ by at most their last digit or 1e-5."""
    actual, expected = (
        VOLATILE_TEXT.sub("", text.replace("\r\n", "\n")) for text in (actual, expected)
    )
    assert NUMBER.sub("#", actual) == NUMBER.sub("#", expected)
    for number_pair in zip(NUMBER.findall(actual), NUMBER.findall(expected), strict=True):
        actual_digits, expected_digits = (len(text.partition(".")[2]) for text in number_pair)
        assert actual_digits == expected_digits
        tolerance = max(1.5 * 0.1**expected_digits, 1e-5) if expected_digits else integer_tolerance
        assert float(number_pair[0]) == pytest.approx(float(number_pair[1]), rel=0, abs=tolerance)


def read_result_json(path):
    """Return each image's header and its sorted objects; darkcl orders them differently."""
    return [
        (
            {key: value for key, value in image.items() if key != "objects"},
            sorted(image["objects"], key=lambda box: (box["class_id"], box["confidence"])),
        )
        for image in json.loads(path.read_text())
    ]


def assert_same_result_json(actual_path, expected_path):
    images = zip(read_result_json(actual_path), read_result_json(expected_path), strict=True)
    for (actual_header, actual_boxes), (expected_header, expected_boxes) in images:
        assert actual_header == expected_header
        assert expected_boxes
        for actual, expected in zip(actual_boxes, expected_boxes, strict=True):
            coordinates = expected.pop("relative_coordinates")
            assert actual.pop("relative_coordinates") == pytest.approx(coordinates, abs=1e-4)
            assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", networks.FORWARD_NETWORKS)
def test_forward_pass_matches_darknet(name):
    model = darkcl.load(f"{name}.cfg", precision="fp32")
    (actual,) = model.forward(networks.generate_input(networks.FORWARD_NETWORKS[name]))
    with np.load(RECORDED / "forward.npz") as recorded:
        expected = recorded[name]
    np.testing.assert_allclose(actual[0], expected, rtol=0, atol=5e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", parity_cases.DARKNET_COMMANDS)
def test_command_output_matches_darknet(run_command, name):
    command = parity_cases.DARKNET_COMMANDS[name]
    result = run_command(f"darknet {command} -precision fp32", stdin=parity_cases.STDIN_IMAGES)
    assert result.exit_status == 0, result.stderr
    expected = BANNER.sub("", (RECORDED / f"{name}.txt").read_bytes().decode())
    is_detector_test = command.startswith("detector test")
    if not is_detector_test:
        expected = HEAD_LINES.sub("", expected)
    # `detector test` rounds percentages and pixels to integers. Other integers are counts.
    assert_same_text(result.stdout, expected, integer_tolerance=1 if is_detector_test else 0)
    if "result.json" in command:
        assert_same_result_json(Path("result.json"), RECORDED / f"{name}.json")
