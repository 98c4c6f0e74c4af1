"""What the CPU algorithms assume of a processor beyond its capabilities."""

import math
from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.cpu.cost_coefficients import (
    AVX2_COEFFICIENTS,
    AVX512_COEFFICIENTS,
    CostCoefficients,
)
from darkcl.kernels.tensor import FLOAT_BYTES

_TASKS_PER_CORE = 16  # enough that other cores can take over from a slow or busy one
_MAX_SCRATCH_BYTES = 800 * 1024  # a task's scratch memory is on its thread's stack
_SCRATCH_FRACTION = 25 / 32  # of the second-level cache
_REPORTED_L2_BYTES = range(2**18, 2**22)  # PoCL reports the last level instead


class CpuModel(NamedTuple):
    """Times are in cycles, of which one is the time that a core takes for two vector multiply-adds.

    Attributes:
        l2_bytes: What a task may keep in its core's second-level cache.
        memory_bytes_per_cycle: The bandwidth of main memory, for all cores together.
        int16_speedup: The rate of int16 products, relative to float32.
    """

    core_count: int
    vector_size: int
    l2_bytes: int
    memory_bytes_per_cycle: float
    int16_speedup: float

    @staticmethod
    def from_capabilities(capabilities: Capabilities) -> "CpuModel":
        """Use typical rates, or the measured ones, rounded so that noise rarely matters."""
        core_count, vector_size = capabilities.compute_units, capabilities.vector_size
        cache_bytes = capabilities.cache_bytes
        if cache_bytes not in _REPORTED_L2_BYTES:
            cache_bytes = 2**20 if vector_size == 16 else 2**19
        l2_bytes = min(int(_SCRATCH_FRACTION * cache_bytes), _MAX_SCRATCH_BYTES)
        bytes_per_cycle, int16_speedup = 8 * math.sqrt(core_count), 2.0
        if rates := capabilities.calibration.rates:
            cycles_per_second = rates.multiply_adds_per_second / (2 * vector_size * core_count)
            half_octaves = round(2 * math.log2(rates.bytes_per_second / cycles_per_second))
            bytes_per_cycle = 2 ** (half_octaves / 2)
            # `--precision int16` on a runtime where it is slower still means int16.
            int16_speedup = min(max(round(2 * rates.int16_speedup) / 2, 1.5), 2.0)
        return CpuModel(core_count, vector_size, l2_bytes, bytes_per_cycle, int16_speedup)

    @property
    def has_avx512(self) -> bool:
        return self.vector_size == 16

    @property
    def coefficients(self) -> CostCoefficients:
        return AVX512_COEFFICIENTS if self.has_avx512 else AVX2_COEFFICIENTS

    @property
    def vector_bytes(self) -> int:
        return FLOAT_BYTES * self.vector_size

    @property
    def register_count(self) -> int:
        """AVX-512 has 32 of 16 floats, and AVX2 16 of 8. NEON's 32 of 4 are used in pairs."""
        return 2 * self.vector_size

    @property
    def last_level_cache_bytes(self) -> int:
        """The size above which a tensor or a layer's weights do not stay in cache."""
        return 12 * 2**20

    def get_task_count(self, item_count: int) -> int:
        return max(1, min(item_count, _TASKS_PER_CORE * self.core_count))

    def list_register_tiles(
        self, filter_vectors: int, *, is_int16: bool = False
    ) -> list[tuple[int, int]]:
        """Return the (tile_m, tile_n) whose accumulators and weights fit in the registers."""
        # Without VNNI, an int16 product needs a register before it is added.
        temporary_count = 2 if is_int16 else 1
        return [
            (tile_m, tile_n)
            for tile_n in range(1, min(filter_vectors, 4) + 1)
            for tile_m in range(2, 13)
            if (tile_m + 1) * tile_n + temporary_count <= self.register_count
            and (tile_n > 1 or filter_vectors % 2 or filter_vectors < 8)
        ]
