"""The algorithms for a convolution's weight gradient, and their ranking for a layer.

Each splits the sum over pixels into SPLIT_K splits, which `problem.build_split_launches` reduces in
a fixed order.
"""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.weight_gradient import cpu_direct, cpu_winograd
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem

_MIN_TILED_GROUP_FILTERS = 32  # the narrowest block of `tiled`


def rank_algorithms(problem: WeightGradientProblem, capabilities: Capabilities) -> Sequence[str]:
    """Return algorithm names, best first, whether or not they support `problem`."""
    if not capabilities.is_gpu:
        plans = cpu_winograd.list_plans(problem, capabilities)
        if plans and plans[0].cycles < cpu_direct.estimate_cycles(problem, capabilities):
            return ["cpu_winograd", "cpu_direct"]
        return ["cpu_direct"]
    names = ["tiled", "grouped", "direct"]
    group_filters = problem.filter_count // problem.groups
    if not capabilities.has_local_memory:
        names.sort(key=lambda name: name == "tiled")
    elif group_filters < _MIN_TILED_GROUP_FILTERS:
        names.sort(key=lambda name: name != "grouped")
    return ["matrix", *names] if capabilities.matrix_instruction else names
