"""A kernel launch as plain data, and the one function that builds it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import MatrixInstruction
from darkcl.kernels.template import Define, render_source
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.utils.integers import ceil_div, round_up

Argument: TypeAlias = Storage | np.generic
ArgumentLike: TypeAlias = Argument | TensorView | BufferSlice | int | float | None

DEFAULT_WORK_GROUP_SIZE = 128
_TASKS_PER_CORE = 4


@dataclass(frozen=True)
class Launch:
    """`flops` and `bytes_accessed` are the operation's minimum, for profiles."""

    entry: str
    source: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    arguments: tuple[Argument, ...]
    flops: int = 0
    bytes_accessed: int = 0
    label: str = ""
    uses_matrix_instruction: bool = False


class Grid(NamedTuple):
    """A launch's sizes, and the defines that describe them to the kernel."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    defines: Mapping[str, int]

    @staticmethod
    def for_items(capabilities: Capabilities, item_count: int) -> "Grid":
        """Return the grid of an ELEMENTWISE_KERNEL, which loops over independent items."""
        if capabilities.is_gpu:
            work_group_size = min(DEFAULT_WORK_GROUP_SIZE, capabilities.max_group_size)
            worker_count = round_up(item_count, work_group_size)
        else:
            work_group_size = 1
            worker_count = min(item_count, _TASKS_PER_CORE * capabilities.compute_units)
        defines = {"ITEM_COUNT": item_count, "WORKER_COUNT": worker_count}
        return Grid((worker_count,), (work_group_size,), defines)

    @staticmethod
    def for_work_groups(count: int, size: int, count_y: int | None = None) -> "Grid":
        """Return `count` work-groups of `size` work-items, or `count_y` rows of them."""
        defines = {"WORK_GROUP_SIZE": size}
        if count_y is None:
            return Grid((count * size,), (size,), defines)
        return Grid((count * size, count_y), (size, 1), defines)

    @staticmethod
    def for_tasks(task_count: int) -> "Grid":
        """Return the grid of a CPU_KERNEL, in which each work-group is one work-item."""
        return Grid.for_work_groups(task_count, size=1)


def build_launch(
    template: str,
    entry: str,
    capabilities: Capabilities,
    grid: Grid,
    *,
    defines: Mapping[str, Define],
    arguments: Sequence[ArgumentLike],
    flops: int = 0,
    bytes_accessed: int | None = None,
    matrix_instruction: MatrixInstruction | None = None,
) -> Launch:
    """Build the launch of the kernel `entry` in `template`. See `render_source` for the defines.

    Of the `arguments`, a TensorView is passed as its storage, a BufferSlice as its storage and its
    offset, and a Python number as 32 bits; None is omitted. `bytes_accessed` defaults to the size
    of the TensorViews.
    """
    if bytes_accessed is None:
        bytes_accessed = sum(value.nbytes for value in arguments if isinstance(value, TensorView))
    return Launch(
        entry,
        render_source(template, capabilities, {**defines, **grid.defines}, matrix_instruction),
        global_size=grid.global_size,
        local_size=grid.local_size,
        arguments=tuple(_convert_arguments(arguments)),
        flops=flops,
        bytes_accessed=bytes_accessed,
        uses_matrix_instruction=matrix_instruction is not None,
    )


def get_reduction_size(capabilities: Capabilities, max_size: int = 256) -> int:
    """Return the size of a work-group for `include/reduce.cl`: a power of two, or 1 on a CPU."""
    if not capabilities.is_gpu:
        return 1
    limit = max(min(max_size, capabilities.max_group_size), 1)
    return 1 << (limit.bit_length() - 1)


def get_reduction_count(capabilities: Capabilities, item_count: int) -> int:
    """Return enough work-groups to fill the device, for a FOR_EACH_INDEX loop over the items."""
    needed_count = ceil_div(item_count, get_reduction_size(capabilities))
    return min(needed_count, _TASKS_PER_CORE * capabilities.compute_units)


def count_vector_items(capabilities: Capabilities, view: TensorView) -> int:
    """Return the items of a kernel that takes one vector of channels of one pixel at a time."""
    return view.pixel_count * ceil_div(view.channels, capabilities.vector_size)


def _convert_arguments(values: Sequence[ArgumentLike]) -> Iterator[Argument]:
    for value in values:
        if isinstance(value, TensorView):
            yield value.storage
        elif isinstance(value, BufferSlice):
            yield from (value.storage, np.int32(value.offset))
        elif isinstance(value, float):
            yield np.float32(value)
        elif isinstance(value, int | np.signedinteger):
            yield np.int32(value)
        elif value is not None:
            yield value
