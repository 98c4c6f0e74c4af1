"""COCO, Pascal VOC and CVAT data sets as tools lay them out, and the order of their classes."""

import json
from pathlib import Path

import pytest
from support.annotations import (
    BOXES,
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
    write_file,
    write_images,
    write_voc,
)

from darkcl.datasets.dataset import load_dataset
from darkcl.datasets.sources import open_dataset_source
from darkcl.errors import FormatError

# The splits share file names, so an image from the wrong directory would be found.
SPLITS = {"train": make_labels(3), "valid": make_labels(2, BOXES[:1])}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_splits(data, expected=SPLITS):
    dataset = load_dataset(data)
    assert {split: list_boxes(dataset, split) for split in dataset.splits} == expected
    assert not dataset.validation.errors + dataset.validation.skipped_images
    return dataset


@pytest.mark.parametrize(
    ("document", "directory", "subsets"),
    [
        ("annotations/instances_{}.json", "{}", ("train2017", "val2017")),
        ("annotations/instances_{}.json", "images/{}", ("Train", "Validation")),
        ("annotations/instances_{}.json", "images/{}", ("default", "Test")),
        ("{}/_annotations.coco.json", "{}", ("train", "valid")),
        ("{}/labels.json", "{}/data", ("train", "validation")),
        ("{}.json", "{}/images", ("train", "val")),
        ("{}/annotations.xml", "{}/images", ("train", "val")),
    ],
)
def test_document_layouts(document, directory, subsets):
    write_document = write_coco if document.endswith(".json") else write_cvat
    for subset, labels in zip(subsets, SPLITS.values(), strict=True):
        write_document(Path("set", document.format(subset)), labels)
        write_images(Path("set", directory.format(subset)), labels)
    write_file("set/annotations/captions_train2017.json", "{}")
    dataset = assert_splits("set")
    assert dataset.splits["valid"].paths[0] == Path("set", directory.format(subsets[1]), "0.png")
    assert Path("set", document.format(subsets[0])) in set(dataset.iterate_files())
    assert_splits(Path("set", document.format(subsets[1])), {"train": SPLITS["valid"]})
    train, valid = map(document.format, subsets)
    assert_splits(write_file("set/obj.data", f"train={train}\nvalid={valid}"))
    assert_splits(write_file("set/data.yaml", f"train: {train}\nval: {valid}"))


@pytest.mark.parametrize(
    ("prefix", "directory"),
    [
        ("images\\", "images"),
        ("../../label-studio/media/upload/1/", "images"),
        ("C:\\Users\\me\\day 1\\", "images/day 1"),
        ("", "any name"),
    ],
)
def test_coco_file_names_resolve(prefix, directory):
    write_coco("set/result.json", make_labels(), prefix=prefix)
    write_images(Path("set", directory), make_labels())
    assert_splits("set", {"train": make_labels()})


def test_coco_image_directory_finds_its_document():
    write_coco("annotations/instances_val2017.json", make_labels())
    write_images("images/val2017", make_labels())
    assert_splits("images/val2017", {"train": make_labels()})


def test_missing_image_is_not_taken_from_another_split():
    write_images("train", make_labels(3))
    path = write_coco("annotations/val.json", make_labels(3))
    with pytest.raises(FormatError, match=r"images\[0\]: cannot find '0.png'"):
        load_dataset(path)
    write_images("val", make_labels(2))
    assert load_dataset(path).validation.skipped_images == [
        f"{path}: images[2]: cannot find '2.png'"
    ]


def test_ambiguous_layouts_are_rejected():
    for name in "a", "b":
        write_images(name, make_labels())
        write_coco(f"{name}.json", make_labels())
    with pytest.raises(FormatError, match=r"holds a\.json and b\.json"):
        load_dataset(".")
    with pytest.raises(FormatError, match=r"both a and b contain '0\.png'"):
        load_dataset(write_coco("c.json", make_labels()))


@pytest.mark.parametrize("parent_name", ["colors", "red"])
def test_roboflow_parent_category_is_not_a_class(parent_name):
    document = make_coco(make_labels())
    for category in document["categories"]:
        category["supercategory"] = parent_name
    document["categories"].insert(0, {"id": 0, "name": parent_name, "supercategory": "none"})
    write_file("train/_annotations.coco.json", json.dumps(document))
    write_images("train", make_labels())
    assert load_dataset(".").names == ("green", "red")


