"""Recovery from overflow, wrong kernels, a corrupt cache and insufficient memory."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.networks import (
    assert_close,
    build_test_graph,
    generate_weights_and_input,
    simulate_gpu,
)

from darkcl.device import context
from darkcl.device.context import Device
from darkcl.errors import DarkclError, DeviceMemoryError
from darkcl.inference import box_stages
from darkcl.inference.session import InferenceSession
from darkcl.kernels.conv.registry import CONV_ALGORITHMS
from darkcl.selftest import reference

DETECTOR = "[convolutional] filters=6 size=1 activation=linear [yolo] classes=1 anchors=4,4"


def reopen_as_gpu(device, **limits):
    """Open the device with no compiled programs, and with a GPU's capabilities."""
    return Device(device.handle, "GPU", replace(simulate_gpu(device).capabilities, **limits))


def make_images(image_count):
    return list(np.random.default_rng(0).integers(0, 256, (image_count, 7, 9, 3), np.uint8))


def create_detector_session(device, precision="fp32") -> InferenceSession:
    graph = build_test_graph(DETECTOR)
    return InferenceSession(graph, generate_weights_and_input(graph)[0], device, precision)


def compute_expected_rows(image_count):
    graph = build_test_graph(DETECTOR)
    x = np.transpose(make_images(image_count), (0, 3, 1, 2)) / 255
    return reference.decode_candidates(
        graph, reference.compute_outputs(graph, generate_weights_and_input(graph)[0], x)
    )


def build_overflowing_model():
    # The pool and the logistic function must both propagate an infinity.
    layers = "[convolutional] filters=8 size=1 activation=linear [maxpool] size=2 stride=1 "
    graph = build_test_graph(layers + DETECTOR.replace("linear", "logistic"))
    weights, _ = generate_weights_and_input(graph)
    weights["0"]["bias"] = np.full(8, 1e5, np.float32)
    weights["2"]["weights"] = np.abs(weights["2"]["weights"]) * np.float32(1e-5)
    return graph, weights


@pytest.mark.parametrize("method", ["arrays", "array candidates", "images", "pipelined images"])
def test_fp16_overflow_reruns_in_fp32(device, caplog, method):
    graph, weights = build_overflowing_model()
    images = make_images(9 if method == "pipelined images" else 1)
    x = np.float32(np.transpose(images, (0, 3, 1, 2)) / 255)
    outputs = reference.compute_outputs(graph, weights, x)
    expected_candidates = reference.decode_candidates(graph, outputs)

    session = InferenceSession(graph, weights, simulate_gpu(device), "fp16")
    if method == "arrays":
        assert_close(session.compute_outputs(x), outputs, 3e-3)
    elif method == "array candidates":
        assert_close(session.compute_array_candidates(x, -1), expected_candidates, 3e-3)
    else:
        batch_size = 4 if method == "pipelined images" else None
        rows = session.compute_candidates(images, -1, "stretch", batch_size)
        assert_close(rows, expected_candidates, 3e-3)
    assert session.precision == "fp32"
    assert caplog.text.count("values overflow fp16") == 1


def test_non_finite_fp32_output_raises(device):
    graph = build_test_graph(DETECTOR)
    weights, _ = generate_weights_and_input(graph)
    weights["0"]["bias"] = np.full(6, np.nan, np.float32)
    session = InferenceSession(graph, weights, simulate_gpu(device), "fp16")
    with pytest.raises(DarkclError, match="not finite"):
        list(session.compute_candidates(make_images(1), -1, "stretch"))


@pytest.mark.parametrize("is_pinned", [True, False])
def test_non_finite_input_does_not_trigger_fp32_fallback(device, is_pinned):
    graph = build_test_graph(DETECTOR)
    weights, x = generate_weights_and_input(graph, batch_size=35)
    session = InferenceSession(
        graph, weights, simulate_gpu(device) if is_pinned else device, "fp16"
    )
    x_with_nan = x.copy()
    x_with_nan[[30, 34]] = np.nan
    assert np.isnan(session.compute_outputs(x_with_nan)[0][30]).all()
    # The unused images of a partial batch hold stale values from the previous batch.
    results = [session.compute_outputs(batch)[0] for batch in (x, x[::-1], x[:1], x[1:2])]
    [expected] = reference.compute_outputs(graph, weights, x)
    assert_close(results, [expected, expected[::-1], expected[:1], expected[1:2]], 3e-3)
    assert session.precision == "fp16"


