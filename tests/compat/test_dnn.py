import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.networks import format_cfg, simulate_gpu
from support.toy_models import RED, render_patches, save_color_classifier

from darkcl import DarkclError
from darkcl.compat import dnn
from darkcl.compat.resizing import build_tap_table
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.importer import import_cfg
from darkcl.frontends.darknet.weights import save_weights
from darkcl.inference.byte_resizer import ByteResizer
from darkcl.ir.weights import generate_weights

pytestmark = pytest.mark.usefixtures("model_directory")

BODY = "[convolutional] filters=14 size=3 stride=4 pad=1 batch_normalize=1 activation=leaky"
HEAD = "classes=2 num=2 anchors=3,2,2,4"
NETWORKS = {
    "yolo": f"{BODY} [yolo] {HEAD} mask=0,1 scale_x_y=1.1 [route] layers=0 [maxpool] size=2 "
    f"stride=2 [yolo] {HEAD} mask=1,0 thresh=0.4 nms_threshold=0.01",
    "region": f"{BODY} [region] {HEAD} softmax=1 thresh=0.3",
}


@pytest.fixture
def cv2():
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        pytest.skip("needs OpenCV 4")
    return cv2


def read_bgr_image(name):
    return np.asarray(Image.open(name))[:, :, ::-1]


def test_typical_script_gets_opencv_layer_names_and_outputs():
    net = dnn.readNetFromDarknet("patches.cfg", "patches.weights")
    net.setPreferableBackend(dnn.DNN_BACKEND_CUDA)
    net.setPreferableTarget(dnn.DNN_TARGET_CUDA)
    names = net.getLayerNames()
    assert names == ("conv_0", "permute_1", "yolo_1")
    assert [names[i - 1] for i in net.getUnconnectedOutLayers()] == ["yolo_1"]
    assert net.getLayer(net.getLayerId(names[-1])).type == "Region"
    net.setInput(
        dnn.blobFromImage(read_bgr_image("two.png"), 1 / 255, (32, 32), swapRB=True, crop=False)
    )
    [candidates] = net.forward(net.getUnconnectedOutLayersNames())
    assert (candidates.shape, candidates.dtype) == ((16, 7), np.float32)
    assert np.allclose(candidates[9], [0.375, 0.625, 0.25, 0.25, 0.9975, 0.9951, 0], atol=1e-4)
    assert np.argwhere(candidates[:, 5:]).tolist() == [[3, 1], [9, 0]]
    assert net.forward("conv_0").shape == (1, 7, 4, 4)
    assert net.getPerfProfile()[0] > 0


def test_blob_shape_sets_input_size_and_batch_size():
    net = dnn.readNetFromDarknet(
        *(np.fromfile(f"patches.{s}", np.uint8) for s in ("cfg", "weights"))
    )
    net.setInput(
        dnn.blobFromImages([render_patches({(0, 0): RED})] * 2, size=(64, 32)), scalefactor=1 / 255
    )
    candidates = net.forward()
    assert candidates.shape == (2, 32, 7)
    assert np.allclose(candidates[1, 1, :5], [3 / 16, 1 / 8, 1 / 8, 1 / 4, 1], atol=0.01)


def test_models_detect_and_classify(model_directory):
    model = dnn.DetectionModel("patches.weights", "patches.cfg")
    model.setInputParams(size=(32, 32), scale=1 / 255, swapRB=True)
    class_ids, scores, boxes = model.detect(read_bgr_image("two.png"), 0.5, 0.4)
    assert (class_ids.tolist(), boxes.tolist()) == ([0, 1], [[40, 48, 40, 24], [120, 0, 40, 24]])
    assert scores.min() > 0.99
    assert model.detect(render_patches({})) == ((), (), ())
    model = dnn.ClassificationModel(
        dnn.readNet(save_color_classifier(model_directory), "colours.weights")
    )
    assert model.setInputScale(1 / 255).classify(np.full((9, 9, 3), (0, 255, 0), np.uint8))[0] == 1


def test_blob_resizing_uses_half_pixel_centers():
    image = np.array([[0, 100], [200, 100]], np.uint8)
    expected = [[0, 25, 75, 100], [100, 100, 100, 100], [200, 175, 125, 100]]
    assert dnn.blobFromImage(image, size=(4, 3))[0, 0].tolist() == expected


