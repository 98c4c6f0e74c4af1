"""Separable chains, which can run as one kernel.

A chain is an optional pointwise expansion layer, a depthwise layer, and a pointwise projection
layer. At precision int16 it may also end with the depthwise layer.
"""

from collections.abc import Sequence
from typing import TypeAlias

from darkcl.kernels.conv.problem import ConvProblem, KernelChoice, get_window_defines
from darkcl.kernels.launch import ArgumentLike
from darkcl.kernels.template import Define
from darkcl.kernels.tensor import Storage

Chain: TypeAlias = Sequence[ConvProblem]

# The first layer runs alone, and the rest is a new chain. Tuning files store the name.
UNFUSED: KernelChoice = "apart", {}


def get_fusible_prefix(problems: Chain) -> Chain:
    """Return the first two or three layers if they are a separable chain, or else the first."""
    prefixes = (problems[:length] for length in (3, 2) if length <= len(problems))
    return next(filter(_is_separable, prefixes), problems[:1])


def split_chain(chain: Chain) -> tuple[Chain, ConvProblem, Chain]:
    """Return the layers before the depthwise one, that layer, and the layers after it."""
    index = 0 if chain[0].is_depthwise else 1
    return chain[:index], chain[index], chain[index + 1 :]


def get_chain_key(chain: Chain) -> str:
    return " + ".join(problem.tuning_key for problem in chain)


def get_chain_defines(chain: Chain) -> dict[str, Define]:
    """Return the first layer's source, the depthwise geometry and the last layer's epilogue."""
    expansion, depthwise, _ = split_chain(chain)
    return {
        **chain[-1].get_defines(),
        **get_window_defines(depthwise.kernel, depthwise.stride, depthwise.padding),
        "source": chain[0].source,
        "DEPTHWISE_CHANNELS": depthwise.target.channels,
        "DEPTHWISE_ACTIVATION": depthwise.activation,
        "HAS_EXPANSION": bool(expansion),
        "EXPANSION_ACTIVATION": chain[0].activation,
    }


def get_chain_arguments(chain: Chain, packed_weights: Sequence[Storage]) -> list[ArgumentLike]:
    """Return the source, each inner layer's weights and bias, the last weights and the epilogue."""
    arguments: list[ArgumentLike] = [chain[0].source]
    for problem, weights in zip(chain[:-1], packed_weights, strict=False):
        assert problem.bias
        arguments += [weights, problem.bias.storage]
    return [*arguments, packed_weights[-1], *chain[-1].epilogue_arguments]


def count_chain_flops(chain: Chain) -> int:
    return sum(problem.flops for problem in chain)


def count_chain_bytes(chain: Chain) -> int:
    """Return the bytes that a fused launch accesses."""
    return chain[0].source.nbytes + chain[-1].min_bytes_accessed - chain[-1].source.nbytes


def _is_separable(chain: Chain) -> bool:
    expansion, depthwise, projection = split_chain(chain)
    return (
        depthwise.is_depthwise
        and (len(projection) == 1 or (not projection and depthwise.allows_int16))
        and depthwise.dilation == 1
        and not depthwise.source.is_nhwc4
        and all(problem.is_pointwise for problem in (*expansion, *projection))
        and all(_has_plain_epilogue(problem) for problem in chain[:-1])
        and not any(problem.pooled for problem in chain)
        and chain[-1].residual != chain[-1].target  # overlapping tiles store some pixels twice
    )


def _has_plain_epilogue(problem: ConvProblem) -> bool:
    has_bias = problem.bias is not None and problem.bias.offset == 0
    return has_bias and not problem.residual and problem.upsample == 1
