"""The coefficients of `winograd_cost`, which `benchmarks/fit_cpu_costs.py` fits to timings."""

from typing import NamedTuple


class CostCoefficients(NamedTuple):
    """Times are in the cycles of `CpuModel`."""

    # Cycles per vector.
    input_transform: float
    rounding: float  # of transformed inputs to int16
    dequantization: float
    precomputed_input_read: float
    precomputed_input_write: float
    output_transform: float
    deferred_transform: float
    # The main loop. An operation is a multiply-add or a load, whichever there are more of.
    operation: float
    load: float  # in addition to the operations
    k_block: float
    point_rounding: float  # the norm of one row of int16 inputs
    # The relative slowdown when each type of data fills a cache.
    panel_l1_penalty: float
    scratch_l1_penalty: float
    scratch_l2_penalty: float
    inputs_l2_penalty: float
    # Loading the weights.
    l2_cycles_per_byte: float
    l3_cycles_per_byte: float
    memory_time_factor: float
    unoverlapped_fraction: float  # of the shorter of computing and loading


# Both are fitted on two cores of a Zen 4 processor.
AVX512_COEFFICIENTS = CostCoefficients(
    input_transform=3.1,
    rounding=0.88,
    dequantization=0.97,
    precomputed_input_read=0.72,
    precomputed_input_write=21.0,
    output_transform=2.2,
    deferred_transform=0.68,
    operation=0.45,
    load=0.02,
    k_block=3.8,
    point_rounding=1.4,
    panel_l1_penalty=0.45,
    scratch_l1_penalty=0.025,
    scratch_l2_penalty=0.16,
    inputs_l2_penalty=0.6,
    l2_cycles_per_byte=0.042,
    l3_cycles_per_byte=0.066,
    memory_time_factor=0.95,
    unoverlapped_fraction=0.26,
)
AVX2_COEFFICIENTS = CostCoefficients(
    input_transform=3.0,
    rounding=0.94,
    dequantization=0.83,
    precomputed_input_read=0.52,
    precomputed_input_write=19.0,
    output_transform=1.4,
    deferred_transform=0.71,
    operation=0.3,
    load=0.14,
    k_block=3.6,
    point_rounding=1.2,
    panel_l1_penalty=0.23,
    scratch_l1_penalty=0.023,
    scratch_l2_penalty=0.11,
    inputs_l2_penalty=0.67,
    l2_cycles_per_byte=0.034,
    l3_cycles_per_byte=0.13,
    memory_time_factor=0.86,
    unoverlapped_fraction=0.27,
)
