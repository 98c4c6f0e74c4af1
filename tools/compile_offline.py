"""Compile models' default kernels for GPUs that are not present, and check the assembly.

    python tools/compile_offline.py
    python tools/compile_offline.py yolov4-tiny --train --batch 16 --target gfx1100 bmg

The exit status is 1 if a kernel fails to compile or spills registers, or if a GPU's matrix
instruction is not used. Results are cached. `tools/install_compilers` installs the compilers.
"""

import argparse
import hashlib
import json
import os
import re
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from offline_compilation import kernels
from offline_compilation.compilers import (
    SOURCE_NAME,
    CompilationError,
    CompiledKernel,
    Compiler,
    get_compiler_identity,
    list_missing_programs,
)
from offline_compilation.targets import TARGETS

from darkcl.device.cache import DiskCache
from darkcl.kernels.launch import Launch
from darkcl.zoo.definitions import ModelDefinition
from darkcl.zoo.loading import load_model_definition

STANDARD_MODELS = "yolov3-tiny", "yolov4-tiny", "yolov4", "traffic"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="*", default=STANDARD_MODELS, help="model names, .cfg or .onnx files")
    add("--target", nargs="+", choices=TARGETS, default=list(TARGETS), metavar="TARGET")
    add("--batch", nargs="+", type=int, default=[1, 32])
    add("--precision", choices=("auto", "fp16", "fp32"), default="auto")
    add("--train", action="store_true", help="compile a training step instead of inference")
    add("--entry", type=re.compile, default="", help="only kernels whose name has this pattern")
    add("--representative", action="store_true", help="only one kernel of each tile and epilogue")
    add("--limit", type=int, metavar="COUNT", help="only the COUNT kernels with the most work")
    add("--verbose", action="store_true", help="print every kernel's registers")
    add("--output", type=Path, metavar="DIRECTORY", help="save the sources and the assembly")
    options = parser.parse_args()
    for name in options.target:
        if programs := list_missing_programs(TARGETS[name].compiler):
            parser.error(f"target {name} needs {', '.join(programs)} on PATH")
    return options


def compile_cached(compiler: Compiler, source: str) -> CompiledKernel:
    cache = DiskCache("offline")
    key = hashlib.sha256((get_compiler_identity(compiler) + source).encode()).hexdigest()
    if entry := cache.read_entry(key):
        return CompiledKernel(*json.loads(zlib.decompress(entry)))
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, SOURCE_NAME).write_text(source)
        kernel = compiler.compile_kernel(Path(directory))
    cache.write_entry(key, zlib.compress(json.dumps(kernel).encode()))
    return kernel


def check_kernel(target_name: str, options: argparse.Namespace, launch: Launch) -> bool:
    """Compile one kernel, print its defect if it has one, and return whether it passes."""
    target = TARGETS[target_name]
    name = f"{target_name}-{launch.entry}-{hashlib.sha256(launch.source.encode()).hexdigest()[:8]}"
    if options.output:
        (options.output / f"{name}.cl").write_text(launch.source)
    try:
        kernel = compile_cached(target.compiler, launch.source)
    except CompilationError as error:
        print(f"  {name} ({launch.label}) does not compile:\n{error}")
        return False
    if options.output:
        (options.output / f"{name}.s").write_text(kernel.assembly)

    defect = ""
    if kernel.spill_bytes:
        defect = f", spills {kernel.spill_bytes} bytes"
    elif launch.uses_matrix_instruction and target.matrix_mnemonic not in kernel.assembly:
        defect = f", has no {target.matrix_mnemonic}"
    if defect or options.verbose:
        print(f"  {name} ({launch.label}): {kernel.register_count} registers{defect}")
    return not defect


def check_target(
    target_name: str, definitions: list[ModelDefinition], options: argparse.Namespace
) -> bool:
    """Check every selected kernel of the models, print a summary, and return whether all pass."""
    target = TARGETS[target_name]
    list_launches = (
        kernels.list_training_launches if options.train else kernels.list_inference_launches
    )
    launches = kernels.select_distinct_kernels(
        launch
        for definition in definitions
        for batch_size in options.batch
        for launch in list_launches(definition, target.capabilities, batch_size, options.precision)
    )
    expects_matrix_instruction = bool(target.matrix_mnemonic) and options.precision != "fp32"
    lacks_matrix_instruction = expects_matrix_instruction and not any(
        launch.uses_matrix_instruction for launch in launches
    )
    if lacks_matrix_instruction:
        print(f"  {target_name}: no kernel uses {target.matrix_mnemonic}")

    launches = [launch for launch in launches if options.entry.search(launch.entry)]
    if options.representative:
        launches = kernels.select_representative_kernels(launches)
    launches = sorted(launches, key=lambda launch: -launch.flops)[: options.limit]
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        results = list(executor.map(partial(check_kernel, target_name, options), launches))
    matrix_count = sum(launch.uses_matrix_instruction for launch in launches)
    print(
        f"{target_name}: {sum(results)} of {len(results)} kernels pass; "
        f"{matrix_count} use a matrix instruction",
        flush=True,
    )
    return all(results) and not lacks_matrix_instruction


def main() -> int:
    options = parse_arguments()
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
    definitions = [load_model_definition(model, require_weights=False) for model in options.models]
    results = [check_target(name, definitions, options) for name in options.target]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
