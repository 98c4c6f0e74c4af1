"""Compare inference speed with other runtimes, in one interleaved run. See docs/benchmarks.md.

    python benchmarks/inference.py cpu yolov4-tiny.cfg --darknet DARKNET_BUILD
    python benchmarks/inference.py cpu yolov8n.onnx --only "OpenVINO|ONNX"
    python benchmarks/inference.py gpu yolov4-tiny.cfg --darknet HALF_BUILD --darknet-fp32 BUILD

Each runtime has its own worker process, because their thread pools and libraries conflict. Only one
worker runs at a time.
"""

import argparse
import json
import multiprocessing
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from peers import runtimes
from peers.runtimes import SCOPES, LoadedRuntime, Workload

from darkcl.frontends.darknet.weights import save_weights
from darkcl.inference.timing import measure_durations
from darkcl.vision.candidates import FIRST_SCORE_COLUMN
from darkcl.zoo.loading import load_darknet_definition, load_model_definition

ROUND_COUNT = 20
MAX_RELATIVE_ERROR = 0.1  # bf16 needs this much. Each runtime's actual error is printed.
COOL_DOWN_SECONDS = 0.05  # Idle thread pools busy-wait for a while.
LOG_TAIL_LENGTH = 600  # characters

RuntimeLoader = Callable[[Workload], LoadedRuntime]
# By runtime name: "error", the median milliseconds of each scope, and on a GPU "MiB".
Results = dict[str, dict[str, float]]


class Worker(NamedTuple):
    process: BaseProcess
    connection: Connection


def select_runtimes(args: argparse.Namespace, batch_size: int) -> dict[str, RuntimeLoader]:
    load_darkcl = partial(runtimes.load_darkcl, device=args.device)
    if args.device == "cpu":
        loaders = {
            "darkcl": partial(load_darkcl, precision="auto"),
            "darkcl fp32": partial(load_darkcl, precision="fp32"),
            "OpenVINO fp32": partial(runtimes.load_openvino, precision="f32"),
            "OpenVINO default": partial(runtimes.load_openvino, precision=None),
            "ONNX Runtime": runtimes.load_onnxruntime,
            "OpenCV DNN": runtimes.load_opencv,
        }
        darknet_builds = {"Darknet AVX": args.darknet}
    else:
        loaders = {
            "darkcl": partial(load_darkcl, precision="auto"),
            "PyTorch fp16": runtimes.load_pytorch,
        }
        if batch_size == 1:
            loaders["darkcl portable"] = partial(load_darkcl, precision="fp32")
        darknet_builds = {"Darknet half": args.darknet, "Darknet fp32": args.darknet_fp32}
    for name, build_directory in darknet_builds.items():
        if build_directory and batch_size == 1:
            loaders[name] = partial(runtimes.load_darknet, build_directory=build_directory)
            if args.device == "gpu":
                loaders[f"{name}, graph"] = partial(loaders[name], use_cuda_graph=True)
    return {
        name: loader
        for name, loader in loaders.items()
        if name == "darkcl" or args.only.search(name)
    }


def describe_onnx_file(path: Path) -> Workload:
    """All runtimes read the same file, and return all its outputs."""
    graph = load_model_definition(path).forward_graph
    return Workload(
        model_path=path,
        batch_size=1,
        input_shape=tuple(graph.input_shape),
        last_head_shape=graph.list_output_arrays()[-1].shape[1:],
        class_count=graph.class_count,
    )


def write_model_files(cfg_path: Path, directory: Path, include_onnx: bool) -> Workload:
    """Copy a model into `directory`, with random weights if it has none."""
    definition = load_darknet_definition(cfg_path, require_weights=False)
    graph = definition.graph
    workload = Workload(
        model_path=Path(shutil.copy(cfg_path, directory)),
        batch_size=1,
        input_shape=tuple(graph.input_shape),
        last_head_shape=tuple(graph.nodes[graph.outputs[-1]].shape),
        class_count=graph.class_count,
    )
    save_weights(workload.weights_path, definition.darknet_model, definition.weights)
    if include_onnx:
        options = "--model", workload.model_path, "--batch", "1", "--out", workload.onnx_path
        command_line = [sys.executable, "-m", "darkcl", "export", *options]
        subprocess.run(command_line, stdout=subprocess.DEVNULL, check=True)
    return workload


def run_worker(load_runtime: RuntimeLoader, workload: Workload, connection: Connection) -> None:
    """Send the last image's last head, then answer each duration with that long a measurement."""
    calls, last_head = load_runtime(workload)
    for call in calls.values():
        call()
    connection.send(last_head[-1])
    while seconds := connection.recv():
        connection.send({scope: measure_durations(call, seconds) for scope, call in calls.items()})


