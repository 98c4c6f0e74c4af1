"""Compare the kernels that two versions of darkcl generate, without compiling or running them.

    python tools/compare_kernels.py HEAD . --normalize
    python tools/compare_kernels.py v0.2.0 ../other-clone --device sm90 --model yolov4-tiny

Each version trains and runs a few models on simulated devices. Its sequence of launches is
compared: the entry points, sources and launch sizes. The exit status is 1 if they differ.
"""

import argparse
import difflib
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from kernel_comparison.models import MODELS
from kernel_comparison.normalize import normalize_source
from kernel_comparison.simulated_opencl import DEVICES

TOOLS_DIRECTORY = Path(__file__).resolve().parent
MAX_DIFF_LINE_COUNT = 20


class Launch(NamedTuple):
    """`text` is all that is compared."""

    entry: str
    text: str


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old", help="a commit, or a directory that contains src/darkcl")
    parser.add_argument("new", help="the same, for the other version")
    parser.add_argument(
        "--normalize",
        action="store_true",
        help="preprocess with cpp, and ignore comments, unused code and consistent renaming",
    )
    parser.add_argument(
        "--arguments",
        action="store_true",
        help="also compare scalar arguments, buffer sizes and uploaded data",
    )
    parser.add_argument("--device", nargs="+", choices=DEVICES, default=list(DEVICES))
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--cache", type=Path, help="keep recordings and normal forms here")
    return parser.parse_args()


def find_source_directory(version: str, export_directory: Path) -> Path:
    """Return the `src` directory of a tree, or export that of a commit."""
    if Path(version, "src/darkcl").is_dir():
        return Path(version, "src").resolve()
    command = ["git", "archive", version, "src"]
    archive = subprocess.check_output(command, cwd=TOOLS_DIRECTORY.parent)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(export_directory, filter="data")
    return export_directory / "src"


def compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def compute_code_digest(directory: Path) -> str:
    paths = sorted(path for path in directory.rglob("*") if path.suffix in (".py", ".cl"))
    return compute_digest([(path.relative_to(directory), path.read_bytes()) for path in paths])


def record_launches(
    source_directory: Path, device_name: str, options: argparse.Namespace, cache_directory: Path
) -> dict[str, list[Launch]]:
    """Return the launches of each scenario of one version on one device."""
    key = compute_digest(compute_code_digest(source_directory), device_name, options.model)
    recording_path = cache_directory / f"{key}.json"
    if not recording_path.exists():
        python_path = os.pathsep.join(map(str, (source_directory, TOOLS_DIRECTORY)))
        command = [sys.executable, "-m", "kernel_comparison.record", device_name, recording_path]
        environment = os.environ | {"PYTHONPATH": python_path}
        subprocess.run([*command, *options.model], env=environment, check=True)
    recording = json.loads(recording_path.read_text())

    def convert_launch(record: dict) -> Launch:
        entry, source = record["entry"], recording["sources"][record["source"]]
        lines = [record["sizes"]]
        if options.arguments:
            lines += record["arguments"]
        if options.normalize:
            lines.append(get_normal_form(source, entry, cache_directory))
        else:
            lines += [entry, source]
        return Launch(entry, "\n".join(lines))

    return {
        name: [convert_launch(record) for record in records]
        for name, records in recording["scenarios"].items()
    }


def get_normal_form(source: str, entry: str, cache_directory: Path) -> str:
    path = cache_directory / f"{compute_digest(source, entry)}.cl"
    if not path.exists():
        path.write_text(normalize_source(source, entry))
    return path.read_text()


def compare_launches(old: list[Launch], new: list[Launch], reported_entries: set[str]) -> bool:
    """Print the differences, with one diff per entry point. Return whether there are none."""
    matcher = difflib.SequenceMatcher(
        a=[launch.text for launch in old], b=[launch.text for launch in new], autojunk=False
    )
    changed_entries: Counter[str] = Counter()
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if operation == "equal":
            continue
        removed, added = old[old_start:old_end], new[new_start:new_end]
        if len(removed) != len(added):
            changed_entries.update(f"removed {launch.entry}" for launch in removed)
            changed_entries.update(f"added {launch.entry}" for launch in added)
            continue
        for old_launch, new_launch in zip(removed, added, strict=True):
            changed_entries[f"changed {old_launch.entry}"] += 1
            if old_launch.entry not in reported_entries:
                reported_entries.add(old_launch.entry)
                print_diff(old_launch, new_launch)
    for description, count in changed_entries.items():
        print(f"  {description} ({count})")
    return not changed_entries


def print_diff(old: Launch, new: Launch) -> None:
    old_lines, new_lines = old.text.splitlines(), new.text.splitlines()
    diff = difflib.unified_diff(old_lines, new_lines, old.entry, new.entry, n=0, lineterm="")
    for line in list(diff)[:MAX_DIFF_LINE_COUNT]:
        print(f"    {line}")


def main() -> int:
    options = parse_arguments()
    results = []
    reported_entries: set[str] = set()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        cache_directory = (options.cache or root).resolve() / compute_code_digest(TOOLS_DIRECTORY)
        cache_directory.mkdir(parents=True, exist_ok=True)
        old_directory = find_source_directory(options.old, root / "old")
        new_directory = find_source_directory(options.new, root / "new")
        for device_name in options.device:
            old = record_launches(old_directory, device_name, options, cache_directory)
            new = record_launches(new_directory, device_name, options, cache_directory)
            for scenario in old:
                print(f"{device_name} {scenario}: {len(new[scenario])} launches", flush=True)
                results.append(compare_launches(old[scenario], new[scenario], reported_entries))
    print(f"{sum(results)} of {len(results)} scenarios are identical")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