@pytest.mark.parametrize(
    "fault", [("(a) * (b) + (c)", "(a) * (b) - (c)"), ("barrier", "no_such_thing")]
)
def test_faulty_algorithm_is_replaced(device, fault, monkeypatch, tmp_path, caplog):
    tiled = CONV_ALGORITHMS["tiled"]
    original_function = tiled.build_launches

    def build_faulty_kernels(*arguments):
        setup, run = kernels = original_function(*arguments)
        return type(kernels)(setup, [replace(k, source=k.source.replace(*fault)) for k in run])

    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    monkeypatch.setenv("DARKCL_FAMILY", "tiled")
    monkeypatch.setattr(tiled, original_function.__name__, build_faulty_kernels)
    rows = create_detector_session(reopen_as_gpu(device)).compute_candidates(
        make_images(1), -1, "stretch"
    )
    assert_close(rows, compute_expected_rows(1), 3e-3)
    assert "tiled kernels" in caplog.text


def test_corrupt_or_unwritable_cache_is_ignored(device, monkeypatch, tmp_path):
    def check_forward():
        session = InferenceSession(build_test_graph("[empty]"), {}, reopen_as_gpu(device), "fp32")
        x = np.arange(189, dtype=np.float32).reshape(1, 3, 7, 9)
        assert_close(session.compute_outputs(x), [x])

    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    check_forward()
    entries = [path for path in tmp_path.rglob("*") if path.is_file()]
    for path in entries:
        path.write_bytes(path.read_bytes()[:-100])
    check_forward()
    monkeypatch.setenv("DARKCL_CACHE", str(entries[0]))  # a file, so it cannot contain entries
    check_forward()


def test_batch_size_is_halved_until_it_fits(device):
    session = create_detector_session(reopen_as_gpu(device, max_allocation=9000))
    assert_close(
        session.compute_candidates(make_images(11), -1, "stretch", 16),
        compute_expected_rows(11),
        3e-3,
    )
    assert session.get_executable(16).batch_size == 4


def test_oversized_network_raises_memory_error(device):
    with pytest.raises(DeviceMemoryError, match="in one piece"):
        create_detector_session(reopen_as_gpu(device, max_allocation=1000)).get_executable(1)


def test_candidate_buffer_overflow_loses_no_candidates(device, monkeypatch):
    monkeypatch.setattr(box_stages, "CANDIDATE_CAPACITY_PER_IMAGE", 2)
    rows = create_detector_session(simulate_gpu(device)).compute_candidates(
        make_images(9), -1, "stretch", 4
    )
    assert_close(rows, compute_expected_rows(9), 3e-3)


def test_images_before_source_error_get_results(device):
    def generate_images():
        yield from make_images(6)
        raise OSError("truncated")

    rows = []
    with pytest.raises(OSError, match="truncated"):
        rows.extend(
            create_detector_session(simulate_gpu(device)).compute_candidates(
                generate_images(), -1, "stretch", 4
            )
        )
    assert_close(rows, compute_expected_rows(6), 3e-3)


def test_session_is_thread_safe(device):
    session, image_counts = create_detector_session(simulate_gpu(device)), range(20, 32)

    def compute_rows(image_count):
        return list(
            session.compute_candidates(
                make_images(image_count)[::-1], -1, "stretch", 1 + image_count % 2 * 3
            )
        )

    with ThreadPoolExecutor(4) as pool:
        for image_count, rows in zip(
            image_counts, pool.map(compute_rows, image_counts), strict=True
        ):
            assert_close(rows[::-1], compute_expected_rows(image_count), 3e-3)


def test_rejected_work_groups_are_halved(device, monkeypatch):
    original_function = context.bind_arguments

    def bind_oversized_groups(kernel, global_size, local_size, arguments):
        too_large = (2**20,)  # the real driver rejects this
        sizes = (global_size, local_size) if local_size[0] <= 32 else (too_large, too_large)
        return original_function(kernel, *sizes, arguments)

    monkeypatch.setattr(context, original_function.__name__, bind_oversized_groups)
    rows = create_detector_session(reopen_as_gpu(device)).compute_candidates(
        make_images(1), -1, "stretch"
    )
    assert_close(rows, compute_expected_rows(1), 3e-3)


def test_default_batch_size_is_small_on_small_gpu(device):
    graph = build_test_graph("[convolutional] filters=64 size=3 pad=1", 608, 608, 32)
    session = InferenceSession(
        graph, generate_weights_and_input(graph, 1)[0], reopen_as_gpu(device, compute_units=24)
    )
    assert session.default_batch_size == 2
