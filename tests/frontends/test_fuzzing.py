"""Arbitrary file contents either raise DarkclError or produce a valid result."""

import contextlib
import re
import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.networks import (
    FEATURES,
    HEADS,
    TREE,
    format_cfg,
    generate_weights_and_input,
    import_layers,
)

from darkcl.errors import DarkclError
from darkcl.frontends.darknet.cfg import parse_cfg, read_cfg
from darkcl.frontends.darknet.data_file import read_data_file, read_path_list
from darkcl.frontends.darknet.importer import SECTION_IMPORTERS, build_graph
from darkcl.frontends.darknet.names import read_names
from darkcl.frontends.darknet.tree import read_class_map, read_tree
from darkcl.frontends.darknet.weights import load_partial_weights, load_weights
from darkcl.selftest import reference

FUZZ_SETTINGS = settings(
    deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)

SEEDS = [
    format_cfg(*arguments)
    for arguments in [
        *FEATURES.values(),
        *HEADS.values(),
        ["[conv] filters=3 size=3 pad=1 [conv] filters=3 size=3 share_index=0 [connected] [cost]"],
        ["[conv] filters=4 stride=2 dilation=2 [dropout] dropblock=1 [sam] from=0 [local_avg]"],
    ]
]
KEYS = sorted({*re.findall(r"(\w+)=", "\n".join(SEEDS)), "stride_x", "map", "policy", "inputs"})
VALUES = st.one_of(
    st.integers(-3, 9).map(str),
    st.sampled_from(["", ",", ".", "-", "1,", "0,1", "-1,-2", ".5", "1e99", "nan", "9" * 5000]),
    st.sampled_from(["4096", "2147483647", "-2147483647", "1e-40", "-.5", "٣", "~x", "/", "a\0"]),
    st.text(max_size=4),
)
LINES = st.one_of(
    st.builds("{}={}".format, st.sampled_from(KEYS), VALUES),
    st.sampled_from([f"[{name}]" for name in SECTION_IMPORTERS]),
    st.text(max_size=5),
)


@st.composite
def mutate_cfg(draw):
    lines = draw(st.sampled_from(SEEDS)).split("\n")
    for _ in range(draw(st.integers(1, 3))):
        index = draw(st.integers(1, len(lines) - 1))
        if "=" in lines[index] and draw(st.booleans()):
            lines[index] = f"{lines[index].partition('=')[0]}={draw(VALUES)}"
        else:
            lines.insert(index + 1, draw(LINES))
    return "\n".join(lines)


@settings(FUZZ_SETTINGS, max_examples=500)
@given(mutate_cfg())
def test_mutated_cfg_imports_or_raises_located_error(tmp_path, text):
    (tmp_path / "tree").write_text(TREE)
    try:
        graph = build_graph(parse_cfg(text, tmp_path / "net.cfg"))
    except DarkclError as error:
        assert re.match(r".*net\.cfg:\d+: ", str(error))
        return
    sizes = [item.size for item in (*graph.parameters, *(node.shape for node in graph.nodes))]
    if max(sizes) < 10_000 and "4096" not in text:
        with np.errstate(all="ignore"):
            outputs = reference.compute_outputs(
                graph, *generate_weights_and_input(graph, batch_size=1)
            )
            rows = reference.decode_candidates(graph, outputs) if graph.is_detector else None
        assert rows is None or rows.shape[2] == 5 + graph.class_count


def read_data_and_its_files(path):
    data = read_data_file(path)
    return [data.find_file(key) for key in data.entries]


@pytest.mark.parametrize(
    "read",
    [
        read_cfg,
        read_data_and_its_files,
        read_path_list,
        read_names,
        read_tree,
        lambda p: read_class_map(p, 5),
    ],
)
@settings(FUZZ_SETTINGS, max_examples=40)
@given(
    st.binary(max_size=30)
    | st.lists(st.builds("{}{}{}".format, VALUES, st.sampled_from(" =\n"), VALUES), max_size=4)
    .map("\n".join)
    .map(str.encode)
)
def test_random_text_file_parses_or_raises_located_error(tmp_path, read, content):
    (tmp_path / "file").write_bytes(content)
    try:
        assert read(tmp_path / "file") is not None
    except DarkclError as error:
        assert str(error).startswith(str(tmp_path / "file"))


MODEL = import_layers("[convolutional] batch_normalize=1 [connected] [batchnorm]", 1, 1, 1)
VERSIONS = st.sampled_from([0, 1, 2, 1001, -1])


@settings(FUZZ_SETTINGS, max_examples=100)
@given(
    st.binary(max_size=12) | st.builds(struct.Struct("<3i").pack, VERSIONS, VERSIONS, VERSIONS),
    st.sampled_from([0, 3, 4, 8, 24, 28, 36, 48, 52, 53]).flatmap(
        lambda size: st.binary(min_size=size, max_size=size)
    ),
)
def test_random_weights_file_loads_finite_values_or_raises(tmp_path, header, rest):
    (tmp_path / "w").write_bytes(header + rest)
    for load in (load_weights, lambda *arguments: load_partial_weights(*arguments).weights):
        with contextlib.suppress(DarkclError):
            tensors = load(tmp_path / "w", MODEL).values()
            assert all(np.isfinite(t).all() for layer in tensors for t in layer.values())
