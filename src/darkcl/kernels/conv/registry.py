"""All convolution and weight-gradient algorithms, and their ranking for a layer on a device."""

import os
from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.errors import UsageError
from darkcl.kernels.conv import cpu, gpu
from darkcl.kernels.conv.algorithm import ConvAlgorithm, FusedAlgorithm, WeightGradientAlgorithm
from darkcl.kernels.conv.chains import UNFUSED, Chain
from darkcl.kernels.conv.cpu import pointwise as cpu_pointwise
from darkcl.kernels.conv.cpu import rows as cpu_rows
from darkcl.kernels.conv.cpu import separable as cpu_separable
from darkcl.kernels.conv.cpu import vector as cpu_vector
from darkcl.kernels.conv.cpu import winograd as cpu_winograd
from darkcl.kernels.conv.gpu import direct as gpu_direct
from darkcl.kernels.conv.gpu import matrix as gpu_matrix
from darkcl.kernels.conv.gpu import matrix_separable as gpu_matrix_separable
from darkcl.kernels.conv.gpu import separable as gpu_separable
from darkcl.kernels.conv.gpu.arithmetic import Arithmetic
from darkcl.kernels.conv.gpu.subgroup import SubgroupAlgorithm
from darkcl.kernels.conv.gpu.tiled import TiledAlgorithm
from darkcl.kernels.conv.gpu.winograd import WinogradAlgorithm
from darkcl.kernels.conv.problem import ConvProblem, KernelChoice, KernelConfig
from darkcl.kernels.conv.weight_gradient import cpu_direct as cpu_direct_gradient
from darkcl.kernels.conv.weight_gradient import cpu_winograd as cpu_winograd_gradient
from darkcl.kernels.conv.weight_gradient import direct as direct_gradient
from darkcl.kernels.conv.weight_gradient import gpu_grouped as gpu_grouped_gradient
from darkcl.kernels.conv.weight_gradient import gpu_matrix as gpu_matrix_gradient
from darkcl.kernels.conv.weight_gradient import gpu_tiled as gpu_tiled_gradient

# These names are the values of DARKCL_FAMILY.
CONV_ALGORITHMS: dict[str, ConvAlgorithm] = {
    "vector": cpu_vector,
    "rows": cpu_rows,
    "pointwise": cpu_pointwise,
    "winograd": cpu_winograd,
    "matrix": gpu_matrix,
    "tiled": TiledAlgorithm(Arithmetic.FLOAT),
    "tiled_half": TiledAlgorithm(Arithmetic.HALF),
    "tiled_dot": TiledAlgorithm(Arithmetic.DOT),
    "fused_winograd": WinogradAlgorithm(Arithmetic.FLOAT),
    "fused_winograd_half": WinogradAlgorithm(Arithmetic.HALF),
    "fused_winograd_dot": WinogradAlgorithm(Arithmetic.DOT),
    "subgroup": SubgroupAlgorithm(Arithmetic.FLOAT),
    "subgroup_half": SubgroupAlgorithm(Arithmetic.HALF),
    "direct": gpu_direct,
}
FUSED_ALGORITHMS: dict[str, FusedAlgorithm] = {
    "separable": cpu_separable,
    "separable_matrix": gpu_matrix_separable,
    "separable_block": gpu_separable,
}
# DARKCL_FAMILY also forces the weight-gradient algorithm of the same name.
WEIGHT_GRADIENT_ALGORITHMS: dict[str, WeightGradientAlgorithm] = {
    "cpu_winograd": cpu_winograd_gradient,
    "cpu_direct": cpu_direct_gradient,
    "matrix": gpu_matrix_gradient,
    "tiled": gpu_tiled_gradient,
    "grouped": gpu_grouped_gradient,
    "direct": direct_gradient,
}

# It supports every problem, and needs no barriers and no local memory.
FALLBACK_ALGORITHM = "direct"


def get_forced_algorithm() -> str | None:
    """Return the value of DARKCL_FAMILY. That algorithm takes every layer that it supports."""
    name = os.environ.get("DARKCL_FAMILY")
    if name and name not in CONV_ALGORITHMS:
        raise UsageError(f"DARKCL_FAMILY must be one of {', '.join(CONV_ALGORITHMS)}, got {name!r}")
    return name or None


def rank_algorithms(problem: ConvProblem, capabilities: Capabilities) -> list[str]:
    """Return algorithm names, best first, whether or not they support `problem`."""
    rank = gpu.rank_algorithms if capabilities.is_gpu else cpu.rank_algorithms
    return complete_ranking(rank(problem, capabilities))


def get_variant_key(name: str, config: KernelConfig, problem: ConvProblem) -> str:
    """Name the code paths that a config uses. A driver is verified once for each key."""
    return " ".join([*CONV_ALGORITHMS[name].list_variants(problem, config), name])


def list_fusions(chain: Chain, capabilities: Capabilities) -> Sequence[KernelChoice]:
    """Return the ways to run a separable chain, best first. One of them is UNFUSED."""
    if get_forced_algorithm():
        return [UNFUSED]
    if capabilities.is_gpu:
        return gpu.list_fusions(chain, capabilities)
    return cpu.list_fusions(chain, capabilities)


def complete_ranking(ranked_names: Sequence[str]) -> list[str]:
    """Put the forced algorithm before the names, and the fallback after them."""
    names = [*ranked_names, FALLBACK_ALGORITHM]
    if forced_name := get_forced_algorithm():
        names.insert(0, forced_name)
    return list(dict.fromkeys(names))
