import ctypes
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.toy_models import RED, render_patches, save_color_classifier

from darkcl import DarkclError
from darkcl.compat import darknet

RED_BOX, GREEN_BOX = (60, 60, 40, 24), (140, 12, 40, 24)


@pytest.fixture
def network(model_directory):
    return darknet.load_network("patches.cfg", "obj.data", "patches.weights", batch_size=1)[0]


def get_boxes_by_name(detections):
    return {name: tuple(round(value, 2) for value in box) for name, _, box in detections}


def convert_to_planes(pixels):
    return np.ascontiguousarray(pixels.transpose(2, 0, 1) / np.float32(255))


def test_typical_script_detects_prints_and_draws(model_directory, capsys):
    network, names, colors = darknet.load_network("patches.cfg", "obj.data", "patches.weights")
    assert (darknet.network_width(network), darknet.network_height(network)) == (32, 32)
    assert names == list(colors) == ["red", "green"]
    pixels = render_patches({(1, 2): RED}, 32, 32)
    image = darknet.make_image(32, 32, 3)
    darknet.copy_image_from_bytes(image, pixels.tobytes())
    detections = darknet.detect_image(network, names, image)
    darknet.free_image(image)
    assert detections == [("red", "99.51", (12.0, 20.0, 8.0, 8.0))]
    assert darknet.bbox2points(detections[0][2]) == (8, 16, 16, 24)
    darknet.print_detections(detections, True)
    assert capsys.readouterr().out == (
        "\nObjects:\nred: 99.51%    (left_x: 12   top_y:  20   width:   8   height:  8)\n"
    )
    assert darknet.draw_boxes(detections, pixels, {"red": (1, 2, 3)}) is pixels
    assert pixels[23, 12].tolist() == [1, 2, 3]


def test_every_image_constructor_gives_the_same_boxes(network):
    pixels = np.asarray(Image.open("two.png"))
    from_byte_pointer, from_data_write = (
        darknet.make_image(160, 96, 3),
        darknet.make_image(160, 96, 3),
    )
    darknet.copy_image_from_bytes(from_byte_pointer, pixels.ctypes.data_as(darknet.c_char_p))
    np.ctypeslib.as_array(from_data_write.data, (3, 96, 160))[...] = convert_to_planes(pixels)
    from_float_pointer = darknet.IMAGE(
        160, 96, 3, convert_to_planes(pixels).ctypes.data_as(darknet.FloatPtr)
    )
    from_c_array = darknet.IMAGE(
        160, 96, 3, darknet.c_array(darknet.c_float, convert_to_planes(pixels).ravel())
    )
    from_bgr = darknet.array_to_image(pixels[:, :, ::-1])[0]
    darknet.rgbgr_image(from_bgr)
    for image in (
        darknet.load_image(b"two.png", 0, 0),
        from_byte_pointer,
        from_data_write,
        from_float_pointer,
        from_c_array,
        from_bgr,
    ):
        detections = darknet.detect_image(network, ["red", "green"], image)
        assert get_boxes_by_name(detections) == {"red": RED_BOX, "green": GREEN_BOX}


def test_data_pointer_reflects_later_copies():
    image = darknet.make_image(2, 1, 3)
    darknet.copy_image_from_bytes(image, bytes([255, 0, 0, 0, 0, 255]))
    data = image.data
    assert data[:6] == [1, 0, 0, 0, 0, 1]
    darknet.copy_image_from_bytes(image, bytes([0, 255, 0] * 2))
    assert data[:6] == [0, 0, 1, 1, 0, 0]


def test_get_network_boxes_returns_writable_detections(network):
    image, count = darknet.load_image("two.png", 32, 32), ctypes.pointer(ctypes.c_int(0))
    darknet.predict_image(network, image)
    darknet.copy_image_from_bytes(image, bytes(32 * 32 * 3))  # must not affect the prediction
    detections = darknet.get_network_boxes(network, 160, 96, 0.5, 0.5, None, 0, count, 0)
    assert count[0] == 2
    green = detections[0]
    assert (green.bbox.x, green.bbox.y, green.bbox.w, green.bbox.h) == GREEN_BOX
    assert (green.classes, green.best_class_idx, green.prob[0]) == (2, 1, 0)
    assert green.objectness > green.prob[1] > 0.9
    green.prob[1] = 0
    assert get_boxes_by_name(darknet.remove_negatives(detections, ["r", "g"], 2)) == {"r": RED_BOX}
    assert get_boxes_by_name(darknet.remove_negatives_faster(detections, ["r", "g"], 2)) == {
        "r": RED_BOX
    }
    darknet.free_detections(detections, 2)

    box_count = ctypes.c_int()
    detections = darknet.get_network_boxes(
        network, 0, 0, 1e-9, 0.5, None, 1, ctypes.byref(box_count), 0
    )
    assert (box_count.value, detections[3].bbox.x, detections[3].best_class_idx) == (16, 0.875, 1)


