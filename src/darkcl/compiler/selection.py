"""Select each convolution's kernels: the tuned ones, or the best that are verified and compile."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar

from darkcl.compiler.calibration.ranking import iterate_choices
from darkcl.compiler.candidates import Problem, build_kernels, format_tile, list_configs
from darkcl.compiler.fallback import SelectedKernels
from darkcl.compiler.tuning_store import TuningStore
from darkcl.compiler.verification import (
    KernelVerifier,
    check_choice,
    check_convolution,
    check_fused_chain,
    make_single_image_problem,
)
from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.errors import DeviceError, DeviceMemoryError, WorkGroupSizeError
from darkcl.kernels.conv.chains import UNFUSED, Chain, get_fusible_prefix
from darkcl.kernels.conv.problem import ConvKernels, ConvProblem, KernelChoice, KernelConfig
from darkcl.kernels.conv.registry import (
    CONV_ALGORITHMS,
    FUSED_ALGORITHMS,
    get_forced_algorithm,
    get_variant_key,
    list_fusions,
)
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.launch import Launch
from darkcl.kernels.tensor import TensorView
from darkcl.runtime.work_groups import retry_with_smaller_work_groups

_Result = TypeVar("_Result")

_MAX_SPILL_RETRY_COUNT = 2  # each compiles some layers again


def get_fusion_variant_name(name: str, chain: Chain) -> str:
    """Name the code path of the fused algorithm `name` that `chain` takes."""
    return f"{name} of {len(chain)}" + " without projection" * chain[-1].is_depthwise


class KernelSelector:
    """Selects and builds convolution kernels for one device.

    With `verify=False` it accepts every algorithm untested, and so never compiles or runs a kernel.
    """

    def __init__(self, device: Device, *, verify: bool = True) -> None:
        self.device = device
        self.tuning_store = TuningStore(device.cache)
        self._verifier = KernelVerifier(device) if verify else None
        self._selected_kernels = SelectedKernels(device)

    @property
    def capabilities(self) -> Capabilities:
        return self.device.capabilities

    def defer_verification(self) -> AbstractContextManager[list[Callable[[], bool]]]:
        """Select without waiting for checks. If a collected check fails, select again."""
        return self._verifier.defer_checks() if self._verifier else nullcontext([])

    def build_with_fallback(self, build: Callable[[], _Result]) -> _Result:
        """Call `build`, which selects kernels and compiles them, until the device accepts them all.

        A layer whose program fails gets the next algorithm, a tile that spills is dropped, and a
        rejected work-group size is halved.
        """
        selected_kernels, spill_retry_count = self._selected_kernels, 0

        def attempt_build() -> _Result:
            selected_kernels.clear_selection()
            return build()

        while True:
            try:
                result = retry_with_smaller_work_groups(self.device, attempt_build)
            except (DeviceMemoryError, WorkGroupSizeError):
                raise
            except DeviceError:
                if not selected_kernels.drop_failing_kernels():
                    raise
                continue
            may_retry = spill_retry_count < _MAX_SPILL_RETRY_COUNT
            if not (may_retry and selected_kernels.drop_spilling_tiles()):
                return result
            spill_retry_count += 1
            del result  # its buffers must be freed first

    def select_conv_algorithm(self, problem: ConvProblem) -> KernelChoice:
        """Return the algorithm's name and its config."""
        if tuned_choice := self._get_tuned_choice(problem):
            return tuned_choice
        for choice in iterate_choices(problem, self.capabilities):
            if self._is_usable(problem, choice) and self._verify_conv_algorithm(*choice, problem):
                return choice
        raise DeviceError(f"{self.device} computes convolutions wrongly; try another --device")

    def select_fusion(self, chain: Chain) -> KernelChoice:
        """Return the fused algorithm and config for a separable chain, or `UNFUSED`."""
        available_choices = list_fusions(chain, self.capabilities)
        choice = self.tuning_store.get_choice(chain)
        if choice is None or choice not in available_choices:
            choice = available_choices[0]
        return choice if choice == UNFUSED or self._verify_fusion(chain, choice) else UNFUSED

    def build_conv_kernels(self, problem: ConvProblem) -> ConvKernels:
        return self._build_selected_kernels(problem, self.select_conv_algorithm(problem))

    def build_chain_kernels(self, problems: Chain) -> Iterator[tuple[Chain, ConvKernels]]:
        """Split consecutive convolutions into fused or single segments, with their kernels."""
        while problems:
            segment = get_fusible_prefix(problems)
            kernels = self._build_fused_kernels(segment) if len(segment) > 1 else None
            if kernels is None:
                segment, kernels = segment[:1], self.build_conv_kernels(segment[0])
            yield segment, kernels
            problems = problems[len(segment) :]

    def build_weight_gradient_launches(self, problem: WeightGradientProblem) -> Sequence[Launch]:
        for choice in iterate_choices(problem, self.capabilities):
            if self._is_usable(problem, choice) and self._verify_weight_gradient(choice, problem):
                return self._build_selected_kernels(problem, choice).run
        raise DeviceError(f"{self.device} computes gradients wrongly; try another --device")

    def _get_tuned_choice(self, problem: ConvProblem) -> KernelChoice | None:
        choice = None if get_forced_algorithm() else self.tuning_store.get_choice([problem])
        if choice is None or choice[0] not in CONV_ALGORITHMS:
            return None
        is_listed = choice[1] in list_configs(problem, choice[0], self.capabilities)
        return choice if is_listed and self._is_usable(problem, choice) else None

    def _is_usable(self, problem: Problem, choice: KernelChoice) -> bool:
        """Return False if one of the choice's programs has failed."""
        return not self._selected_kernels.has_failures or self._selected_kernels.is_usable(
            build_kernels(problem, choice, self.capabilities)
        )

    def _build_selected_kernels(self, problem: Problem, choice: KernelChoice) -> ConvKernels:
        kernels = build_kernels(problem, choice, self.capabilities)
        name = choice[0] if isinstance(problem, ConvProblem) else f"{choice[0]} gradient"
        self._selected_kernels.add_kernels(name, kernels)
        if not (isinstance(problem, ConvProblem) and self.tuning_store.get_choice([problem])):
            self._selected_kernels.watch_for_spills(problem, choice, kernels)
        return kernels

    def _build_fused_kernels(self, chain: Chain) -> ConvKernels | None:
        """Return None if the chain's first layer runs alone."""
        name, config = choice = self.select_fusion(chain)
        if choice == UNFUSED:
            return None
        kernels = FUSED_ALGORITHMS[name].build_launches(chain, config, self.capabilities)
        if not self._selected_kernels.is_usable(kernels):
            return None
        self._selected_kernels.add_kernels(name, kernels)
        return kernels

    def _verify_conv_algorithm(self, name: str, config: KernelConfig, problem: ConvProblem) -> bool:
        algorithm, variant_name = CONV_ALGORITHMS[name], get_variant_key(name, config, problem)

        def build_test_kernels(test_problem: ConvProblem) -> ConvKernels:
            # The test problem is smaller, so its default config may use another code path.
            configs = self._list_test_configs(test_problem, (name, config))
            matches = (c for c in configs if get_variant_key(name, c, test_problem) == variant_name)
            return algorithm.build_launches(test_problem, next(matches, config), self.capabilities)

        check = partial(check_convolution, self.device, problem, build_test_kernels)
        return self._is_verified(variant_name, problem.source, check)

    def _verify_fusion(self, chain: Chain, choice: KernelChoice) -> bool:
        name, config = choice

        def build_fused_kernels(test_chain: Chain) -> ConvKernels:
            return FUSED_ALGORITHMS[name].build_launches(test_chain, config, self.capabilities)

        check = partial(
            check_fused_chain, self.device, chain, build_fused_kernels, self.build_conv_kernels
        )
        variant_name = get_fusion_variant_name(name, chain) + " int16" * chain[0].allows_int16
        return self._is_verified(variant_name, chain[0].source, check)

    def _verify_weight_gradient(self, choice: KernelChoice, problem: WeightGradientProblem) -> bool:
        name, config = choice

        def run_check() -> bool:
            test_problem = make_single_image_problem(problem)
            test_config = next(iter(self._list_test_configs(test_problem, choice)), config)
            return check_choice(self.device, test_problem, (name, test_config), self.capabilities)

        return self._is_verified(f"{name} gradient", problem.source, run_check)

    def _list_test_configs(self, test_problem: Problem, choice: KernelChoice) -> list[KernelConfig]:
        """List the chosen tile's configs first, since the calibration may have dropped others."""
        name, config = choice
        configs, tile = list_configs(test_problem, name, self.capabilities), format_tile(config)
        return sorted(configs, key=lambda other: format_tile(other) != tile)

    def _is_verified(
        self, variant_name: str, source: TensorView, check: Callable[[], bool]
    ) -> bool:
        if self._verifier is None:
            return True
        return self._verifier.verify_once(variant_name, source.dtype.__name__, check)
