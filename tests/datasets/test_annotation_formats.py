"""The content of COCO, Pascal VOC and CVAT files."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.annotations import (
    BOXES,
    SIZE,
    format_cvat,
    format_cvat_box,
    format_cvat_image,
    format_voc,
    format_voc_object,
    list_boxes,
    make_coco,
    make_labels,
    write_coco,
    write_cvat,
    write_cvat_video,
    write_file,
    write_images,
    write_voc,
)

from darkcl.datasets.dataset import load_dataset
from darkcl.errors import FormatError
from darkcl.media.images import read_image

RED_BOX = BOXES[0]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images("images", ["0.png"])


def load_coco(document):
    return load_dataset(write_file("coco.json", json.dumps(document)))


def load_coco_entry(**fields):
    document = make_coco(make_labels(1, [RED_BOX]))
    document["annotations"][0].update(fields)
    return load_coco(document)


def load_voc(*objects, **options):
    write_file("images/0.xml", format_voc(objects, **options))
    return load_dataset("images")


def load_cvat(*elements, **options):
    return load_dataset(write_file("cvat.xml", format_cvat(elements, **options)))


@pytest.mark.parametrize("seed", range(8))
def test_random_boxes_load_equal_from_every_format(seed):
    rng, names = np.random.default_rng(seed), ["a & <b>", 'say "hi"', "traffic light", "汽车"]

    def sample_box():
        """Return a box on a half-pixel grid. Its sides exceed VOC's single point."""
        half_pixels = np.sort(rng.integers(2 * np.array(SIZE) - 3, size=(2, 2)), axis=0)
        half_pixels[1] += 4
        return names[rng.integers(4)], *(half_pixels.ravel() / 2).tolist()

    labels = {
        f"{i}.png": [sample_box() for _ in range(rng.integers(5) + (i == 0))] for i in range(6)
    }
    for directory in "images", "voc", "darknet":
        write_images(directory, labels)
    category_ids = dict(zip(names, rng.permutation(90).tolist(), strict=False))
    write_voc("voc", labels)
    write_file("darknet/classes.txt", "\n".join(names))
    for file_name, boxes in labels.items():
        rows = [
            f"{names.index(name)} {(x + r) / 320} {(y + b) / 192} {(r - x) / 160} {(b - y) / 96}"
            for name, x, y, r, b in boxes
        ]
        write_file(Path("darknet", file_name).with_suffix(".txt"), "\n".join(rows))
    for data in (
        write_coco("coco.json", labels, category_ids=category_ids),
        write_cvat("cvat.xml", labels, names=names),
        write_cvat_video("video.xml", labels, names=names),
        "voc",
        "darknet",
    ):
        dataset = load_dataset(data)
        assert list_boxes(dataset) == labels, data
        assert not dataset.validation.errors + dataset.validation.list_warnings()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["labels.json", "labels.xml", "images/0.xml"])
def test_windows_encodings_give_the_same_boxes(name, encoding):
    labels = make_labels(1)
    write = {"labels.json": write_coco, "labels.xml": write_cvat}.get(name)
    write(name, labels) if write else write_voc("images", labels)
    Path(name).write_text(Path(name).read_text(), encoding, newline="\r\n")
    assert list_boxes(load_dataset(".")) == labels


def test_class_names_are_normalized_and_validated():
    image = format_cvat_image("0.png", [format_cvat_box(("caf\u00e9", 0, 0, 9, 9))])
    assert load_cvat(image, names=["cafe\u0301"]).names == ("caf\u00e9",)
    with pytest.raises(FormatError, match=r"categories\[0\]: name has a control character"):
        load_coco(make_coco({"0.png": []}, {"red\0": 1}))


def test_coco_ids_may_be_strings():
    document = make_coco(make_labels(1), {"red": "10", "green": "9"})
    document["images"][0]["id"] = "0"
    document["annotations"][0]["category_id"] = 10.0
    dataset = load_coco(document)
    assert (dataset.names, list_boxes(dataset)) == (("green", "red"), make_labels(1))


