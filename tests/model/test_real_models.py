"""Real models against their recorded Darknet results."""

import io
import json
import tarfile

import numpy as np
import pytest
from PIL import Image

import darkcl

DETECTORS = [
    "dronet-car",
    "mobilenetv2-yolo-fastest-voc",
    "yolo-fastest-1.1",
    "yolo-fastest-1.1-xl",
    "yolo-lite-voc",
    "yoloface-500k-v2",
    "yoloface-50k",
]


def load_recorded_model(shared, model_type, name, precision="fp32"):
    entries = json.loads((shared / "golden/detections.json").read_text())[model_type]
    entries = [entry for entry in entries if entry["model"] == name]
    files = (shared / "data" / entries[0][key] for key in ("cfg", "weights", "names"))
    return darkcl.load(*files, precision=precision), entries


@pytest.mark.parametrize(
    ("name", "precision"),
    [*((name, "fp32") for name in DETECTORS), ("yolo-lite-voc", "fp16"), ("dronet-car", "int16")],
)
def test_detections_match_darknet(shared, name, precision):
    model, entries = load_recorded_model(shared, "detectors", name, precision)
    for entry in entries:
        paths = [shared / "data" / image["image"] for image in entry["images"]]
        results = model.detect(paths, letterbox=entry["letter_box"])
        match_count = expected_count = 0
        for image, path, detections in zip(entry["images"], paths, results, strict=True):
            with Image.open(path) as pillow_image:
                edges = detections.xyxy / (pillow_image.size * 2)
            for class_id, score, x, y, w, h in image.get("objects_row_fixed", image["objects"]):
                error = np.abs(edges - (x - w / 2, y - h / 2, x + w / 2, y + h / 2)).max(axis=1)
                is_same_result = (detections.class_id == class_id) & (
                    np.abs(detections.confidence - score) <= 0.01
                )
                match_count += (is_same_result & (error <= 0.004)).any()
                expected_count += 1
        detection_count = sum(map(len, results))
        assert match_count >= 0.98 * max(expected_count, detection_count) > 0


@pytest.mark.parametrize("name", ["cifar-small", "mnist-lenet"])
def test_top_three_classes_match_darknet(shared, name):
    model, (entry,) = load_recorded_model(shared, "classifiers", name)
    with tarfile.open(shared / "data" / entry["archive"]) as archive:
        files = [archive.extractfile(image["image"]).read() for image in entry["images"]]
    results = model.classify([Image.open(io.BytesIO(file)) for file in files], top=3)
    for image, predictions in zip(entry["images"], results, strict=True):
        expected = image.get("top3_row_fixed", image["top3"])
        assert predictions[0].class_id == expected[0][0]
        scores = [prediction.confidence for prediction in predictions]
        assert scores == pytest.approx([score for _, score in expected], abs=1e-3)
