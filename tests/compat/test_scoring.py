import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

MODEL = "obj.data patches.cfg patches.weights"


@pytest.fixture(autouse=True)
def write_labels(model_directory):
    """Label two.png with the two detected boxes, and white.png with one that is not detected."""
    Path("valid.txt").write_text("two.png\nwhite.png\n")
    Path("two.txt").write_text("0 .375 .625 .25 .25\n1 .875 .125 .25 .25\n")
    Path("white.txt").write_text("0 .125 .125 .25 .25\n")


def set_key(line):
    Path("obj.data").write_text(f"{line}\n{Path('obj.data').read_text()}")


def test_map_prints_darknets_report(darknet):
    status, out, _ = darknet(f"detector map {MODEL} -points 11 -iou_thresh 0.6 -thresh 0.5")
    assert status == 0
    assert " for conf_thresh = 0.50, TP = 2, FP = 2, FN = 1, average IoU = 50.00 % \n" in out
    assert " for conf_thresh = 0.50, precision = 0.50, recall = 0.67, F1-score = 0.57 \n" in out
    assert " IoU threshold = 60 %, used 11 Recall-points \n" in out
    assert out.splitlines()[-6].startswith(" mean average precision (mAP@0.60) = 0.")


def test_map_with_no_detections_is_zero(darknet):
    for name in "two.png", "white.png":
        Image.new("RGB", (32, 32)).save(name)
    out = darknet(f"detector map {MODEL}").out
    assert "detections_count = 0, unique_truth_count = 3" in out
    assert "= 0.000000, or 0.00 % \n" in out


def test_invalid_label_is_reported_with_its_line(darknet):
    Path("white.txt").write_text("\n2 .5 .5 .1 .1\n")
    status, _, err = darknet(f"detector map {MODEL}")
    assert (status, "white.txt:2: class 2" in err) == (1, True)


def test_map_reads_a_data_yaml(darknet):
    Path("data.yaml").write_text("val: valid.txt\nnames: [rot, gruen]\n")
    out = darknet("detector map data.yaml patches.cfg patches.weights").out
    assert "class_id = 1, name = gruen, ap = " in out


def test_recall_prints_cumulative_statistics(darknet):
    lines = darknet(f"detector recall {MODEL}").err.splitlines()[-2:]
    assert lines[0].startswith("    0     2     2\tRPs/Img: ")
    assert lines[1].startswith("    1     2     3\tRPs/Img: ")
    assert lines[1].endswith("\tIOU: 66.67%\tRecall:66.67%")


def read_confident_boxes(path):
    rows = [line.split() for line in Path(path).read_text().splitlines()]
    return [(r[0], [round(float(x)) for x in r[2:]]) for r in rows if float(r[1]) > 0.5]


def test_valid_writes_voc_files_without_needing_labels(darknet):
    Path("two.txt").unlink()
    Path("white.txt").unlink()
    Path("patches.names").write_text("red\n../green/x\n")
    assert darknet(f"detector valid {MODEL}").status == 0
    white = "white", [81, 25, 121, 49]
    assert read_confident_boxes("results/comp4_det_test_red.txt") == [
        ("two", [41, 49, 81, 73]),
        white,
    ]
    assert read_confident_boxes("results/comp4_det_test_.._green_x.txt") == [
        ("two", [121, 1, 160, 25]),
        white,
    ]


def test_valid_distinguishes_names_that_differ_after_a_dot(darknet):
    Path("two.png").rename("a.1.png")
    Path("white.png").rename("a.2.png")
    Path("valid.txt").write_text("a.1.png\ngone.png\na.2.png")
    status, _, err = darknet(f"detector valid {MODEL} -out x_")
    assert (status, "valid.txt:2" in err) == (1, True)
    assert [name for name, _ in read_confident_boxes("results/x_red.txt")] == ["a.1", "a.2"]


def test_valid_writes_coco_json(darknet):
    Path("two.png").rename("000042.png")
    Path("white.png").rename("COCO_val2014_000007.png")
    Path("valid.txt").write_text("000042.png\nCOCO_val2014_000007.png")
    set_key("eval=coco\nresults=out")
    darknet(f"detector valid {MODEL}")
    detections = [
        r for r in json.loads(Path("out/coco_results.json").read_text()) if r["score"] > 0.5
    ]
    assert sorted((r["image_id"], r["category_id"], *np.round(r["bbox"])) for r in detections) == [
        (7, 1, 80, 24, 40, 24),
        (7, 2, 80, 24, 40, 24),
        (42, 1, 40, 48, 40, 24),
        (42, 2, 120, 0, 40, 24),
    ]


@pytest.mark.parametrize(
    ("benchmark", "file", "text"),
    [
        ("imagenet", "imagenet-detection.txt", "\n2 2 0.99"),
        ("kitti", "kitti_results/data/two.txt", "red -1 -1 -10 40.000000 48.000000 80.000000 72.0"),
        (
            "bdd",
            "bdd_results.json",
            '"two.png", "category":"red", "bbox":[40.000000, 48.000000, 80',
        ),
    ],
)
def test_valid_writes_the_other_benchmarks_files(darknet, benchmark, file, text):
    set_key(f"eval={benchmark}")
    darknet(f"detector valid {MODEL}")
    assert text in Path("results", file).read_text()


def test_yolo_valid_reads_darknets_built_in_list(darknet):
    Path("data/voc").mkdir(parents=True)
    Path("data/voc/2007_test.txt").write_text("two.png\n")
    assert darknet("yolo valid patches.cfg patches.weights").status == 0
    assert read_confident_boxes("results/comp4_det_test_red.txt") == [("two", [41, 49, 81, 73])]


def test_calc_anchors_writes_anchors_and_class_counts(darknet):
    set_key("train=valid.txt")
    Path("white.txt").write_text("0 .5 .5 .5 .5\n")
    out = darknet("detector calc_anchors obj.data -num_of_clusters 2 -width 400 -height 80").out
    assert Path("anchors.txt").read_text() == "100, 20, 200, 40"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 2, 1"
    assert "\n avg IoU = 100.00 % \n" in out
    assert out.endswith("anchors = 100, 20, 200, 40\n")
    darknet("detector calcanchors obj.data patches.cfg -num_of_clusters 2")
    assert Path("anchors.txt").read_text() == "8.0000,8.0000, 16.0000,16.0000"


def test_paths_resolve_from_the_working_directory_first(darknet):
    Path("other").mkdir()
    for name in "obj.data", "white.png", "white.txt":
        Path("other", name).write_bytes(Path(name).read_bytes())
    Path("other/valid.txt").write_text("white.png\n")
    out = darknet("detector map other/obj.data patches.cfg patches.weights").out
    assert "unique_truth_count = 3" in out