@pytest.mark.parametrize(
    "segmentation",
    [
        [[2, 3, 5, 3, 4, 4], [3, 7, 4, 6, 3, 5]],
        {"size": [96, 160], "counts": [195, 4, 92, 4, 92, 4, 14969]},
        {"size": [96, 160], "counts": "S64l2000m`>"},
    ],
)
def test_coco_segmentation_replaces_a_missing_bbox(segmentation):
    dataset = load_coco_entry(bbox=[], segmentation=segmentation)
    assert list_boxes(dataset) == {"0.png": [("red", 2, 3, 5, 7)]}


def test_coco_crowd_is_not_ground_truth():
    samples = load_coco_entry(iscrowd=1).splits["train"].select_images(np.array([0, 0]))
    assert (samples.box_counts.tolist(), samples.crowds.box_counts.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"category_id": 5}, "category_id '5' is not in `categories`"),
        ({"image_id": 5}, "image_id '5' is not in `images`"),
        ({"image_id": None}, "image_id is missing"),
        ({"bbox": [1, 2, 3]}, "bbox must be [x, y, width, height]"),
        ({"bbox": [1, 2, 3, "wide"]}, "a bbox value must be a finite number, got 'wide'"),
        ({"bbox": [9, 9, -3, 4]}, "the box has a negative size"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "no coordinate of any box exceeds 1"),
        ({"bbox": None}, "has neither a bbox nor a segmentation"),
        ({"bbox": None, "segmentation": {"counts": "x"}}, "segmentation must be"),
    ],
)
def test_coco_errors_name_the_entry(fields, message):
    [error] = load_coco_entry(**fields).validation.errors
    assert error.startswith(f"coco.json: annotations[0]: {message}")


