from pathlib import Path

import pytest

from darkcl.compat.command.arguments import COMMANDS, parse_arguments

DEFAULT_LINE = "detector test a.data b.cfg c.weights d.jpg -thresh 0.4 -dont_show"


@pytest.mark.parametrize(
    "line",
    [
        "-thresh .4 detector -dont_show test a.data b.cfg c.weights d.jpg",
        "detector test d.jpg c.weights b.cfg a.data -dontshow --threshold 0.4",
        "detector test b.cfg a.data dont_show c.weights --thresh=0.4 d.jpg",
    ],
)
def test_spellings_of_both_forks_are_equivalent(line):
    assert parse_arguments(line.split()) == parse_arguments(DEFAULT_LINE.split())


def test_files_without_standard_suffixes_are_assigned_in_order():
    args = parse_arguments(["detector", "test", "obj", "net", "saved", "image"])
    assert (args.data, args.cfg, args.weights) == (Path("obj"), Path("net"), Path("saved"))
    assert args.rest == ["image"]
    assert (
        parse_arguments(["detector", "train", "v4.conv.29", "a.data", "b.cfg"]).weights.suffix
        == ".29"
    )
    assert parse_arguments(["partial", "a.cfg", "in", "out.weights", "3"]).rest == [
        "out.weights",
        "3",
    ]


def test_default_threshold_matches_darknet_for_each_command():
    lines = "detect a.cfg", "detector test a.data a.cfg", "yolo test a.cfg"
    assert [parse_arguments(line.split()).thresh for line in lines] == [0.24, 0.25, 0.2]


def test_ports_default_to_loopback():
    line = "detector demo a.data b.cfg -json_port 8070 -mjpeg_port 0.0.0.0:8090"
    args = parse_arguments(line.split())
    assert (args.json_port, args.mjpeg_port) == (("127.0.0.1", 8070), ("0.0.0.0", 8090))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detector tset a.data b.cfg", "did you mean `detector test`"),
        ("nightmare a.cfg", "no command"),
        ("detector test a.data", "usage: darknet detector test DATA CFG"),
        ("detector test b.cfg c.weights", "usage: darknet detector test DATA CFG"),
        ("detector map a.data b.cfg c.weights extra", "usage: darknet detector map"),
        ("partial a.cfg b.weights out", "usage: darknet partial"),
        (f"{DEFAULT_LINE} -ext_ouptut", "did you mean `-ext_output`"),
        (f"{DEFAULT_LINE} -out -ext_output", "-out needs a value"),
        ("detect b.cfg -thresh 25", "from 0 to 1"),
        ("detect b.cfg -thresh 0,5", "from 0 to 1"),
        ("detector train a.data b.cfg -gpus 0,x", "a whole number"),
        ("detector demo a.data b.cfg -json_port 99999", "PORT"),
        ("detector calc_anchors a.data", "-width 416"),
    ],
)
def test_usage_error_exits_with_status_2(darknet, line, message):
    status, out, err = darknet(line)
    assert (status, out) == (2, "")
    assert message in err


def test_help_lists_every_command(darknet):
    status, out, _ = darknet("--help")
    assert status == 0
    assert all(f"darknet {name} " in out for name in COMMANDS)
    assert darknet().status == 2
