"""Whatever a recorder writes gives the clean count, or a reported gap and exit status 1."""

import shutil
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support.file_server import serve_directory
from support.media import decode_video, write_video
from support.recordings import (
    FRAME_RATE,
    LINE,
    encode_video,
    overwrite_bytes,
    read_csv,
    read_json,
    remux_with_times,
    render_frames,
    shift_timestamps,
)
from support.scenes import render_squares

import darkcl

DURATION = len(render_frames()) / FRAME_RATE
CROSSING_TIMES = np.repeat(0.6 + 1.2 * np.arange(4), 2)
SHORT_CLUSTERS = {"cluster_time_limit": "400"}
FORMATS = [
    ("a.mp4", "libx264", 2, {"movflags": "faststart"}),
    ("a.mp4", "libx264", 0, {"movflags": "frag_keyframe+empty_moov"}),
    ("a.mp4", "libx265", 2, {"movflags": "faststart"}),
    ("a.mkv", "libx264", 2, SHORT_CLUSTERS),
    ("a.mkv", "libx265", 0, SHORT_CLUSTERS),
    ("a.webm", "libvpx-vp9", 0, SHORT_CLUSTERS),
    ("a.flv", "libx264", 0, None),
    ("a.ts", "libx264", 0, None),
    ("a.ts", "libx265", 2, None),
    ("a.mpg", "mpeg2video", 2, None),
    ("a.h264", "libx264", 0, None),
    ("a.hevc", "libx265", 2, None),
    ("a.avi", "msmpeg4", 0, None),
    ("a.avi", "mpeg4", 2, None),
    ("a.avi", "mjpeg", 0, None),
]


