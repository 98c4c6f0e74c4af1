"""Assembly of a program's source from `.cl` templates and defines."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import MatrixInstruction
from darkcl.kernels.matrix.instructions import get_instruction_defines
from darkcl.kernels.tensor import TensorView, get_element_type

Define: TypeAlias = (
    int | float | str | Sequence[int] | Sequence[float] | TensorView | np.dtype[np.void] | None
)

_PACKAGE_DIRECTORY = Path(__file__).parent
_INCLUDE_DIRECTIVE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_FIELD_TYPES = {"float32": "float", "int32": "int", "uint32": "uint"}


def render_source(
    template: str,
    capabilities: Capabilities,
    defines: Mapping[str, Define],
    matrix_instruction: MatrixInstruction | None = None,
) -> str:
    """Return the defines, `include/prelude.cl`, the instruction's header and then the template.

    `template` and the paths in `#include` directives are relative to this package. By its type, a
    define named `x` becomes:

    - a number, or a sequence of numbers: a literal or an initializer list;
    - a string: that identifier. Other text is rejected, so no user input reaches the compiler;
    - a TensorView: x_TYPE, x_OFFSET and so on, for the macros of the prelude;
    - a structured dtype: `typedef struct {...} x;`
    - None: nothing.
    """
    all_defines: dict[str, Define] = {
        "GPU": capabilities.is_gpu,
        # OpenCL promises no accuracy for native functions; the known vendors' hardware has it.
        "NATIVE_MATH": capabilities.is_gpu and capabilities.vendor != "other",
        "VECTOR_SIZE": capabilities.vector_size,
        "NVIDIA_ARCH": capabilities.nvidia_arch,
        **defines,
    }
    paths = ["include/prelude.cl", template]
    if matrix_instruction:
        all_defines |= get_instruction_defines(matrix_instruction)
        paths.insert(1, matrix_instruction.header)

    lines = [f"// {template}"]
    for name, value in all_defines.items():
        if isinstance(value, TensorView):
            lines += _format_view_defines(name, value)
        elif isinstance(value, np.dtype):
            lines.append(format_struct(name, value))
        elif value is not None:
            lines.append(f"#define {name} {_format_literal(value)}")
    return "\n".join([*lines, *map(_read_template, paths)])


def format_struct(name: str, dtype: np.dtype[np.void]) -> str:
    """Return the typedef of a packed dtype. All fields have 32 bits, so C adds no padding."""
    lines = ["typedef struct {"]
    for field_name in dtype.names or ():
        field_dtype = dtype[field_name]
        dimensions = "".join(f"[{length}]" for length in field_dtype.shape)
        lines.append(f"  {_FIELD_TYPES[field_dtype.base.name]} {field_name}{dimensions};")
    return "\n".join([*lines, f"}} {name};"])


def _format_view_defines(name: str, view: TensorView) -> list[str]:
    properties = {
        "TYPE": get_element_type(half=view.half),
        "HALF": int(view.half),
        "BATCH": view.batch,
        "HEIGHT": view.height,
        "WIDTH": view.width,
        "CHANNELS": view.channels,
        "OFFSET": view.offset,
        "PIXEL_STRIDE": view.pixel_stride,
        "ROW_STRIDE": view.row_stride,
        "BATCH_STRIDE": view.batch_stride,
    }
    return [f"#define {name}_{suffix} {value}" for suffix, value in properties.items()]


def _format_literal(value: int | float | str | Sequence[int] | Sequence[float]) -> str:
    if isinstance(value, float):
        return f"({value:.9e}f)"
    if isinstance(value, str):
        if not _IDENTIFIER.fullmatch(value):
            raise ValueError(f"a string define must be an identifier, got {value!r}")
        return value
    if not isinstance(value, int) and isinstance(value, Sequence):  # the second check is slow
        return "{" + ", ".join(map(_format_literal, value)) + "}"
    return str(int(value)) if value >= 0 else f"({value})"


@cache
def _read_template(path: str) -> str:
    text = (_PACKAGE_DIRECTORY / path).read_text("utf-8")
    return _INCLUDE_DIRECTIVE.sub(lambda directive: _read_template(directive[1]), text)
