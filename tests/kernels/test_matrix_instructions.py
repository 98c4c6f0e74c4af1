"""AMD's and Intel's matrix instructions: which devices get them, and their emulated kernels."""

from dataclasses import replace

import pytest
from support.conv_cases import ConvCase, ConvFixture

from darkcl.compiler.verification import check_weight_gradient
from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import INTEL_DPAS_EXTENSION, MATRIX_INSTRUCTIONS
from darkcl.errors import UsageError
from darkcl.kernels.conv.gpu import matrix
from darkcl.kernels.conv.weight_gradient import gpu_matrix
from darkcl.kernels.conv.weight_gradient.problem import WeightGradientProblem
from darkcl.kernels.matrix.instructions import select_matrix_instruction
from darkcl.kernels.tensor import BufferSlice, Storage, TensorView
from darkcl.runtime.program import Workspace

ODD = ConvCase(7, 9, 19, 37, batch=2, residual=True, sliced=True)
POOLED = ConvCase(6, 16, 40, 40, pooled=True)
STRIPS = ConvCase(4, 16, 24, 70, kernel=(2, 3), dilation=2)
FIRST = ConvCase(11, 13, 3, 20, stride=(2, 2), nhwc4=True)
STAGED = {"USE_LOCAL_MEMORY": 1, "SPLIT_K": 1, "WARPS_M": 2, "WARPS_N": 2, "WARP_TILES_M": 4}
UNSTAGED = {"USE_LOCAL_MEMORY": 0, "SPLIT_K": 2, "WARP_TILES_M": 2}


@pytest.fixture
def emulation(request, monkeypatch):
    monkeypatch.setenv("DARKCL_MATRIX_EMULATION", request.param)


@pytest.mark.parametrize(
    ("properties", "expected_name"),
    [
        ({"amd_arch": "gfx906"}, None),
        ({"amd_arch": "gfx90c"}, None),
        ({"amd_arch": "gfx1030"}, None),
        ({"amd_arch": "gfx1250"}, None),
        ({"amd_arch": "gfx908"}, "mfma"),
        ({"amd_arch": "gfx90a"}, "mfma"),
        ({"amd_arch": "gfx942"}, "mfma"),
        ({"amd_arch": "gfx1103"}, "wmma-rdna3"),
        ({"amd_arch": "gfx1151"}, "wmma-rdna3"),
        ({"amd_arch": "gfx1201"}, "wmma-rdna4"),
        ({"subgroup_sizes": (8, 16, 32)}, None),
        ({"extensions": (INTEL_DPAS_EXTENSION,)}, None),
        ({"extensions": (INTEL_DPAS_EXTENSION,), "subgroup_sizes": (8, 16, 32)}, "dpas8"),
        ({"extensions": (INTEL_DPAS_EXTENSION,), "subgroup_sizes": (16, 32)}, "dpas16"),
    ],
)
def test_capabilities_select_the_instruction(properties, expected_name):
    assert Capabilities(**properties).matrix_instruction == MATRIX_INSTRUCTIONS.get(expected_name)


@pytest.mark.parametrize("emulation", ["wmma"], indirect=True)
def test_unknown_emulation_is_rejected(emulation):
    with pytest.raises(UsageError, match=r"must be one of .*wmma-rdna3.* got 'wmma'"):
        select_matrix_instruction(Capabilities())


@pytest.mark.parametrize(
    ("emulation", "case", "parameters"),
    [
        ("wmma-rdna3", ODD, STAGED),
        ("wmma-rdna3", POOLED, UNSTAGED),
        ("wmma-rdna4", STRIPS, STAGED),
        ("wmma-rdna4", FIRST, UNSTAGED),
        ("mfma", POOLED, STAGED),
        ("mfma", FIRST, {"SPLIT_K": 1}),
        ("dpas8", STRIPS, STAGED),
        ("dpas8", FIRST, UNSTAGED),
        ("dpas16", POOLED, {"WARPS_M": 4, "WARPS_N": 4}),
        ("dpas16", ODD, UNSTAGED),
    ],
    indirect=["emulation"],
)
def test_emulated_convolution_matches_reference(device, emulation, case, parameters):
    layer = ConvFixture(replace(case, half=True), Workspace(device))
    configs = matrix.list_configs(layer.problem, device.capabilities)
    config = next(config for config in configs if parameters.items() <= config.items())
    kernels = matrix.build_launches(layer.problem, config, device.capabilities)
    layer.assert_matches_reference(kernels, 3e-3)


@pytest.mark.parametrize("emulation", sorted(MATRIX_INSTRUCTIONS.keys() - {"mma"}), indirect=True)
def test_emulated_weight_gradient_matches_numpy(device, emulation):
    capabilities = device.capabilities
    source, output_gradient = (
        TensorView.create_dense(2, 9, 7, channels, vector_size=capabilities.vector_size, half=True)
        for channels in (13, 70)
    )
    problem = WeightGradientProblem(
        source, output_gradient, BufferSlice(Storage(0)), (3, 3), (1, 1), (1, 1), 1, 1
    )
    config = gpu_matrix.list_configs(problem, capabilities)[0]
    assert check_weight_gradient(
        device, problem, lambda problem: gpu_matrix.build_launches(problem, config, capabilities)
    )
