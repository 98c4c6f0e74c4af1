from dataclasses import replace
from itertools import chain, pairwise, zip_longest
from pathlib import Path

import numpy as np
import pytest
from support.media import write_video

import darkcl
from darkcl.media.frame import Frame, FrameRange
from darkcl.media.sources import find_sources
from darkcl.model.detector import DetectOptions, Detector
from darkcl.pipeline.frame_skipping import SkippingStream
from darkcl.pipeline.tasks.base import ReadContext
from darkcl.utils.cancellation import CancellationToken
from darkcl.utils.timing import Stage, StageTimer

LINE, EDGE_LINE = "0,64,128,64", "0,122,128,122"
THIN_ZONE = "0,84,128,84,128,87,0,87"  # The center of a slow square passes it in two frames.
GROUND_POINTS = ["0,0=0,12.8", "128,0=12.8,12.8", "128,128=12.8,0", "0,128=0,0"]


def render_square(top):
    image = np.zeros((128, 128, 3), np.uint8)
    image[max(top, 0) : max(top + 18, 0), 36:54] = 255
    return image


def render_passage(speed):
    """Render a square that crosses the image at `speed` pixels per frame."""
    return [render_square(top) for top in range(-20, 132, speed)]


SLOW_FRAMES, FAST_FRAMES = render_passage(2), render_passage(8)


@pytest.fixture(scope="module")
def model(square_cfg):
    return darkcl.load(square_cfg)


@pytest.fixture
def detected_images(monkeypatch):
    """The images on which the detector has run."""
    images, detect_images = [], Detector.detect_images

    def record_image(image):
        images.append(image)
        return image

    monkeypatch.setattr(
        Detector,
        "detect_images",
        lambda self, inputs, *rest: detect_images(self, map(record_image, inputs), *rest),
    )
    return images


def test_slow_traffic_gives_the_same_events_from_fewer_frames(model, detected_images, tmp_path):
    path = write_video(tmp_path / "road.mp4", SLOW_FRAMES)
    options = {"lines": [LINE, EDGE_LINE], "zones": [THIN_ZONE], "ground_points": GROUND_POINTS}
    expected = darkcl.count(path, model=model, stride=1, **options)
    assert len(detected_images) == len(SLOW_FRAMES)
    detected_images.clear()
    actual = darkcl.count(path, model=model, **options)
    assert len(detected_images) < len(SLOW_FRAMES) / 2.4
    assert (actual.total, len(actual.visits)) == (expected.total, len(expected.visits)) == (2, 1)
    assert actual.crossings[0].frame == pytest.approx(expected.crossings[0].frame, abs=1)
    assert actual.crossings[0].speed_kmh == pytest.approx(18, rel=0.02)
    assert actual.visits[0].entered == pytest.approx(expected.visits[0].entered, abs=0.05)
    for name in "frames", "end", "observed_seconds":
        assert getattr(actual, name) == getattr(expected, name)


def test_fast_traffic_is_counted_from_every_frame(model, detected_images, tmp_path):
    path = write_video(tmp_path / "road.mp4", FAST_FRAMES * 3)
    counts = darkcl.count(path, [LINE], model=model)
    assert counts.total == 3
    assert len(detected_images) > 0.85 * counts.frames


def test_static_frames_reuse_boxes_and_continue_a_visit(model, detected_images, tmp_path):
    frames = SLOW_FRAMES[:20] + SLOW_FRAMES[20:21] * 250 + SLOW_FRAMES[20:]
    path = write_video(tmp_path / "road.mp4", frames)
    counts = darkcl.count(path, [LINE], ["0,10,128,10,128,50,0,50"], model=model)
    assert (counts.total, counts.unreliable) == (1, None)
    assert [visit.dwell for visit in counts.visits] == pytest.approx([10.8], abs=0.1)
    assert len(detected_images) < 45


def test_joined_parts_skip_the_same_frames(model, tmp_path):
    frames = SLOW_FRAMES + FAST_FRAMES
    spans = enumerate(pairwise([0, 17, 40, len(frames)]))
    parts = [write_video(tmp_path / f"{n}.mp4", frames[start:end]) for n, (start, end) in spans]
    expected = darkcl.count(write_video(tmp_path / "road.mp4", frames), [LINE], model=model)
    actual = darkcl.count(parts, [LINE], model=model, join=True)
    assert [each.time for each in actual.crossings] == [each.time for each in expected.crossings]
    assert (actual.total, actual.frames, actual.gaps) == (2, len(frames), [])