def test_boxes_outside_the_image_are_clipped_or_dropped():
    dataset = load_coco(make_coco({"0.png": [("red", -9, 5, 20, 99), ("red", 170, 5, 180, 9)]}))
    assert list_boxes(dataset) == {"0.png": [("red", 0, 5, 20, 96)]}
    assert dataset.validation.clipped_boxes == ["coco.json: annotations[0]"]
    assert dataset.validation.dropped_boxes == ["coco.json: annotations[1]"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"images": [', "not valid JSON: .* line 1"),
        ("a.json", '[{"image_id": 1}]', "no `images` list"),
        ("a.xml", "<annotations>\n<image>", "not valid XML: .* line 2"),
        ("a.xml", "<html/>", "its root is <html>"),
        ("a.xml", "<annotation/>", "name its directory"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>', "entity 'b'"),
    ],
)
def test_invalid_documents_are_rejected(name, text, message):
    with pytest.raises(FormatError, match=f"{name}.*{message}"):
        load_dataset(write_file(name, text))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labeled_as", ["stored", "upright", "label_studio"])
def test_boxes_follow_the_exif_orientation(orientation, labeled_as):
    image, exif = Image.new("L", SIZE), Image.Exif()
    image.paste(255, (70, 10, 90, 20))
    exif[ExifTags.Base.Orientation] = orientation
    image.save("images/0.png", exif=exif)
    expected = {"0.png": [("red", *Image.fromarray(read_image("images/0.png")).getbbox())]}
    document = {
        "stored": make_coco({"0.png": [("red", 70, 10, 90, 20)]}),
        "upright": make_coco(expected, size=SIZE[::-1]),
        "label_studio": make_coco(expected) | {"info": {"contributor": "Label Studio"}},
    }[labeled_as]
    assert list_boxes(load_coco(document)) == expected


@pytest.mark.parametrize(
    ("size", "box", "warning"),
    [
        ((320, 192), ("red", 240, 96, 320, 144), "resized_images"),
        ((16, 16), ("red", 120, 48, 160, 72), "wrong_sizes"),
        ((96, 160), ("red", 120, 48, 160, 72), "wrong_sizes"),
    ],
)
def test_recorded_size_mismatch_is_corrected_and_reported(size, box, warning):
    dataset = load_coco(make_coco({"0.png": [box]}, size=size))
    assert list_boxes(dataset) == {"0.png": [("red", 120, 48, 160, 72)]}
    assert "images[0]: records" in getattr(dataset.validation, warning)[0]


def test_unexplained_rotation_skips_the_image():
    dataset = load_coco(make_coco({"0.png": [RED_BOX]}, size=SIZE[::-1]))
    assert not dataset.splits["train"].paths
    assert "no EXIF rotation" in dataset.validation.skipped_images[0]


def test_voc_parts_and_difficult_objects_are_not_ground_truth():
    part = format_voc_object(("hand", 1, 1, 5, 5)).replace("object>", "part>")
    dataset = load_voc(
        format_voc_object(RED_BOX, part),
        format_voc_object(BOXES[1], "<difficult>1</difficult>"),
        format_voc_object(("red", -1, -1, 9.5, 9), "<difficult>Unspecified</difficult>"),
        size=(0, 0),
    )
    assert dataset.names == ("green", "red")
    assert list_boxes(dataset) == {"0.png": [RED_BOX, ("red", 0, 0, 9.5, 9)]}
    assert dataset.splits["train"].difficult.class_ids.tolist() == [0]
    assert not dataset.validation.clipped_boxes


def test_voc_point_is_dropped():
    dataset = load_voc(format_voc_object(RED_BOX), format_voc_object(("red", 7, 7, 8, 8)))
    assert list_boxes(dataset) == {"0.png": [RED_BOX]}
    assert len(dataset.validation.dropped_boxes) == 1


def test_voc_errors_name_the_line():
    valid = format_voc_object(RED_BOX)
    dataset = load_voc(valid, valid.replace("41", "4,1"), valid.replace("41", "99"), "<object/>")
    assert [error.partition("0.xml:")[2][:20] for error in dataset.validation.errors] == [
        "3: <xmin> of <bndbox",
        "4: <bndbox> has a mi",
        "5: <name> is missing",
    ]


@pytest.mark.parametrize(
    ("shape", "bounds"),
    [
        (format_cvat_box(("red", 40, 40, 80, 50), 'rotation="90"'), (55, 25, 65, 65)),
        (format_cvat_box(("red", 40, 40, 60, 60), 'rotation="45"'), (35.86, 35.86, 64.14, 64.14)),
        ('<polygon label="red" points="5,9;20.5,3;11,30"/>', (5, 3, 20.5, 30)),
        ('<ellipse label="red" cx="50" cy="40" rx="20" ry="5" rotation="270"/>', (45, 20, 55, 60)),
        ('<mask label="red" rle="0, 12" left="7" top="8" width="3" height="4"/>', (7, 8, 10, 12)),
    ],
)
def test_cvat_shapes_give_enclosing_boxes(shape, bounds):
    others = ['<tag label="day"/>', '<polyline label="red" points="1,1;9,9"/>']
    dataset = load_cvat(format_cvat_image("0.png", [shape, *others]), names=["red", "unused"])
    assert list_boxes(dataset) == {"0.png": [("red", *bounds)]}
    assert dataset.names == ("red", "unused")
    assert dataset.validation.skipped_shapes == ["cvat.xml:2"]


def format_track(*keyframes):
    shapes = [
        format_cvat_box(("red", left, 0, left + 10, 10), f'frame="{frame}" outside="{outside}"')
        for frame, left, outside in keyframes
    ]
    return f'<track label="red">{"".join(shapes)}</track>'


def test_cvat_track_is_interpolated_within_the_frame_range():
    write_images("images", [f"{frame}.png" for frame in range(14)])
    task_fields = (
        "<start_frame>2</start_frame><stop_frame>10</stop_frame><frame_filter>step=2</frame_filter>"
    )
    dataset = load_cvat(format_track((2, 0, 0), (6, 20, 0), (8, 20, 1)), task_fields=task_fields)
    lefts = {name: [box[1] for box in boxes] for name, boxes in list_boxes(dataset).items()}
    assert lefts == {"2.png": [0], "4.png": [10], "6.png": [20], "8.png": [], "10.png": []}


def test_cvat_frames_may_be_numbered_from_one_only_if_complete():
    Path("images/0.png").unlink()
    with pytest.raises(FormatError, match="no frames are beside it"):
        load_cvat(format_track((0, 0, 0)))
    write_images("images", ["1.png", "2.png"])
    dataset = load_cvat(format_track((0, 0, 0)), task_fields="<size>2</size>")
    assert list_boxes(dataset) == {"1.png": [("red", 0, 0, 10, 10)], "2.png": []}
    with pytest.raises(FormatError, match="cannot pair its frames"):
        load_cvat(format_track((0, 0, 0)), task_fields="<size>1</size>")
