"""One interface to the convolution and the weight-gradient algorithms of the registry."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from darkcl.device.calibration import Candidate, Operation
from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv import registry, weight_gradient
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelChoice, KernelConfig
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem

Problem: TypeAlias = ConvProblem | WeightGradientProblem

_SIZE_DEPENDENT_PARAMETERS = "SPLIT_K", "PREFETCH_DEPTH"


def iterate_algorithms(
    problem: Problem, capabilities: Capabilities
) -> Iterator[tuple[str, Sequence[KernelConfig]]]:
    """Yield each algorithm that supports `problem`, with its configs, in the default order."""
    if isinstance(problem, ConvProblem):
        names = registry.rank_algorithms(problem, capabilities)
    else:
        names = registry.complete_ranking(weight_gradient.rank_algorithms(problem, capabilities))
        names = [name for name in names if name in registry.WEIGHT_GRADIENT_ALGORITHMS]
    for name in names:
        if configs := list_configs(problem, name, capabilities):
            yield name, configs


def list_configs(problem: Problem, name: str, capabilities: Capabilities) -> list[KernelConfig]:
    return list(_get_algorithm(problem, name).list_configs(problem, capabilities))


def build_kernels(
    problem: Problem, choice: KernelChoice, capabilities: Capabilities
) -> ConvKernels:
    """A weight gradient has no `setup` launches."""
    name, config = choice
    launches = _get_algorithm(problem, name).build_launches(problem, config, capabilities)
    return launches if isinstance(launches, ConvKernels) else ConvKernels([], launches)


def estimate_cycles(problem: Problem, choice: KernelChoice, capabilities: Capabilities) -> float:
    """Return a GPU algorithm's own estimate. Its scale differs between algorithms."""
    name, config = choice
    return float(_get_algorithm(problem, name).estimate_cycles(problem, config, capabilities))


def get_operation(problem: Problem) -> Operation:
    return "convolution" if isinstance(problem, ConvProblem) else "weight gradient"


def get_candidate(problem: Problem, choice: KernelChoice) -> Candidate:
    name, config = choice
    return Candidate(get_operation(problem), problem.source.half, name, format_tile(config))


def format_tile(config: KernelConfig) -> str:
    return " ".join(
        f"{name}={value}"
        for name, value in config.items()
        if name not in _SIZE_DEPENDENT_PARAMETERS
    )


def _get_algorithm(problem: Problem, name: str) -> Any:
    if isinstance(problem, ConvProblem):
        return registry.CONV_ALGORITHMS[name]
    return registry.WEIGHT_GRADIENT_ALGORITHMS[name]
