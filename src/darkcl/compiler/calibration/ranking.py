"""Rank algorithms, tiles and precisions by a calibration's measurements.

An algorithm's cost model says how its time varies between layers and configs. The measurements give
the seconds per estimated cycle, which makes the estimates of different algorithms comparable.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import geometric_mean, median

from darkcl.compiler.calibration.layers import (
    DENSE,
    DEPTHWISE,
    FIRST,
    REPRESENTATIVE_LAYERS,
    get_layer_type,
)
from darkcl.compiler.candidates import (
    Problem,
    estimate_cycles,
    format_tile,
    get_candidate,
    get_operation,
    iterate_algorithms,
)
from darkcl.device.calibration import Calibration, Measurement, Operation
from darkcl.device.capabilities import Capabilities
from darkcl.kernels.conv.problem import KernelChoice, KernelConfig
from darkcl.kernels.conv.registry import FALLBACK_ALGORITHM, get_forced_algorithm

# fp16 wins a tie in inference, since it also halves the traffic of all other layers. In training it
# must pay for the loss scaling and the rounding of gradients.
_MIN_INFERENCE_HALF_SPEEDUP = 0.95
_MIN_TRAINING_HALF_SPEEDUP = 1.25


def iterate_choices(problem: Problem, capabilities: Capabilities) -> Iterator[KernelChoice]:
    """Yield each usable algorithm's best config, fastest first, and then the fallback's configs."""
    algorithms = iterate_algorithms(problem, capabilities)
    if capabilities.calibration.measurements and not get_forced_algorithm():
        yield from _rank_by_measurement(problem, list(algorithms), capabilities)
    else:
        yield from ((name, configs[0]) for name, configs in algorithms)
    fallback_configs = dict(iterate_algorithms(problem, capabilities))[FALLBACK_ALGORITHM]
    yield from ((FALLBACK_ALGORITHM, config) for config in fallback_configs)


def is_half_faster_for_inference(capabilities: Capabilities) -> bool:
    """Without measurements: fp16 saves a GPU bandwidth, and a CPU only converts it."""
    speedup = _compute_half_speedup(capabilities.calibration, ["convolution"])
    return capabilities.is_gpu if speedup is None else speedup >= _MIN_INFERENCE_HALF_SPEEDUP


def is_half_faster_for_training(capabilities: Capabilities) -> bool:
    """Without measurements: only if the device has matrix instructions."""
    # The forward pass and the input gradient are both convolutions.
    operations: list[Operation] = ["convolution", "convolution", "weight gradient"]
    speedup = _compute_half_speedup(capabilities.calibration, operations)
    if speedup is None:
        return capabilities.matrix_instruction is not None
    return speedup >= _MIN_TRAINING_HALF_SPEEDUP


def get_tile_layer_type(problem: Problem) -> str:
    """Return the type of layer whose measurements say which tiles suit `problem`."""
    return DEPTHWISE if problem.is_depthwise else DENSE


def _rank_by_measurement(
    problem: Problem,
    algorithms: Sequence[tuple[str, Sequence[KernelConfig]]],
    capabilities: Capabilities,
) -> list[KernelChoice]:
    predictions = [
        prediction
        for name, configs in algorithms
        if (prediction := _predict_best_config(problem, name, configs, capabilities))
    ]
    timed_predictions = [(seconds, choice) for seconds, choice in predictions if seconds]
    # An algorithm that was not measured keeps its position in the default order.
    fastest_first = iter(sorted(timed_predictions, key=lambda prediction: prediction[0]))
    return [next(fastest_first)[1] if seconds else choice for seconds, choice in predictions]


def _predict_best_config(
    problem: Problem, name: str, configs: Sequence[KernelConfig], capabilities: Capabilities
) -> tuple[float | None, KernelChoice] | None:
    """Return the seconds, if known, and the choice; or None if the algorithm dropped out."""
    calibration, layer_type = capabilities.calibration, get_layer_type(problem)

    list_measurements = partial(
        calibration.list_measurements, get_operation(problem), half=problem.source.half
    )

    def list_own_measurements(layer_type: str) -> list[Measurement]:
        return [m for m in list_measurements(layer_type) if m.candidate.algorithm == name]

    tile_measurements = list_own_measurements(get_tile_layer_type(problem))
    layer_measurements = list_own_measurements(layer_type)
    measurements = *tile_measurements, *layer_measurements
    dropped_tiles = {m.candidate.tile for m in measurements if m.outcome != "timed"}
    configs = [config for config in configs if format_tile(config) not in dropped_tiles]
    tile_scales, layer_scales = _get_scales(tile_measurements), _get_scales(layer_measurements)
    outcomes = {m.outcome for m in measurements} - {"spills in a model"}
    has_only_failures = bool(outcomes) and "timed" not in outcomes
    if (
        not configs
        or has_only_failures
        or calibration.is_wrong(get_candidate(problem, (name, configs[0])))
    ):
        return None
    # For three input channels, the default order is a better guess than the dense layer's.
    is_unmeasured_first_layer = layer_type == FIRST and not list_measurements(FIRST)
    if is_unmeasured_first_layer or not (tile_scales or layer_scales):
        return None, (name, configs[0])

    typical_scale = median(tile_scales.values()) if tile_scales else 1.0
    corrections = [
        scale / tile_scales.get(tile, typical_scale) for tile, scale in layer_scales.items()
    ]
    correction = median(corrections or [1.0])

    def predict_seconds(config: KernelConfig) -> float:
        scale = correction * tile_scales.get(format_tile(config), typical_scale)
        return scale * estimate_cycles(problem, (name, config), capabilities)

    config = min(configs, key=predict_seconds)
    return predict_seconds(config), (name, config)


def _get_scales(measurements: Sequence[Measurement]) -> dict[str, float]:
    """Return the seconds per estimated cycle of each timed tile."""
    return {
        m.candidate.tile: m.seconds / m.estimated_cycles
        for m in measurements
        if m.outcome == "timed"
    }


def _compute_half_speedup(
    calibration: Calibration, operations: Sequence[Operation]
) -> float | None:
    """Return the mean over the layers that were measured in both precisions, or None."""
    speedups = []
    for layer_type in REPRESENTATIVE_LAYERS:
        if all(
            calibration.list_measurements(operation, layer_type, half=half)
            for operation in operations
            for half in (False, True)
        ):
            float_seconds, half_seconds = (
                _sum_fastest_seconds(calibration, operations, layer_type, half=half)
                for half in (False, True)
            )
            if math.isinf(float_seconds) or math.isinf(half_seconds):
                return 0.0 if math.isinf(half_seconds) else math.inf
            speedups.append(float_seconds / half_seconds)
    return geometric_mean(speedups) if speedups else None


def _sum_fastest_seconds(
    calibration: Calibration, operations: Sequence[Operation], layer_type: str, *, half: bool
) -> float:
    """Return infinity if no candidate works for one of the operations."""
    fastest = [calibration.find_fastest(op, layer_type, half=half) for op in operations]
    return sum(measurement.seconds if measurement else math.inf for measurement in fastest)