def test_nms_zeroes_scores_by_class_or_by_objectness():
    candidates = [
        [10, 10, 8, 8, 0.9, 0.8, 0.1],
        [11, 10, 8, 8, 0.8, 0.7, 0.6],
        [50, 9, 8, 8, 0.7, 0.5, 0],
    ]
    by_class, by_objectness = (
        darknet.boxes.DetectionArray(np.float32(candidates)) for _ in range(2)
    )
    darknet.do_nms_sort(by_class, 3, 2, 0.45)
    darknet.do_nms_obj(by_objectness, 3, 2, 0.45)
    assert np.allclose([d.prob for d in by_class], [[0.8, 0], [0, 0.6], [0.5, 0]])
    assert np.allclose([d.prob for d in by_objectness], [[0.8, 0.1], [0, 0], [0.5, 0]])


@pytest.mark.parametrize("is_letterboxed_by_caller", [False, True])
def test_letterboxed_boxes_map_to_the_original_image(network, is_letterboxed_by_caller):
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[:32, 32:64] = RED
    image, count = darknet.array_to_image(pixels)[0], ctypes.c_int()
    if is_letterboxed_by_caller:
        darknet.predict(network, darknet.letterbox_image(image, 32, 32).data)
    else:
        darknet.predict_image_letterbox(network, image)
    detections = darknet.get_network_boxes(network, 128, 64, 0.9, 0.5, None, 0, count, 1)
    assert get_boxes_by_name(darknet.remove_negatives(detections, "rg", count.value)) == {
        "r": (48, 16, 32, 32)
    }


def test_batch_prediction_returns_boxes_per_image(network):
    batch = np.stack(
        [convert_to_planes(render_patches({(column, 0): RED}, 32, 32)) for column in range(3)]
    )
    images = darknet.IMAGE(400, 200, 3, batch.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    results = darknet.network_predict_batch(network, images, 3, 400, 200, 0.5, 0.5, None, 0, 0)
    assert [(r.num, r.dets[0].bbox.x) for r in results] == [(1, 50), (1, 150), (1, 250)]
    with pytest.raises(DarkclError, match="float32 values"):
        darknet.network_predict_batch(network, images, 4, 400, 200, 0.5, 0.5, None, 0, 0)


def test_legacy_functions_return_byte_names_and_float_scores(model_directory):
    Path("patches.names").write_text("\ufeffrot\r\ngrün\r\n\r\n", "utf-8", newline="")
    net, meta = (
        darknet.load_net(b"patches.cfg", b"patches.weights", 0),
        darknet.load_meta(b"obj.data"),
    )
    detections = darknet.detect(net, meta, b"two.png")
    assert get_boxes_by_name(detections) == {b"rot": RED_BOX, "grün".encode(): GREEN_BOX}
    assert detections[0][1] >= detections[1][1] > 0.9

    net = darknet.load_net_custom(
        bytes(save_color_classifier(model_directory)), b"colours.weights", 0, 1
    )
    image = darknet.array_to_image(np.full((5, 7, 3), (0, 0, 255), np.uint8))[0]
    top_prediction = darknet.classify(net, darknet.load_meta("colours.names"), image)[0]
    assert top_prediction == (b"blue", pytest.approx(np.e / (np.e + 2), abs=2e-3))
    assert darknet.predict_image(net, image)[2] == top_prediction[1]


def test_invalid_input_raises_darkcl_error(network):
    with pytest.raises(DarkclError, match="takes 3072 bytes, not 300"):
        darknet.copy_image_from_bytes(darknet.make_image(32, 32, 3), bytes(300))
    with pytest.raises(DarkclError, match=r"gone\.jpg"):
        darknet.load_image(b"gone.jpg", 0, 0)
    with pytest.raises(DarkclError, match="predict_image"):
        darknet.get_network_boxes(network, 1, 1, 0.5, 0.5, None, 0, None, 0)
    Path("patches.weights").write_bytes(Path("patches.weights").read_bytes()[:-8])
    with pytest.raises(DarkclError, match="the cfg needs"):
        darknet.load_network("patches.cfg", "obj.data", "patches.weights")


def test_freed_network_raises_darkcl_error(network):
    darknet.free_network_ptr(network)
    darknet.free_network_ptr(network)
    with pytest.raises(DarkclError, match="free_network_ptr"):
        darknet.predict_image(network, darknet.make_image(32, 32, 3))


def test_bbox2points_rounds_halves_to_even():
    assert darknet.bbox2points((2.0, 4.0, 3.0, 3.0)) == (0, 2, 4, 6)
