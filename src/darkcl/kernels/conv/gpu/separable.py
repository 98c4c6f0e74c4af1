"""One kernel for a separable chain on any GPU. It suits layers so small that launches dominate."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.chains import (
    Chain,
    count_chain_bytes,
    count_chain_flops,
    get_chain_arguments,
    get_chain_defines,
)
from darkcl.kernels.conv.gpu.common import (
    QUAD_BYTES,
    QUAD_CHANNELS,
    has_few_registers,
    pack_weight_matrix,
)
from darkcl.kernels.conv.problem import ConvKernels, KernelConfig
from darkcl.kernels.launch import Grid, build_launch
from darkcl.utils.integers import ceil_div, round_up

_BLOCK_SIDES = 1, 2, 4, 5, 8, 16
_MIN_WORK_GROUP_SIZE = 64
_MAX_WORK_GROUP_SIZE = 256
_MAX_LOCAL_BYTES = 48 * 1024
_MAX_ITEM_PIXELS = 4
_MAX_SPLIT_K = 16

# A rough model, from instruction counts and latencies rather than timings.
_FIRST_LOAD_CYCLES = 2000  # the wait of a kernel for its first loads, after its launch
_PHASE_CYCLES = 700  # a barrier, and a wait for memory
_LOAD_CYCLES = 300
_CONCURRENT_LOAD_COUNT = 8
_CYCLES_PER_DEPENDENT_INSTRUCTION = 2
_ISSUE_OVERHEAD_FACTOR = 1.3
_SUBGROUP_SIZE = 32
_MAX_RESIDENT_WORK_GROUPS = 4


class _Phase(NamedTuple):
    """A part of the kernel between two barriers. The last two counts are per item."""

    item_count: int
    instruction_count: int
    load_count: int


class _Block(NamedTuple):
    """The output pixels of a work-group. Sizes in quads are those of `separable.cl`."""

    chain: Chain
    height: int
    width: int
    work_group_size: int

    @property
    def source_quads(self) -> int:
        return ceil_div(self.chain[0].source.channels, QUAD_CHANNELS)

    @property
    def depthwise_quads(self) -> int:
        return ceil_div(self.chain[-2].target.channels, QUAD_CHANNELS)

    @property
    def target_quads(self) -> int:
        """This includes the padding lanes."""
        return round_up(self.chain[-1].target.channels, 8) // QUAD_CHANNELS

    @property
    def has_expansion(self) -> bool:
        return len(self.chain) == 3

    @property
    def block_pixels(self) -> int:
        return self.height * self.width

    @property
    def patch_pixels(self) -> int:
        """The size of the block's receptive field."""
        (kernel_y, kernel_x), (stride_y, stride_x) = self.chain[-2].kernel, self.chain[-2].stride
        return ((self.height - 1) * stride_y + kernel_y) * ((self.width - 1) * stride_x + kernel_x)

    @property
    def item_pixels(self) -> int:
        return min(self.block_pixels, _MAX_ITEM_PIXELS)

    @property
    def output_item_count(self) -> int:
        """The items of the last layer, before K is split."""
        return ceil_div(self.block_pixels, self.item_pixels) * self.target_quads

    @property
    def split_k(self) -> int:
        items_per_output = self.work_group_size // self.output_item_count
        return max(min(items_per_output, self.depthwise_quads // 2, _MAX_SPLIT_K), 1)

    @property
    def local_quads(self) -> tuple[int, int]:
        """The sizes of the two arrays that the phases write alternately."""
        patch_pixels = round_up(self.patch_pixels, 4)
        expansion_input = patch_pixels * self.source_quads if self.has_expansion else 0
        depthwise_input = patch_pixels * self.depthwise_quads
        depthwise_output = self.block_pixels * self.depthwise_quads
        partial_outputs = self.split_k * self.block_pixels * self.target_quads
        return max(expansion_input, depthwise_output), max(depthwise_input, partial_outputs)

    @property
    def local_bytes(self) -> int:
        return QUAD_BYTES * sum(self.local_quads)

    @property
    def work_group_count(self) -> int:
        target = self.chain[-1].target
        blocks_y, blocks_x = (
            ceil_div(target.height, self.height),
            ceil_div(target.width, self.width),
        )
        return target.batch * blocks_y * blocks_x

    def list_phases(self) -> list[_Phase]:
        tap_count = self.chain[-2].tap_count
        split_channels = QUAD_CHANNELS * ceil_div(self.depthwise_quads, self.split_k)
        pointwise_instructions = 30 + split_channels * (5 * self.item_pixels + 1)
        load_patch = _Phase(self.patch_pixels * self.source_quads, 40, 1)
        depthwise = _Phase(self.block_pixels * self.depthwise_quads, 40 + 6 * tap_count, tap_count)
        pointwise = _Phase(
            self.output_item_count * self.split_k, pointwise_instructions, split_channels
        )
        epilogue = _Phase(self.block_pixels * self.target_quads, 50 + 5 * self.split_k, 1)
        if not self.has_expansion:
            return [load_patch, depthwise, pointwise, epilogue]
        expansion = _Phase(
            item_count=ceil_div(self.patch_pixels, 4) * self.depthwise_quads,
            instruction_count=100 + 72 * self.source_quads,
            load_count=QUAD_CHANNELS * self.source_quads,
        )
        return [load_patch, expansion, depthwise, pointwise, epilogue]

    def estimate_cycles(self, capabilities: Capabilities) -> float:
        instruction_count = latency_cycles = 0
        for phase in self.list_phases():
            instruction_count += (
                round_up(phase.item_count, _SUBGROUP_SIZE) * phase.instruction_count
            )
            item_cycles = _CYCLES_PER_DEPENDENT_INSTRUCTION * phase.instruction_count
            item_cycles += _LOAD_CYCLES * (phase.load_count // _CONCURRENT_LOAD_COUNT)
            iteration_count = ceil_div(phase.item_count, self.work_group_size)
            latency_cycles += _PHASE_CYCLES + iteration_count * item_cycles
        unit_work_groups = ceil_div(self.work_group_count, capabilities.compute_units)
        issue_cycles = unit_work_groups * instruction_count / capabilities.lanes_per_unit
        resident_count = min(
            capabilities.local_memory // self.local_bytes, _MAX_RESIDENT_WORK_GROUPS
        )
        return max(
            _ISSUE_OVERHEAD_FACTOR * issue_cycles,
            ceil_div(unit_work_groups, resident_count) * latency_cycles,
        )


def list_configs(chain: Chain, capabilities: Capabilities) -> Sequence[KernelConfig]:
    target = chain[-1].target
    work_group_size = min(capabilities.max_group_size, _MAX_WORK_GROUP_SIZE)
    if not capabilities.has_local_memory or work_group_size < _MIN_WORK_GROUP_SIZE:
        return []
    blocks = [
        _Block(chain, height, width, work_group_size)
        for height, width in product(_BLOCK_SIDES, _BLOCK_SIDES)
        if height <= width <= 2 * height and height <= target.height and width <= target.width
    ]
    max_local_bytes = min(capabilities.local_memory, _MAX_LOCAL_BYTES)
    blocks = [block for block in blocks if block.local_bytes < max_local_bytes]
    blocks.sort(key=lambda block: block.estimate_cycles(capabilities))
    return [
        {"height": block.height, "width": block.width, "work_group_size": work_group_size}
        for block in blocks
    ]


def is_fusion_profitable(chain: Chain, config: KernelConfig, capabilities: Capabilities) -> bool:
    """Return whether the kernel should beat the launches and peak-rate arithmetic of the layers."""
    arithmetic_cycles = count_chain_flops(chain) / 2 / capabilities.multiply_adds_per_cycle
    layer_cycles = capabilities.launch_cycles + _FIRST_LOAD_CYCLES
    unfused_cycles = (len(chain) - 1) * layer_cycles + arithmetic_cycles
    return _Block(chain, **config).estimate_cycles(capabilities) < unfused_cycles


def build_launches(chain: Chain, config: KernelConfig, capabilities: Capabilities) -> ConvKernels:
    block = _Block(chain, **config)
    source_channels = QUAD_CHANNELS * block.source_quads
    depthwise_channels = QUAD_CHANNELS * block.depthwise_quads
    # Each layer's (rows per tap, columns).
    matrix_shapes = [
        (source_channels, depthwise_channels),
        (1, depthwise_channels),
        (depthwise_channels, QUAD_CHANNELS * block.target_quads),
    ][-len(chain) :]
    weights = [
        pack_weight_matrix(
            problem,
            capabilities,
            row_count=problem.tap_count * rows_per_tap,
            column_count=column_count,
            rows_per_tap=rows_per_tap,
            half=False,
        )
        for problem, (rows_per_tap, column_count) in zip(chain, matrix_shapes, strict=True)
    ]
    convolution = build_launch(
        "conv/gpu/separable.cl",
        "separable_block",
        capabilities,
        Grid.for_work_groups(block.work_group_count, block.work_group_size),
        defines={
            **get_chain_defines(chain),
            "BLOCK_HEIGHT": block.height,
            "BLOCK_WIDTH": block.width,
            "ITEM_PIXELS": block.item_pixels,
            "SPLIT_K": block.split_k,
            "LIMIT_UNROLLING": has_few_registers(capabilities),
            "FIRST_QUADS": block.local_quads[0],
            "SECOND_QUADS": block.local_quads[1],
        },
        arguments=get_chain_arguments(chain, [matrix.storage for matrix in weights]),
        flops=count_chain_flops(chain),
        bytes_accessed=count_chain_bytes(chain),
    )
    return ConvKernels([matrix.launch for matrix in weights], [convolution])
