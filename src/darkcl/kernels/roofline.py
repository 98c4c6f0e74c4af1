"""Microbenchmarks of a device's peak rates, which kernels are compared with."""

from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import MatrixInstruction
from darkcl.kernels.launch import DEFAULT_WORK_GROUP_SIZE, Grid, Launch, build_launch
from darkcl.kernels.tensor import FLOAT_BYTES, Storage

_CHAIN_COUNT = 12  # independent accumulators, enough to fill the pipelines
_MAX_COPY_BYTES = 2**28  # far more than any cache holds
_COPY_ITEM_BYTES = 16


def build_multiply_add_benchmark(capabilities: Capabilities) -> Launch:
    width = 1 if capabilities.is_gpu else capabilities.vector_width
    iteration_count = 2**13 if capabilities.is_gpu else 2**18
    return _build_arithmetic_benchmark(capabilities, iteration_count, width, item_flops=2 * width)


def build_matrix_benchmark(capabilities: Capabilities) -> Launch | None:
    """Return None if the device has no matrix instruction."""
    instruction = capabilities.matrix_instruction
    if instruction is None:
        return None
    width = instruction.c_floats
    return _build_arithmetic_benchmark(
        capabilities, 2**10, width, item_flops=2 * width * instruction.k, instruction=instruction
    )


def build_copy_benchmark(capabilities: Capabilities) -> Launch:
    max_size = min(_MAX_COPY_BYTES, capabilities.max_allocation, capabilities.memory // 16)
    item_count = max_size // _COPY_ITEM_BYTES
    size = item_count * _COPY_ITEM_BYTES
    return build_launch(
        "roofline.cl",
        "copy",
        capabilities,
        Grid.for_items(capabilities, item_count),
        defines={"COPY": True},
        arguments=[Storage(size, persistent=True), Storage(size, persistent=True)],
        bytes_accessed=2 * size,
    )


def _build_arithmetic_benchmark(
    capabilities: Capabilities,
    iteration_count: int,
    width: int,
    *,
    item_flops: int,
    instruction: MatrixInstruction | None = None,
) -> Launch:
    """`item_flops` is the work of one work-item on one accumulator of `width` floats."""
    work_group_count = capabilities.compute_units * (16 if capabilities.is_gpu else 4)
    work_group_size = 1
    if capabilities.is_gpu:
        work_group_size = min(DEFAULT_WORK_GROUP_SIZE, capabilities.max_group_size)
    item_count = work_group_count * work_group_size
    return build_launch(
        "roofline.cl",
        "matrix_product" if instruction else "multiply_add",
        capabilities,
        Grid.for_work_groups(work_group_count, work_group_size),
        defines={
            "MATRIX_PRODUCT": True if instruction else None,
            "CHAIN_COUNT": _CHAIN_COUNT,
            "ITERATION_COUNT": iteration_count,
            "WIDTH": width,
        },
        arguments=[Storage(FLOAT_BYTES * width * item_count, persistent=True)],
        flops=item_count * iteration_count * _CHAIN_COUNT * item_flops,
        matrix_instruction=instruction,
    )
