import numpy as np
import pytest
from PIL import Image
from support.shapes import NAMES, write_dataset, write_images

from darkcl.datasets.dataset import load_dataset
from darkcl.errors import FormatError


def count_images_and_boxes(dataset):
    return {name: (len(split), len(split.ground_truth)) for name, split in dataset.splits.items()}


def test_windows_data_file_loads_from_any_directory(tmp_path):
    data = write_dataset(tmp_path / "my set [1]", 3, 2)
    clean = load_dataset(data)
    for file in [*data.parent.glob("*.*"), *data.parent.glob("obj/*.txt")]:
        text = file.read_text().replace("/", "\\").replace("\n", " \r\n\r\n")
        file.write_bytes(text.encode("utf-8-sig"))
    for dataset in (load_dataset(data), load_dataset(data.parent)):
        assert dataset.names == NAMES
        assert count_images_and_boxes(dataset) == {"train": (3, 3), "valid": (2, 2)}
        assert np.array_equal(
            dataset.splits["train"].ground_truth, clean.splits["train"].ground_truth
        )


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        (
            "{content}/{split}",
            "path: .\ntrain: images/train\nval: images/val\nnames: {1: '01', 0: no}",
        ),
        (
            "{content}/{split}",
            "path: /gone\ntrain: [images/train]\nval: images/val\nnames: [no, 01]",
        ),
        ("{split}/{content}", "train: ../train/images\nval: ../val/images\nnc: 2\nnames: [no, 01]"),
        ("{split}/{content}", None),
        ("{content}/{split}", None),
        ("{split}", None),
    ],
)
def test_ultralytics_and_roboflow_layouts(tmp_path, layout, text):
    for split, count in (("train", 3), ("val", 2)):
        images, labels = (
            tmp_path / layout.format(content=name, split=split) for name in ("images", "labels")
        )
        write_images(images, count, label_directory=labels)
    (tmp_path / ("data.yaml" if text else "classes.txt")).write_text(text or "no\n01\n")
    dataset = load_dataset(tmp_path)
    assert dataset.names == ("no", "01")
    assert count_images_and_boxes(dataset) == {"train": (3, 3), "valid": (2, 2)}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("train: [a\nval: b", r"data.yaml:2: not valid YAML"),
        ("train: gone\nnames: [a]", "cannot find 'gone'"),
        ("train: .\nnc: 3\nnames: [a]", "nc is 3, but there are 1 names"),
        ("train: .\nnames: {1: a}", "numbered 0 to 0"),
        ("train: {a: b}", "must name a directory"),
        ("just text", "expected the keys"),
    ],
)
def test_invalid_yaml_is_reported(tmp_path, text, expected_message):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(FormatError, match=expected_message):
        load_dataset(tmp_path / "data.yaml")


def test_warnings_are_logged_and_errors_are_raised(tmp_path, caplog):
    data = write_dataset(tmp_path, 5, 1)
    (tmp_path / "obj/0-0.txt").unlink()
    (tmp_path / "obj/0-1.txt").write_text("")
    (tmp_path / "obj/0-2.png").write_text("<html>")
    (tmp_path / "obj/0-3.png").unlink()
    dataset = load_dataset(data)
    dataset.validation.log_and_raise()
    assert count_images_and_boxes(dataset)["train"] == (3, 1)
    for message in ("1 images without a label file", "0-2.png is not an image", "train.txt:4: "):
        assert message in caplog.text
    (tmp_path / "obj/1-0.txt").write_text("2 0.5 0.5 0.1 0.1")
    with pytest.raises(FormatError, match=r"1-0\.txt:1: class 2"):
        load_dataset(data).validation.log_and_raise()


def test_dataset_without_label_files_is_rejected(tmp_path):
    write_images(tmp_path / "images", 2, label_directory=tmp_path / "elsewhere")
    with pytest.raises(FormatError, match="none of the 2 images has a label file"):
        load_dataset(tmp_path / "images")


def test_image_sizes_follow_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a.jpg", "b.png", "c.tif", "d.webp"):
        Image.new("RGB", (30, 20)).save(tmp_path / name, exif=exif)
    (tmp_path / "a.txt").touch()
    assert load_dataset(tmp_path).splits["train"].sizes.tolist() == [[20, 30]] * 4


def test_class_is_matched_as_a_complete_word_of_the_path(tmp_path):
    files = ["cat_images/1_cattle.png", "cat_images/2_cat.png", "dog/cat_like.png", "x/3dog.png"]
    for name in [*files, "x/cat_dog.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8)).save(tmp_path / name)
    (tmp_path / "labels.list").write_text("cat\ncattle\ndog")
    (tmp_path / "train.list").write_text("\n".join([*files, "x/cat_dog.png"]))
    dataset = load_dataset(tmp_path, is_detection=False)
    assert dataset.splits["train"].ground_truth[:, 0].tolist() == [1, 0, 2, 2]
    assert "several classes (cat, dog)" in dataset.validation.errors[0]
