"""cfg and names files with mistakes, through `darkcl.load`."""

import pytest
from support.toy_models import GREEN, RED, render_patches, save_patch_detector

import darkcl

IMAGE = render_patches({(0, 1): RED, (3, 2): GREEN})


@pytest.fixture
def load_edited(tmp_path):
    """Load the patch detector after replacing the bytes `old` of its cfg with `new`."""

    def load_model(old, new):
        cfg = save_patch_detector(tmp_path)
        content = cfg.read_bytes()
        assert old in content
        cfg.write_bytes(content.replace(old, new, 1))
        return darkcl.load(cfg, precision="fp32")

    return load_model


@pytest.fixture
def load_names(patch_cfg, tmp_path):
    def load_model_names(text):
        (tmp_path / "my.names").write_text(text)
        return darkcl.load(patch_cfg, names=tmp_path / "my.names", precision="fp32").names

    return load_model_names


@pytest.mark.parametrize(
    ("section", "line"),
    [
        ("[net]", "recipe=modern"),
        ("[net]", "zoom=0.5,1.5"),
        ("[net]", "mosaic_share=0.5"),
        ("[net]", "mixup_share=0.5"),
        ("[net]", "mixing_until=0.5"),
        ("[net]", "turn=0.5"),
        ("[net]", "grey=0.5"),
        ("[net]", "contrast=2"),
        ("[yolo]", "recipe=modern"),
    ],
)
def test_misplaced_extension_key_gets_its_valid_form(load_edited, caplog, section, line):
    load_edited(section.encode(), f"{section}\n{line}".encode())
    [message] = caplog.messages
    assert f"write the line as '#darkcl {line}'" in message


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        (b"activation=linear", b"activation=", "activation"),
        (b"activation=linear", b"activation = # linear", "activation"),
        (b"stride=8", b"stride=", "stride"),
        (b"mask=0", b"mask=,", "mask"),
        (b"anchors=8,8", b"anchors= ", "anchors"),
        (b"[net]", b"[net]\nletter_box=", "letter_box"),
    ],
)
def test_empty_cfg_value_is_an_error(load_edited, old, new, key):
    with pytest.raises(darkcl.DarkclError, match=rf"patches\.cfg:\d+: '{key}' has no value"):
        load_edited(old, new)


@pytest.mark.parametrize(
    "comment", ["réglé à 8".encode("latin-1"), "车辆检测".encode("gbk"), "表示".encode("shift_jis")]
)
@pytest.mark.parametrize(
    ("old", "template"),
    [(b"[net]", b"# %s\n[net]"), (b"[yolo]", b"[yolo] ;%s"), (b"stride=8", b"stride=8 #%s")],
)
def test_cfg_comment_may_have_any_encoding(load_edited, caplog, comment, old, template):
    assert sorted(load_edited(old, template % comment).detect(IMAGE).labels) == ["green", "red"]
    assert not caplog.messages


def test_invalid_utf8_outside_a_comment_is_an_error(load_edited):
    with pytest.raises(darkcl.DarkclError, match=r"patches\.cfg:\d+: not UTF-8"):
        load_edited(b"stride=8", b"stride\xa0=8")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"[net]", b"[net]\nbatch=65537", "batch=65537 is over the limit of 65536"),
        (b"[net]", b"[net]\nsubdivisions=65537", "subdivisions=65537 is over the limit of 65536"),
        (b"classes=2", b"classes=100001", "classes=100001 is over the limit of 100000"),
        (b"num=1", b"num=1025", "num=1025 is over the limit of 1024"),
        (b"mask=0", b"mask=" + b"0," * 1025, "1025 anchors; the limit is 1024"),
        (b"stride=8", b"stride=4097", "stride=4097 is over the limit of 4096"),
    ],
    ids=["batch", "subdivisions", "classes", "num", "mask", "stride"],
)
def test_cfg_value_over_limit_is_rejected(load_edited, old, new, message):
    with pytest.raises(darkcl.DarkclError, match=message):
        load_edited(old, new)


def test_batch_at_its_limit_loads(load_edited):
    assert len(load_edited(b"[net]", b"[net]\nbatch=65536").detect(IMAGE)) == 2


@pytest.mark.parametrize(
    ("text", "expected_names", "message"),
    [
        ("\ngreen\n", ["0", "green"], "my.names:1: this blank line is class 0, as in Darknet"),
        ("red\n \ngreen\n", ["red", "green"], "my.names:2: this blank line is skipped"),
        ("red\ngreen\n\nblue\n", ["red", "green"], "the first 2 are used"),
    ],
)
def test_class_count_resolves_blank_line_in_names(
    load_names, caplog, text, expected_names, message
):
    assert load_names(text) == expected_names
    assert message in caplog.text


def test_trailing_blank_lines_in_names_are_ignored(load_names, caplog):
    assert load_names("red\ngreen\n\n \n") == ["red", "green"]
    assert not caplog.messages


def test_ambiguous_blank_line_in_names_is_an_error(load_names):
    with pytest.raises(darkcl.DarkclError, match=r"my\.names:2: .* class ids ambiguous"):
        load_names("red\n\ngreen\nblue\n")
