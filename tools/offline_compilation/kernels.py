"""The default kernels of a model on a GPU that is only described."""

import re
from collections.abc import Iterable
from types import SimpleNamespace

from darkcl.compiler.lowering import lower_graph
from darkcl.compiler.passes.simplify import simplify_graph
from darkcl.compiler.precision import resolve_precision
from darkcl.compiler.selection import KernelSelector
from darkcl.device.cache import DiskCache
from darkcl.device.capabilities import Capabilities
from darkcl.kernels.launch import Launch
from darkcl.kernels.train.optimizer import OptimizerOptions
from darkcl.train_step.plan import StepPlan
from darkcl.train_step.settings import StepSettings
from darkcl.train_step.step import uses_half_precision
from darkcl.zoo.definitions import ModelDefinition

# The defines that decide a kernel's register usage: its tile, and what its epilogue fuses.
_VARIANT_DEFINE = re.compile(r"^#define \w*(?:TILE|BLOCK_|HAS_|USE_)\w* \d+$", re.MULTILINE)


def list_inference_launches(
    definition: ModelDefinition, capabilities: Capabilities, batch_size: int, precision: str
) -> list[Launch]:
    selector = _create_selector(capabilities)
    lowered = lower_graph(
        simplify_graph(definition.graph),
        definition.weights,
        selector,
        batch_size,
        resolve_precision(precision, selector.device),
    )
    return [*(launch for stage in lowered.setup_stages for launch in stage), *lowered.run_launches]


def list_training_launches(
    definition: ModelDefinition, capabilities: Capabilities, batch_size: int, precision: str
) -> list[Launch]:
    half = uses_half_precision(precision, capabilities)
    settings = StepSettings(OptimizerOptions(), batch_size)
    plan = StepPlan(definition.graph, settings, _create_selector(capabilities), half)
    tape = plan.record_mini_batch(definition.graph, stop_layer_index=-1)
    return [*tape.setup_launches, *tape.run_launches, *plan.build_update_launches()]


def select_distinct_kernels(launches: Iterable[Launch]) -> list[Launch]:
    return list({launch.source: launch for launch in launches}.values())


def select_representative_kernels(launches: Iterable[Launch]) -> list[Launch]:
    """Return the launch with the most work of each entry point, work-group size and variant."""
    launches_by_variant = {
        (launch.entry, launch.local_size, *_VARIANT_DEFINE.findall(launch.source)): launch
        for launch in sorted(launches, key=lambda launch: launch.flops)
    }
    return select_distinct_kernels(launches_by_variant.values())


def _create_selector(capabilities: Capabilities) -> KernelSelector:
    device = SimpleNamespace(capabilities=capabilities, cache=DiskCache("offline"))
    return KernelSelector(device, verify=False)