def test_gpu_resize_launch_matches_default_launch(device):
    image = np.random.default_rng(0).integers(0, 256, (97, 61, 3), np.uint8)
    expected = dnn.blobFromImage(image, size=(150, 300))
    row_selection, tap_table = build_tap_table(image.shape, 150, 300)
    actual = ByteResizer(simulate_gpu(device), 3).resize_image(image[row_selection], tap_table)
    assert np.array_equal(actual[None], expected)


def test_nms_returns_indices_by_descending_score():
    boxes = [[0, 0, 10, 10], [1, 0, 10, 10], [0, 0, 10, 4], [50, 50, 5, 5]]
    assert dnn.NMSBoxes(boxes, [0.8, 0.9, 0.7, 0.5], 0.5, 0.4).tolist() == [1, 2]
    keep_indices = dnn.NMSBoxesBatched(boxes, [0.8, 0.9, 0.7, 0.6], [7, 3, 3, 3], 0.5, 0)
    assert keep_indices.tolist() == [1, 0, 3]
    assert dnn.NMSBoxes([], [], 0.5, 0.4) == ()


def test_invalid_calls_raise_descriptive_errors():
    net = dnn.readNet("patches.cfg", "patches.weights")
    for call, message in [
        (net.forward, "setInput"),
        (lambda: net.getLayer("yolo_16"), "the outputs are yolo_1"),
        (lambda: dnn.blobFromImage(None), "imread"),
        (lambda: dnn.blobFromImage(render_patches({}), ddepth=6), "ddepth must be .* got 6"),
        (lambda: dnn.NMSBoxes([[0, 0, 1, 1]], [0.5, 0.5], 0, 0), r"got \(1, 4\), \(2,\)"),
        (lambda: dnn.readNet("model.onnx"), "only Darknet"),
        (lambda: dnn.readNet("caffe", b"weights", b"cfg"), "only Darknet"),
        (lambda: dnn.readNet("darknet", b"weights"), "cfg is missing"),
        (lambda: dnn.readNetFromDarknet("patches.cfg", "two.png"), "not a Darknet weights"),
    ]:
        with pytest.raises(DarkclError, match=message):
            call()


@pytest.fixture(params=["darkcl", "opencv"])
def module(request):
    """Return darkcl's dnn module, or OpenCV 4's as the reference if that is installed."""
    return dnn if request.param == "darkcl" else request.getfixturevalue("cv2").dnn


def read_buffer(suffix):
    return np.fromfile(f"patches.{suffix}", np.uint8)


def set_test_input(net):
    net.setInput(
        blob=dnn.blobFromImage(read_bgr_image("two.png"), 1 / 255, (32, 32), swapRB=True),
        name="",
        scalefactor=None,
        mean=None,
    )
    return net


def test_readers_accept_opencv_overloads(module):
    cfg, weights = read_buffer("cfg"), read_buffer("weights")
    for net in [
        module.readNetFromDarknet(cfgFile="patches.cfg", darknetModel="patches.weights"),
        module.readNetFromDarknet(bufferCfg=cfg, bufferModel=weights),
        module.readNetFromDarknet(cfg, bufferModel=weights),
        module.readNetFromDarknet(cfg.tolist(), weights.tolist()),
        module.readNet(model="patches.weights", config="patches.cfg", framework="darknet"),
        module.readNet("darknet", weights, cfg),
        module.readNet("darknet", bytearray(weights), bufferConfig=bytearray(cfg)),
        module.readNet(framework="darknet", bufferModel=weights, bufferConfig=cfg),
    ]:
        assert np.argwhere(set_test_input(net).forward()[:, 5:]).tolist() == [[3, 1], [9, 0]]
    net = module.readNetFromDarknet(bufferCfg=cfg.tobytes())
    assert net.getLayer(layerName="yolo_1").type == net.getLayer(layerId=3).type == "Region"


def test_forward_accepts_opencv_overloads(module):
    net = set_test_input(module.readNet("patches.cfg", "patches.weights"))
    head_shape, conv_shape = (16, 7), (1, 7, 4, 4)
    assert net.forward(None).shape == head_shape
    assert net.forward(outputName="conv_0").shape == conv_shape
    for outputs, expected_shapes in [
        (net.forward(outBlobNames=["yolo_1", "conv_0"]), [head_shape, conv_shape]),
        (net.forward(outBlobNames=["conv_0"], outputBlobs=None), [conv_shape]),
        (net.forward(["conv_0"], None), [conv_shape]),
        (net.forward(None, "conv_0"), [conv_shape]),
        (net.forward(outputBlobs=[], outputName="conv_0"), [conv_shape]),
        (net.forward(outputBlobs=None), [head_shape]),
        (net.forward([]), [head_shape]),
        (net.forwardAndRetrieve(outBlobNames=["conv_0"])[0], [conv_shape]),
    ]:
        assert isinstance(outputs, tuple)
        assert [output.shape for output in outputs] == expected_shapes


