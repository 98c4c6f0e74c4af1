"""The comparisons of a device with NumPy: single algorithms, whole networks and gradients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkcl.compiler.calibration.layers import REPRESENTATIVE_LAYERS, LayerShape
from darkcl.compiler.candidates import Problem, iterate_algorithms, list_configs
from darkcl.compiler.lowering import lower_graph
from darkcl.compiler.precision import Precision
from darkcl.compiler.selection import KernelSelector, get_fusion_variant_name
from darkcl.compiler.verification import check_choice, check_fused_chain, get_tolerance
from darkcl.device.calibration import Operation
from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.inference.session import InferenceSession
from darkcl.ir.ops import Weights
from darkcl.ir.weights import generate_weights
from darkcl.kernels.conv.chains import UNFUSED, Chain, get_fusible_prefix
from darkcl.kernels.conv.problem import ConvProblem, KernelChoice
from darkcl.kernels.conv.registry import FUSED_ALGORITHMS, get_variant_key, list_fusions
from darkcl.selftest import reference
from darkcl.selftest.gradients import compute_network_errors
from darkcl.selftest.networks import generate_detector, generate_regressor

# Odd sizes, so that every tile has a remainder. The first layer that takes a code path checks it.
_LAYERS = (
    LayerShape(side=19, channel_count=72, filter_count=44, kernel_size=3),
    LayerShape(side=45, channel_count=3, filter_count=20, kernel_size=3, stride=2),
    LayerShape(side=21, channel_count=28, filter_count=28, kernel_size=3, groups=28),
    LayerShape(side=15, channel_count=32, filter_count=48, kernel_size=3, groups=2),
    LayerShape(side=23, channel_count=40, filter_count=35, kernel_size=1),
)
_NETWORK_SEEDS = 0, 1
_GRADIENT_TOLERANCES = {"fp32": 2e-3, "fp16": 5e-2}


class Verdict(NamedTuple):
    has_passed: bool
    detail: str = ""


class Check(NamedTuple):
    name: str
    run: Callable[[], Verdict]


def iterate_checks(device: Device) -> Iterator[Check]:
    precisions = [Precision(), Precision(half=True)]
    if not device.capabilities.is_gpu:
        precisions.append(Precision(int16=True))
    for precision in precisions:
        yield from iterate_algorithm_checks(device, "convolution", precision)
        yield from iterate_fusion_checks(device, precision)
    for half in (False, True):
        yield from iterate_algorithm_checks(device, "weight gradient", Precision(half))
    for precision in precisions:
        for seed in _NETWORK_SEEDS:
            name = f"generated detector {seed}, {precision.name}"
            yield Check(name, partial(_check_detector, device, seed, precision.name))
    for option in _GRADIENT_TOLERANCES:
        name = f"gradients of a generated network, {option}"
        yield Check(name, partial(_check_gradients, device, option))


def iterate_algorithm_checks(
    device: Device, operation: Operation, precision: Precision
) -> Iterator[Check]:
    """Yield a check of each code path of each algorithm that the device can run."""
    capabilities = _get_unmeasured_capabilities(device)

    def make_problem(layer: LayerShape) -> Problem:
        problem = layer.make_problem(operation, capabilities, half=precision.half)
        if isinstance(problem, ConvProblem):
            return replace(problem, allows_int16=precision.int16)
        return problem

    # A CPU ranks some algorithms only for large layers.
    names = dict.fromkeys(
        name
        for layer in (*REPRESENTATIVE_LAYERS.values(), *_LAYERS)
        for name, _ in iterate_algorithms(make_problem(layer), capabilities)
    )
    for name in names:
        trials: dict[str, tuple[Problem, KernelChoice]] = {}
        for problem in map(make_problem, _LAYERS):
            for config in list_configs(problem, name, capabilities):
                choice = name, config
                trials.setdefault(_name_code_path(problem, choice), (problem, choice))
        for path_name, trial in trials.items():
            check = partial(check_choice, device, *trial, capabilities)
            yield Check(f"{path_name}, {precision.name}", partial(_get_verdict, check))


def iterate_fusion_checks(device: Device, precision: Precision) -> Iterator[Check]:
    """Yield a check of each fused algorithm against its layers, for each type of chain."""
    capabilities, graph = _get_unmeasured_capabilities(device), generate_regressor(seed=0)
    selector = KernelSelector(device, verify=False)
    # A CPU fuses a chain only if each core gets enough rows.
    batch_size = 1 if capabilities.is_gpu else capabilities.compute_units
    lowered_graph = lower_graph(graph, generate_weights(graph), selector, batch_size, precision)
    longest_chain = max(lowered_graph.tunable_chains, key=len)

    def check_fusion(chain: Chain, choice: KernelChoice) -> bool:
        build_launches = FUSED_ALGORITHMS[choice[0]].build_launches
        return check_fused_chain(
            device,
            chain,
            lambda test_chain: build_launches(test_chain, choice[1], capabilities),
            selector.build_conv_kernels,
        )

    for chain in (longest_chain, longest_chain[1:], longest_chain[:-1]):
        if len(get_fusible_prefix(chain)) == 1:
            continue
        choices = [choice for choice in list_fusions(chain, capabilities) if choice != UNFUSED]
        default_configs = dict(reversed(choices))
        for choice in default_configs.items():
            name = f"{get_fusion_variant_name(choice[0], chain)}, {precision.name}"
            yield Check(name, partial(_get_verdict, partial(check_fusion, chain, choice)))


def check_detections(session: InferenceSession, weights: Weights, image_count: int) -> Verdict:
    """Compare all candidate boxes of random images, which pass through every stage."""
    graph = session.graph
    _, height, width = graph.input_shape
    images = np.random.default_rng(0).integers(0, 256, (image_count, height, width, 3), np.uint8)
    actual = list(session.compute_candidates(images, -1, "stretch", image_count))
    outputs = reference.compute_outputs(graph, weights, images.transpose(0, 3, 1, 2) / 255)
    expected = reference.decode_candidates(graph, outputs)
    error = _compute_relative_error(actual, expected)
    tolerance = get_tolerance(half=session.precision != "fp32")
    return Verdict(error <= tolerance, f"error {error:.1e}")


def _check_detector(device: Device, seed: int, precision: str) -> Verdict:
    graph = generate_detector(seed)
    weights = generate_weights(graph, seed)
    session = InferenceSession(graph, weights, device, precision)
    return check_detections(session, weights, image_count=2)


def _check_gradients(device: Device, precision: str) -> Verdict:
    errors = compute_network_errors(device, generate_regressor(seed=0), precision=precision)
    name, error = list(errors.items())[int(np.argmax(list(errors.values())))]  # NaN is the maximum
    return Verdict(error <= _GRADIENT_TOLERANCES[precision], f"error {error:.1e} in the {name}")


def _get_verdict(check: Callable[[], bool]) -> Verdict:
    return Verdict(True) if check() else Verdict(False, "wrong result")


def _get_unmeasured_capabilities(device: Device) -> Capabilities:
    """These include a matrix instruction that measured slow."""
    calibration = device.capabilities.calibration._replace(measurements=())
    return replace(device.capabilities, calibration=calibration)


def _name_code_path(problem: Problem, choice: KernelChoice) -> str:
    name, config = choice
    if isinstance(problem, ConvProblem):
        words = [get_variant_key(name, config, problem), "convolution"]
    else:
        words = ["depthwise"] * problem.is_depthwise + ["first-layer"] * problem.source.is_nhwc4
        words += [name, "weight gradient"]
    is_grouped = problem.groups > 1 and not problem.is_depthwise
    return " ".join(words) + (" in groups" if is_grouped else "")


def _compute_relative_error(actual: Sequence[NDArray[Any]], expected: NDArray[Any]) -> float:
    """Return the largest error of a candidate's field, relative to that field or to 1."""
    if any(rows.shape != expected.shape[1:] for rows in actual):
        return float("inf")
    return float((np.abs(np.stack(actual) - expected) / np.maximum(np.abs(expected), 1)).max())
