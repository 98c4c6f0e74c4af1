from pathlib import Path

import av
import pytest
from support.media import write_video
from support.scenes import render_squares

from darkcl.analytics.clock import parse_timezone
from darkcl.media.sources import Source, find_sources
from darkcl.study.timing import find_clock, join_sources

OSLO = parse_timezone("Europe/Oslo")


def write_tagged_video(path, creation_time):
    plain_path = write_video(path.with_name("plain.mp4"), [render_squares(0)] * 4, rate=1)
    with av.open(plain_path) as source, av.open(path, "w") as target:
        target.metadata["creation_time"] = creation_time
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cam1_2024-05-14_07-14-09", "07:14:09"),
        ("ch01_20240514071409_20240514081409", "07:14:09"),
        ("2024_0514_071409_001", "07:14:09"),
        ("Recording 2024-05-14 at 07.14.09", "07:14:09"),
        ("20240514T051409Z", "07:14:09"),
        ("2024-05-14_0714", "07:14:00"),
        ("2024-05-14_part01", None),
        ("14-05-2024_07-14-09", None),
        ("20241314071409", None),
    ],
)
def test_clock_comes_from_the_file_name(name, expected):
    clock = find_clock(Source(name, "video", Path(f"{name}.mp4"), name), None, OSLO)
    assert (clock and clock.origin.isoformat()) == (expected and f"2024-05-14T{expected}+02:00")


@pytest.mark.parametrize(
    ("second_time", "starts"), [("05:14:10", [0, 10]), ("05:14:00", [None] * 2)]
)
def test_metadata_positions_only_files_with_distinct_times(tmp_path, second_time, starts):
    first = write_tagged_video(tmp_path / "a.mp4", "2024-05-14T05:14:00Z")
    second = write_tagged_video(tmp_path / "b.mp4", f"2024-05-14T{second_time}Z")
    source = join_sources(find_sources([first, second]), OSLO)
    assert [part.start for part in source.parts] == starts
    assert find_clock(source, None, OSLO).origin.isoformat() == "2024-05-14T07:14:00+02:00"


def test_file_in_the_repeated_hour_follows_the_previous_one(tmp_path):
    names = "20241027_025958.mp4", "20241027_020002.mp4"
    paths = [write_video(tmp_path / name, [render_squares(0)] * 4, rate=1) for name in names]
    assert [part.start for part in join_sources(find_sources(paths), OSLO).parts] == [0, 4]
