import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.toy_models import (
    GREEN,
    RED,
    list_detected_cells,
    render_patches,
    save_color_classifier,
)

from darkcl.cli.main import main

IMAGE = render_patches({(0, 1): RED, (3, 2): GREEN})
CELLS = [(0, 1, "red"), (3, 2, "green")]


def save_image(name, pixels=IMAGE):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")
    return path


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def list_files(directory):
    return sorted(
        p.relative_to(directory).as_posix() for p in Path(directory).rglob("[!.]*") if p.is_file()
    )


def test_detect_writes_annotated_image_json_and_csv(detect, capsys):
    assert detect(save_image("a.png")) == 0
    assert list_files("darkcl-out") == ["a.csv", "a.json", "a.png"]
    (record,) = read_json("darkcl-out/a.json")
    assert list(record) == ["frame_id", "filename", "objects"]
    assert (record["frame_id"], record["filename"]) == (1, "a.png")
    assert list_detected_cells(record["objects"]) == CELLS
    boxes = {row["name"]: (row["left"], row["bottom"]) for row in read_csv("darkcl-out/a.csv")}
    assert boxes == {"red": ("0.0", "48.0"), "green": ("120.0", "72.0")}
    changed = (np.asarray(Image.open("darkcl-out/a.png")) != IMAGE).any(axis=2)
    assert changed[47, :40].all()
    assert not changed[30:42, 5:35].any()
    out, err = capsys.readouterr()
    assert out in ("a.png: 1 red, 1 green\n", "a.png: 1 green, 1 red\n")
    assert all(word in err for word in ("Device:", "FPS", "network", "device memory"))


def test_named_files_hold_boxes_of_all_sources(detect):
    for name in "in/2.png", "in/10.png", "in/sub/2.png":
        save_image(name)
    assert detect("in", "--json", "all.json", "--csv", "all.csv", "--classes", "red") == 0
    assert [(r["frame_id"], Path(r["filename"]).as_posix()) for r in read_json("all.json")] == [
        (1, "in/2.png"),
        (2, "in/10.png"),
        (3, "in/sub/2.png"),
    ]
    assert [row["name"] for row in read_csv("all.csv")] == ["red"] * 3
    assert Path("darkcl-out/sub/2.png").is_file()


def test_json_goes_to_stdout(detect, capfd):
    assert detect(save_image("a.png"), "--json", "-", "--no-draw") == 0
    assert list_detected_cells(json.loads(capfd.readouterr().out)[0]["objects"]) == CELLS
    assert not Path("darkcl-out/a.png").exists()


@pytest.mark.parametrize(
    "name", ["my [1] 照片.JPG", "a.jpg.v2.Png", "no suffix", "x" * 250 + ".png"]
)
def test_unusual_file_names_are_read(detect, name):
    assert detect(save_image(f"shots [new]/{name}"), "--json", "a.json") == 0
    assert list_detected_cells(read_json("a.json")[0]["objects"]) == CELLS


def test_glob_works_below_directory_with_brackets(detect):
    for name in "shots [1]/a.png", "shots [1]/b.jpg", "shots [1]/deep/c.png":
        save_image(name)
    assert detect("shots [1]/**/*.png") == 0
    assert [name for name in list_files("darkcl-out") if "png" in name] == ["a.png", "deep/c.png"]


def test_unreadable_files_are_reported_and_skipped(detect, capsys):
    save_image("in/a.png"), save_image("in/d.png")
    Path("in/b.png").write_bytes(Path("in/a.png").read_bytes()[:80])
    Path("in/c.jpg").write_text("<html>")
    Path("in/._a.png").write_text("macOS metadata")
    assert detect("in", "gone.jpg", "--json", "all.json") == 1
    assert [Path(record["filename"]).name for record in read_json("all.json")] == ["a.png", "d.png"]
    errors = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error")]
    for line, name in zip(errors, ["gone.jpg", "b.png", "c.jpg"], strict=True):
        assert name in line


@pytest.mark.parametrize("name", ["notes.txt", "a.mp4", "a.jpg", "missing.png"])
def test_invalid_file_gives_one_error_and_keeps_earlier_result(detect, capsys, name):
    if name != "missing.png":
        Path(name).write_text("Not an image.\n" * 200)
    Path("old.json").write_text("[1]")
    assert detect(name, "--json", "old.json") == 1
    (error,) = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
    assert name in error
    assert set(list_files(".")) <= {name, "old.json"}
    assert read_json("old.json") == [1]


