from pathlib import Path

import pytest
from support.media import write_video
from support.scenes import render_squares

from darkcl.errors import UsageError
from darkcl.study.site import read_site

SITE = """\
name: Main Street
timezone: Europe/Oslo
class_groups: {heavy: [bus, truck]}
cameras:
  north:
    sources: [clips/a.mp4]
    start_time: 2024-05-14T07:14:00
    lines:
      no: {points: [0, 64, 128, 64], directions: {up: inbound, down: outbound}}
    arms:
      N: 0,10,128,10
      S: [[0, 118], [128, 118]]
    ground_points:
      - 0,0=0,10
      - 128,0=10,10
      - {pixel: [128, 128], ground: [10, 0]}
      - [0, 128, 0, 0]
  gate:
    sources: rtsp://admin:secret@127.0.0.1:9/stream
    zones:
      - {name: bay, points: [0, 0, 9, 0, 9, 9]}
    ignored_regions: [[20, 20, 30, 20, 30, 30]]
"""


@pytest.fixture(scope="module")
def site_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    (directory / "clips").mkdir()
    write_video(directory / "clips/a.mp4", [render_squares(0)])
    return directory / "site.yaml"


@pytest.mark.parametrize(
    "text", [SITE, "\ufeff" + SITE.replace("\n", "  \r\n"), SITE.replace("clips/", "clips\\")]
)
def test_site_file_gives_each_camera_its_layout(site_path, text):
    site_path.write_bytes(text.encode())
    site = read_site(site_path)
    north, gate = site.cameras
    assert (site.name, north.name, gate.name) == ("Main Street", "north", "gate")
    assert north.sources[0].path == site_path.parent / "clips/a.mp4"
    assert north.start_time.isoformat() == "2024-05-14T07:14:00+02:00"
    [line] = north.layout.lines
    assert (line.name, line.directions) == ("no", ("inbound", "outbound"))
    assert [(arm.name, arm.start) for arm in north.layout.arms] == [("N", (0, 10)), ("S", (0, 118))]
    assert [p.ground for p in north.layout.ground_points] == [(0, 10), (10, 10), (10, 0), (0, 0)]
    assert gate.layout.class_groups == {"bus": "heavy", "truck": "heavy"}
    assert [shape.name for shape in gate.layout.shapes] == ["bay", "ignored_region1"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Oslo", "Olso", "2: unknown timezone"),
        ("[bus, truck]", "[bus, bus]", "3: the class 'bus' is in two groups"),
        ("a.mp4", "b.mp4", "6: .*no such file"),
        ("2024-05-14T", "", "7: the start time"),
        ("    lines:", "    line:", "8: unknown key 'line'; did you mean 'lines'"),
        ("up: in", "left: in", "9: unknown key 'left'"),
        ("0,10,128,10", "0,10,129,10", "11: N has the point 129,10 outside"),
        ("S: ", "N: ", "12: the key 'N' is used twice"),
        ("128,0=10,10", "128,0=10", "15: the ground point"),
        ("/stream", "/stream: [", "19: invalid YAML"),
        ("sources: rtsp", "rtsp", "19|20: invalid YAML"),
    ],
)
def test_error_names_the_file_and_line(site_path, old, new, message):
    site_path.write_text(SITE.replace(old, new))
    with pytest.raises(UsageError, match=f"{Path(site_path).name}:({message})") as error:
        read_site(site_path)
    assert "secret" not in str(error.value)
