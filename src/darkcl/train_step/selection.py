"""The kernel selection that recording a training step needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from darkcl.compiler.calibration.ranking import iterate_choices
from darkcl.compiler.candidates import Problem, build_kernels
from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.launch import Launch


class TrainingKernelSelector(Protocol):
    """Implemented by `compiler.selection.KernelSelector` and by `DefaultKernelSelector`."""

    @property
    def capabilities(self) -> Capabilities: ...

    def build_conv_kernels(self, problem: ConvProblem) -> ConvKernels: ...

    def build_weight_gradient_launches(
        self, problem: WeightGradientProblem
    ) -> Sequence[Launch]: ...


@dataclass
class DefaultKernelSelector:
    """Selects the untuned, unverified defaults. It needs no device, so it can estimate memory."""

    capabilities: Capabilities

    def build_conv_kernels(self, problem: Problem) -> ConvKernels:
        choice = next(iterate_choices(problem, self.capabilities))
        return build_kernels(problem, choice, self.capabilities)

    def build_weight_gradient_launches(self, problem: WeightGradientProblem) -> Sequence[Launch]:
        return self.build_conv_kernels(problem).run
