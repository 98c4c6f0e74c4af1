"""Record the launches of the darkcl on `PYTHONPATH` on one simulated device.

    python -m kernel_comparison.record DEVICE OUTPUT.json MODEL...

Only documented functions of darkcl are called.
"""

import hashlib
import importlib
import json
import logging
import os
import re
import sys
import tempfile
from functools import wraps
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from kernel_comparison import simulated_opencl
from kernel_comparison.models import MODELS, Model, write_cfg, write_dataset

_TRAINING_BATCH_SIZE = 4
_INFERENCE_BATCH_SIZES = 1, 8
_BINARY_OR_TUNING_ENTRY = re.compile(r"[0-9a-f]{32}|.*\.json")


def install_simulation(device_name: str, cache_directory: Path) -> None:
    """Replace PyOpenCL, and make every kernel count as verified, since none computes anything."""
    simulated_opencl.platforms.append(simulated_opencl.Platform(device_name))
    sys.modules["pyopencl"] = simulated_opencl
    sys.modules["pyopencl._cl"] = SimpleNamespace(__file__=None)
    os.environ.update(DARKCL_CACHE=str(cache_directory), DARKCL_DEVICE="0", DARKCL_CALIBRATE="0")
    read_bytes, empty = Path.read_bytes, np.empty

    @wraps(empty)
    def allocate_array(shape, dtype=float, **options) -> np.ndarray:
        """Zero byte arrays, whose uninitialized padding would change the digests of uploads."""
        return (np.zeros if dtype is np.uint8 else empty)(shape, dtype, **options)

    def read_cache_entry(path: Path) -> bytes:
        is_device_entry = path.is_relative_to(cache_directory / "devices")
        if is_device_entry and not _BINARY_OR_TUNING_ENTRY.fullmatch(path.name):
            return hashlib.sha256(b"yes").digest() + b"yes"
        return read_bytes(path)

    Path.read_bytes = read_cache_entry
    np.empty = allocate_array


def collect_launches() -> list[dict]:
    """Remove and return the recorded launches."""
    launches = simulated_opencl.launches.copy()
    simulated_opencl.launches.clear()
    return launches


def record_model(model: Model, directory: Path) -> dict[str, list[dict]]:
    """Train for one iteration and run the result. Return the launches of each phase."""
    darkcl = importlib.import_module("darkcl")
    os.environ["DARKCL_FAMILY"] = model.forced_algorithm
    os.chdir(directory)
    darkcl.train(
        write_dataset(model, directory),
        directory / "run",
        write_cfg(model, directory),
        size=model.input_size,
        iterations=1,
        batch=_TRAINING_BATCH_SIZE,
        subdivisions=1,
        seed=0,
        precision=model.precision,
    )
    phases = {"training": collect_launches()}

    loaded_model = darkcl.load(directory / "run", precision=model.precision)
    predict = loaded_model.classify if model.is_classifier else loaded_model.detect
    predict(np.full((60, 80, 3), 100, np.uint8))
    for batch_size in _INFERENCE_BATCH_SIZES:
        shape = batch_size, 3, model.input_size, model.input_size
        loaded_model.forward(np.zeros(shape, np.float32))
    return phases | {"inference": collect_launches()}


def main() -> None:
    device_name, output_path, *model_names = sys.argv[1:]
    logging.disable(logging.WARNING)
    scenarios = {}
    source_indices: dict[str, int] = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        install_simulation(device_name, root / "cache")
        for model_name in model_names:
            (root / model_name).mkdir()
            for phase, launches in record_model(MODELS[model_name], root / model_name).items():
                for launch in launches:
                    source = launch["source"]
                    launch["source"] = source_indices.setdefault(source, len(source_indices))
                scenarios[f"{model_name} {phase}"] = launches
    recording = {"sources": list(source_indices), "scenarios": scenarios}
    Path(output_path).write_text(json.dumps(recording))


if __name__ == "__main__":
    main()
