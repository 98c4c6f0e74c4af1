"""The GPUs that kernels are compiled for: one product of each architecture."""

from typing import NamedTuple

from darkcl.device.capabilities import Capabilities
from darkcl.device.matrix_instructions import INTEL_DPAS_EXTENSION
from offline_compilation.compilers import AmdCompiler, Compiler, IntelCompiler, NvidiaCompiler

_MEMORY_LIMITS = {"max_allocation": 2**31, "memory": 2**33}
_INTEL_EXTENSIONS = (
    "cl_intel_required_subgroup_size",
    "cl_intel_subgroups",
    "cl_intel_subgroups_short",
    "cl_khr_fp16",
)


class Target(NamedTuple):
    """`matrix_mnemonic` starts the matrix instruction's name in assembly, if the GPU has one."""

    capabilities: Capabilities
    compiler: Compiler
    matrix_mnemonic: str = ""


def _describe_amd_gpu(arch: str, compute_units: int, matrix_mnemonic: str = "") -> Target:
    capabilities = Capabilities(
        vendor="amd",
        amd_arch=arch,
        compute_units=compute_units,
        local_memory=64 * 1024,
        extensions=("cl_khr_fp16",),
        **_MEMORY_LIMITS,
    )
    return Target(capabilities, AmdCompiler(arch), matrix_mnemonic)


def _describe_intel_gpu(
    compiler: IntelCompiler,
    subslice_count: int,
    *,
    max_group_size: int,
    subgroup_sizes: tuple[int, ...] = (8, 16, 32),
    has_dpas: bool = False,
) -> Target:
    extensions = (*_INTEL_EXTENSIONS, INTEL_DPAS_EXTENSION) if has_dpas else _INTEL_EXTENSIONS
    capabilities = Capabilities(
        vendor="intel",
        compute_units=subslice_count,
        max_group_size=max_group_size,
        local_memory=64 * 1024,
        extensions=tuple(sorted(extensions)),
        subgroup_sizes=subgroup_sizes,
        **_MEMORY_LIMITS,
    )
    return Target(capabilities, compiler, "dpas" if has_dpas else "")


def _describe_nvidia_gpu(arch: int, compute_units: int, matrix_mnemonic: str = "") -> Target:
    capabilities = Capabilities(
        vendor="nvidia",
        nvidia_arch=arch,
        compute_units=compute_units,
        max_group_size=1024,
        local_memory=48 * 1024,
        **_MEMORY_LIMITS,
    )
    return Target(capabilities, NvidiaCompiler(arch), matrix_mnemonic)


TARGETS = {
    "gfx803": _describe_amd_gpu("gfx803", 36),  # RX 580
    "gfx1030": _describe_amd_gpu("gfx1030", 60),  # RX 6800
    "gfx1100": _describe_amd_gpu("gfx1100", 96, "v_wmma"),  # RX 7900 XTX
    "gfx1201": _describe_amd_gpu("gfx1201", 64, "v_wmma"),  # RX 9070 XT
    "gfx90a": _describe_amd_gpu("gfx90a", 104, "v_mfma"),  # MI210
    "gen9": _describe_intel_gpu(  # UHD 620
        IntelCompiler("kbl", "ocloc-legacy"), 3, max_group_size=256
    ),
    "xe-lp": _describe_intel_gpu(IntelCompiler("tgllp"), 6, max_group_size=512),  # Iris Xe
    "dg2": _describe_intel_gpu(  # Arc A770
        IntelCompiler("acm-g10"), 32, max_group_size=1024, has_dpas=True
    ),
    "bmg": _describe_intel_gpu(  # Arc B580
        IntelCompiler("bmg-g21"), 20, max_group_size=1024, subgroup_sizes=(16, 32), has_dpas=True
    ),
    "sm_61": _describe_nvidia_gpu(61, 20),  # GTX 1080
    "sm_75": _describe_nvidia_gpu(75, 40, "mma.sync"),  # T4
    "sm_86": _describe_nvidia_gpu(86, 82, "mma.sync"),  # RTX 3090
    "sm_90": _describe_nvidia_gpu(90, 132, "mma.sync"),  # H100
}
