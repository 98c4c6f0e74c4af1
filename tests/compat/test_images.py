import json
import re
import subprocess
import sys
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

pytestmark = pytest.mark.usefixtures("model_directory")

TEST = "detector test obj.data patches.cfg patches.weights -dont_show"
TWO_BOX_LINES = (
    "red: 100%\t(left_x:   40   top_y:   48   width:   40   height:   24)\n"
    "green: 100%\t(left_x:  120   top_y:    0   width:   40   height:   24)\n"
)


def strip_timings(text):
    return re.sub(r"\d+\.\d{6} (milli-)?seconds", "T", text).replace("  -0", "   0")


def read_results(name="result.json"):
    return [
        (f["filename"], list_detected_cells(f["objects"]))
        for f in json.loads(Path(name).read_text())
    ]


def test_single_image_gives_darknet_lines_and_files(darknet):
    status, out, _ = darknet(TEST, "two.png -ext_output -out result.json")
    assert status == 0
    assert (
        strip_timings(out)
        == f" Detection layer: 1 - type = 28 \ntwo.png: Predicted in T.\n{TWO_BOX_LINES}"
    )
    assert read_results() == [("two.png", [(1, 2, "red"), (3, 0, "green")])]
    drawn, original = (np.asarray(Image.open(n), int) for n in ("predictions.jpg", "two.png"))
    assert np.abs(drawn - original).max() > 200


def test_each_stdin_path_follows_a_prompt(darknet):
    out = strip_timings(darknet(TEST, stdin=b"white.png\ntwo.png\nwhite.png").out)
    prefix = "Enter Image Path:  Detection layer: 1 - type = 28 \n"
    white = f"{prefix}white.png: Predicted in T.\nred: 100%\ngreen: 100%\n"
    two = f"{prefix}two.png: Predicted in T.\nred: 100%\ngreen: 100%\n"
    assert out == f"{white}{two}{white}Enter Image Path: "


def test_prompt_is_flushed_before_next_path_is_read():
    script = "import sys; from darkcl.compat.command.main import main; sys.exit(main())"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, *TEST.split()], **pipes) as child:

        def read_until_prompt():
            text = b""
            while not text.endswith(b"Enter Image Path: "):
                text += (more := child.stdout.read1())
                assert more
            return text

        read_until_prompt()
        for name, size in ("a.png", (64, 64)), ("b.png", (96, 48)):
            Image.new("RGB", size).save(name)
            child.stdin.write(f"{name}\n".encode())
            child.stdin.flush()
            assert f"{name}: Predicted".encode() in read_until_prompt()
            assert Image.open("predictions.jpg").size == size
        child.stdin.close()
        assert child.wait() == 0


def test_files_with_bom_and_crlf_give_same_result(darknet):
    name = "照片 [1].jpg.d/a b.JPG"
    Path(name).parent.mkdir()
    Path(name).write_bytes(Path("two.png").read_bytes())
    for file in map(Path, ("obj.data", "patches.cfg", "patches.names")):
        file.write_text("\ufeff" + file.read_text().replace("\n", " \r\n\r\n"), "utf-8", newline="")
    image_list = f'\ufefftwo.png \r\n\r\n"{name}"\r\n{name.replace("/", chr(92))}\r\n'
    status, out, _ = darknet(TEST, "-ext_output\r", stdin=image_list.encode())
    assert (status, strip_timings(out).count(TWO_BOX_LINES)) == (0, 3)


def test_utf16_input_is_reported(darknet):
    status, _, err = darknet(TEST, stdin="two.png\r\n".encode("utf-16"))
    assert (status, "stdin" in err, "UTF-8" in err) == (1, True, True)
    Path("obj.data").write_text("names=patches.names", "utf-16")
    assert "obj.data: not UTF-8" in darknet(TEST, "two.png").err


def test_paths_resolve_relative_to_data_file(darknet, model_directory, monkeypatch):
    (model_directory / "away").mkdir()
    monkeypatch.chdir("away")
    line = "detector test ../obj.data ../patches.cfg -dont_show -ext_output"
    assert TWO_BOX_LINES in strip_timings(darknet(line, stdin=b"two.png\n").out)


def test_rotated_cmyk_and_palette_images_give_upright_boxes(darknet):
    image, exif = Image.open("two.png"), Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save("rotated.jpg", exif=exif, quality=95)
    image.convert("CMYK").save("cmyk.tif")
    image.convert("P").save("palette.bmp")
    darknet(TEST, "rotated.jpg cmyk.tif palette.bmp -out result.json")
    assert [cells for _, cells in read_results()] == [[(1, 2, "red"), (3, 0, "green")]] * 3


def test_unreadable_image_is_reported_and_skipped(darknet):
    Path("bad.jpg").write_text("<html>")
    status, out, err = darknet(TEST, "-out result.json", stdin=b"bad.jpg\ngone.png\ntwo.png\n")
    assert (status, out.count("Predicted"), [name for name, _ in read_results()]) == (
        1,
        1,
        ["two.png"],
    )
    assert "bad.jpg" in err
    assert "gone.png" in err


def test_class_names_are_escaped_and_dont_show_is_hidden(darknet):
    name = 'a"b\\<i>\x1b[2J %s'
    Path("patches.names").write_text(f"{name}\ndont_show green\n")
    out = darknet(TEST, "two.png -out result.json").out
    assert read_results() == [("two.png", [(1, 2, name)])]
    assert out.endswith('.\na"b\\<i>\\x1b[2J %s: 100%\n')


