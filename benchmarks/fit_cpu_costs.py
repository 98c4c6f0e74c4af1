"""Fit the coefficients of the CPU's Winograd cost model to timings on this machine.

    python benchmarks/fit_cpu_costs.py measure timings.json
    python benchmarks/fit_cpu_costs.py fit timings.json OTHER_MACHINE.json...

`fit` needs SciPy, and prints the values for kernels/conv/cpu/cost_coefficients.py. Its files must
have one vector size. On an AVX-512 machine, `--vector-size 8` with
CL_CONFIG_CPU_TARGET_ARCH=core-avx2 makes `measure` time AVX2 kernels.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darkcl.compiler.calibration import layers
from darkcl.compiler.calibration.cpu_rates import measure_cpu_rates
from darkcl.compiler.verification import make_test_problems
from darkcl.device.calibration import Calibration
from darkcl.device.discovery import open_device
from darkcl.kernels.conv.cpu import winograd
from darkcl.kernels.conv.cpu.cost_coefficients import CostCoefficients
from darkcl.kernels.conv.cpu.model import CpuModel
from darkcl.kernels.conv.cpu.winograd_cost import LayerShape, WinogradConfig, WinogradCostModel
from darkcl.kernels.conv.cpu.winograd_search import estimate_config_grid
from darkcl.runtime.program import Program, Workspace

# (output side, channels, filters, stride) of typical 3x3 layers
LAYERS = [
    (160, 16, 16, 1),
    (160, 16, 32, 2),
    (104, 32, 64, 2),
    (80, 32, 32, 1),
    (104, 64, 64, 1),
    (80, 64, 144, 1),
    (40, 64, 64, 1),
    (40, 64, 128, 2),
    (76, 128, 256, 1),
    (20, 128, 128, 1),
    (26, 256, 256, 1),
    (19, 256, 512, 2),
    (38, 256, 512, 1),
    (13, 512, 512, 1),
    (19, 512, 1024, 1),
]
CONFIG_COUNTS = {True: 9, False: 3}  # for each layer, in int16 and in float32
MAX_ESTIMATED_SLOWDOWN = 1.35  # of a sampled config, against the best
# The weights of the residuals. A config's rank in its layer matters more than the layer's time.
LAYER_TIME_WEIGHT, PRIOR_WEIGHT = 0.3, 0.08


class Sample(NamedTuple):
    shape: LayerShape
    cpu: CpuModel
    config: WinogradConfig
    cycles: float


def sample_configs(shape: LayerShape, cpu: CpuModel, random: np.random.Generator) -> list[dict]:
    """Return the default config, and others that the model considers nearly as fast."""
    grid, cycles = estimate_config_grid(shape, cpu, is_int16=shape.allows_int16)
    fields = np.stack([np.broadcast_to(field, cycles.shape).ravel() for field in grid], axis=1)
    slowdowns = cycles.ravel() / cycles.min()
    limits = np.linspace(1, MAX_ESTIMATED_SLOWDOWN, CONFIG_COUNTS[shape.allows_int16])
    rows = {tuple(fields[random.choice(np.flatnonzero(slowdowns <= limit))]) for limit in limits}
    return [dict(zip(grid._fields, map(int, row), strict=True)) for row in sorted(rows)]


def measure_samples(round_count: int, seed: int, vector_size: int | None) -> list[Sample]:
    device, random = open_device("cpu"), np.random.default_rng(seed)
    if vector_size:
        device.capabilities = replace(device.capabilities, vector_width=vector_size)
    rates = measure_cpu_rates(device)
    capabilities = replace(device.capabilities, calibration=Calibration(rates))
    cpu, workspace = CpuModel.from_capabilities(capabilities), Workspace(device)
    # The sample depends on no measurement, so that a second run finds its kernels compiled.
    sampling_cpu = CpuModel.from_capabilities(device.capabilities)

    cases, kernels = [], []
    for side, channel_count, filter_count, stride in LAYERS:
        layer = layers.LayerShape(side * stride, channel_count, filter_count, 3, stride=stride)
        for is_int16 in CONFIG_COUNTS:
            problem = layer.make_problem("convolution", capabilities, half=is_int16)
            [problem] = make_test_problems([replace(problem, allows_int16=is_int16)])
            vector_counts = channel_count // cpu.vector_size, filter_count // cpu.vector_size
            shape = LayerShape(
                1, side, side, *vector_counts, problem.kernel, problem.stride, allows_int16=is_int16
            )
            for config in sample_configs(shape, sampling_cpu, random):
                cases.append((shape, WinogradConfig(**config)))
                kernels.append(winograd.build_launches(problem, config, device.capabilities))
    device.compile_programs(launch.source for each in kernels for launch in each.setup + each.run)
    programs = [Program(workspace, *each) for each in kernels]
    for program in programs:
        program.run_and_wait()

    # As in a network, other layers evict a layer's weights from the cache before it runs again.
    seconds = [
        [
            sum(device.time_kernels(p.kernels[len(k.setup) :], 1))
            for p, k in zip(programs, kernels, strict=True)
        ]
        for _ in range(round_count)
    ]
    cycles_per_second = rates.multiply_adds_per_second / (2 * cpu.vector_size * cpu.core_count)
    cycles = np.percentile(seconds, 20, axis=0) * cycles_per_second
    return [
        Sample(shape, cpu, config, each)
        for (shape, config), each in zip(cases, cycles, strict=True)
    ]


def load_samples(path: Path) -> list[Sample]:
    return [
        Sample(
            LayerShape(*(tuple(value) if isinstance(value, list) else value for value in shape)),
            CpuModel(*cpu),
            WinogradConfig(*config),
            cycles,
        )
        for shape, cpu, config, cycles in json.loads(path.read_text())
    ]


def estimate_layers(
    samples: list[Sample], costs: CostCoefficients
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the estimated and the measured cycles of each layer's configs."""
    groups: dict[tuple[LayerShape, CpuModel], list[Sample]] = {}
    for sample in samples:
        groups.setdefault((sample.shape, sample.cpu), []).append(sample)
    results = []
    for (shape, cpu), group in groups.items():
        configs = WinogradConfig(*np.array([sample.config for sample in group]).T)
        estimated = WinogradCostModel(shape, cpu, configs, costs).estimate_total_cycles()
        results.append((estimated, np.array([sample.cycles for sample in group])))
    return results


