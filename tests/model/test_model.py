import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support.media import render_moving_patch, write_video
from support.toy_models import (
    GREEN,
    RED,
    WHITE,
    render_patches,
    save_color_classifier,
    save_patch_detector,
)

import darkcl

IMAGE = render_patches({(0, 1): RED, (3, 2): GREEN})


def list_boxes(detections):
    return sorted((box.name, *np.round(box.xyxy).tolist()) for box in detections)


def test_detect_accepts_paths_pillow_images_and_arrays(patch_model, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(IMAGE).save(path)
    rgba, bgr = np.dstack([IMAGE, IMAGE[:, :, 0]]), IMAGE[:, :, ::-1].copy()
    images = [path, str(path), Image.fromarray(IMAGE), IMAGE, rgba, bgr[:, :, ::-1]]
    expected = [("green", 120, 48, 160, 72), ("red", 0, 24, 40, 48)]
    assert [list_boxes(patch_model.detect(image)) for image in images] == [expected] * 6
    assert [list_boxes(detections) for detections in patch_model.detect(images)] == [expected] * 6
    assert patch_model.detect([]) == []


@pytest.mark.parametrize("image", [IMAGE / 255, IMAGE.transpose(2, 0, 1), IMAGE[:0], None])
def test_detect_rejects_non_images(patch_model, image):
    with pytest.raises(darkcl.UsageError, match="an image"):
        patch_model.detect(image)


def test_detections_support_masks_indexing_and_iteration(patch_model):
    detections = patch_model.detect(IMAGE)
    assert detections.names == ["red", "green"]
    assert detections[detections.class_id == 1].labels == ["green"]
    assert list(detections[-1]) == list(detections)[-1:]
    assert detections[detections.confidence > 1].xyxy.shape == (0, 4)


@pytest.mark.parametrize("classes", ["green", "GREEN", " green,", 1, "1", ["green"], np.array([1])])
def test_classes_are_selected_by_name_or_id(patch_model, classes):
    detections = patch_model.detect(IMAGE, classes=classes)
    assert (detections.labels, detections.class_id.tolist()) == (["green"], [1])


def test_invalid_options_raise_usage_error(patch_model):
    with pytest.raises(darkcl.UsageError, match="did you mean 'green'"):
        patch_model.detect(IMAGE, classes="gren")
    with pytest.raises(darkcl.UsageError, match="threshold must be from 0 to 1"):
        patch_model.detect(IMAGE, threshold=25)
    with pytest.raises(darkcl.UsageError, match="use detect"):
        patch_model.classify(IMAGE)


def test_box_has_several_classes_unless_nms_is_agnostic(patch_model):
    white = render_patches({(1, 1): WHITE})
    assert sorted(patch_model.detect(white).labels) == ["green", "red"]
    assert len(patch_model.detect(white, agnostic_nms=True)) == 1


def test_candidates_are_rows_of_box_objectness_and_scores(patch_model):
    (row,) = patch_model.candidates(render_patches({(1, 2): RED}), 0.5)
    assert row == pytest.approx([0.375, 0.625, 0.25, 0.25, 1, 1, 0], abs=0.03)


def test_hidden_classes_are_reported_only_on_request(tmp_path):
    model = darkcl.load(save_patch_detector(tmp_path, ["dont_show red", "green"]))
    assert model.detect(IMAGE).labels == ["green"]
    assert model.detect(IMAGE, classes=0).labels == ["dont_show red"]


def test_stream_pairs_frames_with_detections(patch_model, tmp_path):
    images = render_moving_patch(12)
    results = list(patch_model.stream(write_video(tmp_path / "a.mp4", images), stride=3))
    assert [frame.index for frame, _ in results] == [0, 3, 6, 9]
    for frame, detections in results:
        left = 40 * (frame.index % 4)
        assert (
            list_boxes(detections)
            == list_boxes(patch_model.detect(frame))
            == [("red", left, 24, left + 40, 48)]
        )
        assert np.abs(np.asarray(frame, int) - images[frame.index]).mean() < 2


def test_closing_stream_stops_its_threads(patch_model, tmp_path):
    before = set(threading.enumerate())
    for _ in patch_model.stream(write_video(tmp_path / "a.mp4", render_moving_patch(60))):
        break
    assert set(threading.enumerate()) <= before


def test_stream_skips_unreadable_file_unless_only_source(patch_model, tmp_path, caplog):
    (tmp_path / "a.jpg").write_text("not an image")
    Image.fromarray(IMAGE).save(tmp_path / "b.png")
    assert [frame.source.path.name for frame, _ in patch_model.stream(tmp_path)] == ["b.png"]
    assert "a.jpg" in caplog.text
    with pytest.raises(darkcl.FormatError, match=r"a\.jpg"):
        list(patch_model.stream(tmp_path / "a.jpg"))


def test_model_is_thread_safe(patch_model):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(patch_model.detect, render_moving_patch(80)))
    assert [round(detections.xyxy[0, 0] / 40) for detections in results] == [0, 1, 2, 3] * 20


def test_classify_sorts_by_confidence(tmp_path):
    model = darkcl.load(save_color_classifier(tmp_path))
    image = np.full((20, 30, 3), (100, 0, 255), np.uint8)
    assert [prediction.name for prediction in model.classify(image, top=2)] == ["blue", "red"]
    assert model.classify([image]) == [model.classify(image)]
    with pytest.raises(darkcl.UsageError, match="use classify"):
        model.detect(image)


def test_training_directory_prefers_best_weights_to_last(patch_cfg, tmp_path):
    shutil.copy(patch_cfg, tmp_path / "model.cfg")
    with pytest.raises(darkcl.FormatError, match="no weights"):
        darkcl.load(tmp_path)
    for name in "last.weights", "best.weights":
        shutil.copy(patch_cfg.with_suffix(".weights"), tmp_path / name)
        assert darkcl.load(tmp_path).input_paths[1].name == name
    assert darkcl.load(tmp_path / "last.weights").names == ["0", "1"]


def test_names_load_from_list_or_data_file(patch_cfg, tmp_path):
    assert darkcl.load(patch_cfg, names=["a", "b"]).names == ["a", "b"]
    (tmp_path / "my names.txt").write_bytes("\ufeff汽车 \r\nbus\r\n\r\n".encode())
    (tmp_path / "obj.data").write_text("classes = 2\nnames = my names.txt\n")
    assert darkcl.load(patch_cfg, names=tmp_path / "obj.data").names == ["汽车", "bus"]


def test_slow_libraries_are_imported_lazily(patch_cfg):
    script = (
        "import sys, darkcl, darkcl.cli.detect; assert 'numpy' not in sys.modules;"
        f"import numpy; darkcl.load({str(patch_cfg)!r}).detect(numpy.zeros((9, 9, 3), 'uint8'));"
        "print(sorted({'av', 'pooch', 'onnx', 'requests'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("size", [(0, 0), (0, 5), (5, 0)])
def test_detect_rejects_pillow_image_without_pixels(patch_model, size):
    image = Image.new("RGB", size)
    for argument in image, [image]:
        with pytest.raises(darkcl.DarkclError, match=f"no pixels: its size is {size[0]}x{size[1]}"):
            patch_model.detect(argument)
