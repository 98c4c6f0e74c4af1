"""The parsers of .names, .data, image list, .tree and .map files, and their text encodings."""

import numpy as np
import pytest
from support.networks import TREE, format_cfg

from darkcl.errors import FormatError
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.data_file import read_data_file, read_path_list
from darkcl.frontends.darknet.importer import build_graph
from darkcl.frontends.darknet.names import read_names
from darkcl.frontends.darknet.tree import read_class_map, read_tree
from darkcl.utils.text import read_text

TEXT_AND_PARSER_BY_TYPE = {
    "cfg": (format_cfg("[maxpool] size=2\n"), lambda path: build_graph(read_cfg(path)).nodes),
    "names": ("traffic light\n车\n", read_names),
    "data": (
        "classes = 2\nnames = my set/a.names\n",
        lambda p: read_data_file(p).entries["names"].path,
    ),
    "list": ("a b.jpg\nc.jpg\n", lambda path: [entry.name for entry in read_path_list(path)]),
    "tree": (TREE, read_tree),
    "map": ("3\n0\n", lambda path: read_class_map(path, 4)),
}
TEXT_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blanks": lambda text: text.replace("\n", " \t\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last line end": str.rstrip,
}


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="file"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.mark.parametrize("file_type", TEXT_AND_PARSER_BY_TYPE)
@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_line_endings_bom_and_whitespace_are_ignored(file_type, variant, write_file):
    text, read = TEXT_AND_PARSER_BY_TYPE[file_type]
    assert read(write_file(TEXT_VARIANTS[variant](text))) == read(write_file(text))


@pytest.mark.parametrize("file_type", TEXT_AND_PARSER_BY_TYPE)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "gbk"])
def test_non_utf8_file_is_rejected(file_type, encoding, write_file):
    text, read = TEXT_AND_PARSER_BY_TYPE[file_type]
    with pytest.raises(FormatError, match=r"odd\.txt.*save it as UTF-8"):
        read(write_file(f"{text}\nkey=车".encode(encoding), "odd.txt"))


@pytest.mark.parametrize("file_type", TEXT_AND_PARSER_BY_TYPE)
def test_unreadable_path_error_names_path(file_type, tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(FormatError, match=path.name):
            TEXT_AND_PARSER_BY_TYPE[file_type][1](path)


def test_file_over_size_limit_is_rejected(write_file):
    with pytest.raises(FormatError, match="limit of 1 MB"):
        read_text(write_file("x" * (2**20 + 1)), max_bytes=2**20)


def test_name_count_is_checked_against_class_count(write_file, caplog):
    path = write_file("a\nb\nc\n")
    with pytest.raises(FormatError, match=r"3 names.*5 classes.*classes=3"):
        read_names(path, 5)
    assert read_names(path, 2) == ["a", "b"]
    assert "the first 2 are used" in caplog.text


def test_names_over_class_limit_are_rejected(write_file):
    with pytest.raises(FormatError, match="100001 names are over the limit of 100000"):
        read_names(write_file("a\n" * 100_001))


def test_empty_value_in_data_file_leaves_key_unset(write_file, caplog):
    assert read_data_file(write_file("classes=1\nvalid=\n")).find_file("valid") is None
    assert "file:2: 'valid=' has no value" in caplog.text


def test_data_file_paths_keep_spaces_and_drop_comments(write_file):
    train = write_file("", "my set/#1 [车].txt")
    data = read_data_file(
        write_file("# note\nClasses= 2 # two\ntrain = my set\\#1 [车].txt  # the list\n")
    )
    assert (data.get_integer("classes", 0), data.find_file("train"), data.find_file("valid")) == (
        2,
        train,
        None,
    )


def test_missing_file_error_names_data_file_line(write_file):
    with pytest.raises(FormatError, match=r"obj\.data:2: cannot find the train file 'gone\.txt'"):
        read_data_file(write_file("classes=1\ntrain=gone.txt", "obj.data")).find_file("train")


def test_listed_paths_resolve_from_working_directory_first(write_file, tmp_path, monkeypatch):
    for name in ("work/a.jpg", "set/a.jpg", "set/pictures/b.JPG"):
        write_file("", name)
    monkeypatch.chdir(tmp_path / "work")
    listed = read_path_list(write_file(f"a.jpg\n\npictures\\b.JPG\n{'x' * 5000}", "set/list.txt"))
    assert [entry.line for entry in listed] == [1, 3, 4]
    assert [entry.path and entry.path.resolve() for entry in listed] == [
        tmp_path / "work/a.jpg",
        tmp_path / "set/pictures/b.JPG",
        None,
    ]


def test_tree_multiplies_ancestor_probabilities(write_file):
    tree = read_tree(write_file(TREE))
    assert tree.group_sizes == (2, 3, 2, 1)
    conditional = np.float32([0.8, 0.2, 0.5, 0.3, 0.2, 0.9, 0.1, 1.0])
    expected = [0.8, 0.2, 0.4, 0.24, 0.16, 0.36, 0.04, 0.24]
    np.testing.assert_allclose(
        tree.compute_absolute_probabilities(conditional), expected, rtol=1e-6
    )


@pytest.mark.parametrize("line", ["b 1", "b -2", "b", "b c"])
def test_invalid_tree_error_names_line(line, write_file):
    with pytest.raises(FormatError, match="file:2: "):
        read_tree(write_file(f"a -1\n{line}"))


def test_class_map_rejects_out_of_range_id(write_file):
    with pytest.raises(FormatError, match="file:2: expected a class from 0 to 3"):
        read_class_map(write_file("0\n4\n"), 4)
