import re
from pathlib import Path

import numpy as np
import pytest

import darkcl.kernels
from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import Grid, build_launch
from darkcl.kernels.matrix.instructions import select_matrix_instruction
from darkcl.kernels.template import format_struct, render_source
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView

PACKAGE_DIRECTORY = Path(darkcl.kernels.__file__).parent
TEMPLATES = {
    path.relative_to(PACKAGE_DIRECTORY).as_posix(): path.read_text()
    for path in PACKAGE_DIRECTORY.rglob("*.cl")
}


def test_templates_document_defines_and_fit_100_columns():
    for name, text in TEMPLATES.items():
        assert "// Defines" in re.match(r"(//.*\n)*", text)[0], name
        assert max(map(len, text.splitlines())) <= 100, name


def test_referenced_template_paths_are_exactly_the_existing_ones():
    texts = [path.read_text() for path in PACKAGE_DIRECTORY.parent.rglob("*.py")]
    paths = re.findall(r'"([\w/]+\.cl)"', "".join([*texts, *TEMPLATES.values()]))
    assert set(paths) == set(TEMPLATES)


def test_string_define_must_be_an_identifier():
    with pytest.raises(ValueError, match="must be an identifier, got 'a; b'"):
        render_source("roofline.cl", Capabilities(), {"NAME": "a; b"})


def test_struct_is_generated_from_dtype():
    dtype = np.dtype([("count", np.uint32), ("matrix", np.float32, (2, 3))])
    expected = "typedef struct {\n  uint count;\n  float matrix[2][3];\n} Record;"
    assert format_struct("Record", dtype) == expected


def test_launch_converts_arguments_to_storages_and_32_bit_scalars():
    view, storage = TensorView.create_dense(1, 2, 3, 5, vector_size=8), Storage(64)
    arguments = [view, None, BufferSlice(storage, 4), 7, 0.5, np.uint32(9)]
    grid = Grid.for_tasks(3)
    launch = build_launch(
        "roofline.cl", "copy", Capabilities(), grid, defines={}, arguments=arguments
    )
    assert launch.arguments == (view.storage, storage, 4, 7, 0.5, 9)
    assert list(map(type, launch.arguments[2:])) == [np.int32, np.int32, np.float32, np.uint32]
    assert launch.bytes_accessed == view.nbytes


@pytest.mark.parametrize(("nvidia_arch", "is_native"), [(0, False), (70, False), (75, True)])
def test_matrix_instruction_selects_its_header(nvidia_arch, is_native):
    capabilities = Capabilities(nvidia_arch=nvidia_arch)
    source = render_source("roofline.cl", capabilities, {}, select_matrix_instruction(capabilities))
    assert (capabilities.matrix_instruction is not None) == is_native
    assert ("mma.sync" in source) == is_native
    assert "#define SUBGROUP_SIZE 32\n" in source
