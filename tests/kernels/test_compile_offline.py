"""tools/compile_offline.py must detect spills. `.ci/offline` runs this with the compilers."""

import importlib
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.networks import build_test_graph, generate_weights_and_input

ROOT = Path(__file__).resolve().parents[2]
SOURCE = """
__kernel void accumulate(__global float4* values, int iteration_count) {
  float4 sums[SUM_COUNT];
  values += get_global_id(0);
  _Pragma("unroll") for (int i = 0; i < SUM_COUNT; i++) sums[i] = values[i];
  _Pragma("nounroll") for (int iteration = 0; iteration < iteration_count; iteration++)
    _Pragma("unroll") for (int i = 0; i < SUM_COUNT; i++) sums[i] *= values[iteration];
  _Pragma("unroll") for (int i = 0; i < SUM_COUNT; i++) values[i] = sums[i];
}
"""


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("compile_offline")


@pytest.mark.skipif("HIP_DEVICE_LIB_PATH" not in os.environ, reason="needs tools/install_compilers")
@pytest.mark.parametrize("target_name", ["gfx1030", "gen9", "sm_86"])
@pytest.mark.parametrize(("sum_count", "expects_spill"), [(4, False), (72, True)])
def test_spills_are_detected(tool, target_name, sum_count, expects_spill):
    source = SOURCE.replace("SUM_COUNT", str(sum_count))
    kernel = tool.compile_cached(tool.TARGETS[target_name].compiler, source)
    assert kernel.register_count >= 4 * min(sum_count, 32)
    assert (kernel.spill_bytes > 0) == expects_spill


def test_defaults_use_a_matrix_instruction_on_the_targets_that_have_one(tool):
    graph = build_test_graph("[convolutional] filters=32 size=3 pad=1 activation=leaky")
    definition = SimpleNamespace(graph=graph, weights=generate_weights_and_input(graph)[0])
    for name, target in tool.TARGETS.items():
        launches = tool.kernels.list_inference_launches(definition, target.capabilities, 1, "auto")
        uses_instruction = any(launch.uses_matrix_instruction for launch in launches)
        assert uses_instruction == bool(target.matrix_mnemonic), name