def test_models_accept_opencv_keywords(module):
    net = module.readNet("patches.cfg", "patches.weights")
    for model in (
        module.DetectionModel(network=net),
        module.DetectionModel(model="patches.weights", config="patches.cfg"),
    ):
        model.setInputSize(width=64, height=32)
        model.setInputScale(scale=(1 / 255,) * 3)
        model.setInputSwapRB(swapRB=True)
        model.enableWinograd(useWinograd=False)
        assert model.predict(frame=read_bgr_image("two.png"), outs=None)[0].shape == (32, 7)
        model.setInputSize(size=(32, 32))
        class_ids, _, _ = model.detect(
            frame=read_bgr_image("two.png"), confThreshold=0.5, nmsThreshold=0.4
        )
        assert class_ids.tolist() == [0, 1]


def test_none_selects_the_default_of_optional_arguments(module):
    blob = module.blobFromImage(np.full((2, 3, 3), 7, np.uint8), None, None, None, None, None, None)
    assert (blob.shape, blob.dtype, blob.max()) == ((1, 3, 2, 3), np.float32, 7)
    assert list(module.NMSBoxes([[0, 0, 9, 9]] * 2, [0.8, 0.9], 0.5, 0.6, None, None)) == [1]


def test_opencv_is_not_imported():
    script = "import sys; from darkcl.compat import darknet, dnn; sys.exit('cv2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("shape", [(96, 160, 3), (11, 7, 3), (64, 96), (301, 203, 4)])
@pytest.mark.parametrize("crop", [False, True])
def test_blobs_match_opencv(cv2, shape, crop):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    options = 1 / 255, (48, 32), (1, 2, 3), True, crop
    assert np.allclose(*(m.blobFromImage(image, *options) for m in (dnn, cv2.dnn)), 0, 1e-6)
    floats = image.astype(np.float32)
    assert np.allclose(*(m.blobFromImage(floats, *options) for m in (dnn, cv2.dnn)), 0, 1e-4)


@pytest.mark.parametrize("options", [(0.45,), (0,), (0.5, 1, 50), (0.9, 0.97)])
def test_nms_matches_opencv(cv2, options):
    rng = np.random.default_rng(1)
    boxes, scores = rng.integers(1, 20, (300, 4)).tolist(), rng.random(300).round(2).tolist()
    actual, expected = (m.NMSBoxes(boxes, scores, 0.3, *options).tolist() for m in (dnn, cv2.dnn))
    assert actual == expected


@pytest.mark.parametrize("head_type", NETWORKS)
def test_candidates_and_detections_match_opencv(cv2, head_type):
    Path("n.cfg").write_text(format_cfg(NETWORKS[head_type], 32, 16))
    model = import_cfg(read_cfg("n.cfg"))
    weights = generate_weights(model.graph)
    weights["0"]["bias"][4::7] = 0.5
    for parameter_name, factor in (
        ("variance", 1e-4),
        ("scale", 1e-2),
    ):  # so that the epsilon matters
        weights["0"][parameter_name] *= factor
    save_weights("n.weights", model, weights)
    image = np.random.default_rng(2).integers(0, 256, (50, 70, 3), np.uint8)
    results = []
    for module in dnn, cv2.dnn:
        net = module.readNetFromDarknet("n.cfg", "n.weights")
        net.setInput(module.blobFromImage(image, 1 / 255, (32, 16)))
        candidates = np.vstack(net.forward(net.getUnconnectedOutLayersNames()))
        model = module.DetectionModel(net)
        model.setInputParams(1 / 255, (32, 16))
        results.append((net.getLayerNames(), candidates, *model.detect(image, 0.3, 0.3)))
    (actual_names, *actual_arrays), (expected_names, *expected_arrays) = results
    assert actual_names == expected_names
    assert len(actual_arrays[1]) > 2
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
