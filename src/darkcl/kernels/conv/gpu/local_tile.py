"""The tile of a kernel that multiplies operands in local memory; see `arithmetic.cl`."""

from typing import NamedTuple

from darkcl.kernels.conv.gpu.arithmetic import Arithmetic
from darkcl.kernels.conv.gpu.common import QUAD_CHANNELS
from darkcl.kernels.conv.gpu.cost import LOCAL_READ_COST
from darkcl.kernels.conv.problem import KernelConfig


class LocalTile(NamedTuple):
    """The fields are defines of `arithmetic.cl` and `gemm.cl`."""

    ITEMS_M: int
    ITEMS_N: int
    ITEM_PIXELS: int
    ITEM_QUADS: int
    BLOCK_K: int

    @staticmethod
    def from_config(config: KernelConfig) -> "LocalTile":
        return LocalTile(*(config[name] for name in LocalTile._fields))

    @property
    def item_count(self) -> int:
        return self.ITEMS_M * self.ITEMS_N

    @property
    def block_m(self) -> int:
        return self.ITEMS_M * self.ITEM_PIXELS

    @property
    def block_n(self) -> int:
        return self.ITEMS_N * self.ITEM_QUADS * QUAD_CHANNELS

    @property
    def accumulator_count(self) -> int:
        return self.ITEM_PIXELS * self.ITEM_QUADS * QUAD_CHANNELS

    def estimate_multiply_cost(self, arithmetic: Arithmetic) -> float:
        """Return a work-item's cost of `multiply_block`, in multiply-adds."""
        read_count = self.BLOCK_K * (self.ITEM_PIXELS + QUAD_CHANNELS * self.ITEM_QUADS)
        read_cost = LOCAL_READ_COST * read_count / (2 if arithmetic.has_half_operands else 1)
        return arithmetic.count_instructions(self.accumulator_count, self.BLOCK_K) + read_cost
