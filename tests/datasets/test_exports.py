"""Data sets as labeling tools export them, scored by `darkcl eval`."""

import json
import shutil
import time
from pathlib import Path

import pytest
from PIL import Image
from support.toy_models import GREEN, RED, render_patches, save_patch_detector

import darkcl
from darkcl.cli.main import main

CLASS_NAMES = ("red", "green")
# Each image has one red and two green boxes, so swapped classes score 0.
BOXES = (("red", 0.375, 0.625), ("green", 0.875, 0.125), ("green", 0.125, 0.125))


def format_box(x, y):
    return f"{x} {y} 0.25 0.25"


def write_samples(
    image_directory, label_directory=None, *, count=2, names=CLASS_NAMES, format_label=format_box
):
    """Write images that the patch detector scores perfectly, and return their file names."""
    image_directory = Path(image_directory)
    label_directory = Path(label_directory or image_directory)
    image_directory.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(render_patches({(1, 2): RED, (3, 0): GREEN, (0, 0): GREEN}))
    for index in range(count):
        image.save(image_directory / f"{index}.png")
        rows = [f"{names.index(name)} {format_label(x, y)}" for name, x, y in BOXES]
        write_lines(label_directory / f"{index}.txt", rows)
    return [f"{index}.png" for index in range(count)]


