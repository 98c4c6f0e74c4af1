"""The convolution algorithms for CPUs, and their ranking for a layer."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.chains import UNFUSED, Chain
from darkcl.kernels.conv.cpu import separable, vector, winograd
from darkcl.kernels.conv.problem import ConvProblem, KernelChoice


def rank_algorithms(problem: ConvProblem, capabilities: Capabilities) -> Sequence[str]:
    """Return algorithm names, best first, whether or not they support `problem`."""
    pointwise = ["pointwise"] if problem.allows_16_bit_rounding else []
    plans = winograd.list_plans(problem, capabilities)
    # `vector` converts an fp16 source one value at a time, which is slow.
    if plans and (
        problem.source.half or plans[0].cycles < vector.estimate_cycles(problem, capabilities)
    ):
        return ["rows", *pointwise, "winograd", "vector"]
    return ["rows", *pointwise, "vector", "winograd"]


def list_fusions(chain: Chain, capabilities: Capabilities) -> Sequence[KernelChoice]:
    """Return the ways to run a chain, best first."""
    fused = [("separable", config) for config in separable.list_configs(chain, capabilities)]
    return [*fused[:1], UNFUSED, *fused[1:]]