def start_worker(load_runtime: RuntimeLoader, workload: Workload) -> Worker:
    context = multiprocessing.get_context("spawn")
    parent_connection, child_connection = context.Pipe()
    arguments = load_runtime, workload, child_connection
    process = context.Process(target=run_worker, args=arguments, daemon=True)
    process.start()
    child_connection.close()
    return Worker(process, parent_connection)


def receive_heads(workers: dict[str, Worker], workload: Workload) -> dict[str, np.ndarray]:
    """Return the last head of each worker that started, and report the others."""
    heads = {}
    for name, (process, connection) in workers.items():
        try:
            heads[name] = connection.recv()
        except EOFError:
            process.join()
            print(f"{name} failed to start, with exit status {process.exitcode}")
            if (log_path := workload.get_log_path(process.pid)).exists():
                print(log_path.read_text(errors="replace")[-LOG_TAIL_LENGTH:])
    return heads


def compute_relative_error(actual: np.ndarray, expected: np.ndarray, workload: Workload) -> float:
    """Of a cfg's head, compare the widths and heights, which alone Darknet does not activate."""
    if not workload.is_onnx:
        shape = -1, FIRST_SCORE_COLUMN + workload.class_count, actual[0].size  # anchor, field, cell
        actual, expected = actual.reshape(shape)[:, 2:4], expected.reshape(shape)[:, 2:4]
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def time_workers(workers: dict[str, Worker], seconds: float) -> Results:
    """Return the median milliseconds of each worker and scope, over interleaved rounds."""
    samples = {name: defaultdict(list) for name in workers}
    for _ in range(ROUND_COUNT):
        for name, worker in workers.items():
            time.sleep(COOL_DOWN_SECONDS)
            worker.connection.send(seconds / ROUND_COUNT)
            for scope, durations in worker.connection.recv().items():
                samples[name][scope] += durations
    return {
        name: {scope: 1000 * float(np.median(durations)) for scope, durations in by_scope.items()}
        for name, by_scope in samples.items()
    }


def query_gpu_memory() -> dict[int, int]:
    """Return the MiB of each process id, including the driver's allocations."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    stdout = subprocess.run(query, capture_output=True, text=True).stdout
    return {int(pid): int(mib) for pid, mib in re.findall(r"(\d+), (\d+)", stdout)}


def compare_runtimes(args: argparse.Namespace, workload: Workload) -> Results:
    """Compare each runtime's output with darkcl's, and time those that match."""
    loaders = select_runtimes(args, workload.batch_size)
    workers = {name: start_worker(loader, workload) for name, loader in loaders.items()}
    heads = receive_heads(workers, workload)
    results = {
        name: {"error": compute_relative_error(head, heads["darkcl"], workload)}
        for name, head in heads.items()
    }
    matching_workers = {
        name: workers[name] for name in results if results[name]["error"] < MAX_RELATIVE_ERROR
    }
    for name, milliseconds in time_workers(matching_workers, args.seconds).items():
        results[name] |= milliseconds
    mib_by_pid = query_gpu_memory() if args.device == "gpu" else {}
    for name, (process, _) in workers.items():
        if name in results and process.pid in mib_by_pid:
            results[name]["MiB"] = mib_by_pid[process.pid]
        process.kill()
    return results


def print_results(title: str, results: Results) -> None:
    print(f"\n{title}: median ms (ratio to darkcl)")
    for name, result in results.items():
        cells = [
            f"{scope} {result[scope]:8.3f} ({result[scope] / results['darkcl'][scope]:5.2f}x)"
            for scope in SCOPES
            if scope in result
        ]
        if not cells:
            cells.append("not timed: the output differs")
        if "MiB" in result:
            cells.append(f"{result['MiB']} MiB")
        print(f"  {name:<20} error {result['error']:.0e}", *cells, sep="  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", choices=("cpu", "gpu"))
    parser.add_argument("model_paths", nargs="+", type=Path, metavar="CFG|ONNX")
    parser.add_argument("--batch", type=int, nargs="+", default=[1], help="above 1 on a GPU only")
    parser.add_argument(
        "--darknet", type=Path, help="directory of libdarknet.so, built with AVX or CUDNN_HALF"
    )
    parser.add_argument("--darknet-fp32", type=Path, help="the same, built without CUDNN_HALF")
    parser.add_argument("--only", type=re.compile, default="", help="a regex for the peers' names")
    parser.add_argument("--seconds", type=float, default=1.5, help="per runtime and scope")
    parser.add_argument("--json", type=Path, help="also save the results")
    args = parser.parse_args()

    report = {}
    for model_path in args.model_paths:
        with tempfile.TemporaryDirectory() as directory:
            if model_path.suffix == ".onnx":
                workload = describe_onnx_file(model_path)
            else:
                workload = write_model_files(model_path, Path(directory), args.device == "cpu")
            for batch_size in args.batch:
                title = f"{model_path.stem}, batch {batch_size}"
                report[title] = compare_runtimes(args, replace(workload, batch_size=batch_size))
                print_results(title, report[title])
        if args.json:
            args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
