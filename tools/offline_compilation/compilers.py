"""The vendors' compilers, which need no GPU. `install_compilers` puts them on PATH."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

SOURCE_NAME = "kernel.cl"

_CLANG = "clang-22"
_LIBCLC_PATH = "/usr/lib/clc/nvptx64--nvidiacl.bc"
_BUILD_OPTIONS = "-cl-std=CL1.2", "-cl-mad-enable", "-cl-denorms-are-zero"
# libclc lacks the single approximate instructions that NVIDIA's compiler emits for these functions.
_NVIDIA_NATIVE_MATH_SOURCE = """
static float exp1(float x) { __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.442695f));
                             return x; }
static float rcp1(float x) { __asm__("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
#define EACH(f, value) ({ __auto_type each = (value); float* part = (float*)&each; \\
  _Pragma("unroll") for (int k = 0; k < sizeof each / 4; k++) part[k] = f(part[k]); each; })
#define native_exp(x) EACH(exp1, x)
#define native_divide(a, b) ((a) * EACH(rcp1, b))
"""


class CompilationError(Exception):
    """The message is the compiler's output."""


class CompiledKernel(NamedTuple):
    """`spill_bytes` is all private data outside the registers: spills, and indexed arrays."""

    register_count: int
    spill_bytes: int
    assembly: str


class Compiler(Protocol):
    @property
    def programs(self) -> tuple[str, ...]:
        """The executables that must be on PATH."""

    def compile_kernel(self, directory: Path) -> CompiledKernel:
        """Compile the file SOURCE_NAME in `directory`, which also takes the temporary files."""


@dataclass(frozen=True)
class AmdCompiler:
    """clang finds ROCm's device libraries through HIP_DEVICE_LIB_PATH."""

    arch: str
    programs = (_CLANG,)

    def compile_kernel(self, directory: Path) -> CompiledKernel:
        assembly = _run_clang(
            directory,
            *("-target", "amdgcn-amd-amdhsa", f"-mcpu={self.arch}", *_BUILD_OPTIONS, SOURCE_NAME),
            *("-mllvm", "-amdgpu-internalize-symbols"),
        )
        return CompiledKernel(
            register_count=_find_maximum(r"\.vgpr_count: +(\d+)", assembly),
            spill_bytes=_find_maximum(r"\.private_segment_fixed_size: +(\d+)", assembly),
            assembly=assembly,
        )


@dataclass(frozen=True)
class NvidiaCompiler:
    """clang and libclc stand in for the driver's front end. The assembly is PTX."""

    arch: int
    programs = _CLANG, "ptxas"

    def compile_kernel(self, directory: Path) -> CompiledKernel:
        (directory / "native_math.h").write_text(_NVIDIA_NATIVE_MATH_SOURCE)
        target = "-target", "nvptx64-nvidia-nvcl", f"-march=sm_{self.arch}"
        # libclc calls CUDA's library for functions such as sqrt and log.
        cuda_directory = Path(shutil.which("ptxas")).resolve().parents[1]
        libdevice_path = cuda_directory / "nvvm" / "libdevice" / "libdevice.10.bc"
        ir = _run_clang(
            directory,
            *(*target, *_BUILD_OPTIONS, "-include", "native_math.h", SOURCE_NAME),
            *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", _LIBCLC_PATH),
            *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(libdevice_path)),
            *("-emit-llvm", "-Xclang", "-disable-llvm-passes"),
        )
        # clang moves a kernel's body into a noinline function, whose call would cause spills.
        ir = re.sub(r"dso_local(?= void @__clang_ocl_kern_imp_)", "internal", ir)
        (directory / "kernel.ll").write_text(ir.replace(" noinline ", " alwaysinline "))
        assembly = _run_clang(directory, *target, "kernel.ll")
        (directory / "kernel.s").write_text(assembly)
        report = _run_program(directory, "ptxas", "-v", f"-arch=sm_{self.arch}", "kernel.s")
        return CompiledKernel(
            register_count=_find_maximum(r"(\d+) registers", report),
            spill_bytes=_find_maximum(r"(\d+) bytes stack frame", report),
            assembly=assembly,
        )


@dataclass(frozen=True)
class IntelCompiler:
    """Its registers and spills are those of a hardware thread, not of a work-item."""

    device_name: str
    program: str = "ocloc"

    @property
    def programs(self) -> tuple[str, ...]:
        return (self.program,)

    def compile_kernel(self, directory: Path) -> CompiledKernel:
        device = "-device", self.device_name
        _run_program(
            directory,
            *(self.program, "compile", "-file", SOURCE_NAME, *device, "--format", "zebin"),
            *("-options", " ".join(_BUILD_OPTIONS), "-output", "kernel", "-output_no_suffix"),
        )
        (binary_path,) = (path for path in directory.glob("kernel*") if path.suffix in ("", ".bin"))
        _run_program(
            directory, self.program, "disasm", "-file", binary_path.name, *device, "-dump", "dump"
        )
        metadata = binary_path.read_text("latin-1")  # The binary contains it as YAML.
        text_paths = sorted(directory.glob("dump/.text*"))  # ocloc 22 writes none.
        return CompiledKernel(
            register_count=_find_maximum(r"grf_count: +(\d+)", metadata),
            spill_bytes=_find_maximum(r"usage: +\w+_space\s+size: +(\d+)", metadata),
            assembly="\n".join(path.read_text("latin-1") for path in text_paths),
        )


def list_missing_programs(compiler: Compiler) -> list[str]:
    return [program for program in compiler.programs if not shutil.which(program)]


@cache
def get_compiler_identity(compiler: Compiler) -> str:
    """Return text that changes with the compiler's target, options and executables."""
    paths = [Path(shutil.which(program)).resolve() for program in compiler.programs]
    executables = [(path, path.stat().st_mtime) for path in paths]
    return repr((compiler, executables, Path(__file__).read_text()))


def _run_clang(directory: Path, *arguments: str) -> str:
    """Return the assembly or, with -emit-llvm, the IR."""
    return _run_program(directory, _CLANG, *arguments, "-O3", "-w", "-S", "-o", "-")


def _run_program(directory: Path, *command: str) -> str:
    result = subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if result.returncode:
        raise CompilationError(result.stdout)
    return result.stdout


def _find_maximum(pattern: str, text: str) -> int:
    return max(map(int, re.findall(pattern, text)), default=0)
