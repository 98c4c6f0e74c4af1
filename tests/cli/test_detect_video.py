import json
import signal
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support.media import decode_video, render_moving_patch, write_video
from support.toy_models import RED, list_detected_cells, render_patches

from darkcl.media.canvas import get_class_color

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_boxes_match_patch(records):
    assert records
    for record in records:
        assert list_detected_cells(record["objects"]) == [((record["frame_id"] - 1) % 4, 1, "red")]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.mp4", {"audio_codec": "aac", "rate": Fraction(30000, 1001)}),
        ("a.mp4", {"milliseconds": [0, 30, 45, 200, 215, 600, 633, 700]}),
        ("a.mp4", {"milliseconds": list(range(500, 820, 40))}),
        ("a.mp4", {"bt709": True}),
        ("a.mp4", {"bt709": True, "full_range": True}),
        ("a.mp4", {"bt709": True, "pix_fmt": "yuv420p10le"}),
        ("a.mkv", {"bt709": True, "pix_fmt": "yuv444p", "audio_codec": "flac"}),
        ("a.mov", {"codec": "mjpeg", "pix_fmt": "yuvj422p", "full_range": True}),
        ("a 10%d [b].mov", {"audio_codec": "pcm_s16le"}),
    ],
)
def test_annotated_video_keeps_times_colors_and_audio(detect, name, encoding):
    background = render_patches({(0, 3): (20, 110, 200), (2, 3): (100, 20, 160)})
    images = [image + background for image in render_moving_patch(8)]
    source = decode_video(write_video(Path(name), images, **encoding))
    assert detect(name, "--out", "out.mp4", "--json", "out.json") == 0
    output, records = decode_video("out.mp4"), read_json("out.json")
    assert_boxes_match_patch(records)
    assert [record["time"] for record in records] == pytest.approx(source.times, abs=1e-5)
    assert output.times == pytest.approx(source.times, abs=1e-5)
    assert output.codecs == ["h264", "aac"][: len(source.codecs)]
    if "milliseconds" not in encoding:
        assert output.seconds == pytest.approx(source.seconds, abs=0.03)
    assert output.audio_seconds == pytest.approx(source.audio_seconds, abs=0.05)
    for y, x in (84, 20), (84, 100), (36, 20):
        assert output.images[0][y, x] == pytest.approx(images[0][y, x].astype(int), abs=7)
    assert output.images[0][47, 20] == pytest.approx(get_class_color(0), abs=80)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.ts", {"audio_codec": "aac"}),
        ("a.avi", {"audio_codec": "mp3"}),
        ("a.avi", {"codec": "mpeg4"}),
    ],
)
def test_containers_with_offset_or_missing_timestamps_keep_times(detect, name, encoding):
    write_video(Path(name), render_moving_patch(30), **encoding)
    assert detect(name) == 0
    output, records = decode_video("darkcl-out/a.mp4"), read_json("darkcl-out/a.json")
    assert_boxes_match_patch(records)
    assert output.times == pytest.approx(np.arange(30) / 25, abs=0.05)
    assert output.audio_seconds == pytest.approx(1.2 * ("audio_codec" in encoding), abs=0.1)


@pytest.mark.parametrize(
    ("rotation_count", "mirrored"), [(1, False), (2, False), (3, False), (0, True)]
)
def test_rotated_video_is_saved_upright(detect, rotation_count, mirrored):
    upright = render_patches({(0, 1): RED}, 96, 160)
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -rotation_count)
    write_video(Path("a.mp4"), [stored] * 2, rotation=90 * rotation_count, mirrored=mirrored)
    assert detect("a.mp4") == 0
    assert list_detected_cells(read_json("darkcl-out/a.json")[0]["objects"]) == [(0, 1, "red")]
    image = decode_video("darkcl-out/a.mp4").images[0]
    assert image.shape == upright.shape
    assert image[60, 12] == pytest.approx(RED, abs=10)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p"])