@pytest.fixture
def run_count(darkcl_main, monkeypatch):
    """Return a function that returns the exit status, crossing times and summary."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run_count(source, *options, line=LINE):
        shutil.rmtree("out", ignore_errors=True)
        arguments = "--line", line, "--no-draw", "--out", "out", "--interval", 1, *options
        status = darkcl_main("count", source, *arguments)
        [report] = map(read_json, Path("out").glob("*.json"))
        return status, [crossing["time"] for crossing in report["crossings"]], report["sources"][0]

    return run_count


def assert_clean(result, expected_times=CROSSING_TIMES):
    status, times, summary = result
    assert (status, summary["gaps"]) == (0, [])
    assert times == pytest.approx(expected_times, abs=0.15)


def count_decodable_frames(path):
    frame_count = 0
    with av.open(str(path)) as container, suppress(av.FFmpegError):
        for packet in container.demux(video=0):
            try:
                frame_count += len(packet.decode())
            except av.FFmpegError:
                continue
    return frame_count


@pytest.mark.parametrize("seed", range(len(FORMATS)))
def test_random_damage_gives_the_clean_count_or_a_gap(run_count, seed):
    name, codec, b_frames, options = FORMATS[seed]
    path = encode_video(name, render_frames(), codec, b_frames=b_frames, container_options=options)
    data, random = path.read_bytes(), np.random.default_rng(seed)
    assert_clean(run_count(path))
    is_raw = path.suffix in (".h264", ".hevc")
    for damage in "zeros", "noise", "truncation":
        path.write_bytes(data)
        size, position = int(len(data) * random.uniform(0.01, 0.25)), random.uniform(0.1, 0.9)
        if damage == "truncation":
            path.write_bytes(data[: int(position * len(data))])
        elif damage == "zeros" or is_raw:  # Nothing in a raw stream shows what noise replaced.
            overwrite_bytes(path, position, bytes(size))
        else:
            overwrite_bytes(path, position, random.bytes(size))
        status, times, summary = result = run_count(path)
        if summary["gaps"]:
            assert status == 1
            assert summary["observed_seconds"] < DURATION
        elif damage == "truncation":  # A format without a length is then a shorter recording.
            assert status == 0
            assert summary["observed_seconds"] <= (summary["frames"] + 3) / FRAME_RATE
        else:
            assert_clean(result)
        if is_raw:
            continue
        for time in times:
            is_at_gap = any(low - 0.5 < time < high + 0.5 for low, high in summary["gaps"])
            assert is_at_gap or np.abs(CROSSING_TIMES - time).min() < 0.2


@pytest.mark.parametrize("seed", [0, 3, 5, 6])
def test_random_timestamp_errors_give_the_true_times(run_count, seed):
    random = np.random.default_rng(seed)
    offsets = np.full(len(render_frames()), random.choice([20.0, 90000.0]))
    for index in random.choice(np.arange(10, 110, 20), 2, replace=False):
        if random.random() < 0.5:
            offsets[index:] -= random.uniform(0.5, 9)  # a restart
        else:
            offsets[index : index + random.integers(1, 4)] += random.choice([-15, 2, 3600, -3600])
    offsets[[0, -1][seed % 2]] += 7200 * (seed % 4 < 2)
    path = encode_video("a.ts", render_frames(), ["libx264", "libx265"][seed // 4])
    result = run_count(shift_timestamps(path, lambda index: offsets[index]))
    assert_clean(result)
    assert result[2]["observed_seconds"] == pytest.approx(DURATION, abs=0.01)
    assert len(read_csv("out/a.totals.csv")) == 2 * 5
    assert_clean(run_count(path, "--start", 1.25, "--end", 3.6), CROSSING_TIMES[2:6])


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.ts", "b.flv"])
def test_variable_frame_rate_has_no_gaps(run_count, capsys, name):
    steps = np.random.default_rng(1).uniform(0.025, 0.055, len(render_frames()))
    steps[[0, 28, 88]] = 0, 3, 20  # The recorder holds an empty road.
    times = steps.cumsum()
    path = remux_with_times(encode_video("a.mp4", render_frames()), name, times.__getitem__)
    result = run_count(path)
    assert_clean(result, times[np.round(CROSSING_TIMES * FRAME_RATE).astype(int)])
    assert result[2]["observed_seconds"] == pytest.approx(times[-1], abs=0.1)
    assert "holds one frame" in capsys.readouterr().err


def test_long_pause_of_a_transport_stream_is_a_gap(run_count):
    path = shift_timestamps(encode_video("a.ts", render_frames()), lambda index: 90 * (index >= 60))
    status, times, summary = run_count(path)
    assert (status, len(times)) == (1, 8)
    assert summary["gaps"] == [pytest.approx([2.4, 92.4], abs=0.01)]
    row = read_csv("out/a.totals.csv")[2 * 50]
    assert (row["total"], float(row["observed_seconds"])) == ("", 0)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mkv", "libx265", SHORT_CLUSTERS),
        ("a.hevc", "libx265", None),
        ("a.ts", "libx264", None),
        ("a.avi", "msmpeg4", None),
    ],
)
def test_frames_after_a_hole_are_counted_at_their_times(run_count, capsys, name, codec, options):
    path = encode_video(name, render_frames(12), codec, container_options=options)
    hole_size = max(path.stat().st_size // 4, 70_000)  # more than FFmpeg's resync_size
    status, times, summary = run_count(overwrite_bytes(path, 0.3, bytes(hole_size)))
    assert status == 1
    assert "damaged" in capsys.readouterr().err
    [(gap_start, gap_end)] = summary["gaps"]
    assert gap_start == pytest.approx(0.3 * 14.4, abs=0.6)
    assert times[-1] == pytest.approx(13.8, abs=0.6 if name == "a.hevc" else 0.15)
    assert summary["frames"] >= count_decodable_frames(path)
    rows = read_csv("out/a.totals.csv")[::2]
    observed_seconds = sum(float(row["observed_seconds"]) for row in rows)
    assert observed_seconds == pytest.approx(summary["observed_end"] - (gap_end - gap_start), 0.01)


def test_damaged_cluster_header_is_a_gap(run_count):
    path = encode_video("a.mkv", render_frames(), container_options=SHORT_CLUSTERS)
    data, cluster_id = path.read_bytes(), bytes.fromhex("1f43b675")
    offset = data.index(cluster_id, len(data) // 2)
    path.write_bytes(data[:offset] + bytes(8) + data[offset + 8 :])
    status, _, summary = run_count(path)
    assert (status, len(summary["gaps"])) == (1, 1)
    assert summary["end"] == pytest.approx(DURATION, abs=0.05)


def test_decoding_continues_after_a_rejected_packet(run_count):
    path = encode_video("a.avi", render_frames(), "msmpeg4")
    with av.open(str(path)) as container:
        position = list(container.demux(video=0))[33].pos
    overwrite_bytes(path, (position + 0.5) / path.stat().st_size, b"\xc0" + bytes(7))
    status, _, summary = run_count(path)
    assert (status, summary["frames"]) == (1, 119)
    assert summary["gaps"] == [pytest.approx([33 / FRAME_RATE, 40 / FRAME_RATE], abs=0.09)]


def test_damage_outside_the_selection_is_not_reported(run_count):
    path = overwrite_bytes(encode_video("a.ts", render_frames()), 0.1, bytes(8000))
    assert_clean(run_count(path, "--start", 2.4), CROSSING_TIMES[4:])


@pytest.mark.parametrize(("name", "codec"), [("a.hevc", "libx265"), ("a.mjpeg", "mjpeg")])
def test_missing_frame_rate_is_assumed_or_set(run_count, capsys, name, codec):
    options = {"x265-params": "vui-timing-info=0"} if codec == "libx265" else None
    path = encode_video(name, render_frames(), codec, codec_options=options)
    assert_clean(run_count(path))
    assert "25 fps is assumed; --fps" in capsys.readouterr().err
    assert_clean(run_count(path, "--fps", 20), CROSSING_TIMES * 25 / 20)
    assert "assumed" not in capsys.readouterr().err


def test_resolution_change_keeps_the_first_size(run_count):
    frames = render_frames()
    halves = frames[:60], [pixels.repeat(2, 0).repeat(2, 1) for pixels in frames[60:]]
    data = b"".join(encode_video("a.ts", half).read_bytes() for half in halves)
    Path("a.h264").write_bytes(b"".join(encode_video("b.h264", h).read_bytes() for h in halves))
    assert_clean(run_count("a.h264"))
    Path("a.ts").write_bytes(data)  # Its timestamps and continuity counters restart too.
    assert_clean(run_count("a.ts"))


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
@pytest.mark.parametrize("b_frames", [0, 2])
def test_joined_transport_streams_are_intact(run_count, codec, b_frames):
    data = encode_video("a.ts", render_frames()[:60], codec, b_frames=b_frames).read_bytes()
    Path("a.ts").write_bytes(data + data)
    assert_clean(run_count("a.ts"))
    assert_clean(run_count("a.ts", "--start", 3.65), CROSSING_TIMES[6:])


def test_interlaced_video_is_deinterlaced(square_cfg, tmp_path):
    frames = np.zeros((5, 128, 256, 3), np.uint8)
    for field_index in range(10):  # A square moves by its own width from field to field.
        left, first_row = 20 * field_index, 48 + field_index % 2
        frames[field_index // 2, first_row:66:2, left : left + 20] = 255
    options = {"flags": "+ildct+ilme", "x264-params": "tff=1"}
    path = encode_video(tmp_path / "a.ts", frames, codec_options=options)
    decoded = [frame for frame, _ in darkcl.load(square_cfg).stream(path)]
    assert [frame.time for frame in decoded] == pytest.approx(np.arange(5) / FRAME_RATE)
    for frame in decoded[1:-1]:
        vertical_steps = np.abs(np.diff(frame.rgb[:, :, 1].astype(int), axis=0))
        assert (vertical_steps > 128).sum(axis=0).max() <= 2  # A comb has a step at every row.


def test_network_sees_square_pixels(run_count):
    frames = [pixels[:, ::2] for pixels in render_frames()]
    path = encode_video("a.mp4", frames, sample_aspect_ratio=2)
    assert_clean(run_count(path, "--letterbox", line="0,64,64,64"))


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.avif"])
def test_animated_image_gives_every_frame(darkcl_main, name):
    first, *others = (Image.fromarray(render_squares(index)) for index in (0, 5, 6, 7, 8))
    first.save(name, save_all=True, append_images=others, duration=200)
    assert darkcl_main("detect", name, "--nms", 0.1) == 0
    records = read_json("darkcl-out/a.json")
    assert [record["time"] for record in records] == pytest.approx([0, 0.2, 0.4, 0.6, 0.8])
    assert [len(record["objects"]) for record in records] == [0, 2, 2, 2, 2]


def test_audio_follows_the_repaired_timeline(darkcl_main):
    part = write_video(Path("part.ts"), render_frames()[:50], audio_codec="mp3").read_bytes()
    Path("a.ts").write_bytes(part + part)
    darkcl_main("detect", "a.ts")
    output = decode_video("darkcl-out/a.mp4")
    assert (output.seconds, output.audio_seconds) == pytest.approx((4, 4), abs=0.2)


@pytest.mark.parametrize("supports_range", [True, False])
def test_file_over_http_is_read_as_the_local_file(run_count, tmp_path, supports_range):
    encode_video("intact.ts", render_frames())
    overwrite_bytes(encode_video("damaged.ts", render_frames()), 0.4, bytes(20000))
    write_video(Path("rotated.mp4"), [np.rot90(p, -1) for p in render_frames()], rotation=90)
    with serve_directory(tmp_path, supports_range) as url:
        for name, expected_status in ("intact.ts", 0), ("damaged.ts", 1), ("rotated.mp4", 0):
            status, times, summary = run_count(f"{url}/{name}", "--start", 0.1)
            expected = run_count(name, "--start", 0.1)
            assert (status, times, summary | {"source": name}) == expected
            assert (status, summary["source"]) == (expected_status, f"{url}/{name}")


def test_mp4_that_needs_range_requests_names_the_reason(darkcl_main, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    encode_video("a.mp4", render_frames(12), codec_options={"crf": "1"})
    with serve_directory(tmp_path, supports_range=False) as url:
        assert darkcl_main("detect", f"{url}/a.mp4", "--no-draw") == 1
    assert "does not support Range" in capsys.readouterr().err
    with serve_directory(tmp_path) as url:
        assert darkcl_main("detect", f"{url}/a.mp4", "--no-draw", "--end", 1) == 0
