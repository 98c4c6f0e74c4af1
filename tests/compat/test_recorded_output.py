"""Compare stdout with Darknet's on real models. Its JPEG decoder differs slightly from Pillow's."""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

NUMBER_PATTERN = re.compile(r" *-?\d+(?:\.\d+)?")


@pytest.fixture
def get_model_paths(shared, tmp_path, monkeypatch):
    """Recreate Darknet's working directory. The result maps a model name to its cfg and weights."""
    monkeypatch.chdir(tmp_path)
    Path("coco.data").write_text(f"classes=80\nnames={shared}/data/cfg/coco.names")
    Path("images").mkdir()
    for image_path in (shared / "data/images").iterdir():
        Path("images", image_path.name).write_bytes(image_path.read_bytes())
    return lambda name: [
        shared / f"data/models/{name}/{name}.{suffix}" for suffix in ("cfg", "weights")
    ]


def read_recorded_stdout(path):
    """Read Darknet's output, without its progress lines."""
    return re.sub(r" rank = .*\r", "", path.read_bytes().decode())


def strip_timings(text):
    return re.sub(r"in \S+ milli", "", text)


def mask_numbers(text):
    return NUMBER_PATTERN.sub("#", text)


def parse_numbers(text):
    return np.double(NUMBER_PATTERN.findall(text))


def assert_matches_recording(stdout, recording_path, tolerance):
    """Compare the text exactly and the numbers within `tolerance`, skipping Darknet's preamble."""
    recording = read_recorded_stdout(recording_path)
    expected = strip_timings(recording[recording.index(stdout[:5]) :])
    actual = strip_timings(stdout)
    assert mask_numbers(actual) == mask_numbers(expected)
    np.testing.assert_allclose(parse_numbers(actual), parse_numbers(expected), 0, tolerance)


def list_json_line_templates(text):
    """Return the sorted lines, without numbers or the commas between objects."""
    return sorted(NUMBER_PATTERN.sub("", text).replace("}, ", "}").splitlines())


def list_json_scores(text):
    return [
        score
        for frame in json.loads(text)
        for score in sorted(detection["confidence"] for detection in frame["objects"])
    ]


def parse_map50(text):
    return float(re.search(r"0.50\) = (\S+),", text)[1])


def test_detector_test_matches_darknet(darknet, get_model_paths, shared):
    recordings = shared / "golden/stdout"
    command = "detector test coco.data -dont_show -precision fp32"
    model_paths = get_model_paths("yolo-fastest-1.1")
    stdout = darknet(command, model_paths, "images/dog.jpg").out
    assert_matches_recording(stdout, recordings / "detector-test.txt", tolerance=1)

    image_list = b"images/dog.jpg\nimages/person.jpg\nimages/horses.jpg\n"
    stdout = darknet(command, model_paths, "-ext_output -out result.json", stdin=image_list).out
    assert_matches_recording(stdout, recordings / "detector-test-ext-output.txt", tolerance=1)
    actual, expected = Path("result.json").read_text(), (recordings / "result.json").read_text()
    assert list_json_line_templates(actual) == list_json_line_templates(expected)
    np.testing.assert_allclose(list_json_scores(actual), list_json_scores(expected), atol=0.015)


def test_detector_map_matches_darknet(darknet, get_model_paths, shared):
    data_path = shared / "data/datasets/coco-val2017/obj.data"
    model_paths = get_model_paths("yolo-fastest-1.1")
    stdout = darknet("detector map -precision fp32", [data_path], model_paths).out
    recording = read_recorded_stdout(shared / "golden/stdout/detector-map.txt")
    actual, expected = (text[text.index(" detections_count") :] for text in (stdout, recording))
    assert mask_numbers(actual) == mask_numbers(expected)
    assert parse_map50(actual) == pytest.approx(parse_map50(expected), abs=1e-3)


def test_classifier_predict_matches_darknet(darknet, get_model_paths, shared):
    image_path = "cifar10-test-1000/test/0000_cat.jpg"
    with tarfile.open(shared / "data/datasets/cifar10-test-1000.tar.gz") as tar_file:
        Path(image_path).parent.mkdir(parents=True)
        Path(image_path).write_bytes(tar_file.extractfile(image_path).read())
    model_paths = get_model_paths("cifar-small")
    names_path = model_paths[0].with_suffix(".names")
    Path("cifar.data").write_text(f"classes=10\ntop=3\nlabels={names_path}")
    stdout = darknet("classifier predict cifar.data", model_paths, image_path).out
    recording_path = shared / "golden/stdout/classifier-predict.txt"
    assert_matches_recording(stdout, recording_path, tolerance=0.015)
