"""One generated model for each head type, against ONNX Runtime and a decoding in NumPy."""

import csv

import numpy as np
import onnx
import pytest
from PIL import Image
from support import onnx_heads
from support.networks import (
    HEADS,
    assert_close,
    build_test_graph,
    generate_weights_and_input,
    simulate_gpu,
)
from support.onnx_graphs import INPUT_NAME, GraphWriter, run_onnx_runtime
from support.onnx_heads import CLASS_NAMES, HEIGHT, WIDTH, decode_output, generate_detector

import darkcl
from darkcl.cli.main import main
from darkcl.export.onnx.model import convert_to_onnx
from darkcl.inference.session import InferenceSession
from darkcl.model.detector import DetectOptions
from darkcl.zoo.loading import load_model_definition

KINDS = "yolov8", "segment", "pose", "yolov5", "yolox", "end-to-end", "nms", "yolov7-nms"
THRESHOLD = 0.35
IMAGE_SCALE, CONTENT_WIDTH = 2, 45  # the padding is odd, so it differs between the two sides


def render_image(seed=0):
    rng = np.random.default_rng(seed)
    patches = rng.integers(0, 200, (HEIGHT // 8, WIDTH // 8, 3)).repeat(16, 0).repeat(16, 1)
    image = patches + rng.integers(0, 56, patches.shape)
    return image[:, : IMAGE_SCALE * CONTENT_WIDTH].astype(np.uint8)


def detect_with_runtime(path, image, layout):
    """Halving with OpenCV's bilinear resize gives the mean of each 2x2 block."""
    resized = image.reshape(HEIGHT, IMAGE_SCALE, -1, IMAGE_SCALE, 3).mean((1, 3))
    resized = np.floor(resized + 0.5)
    left = 0 if layout == "yolox" else (WIDTH - CONTENT_WIDTH) // 2
    padded = np.full((HEIGHT, WIDTH, 3), 114.0)
    padded[:, left : left + CONTENT_WIDTH] = resized
    x = padded[..., ::-1] if layout == "yolox" else padded / 255
    output = run_onnx_runtime(path, x.transpose(2, 0, 1)[None].astype(np.float32))[0]
    rows = decode_output(output, layout)
    rows = rows[rows[:, 4] > THRESHOLD]
    corners = (rows[:, :4] - (left, 0, left, 0)) * IMAGE_SCALE
    rows[:, :4] = corners if layout == "yolox" else corners.clip(0, image.shape[1::-1] * 2)
    return rows


def assert_detections_equal(detections, expected_rows, tolerance=1e-2):
    rows = np.column_stack([detections.xyxy, detections.confidence, detections.class_id])
    assert len(rows) == len(expected_rows) > 2
    distances = abs(rows[:, None] - expected_rows).max(axis=2)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < tolerance


def save_detector(directory, kind, *, has_metadata=True, batch_size=1):
    detector = generate_detector(kind, batch_size)
    metadata = detector.metadata if has_metadata else {}
    path = directory / f"{kind}{batch_size}.onnx"
    return detector.writer.save_model(path, detector.outputs, metadata), detector


@pytest.mark.parametrize("kind", KINDS)
def test_head_is_decoded_with_and_without_metadata(kind, tmp_path):
    for has_metadata in True, False:
        path, detector = save_detector(tmp_path, kind, has_metadata=has_metadata)
        model, image = darkcl.load(path, precision="fp32"), render_image()
        has_names = has_metadata and detector.metadata
        assert model.names == (list(CLASS_NAMES) if has_names else ["0", "1", "2"])
        expected = detect_with_runtime(path, image, detector.layout)
        assert_detections_equal(model.detect(image, THRESHOLD, nms=0), expected)
    x = np.random.default_rng(0).random((1, 3, HEIGHT, WIDTH), np.float32)
    assert_close(model.forward(x), run_onnx_runtime(path, x), 1e-3)


@pytest.mark.parametrize("kind", ["yolov8", "yolov7-nms"])
def test_batch_of_images_with_gpu_kernels(kind, device, tmp_path):
    path, detector = save_detector(tmp_path, kind, batch_size=None)
    definition = load_model_definition(path)
    session = InferenceSession(definition.graph, definition.weights, simulate_gpu(device), "fp32")
    images = [render_image(seed) for seed in range(2)]
    detector_options = DetectOptions(THRESHOLD, nms=0)
    results = (
        darkcl.Model(session, definition).create_detector(detector_options).detect_images(images, 2)
    )
    for image, detections in zip(images, results, strict=True):
        assert_detections_equal(detections, detect_with_runtime(path, image, detector.layout), 0.2)


def test_nms_applies_to_raw_predictions_but_not_to_final_detections(tmp_path):
    for kind, is_final in ("yolov8", False), ("end-to-end", True), ("nms", True):
        model, image = darkcl.load(save_detector(tmp_path, kind)[0]), render_image()
        counts = [len(model.detect(image, THRESHOLD, nms=iou)) for iou in (0, 0.01)]
        assert (counts[0] == counts[1]) == is_final


@pytest.mark.parametrize("decode_boxes", [False, True])
def test_darkcl_export_detects_like_its_source(decode_boxes, device, tmp_path):
    graph = build_test_graph(*HEADS["yolo"])
    weights, x = generate_weights_and_input(graph)
    onnx.save(convert_to_onnx(graph, weights, decode_boxes=decode_boxes), tmp_path / "export.onnx")
    session = darkcl.load(tmp_path / "export.onnx", precision="fp32").session
    expected = InferenceSession(graph, weights, device, "fp32").compute_array_candidates(x, 0.3)
    assert_close(session.compute_array_candidates(x, 0.3), expected)


def test_classifier_takes_its_normalization_from_the_metadata(tmp_path):
    writer = GraphWriter((3, 8, 8))
    means = writer.add_node("Flatten", writer.add_node("GlobalAveragePool", INPUT_NAME))
    metadata = {"names": '["r", "g", "b"]', "mean": "[0.1, 0.2, 0.3]", "std": "[0.5, 1, 2]"}
    model = darkcl.load(
        writer.save_model(tmp_path / "model.onnx", [means], metadata), precision="fp32"
    )
    predictions = model.classify(np.full((20, 30, 3), (0, 255, 255), np.uint8))
    assert [prediction.name for prediction in predictions] == ["g", "b", "r"]
    assert [prediction.confidence for prediction in predictions] == pytest.approx([0.8, 0.35, -0.2])


def test_commands_accept_an_onnx_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path, _ = save_detector(tmp_path, "yolov8")
    (tmp_path / "images").mkdir()
    Image.fromarray(render_image()).save("images/a.png")
    expected = darkcl.load(path).detect("images/a.png")
    assert main(["detect", "images/a.png", "--model", str(path), "--csv", "boxes.csv"]) == 0
    with (tmp_path / "boxes.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == [box.name for box in expected]
    assert main(["info", "--model", str(path)]) == 0
    assert "YOLOv8-style detector, 3 classes" in capsys.readouterr().out
    for arguments in ["export"], ["train", "images", "--out", "run"]:
        assert main([*arguments, "--model", str(path)]) == 2
        assert "is an ONNX model" in capsys.readouterr().err


def test_unknown_head_names_its_outputs_and_still_runs_forward(tmp_path):
    writer = GraphWriter((3, HEIGHT, WIDTH))
    outputs = [writer.add_reshape(onnx_heads.add_logits(writer, 8, 3), 3, -1)]
    model = darkcl.load(writer.save_model(tmp_path / "model.onnx", outputs), precision="fp32")
    for run_model in model.detect, model.classify:
        with pytest.raises(darkcl.UsageError, match=r"\(1, 3, 32\).*forward"):
            run_model(render_image())
    x = writer.generate_input()
    assert_close(model.forward(x), run_onnx_runtime(tmp_path / "model.onnx", x))
