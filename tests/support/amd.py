"""Compiling kernels for AMD GPUs with clang, which needs no such GPU."""

import os
import re
import shutil
import subprocess

CLANG = shutil.which("clang")
_FLAGS = (
    "-x cl -cl-std=CL1.2 -target amdgcn-amd-amdhsa -nogpulib -O1 -S -o - "
    # No fp64, and nothing that only a lenient compiler accepts.
    "-Xclang -cl-ext=-cl_khr_fp64 -pedantic "
    "-Wno-parentheses -Wno-constant-logical-operand -Wno-pass-failed"
)


def _run_clang(*arguments, source=""):
    environment = os.environ | {"LD_PRELOAD": ""}  # Oclgrind's library brings an LLVM of its own
    command = [CLANG, *arguments]
    return subprocess.run(
        command, input=source, capture_output=True, encoding="utf-8", env=environment
    )


def is_amd_supported():
    return bool(CLANG) and "amdgcn" in _run_clang("-print-targets").stdout


def list_private_arrays(source):
    """Return the arrays that stay in memory if the compiler unrolls no loop."""
    flags = "-x cl -cl-std=CL1.2 -target spir64 -O1 -fno-unroll-loops -emit-llvm -S -o - -"
    result = _run_clang(*flags.split(), source=source.replace('_Pragma("unroll")', ""))
    assert result.returncode == 0, result.stderr
    return re.findall(r"alloca \[.*\]", result.stdout)


def assert_compiles_for_amd(source, target):
    result = _run_clang(*_FLAGS.split(), f"-mcpu={target}", "-", source=source)
    diagnostics = re.findall(r"(?:error|warning): .*\n.*", result.stderr)
    assert not diagnostics, "\n".join(diagnostics[:10])
    local_sizes = re.findall(r"\.group_segment_fixed_size: (\d+)", result.stdout)
    assert max(map(int, local_sizes)) <= (48 if "MMA" in source else 32) * 1024  # MMA is for NVIDIA