def test_cvat_project_subsets_are_the_splits():
    images = []
    for subset, labels in zip(("Train", "Validation"), SPLITS.values(), strict=True):
        write_images(f"images/{subset}", labels)
        images += [format_cvat_image(n, map(format_cvat_box, b), subset) for n, b in labels.items()]
    assert_splits(write_file("annotations.xml", format_cvat(images)))
    assert_splits(".")


@pytest.mark.parametrize(
    ("xml_directory", "image_directory"),
    [("{}", "{}"), ("{}/labels", "{}/data"), ("annotations/{}", "images/{}")],
)
def test_voc_split_directories(xml_directory, image_directory):
    for split, labels in SPLITS.items():
        write_voc(xml_directory.format(split), labels)
        write_images(image_directory.format(split), labels)
    files = {path.resolve() for path in assert_splits(".").iterate_files()}
    assert Path(xml_directory.format("valid"), "1.xml").resolve() in files


@pytest.mark.parametrize("set_names", [("train", "val"), ("trainval", "test")])
def test_voc_image_sets(set_names):
    root, expected = Path("VOCdevkit/VOC2007"), {"train": make_labels(), "valid": {"a b.png": []}}
    for set_name, labels in zip(set_names, expected.values(), strict=True):
        write_voc(root / "Annotations", labels)
        write_images(root / "JPEGImages", labels)
        write_images(root / "SegmentationClass", labels)
        write_file(root / f"ImageSets/Main/{set_name}.txt", "\n".join(n[:-4] for n in labels))
    for data in ".", "VOCdevkit", root, root / "Annotations":
        assert_splits(data, expected)
    train, valid = (f"ImageSets/Main/{name}.txt" for name in set_names)
    assert_splits(write_file(root / "voc.data", f"train={train}\nvalid={valid}"), expected)
    class_set = write_file(root / "ImageSets/Main/red_train.txt", "0  1\n1 -1\n")
    assert_splits(class_set, {"train": make_labels()})


def test_voc_files_without_a_counterpart_are_reported():
    write_images("set", make_labels(3))
    write_voc("set", {"0.png": BOXES, "removed.png": BOXES})
    write_file("set/renamed.xml", format_voc(map(format_voc_object, BOXES), "1.png"))
    dataset = load_dataset("set")
    assert list_boxes(dataset) == make_labels(2) | {"2.png": []}
    assert dataset.validation.unlabeled_images == [str(Path("set/2.png"))]
    assert "removed.xml: cannot find its image" in dataset.validation.skipped_images[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "Red\nblue\ngreen"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nRed:9,0,0::\n"
         "blue:::\ngreen:0,9,0::"),
        ("label_map.pbtxt", "item { id: 3 name: 'green' }\nitem {\n name: \"Red\"\n id: 1\n}\n"
         "item { id: 2 name: 'blue' }"),
    ],
)  # fmt: skip
def test_voc_label_map_orders_the_classes(name, text):
    write_images("JPEGImages", make_labels(1))
    write_voc("Annotations", make_labels(1))
    assert load_dataset(".").names == ("green", "red")
    write_file(name, text)
    dataset = load_dataset(".")
    assert dataset.names == ("Red", "blue", "green")
    assert dataset.splits["train"].class_ids.tolist() == [0, 2, 2]


def test_unlisted_class_is_an_error_unless_names_select_classes():
    write_images("set", make_labels(1))
    write_voc("set", make_labels(1))
    names_path = write_file("set/classes.txt", "green")
    [error] = load_dataset("set").validation.errors
    assert error.endswith(f"0.xml:2: class 'red' is not in {names_path}")
    source = open_dataset_source("set").with_names_file(names_path)
    assert_splits(source, {"train": make_labels(1, BOXES[1:])})


def test_unrelated_files_leave_class_directories_a_classification_set():
    for name in "cat", "dog":
        write_images(name, make_labels())
    write_file("manifest.json", '{"images": ["cat/0.png"]}')
    write_file("cat/0.xml", "<metadata/>")
    dataset = load_dataset(".")
    assert (dataset.is_detection, dataset.names) == (False, ("cat", "dog"))


def test_text_labels_have_priority_and_combine_with_annotations():
    write_images("set", make_labels(1))
    write_file("set/0.txt", "0 0.5 0.5 1 1")
    write_file("set/classes.txt", "red\ngreen")
    write_voc("set", make_labels(1))
    write_coco("set/coco.json", make_labels(1))
    train = {"0.png": [("red", 0, 0, 160, 96)]}
    assert_splits("set", {"train": train})
    data = write_file("obj.data", "train=set\nvalid=set/coco.json")
    assert assert_splits(data, {"train": train, "valid": make_labels(1)}).names == ("red", "green")