def fit_coefficients(samples: list[Sample]) -> CostCoefficients:
    from scipy.optimize import least_squares

    prior = np.array(samples[0].cpu.coefficients)

    def compute_residuals(log_factors: np.ndarray) -> np.ndarray:
        residuals = [PRIOR_WEIGHT * log_factors]
        costs = CostCoefficients(*prior * np.exp(log_factors))
        for estimated, measured in estimate_layers(samples, costs):
            errors = np.log(estimated / measured)
            residuals.append(errors - (1 - LAYER_TIME_WEIGHT) * errors.mean())
        return np.concatenate(residuals)

    solution = least_squares(compute_residuals, np.zeros(len(prior)))
    return CostCoefficients(*(float(f"{value:.2g}") for value in prior * np.exp(solution.x)))


def format_quality(samples: list[Sample], costs: CostCoefficients) -> str:
    results = estimate_layers(samples, costs)
    errors = np.concatenate([np.log(estimated / measured) for estimated, measured in results])
    regrets = [measured[estimated.argmin()] / measured.min() - 1 for estimated, measured in results]
    return (
        f"RMS error {np.sqrt(np.mean(errors**2)):.0%}; the selected config is slower than the "
        f"fastest by {np.mean(regrets):.1%} on average and {max(regrets):.0%} at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=("measure", "fit"))
    parser.add_argument("paths", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--rounds", type=int, default=15, help="timings of each config")
    parser.add_argument("--seed", type=int, default=0, help="selects the configs")
    parser.add_argument("--vector-size", type=int, choices=(8, 16), help="default: the device's")
    args = parser.parse_args()

    if args.action == "measure":
        args.paths[0].write_text(
            json.dumps(measure_samples(args.rounds, args.seed, args.vector_size))
        )
        return
    samples = [sample for path in args.paths for sample in load_samples(path)]
    costs = fit_coefficients(samples)
    print(f"Current: {format_quality(samples, samples[0].cpu.coefficients)}")
    print(f"Fitted: {format_quality(samples, costs)}\n{costs}")


if __name__ == "__main__":
    main()
