"""`eval`, `check`, `anchors` and `train` on COCO, Pascal VOC and CVAT data sets."""

import json
from pathlib import Path

import pytest
from support import shapes
from support.annotations import (
    BOXES,
    format_voc,
    format_voc_object,
    make_coco,
    make_labels,
    write_coco,
    write_cvat,
    write_file,
    write_images,
    write_voc,
)

import darkcl
from darkcl.cli.main import main
from darkcl.datasets.class_names import match_names
from darkcl.zoo.coco import COCO_CLASS_NAMES


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images("set", make_labels(4))


def test_eval_pairs_classes_by_name(patch_model, caplog):
    for data in write_coco("set/a.json", make_labels()), write_cvat("set/a.xml", make_labels()):
        assert darkcl.evaluate(data, patch_model).map50_95 == 1
    # Label files with these names would be paired by id, since the class counts are equal.
    labels = make_labels(2, [BOXES[0], ("lime", *BOXES[1][1:])])
    data = write_coco("set/a.json", labels, category_ids={"red": 0, "lime": 1})
    scores = darkcl.evaluate(data, patch_model)
    assert {entry.name: entry.ap50 for entry in scores.classes} == {"red": 1, "lime": 0}
    assert "score 0: lime. Its unpaired classes: green" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"), [(["cat", "dog"], "none of the data's"), (["Red", "red"], "both match")]
)
def test_eval_rejects_classes_that_cannot_be_paired(patch_model, names, message):
    data = write_cvat("set/a.xml", make_labels(1, [(names[0], 0, 0, 9, 9)]), names=names)
    with pytest.raises(darkcl.FormatError, match=message):
        darkcl.evaluate(data, patch_model)


def test_coco_spellings_match_darknet_names():
    names = ["motorcycle", "airplane", "couch", "potted plant", "dining-table", "tv"]
    assert match_names(names, COCO_CLASS_NAMES) == [3, 4, 57, 58, 60, 62]


def test_eval_ignores_crowds_and_difficult_objects(patch_model):
    document = make_coco(make_labels(1, [*BOXES[:2], ("green", 0, 0, 100, 96)]))
    document["annotations"][2]["iscrowd"] = 1
    objects = [
        *map(format_voc_object, BOXES[:2]),
        format_voc_object(BOXES[2], "<difficult>1</difficult>"),
    ]
    write_file("set/0.xml", format_voc(objects))
    for data in write_file("a.json", json.dumps(document)), write_file("a.txt", "set/0.png"):
        scores = darkcl.evaluate(data, patch_model)
        assert (scores.truths, scores.false_positives, scores.map50_95) == (2, 0, 1)


def test_check_lists_every_invalid_entry(capsys):
    write_coco("set/a.json", {"0.png": [("red", 9, 9, 5, 5)] * 2, "absent.png": []})
    assert main(["check", "set"]) == 1
    output = capsys.readouterr().out
    assert "a.json: annotations[1]: the box has a negative size" in output
    assert "a.json: images[1]: cannot find 'absent.png'" in output
    assert "3 problems" in output


def test_anchors_fit_annotated_boxes(capsys):
    write_voc("set", make_labels(4))
    assert main(["anchors", "set", "--count", "1", "--size", "160x96"]) == 0
    assert "anchors = 40,24" in capsys.readouterr().out


def test_training_keeps_the_model_order_and_resumes_without_writing_to_the_data():
    write_voc("set", make_labels(4))
    write_file("net.cfg", shapes.DETECTOR)
    write_file("net.names", "red\ngreen")
    files = {path: path.read_bytes() for path in Path("set").iterdir()}
    darkcl.train("set", "run", "net.cfg", iterations=1)
    assert darkcl.train("set", "run", iterations=2, resume=True).iterations == 2
    assert Path("run/model.names").read_text() == "red\ngreen\n"
    assert {path: path.read_bytes() for path in Path("set").iterdir()} == files