def test_odd_frame_size_is_padded_by_one_pixel(detect, pix_fmt):
    write_video(Path("a.mkv"), render_moving_patch(4, 161, 97), codec="ffv1", pix_fmt=pix_fmt)
    assert detect("a.mkv") == 0
    assert_boxes_match_patch(read_json("darkcl-out/a.json"))
    assert decode_video("darkcl-out/a.mp4").images[0].shape == (98, 162, 3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_frame_range_keeps_source_frame_ids_and_speed(detect, name):
    write_video(
        Path(name), render_moving_patch(50), audio_codec="mp3" if name == "a.avi" else "aac"
    )
    assert detect(name, "--start", "1", "--end", "0:01.6", "--stride", "3") == 0
    output, records = decode_video("darkcl-out/a.mp4"), read_json("darkcl-out/a.json")
    assert_boxes_match_patch(records)
    assert [record["frame_id"] for record in records] == [26, 29, 32, 35, 38]
    assert records[0]["time"] == pytest.approx(1, abs=0.03)
    assert output.times == pytest.approx([0, 0.12, 0.24, 0.36, 0.48], abs=0.002)
    assert (output.seconds, output.audio_seconds) == pytest.approx((0.6, 0.6), abs=0.08)


@pytest.mark.parametrize("name", ["out.mkv", "out.MOV", "out.avi"])
def test_output_suffix_selects_container(detect, name):
    assert (
        detect(write_video(Path("a.mp4"), render_moving_patch(6), audio_codec="aac"), "--out", name)
        == 0
    )
    assert (len(decode_video(name).images), decode_video(name).codecs) == (6, ["h264", "aac"])


def test_track_adds_ids_to_json(detect):
    write_video(Path("a.mp4"), [render_patches({(0, 1): RED, (3, 3): RED})] * 6)
    assert detect("a.mp4", "--track") == 0
    last = read_json("darkcl-out/a.json")[-1]
    assert sorted(box["track_id"] for box in last["objects"]) == [1, 2]


def make_noisy_frames(frame_count):
    rng = np.random.default_rng(0)
    return [p | rng.integers(0, 32, p.shape, np.uint8) for p in render_moving_patch(frame_count)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_truncated_video_is_reported_and_its_frames_are_saved(detect, capsys, name):
    data = write_video(Path(name), make_noisy_frames(60)).read_bytes()
    Path(name).write_bytes(data[: len(data) // 2])
    assert detect(name) == 1
    assert "cut off" in capsys.readouterr().err
    assert (
        20
        < len(read_json("darkcl-out/a.json"))
        == len(decode_video("darkcl-out/a.mp4").images)
        < 40
    )


def make_command(patch_cfg, *arguments, setup_code=""):
    script = f"import sys; from darkcl.cli.main import main; {setup_code}; sys.exit(main())"
    return [sys.executable, "-c", script, "detect", "--model", str(patch_cfg), *arguments]


# Each frame then takes long enough for a signal to arrive in the middle of the clip.
SLOW_DRAWING_CODE = (
    "import time, darkcl.media.canvas as c; boxes = c.Canvas.boxes;"
    "c.Canvas.boxes = lambda *a: (time.sleep(0.03), boxes(*a))"
)


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_loses_no_finished_work(patch_model, patch_cfg, tmp_path, signal_name):
    write_video(tmp_path / "a.mp4", render_moving_patch(2))
    write_video(tmp_path / "b.mp4", render_moving_patch(1000), audio_codec="aac")
    setup_code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    setup_code += SLOW_DRAWING_CODE
    arguments = make_command(
        patch_cfg, "a.mp4", "b.mp4", "--json", "all.json", setup_code=setup_code
    )
    out = tmp_path / "darkcl-out"
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (out / "a.mp4").exists():
            time.sleep(0.02)
        time.sleep(0.3)
        process.send_signal(getattr(signal, signal_name))
        assert "Traceback" not in process.communicate()[1]
    assert len(decode_video(out / "a.mp4").images) == 2
    assert_boxes_match_patch(read_json(out / "a.json"))
    if signal_name == "SIGKILL":
        assert sorted(path.name for path in out.glob("[!.]*")) == ["a.csv", "a.json", "a.mp4"]
        return
    assert process.returncode == 130
    records = read_json(tmp_path / "all.json")
    assert_boxes_match_patch(records)
    video = decode_video(out / "b.mp4")
    assert len(video.images) == len(records) - 2 < 1000
    assert video.audio_seconds == pytest.approx(len(video.images) / 25, abs=0.1)
    assert len((out / "b.csv").read_text().splitlines()) == 1 + len(video.images)
    assert not list(tmp_path.rglob("*.part"))


@posix_only
def test_full_disk_leaves_playable_video(patch_model, patch_cfg, tmp_path):
    write_video(tmp_path / "a.mp4", make_noisy_frames(300))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))"
    arguments = make_command(patch_cfg, "a.mp4", setup_code=limit)
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count("error:") == 1
    assert f"cannot write {Path('darkcl-out/a.mp4')}: File too large" in result.stderr
    assert_boxes_match_patch(read_json(tmp_path / "darkcl-out/a.json"))
    assert 25 <= len(decode_video(tmp_path / "darkcl-out/a.mp4").images) < 300
    assert not list(tmp_path.rglob("*.part"))