def write_lines(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def write_darknet_dataset(root, count, prefix=""):
    """Write a data set whose paths all start with `prefix`."""
    file_names = write_samples(f"{root}/obj", count=count)
    write_lines(f"{root}/valid.txt", [f"{prefix}obj/{name}" for name in file_names])
    write_lines(f"{root}/obj.names", CLASS_NAMES)
    write_lines(f"{root}/obj.data", [f"valid={prefix}valid.txt", f"names={prefix}obj.names"])


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return save_patch_detector(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_eval(model_path, tmp_path_factory, capsys):
    """Return a function that gives the exit status, the scores and stderr of `darkcl eval`."""

    def run_command(data):
        report = tmp_path_factory.mktemp("report") / "scores.json"
        options = ["--model", str(model_path), "--json", str(report), "--no-plots"]
        status = main(["eval", data, *options])
        scores = json.loads(report.read_text()) if report.exists() else None
        return status, scores, capsys.readouterr().err

    return run_command


def assert_perfect_scores(result, image_count):
    status, scores, stderr = result
    assert status == 0, stderr
    assert (scores["images"], scores["map50"]) == (image_count, 1)
    box_counts = {entry["name"]: entry["truths"] for entry in scores["classes"]}
    assert box_counts == {"red": image_count, "green": 2 * image_count}


@pytest.mark.parametrize("root_line", ["", "path: .", "path: ./", "path: /missing/directory"])
def test_yaml_paths_resolve_beside_the_file(run_eval, tmp_path, monkeypatch, root_line):
    for root, count in ("v1", 1), ("v2", 3):
        write_samples(f"{root}/images/val", f"{root}/labels/val", count=count)
        write_lines(f"{root}/data.yaml", [root_line, "val: images/val", "names: [red, green]"])
    monkeypatch.chdir("v1")
    result = run_eval("../v2/data.yaml")
    assert_perfect_scores(result, 3)
    assert f"3 images in {tmp_path / 'v2/images/val'}" in result[2]


def test_yaml_path_key_that_selects_another_dataset_is_reported(run_eval):
    for root, count in ("v1", 1), ("v2", 3):
        write_samples(f"{root}/val", count=count)
    write_lines("v2/data.yaml", ["path: ../v1", "val: val", "names: [red, green]"])
    result = run_eval("v2")
    assert_perfect_scores(result, 1)
    assert "`path` selects" in result[2]


@pytest.mark.parametrize(
    ("subdirectory", "prefix"),
    [("", ""), ("", "./"), ("", ".\\"), ("", "data/"), ("data", "data/"), ("a/b", "a\\b\\")],
)
def test_data_file_paths_resolve_beside_the_file(run_eval, monkeypatch, subdirectory, prefix):
    write_darknet_dataset(f"v1/{subdirectory}", 1, prefix)
    write_darknet_dataset(f"v2/{subdirectory}", 3, prefix)
    write_lines(f"v1/{subdirectory}/obj.names", CLASS_NAMES[::-1])
    monkeypatch.chdir("v1")
    assert_perfect_scores(run_eval(f"../v2/{subdirectory}"), 3)


def test_paths_resolve_from_the_working_directory_last(run_eval):
    write_darknet_dataset("sets/cars", 2, "sets/cars/")
    Path("configs/new").mkdir(parents=True)
    shutil.move("sets/cars/obj.data", "configs/new")
    assert_perfect_scores(run_eval("configs/new/obj.data"), 2)


def test_missing_image_is_not_read_from_the_working_directory(run_eval, monkeypatch):
    for root in "v1", "v2":
        write_darknet_dataset(root, 3)
    Path("v2/obj/1.png").unlink()
    monkeypatch.chdir("v1")
    status, scores, stderr = run_eval("../v2")
    assert (status, scores["images"]) == (1, 2)
    assert "valid.txt:2: cannot find" in stderr


def test_cvat_export_with_named_subsets(run_eval):
    write_darknet_dataset("data", 1, "data/")  # an unrelated data set that the prefix also fits
    for subset, count in ("Train", 2), ("Validation", 3):
        file_names = write_samples(f"export/obj_{subset}_data", count=count)
        write_lines(f"export/{subset}.txt", [f"data/obj_{subset}_data/{n}" for n in file_names])
    write_lines("export/obj.names", CLASS_NAMES)
    write_lines("data/obj.names", CLASS_NAMES[::-1])
    keys = ["Train = data/Train.txt", "Validation = data/Validation.txt", "names = data/obj.names"]
    write_lines("export/obj.data", ["classes = 2", *keys, "backup = backup/"])
    assert_perfect_scores(run_eval("export"), 3)


def test_cvat_ultralytics_export(run_eval):
    file_names = write_samples("export/images/train", "export/labels/train")
    write_lines("export/train.txt", [f"data/images/train/{name}" for name in file_names])
    write_lines("export/data.yaml", ["names: {0: red, 1: green}", "path: .", "train: train.txt"])
    assert_perfect_scores(run_eval("export"), 2)


def format_polygon(x, y):
    return f"{x - 0.125} {y} {x} {y - 0.125} {x + 0.125} {y} {x} {y + 0.125} {x - 0.125} {y}"


def format_triangle(x, y):
    return f"{x - 0.125} {y - 0.125} {x + 0.125} {y - 0.125} {x} {y + 0.125}"


@pytest.mark.parametrize("format_label", [format_polygon, format_triangle])
@pytest.mark.parametrize("data", ["export", "export/valid", "export/valid/images"])
def test_roboflow_export_with_polygons(run_eval, format_label, data):
    write_samples("valid/images", "valid/labels", count=1)  # what `../valid/images` literally is
    write_samples(
        "export/valid/images",
        "export/valid/labels",
        names=("green", "red"),
        format_label=format_label,
    )
    write_lines("export/data.yaml", ["val: ../valid/images", "nc: 2", "names: ['green', 'red']"])
    assert_perfect_scores(run_eval(data), 2)


def test_keypoints_are_not_read_as_a_polygon(run_eval):
    write_samples("export/val", format_label=lambda x, y: f"{format_box(x, y)} 0.1 0.9 0.5 0.5")
    write_lines("export/data.yaml", ["val: val", "kpt_shape: [2, 2]", "names: [red, green]"])
    assert_perfect_scores(run_eval("export"), 2)


@pytest.mark.parametrize(
    ("names_directories", "data"),
    [
        (["labels/train", "labels/val"], "export"),
        (["labels/train", "labels/val"], "export/images/val"),
        (["labels/train"], "export"),
        (["images/val"], "export"),
        (["."], "export/images/val"),
    ],
)
def test_class_file_is_found_in_a_split(run_eval, names_directories, data):
    for split in "train", "val":
        write_samples(f"export/images/{split}", f"export/labels/{split}", names=("green", "red"))
    for directory in names_directories:
        write_lines(f"export/{directory}/classes.txt", ["green", "red"])
    assert_perfect_scores(run_eval(data), 2)


def test_conflicting_class_files_are_merged_by_name(run_eval):
    for directory, names in ("export/day", ("red", "green")), ("export/night", ("green", "red")):
        write_samples(directory, names=names)
        write_lines(f"{directory}/classes.txt", names)
    assert_perfect_scores(run_eval("export"), 4)
    write_samples("export/rain")
    status, _, stderr = run_eval("export")
    assert (status, "rain has no classes.txt" in stderr) == (1, True)


def test_class_file_that_contradicts_the_yaml_is_rejected(run_eval):
    write_samples("export/val")
    write_lines("export/data.yaml", ["val: val", "names: [red, green]"])
    write_lines("export/val/classes.txt", ["green", "red"])
    status, _, stderr = run_eval("export")
    assert (status, "data.yaml, but 0 in" in stderr, "classes.txt" in stderr) == (1, True, True)
    write_lines("export/val/classes.txt", ["dog", "person", "red", "green"])
    assert_perfect_scores(run_eval("export"), 2)


def test_partly_matching_classes_are_paired_by_name(run_eval):
    write_samples("export/images", "export/labels", names=("green", "red"))
    write_lines("export/classes.txt", ["Green", "crimson"])
    status, scores, stderr = run_eval("export")
    assert (status, [entry["ap50"] for entry in scores["classes"]]) == (0, [1, 0])
    assert "score 0: crimson. Its unpaired classes: red" in stderr


def test_renamed_class_with_the_same_id_is_paired_by_id(run_eval):
    write_samples("export")
    write_lines("export/classes.txt", ["crimson", "green"])
    _, scores, stderr = run_eval("export")
    assert (scores["map50"], "crimson = red" in stderr) == (1, True)


@pytest.mark.parametrize("class_count", ["100001", "999999", "9" * 5000, "-1"])
def test_class_count_over_the_limit_is_rejected(capsys, class_count):
    write_samples("export/train")
    write_lines("export/data.yaml", ["train: train", f"nc: {class_count}"])
    started = time.monotonic()
    assert main(["train", "export", "--out", "run"]) == 1
    assert time.monotonic() - started < 10
    assert "`nc` must be a number up to 100000" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".HEIC", ".heif", ".dng", ".jxl"])
