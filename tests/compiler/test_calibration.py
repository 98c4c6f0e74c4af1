"""Calibration on simulated GPUs, whose timer is injected. Only the last test compiles kernels."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
from filelock import FileLock
from support.networks import build_test_graph, generate_weights_and_input

from darkcl.compiler.calibration import measuring, store
from darkcl.compiler.calibration.layers import DENSE, REPRESENTATIVE_LAYERS, LayerShape
from darkcl.compiler.calibration.measuring import CalibrationOptions
from darkcl.compiler.calibration.ranking import (
    is_half_faster_for_inference,
    is_half_faster_for_training,
    iterate_choices,
)
from darkcl.compiler.calibration.store import calibrate_device
from darkcl.compiler.candidates import format_tile
from darkcl.compiler.lowering import lower_graph
from darkcl.compiler.precision import Precision
from darkcl.compiler.selection import KernelSelector
from darkcl.device.calibration import Rates
from darkcl.device.capabilities import Capabilities
from darkcl.device.context import Device
from darkcl.errors import DeviceError, DeviceMemoryError
from darkcl.kernels.conv import gpu, registry, weight_gradient

GENERIC_GPU = Capabilities(compute_units=20, needs_calibration=True)
TURING_GPU = replace(GENERIC_GPU, vendor="nvidia", nvidia_arch=75, local_memory=48 << 10)
MULTIPLY_ADDS_PER_SECOND = 20 * 32 * 10**9


class SimulatedDriver:
    """Replaces compilation, checks and timing. A launch runs at a fraction of the peak rate."""

    def __init__(self, handle, monkeypatch):
        self.handle, self.timer_call_count = handle, 0
        self.get_efficiency = lambda launch: 0.5 if "tiled" in launch.entry else 0.1
        self.get_private_bytes = lambda source: 1024
        self.check_choice = lambda choice: True
        monkeypatch.setattr(measuring, "Program", self.create_program)
        monkeypatch.setattr(measuring, "check_choice", lambda *args: self.check_choice(args[2]))
        monkeypatch.setattr(
            measuring, "query_private_bytes", lambda _, source, __: self.get_private_bytes(source)
        )

    def create_program(self, workspace, launches):
        return SimpleNamespace(launches=launches, run_and_wait=lambda: None)

    def time_programs(self, programs):
        self.timer_call_count += 1
        return [sum(map(self.time_launch, program.launches)) for program in programs]

    def time_launch(self, launch):
        efficiency = 1 if launch.entry == "multiply_add" else self.get_efficiency(launch)
        return launch.flops / 2 / MULTIPLY_ADDS_PER_SECOND / efficiency + 2e-6

    def open_calibrated(self, capabilities=GENERIC_GPU, budget_seconds=0, **arguments):
        """Open the device as a new process would. By default, skip the optional comparisons."""
        device = Device(self.handle, "GPU", capabilities)
        device.compile_programs = lambda sources: None
        options = CalibrationOptions(budget_seconds=budget_seconds, timer=self.time_programs)
        calibrate_device(device, options=options, **arguments)
        return device


@pytest.fixture(autouse=True)
def use_empty_cache_and_basic_algorithms(monkeypatch, tmp_path):
    def restrict_ranking(module):
        rank_algorithms = module.rank_algorithms
        basic_names = "matrix", "tiled", "direct"
        monkeypatch.setattr(
            module,
            "rank_algorithms",
            lambda *arguments: [n for n in rank_algorithms(*arguments) if n in basic_names],
        )

    restrict_ranking(gpu)
    restrict_ranking(weight_gradient)
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    monkeypatch.delenv("DARKCL_FAMILY", raising=False)


@pytest.fixture
def driver(device, monkeypatch):
    return SimulatedDriver(device.handle, monkeypatch)


def select_choice(capabilities, operation="convolution", *, half=True, layer=None):
    layer = layer or REPRESENTATIVE_LAYERS[DENSE]
    problem = layer.make_problem(operation, capabilities, half=half)
    return next(iterate_choices(problem, capabilities))


def has_tile(source, config):
    return all(f"#define {p.replace('=', ' ')}\n" in source for p in format_tile(config).split())


def uses_half(launch):
    return "#define source_TYPE half\n" in launch.source


def test_cost_models_get_measured_rates(driver):
    capabilities = driver.open_calibrated().capabilities
    assert (GENERIC_GPU.lanes_per_unit, capabilities.lanes_per_unit) == (8, 32)
    assert capabilities.launch_cycles == pytest.approx(2000)


@pytest.mark.parametrize("matrix_efficiency", [4, 0.1], ids=["RTX 2060", "GTX 1660"])
def test_matrix_instruction_is_used_only_if_it_is_faster(driver, matrix_efficiency):
    default_efficiency = driver.get_efficiency
    driver.get_efficiency = lambda launch: (
        matrix_efficiency if launch.uses_matrix_instruction else default_efficiency(launch)
    )
    device, is_faster = driver.open_calibrated(TURING_GPU, budget_seconds=60), matrix_efficiency > 1
    graph = build_test_graph(
        "[conv] filters=64 size=3 pad=1 [conv] filters=64 size=3 pad=1 "
        "[conv] filters=64 size=3 pad=1 groups=64 [conv] filters=32 size=1",
        *(52, 52, 3),
    )
    weights, selector = generate_weights_and_input(graph)[0], KernelSelector(device, verify=False)
    launches = lower_graph(graph, weights, selector, 1, Precision(half=True)).run_launches
    assert {launch.uses_matrix_instruction for launch in launches} == {is_faster}
    gradient_algorithm, _ = select_choice(device.capabilities, "weight gradient")
    assert gradient_algorithm == ("matrix" if is_faster else "tiled")
    assert is_half_faster_for_training(device.capabilities) == is_faster


def test_algorithm_is_selected_for_each_layer_type(driver):
    """`tiled` is faster, except on 1x1 layers."""
    driver.get_efficiency = lambda launch: (
        0.9 if ("tiled" in launch.entry) != ("#define KERNEL_H 1\n" in launch.source) else 0.5
    )
    capabilities = driver.open_calibrated(budget_seconds=60).capabilities
    names = [
        select_choice(capabilities, layer=layer)[0]
        for layer in (REPRESENTATIVE_LAYERS["dense"], REPRESENTATIVE_LAYERS["pointwise"])
    ]
    assert names == ["tiled", "direct"]


@pytest.mark.parametrize("half_efficiency", [0.5, 0.2])
def test_inference_precision_follows_measurement(driver, half_efficiency):
    driver.get_efficiency = lambda launch: half_efficiency if uses_half(launch) else 0.5
    capabilities = driver.open_calibrated().capabilities
    assert is_half_faster_for_inference(capabilities) == (half_efficiency == 0.5)


@pytest.mark.parametrize("fault", ["is slow", "spills", "fails"])
def test_default_tile_is_replaced(driver, fault):
    _, default_config = select_choice(driver.open_calibrated().capabilities)

    def check_choice(choice):
        if format_tile(choice[1]) == format_tile(default_config):
            raise DeviceError("could not compile a kernel")
        return True

    if fault == "is slow":
        driver.get_efficiency = lambda launch: (
            0.1 if "direct" in launch.entry else 0.2 + 0.6 * (not is_default(launch.source))
        )
    elif fault == "spills":
        driver.get_private_bytes = lambda source: 1024 + 4096 * is_default(source)
    else:
        driver.check_choice = check_choice

    def is_default(source):
        return has_tile(source, default_config)

    name, config = select_choice(
        driver.open_calibrated(budget_seconds=60, refresh=True).capabilities
    )
    assert name == "tiled"
    assert format_tile(config) != format_tile(default_config)


def test_slow_algorithm_is_not_selected_for_large_first_layer(driver):
    """It is the default for such a layer, and is too slow to be timed on it."""
    driver.get_efficiency = lambda launch: 0.1 if "tiled" in launch.entry else 0.5
    capabilities = driver.open_calibrated(budget_seconds=60).capabilities
    layer = LayerShape(side=224, channel_count=3, filter_count=64, kernel_size=7)
    assert select_choice(GENERIC_GPU, layer=layer)[0] == "tiled"
    assert select_choice(capabilities, layer=layer)[0] == "direct"


def test_result_is_cached_for_later_processes(driver):
    first_capabilities, call_count = driver.open_calibrated().capabilities, driver.timer_call_count
    assert driver.open_calibrated().capabilities == first_capabilities
    assert driver.timer_call_count == call_count
    driver.open_calibrated(replace(GENERIC_GPU, compute_units=30))  # another GPU of the same name
    assert driver.timer_call_count == 2 * call_count


def test_process_waits_for_calibration_by_another(driver, tmp_path):
    expected = driver.open_calibrated().capabilities
    [entry_path] = tmp_path.rglob("calibration-*.json")
    entry, driver.timer_call_count = entry_path.read_bytes(), 0
    entry_path.unlink()
    with ThreadPoolExecutor(1) as pool:
        with FileLock(f"{entry_path}.lock"):
            future = pool.submit(driver.open_calibrated)
            threading.Event().wait(0.1)
            entry_path.write_bytes(entry)
        assert future.result().capabilities == expected
    assert driver.timer_call_count == 0


def test_unwritable_cache_does_not_prevent_calibration(driver, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path / "file"))
    assert driver.open_calibrated().capabilities.calibration.measurements


def test_failed_calibration_is_not_cached(driver, caplog):
    def raise_memory_error(choice):
        raise DeviceMemoryError("GPU ran out of memory")

    driver.check_choice, steps = raise_memory_error, []
    device = driver.open_calibrated(progress=lambda done, total: steps.append(total - done))
    assert select_choice(device.capabilities) == select_choice(GENERIC_GPU)
    assert "Calibration failed (GPU ran out of memory)" in caplog.text
    assert steps[-1] == 0  # which closes the progress bar
    driver.check_choice = lambda choice: True
    assert driver.open_calibrated().capabilities.calibration.measurements


def test_calibration_can_be_disabled(driver, monkeypatch):
    driver.open_calibrated(Capabilities())
    monkeypatch.setenv("DARKCL_CALIBRATE", "0")
    driver.open_calibrated()
    assert driver.timer_call_count == 0


def test_cpu_gets_only_its_rates(driver, monkeypatch):
    rates = Rates(1e11, 1e10, 0, int16_speedup=2)
    monkeypatch.setattr(store, "measure_cpu_rates", lambda device: rates)
    monkeypatch.setenv("DARKCL_FAMILY", "vector")
    calibration = driver.open_calibrated(
        replace(GENERIC_GPU, is_gpu=False)
    ).capabilities.calibration
    assert (calibration.rates, calibration.measurements) == (rates, ())


def test_wrong_algorithm_drops_out(device, monkeypatch, caplog):
    """This uses the real compiler, checks and timer."""
    tiled = registry.CONV_ALGORITHMS["tiled"]
    build_launches = tiled.build_launches

    def build_without_weights(problem, *arguments):
        kernels = build_launches(problem, *arguments)
        return kernels._replace(setup=[]) if problem.source.half else kernels

    monkeypatch.setattr(tiled, "build_launches", build_without_weights)
    monkeypatch.setattr(weight_gradient, "rank_algorithms", lambda *_: [])
    simulated_gpu = Device(
        device.handle,
        "GPU",
        Capabilities(compute_units=1, max_group_size=64, memory=1 << 20, needs_calibration=True),
    )
    layers = {DENSE: LayerShape(side=2, channel_count=8, filter_count=8, kernel_size=3)}
    with caplog.at_level(logging.WARNING):
        calibrate_device(simulated_gpu, options=CalibrationOptions(budget_seconds=0, layers=layers))
    measurements = simulated_gpu.capabilities.calibration.measurements
    assert [m.candidate[:3] for m in measurements if m.outcome == "wrong"] == [
        ("convolution", True, "tiled")
    ]
    assert all(m.seconds > 0 for m in measurements if m.outcome == "timed")
    assert "tiled convolution in fp16" in caplog.text
    assert select_choice(simulated_gpu.capabilities)[0] == "direct"
