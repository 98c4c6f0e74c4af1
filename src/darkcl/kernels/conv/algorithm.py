"""The protocol of convolution, fused-chain and weight-gradient algorithms."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias, TypeVar

from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.chains import Chain
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelConfig
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.launch import Launch

_Problem = TypeVar("_Problem", contravariant=True)
_Launches = TypeVar("_Launches", covariant=True)


class Algorithm(Protocol[_Problem, _Launches]):
    """A module that generates one type of kernel."""

    def list_configs(
        self, problem: _Problem, capabilities: Capabilities, /
    ) -> Sequence[KernelConfig]:
        """Return the configs worth timing, the default first, or none if it is unsupported."""

    def build_launches(
        self, problem: _Problem, config: KernelConfig, capabilities: Capabilities, /
    ) -> _Launches:
        """Build the launches for one of the listed configs."""


class ConvAlgorithm(Algorithm[ConvProblem, ConvKernels], Protocol):
    def list_variants(self, problem: ConvProblem, config: KernelConfig, /) -> Sequence[str]:
        """Name the optional code paths in use. Each combination is verified once per driver."""


FusedAlgorithm: TypeAlias = Algorithm[Chain, ConvKernels]
WeightGradientAlgorithm: TypeAlias = Algorithm[WeightGradientProblem, Sequence[Launch]]
