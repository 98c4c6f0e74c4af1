import numpy as np
import pytest
from support.networks import simulate_gpu

from darkcl.kernels.postprocess.candidates import CandidateLayout
from darkcl.kernels.postprocess.nms import NmsLayout, build_nms
from darkcl.kernels.tensor import Storage
from darkcl.runtime.program import Program, Workspace
from darkcl.vision.final_boxes import NmsSettings, select_final_boxes

THRESHOLD = 0.3
CANDIDATES_PER_IMAGE = 700


@pytest.fixture(params=["native", "GPU"])
def target(request, device):
    return device if request.param == "native" else simulate_gpu(device)


def run_device_nms(device, images, settings, scales, stale_image_count=0):
    """Return the header and each image's final boxes. The rows are shuffled, as on a GPU."""
    batch_size, class_count = len(images), images[0].shape[1] - 5
    tables = []
    for index, rows in enumerate(images):
        keys = index * CANDIDATES_PER_IMAGE + np.arange(len(rows), dtype=np.uint32)
        tables.append(np.c_[keys.view(np.float32), rows])
    table = np.random.default_rng(0).permutation(np.concatenate(tables))
    candidates = CandidateLayout(class_count, CANDIDATES_PER_IMAGE, len(table))
    header = candidates.make_empty_header(THRESHOLD)
    header["count"] = len(table)
    layout = NmsLayout(candidates, batch_size, len(table) * class_count + 1)
    image_count = batch_size - stale_image_count
    candidate_buffer = Storage.from_array(np.r_[header.view(np.float32), table.ravel()])
    packed_settings = layout.pack_settings(settings, scales[:image_count])
    settings_buffer = Storage(layout.settings_size, persistent=True, data=packed_settings)
    result_buffer = Storage(layout.compute_size(layout.capacity), persistent=True)
    workspace = Workspace(device)
    launches = build_nms(
        device.capabilities, layout, candidate_buffer, settings_buffer, result_buffer
    )
    Program(workspace, launches).run_and_wait()
    result = workspace.read_storage(result_buffer)
    header = layout.read_header(result)
    return header, layout.read_boxes(result, header.box_count, batch_size)


def make_candidates(rng, row_count, class_count):
    """Return overlapping boxes, whose scores have many ties."""
    sizes = rng.uniform(0.05, rng.choice([0.1, 0.5]), (row_count, 2))
    scores = rng.random((row_count, class_count)).round(2)
    return np.c_[rng.random((row_count, 2)), sizes, np.ones(row_count), scores].astype(np.float32)


@pytest.mark.parametrize("nms_kind", ["default", "greedynms", "diounms", "none"])
def test_device_nms_equals_host_nms(target, nms_kind):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        class_count = int(rng.choice([1, 3, 20]))
        row_counts = rng.choice([0, 1, 2, 17, 129, 300, CANDIDATES_PER_IMAGE], 3)
        images = [make_candidates(rng, row_count, class_count) for row_count in row_counts]
        enabled_class_ids = tuple(np.flatnonzero(rng.random(class_count) < 0.7))
        settings = NmsSettings(
            iou_threshold=rng.choice([0, 0.1, 0.45, 0.45, 0.7, 1]),
            nms_kind=nms_kind,
            beta=rng.uniform(0.3, 1.5),
            agnostic=seed % 3 == 1,
            class_ids=enabled_class_ids if seed % 4 > 1 else None,
            is_single_label=seed % 5 > 2,
            in_pixels=True,
        )
        sizes = rng.integers(100, 2000, (3, 2)).tolist()
        _, results = run_device_nms(target, images, settings, sizes)
        for rows, size, actual in zip(images, sizes, results, strict=True):
            expected, _ = select_final_boxes(rows, THRESHOLD, settings, size)
            np.testing.assert_array_equal(actual, expected, f"seed {seed}")


def test_chain_of_overlaps_keeps_every_second_box(target):
    rows = np.ones((300, 6), np.float32)
    rows[:, 0], rows[:, 5] = np.arange(300) * 0.3, np.linspace(1, 0.5, 300)
    _, [boxes] = run_device_nms(target, [rows], NmsSettings(), [(1, 1)])
    np.testing.assert_array_equal(boxes[:, 0], rows[::2, 0])


def test_empty_and_infinite_boxes_suppress_nothing(target):
    rows = np.full((6, 6), 0.5, np.float32)
    rows[:, 2] = np.inf, np.inf, 0, 0, -0.5, 0.5
    _, [boxes] = run_device_nms(target, [rows], NmsSettings(nms_kind="diounms"), [(1, 1)])
    np.testing.assert_array_equal(boxes[:, :4], rows[:, :4])


@pytest.mark.parametrize("stale_image_count", [0, 1])
def test_nan_is_reported_except_in_a_stale_image(target, stale_image_count):
    images = np.full((2, 1, 7), 0.5, np.float32)
    images[1, 0, -1] = np.nan
    header, _ = run_device_nms(target, images, NmsSettings(), [(1, 1)] * 2, stale_image_count)
    assert header.not_finite == 1 - stale_image_count