def select_frames(model, frames):
    """Return, by source, the index and the skipped count of each frame that the stream yields."""
    options = DetectOptions()
    context = ReadContext(
        sources=[],
        model=model,
        detect_options=options,
        frame_range=FrameRange(),
        timer=StageTimer(Stage.NMS),
        cancellation=CancellationToken(),
        on_error=pytest.fail,
        on_tile=pytest.fail,
    )
    stream, selection = SkippingStream(model.create_detector(options), context), {}
    for frame, boxes in stream.detect_file_frames(iter(frames)):
        selection.setdefault(frame.source, []).append(
            (frame.index, frame.skipped_count, len(boxes))
        )
    return selection


def test_selection_is_independent_of_batch_size_and_interleaving(model, monkeypatch, tmp_path):
    files = []
    for name, images in ("a", SLOW_FRAMES + FAST_FRAMES), ("b", FAST_FRAMES + SLOW_FRAMES[:41]):
        [source] = find_sources([write_video(tmp_path / f"{name}.mp4", images[:1])])
        files.append([Frame(image, source, n, n / 25) for n, image in enumerate(images)])
    expected = select_frames(model, chain(*files))
    for frames, selection in zip(files, expected.values(), strict=True):
        assert len(selection) < len(frames) == sum(1 + count for _, count, _ in selection)

    # Only the blocks grow, so that no other batch size is compiled.
    detect_images = Detector.detect_images
    monkeypatch.setattr(Detector, "detect_images", lambda *args: detect_images(*args[:2], 1))
    monkeypatch.setattr(model.session, "default_batch_size", 8)
    interleaved = [
        replace(frame, is_interleaved=True, is_last=frame is files[0][-1] or frame is files[1][-1])
        for frame in chain(*zip_longest(*files))
        if frame
    ]
    assert select_frames(model, interleaved) == expected


def test_frames_beside_a_timestamp_jump_are_kept(model, tmp_path):
    [source] = find_sources([write_video(tmp_path / "a.mp4", SLOW_FRAMES[:1])])
    images = enumerate(SLOW_FRAMES[:10])
    frames = [Frame(image, source, n, n / 25 + 5 * (n > 4)) for n, image in images]
    assert [index for index, *_ in select_frames(model, frames)[source]] == [0, 3, 4, 5, 8, 9]


def test_recount_equals_a_fresh_count(darkcl_main, detected_images):
    path = write_video(Path("road.mp4"), SLOW_FRAMES + FAST_FRAMES)
    shapes = "--line", EDGE_LINE, "--zone", THIN_ZONE, "--no-draw"
    ignored_region = "--ignore", "100,0,128,0,128,20"
    assert darkcl_main("count", path, *shapes, "--out", "fresh") == 0
    assert darkcl_main("count", path, "--line", LINE, "--no-draw") == 0
    detected_images.clear()
    for options in shapes, (*shapes, *ignored_region):
        assert darkcl_main("count", path, *options) == 0
        for name in "road.csv", "road.totals.csv", "road.visits.csv":
            assert Path("darkcl-out", name).read_text() == Path("fresh", name).read_text()
        assert f'"frames": {len(SLOW_FRAMES + FAST_FRAMES)}' in (
            Path("darkcl-out/road.json").read_text()
        )
    assert not detected_images


def test_stride_1_replaces_a_count_that_skipped(darkcl_main, detected_images):
    arguments = "count", write_video(Path("road.mp4"), SLOW_FRAMES), "--line", LINE
    assert darkcl_main(*arguments, "--no-draw") == 0
    detected_images.clear()
    assert darkcl_main(*arguments, "--no-draw", "--resume") == 0
    assert not detected_images
    assert darkcl_main(*arguments, "--no-draw", "--resume", "--stride", 1) == 0
    assert len(detected_images) == len(SLOW_FRAMES)
    # Those boxes serve every later count.
    assert darkcl_main(*arguments, "--no-draw") == darkcl_main(*arguments) == 0
    assert len(detected_images) == len(SLOW_FRAMES)