def test_unreadable_image_format_is_reported(run_eval, suffix):
    write_samples("export", count=3)
    Path("export/1.png").unlink()
    Path(f"export/1{suffix}").write_bytes(b"undecodable")
    status, scores, stderr = run_eval("export")
    assert (status, scores["images"], f"1{suffix}" in stderr) == (1, 2, True)


def test_labeled_images_with_other_suffixes_are_read_once(run_eval):
    write_samples("export", count=3)
    write_lines("export/classes.txt", CLASS_NAMES)
    with Image.open("export/0.png") as image:
        image.save("export/0.gif")
    Path("export/0.png").unlink()
    Path("export/1.png").rename("export/1.png_large")
    Path("export/2.HEIC").write_bytes(b"the original of 2.png")
    Path("export/2.xml").write_text("<annotation/>")
    result = run_eval("export")
    assert_perfect_scores(result, 3)
    assert "1 images are left out" in result[2]


def test_run_directory_does_not_hide_labeled_images(run_eval):
    write_samples("export/day")
    write_lines("export/classes.txt", CLASS_NAMES)
    for directory in "export/day", "export/run":
        write_lines(f"{directory}/run.json", ["{}"])
        write_lines(f"{directory}/model.cfg", ["[net]"])
        Image.new("RGB", (8, 8)).save(f"{directory}/chart.png")
    assert_perfect_scores(run_eval("export"), 2)


def test_dataset_lists_its_files_before_scoring(model_path, tmp_path):
    write_darknet_dataset("export", 2)
    write_lines("export/obj/classes.txt", CLASS_NAMES)
    write_lines("export/train.txt", [f"more/{name}" for name in write_samples("export/more")])
    write_lines("export/obj.data", ["train=train.txt", "valid=valid.txt", "names=obj.names"])
    expected = {path for path in (tmp_path / "export").rglob("*") if path.is_file()}
    write_lines("export/scores.json", ["{}"])
    events = []
    darkcl.evaluate(
        "export",
        model_path,
        on_dataset=lambda dataset: events.append({p.resolve() for p in dataset.iterate_files()}),
        on_image=lambda done, total: events.append(done),
    )
    assert events == [expected, 1, 2]
