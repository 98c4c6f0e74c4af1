"""Selection of the matrix instruction that a kernel is generated for."""

import os
from dataclasses import replace

from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import (
    MATRIX_INSTRUCTIONS,
    NVIDIA_MMA,
    MatrixInstruction,
    find_matrix_instruction,
)
from darkcl.errors import UsageError
from darkcl.kernels.tensor import HALF_BYTES


def select_matrix_instruction(capabilities: Capabilities) -> MatrixInstruction:
    """Return the device's instruction, or else an emulation, for tests and DARKCL_FAMILY.

    If DARKCL_MATRIX_EMULATION names an instruction, return its emulation on any device.
    """
    name = os.environ.get("DARKCL_MATRIX_EMULATION")
    if not name:
        return find_matrix_instruction(capabilities) or _describe_emulation(NVIDIA_MMA)
    if name not in MATRIX_INSTRUCTIONS:
        raise UsageError(
            f"DARKCL_MATRIX_EMULATION must be one of {', '.join(MATRIX_INSTRUCTIONS)}, got {name!r}"
        )
    return _describe_emulation(MATRIX_INSTRUCTIONS[name])


def get_instruction_defines(instruction: MatrixInstruction) -> dict[str, int]:
    return {
        "MMA_M": instruction.m,
        "MMA_N": instruction.n,
        "MMA_K": instruction.k,
        "SUBGROUP_SIZE": instruction.subgroup_size,
        "OPERAND_LANES": instruction.operand_lanes,
        "A_WORDS": instruction.a_words,
        "B_WORDS": instruction.b_words,
        "C_FLOATS": instruction.c_floats,
        "C_ROWS": instruction.c_rows,
        "C_COLUMNS": instruction.c_columns,
    }


def _describe_emulation(instruction: MatrixInstruction) -> MatrixInstruction:
    line_count = (instruction.m + instruction.n) * instruction.operand_copies
    return replace(
        instruction,
        header=instruction.emulation_header,
        scratch_bytes_per_subgroup=line_count * instruction.k * HALF_BYTES,
    )
