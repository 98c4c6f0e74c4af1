"""The convolution algorithms for GPUs, and their ranking for a layer."""

from collections.abc import Sequence

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.chains import UNFUSED, Chain
from darkcl.kernels.conv.gpu import matrix_separable, separable
from darkcl.kernels.conv.problem import ConvProblem, KernelChoice

# In the order of preference on an uncalibrated device. Those after `direct` gain on some GPUs and
# lose on others, so only a measurement selects them.
ALGORITHM_NAMES = (
    "matrix",
    "tiled_dot",
    "tiled",
    "direct",
    "subgroup_half",
    "subgroup",
    "fused_winograd_dot",
    "fused_winograd",
    "tiled_half",
    "fused_winograd_half",
)
_MAX_DIRECT_SIZE_K = 32  # up to this, staging in local memory costs more than it saves


def rank_algorithms(problem: ConvProblem, capabilities: Capabilities) -> Sequence[str]:
    """Return algorithm names, best first, whether or not they support `problem`."""
    names = list(ALGORITHM_NAMES)
    if not capabilities.matrix_instruction:
        names.remove("matrix")
    size_k = problem.tap_count * problem.source.channels
    if size_k <= _MAX_DIRECT_SIZE_K or not capabilities.has_local_memory:
        names.sort(key=lambda name: name not in ("matrix", "direct"))
    return names


def list_fusions(chain: Chain, capabilities: Capabilities) -> Sequence[KernelChoice]:
    """Return the ways to run a chain, best first."""
    matrix_choices = []
    if capabilities.matrix_instruction:
        matrix_configs = matrix_separable.list_configs(chain, capabilities)
        matrix_choices = [("separable_matrix", config) for config in matrix_configs]
    block_configs = separable.list_configs(chain, capabilities)
    block_choices = [("separable_block", config) for config in block_configs]
    if matrix_choices:
        return [matrix_choices[0], UNFUSED, *block_choices, *matrix_choices[1:]]
    if block_configs and separable.is_fusion_profitable(chain, block_configs[0], capabilities):
        return [block_choices[0], UNFUSED, *block_choices[1:]]
    return [UNFUSED, *block_choices]