def test_inputs_with_equal_names_get_distinct_outputs(detect):
    names = ["a/x.png", "b/x.png", "b/x.jpg", "c/X.png", "c/x-2.png"]
    assert detect(*map(save_image, names)) == 0
    outputs = list_files("darkcl-out")
    assert len({name.lower() for name in outputs}) == 15
    records = [read_json(f"darkcl-out/{name}")[0] for name in outputs if name.endswith(".json")]
    assert sorted(Path(record["filename"]).as_posix() for record in records) == sorted(names)


@pytest.mark.parametrize("option", ["--out", "--json", "--csv"])
def test_input_is_rejected_as_output(detect, capsys, option):
    before = save_image("in/a.png").read_bytes()
    assert detect("in/a.png", option, "in/../in/a.png") == 1
    assert "is an input" in capsys.readouterr().err
    assert Path("in/a.png").read_bytes() == before


def test_outputs_among_inputs_are_marked_and_not_read_again(detect):
    before = save_image("in/a.png").read_bytes()
    Path("in/a.json").write_text("labels")
    for _ in range(2):
        assert detect("in", "--out", "in") == 0
    assert list_files("in") == ["a.darkcl.csv", "a.darkcl.json", "a.darkcl.png", "a.json", "a.png"]
    assert (Path("in/a.png").read_bytes(), Path("in/a.json").read_text()) == (before, "labels")


def test_output_directory_inside_input_directory_keeps_its_images(detect):
    save_image("in/a.png")
    user_image = save_image("in/out/a.png", IMAGE[::-1]).read_bytes()
    listings = []
    for _ in range(2):
        assert detect("in", "--out", "in/out", "--crops", "--json", "all.json") == 0
        listings.append(list_files("in"))
    assert (len(read_json("all.json")), listings[0]) == (2, listings[1])
    assert Path("in/out/a.png").read_bytes() == user_image


def test_second_run_on_working_directory_skips_earlier_outputs(detect):
    save_image("a.png")
    assert [detect("."), detect("."), detect("**/*.png")] == [0, 0, 0]
    assert list_files("darkcl-out") == ["a.csv", "a.json", "a.png"]


def test_named_output_is_replaced_in_format_of_its_suffix(detect):
    Path("new.JPG").write_text("old")
    assert detect(save_image("a.png"), "--out", "new.JPG") == 0
    assert Image.open("new.JPG").format == "JPEG"


@pytest.mark.parametrize(
    "options",
    [
        ["--out", "a.mp4"],
        ["--json", "x", "--csv", "x"],
        ["--classes", "blue"],
        ["--threshold", "nan"],
        ["--stride", "0"],
        ["--start", "1:00", "--end", "30"],
    ],
)
def test_usage_errors_precede_any_write(detect, options):
    assert detect(save_image("a.png"), *options) == 2
    assert list_files(".") == ["a.png"]


def test_class_and_file_names_are_escaped_in_every_output(detect, capsys):
    names = ['=SUM(A1),"x"\\', "<b>\x1b[2J../汽车"]
    Path("odd.names").write_text("\n".join(names), encoding="utf-8")
    assert detect(save_image("=a,'b'.png"), "--names", "odd.names", "--crops", "--out", "o") == 0
    assert {record["name"] for record in read_json("o/=a,'b'.json")[0]["objects"]} == set(names)
    rows = read_csv("o/=a,'b'.csv")
    assert {row["name"] for row in rows} == {"'" + names[0], names[1]}
    assert rows[0]["filename"] == "'=a,'b'.png"
    assert "\x1b" not in "".join(capsys.readouterr())
    assert [Image.open(crop).size for crop in Path("o/=a,'b'.crops").iterdir()] == [(40, 24)] * 2


def test_classify_prints_and_saves_predictions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_image("in/a.png", np.full((9, 9, 3), GREEN, np.uint8))
    Path("in/b.png").touch()
    options = ["--model", str(save_color_classifier(tmp_path)), "--top", "1"]
    assert main(["classify", "in", *options, "--json", "a.json", "--csv", "a.csv"]) == 1
    assert capsys.readouterr().out == f"{Path('in/a.png')}: green 57.6%\n"
    assert read_json("a.json")[0]["classes"][0]["name"] == read_csv("a.csv")[0]["name"] == "green"