@pytest.mark.parametrize(
    ("file", "change", "status", "message"),
    [
        ("patches.names", lambda _: b"red\n", 1, "1 names, but the model has 2"),
        ("patches.names", lambda text: text + b"blue\n", 0, "the first 2 are used"),
        ("patches.weights", lambda data: data[:-4], 1, "the cfg needs"),
        ("patches.weights", lambda _: b"<!DOCTYPE html>" * 9, 1, "a web page"),
        ("patches.cfg", lambda text: text.replace(b"linear", b"linaer"), 1, "mean linear"),
        ("patches.cfg", lambda text: text.replace(b"[net]", b"[net]\nbatch=64#1"), 0, "Device"),
    ],
)
def test_model_files_are_validated(darknet, file, change, status, message):
    Path(file).write_bytes(change(Path(file).read_bytes()))
    result = darknet(TEST, "two.png")
    assert (result.status, "green: 100%" in result.out) == (status, not status)
    assert message in result.err


def test_no_input_is_overwritten(darknet):
    Image.open("two.png").save("predictions.jpg")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for out in "two.png", "obj.data", "patches.names":
        assert darknet(TEST, f"-out {out}", stdin=b"two.png\n").status == 1
    assert darknet(TEST, "predictions.jpg").status == 0
    after = {path: path.read_bytes() for path in Path().iterdir()}
    assert after.pop(Path("predictions.darkcl.jpg"))
    assert after == before


def test_save_labels_writes_best_class_of_each_box(darknet):
    Path("VOC/JPEGImages").mkdir(parents=True)
    Image.open("white.png").save("VOC/JPEGImages/w.webp", lossless=True)
    assert darknet(TEST, "-save_labels two.png VOC/JPEGImages/w.webp").status == 0
    lines = sorted(Path("two.txt").read_text().splitlines())
    assert lines == ["0 0.3750 0.6250 0.2500 0.2500", "1 0.8750 0.1250 0.2500 0.2500"]
    assert Path("VOC/labels/w.txt").read_text() == "0 0.6250 0.3750 0.2500 0.2500\n"


def test_save_labels_overwrites_no_image_or_other_label(darknet):
    Image.open("white.png").save("two.bmp")
    Image.open("white.png").save("odd.txt", "PNG")
    status, _, err = darknet(TEST, "-save_labels two.png two.bmp odd.txt")
    assert (status, err.count("no labels for")) == (1, 2)
    assert len(Path("two.txt").read_text().splitlines()) == 2
    assert Image.open("odd.txt").size == (160, 96)


def test_letter_box_flag_is_applied(darknet):
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[:32, 32:64] = RED
    Image.fromarray(pixels).save("wide.png")
    out = strip_timings(darknet(TEST, "wide.png -letter_box -ext_output -thresh 0.9").out)
    assert out.endswith(".\nred: 100%\t(left_x:   32   top_y:    0   width:   32   height:   32)\n")


def test_detect_reads_names_from_coco_data(darknet):
    status, out, _ = darknet("detect patches.cfg patches.weights two.png -dont_show")
    assert (status, out.endswith("red: 100%\ngreen: 100%\n")) == (0, True)
    Path("cfg").mkdir()
    Path("cfg/coco.data").write_text("names=cfg/coco.names")
    Path("cfg/coco.names").write_text("rot\ngrün\n", "utf-8")
    assert darknet("detect patches.cfg two.png -dont_show").out.endswith("rot: 100%\ngrün: 100%\n")


def test_missing_display_is_reported_and_ignored(darknet, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("other systems always have a display")
    monkeypatch.delenv("DISPLAY", raising=False)
    status, out, err = darknet("detector test obj.data patches.cfg two.png")
    assert (status, "red: 100%" in out, "No window" in err) == (0, True, True)


def test_yolo_test_prints_seconds(darknet):
    out = darknet("yolo test patches.cfg patches.weights two.png -dont_show").out
    assert re.search(r"two.png: Predicted in \d+\.\d{6} seconds.\nred: 100%\n", out)


def test_classifier_predict_and_valid_print_darknet_lines(darknet, model_directory):
    save_color_classifier(model_directory)
    for name, color in ("a_red", RED), ("b_green", GREEN), ("c_blue", RED):
        Image.new("RGB", (12, 9), color).save(f"{name}.png")
    Path("valid.txt").write_text("a_red.png\nc_blue.png\nb_green.png\n")
    Path("c.data").write_text("classes=3\nlabels=colours.names\nvalid=valid.txt\ntop=2\n")
    out = strip_timings(darknet("classifier predict c.data colours.cfg b_green.png").out)
    assert re.fullmatch(r"8 8\nb_green.png: Predicted in T.\ngreen: 0.576\d{3}\nred: 0.21.*\n", out)
    out = darknet("classifier predict c.data colours.cfg -t 1", stdin=b"a_red.png\n").out
    assert re.search(r"seconds.\nred: 0.576\d{3}\nEnter Image Path: $", out)
    assert darknet("classify colours.cfg a_red.png").out.count(": 0.") == 3
    assert darknet("classifier valid c.data colours.cfg").out.splitlines()[-2:] == [
        "1: top 1: 0.500000, top 2: 0.500000",
        "2: top 1: 0.666667, top 2: 0.666667",
    ]
    assert darknet("detector test c.data colours.cfg a_red.png").status == 2
    assert darknet("classifier predict obj.data patches.cfg two.png").status == 2


def test_image_without_objects_has_no_box_lines(darknet):
    Image.fromarray(render_patches({})).save("black.png")
    assert darknet(TEST, "black.png -out result.json").out.endswith("milli-seconds.\n")
    assert read_results() == [("black.png", [])]
