"""Compare training speed with PyTorch's and Darknet's, in one run. See docs/benchmarks.md.

    python benchmarks/training.py cpu bccd/obj.data --darknet DARKNET_BUILD
    python benchmarks/training.py gpu bccd/obj.data --model yolov4 --darknet HALF_BUILD

darkcl's time includes augmentation and the loss. PyTorch, if installed, gets a batch that is on the
device and a trivial loss. Darknet's time excludes its wait for images.
"""

import argparse
import importlib.util
import multiprocessing
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
from peers.darknet_cfg import override_cfg_values

import darkcl
from darkcl.datasets.dataset import load_dataset
from darkcl.zoo.loading import load_darknet_definition

WARM_UP_STEP_COUNT, MIN_TIMED_STEP_COUNT = 2, 2
DARKNET_CPU_BATCH_SIZE = 2  # On a CPU it processes images serially, at about one per second.
PYTORCH_GPU_STEPS_PER_SYNC = 5  # lets the host enqueue work while the GPU runs
MEMORY_POLL_SECONDS = 0.5
# Without these, glibc returns PyTorch's tensors to the system at every step.
ALLOCATOR_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}

# Takes the arguments and the run directory, and returns images per second.
Benchmark = Callable[[argparse.Namespace, Path], float]


class StopTraining(Exception):
    """Raised by the step callback to end a run."""


def has_enough_samples(step_seconds: list[float], min_seconds: float) -> bool:
    timed_seconds = step_seconds[WARM_UP_STEP_COUNT:]
    return len(timed_seconds) >= MIN_TIMED_STEP_COUNT and sum(timed_seconds) >= min_seconds


def compute_throughput(durations: Iterator[float], image_count: int, min_seconds: float) -> float:
    """Consume the durations of steps of `image_count` images, and return images per second."""
    step_seconds: list[float] = []
    while not has_enough_samples(step_seconds, min_seconds):
        step_seconds.append(next(durations))
    return image_count / float(np.mean(step_seconds[WARM_UP_STEP_COUNT:]))


def benchmark_darkcl(args: argparse.Namespace, run_directory: Path) -> float:
    """Train with darkcl. This also writes the model.cfg that the peers train."""
    step_seconds: list[float] = []

    def record_step(report) -> None:
        step_seconds.append(report.seconds)
        if has_enough_samples(step_seconds, args.seconds):
            raise StopTraining

    with suppress(StopTraining):
        darkcl.train(
            args.data,
            run_directory,
            args.model,
            size=args.size,
            batch=args.batch,
            device=args.device,
            iterations=10**6,
            on_step=record_step,
        )
    return compute_throughput(iter(step_seconds), args.batch, args.seconds)


def benchmark_pytorch(args: argparse.Namespace, run_directory: Path) -> float:
    import torch  # optional, and its thread pool must stay out of the other processes
    from peers.torch_network import TorchNetwork

    definition = load_darknet_definition(run_directory / "model.cfg", require_weights=False)
    is_gpu = args.device == "gpu"
    tensor_options = {"device": "cuda" if is_gpu else "cpu", "memory_format": torch.channels_last}
    torch.backends.cudnn.benchmark = True
    network = TorchNetwork(definition.graph, definition.weights, fold_norm=False)
    network = network.to(**tensor_options).train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
    scaler = torch.amp.GradScaler(enabled=is_gpu)
    images = torch.rand(args.batch, *definition.graph.input_shape).to(**tensor_options)
    steps_per_sync = PYTORCH_GPU_STEPS_PER_SYNC if is_gpu else 1

    def time_steps() -> Iterator[float]:
        while True:
            start_seconds = time.perf_counter()
            for _ in range(steps_per_sync):
                with torch.autocast("cuda", torch.float16, enabled=is_gpu):
                    loss = sum(head.float().square().mean() for head in network(images))
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
            loss.item()  # waits for the device
            yield time.perf_counter() - start_seconds

    return compute_throughput(time_steps(), steps_per_sync * args.batch, args.seconds)


def write_darknet_files(data_path: Path, run_directory: Path, batch_size: int) -> None:
    # Mosaics need a build with OpenCV, and tensor cores are used only after the burn-in.
    values = {"batch": batch_size, "mosaic": 0, "burn_in": 0, "learning_rate": 1e-6, "ema_alpha": 0}
    cfg_text = override_cfg_values((run_directory / "model.cfg").read_text(), values)
    image_paths = load_dataset(data_path).splits["train"].paths
    (run_directory / "darknet.cfg").write_text(cfg_text)
    (run_directory / "train.txt").write_text("".join(f"{path.resolve()}\n" for path in image_paths))
    (run_directory / "darknet.data").write_text("train=train.txt\nnames=model.names\nbackup=.\n")


def benchmark_darknet(args: argparse.Namespace, run_directory: Path) -> float:
    batch_size = args.batch if args.device == "gpu" else DARKNET_CPU_BATCH_SIZE
    write_darknet_files(args.data, run_directory, batch_size)
    arguments = "detector", "train", "darknet.data", "darknet.cfg", "-dont_show"
    with subprocess.Popen(
        ["stdbuf", "-oL", args.darknet.resolve() / "darknet", *arguments],
        cwd=run_directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        matches = (re.search(r"rate, ([\d.]+) seconds", line) for line in process.stdout)
        durations = (float(match[1]) for match in matches if match)
        try:
            return compute_throughput(durations, batch_size, args.seconds)
        finally:
            process.kill()


def query_gpu_memory(device: str) -> int:
    """Return the MiB in use on the first GPU, or 0 if `device` is the CPU."""
    if device == "cpu":
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.run(query, capture_output=True, text=True).stdout.split()[0])


def run_in_subprocess(
    benchmark: Benchmark, args: argparse.Namespace, run_directory: Path
) -> tuple[float, int]:
    """Return images per second, and the peak increase of GPU memory in MiB."""
    initial_mib = peak_mib = query_gpu_memory(args.device)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        future = executor.submit(benchmark, args, run_directory)
        while wait([future], timeout=MEMORY_POLL_SECONDS).not_done:
            peak_mib = max(peak_mib, query_gpu_memory(args.device))
        return future.result(), peak_mib - initial_mib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", choices=("cpu", "gpu"))
    parser.add_argument("data", type=Path, help="a detector's .data file")
    parser.add_argument("--model", default="yolov4-tiny", help="a named architecture")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--size", type=int, default=416)
    parser.add_argument("--darknet", type=Path, help="directory of the darknet program")
    parser.add_argument("--seconds", type=float, default=5.0, help="per runtime")
    args = parser.parse_args()

    os.environ |= ALLOCATOR_ENVIRONMENT
    benchmarks: dict[str, Benchmark] = {"darkcl": benchmark_darkcl}
    if importlib.util.find_spec("torch"):
        benchmarks["PyTorch"] = benchmark_pytorch
    if args.darknet:
        benchmarks["Darknet"] = benchmark_darknet
    print(f"{args.model}, batch {args.batch} at {args.size}: images/s (darkcl's speedup)")
    throughputs = {}
    with tempfile.TemporaryDirectory() as run_directory:
        for name, benchmark in benchmarks.items():
            throughputs[name], memory_mib = run_in_subprocess(benchmark, args, Path(run_directory))
            speedup = throughputs["darkcl"] / throughputs[name]
            memory_text = f" {memory_mib} MiB" if memory_mib else ""
            print(
                f"  {name:<8} {throughputs[name]:9.1f} ({speedup:5.2f}x){memory_text}", flush=True
            )


if __name__ == "__main__":
    main()
