import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from darkcl.datasets.labels import find_label_file, read_labels

CLEAN = "0 0.5 0.5 0.25 0.5\n1 0.25 0.25 0.125 0.125\n"
ROWS = [(0, 0.5, 0.5, 0.25, 0.5), (1, 0.25, 0.25, 0.125, 0.125)]


def parse_labels(tmp_path, content):
    path = tmp_path / "a.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(path, 2)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace(" ", "\t").strip(),
        CLEAN.replace("0 0.5", "0.0 5e-1"),
        "# made by a tool\n" + CLEAN,
    ],
)
def test_label_file_formatting_does_not_change_the_rows(tmp_path, text):
    labels = parse_labels(tmp_path, text)
    assert (labels.rows, labels.errors, labels.clipped_lines) == (ROWS, [], [])


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 is not one of 0 to 1"),
        ("-1 0.5 0.5 0.1 0.1", "class -1"),
        ("0.5 0.5 0.5 0.1 0.1", "class 0.5"),
        ("0 120 80 30 40", "pixel coordinates"),
        ("0,0.5,0.5,0.1,0.1", "commas"),
        ("0 0,5 0,5 0,1 0,1", "commas"),
        ("0 0.5 0.5 0.1 0.1 0.9", "6 columns"),
        ("0 0.5 0.5 0.1", "4 columns"),
        ("0 0.1 0.1 0.5 0.1 0.3 0.5 0.9", "8 columns"),
        ("0 10 10 50 10 30 50", "pixel coordinates"),
        ("0 0.5 0.5 0.1 0.1 0.5 0.5 2 0.4 0.4 2", "kpt_shape"),
        ("car 0.5 0.5 0.1 0.1", "not five numbers"),
        ("0 nan 0.5 0.1 0.1", "not finite"),
        ("0 0.5 0.5 -0.1 0.1", "negative"),
    ],
)
def test_invalid_line_is_reported_and_other_lines_are_read(tmp_path, line, expected_message):
    labels = parse_labels(tmp_path, f"\n{line}\n{CLEAN}")
    [error] = labels.errors
    assert "a.txt:2: " in error
    assert expected_message in error
    assert labels.rows == ROWS


def test_utf_16_label_file_is_reported(tmp_path):
    assert "save it as UTF-8" in parse_labels(tmp_path, CLEAN.encode("utf-16")).errors[0]


def test_boxes_are_clipped_or_dropped(tmp_path):
    labels = parse_labels(tmp_path, "0 0.9 0.5 0.4 0.2\n0 0.5 0.5 0 0.2\n1 1.2 0.5 0.1 0.1\n")
    assert labels.rows == [pytest.approx((0, 0.85, 0.5, 0.3, 0.2))]
    assert (labels.clipped_lines, labels.dropped_lines, labels.errors) == ([1], [2, 3], [])


@pytest.mark.parametrize(
    ("image", "label_names"),
    [
        ("a b [1]/图.jpg.x.JPG", ["a b [1]/图.jpg.x.txt"]),
        ("images/x/images/train/a.webp", ["images/x/labels/train/a.txt"]),
        ("images/a.png", ["images/a.txt", "labels/a.txt"]),
        ("JPEGImages/a.jpg", ["labels/a.txt", "JPEGImages/a.txt"]),
        ("images/val2017/a.jpg", ["labels/val2017/a.txt", "images/val2017/a.txt"]),
    ],
)
def test_label_file_search_order(tmp_path, image, label_names):
    assert find_label_file(tmp_path / image) is None
    for name in label_names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_label_file(tmp_path / image).path == str(tmp_path / label_names[0])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-1, 2).map(str) | st.sampled_from(["0", "1", "inf"]) | st.text(), max_size=6)
)
def test_parsed_boxes_are_inside_the_image(tmp_path_factory, fields):
    labels = parse_labels(tmp_path_factory.getbasetemp(), " ".join(["1", *fields]))
    assert labels.rows or labels.errors or labels.dropped_lines
    for _, x, y, width, height in labels.rows:
        assert 0 < width / 2 <= min(x, 1 - x) + 1e-9
        assert 0 < height / 2 <= min(y, 1 - y) + 1e-9
