"""Every operation and head in plain float64 NumPy, NCHW. Kernels are compared with this."""

from darkcl.selftest.reference.heads import decode_candidates
from darkcl.selftest.reference.operations import (
    compute_node_results,
    compute_outputs,
    compute_results,
)

__all__ = ["compute_node_results", "compute_outputs", "compute_results", "decode_candidates"]
